//! `WWW-Authenticate` (RFC 9110 §11.6.1, RFC 6750 §3, RFC 9728 §5.1).

use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, HeaderValue};

use serde::{Deserialize, Serialize};

use super::Scopes;
use crate::error::Error;
use crate::net::Reply;

/// What the Bearer challenges of one response say. All of it is optional: a bare 401 is a challenge too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Challenge {
    pub(crate) resource_metadata: Option<String>,
    pub(crate) scope: Scopes,
    error: Option<String>,
    error_description: Option<String>,
}

impl Challenge {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        Self::parse(headers.get_all(WWW_AUTHENTICATE))
    }

    /// What the MCP server asked for, if this error is its 401.
    pub(crate) fn behind(error: &Error) -> Option<Self> {
        error.challenge().map(Self::parse)
    }

    /// The first value of each parameter counts, so a later, barer challenge erases nothing.
    fn parse<'a>(lines: impl IntoIterator<Item = &'a HeaderValue>) -> Self {
        let lines = lines.into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let parameters: Vec<_> = lines.flat_map(|line| bearer_parameters(&line)).collect();
        let first = |wanted: &str| {
            let found = parameters.iter().find(|(name, value)| name.eq_ignore_ascii_case(wanted) && !value.is_empty());
            found.map(|(_, value)| value.clone())
        };
        Self {
            resource_metadata: first("resource_metadata"),
            scope: Scopes::parse(&first("scope").unwrap_or_default()),
            error: first("error"),
            error_description: first("error_description"),
        }
    }

    /// The server's reason for the reply that carried this challenge. Some give it in the header alone.
    pub(crate) fn complaint(&self, reply: &Reply) -> String {
        let words: Vec<_> = [&self.error, &self.error_description].into_iter().flatten().cloned().collect();
        match words.is_empty() || (reply.members.is_some() && self.error_description.is_none()) {
            true => reply.complaint(),
            false => format!("HTTP {}, {}", reply.status.as_u16(), reply.redactor.excerpt(&words.join(": "))),
        }
    }

    pub(crate) fn wants_more_scope(&self) -> bool {
        self.error.as_deref() == Some("insufficient_scope") && !self.scope.is_empty()
    }
}

/// Servers send unquoted URLs, single quotes, missing commas and other schemes' token68. A strict parser stops at
/// the first of these and loses the pointer, so this one goes on.
fn bearer_parameters(line: &str) -> Vec<(String, String)> {
    let is_gap = |c: char| c == ',' || c.is_whitespace();
    let mut parameters = Vec::new();
    let mut is_bearer = false;
    let mut rest = line.trim_start_matches(is_gap);
    while !rest.is_empty() {
        let (word, after) = rest.split_at(rest.find(|c| c == '=' || is_gap(c)).unwrap_or(rest.len()));
        rest = match after.trim_start().strip_prefix('=') {
            Some(after) => {
                let (value, after) = value(after.trim_start(), is_gap);
                if is_bearer {
                    parameters.push((word.to_owned(), value));
                }
                after
            }
            None => {
                is_bearer = word.eq_ignore_ascii_case("bearer");
                after
            }
        }
        .trim_start_matches(is_gap);
    }
    parameters
}

/// A parameter's value, and what follows it.
fn value(text: &str, is_gap: impl Fn(char) -> bool) -> (String, &str) {
    let mut chars = text.chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        let (value, rest) = text.split_at(text.find(is_gap).unwrap_or(text.len()));
        return (value.to_owned(), rest);
    };
    let mut value = String::new();
    while let Some(c) = chars.next().filter(|c| *c != quote) {
        value.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    (value, chars.as_str())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(lines: &[&str]) -> Challenge {
        let line = |line: &&str| (WWW_AUTHENTICATE, HeaderValue::from_bytes(line.as_bytes()).unwrap());
        Challenge::of(&lines.iter().map(line).collect())
    }

    #[test]
    fn the_pointer_survives_the_ways_that_servers_write_it() {
        let forms: [&[&str]; 8] = [
            &[r#"Bearer resource_metadata="https://a/b""#],
            &[r#"bearer Resource_Metadata = "https://a/b""#],
            &["Bearer resource_metadata='https://a/b'"],
            &["Bearer realm=x, resource_metadata=https://a/b, scope=read"],
            &[r#"Bearer realm="x" resource_metadata="https://a/b""#],
            &[r#"Negotiate YWJj==, DPoP resource_metadata="https://no", Bearer resource_metadata="https://a/b""#],
            &[r#"Bearer realm="a, resource_metadata=\"https://no\"", resource_metadata="https://a/b""#],
            &["Basic realm=x", r#"Bearer resource_metadata="https://a/b""#, "Bearer"],
        ];
        for lines in forms {
            assert_eq!(read(lines).resource_metadata.as_deref(), Some("https://a/b"), "in {lines:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn quoted_values_come_back_whole(realm in "[ -~]*", pointer in "[ -~]+", gap in " {0,2}") {
            let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            let (realm, value) = (quoted(&realm), quoted(&pointer));
            let line = format!("Basic realm={realm},{gap}Bearer realm={realm},{gap}resource_metadata{gap}={gap}{value}");
            prop_assert_eq!(read(&[&line]), Challenge { resource_metadata: Some(pointer), ..Challenge::default() });
        }

        #[test]
        fn noise_on_one_line_does_not_spoil_the_next(noise in r#"(Bearer|[a=,"'\\ é])*"#) {
            prop_assert!(read(&[&noise, "Bearer error=insufficient_scope, scope=a"]).wants_more_scope());
        }
    }
}
