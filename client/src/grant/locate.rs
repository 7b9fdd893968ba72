//! Finds out, before a refresh token is presented, whether its issuer is still the server's.

use std::sync::OnceLock;
use std::time::Duration;

use tokio::time::timeout;

use super::Account;
use crate::error::{ErrorKind, Result, error};
use crate::file::lock_deadline;
use crate::oauth::{Authority, Challenge, MOST_ISSUERS, Metadata, Resource, same_but_for_slashes};
use crate::store::{Binding, Lease, Pin, Record};
use crate::text::excerpt;

pub(super) enum Located {
    Found(Box<Issuer>),
    /// The server has turned to another issuer. The text says which.
    Moved(String),
}

/// The grant's issuer, and where it takes requests now.
pub(super) struct Issuer {
    /// Absent if the grant has none yet, and the server could not be asked how it lists the issuer.
    pub(super) binding: Option<Binding>,
    pub(super) metadata: Metadata,
}

/// Pins a grant that another program left, before a move of the issuer can mislead a later refresh. If that fails
/// the grant serves all the same.
pub(crate) async fn pin(account: &Account) {
    let pin = async {
        let mut lease = Lease::take(&*account.store, lock_deadline()).await?;
        if let Some(grant) = lease.record().grant()?.filter(|grant| grant.url().is_none())
            && let Located::Found(issuer) = locate(account, lease.record(), grant.pin(), None).await?
            && let Some(record) = lease.record().confirmed(issuer.binding.as_ref(), &issuer.metadata)
        {
            lease.commit(&record).await?;
        }
        Ok(())
    };
    if let Err(error) = pin.await {
        tracing::debug!("the grant is not pinned yet: {}", account.http.redactor().error(error));
    }
}

pub(super) async fn locate(
    account: &Account,
    record: &Record,
    pin: &Pin,
    challenge: Option<&Challenge>,
) -> Result<Located> {
    let (discovery, bound) = (account.discovery(), pin.binding());
    // Another program's record does not say where the resource metadata is, and only a challenge may tell.
    let probed = match (bound, challenge) {
        (None, None) => promptly(account.challenge()).await.ok().flatten(),
        _ => None,
    };
    let challenge = challenge.or(probed.as_ref());
    let Some(pinned) = pin.authority() else {
        if let Pin::Disputed = pin {
            return Ok(Located::Moved("its stored files name different issuers".to_owned()));
        }
        let discovered = discovery.all(challenge, None).await?;
        return Ok(found(Some(account.binding(discovered.authority, discovered.resource)), discovered.metadata));
    };

    let pointer = challenge.and_then(|challenge| challenge.resource_metadata.as_deref());
    let pointer = pointer.or(bound.and_then(|binding| binding.resource_metadata.as_deref()));
    let resource = promptly(discovery.resource(pointer)).await;
    let listed_as = match &resource {
        Ok(Some(resource)) => {
            let entries = &resource.authorization_servers;
            match entries.iter().find(|entry| same_but_for_slashes(entry, &pinned.listed_as)) {
                Some(entry) => entry.clone(),
                None if bound.is_none() => return promptly(find_alias(account, record, &pinned, resource)).await,
                None => return Ok(moved(&pinned, &entries.join(", "))),
            }
        }
        _ => pinned.listed_as.clone(),
    };

    let claiming = |issuer: &str| Authority { listed_as: listed_as.clone(), issuer: issuer.to_owned() };
    let stranger = OnceLock::new();
    let is_pinned = |issuer: &str| {
        let is_pinned = pin.admits(&claiming(issuer));
        if !is_pinned {
            stranger.get_or_init(|| issuer.to_owned());
        }
        is_pinned
    };
    let may_move = bound.is_none_or(|binding| !binding.keeps_endpoints);
    let lookup = promptly(discovery.metadata(&listed_as, is_pinned)).await;
    let (authority, metadata) = match (lookup, stranger.get(), record.pinned_metadata()) {
        (Ok(Some(metadata)), ..) if may_move => (claiming(&metadata.issuer), metadata),
        // The old token endpoint may now belong to whoever answers here.
        (Ok(None) | Err(_), Some(stranger), _) => return Ok(moved(&pinned, stranger)),
        // Metadata that is merely out of reach is no reason to log anyone out.
        (.., Some(stored)) => (claiming(&pinned.issuer), stored.clone()),
        (Err(error), ..) => return Err(error),
        (Ok(_), ..) => return Err(error!(Unavailable, "cannot get the metadata of {}", pinned.issuer)),
    };
    Ok(found(bound.cloned().or_else(|| Some(account.binding(authority, resource.ok()?))), metadata))
}

/// Hermes records the issuer that the metadata names, and some servers list it under another identifier. Such an entry
/// is believed only as far as it names the token endpoint that Hermes stored.
async fn find_alias(account: &Account, record: &Record, pinned: &Authority, resource: &Resource) -> Result<Located> {
    let entries = &resource.authorization_servers;
    let mut outcome = Ok(moved(pinned, &entries.join(", ")));
    let Some(stored) = record.pinned_metadata() else { return outcome };
    for entry in entries.iter().take(MOST_ISSUERS) {
        match account.discovery().metadata(entry, |issuer| same_but_for_slashes(issuer, &pinned.issuer)).await {
            Ok(Some(metadata)) if metadata.token_endpoint == stored.token_endpoint => {
                let authority = Authority { listed_as: entry.clone(), issuer: metadata.issuer };
                let binding = Binding { keeps_endpoints: true, ..account.binding(authority, Some(resource.clone())) };
                return Ok(found(Some(binding), stored.clone()));
            }
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Blocked) => outcome = Err(error),
            _ => {}
        }
    }
    outcome
}

async fn promptly<T>(lookup: impl Future<Output = Result<T>>) -> Result<T> {
    let too_slow = |_| Err(error!(Unavailable, "the issuer's metadata did not come in {} s", PATIENCE.as_secs()));
    timeout(PATIENCE, lookup).await.unwrap_or_else(too_slow)
}

fn found(binding: Option<Binding>, metadata: Metadata) -> Located {
    Located::Found(Box::new(Issuer { binding, metadata }))
}

fn moved(from: &Authority, to: &str) -> Located {
    Located::Moved(format!("its issuer changed from {} to {}", from.listed_as, excerpt(to)))
}

/// Short, since the lock is held meanwhile and the stored metadata will do.
const PATIENCE: Duration = Duration::from_secs(5);
