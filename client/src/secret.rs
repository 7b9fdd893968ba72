//! Values that must not be shown.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use sha2::{Digest, Sha256};

/// A token, code, verifier or key. It prints as `[secret]`, and is wiped when dropped.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Secret(SecretString);

impl Secret {
    /// Wraps a value.
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into().into())
    }

    /// The value.
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Names the value without giving it away.
    pub(crate) fn fingerprint(&self) -> String {
        fingerprint(self.expose().as_bytes())
    }

    /// Whether it can stand in an `Authorization` header.
    pub(crate) fn fits_a_header(&self) -> bool {
        !self.expose().is_empty() && self.expose().bytes().all(|byte| (b' '..=b'~').contains(&byte))
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose())
    }
}

/// 256 random bits as 43 URL-safe characters, which also makes a PKCE verifier (RFC 7636 §4.1).
pub(crate) fn unguessable() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

/// SHA-256 in unpadded URL-safe Base64, which is also PKCE's `S256`.
pub(crate) fn fingerprint(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes))
}

pub(crate) const MASK: &str = "[secret]";
