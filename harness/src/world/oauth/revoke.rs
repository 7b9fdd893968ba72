//! Token revocation (RFC 7009).

use crate::history::{Refusal, SecretKind};
use crate::world::draft::{Draft, Refused};
use crate::world::ledger::Instant;
use crate::world::secrets::Claims;
use crate::world::{Received, World};

impl World {
    /// A refresh token takes its grant with it. An access token takes the grant's earlier ones.
    pub(super) fn revoke(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        request.check_params()?;
        let client = self.authenticate(request, now)?;
        // An unknown token is no error (§2.2).
        let Some(claims) = self.any_token(request)? else { return Ok(Draft::empty(200)) };
        let Some(grant) = self.ledger.grants.get_mut(&claims.grant) else { return Ok(Draft::empty(200)) };
        if grant.terms.client_id != client.id {
            return Err(Refused::invalid_grant(Refusal::UnknownToken, "not this client's token"));
        }
        match claims.secret.kind {
            SecretKind::Refresh => self.ledger.revoke(claims.grant),
            _ => grant.revoked_through = grant.revoked_through.max(claims.secret.serial),
        }
        Ok(Draft::empty(200))
    }

    /// The `token` parameter, if it is an access or refresh token of this issuer.
    pub(super) fn any_token(&self, request: &Received) -> Result<Option<Claims>, Refused> {
        request.require("token")?;
        Ok([SecretKind::Access, SecretKind::Refresh]
            .into_iter()
            .find_map(|kind| self.open_for(request, kind, "token").ok()))
    }
}
