//! What `WWW-Authenticate` says.

use http_auth::ChallengeParser;
use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

use crate::flaws::Flaw::*;
use crate::scope::Scopes;

/// The parameters of a response's Bearer challenges.
#[derive(Default)]
pub struct Challenge {
    pub metadata_url: Option<String>,
    pub scope: Scopes,
    pub error: Option<String>,
}

impl Challenge {
    /// Reads every header. The first value of each parameter counts.
    pub fn read(headers: &HeaderMap) -> Self {
        let mut lines: Vec<_> = headers.get_all(WWW_AUTHENTICATE).iter().flat_map(|line| line.to_str()).collect();
        if LastChallengeOnly.on() {
            lines.drain(..lines.len().saturating_sub(1));
        }
        let find = |name| lines.iter().filter(|_| !IgnoresChallenge.on()).find_map(|line| parameter(line, name));
        Self {
            metadata_url: find("resource_metadata"),
            scope: find("scope").unwrap_or_default().as_str().into(),
            error: find("error"),
        }
    }
}

fn parameter(line: &str, name: &str) -> Option<String> {
    if ChallengeByPattern.on() {
        return Some(line.split_once(&format!("{name}=\""))?.1.split('"').next()?.to_owned());
    }
    // The parser stops at another scheme's token68, so in that case it starts at the Bearer challenge.
    let start =
        if http_auth::parse_challenges(line).is_ok() { 0 } else { line.to_ascii_lowercase().find("bearer ")? };
    ChallengeParser::new(&line[start..])
        .map_while(Result::ok)
        .filter(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))
        .flat_map(|challenge| challenge.params)
        .find(|(key, _)| key.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.to_unescaped())
}
