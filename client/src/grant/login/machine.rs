//! The client credentials grant, in which no person takes part. Nothing is spent, so it may be cancelled at any point.

use super::{discover, redeem};
use crate::error::Result;
use crate::file::lock_deadline;
use crate::grant::Account;
use crate::grant::refresh::Renewal;
use crate::store::{Access, Lease};

pub(crate) async fn as_client(account: &Account) -> Result<()> {
    let access = obtain(account, Lease::take(&*account.store, lock_deadline()).await?).await?;
    account.remember(&access);
    Ok(())
}

pub(in crate::grant) async fn renew_as_client(account: &Account, refused: Option<&Access>) -> Result<Renewal> {
    let lease = Lease::take(&*account.store, lock_deadline()).await?;
    let grant = lease.record().grant()?.filter(|grant| account.require_url(grant.url()).is_ok());
    match grant.and_then(|grant| Renewal::adopting(grant, refused, account.now())) {
        Some(adopted) => Ok(adopted),
        None => obtain(account, lease).await.map(Renewal::Obtained),
    }
}

async fn obtain(account: &Account, mut lease: Lease) -> Result<Access> {
    let login = discover(account).await?.for_machine()?;
    let (scope, resource) = (login.binding.requested_scope.parameter(), account.resource(Some(&login.binding)));
    let fields =
        [("grant_type", Some("client_credentials")), ("scope", scope.as_deref()), ("resource", resource.as_deref())];
    let reply = account.caller(&login.client).request_token(&login.metadata, "the token request", &fields).await;
    redeem::save(account, &mut lease, &login, &reply.issued()?, account.now()).await
}
