//! Values that must not be shown.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Mutex, PoisonError};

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

    /// The value. A server can echo only what it was sent, so from here on the value is cut out of all messages.
    pub fn expose(&self) -> &str {
        let mut exposed = EXPOSED.lock().unwrap_or_else(PoisonError::into_inner);
        match exposed.iter().position(|known| known == self) {
            Some(0) => {}
            Some(at) => exposed.make_contiguous()[..=at].rotate_right(1),
            None => {
                exposed.push_front(self.clone());
                exposed.truncate(REMEMBERED);
            }
        }
        self.value()
    }

    /// Names the value without giving it away.
    pub(crate) fn fingerprint(&self) -> String {
        fingerprint(self.value().as_bytes())
    }

    /// Whether it can stand in an `Authorization` header.
    pub(crate) fn fits_a_header(&self) -> bool {
        !self.value().is_empty() && self.value().bytes().all(|byte| (b' '..=b'~').contains(&byte))
    }

    fn value(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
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

/// The text without any secret that this process has lately used, whether plain, form-encoded or escaped as JSON.
pub(crate) fn redact(text: &str) -> String {
    let exposed = EXPOSED.lock().unwrap_or_else(PoisonError::into_inner);
    let mut text = text.to_owned();
    for secret in exposed.iter().map(Secret::value).filter(|secret| secret.len() >= SHORTEST) {
        let encoded: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        for form in [secret, &encoded, &secret.replace('/', "\\/")] {
            if text.contains(form) {
                text = text.replace(form, MASK);
            }
        }
    }
    text
}

/// 256 random bits as 43 URL-safe characters, which also makes a PKCE verifier (RFC 7636 §4.1).
pub(crate) fn unguessable() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}

/// SHA-256 in unpadded URL-safe Base64, which is also PKCE's `S256`.
pub(crate) fn fingerprint(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(bytes))
}

/// Most recently used first.
static EXPOSED: Mutex<VecDeque<Secret>> = Mutex::new(VecDeque::new());

const REMEMBERED: usize = 256;
/// Anything shorter would match ordinary words.
const SHORTEST: usize = 6;
const MASK: &str = "[secret]";
