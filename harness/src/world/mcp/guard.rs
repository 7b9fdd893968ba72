//! Checks the bearer token of an MCP request, and challenges it (RFC 6750).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::messages;
use crate::history::{Refusal, SecretKind};
use crate::world::draft::{Draft, Refused};
use crate::world::ledger::Instant;
use crate::world::scope::{has, selected};
use crate::world::secrets::Claims;
use crate::world::{Received, StepUp, World, cors};

/// What a 401 from the MCP server says. A patch on its `www-authenticate` header gives any other spelling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Challenge {
    /// A Bearer challenge that points at the resource metadata.
    #[default]
    Pointer,
    /// A Bearer challenge without `resource_metadata`.
    NoPointer,
    /// No `WWW-Authenticate` at all.
    Absent,
}

pub(super) struct Denial {
    refusal: Refusal,
    reason: String,
    /// The scopes to ask for, if they are not the configured challenge's.
    scope: Option<String>,
}

impl Denial {
    fn new(refusal: Refusal, reason: impl Into<String>) -> Self {
        Self { refusal, reason: reason.into(), scope: None }
    }
}

impl World {
    /// The live token that a request came under, or none if it needs none.
    pub(super) fn admit(&self, request: &Received, now: Instant) -> Result<Option<Claims>, Denial> {
        let is_misspelt = self.config.mcp.case_strict_bearer
            && request.header("authorization").is_some_and(|header| !header.starts_with("Bearer "));
        if is_misspelt {
            return Err(Denial::new(Refusal::UnknownToken, "the scheme must be spelt Bearer"));
        }
        let Some(token) = request.credentials("Bearer") else {
            return self
                .is_open(request)
                .then_some(None)
                .ok_or(Denial::new(Refusal::NoToken, "an access token is needed"));
        };
        let claims = self.secrets.open(SecretKind::Access, token);
        let claims = claims.ok_or_else(|| Denial::new(Refusal::UnknownToken, "that is not an access token"))?;
        let terms = self.live_terms(&claims, now).map_err(|refusal| match refusal {
            Refusal::Expired => Denial::new(refusal, "the access token has expired"),
            _ => Denial::new(refusal, "the access token has been revoked"),
        })?;
        let (issuer, server) = (claims.secret.issuer, request.route.server);
        if !self.names_issuer(server, issuer) && claims.secret.serial > self.ledger.trusted_through[issuer as usize] {
            return Err(Denial::new(Refusal::WrongAudience, "the access token is from an issuer that is not trusted"));
        }
        if !self.accepts_audience(server, &terms.audience) {
            return Err(Denial::new(Refusal::WrongAudience, format!("a token for {} is not accepted", terms.audience)));
        }
        self.check_scopes(request, selected(&terms.scopes, claims.scopes)).map(|()| Some(claims))
    }

    /// Against DNS rebinding. Pages on this machine are let in, as they are by CORS.
    pub(super) fn has_foreign_origin(&self, request: &Received) -> bool {
        request.header("origin").is_some_and(|origin| origin != request.origin && !cors::is_local(origin))
    }

    pub(super) fn challenge(&self, request: &Received, Denial { refusal, reason, scope }: Denial) -> Draft {
        let (status, error) = match refusal {
            Refusal::InsufficientScope => (403, "insufficient_scope"),
            Refusal::NoToken => (401, "unauthorized"),
            _ => (401, "invalid_token"),
        };
        let draft = Draft::from(Refused::new(refusal, error, reason).status(status));
        let style = self.config.mcp.challenge;
        if style == Challenge::Absent && status == 401 {
            return draft;
        }
        let scope = scope.unwrap_or_else(|| self.config.scopes.challenge.join(" "));
        let parameters = [
            ("realm", Some("grantlab".to_owned())),
            // A request with no credentials is told of no error (RFC 6750 §3.1).
            ("error", (refusal != Refusal::NoToken).then(|| error.to_owned())),
            ("scope", Some(scope).filter(|scope| !scope.is_empty())),
            (
                "resource_metadata",
                self.resource_metadata_url(request.route.server).filter(|_| style == Challenge::Pointer),
            ),
        ];
        let quoted = |(name, value): (&str, Option<String>)| Some(format!("{name}={:?}", value?));
        let parameters: Vec<_> = parameters.into_iter().filter_map(quoted).collect();
        draft.header("www-authenticate", &format!("Bearer {}", parameters.join(", ")))
    }

    fn is_open(&self, request: &Received) -> bool {
        let open = &self.config.mcp.open;
        let opening =
            |method: &str| has(open, if method.starts_with("notifications/") { "initialize" } else { method });
        let ends_session = request.method == http::Method::DELETE && has(open, "initialize");
        has(open, "*") || ends_session || request.json["method"].as_str().is_some_and(opening)
    }

    fn check_scopes(&self, request: &Received, mut held: Vec<&str>) -> Result<(), Denial> {
        let mut missing = Vec::new();
        for message in messages(request) {
            let method = message["method"].as_str().unwrap_or_default();
            let tool = message["params"]["name"].as_str().filter(|_| method == "tools/call");
            for scope in self.config.scopes.needed(method, tool) {
                if !held.contains(&scope) && !missing.contains(&scope) {
                    missing.push(scope);
                }
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        // These two say nothing about the resource, so its challenge does not name them.
        held.retain(|scope| {
            self.config.scopes.step_up == StepUp::Union && !matches!(*scope, "offline_access" | "openid")
        });
        let reason = format!("the access token lacks {}", missing.join(" "));
        Err(Denial { refusal: Refusal::InsufficientScope, reason, scope: Some([held, missing].concat().join(" ")) })
    }
}
