//! Gives a grant up, here and at its issuer (RFC 7009).

use std::time::Duration;

use crate::error::{Error, Result, error};
use crate::file;
use crate::grant::Authorizer;
use crate::store::Grant;

/// How a logout went. In every case, no token is stored any more.
#[derive(Clone, Debug)]
pub enum Logout {
    /// There was nothing to give up.
    NotLoggedIn,
    /// The issuer has revoked the grant.
    Revoked,
    /// The issuer offers no revocation.
    Forgotten,
    /// The grant may live on at the issuer, for this reason.
    NotRevoked(Error),
}

impl Authorizer {
    pub(crate) async fn logout(&self) -> Result<Logout> {
        let grant = {
            let fence = self.store().fence(file::lock_deadline()).await?;
            let grant = fence.grant();
            fence.forget_grant()?;
            grant
        };
        self.store().note(|notes| notes.wanted_scope = Default::default());
        Ok(match grant {
            Ok(None) => Logout::NotLoggedIn,
            Ok(Some(grant)) => self.revoke(&grant).await.unwrap_or_else(Logout::NotRevoked),
            Err(_) => Logout::NotRevoked(error!(Store, "the stored files were damaged")),
        })
    }

    /// Only the issuer's stored metadata is trusted here: the server may name another issuer by now.
    async fn revoke(&self, grant: &Grant) -> Result<Logout> {
        let (Some(metadata), Some(authority)) = (&grant.metadata, grant.pin.authority()) else {
            return Err(error!(Store, "the grant's issuer is not on record"));
        };
        let Some(endpoint) = &metadata.revocation_endpoint else { return Ok(Logout::Forgotten) };
        let client = self.client_of(grant, metadata).ok_or_else(|| error!(Store, "the client file is missing"))?;
        let access = grant.access();
        let (token, hint) = match grant.refresh_token_for(&authority) {
            Some(token) => (token, "refresh_token"),
            None => (&access.token, "access_token"),
        };
        let fields = [("token", Some(self.http().redactor().reveal(token))), ("token_type_hint", Some(hint))];
        let reply = self.caller(metadata, &client).post(endpoint, &fields, PATIENCE).await?;
        match reply.status.is_success() && reply.text("error").is_none() {
            true => Ok(Logout::Revoked),
            false => Err(reply.failure("the revocation")),
        }
    }
}

const PATIENCE: Duration = Duration::from_secs(10);
