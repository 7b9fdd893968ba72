//! Symbols that stand for secrets, so that no value reaches a history, a log or a report.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One of a world's two authorization servers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Issuer {
    /// The one that the MCP server names at the start.
    #[default]
    A,
    /// The one that it can migrate to.
    B,
}

/// A credential that a world issued or learnt, shown as `RT2@A`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Secret {
    /// What it is.
    pub kind: SecretKind,
    /// Counts from 1 for each kind, across both issuers.
    pub serial: u64,
    /// Whose it is.
    pub issuer: Issuer,
}

/// What a [`Secret`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SecretKind {
    /// `AT`: an access token.
    Access,
    /// `RT`: a refresh token.
    Refresh,
    /// `CODE`: an authorization code.
    Code,
    /// `PKCE`: a verifier. It belongs to the issuer that was sent its challenge.
    Verifier,
    /// `DEVICE`: a device code.
    DeviceCode,
    /// `CLIENT`: a client id. It is public, but bound to its issuer like the rest.
    ClientId,
    /// `SECRET`: a client secret.
    ClientSecret,
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.kind {
            SecretKind::Access => "AT",
            SecretKind::Refresh => "RT",
            SecretKind::Code => "CODE",
            SecretKind::Verifier => "PKCE",
            SecretKind::DeviceCode => "DEVICE",
            SecretKind::ClientId => "CLIENT",
            SecretKind::ClientSecret => "SECRET",
        };
        write!(f, "{prefix}{}@{:?}", self.serial, self.issuer)
    }
}

/// Text in which each secret has been replaced by its symbol.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Redacted {
    /// The text.
    pub text: String,
    /// The secrets that it held, in order.
    pub secrets: Vec<Secret>,
}
