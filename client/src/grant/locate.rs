//! Finds out, before a refresh token is presented, whether its issuer is still the server's.

use std::sync::OnceLock;
use std::time::Duration;

use tokio::time::timeout;

use super::Authorizer;
use crate::error::{Result, error};
use crate::oauth::{Authority, Challenge, Metadata, Resource, canonical, same_but_for_slashes};
use crate::store::{Binding, Grant, Pin};
use crate::text::excerpt;

pub(crate) enum Whereabouts {
    /// The grant's issuer, and where it takes requests now.
    Found(Box<(Binding, Metadata)>),
    /// The server has turned to another issuer. The text says which.
    Moved(String),
}

impl Authorizer {
    pub(super) async fn locate(&self, grant: &Grant, challenge: Option<&Challenge>) -> Result<Whereabouts> {
        let bound = grant.sibling.binding.as_ref();
        // Another program's record does not say where the resource metadata is, and only a challenge may tell.
        let probed = match (bound, challenge) {
            (None, None) => timeout(PATIENCE, self.probe()).await.ok().and_then(Result::ok).flatten(),
            _ => None,
        };
        let challenge = challenge.or(probed.as_ref());
        let Some(pinned) = grant.pin.authority() else {
            if let Pin::Disputed = grant.pin {
                return Ok(Whereabouts::Moved("its stored files name different issuers".to_owned()));
            }
            let found = self.discovery().all(challenge, None).await?;
            return Ok(Whereabouts::Found(Box::new((self.binding(found.authority, found.resource), found.metadata))));
        };

        let pointer = challenge.and_then(|challenge| challenge.resource_metadata.as_deref());
        let pointer = pointer.or(bound.and_then(|binding| binding.resource_metadata.as_deref()));
        let discovery = self.discovery();
        let resource = timeout(PATIENCE, discovery.resource(pointer)).await.ok().and_then(Result::ok).flatten();
        let listed_as = match resource.as_ref().map(|resource| &resource.authorization_servers) {
            Some(entries) => match entries.iter().find(|entry| same_but_for_slashes(entry, &pinned.listed_as)) {
                Some(entry) => entry.clone(),
                None => return Ok(moved(&pinned, &excerpt(&entries.join(", ")))),
            },
            None => pinned.listed_as.clone(),
        };

        let claiming = |issuer: &str| Authority { listed_as: listed_as.clone(), issuer: issuer.to_owned() };
        let stranger = OnceLock::new();
        let is_pinned = |issuer: &str| {
            let is_pinned = grant.pin.admits(&claiming(issuer));
            if !is_pinned {
                stranger.get_or_init(|| excerpt(issuer));
            }
            is_pinned
        };
        let lookup = timeout(PATIENCE, discovery.metadata(&listed_as, is_pinned)).await;
        let (authority, metadata) = match (lookup, stranger.get()) {
            (Ok(Ok(Some(metadata))), _) => (claiming(&metadata.issuer), metadata),
            // The old token endpoint may now belong to whoever answers here.
            (_, Some(stranger)) => return Ok(moved(&pinned, stranger)),
            // Metadata that is merely out of reach is no reason to log anyone out.
            (missing, None) => match (&grant.metadata, missing) {
                (Some(stored), _) => (claiming(&pinned.issuer), stored.clone()),
                (None, Ok(Err(error))) => return Err(error),
                (None, _) => return Err(error!(Unavailable, "cannot get the metadata of {}", pinned.issuer)),
            },
        };
        let binding = bound.cloned().unwrap_or_else(|| self.binding(authority, resource));
        Ok(Whereabouts::Found(Box::new((binding, metadata))))
    }

    /// A binding to this server's URL, with no scope requested.
    pub(crate) fn binding(&self, authority: Authority, resource: Option<Resource>) -> Binding {
        let url = &self.settings().url;
        let (id, found_at) = resource.map(|resource| (resource.id, resource.found_at)).unzip();
        Binding {
            url: url.to_string(),
            authority,
            resource: id.unwrap_or_else(|| canonical(url)),
            resource_metadata: found_at,
            requested_scope: Default::default(),
        }
    }
}

fn moved(from: &Authority, to: &str) -> Whereabouts {
    Whereabouts::Moved(format!("its issuer changed from {} to {to}", from.listed_as))
}

/// Short, since the lock is held meanwhile and the stored metadata will do.
const PATIENCE: Duration = Duration::from_secs(5);
