//! The one check that every authorization response passes, however it reached us.

use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use crate::Secret;
use crate::error::{Result, error};
use crate::text::{excerpt, origin};

/// What the answer to one authorization request must look like.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Expected {
    pub(crate) redirect_uri: String,
    pub(crate) state: String,
    pub(crate) issuer: String,
    pub(crate) promises_iss: bool,
}

/// Why a callback is not the answer to a pending login. The login goes on waiting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stray {
    /// It is no authorization response at all.
    #[error("that is not the address that the browser ended up at: it has neither `code` nor `error`")]
    NoResponse,
    /// Its `state` is missing, or another login's.
    #[error("that answer is not for this login: its `state` is missing or different")]
    State,
    /// It has one of the protocol's parameters twice.
    #[error("that answer has `{0}` more than once")]
    Repeated(&'static str),
    /// It arrived at another address than the redirect URI (RFC 8252 §8.10).
    #[error("that answer came to {actual} and not to {expected}; see `oauth.redirect_host`")]
    Address {
        /// The redirect URI.
        expected: String,
        /// Where it arrived.
        actual: String,
    },
}

/// An authorization response with the right `state`.
pub(crate) struct Response {
    code: Option<Secret>,
    iss: Option<String>,
    pub(crate) error: Option<String>,
    description: Option<String>,
}

impl Expected {
    /// Takes a whole URL, a path with its query, or only the query, as a person or a chat program may have left it.
    pub(crate) fn recognise(&self, callback: &str) -> Result<Response, Stray> {
        let callback = tidy(callback);
        let callback = callback.split('#').next().unwrap_or_default();
        let (address, query) = match callback.split_once('?') {
            Some((address, query)) if !address.contains('=') => (address, query),
            _ => ("", callback),
        };
        let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
        let single = |wanted: &'static str| {
            let mut values = pairs.iter().filter(|(name, _)| name == wanted).map(|(_, value)| value.to_string());
            match (values.next(), values.next()) {
                (_, Some(_)) => Err(Stray::Repeated(wanted)),
                (value, None) => Ok(value),
            }
        };
        let response = Response {
            code: single("code")?.filter(|code| !code.is_empty()).map(Secret::new),
            iss: single("iss")?,
            error: single("error")?,
            description: single("error_description")?,
        };
        if response.code.is_none() && response.error.is_none() {
            return Err(Stray::NoResponse);
        }
        if single("state")?.as_ref() != Some(&self.state) {
            return Err(Stray::State);
        }
        self.check_address(address).map(|()| response)
    }

    /// RFC 9207. Until this has passed, even an error may be another issuer's, and is neither shown nor acted on.
    pub(crate) fn check_issuer(&self, response: &Response) -> Result<()> {
        let issuer = &self.issuer;
        match &response.iss {
            Some(iss) if iss == issuer => Ok(()),
            Some(iss) => Err(error!(
                Untrusted,
                "the answer's `iss` is {:?}, but the login went to {issuer:?}, so the answer was discarded",
                excerpt(iss)
            )),
            None if !self.promises_iss => Ok(()),
            None if issuer == BREAKS_ITS_ISS_PROMISE => {
                tracing::warn!("{issuer} promises `iss` and is known to leave it out; going on without that check");
                Ok(())
            }
            None => Err(error!(Untrusted, "{issuer} promises `iss`, but the answer has none, so it was discarded")),
        }
    }

    /// Whether it brings a code, and names no other issuer.
    pub(crate) fn is_approval(&self, response: &Response) -> bool {
        response.error.is_none() && response.iss.as_ref().is_none_or(|iss| *iss == self.issuer)
    }

    fn check_address(&self, address: &str) -> Result<(), Stray> {
        let (Ok(expected), false) = (Url::parse(&self.redirect_uri), address.is_empty()) else { return Ok(()) };
        // An address bar may hide the scheme.
        let actual = match address.starts_with('/') || address.contains("://") {
            true => expected.join(address),
            false => Url::parse(&format!("{}://{address}", expected.scheme())),
        };
        let place = |url: &Url| format!("{}{}", origin(url), url.path());
        let (expected, actual) = (place(&expected), actual.map_or_else(|_| excerpt(address), |url| place(&url)));
        if actual == expected { Ok(()) } else { Err(Stray::Address { expected, actual: excerpt(&actual) }) }
    }
}

impl Response {
    pub(crate) fn into_code(self) -> Result<Secret> {
        let error = match (self.code, self.error) {
            (Some(code), None) => return Ok(code),
            (_, error) => error.unwrap_or_default(),
        };
        let advice = match error.as_str() {
            "invalid_scope" => " (choose the scopes with `oauth.scope`)",
            "invalid_target" | "invalid_resource" => " (see `oauth.resource` and `oauth.send_resource`)",
            "invalid_request" => " (see `oauth.send_resource`, `oauth.redirect_host` and `oauth.authorize_params`)",
            "invalid_client" | "unauthorized_client" => " (see `oauth.client_id` and `oauth.cimd`)",
            _ => "",
        };
        let description = self.description.map(|text| format!(": {}", excerpt(&text))).unwrap_or_default();
        Err(error!(Refused, "the login was refused with {}{description}{advice}", excerpt(&error)))
    }
}

/// Undoes what copying does to a URL: wrapping quotes or brackets, broken lines, HTML and shell escapes.
fn tidy(pasted: &str) -> String {
    let is_blank = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}');
    let mut text = pasted.replace("\u{1b}[200~", "").replace("\u{1b}[201~", "").replace(is_blank, "");
    for (escaped, plain) in [("&amp;", "&"), ("\\&", "&"), ("\\?", "?"), ("\\=", "=")] {
        text = text.replace(escaped, plain);
    }
    text.trim_matches(['"', '\'', '`', '<', '>', '(', ')', '“', '”', '‘', '’']).to_owned()
}

/// Figma. The exception is for this exact issuer, and never covers a wrong `iss`.
const BREAKS_ITS_ISS_PROMISE: &str = "https://api.figma.com";

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expected(issuer: &str) -> Expected {
        let (redirect_uri, state) = ("http://127.0.0.1:7/callback".to_owned(), "s-1".to_owned());
        Expected { redirect_uri, state, issuer: issuer.to_owned(), promises_iss: true }
    }

    #[test]
    fn what_is_not_this_logins_answer_is_a_stray() {
        let stray = |callback| expected("https://as").recognise(callback).err();
        assert_eq!(stray("http://127.0.0.1:7/favicon.ico"), Some(Stray::NoResponse));
        assert_eq!(stray("code=c"), Some(Stray::State));
        assert_eq!(stray("error=access_denied&state=s-2"), Some(Stray::State));
        assert_eq!(stray("code=c&state=s-1&iss=a&iss=b"), Some(Stray::Repeated("iss")));
        assert!(matches!(stray("/other?code=c&state=s-1"), Some(Stray::Address { .. })));
        assert!(matches!(stray("http://localhost:7/callback?code=c&state=s-1"), Some(Stray::Address { .. })));
    }

    #[test]
    fn only_figma_may_omit_a_promised_iss_and_it_may_not_send_a_wrong_one() {
        let passes = |issuer, callback| {
            let expected = expected(issuer);
            expected.check_issuer(&expected.recognise(callback).ok().unwrap()).is_ok()
        };
        assert!(passes("https://api.figma.com", "code=c&state=s-1"));
        assert!(!passes("https://api.figma.com", "code=c&state=s-1&iss="));
        assert!(!passes("https://api.figma.com", "code=c&state=s-1&iss=https://as"));
        assert!(!passes("https://api.figma.com/", "code=c&state=s-1"));
        assert!(!passes("https://api.figma.com.example", "code=c&state=s-1"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_paste_yields_the_same_code_and_iss_however_it_was_copied(
            code in "\\PC+",
            iss in "\\PC*",
            address in prop::sample::select(vec!["http://127.0.0.1:7/callback?", "127.0.0.1:7/callback?", "/callback?", "?", ""]),
            (open, close) in prop::sample::select(vec![("", ""), ("\"", "\""), ("<", ">"), ("`", "`"), (" \t", "\r\n"), ("“", "”"), ("", "#_=_")]),
            ampersand in prop::sample::select(vec!["&", "&amp;", "\\&"]),
            wrap in any::<prop::sample::Index>(),
        ) {
            let pairs = [("code", code.as_str()), ("other", "x"), ("state", "s-1"), ("iss", iss.as_str())];
            let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
            let mut paste = format!("{address}{}", query.replace('&', ampersand));
            paste.insert(wrap.index(paste.len()), '\n');
            let response = expected("https://as").recognise(&format!("{open}{paste}{close}")).ok().unwrap();
            prop_assert_eq!((response.code, response.iss), (Some(Secret::new(code)), Some(iss)));
        }

        #[test]
        fn nothing_without_the_state_is_accepted(noise in r#"(code|error|state|s-2|[=&?#/:%"<é\\ ])*"#) {
            prop_assert!(expected("https://as").recognise(&noise).is_err());
        }
    }
}
