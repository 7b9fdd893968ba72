//! A grant, as the four files together describe it.

use super::records::{Binding, Refusal, Sibling, TokenFile};
use crate::Secret;
use crate::clock::now;
use crate::oauth::{Authority, Client, Metadata, Scopes, same_but_for_slashes};

/// Only a fence hands one out.
pub(crate) struct Grant {
    pub(super) tokens: TokenFile,
    /// The fingerprint of the token file.
    pub(super) version: String,
    pub(crate) sibling: Sibling,
    pub(crate) pin: Pin,
    /// The registration, unless it is another issuer's.
    pub(crate) client: Option<Client>,
    /// The metadata as last seen, unless it is another issuer's.
    pub(crate) metadata: Option<Metadata>,
}

impl Grant {
    pub(super) fn new(
        tokens: TokenFile,
        version: String,
        client: Option<Client>,
        metadata: Option<Metadata>,
        mut sibling: Sibling,
    ) -> Self {
        sibling.binding = sibling.binding_of(&tokens).cloned();
        let is_current = |fingerprint: &str| tokens.access_token.fingerprint() == fingerprint;
        sibling.set_aside.take_if(|aside| tokens.refresh_token.is_some() || !is_current(&aside.access_token_sha256));

        let client_issuer = client.as_ref().and_then(|client| client.issuer.clone());
        let metadata_issuer = metadata.as_ref().map(|metadata| metadata.issuer.clone());
        let claimed = match &sibling.binding {
            Some(binding) => Pin::Exact(binding.authority.clone()),
            None => {
                let named = tokens.hermes_issuer.clone().or(metadata_issuer.clone()).or(client_issuer.clone());
                named.map_or(Pin::Unknown, Pin::Named)
            }
        };
        let client_fits = client_issuer.is_none_or(|issuer| claimed.is_called(&issuer));
        let metadata_fits = metadata_issuer.is_none_or(|issuer| claimed.is_called(&issuer));
        // Only the token file's own word outweighs a file beside it that names another issuer.
        let is_clear = tokens.hermes_issuer.is_some() || (client_fits && metadata_fits);
        let mut grant = Self {
            tokens,
            version,
            sibling,
            pin: if is_clear { claimed } else { Pin::Disputed },
            client: client.filter(|client| client_fits && (metadata_fits || client.issuer.is_some())),
            metadata: metadata.filter(|_| metadata_fits),
        };
        let current = grant.refresh_fingerprint();
        grant.sibling.refusal.take_if(|refusal| Some(&refusal.refresh_token_sha256) != current.as_ref());
        grant
    }

    pub(crate) fn access(&self) -> Access {
        Access::of(&self.tokens)
    }

    /// The refresh token, for the issuer that granted it and no other.
    pub(crate) fn refresh_token_for(&self, authority: &Authority) -> Option<&Secret> {
        self.refresh_token().filter(|_| self.pin.admits(authority))
    }

    pub(crate) fn refresh_fingerprint(&self) -> Option<String> {
        self.refresh_token().map(Secret::fingerprint)
    }

    pub(super) fn refresh_token(&self) -> Option<&Secret> {
        self.tokens.refresh_token.as_ref().or(self.sibling.set_aside.as_ref().map(|aside| &aside.refresh_token))
    }

    pub(super) fn into_summary(self) -> Summary {
        Summary {
            access: self.access(),
            is_refreshable: self.refresh_token().is_some(),
            is_set_aside: self.sibling.set_aside.is_some(),
            has_client: self.client.is_some(),
            granted_scope: self.tokens.scope,
            pin: self.pin,
            binding: self.sibling.binding,
            refusal: self.sibling.refusal,
        }
    }
}

/// A grant without its refresh token.
pub(crate) struct Summary {
    pub(crate) access: Access,
    pub(crate) is_refreshable: bool,
    pub(crate) is_set_aside: bool,
    pub(crate) has_client: bool,
    pub(crate) granted_scope: Scopes,
    pub(crate) pin: Pin,
    pub(crate) binding: Option<Binding>,
    pub(crate) refusal: Option<Refusal>,
}

/// The issuer that granted the tokens, as far as the files tell.
#[derive(Clone)]
pub(crate) enum Pin {
    /// We recorded it.
    Exact(Authority),
    /// Hermes recorded it, and may have added or dropped a trailing slash.
    Named(String),
    /// No file names one, so the first to be discovered is adopted.
    Unknown,
    /// The files disagree, so no issuer gets the refresh token.
    Disputed,
}

impl Pin {
    pub(crate) fn admits(&self, authority: &Authority) -> bool {
        match self {
            Self::Exact(pinned) => pinned.is_same(authority),
            Self::Named(_) => self.is_called(&authority.issuer) && self.is_called(&authority.listed_as),
            Self::Unknown => true,
            Self::Disputed => false,
        }
    }

    /// The pinned issuer, taken at its word where Hermes recorded it.
    pub(crate) fn authority(&self) -> Option<Authority> {
        match self {
            Self::Exact(pinned) => Some(pinned.clone()),
            Self::Named(issuer) => Some(Authority { listed_as: issuer.clone(), issuer: issuer.clone() }),
            Self::Unknown | Self::Disputed => None,
        }
    }

    fn is_called(&self, name: &str) -> bool {
        self.authority().is_some_and(|pinned| {
            same_but_for_slashes(name, &pinned.issuer) || same_but_for_slashes(name, &pinned.listed_as)
        })
    }
}

/// An access token and its term. Two differ even if an issuer renews a token by extending it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Access {
    pub(crate) token: Secret,
    /// Unix time in milliseconds, a form that comes back from a file unchanged.
    expires_at: Option<i64>,
    lifetime: Option<u64>,
}

impl Access {
    pub(super) fn of(tokens: &TokenFile) -> Self {
        let expires_at = tokens.expires_at.map(|seconds| (seconds * 1000.0).round() as i64);
        Self { token: tokens.access_token.clone(), expires_at, lifetime: tokens.expires_in }
    }

    pub(crate) fn expires_at(&self) -> Option<f64> {
        self.expires_at.map(|milliseconds| milliseconds as f64 / 1000.0)
    }

    pub(crate) fn is_expired(&self) -> bool {
        self.expires_at().is_some_and(|end| now() >= end)
    }

    /// Whether it is time to refresh. The margin shrinks with the lifetime, so that no token is born stale.
    pub(crate) fn is_due(&self) -> bool {
        let margin = self.lifetime.map_or(MARGIN_SECONDS, |lifetime| MARGIN_SECONDS.min(lifetime as f64 / 2.0));
        self.expires_at().is_some_and(|end| now() >= end - margin)
    }

    pub(crate) fn has_no_lifetime(&self) -> bool {
        self.lifetime == Some(0)
    }
}

const MARGIN_SECONDS: f64 = 30.0;
