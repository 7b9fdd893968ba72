//! Whether a token is live, and token introspection (RFC 7662).

use serde_json::json;

use super::issue::SUBJECT;
use super::metadata::drop_nulls;
use crate::history::{Refusal, SecretKind};
use crate::world::draft::{Draft, Refused};
use crate::world::ledger::{Instant, Terms};
use crate::world::scope::selected;
use crate::world::secrets::Claims;
use crate::world::{Received, World};

impl World {
    /// Any client of the issuer may ask, so a resource server needs only to register.
    pub(super) fn introspect(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        request.check_params()?;
        self.authenticate(request, now)?;
        let live = self.any_token(request)?.and_then(|claims| Some((claims, self.live_terms(&claims, now).ok()?)));
        let Some((claims, terms)) = live else { return Ok(Draft::json(200, json!({"active": false}))) };
        let mut reply = json!({
            "active": true,
            "iss": self.layout.claimed_id(request.route.home),
            "sub": SUBJECT,
            "aud": terms.audience,
            "client_id": terms.client_id,
            "scope": selected(&terms.scopes, claims.scopes).join(" "),
            "token_type": (claims.secret.kind == SecretKind::Access).then_some("Bearer"),
            "exp": (claims.expires != Instant::NEVER).then(|| claims.expires.seconds()),
        });
        drop_nulls(&mut reply);
        Ok(Draft::json(200, reply))
    }

    /// The terms of a token's grant, if the token is live.
    pub(in crate::world) fn live_terms(&self, claims: &Claims, now: Instant) -> Result<&Terms, Refusal> {
        let grant = self.ledger.grants.get(&claims.grant).ok_or(Refusal::UnknownToken)?;
        let (is_access, serial) = (claims.secret.kind == SecretKind::Access, claims.secret.serial);
        let outlives_grant = is_access && self.config.token.access_outlives_grant;
        if (grant.revoked && !outlives_grant) || claims.void || (is_access && serial <= grant.revoked_through) {
            Err(Refusal::Revoked)
        } else if now >= claims.expires || (is_access && serial <= self.ledger.expired_through) {
            Err(Refusal::Expired)
        } else if !is_access && serial != grant.current {
            Err(Refusal::Spent)
        } else {
            Ok(&grant.terms)
        }
    }
}
