//! Makes secrets, and knows them again.

mod jwt;
mod redact;
mod seal;

use base64::prelude::*;
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

pub(super) use seal::Claims;

use super::ledger::Table;
use crate::history::{Issuer, Secret, SecretKind};
use jwt::Signer;
use seal::Seal;

pub(super) struct Secrets {
    seal: Seal,
    /// Each issuer's ES256 key.
    signers: [std::sync::OnceLock<Signer>; 2],
    /// The last serial of each kind.
    serials: FxHashMap<SecretKind, u64>,
    /// Verifiers, by their challenge.
    challenges: Table<Secret, String>,
    /// Verifiers that a client has shown, by their first [`VERIFIER_MIN`] bytes.
    verifiers: Table<(String, Secret), Vec<u8>>,
    /// Credentials that a configuration spells out.
    literals: Vec<(String, Secret)>,
    /// Numbers grants and sessions.
    records: u64,
}

/// RFC 7636 §4.1.
const VERIFIER_MIN: usize = 43;
const VERIFIER_MAX: usize = 128;

impl Secrets {
    pub fn new(seed: u64) -> Self {
        Self {
            seal: Seal::new(seed),
            signers: Default::default(),
            serials: FxHashMap::default(),
            challenges: Table::default(),
            verifiers: Table::default(),
            literals: Vec::new(),
            records: 0,
        }
    }

    /// The symbol for a new secret.
    pub fn next(&mut self, kind: SecretKind, issuer: Issuer) -> Secret {
        let serial = self.serials.entry(kind).or_default();
        *serial += 1;
        Secret { kind, serial: *serial, issuer }
    }

    pub fn last(&self, kind: SecretKind) -> u64 {
        self.serials.get(&kind).copied().unwrap_or_default()
    }

    /// A number that no earlier record had, even before a reset.
    pub fn next_record(&mut self) -> u64 {
        self.records += 1;
        self.records
    }

    /// A new secret that says nothing but which it is.
    pub fn mint(&mut self, kind: SecretKind, issuer: Issuer) -> (Secret, String) {
        let secret = self.next(kind, issuer);
        (secret, self.opaque(&Claims::new(secret)))
    }

    pub fn opaque(&self, claims: &Claims) -> String {
        self.seal.opaque(claims)
    }

    /// The claims of a secret of this kind, if `text` is exactly one that this world made.
    pub fn open(&self, kind: SecretKind, text: &str) -> Option<Claims> {
        let whole = |(claims, length): &(Claims, usize)| *length == text.len() && *length == claims.opaque_length();
        let opaque = self.seal.opaque_at(text).filter(whole).map(|(claims, _)| claims);
        opaque.or_else(|| self.verified_jwt(text)).filter(|claims| claims.secret.kind == kind)
    }

    /// Bytes that only this world can derive from a label.
    pub fn derive(&self, label: &str) -> [u8; 32] {
        self.seal.derive(label.as_bytes())
    }

    pub fn learn_literal(&mut self, text: &str, kind: SecretKind, issuer: Issuer) {
        if !text.is_empty() && self.literals.iter().all(|(known, _)| known != text) {
            let secret = self.next(kind, issuer);
            let encoded: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
            self.literals.extend((encoded != text).then_some((encoded, secret)));
            self.literals.push((text.to_owned(), secret));
        }
    }

    pub fn learn_challenge(&mut self, challenge: &str, issuer: Issuer) {
        if challenge.len() == VERIFIER_MIN && !self.challenges.contains_key(challenge) {
            let secret = self.next(SecretKind::Verifier, issuer);
            self.challenges.insert(challenge.to_owned(), secret);
        }
    }

    pub fn learn_verifier(&mut self, verifier: &str) {
        if let Some(secret) = self.verifier(verifier) {
            self.verifiers.insert(verifier.as_bytes()[..VERIFIER_MIN].to_vec(), (verifier.to_owned(), secret));
        }
    }

    fn verifier(&self, text: &str) -> Option<Secret> {
        is_verifier(text).then(|| self.challenges.get(&s256(text)).copied())?
    }
}

pub(crate) fn is_verifier(text: &str) -> bool {
    (VERIFIER_MIN..=VERIFIER_MAX).contains(&text.len()) && text.bytes().all(is_unreserved)
}

pub(super) fn s256(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}
