//! Which issuer a grant or a client belongs to.

use serde::{Deserialize, Serialize};

use crate::oauth::{Authority, Scopes, same_but_for_slashes};

/// The issuer that granted the tokens, as far as the record tells.
#[derive(Clone, PartialEq)]
pub(crate) enum Pin {
    /// We recorded it.
    Exact(Binding),
    /// Hermes recorded it. It may have added or dropped a trailing slash, and does not say how the server lists it.
    Named(String),
    /// Nothing names one, so the first to be discovered is adopted.
    Unknown,
    /// The files disagree, so no issuer gets the refresh token.
    Disputed,
}

impl Pin {
    pub(crate) fn admits(&self, authority: &Authority) -> bool {
        match self {
            Self::Exact(binding) => binding.authority.is_same(authority),
            Self::Named(_) => self.is_called(&authority.issuer) && self.is_called(&authority.listed_as),
            Self::Unknown => true,
            Self::Disputed => false,
        }
    }

    /// The pinned issuer, taken at its word where Hermes recorded it.
    pub(crate) fn authority(&self) -> Option<Authority> {
        match self {
            Self::Exact(binding) => Some(binding.authority.clone()),
            Self::Named(issuer) => Some(Authority { listed_as: issuer.clone(), issuer: issuer.clone() }),
            Self::Unknown | Self::Disputed => None,
        }
    }

    pub(crate) fn binding(&self) -> Option<&Binding> {
        match self {
            Self::Exact(binding) => Some(binding),
            _ => None,
        }
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.authority().is_some_and(|pinned| {
            same_but_for_slashes(name, &pinned.issuer) || same_but_for_slashes(name, &pinned.listed_as)
        })
    }
}

/// What a grant was made for, and by whom.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub(crate) url: String,
    #[serde(flatten)]
    pub(crate) authority: Authority,
    /// Byte for byte as the resource metadata gave it.
    pub(crate) resource: String,
    pub(crate) resource_metadata: Option<String>,
    #[serde(default)]
    pub(crate) requested_scope: Scopes,
    /// Nobody has vouched that the listed entry speaks for the issuer, so its metadata may not move the endpoints.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) keeps_endpoints: bool,
}

/// The issuer that a client id belongs to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) client_id: String,
    #[serde(flatten)]
    pub(crate) authority: Authority,
}
