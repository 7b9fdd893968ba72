//! The token endpoint, and what its answers mean.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Caller, Metadata, Scopes, lenient};
use crate::Secret;
use crate::error::{Error, ErrorKind, Result, error};
use crate::net::Reply;
use crate::text::excerpt;

/// A refresh token, which can go nowhere but to this issuer's token endpoint. Only a lease has one to give.
pub(crate) struct RefreshToken<'a> {
    token: &'a Secret,
    issuer: &'a Metadata,
}

impl<'a> RefreshToken<'a> {
    pub(crate) fn new(token: &'a Secret, issuer: &'a Metadata) -> Self {
        Self { token, issuer }
    }
}

type Fields<'a> = [(&'a str, Option<&'a str>)];

impl Caller<'_> {
    pub(crate) async fn refresh(self, token: RefreshToken<'_>, step: &str, more: &Fields<'_>) -> TokenReply {
        let value = self.http.redactor().reveal(token.token);
        let own = [("grant_type", Some("refresh_token")), ("refresh_token", Some(value))];
        self.request_token(token.issuer, step, &[&own, more].concat()).await
    }

    /// `step` names the request in messages.
    pub(crate) async fn request_token(self, issuer: &Metadata, step: &str, fields: &Fields<'_>) -> TokenReply {
        let reply = match self.post(issuer, &issuer.token_endpoint, fields, TOKEN_PATIENCE).await {
            Ok(reply) => TokenReply::of(&reply, step, self.settings.token_type.as_deref()),
            Err(lost) if lost.was_sent => TokenReply::Unknown(lost.error),
            Err(lost) => TokenReply::Transient { code: None, error: lost.error, retry_after: None },
        };
        match reply {
            TokenReply::Refused { code, error } => {
                let error = error!(Refused, "{error}{}", self.advice(code.as_deref()));
                TokenReply::Refused { code, error }
            }
            reply => reply,
        }
    }

    /// What gets past the vendors who are known to give this error to a correct request.
    fn advice(self, code: Option<&str>) -> &'static str {
        match code {
            Some("invalid_target") => " (see `oauth.resource` and `oauth.send_resource`)",
            Some("invalid_scope") => " (see `oauth.scope` and `oauth.refresh_scope`)",
            Some("invalid_request") => " (some servers need `oauth.send_resource` or `oauth.refresh_scope`)",
            Some("invalid_client") if self.client.client_secret.is_none() && self.settings.client_id.is_none() => {
                " (the issuer seems to have forgotten the client; a login registers a new one)"
            }
            Some("invalid_client") => {
                " (see `oauth.client_secret`, `oauth.token_endpoint_auth_method` and `oauth.basic_with_client_id`)"
            }
            _ => "",
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum TokenReply {
    Issued(Issued),
    /// A success whose access token cannot be used. The old refresh token may be spent all the same.
    Unusable {
        error: Error,
        refresh_token: Option<Secret>,
    },
    /// The server said no, with this OAuth error code if it gave one.
    Refused {
        code: Option<String>,
        error: Error,
    },
    /// The request was not acted on, or not by the issuer, and may work later.
    Transient {
        code: Option<String>,
        error: Error,
        retry_after: Option<u64>,
    },
    /// The request was sent, and what came of it cannot be told.
    Unknown(Error),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Issued {
    pub(crate) access_token: Secret,
    pub(crate) refresh_token: Option<Secret>,
    pub(crate) expires_in: Option<u64>,
    pub(crate) scope: Scopes,
}

impl TokenReply {
    /// For a request that is made once, whatever comes of it.
    pub(crate) fn issued(self) -> Result<Issued> {
        match self {
            Self::Issued(issued) => Ok(issued),
            Self::Unusable { error, .. }
            | Self::Refused { error, .. }
            | Self::Transient { error, .. }
            | Self::Unknown(error) => Err(error),
        }
    }

    /// The `error` member is read before the status, because vendors send errors under any status.
    fn of(reply: &Reply, step: &str, also_bearer: Option<&str>) -> Self {
        let code = reply.text("error").filter(|text| is_error_code(text));
        let transient =
            |error| Self::Transient { code: code.map(str::to_owned), error, retry_after: reply.retry_after() };
        let refused = || {
            let what = format!("{step} at {} got {}", reply.place(), reply.complaint());
            Self::Refused { code: code.map(str::to_owned), error: Error::new(ErrorKind::Refused, what) }
        };
        match (code, reply.status.as_u16()) {
            (Some("invalid_grant" | "authorization_pending"), _) => refused(),
            (Some("temporarily_unavailable" | "server_error" | "slow_down"), _) => {
                transient(Error::new(ErrorKind::Unavailable, reply.failure(step).to_string()))
            }
            _ if reply.is_transient() || reply.status.is_redirection() => transient(reply.failure(step)),
            (Some("invalid_client" | "access_denied" | "expired_token"), _) => refused(),
            // The request has not found the token endpoint.
            (_, 404 | 405 | 421) => transient(reply.failure(step)),
            (Some(_), _) => refused(),
            (None, 200..300) if reply.text("error").is_some() => refused(),
            (None, 200..300) => match &reply.members {
                Some(members) => Self::of_success(members, step, also_bearer),
                None => Self::Unknown(reply.failure(step)),
            },
            _ if reply.is_firewall() || reply.is_html() => transient(reply.failure(step)),
            (None, 400 | 401) => refused(),
            _ if reply.members.is_some() => refused(),
            _ => transient(reply.failure(step)),
        }
    }

    fn of_success(members: &Map<String, Value>, step: &str, also_bearer: Option<&str>) -> Self {
        let read = |members: &Map<String, Value>| Success::deserialize(members).unwrap_or_default();
        let mut success = read(members);
        if success.access_token.is_none() {
            // Some put the whole answer one level down.
            let inner = members.values().filter_map(Value::as_object).map(read);
            if let Ok([only]) =
                <[_; 1]>::try_from(inner.filter(|inner| inner.access_token.is_some()).collect::<Vec<_>>())
            {
                success = only;
            }
        }
        let Success { access_token, token_type, refresh_token, expires_in, scope } = success;
        let is_bearer = |kind: &str| ["bearer"].into_iter().chain(also_bearer).any(|ok| kind.eq_ignore_ascii_case(ok));
        let error = match (access_token.filter(Secret::fits_a_header), token_type.filter(|kind| !is_bearer(kind))) {
            (Some(access_token), None) => {
                return Self::Issued(Issued { access_token, refresh_token, expires_in, scope });
            }
            (Some(_), Some(kind)) => {
                let kind = excerpt(&kind);
                error!(
                    Untrusted,
                    "{step} gave a token of the unknown type {kind:?}; \
                     if it works as a bearer token, set `oauth.token_type: {kind}`"
                )
                .advising("oauth.token_type", &kind)
            }
            (None, _) => error!(Protocol, "{step} gave no usable access token"),
        };
        match refresh_token {
            None if error.kind() == ErrorKind::Protocol => Self::Unknown(error),
            refresh_token => Self::Unusable { error, refresh_token },
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Success {
    #[serde(deserialize_with = "lenient::secret")]
    access_token: Option<Secret>,
    #[serde(deserialize_with = "lenient::text")]
    token_type: Option<String>,
    #[serde(deserialize_with = "lenient::secret")]
    refresh_token: Option<Secret>,
    #[serde(deserialize_with = "lenient::whole")]
    expires_in: Option<u64>,
    scope: Scopes,
}

/// A gateway's `error` is a phrase such as `Not Found`.
fn is_error_code(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
}

/// Long, because giving up early loses a token that is on its way.
pub(crate) const TOKEN_PATIENCE: Duration = Duration::from_secs(55);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(status: u16, body: impl ToString) -> TokenReply {
        let head = Reply::head_of(&http::Response::builder().status(status).body("").unwrap().into());
        TokenReply::of(&head.with_body(body.to_string().into()), "the refresh", None)
    }

    #[test]
    fn each_kind_of_answer_gets_its_outcome() {
        let table = [
            (200, r#"{"error":"invalid_code","ok":false}"#, "Refused"),
            (400, r#"{"msg":"gone"}"#, "Refused"),
            (401, "", "Refused"),
            (400, r#"{"error":"temporarily_unavailable"}"#, "Transient"),
            (429, r#"{"error":"too_many_requests"}"#, "Transient"),
            (302, "", "Transient"),
            (403, "<html>blocked</html>", "Transient"),
            (403, r#"{"message":"Forbidden"}"#, "Transient"),
            (404, "Not Found", "Transient"),
            (404, r#"{"message":"Not Found"}"#, "Transient"),
            (404, r#"{"error":"not_found"}"#, "Transient"),
            (404, r#"{"error":"invalid_client"}"#, "Refused { code: Some"),
            (400, r#"{"error":"Bad Request"}"#, "Refused { code: None"),
            (200, r#"{"access_token":"a"#, "Unknown"),
            (200, "{}", "Unknown"),
            (200, r#"{"access_token":"a","token_type":"DPoP"}"#, "Unusable"),
            (200, r#"{"access_token":"a\r\nb","refresh_token":"r"}"#, "Unusable"),
            (200, r#"{"ok":true,"authed_user":{"access_token":"a"}}"#, "Issued"),
        ];
        for (status, body, outcome) in table {
            let reply = format!("{:?}", read(status, body));
            assert!(reply.starts_with(outcome), "{status} {body} gave {reply}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_success_reads_the_same_in_every_dress(
            token in "[!-~]{1,40}", seconds in 0..1u64 << 32, status in 200..300u16, kind in "(?i)bearer", dress in 0..3,
        ) {
            let lifetime = seconds.to_string();
            let body = match dress {
                0 => json!({ "access_token": token, "token_type": kind, "expires_in": seconds, "x": [] }).to_string(),
                1 => json!({ "access_token": token, "expires_in": lifetime, "refresh_token": null, "error": null }).to_string(),
                _ => url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("access_token", &token), ("token_type", &kind), ("expires_in", &lifetime)])
                    .append_pair("refresh_token", "")
                    .finish(),
            };
            let Issued { access_token, refresh_token, expires_in, .. } = read(status, body).issued().unwrap();
            prop_assert_eq!((access_token, refresh_token, expires_in), (Secret::new(token), None, Some(seconds)));
        }

        #[test]
        fn invalid_grant_is_a_refusal_under_any_status(status in 200..600u16, description in any::<String>()) {
            let reply = read(status, json!({ "error": "invalid_grant", "error_description": description, "access_token": "a" }));
            let TokenReply::Refused { code, error } = reply else { panic!("{reply:?}") };
            prop_assert_eq!(code.as_deref(), Some("invalid_grant"));
            prop_assert!(!error.to_string().contains(char::is_control));
        }

        #[test]
        fn a_success_that_is_cut_short_is_never_used_or_quoted(end in 0..60usize) {
            let body = r#"{"access_token": "never-sent-before", "refresh_token": "nor-this"}"#;
            let error = read(200, &body[..end]).issued().unwrap_err();
            prop_assert!(!error.to_string().contains("never"));
        }
    }
}
