//! Gives a grant up, here and at its issuer (RFC 7009).

use crate::error::{Error, Result, error};
use crate::file::lock_deadline;
use crate::grant::Account;
use crate::oauth::Revocable;
use crate::store::{Lease, Record};

/// How a logout went. In every case, no token is stored any more.
#[derive(Clone, Debug)]
pub enum Logout {
    /// There was nothing to give up.
    NotLoggedIn,
    /// The issuer has accepted the revocation. At some, an access token still works until it expires.
    Revoked,
    /// The issuer offers no revocation.
    Forgotten,
    /// The grant may live on at the issuer, for this reason.
    NotRevoked(Error),
}

pub(crate) async fn logout(account: &Account) -> Result<Logout> {
    let lease = Lease::take(&*account.store, lock_deadline()).await?;
    let record = lease.record().clone();
    let token = lease.surrender().await?;
    // The tokens are gone from the store, so nothing may now stand in the way of their revocation.
    if let Err(error) = account.store.remove_pending().await {
        tracing::warn!("{error}");
    }
    account.note(|notes| notes.wanted_scope = Default::default()).await;
    Ok(match record.grant() {
        Ok(None) => Logout::NotLoggedIn,
        Ok(Some(_)) => revoke(account, &record, token)
            .await
            .unwrap_or_else(|error| Logout::NotRevoked(account.http.redactor().error(error))),
        Err(_) => Logout::NotRevoked(error!(Store, "the stored files were damaged")),
    })
}

/// Only the issuer's stored metadata is trusted here: the server may name another issuer by now.
async fn revoke(account: &Account, record: &Record, token: Option<Revocable>) -> Result<Logout> {
    let token = token.ok_or_else(|| error!(Store, "the grant's issuer is not on record"))?;
    if token.issuer().revocation_endpoint.is_none() {
        return Ok(Logout::Forgotten);
    }
    let client =
        account.client_of(record, None, token.issuer()).ok_or_else(|| error!(Store, "the client file is missing"))?;
    account.caller(&client).revoke(&token).await.map(|()| Logout::Revoked)
}
