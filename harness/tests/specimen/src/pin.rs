//! The pin: a refresh token goes only to the issuer that it came from.

use url::Url;

use crate::client::Client;
use crate::design::Design;
use crate::discovery::{self, Issuer, Resource};
use crate::failure::{Outcome, fail, needs_login};
use crate::flaws::{self, Flaw::*};
use crate::refresh::{Cause, Need};
use crate::store::{self, Grant};

/// Points the grant at its issuer's present token endpoint, or sets it aside if the server has left that issuer.
/// The caller holds the lock.
pub async fn locate(client: &Client, grant: &mut Grant, need: &Need) -> Outcome<()> {
    if grant.issuer.is_none() && LegacyRecordLoggedOut.on() {
        return needs_login("the stored grant names no issuer");
    }
    if GuessesTokenEndpoint.on() {
        grant.token_endpoint = client.url.join("/token")?.into();
        return Ok(());
    }
    let unchecked = flaws::any([NoPin, PinBeforeLock])
        || need.cause.has(PinOnlyOn401, PinOnlyOnClock)
        || (DoctorSkipsPin.on() && need.cause == Cause::Diagnosis)
        || (PinInMemoryOnly.on() && !client.warm.get())
        || (grant.issuer.is_none() && flaws::any([LegacyRecordNeverPinned, PinLostOnRefresh]));
    if !LegacyRecordNeverPinned.on() {
        grant.issuer = Some(pin(grant).to_owned());
    }
    if Design::StoredEndpoint.on() {
        return Ok(());
    }
    match survey(client, grant, &need.cause, unchecked).await {
        Ok(Finding::Stays(issuer))
            if MovedEndpointIsMigration.on() && issuer.token_endpoint != grant.token_endpoint =>
        {
            needs_login("the token endpoint changed")
        }
        Ok(Finding::Stays(issuer)) => {
            (grant.token_endpoint, grant.revocation_endpoint) = (issuer.token_endpoint, issuer.revocation_endpoint);
            Ok(())
        }
        Ok(Finding::MovedTo(other)) => set_aside(client, grant, need, &other),
        Err(failure) if MetadataOutageNeedsLogin.on() => needs_login(failure.message()),
        // Nothing says that the issuer has changed, and its stored endpoint is safe whether or not it has.
        Err(_) => Ok(()),
    }
}

/// Fails if the server has left the grant's issuer.
pub async fn check(client: &Client, grant: &Grant, cause: &Cause) -> Outcome<()> {
    match survey(client, grant, cause, false).await {
        Ok(Finding::MovedTo(other)) => migrated(grant, &other),
        _ => Ok(()),
    }
}

/// Asks the pinned issuer where its token endpoint is now.
pub async fn follow_endpoint(client: &Client, grant: &mut Grant) -> Outcome<()> {
    grant.token_endpoint = discovery::issuer(client, pin(grant)).await?.token_endpoint;
    Ok(())
}

/// The first issuer that the server lists now, which need not be the grant's.
pub async fn current_issuer(client: &Client, grant: &Grant) -> Outcome<Issuer> {
    let resource = discovery::resource(client, grant.metadata_url.as_deref()).await?;
    resource.issuer(client, &resource.issuers[0]).await
}

/// A record without a pin still holds its registration, which names the issuer.
pub fn pin(grant: &Grant) -> &str {
    grant.issuer.as_ref().unwrap_or(&grant.client.issuer)
}

enum Finding {
    Stays(Box<Issuer>),
    MovedTo(String),
}

async fn survey(client: &Client, grant: &Grant, cause: &Cause, unchecked: bool) -> Outcome<Finding> {
    let challenged = if let Cause::Refused { metadata_url } = cause { metadata_url.as_deref() } else { None };
    let resource = discovery::resource(client, challenged.or(grant.metadata_url.as_deref())).await?;
    let first = &resource.issuers[0];
    if TrustsClaimedIssuer.on() {
        let claimant = discovery::claimed_issuer(client, first).await?;
        if let Some(claimant) = claimant.filter(|claimant| claimant.issuer == pin(grant)) {
            return Ok(Finding::Stays(claimant.into()));
        }
    }
    let chosen = match listed(&resource, pin(grant)) {
        Some(_) if PinCheckedButUnused.on() => first,
        Some(pinned) => pinned,
        None if unchecked => first,
        None if !resource.published => return fail("the server's metadata is gone"),
        None => return Ok(Finding::MovedTo(first.clone())),
    };
    Ok(Finding::Stays(resource.issuer(client, chosen).await?.into()))
}

fn listed<'a>(resource: &'a Resource, pin: &str) -> Option<&'a String> {
    let candidates = match resource.issuers.len() {
        2.. if LongerListIsMigration.on() => 0,
        _ if ReorderIsMigration.on() => 1,
        all => all,
    };
    resource.issuers[..candidates].iter().find(|issuer| same(issuer, pin))
}

fn same(issuer: &str, pin: &str) -> bool {
    match (Url::parse(issuer), Url::parse(pin)) {
        (Ok(issuer), Ok(pin)) if PinByOrigin.on() => issuer.origin() == pin.origin(),
        (Ok(issuer), Ok(pin)) if PinByHost.on() => issuer.host() == pin.host(),
        _ if PinByPrefix.on() => issuer.starts_with(pin),
        _ => issuer == pin,
    }
}

/// The grant stays in the store, so that it works again if its issuer returns.
fn set_aside(client: &Client, grant: &mut Grant, need: &Need, other: &str) -> Outcome<()> {
    let outcome = migrated(grant, other);
    if MigrationErasesGrant.on() {
        return client.store.remove(store::GRANT).and(outcome);
    }
    if PinOverwritten.on() {
        grant.issuer = Some(other.to_owned());
    }
    let refused = matches!(need.cause, Cause::Refused { .. }) && need.seen.access_token == grant.access_token;
    grant.refused |= refused && !KeepsRefusedAccessToken.on();
    client.memory.replace(Some(grant.clone()));
    client.store.save(grant).and(outcome)
}

fn migrated(grant: &Grant, other: &str) -> Outcome<()> {
    if MigrationUnexplained.on() {
        return needs_login("not logged in");
    }
    needs_login(format!("the server's issuer changed from {} to {other}", pin(grant)))
}
