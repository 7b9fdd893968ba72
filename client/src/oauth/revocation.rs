//! Token revocation (RFC 7009).

use std::time::Duration;

use super::{Caller, Metadata};
use crate::Secret;
use crate::error::{Result, error};
use crate::secret::unguessable;

/// A token that has been given up. It can go nowhere but to its issuer's revocation endpoint.
pub(crate) struct Revocable {
    token: Secret,
    hint: &'static str,
    issuer: Metadata,
}

impl Revocable {
    /// Revoking the refresh token ends the whole grant.
    pub(crate) fn new(refresh_token: Option<Secret>, access_token: Secret, issuer: Metadata) -> Self {
        let (token, hint) = refresh_token.map_or((access_token, "access_token"), |token| (token, "refresh_token"));
        Self { token, hint, issuer }
    }

    pub(crate) fn issuer(&self) -> &Metadata {
        &self.issuer
    }
}

impl Caller<'_> {
    pub(crate) async fn revoke(self, Revocable { token, hint, issuer }: &Revocable) -> Result<()> {
        let endpoint = issuer.revocation_endpoint.as_ref().ok_or_else(|| error!(Refused, "nothing revokes tokens"))?;
        let fields = [("token", Some(self.http.redactor().reveal(token))), ("token_type_hint", Some(*hint))];
        let reply = self.post(issuer, endpoint, &fields, PATIENCE).await?;
        match reply.status.is_success() && reply.text("error").is_none() {
            true => Ok(()),
            false => Err(reply.failure("the revocation")),
        }
    }

    /// Whether the issuer says that it does not know this client. Revoking a token that was never issued changes
    /// nothing, yet the client is authenticated first (RFC 7009 §2.1 and §2.2).
    pub(crate) async fn is_forgotten_by(self, issuer: &Metadata) -> bool {
        let Some(endpoint) = &issuer.revocation_endpoint else { return false };
        let reply = self.post(issuer, endpoint, &[("token", Some(&unguessable()))], PATIENCE).await;
        // The Python SDK gives the second error.
        reply.is_ok_and(|reply| matches!(reply.text("error"), Some("invalid_client" | "unauthorized_client")))
    }
}

const PATIENCE: Duration = Duration::from_secs(10);
