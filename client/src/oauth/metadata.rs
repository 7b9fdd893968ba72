//! An authorization server's identity and metadata (RFC 8414).

use serde::{Deserialize, Serialize};

use super::lenient;

/// Who an authorization server is. Both parts are exact strings: a URL type would add a slash to a bare origin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Authority {
    /// Its entry in `authorization_servers`, from which the metadata's URL is built.
    pub(crate) listed_as: String,
    /// The `issuer` in that metadata. It differs from the entry only where `oauth.issuer` allows.
    pub(crate) issuer: String,
}

impl Authority {
    /// A stranger whose metadata claims this issuer's name is still listed under its own.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.issuer == other.issuer && same_but_for_slashes(&self.listed_as, &other.listed_as)
    }
}

/// The members that this client or Hermes uses. It is also the format of `<name>.meta.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Metadata {
    #[serde(deserialize_with = "lenient::required_text")]
    pub(crate) issuer: String,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(crate) authorization_endpoint: Option<String>,
    #[serde(deserialize_with = "lenient::required_text")]
    pub(crate) token_endpoint: String,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(crate) registration_endpoint: Option<String>,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(crate) revocation_endpoint: Option<String>,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(crate) device_authorization_endpoint: Option<String>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(crate) scopes_supported: Vec<String>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(crate) token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(crate) code_challenge_methods_supported: Vec<String>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(crate) claim_types_supported: Vec<String>,
    #[serde(default, deserialize_with = "lenient::flag")]
    pub(crate) authorization_response_iss_parameter_supported: bool,
    #[serde(default, deserialize_with = "lenient::flag")]
    pub(crate) client_id_metadata_document_supported: bool,
}

impl Metadata {
    /// The endpoints that revision 2025-03-26 assumes of a server that publishes nothing.
    pub(super) fn assumed_at(origin: &str) -> Self {
        Self {
            issuer: origin.to_owned(),
            authorization_endpoint: Some(format!("{origin}/authorize")),
            token_endpoint: format!("{origin}/token"),
            registration_endpoint: Some(format!("{origin}/register")),
            ..Self::default()
        }
    }
}

/// Two identifiers that differ only so have the same metadata URLs, and hence the same owner.
pub(crate) fn same_but_for_slashes(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}
