//! The formats of the stored files. The client and metadata files hold the protocol's own documents.

use serde::{Deserialize, Serialize};

use crate::Secret;
use crate::oauth::{Authority, Scopes, lenient, same_but_for_slashes};

/// `<name>.json`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TokenFile {
    pub(super) access_token: Secret,
    pub(super) token_type: Option<String>,
    #[serde(default, deserialize_with = "lenient::secret")]
    pub(super) refresh_token: Option<Secret>,
    #[serde(default)]
    pub(super) scope: Scopes,
    #[serde(default, deserialize_with = "lenient::whole")]
    pub(super) expires_in: Option<u64>,
    #[serde(default, deserialize_with = "lenient::number")]
    pub(super) expires_at: Option<f64>,
    /// Without trailing slashes, as Hermes keeps it.
    #[serde(default, deserialize_with = "lenient::text")]
    pub(super) hermes_issuer: Option<String>,
    /// The fingerprint of the file that this one succeeds. It lets the next writer finish for one that was killed.
    pub(super) replaces: Option<String>,
}

impl TokenFile {
    pub(super) fn flaw(&self) -> Option<&'static str> {
        if self.token_type.as_ref().is_some_and(|kind| !kind.eq_ignore_ascii_case("bearer")) {
            return Some("its token_type is not Bearer");
        }
        (!self.access_token.fits_a_header()).then_some("its access_token is empty or not plain ASCII")
    }
}

/// `<name>.ext.json`: what Hermes has no place for. Hermes neither updates nor removes it, so each part says what
/// it is about, and lapses when the other files have moved on.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sibling {
    format: u32,
    pub(crate) binding: Option<Binding>,
    /// Outlives a logout, so that a client's credentials are never offered to another issuer.
    pub(crate) owner: Option<Owner>,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) backoff: Option<Backoff>,
    pub(super) set_aside: Option<SetAside>,
    /// When this server's grants have died lately.
    #[serde(default)]
    pub(crate) losses: Vec<u64>,
}

impl Sibling {
    pub(super) fn is_readable(&self) -> bool {
        self.format <= FORMAT
    }

    /// The binding, unless Hermes has since logged in to another issuer.
    pub(super) fn binding_of(&self, tokens: &TokenFile) -> Option<&Binding> {
        let agrees = |binding: &&Binding| {
            tokens.hermes_issuer.as_ref().is_none_or(|named| same_but_for_slashes(named, &binding.authority.issuer))
        };
        self.binding.as_ref().filter(agrees)
    }

    /// What is still true once the grant is gone.
    pub(super) fn without_grant(self) -> Self {
        Self { owner: self.owner, losses: self.losses, ..Self::default() }
    }
}

impl Default for Sibling {
    fn default() -> Self {
        Self {
            format: FORMAT,
            binding: None,
            owner: None,
            refusal: None,
            backoff: None,
            set_aside: None,
            losses: vec![],
        }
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
}

/// The issuer that a client id belongs to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) client_id: String,
    #[serde(flatten)]
    pub(crate) authority: Authority,
}

/// The issuer's answer to a refresh token that it would not take.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) refresh_token_sha256: String,
    pub(crate) reason: String,
    /// Whether the token is not to be presented again.
    pub(crate) dead: bool,
    /// The settings that the request was made with, if the refusal may be due to them or to the client's
    /// registration. Absent after `invalid_grant`.
    pub(crate) settings_sha256: Option<String>,
}

/// A pause that all processes keep after a refresh failed for a passing reason.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backoff {
    pub(crate) failures: u32,
    pub(crate) since: f64,
    pub(crate) until: f64,
    pub(crate) reason: String,
}

/// A refresh token whose issuer the MCP server has stopped naming. It is out of Hermes' reach here.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SetAside {
    pub(super) refresh_token: Secret,
    pub(super) access_token_sha256: String,
}

/// `<name>.notes.json`: what calls and earlier attempts have learnt for the next login.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoginNotes {
    /// The scopes that the server has asked for beyond the grant.
    #[serde(default)]
    pub(crate) wanted_scope: Scopes,
    /// A stored client with which a login began and did not succeed. The issuer may have forgotten it.
    pub(crate) doubted_client: Option<String>,
}

const FORMAT: u32 = 1;
