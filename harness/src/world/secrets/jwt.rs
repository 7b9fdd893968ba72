//! Access tokens as JWTs (RFC 9068), ID tokens, and the keys that sign them.

use std::sync::OnceLock;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::prelude::*;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use serde_json::{Value, json};

use super::seal::{FILLER, SEALED};
use super::{Claims, Secrets};
use crate::history::Issuer;

pub(super) struct Signer {
    private: EncodingKey,
    public: DecodingKey,
    jwk: Jwk,
}

/// What each access token starts with: `{"typ":"at+jwt"`.
pub(super) const MARK: &str = "eyJ0eXAiOiJhdCtqd3Qi";
/// The payload starts with this and the sealed claims.
const OPENING: &str = r#"{"jti":""#;
const LONGEST_HEADER: usize = 128;

impl Secrets {
    /// The `jti` lacks the opaque mark, so a client that logs a token's claims has not leaked the token.
    pub fn access_jwt(&self, claims: &Claims, algorithm: Algorithm, public: Value) -> String {
        let mut payload = json!({"jti": self.seal.close(claims)});
        for (name, value) in public.as_object().into_iter().flatten() {
            payload[name] = value.clone();
        }
        if claims.padding > 0 {
            payload["padding"] = FILLER.repeat(claims.padding.into()).into();
        }
        self.sign(claims.secret.issuer, algorithm, "at+jwt", &payload)
    }

    pub fn sign(&self, issuer: Issuer, algorithm: Algorithm, kind: &str, payload: &Value) -> String {
        let signer = self.signer(issuer, algorithm);
        let mut header = Header::new(algorithm);
        (header.typ, header.kid) = (Some(kind.to_owned()), signer.jwk.common.key_id.clone());
        jsonwebtoken::encode(&header, payload, &signer.private).expect("the key suits the algorithm")
    }

    /// The same header and payload under this issuer's signature.
    pub fn signed_again(&self, jwt: &str, issuer: Issuer, algorithm: Algorithm) -> Option<String> {
        let (message, _) = jwt.rsplit_once('.')?;
        let key = &self.signer(issuer, algorithm).private;
        Some(format!("{message}.{}", jsonwebtoken::crypto::sign(message.as_bytes(), key, algorithm).ok()?))
    }

    pub fn jwks(&self, issuer: Issuer, algorithm: Algorithm) -> Value {
        json!({"keys": [self.signer(issuer, algorithm).jwk]})
    }

    /// The claims and the length of the access token that `text` starts with. Its signature is not checked.
    pub(super) fn jwt_at(&self, text: &str) -> Option<(Claims, usize)> {
        let bytes = text.starts_with(MARK).then_some(text.as_bytes())?;
        let start = bytes.iter().take(LONGEST_HEADER).position(|byte| *byte == b'.')? + 1;
        let opening = bytes.get(start..start + (OPENING.len() + SEALED).div_ceil(3) * 4)?;
        let opening = BASE64_URL_SAFE_NO_PAD.decode(opening).ok()?;
        let claims = self.seal.open(opening.strip_prefix(OPENING.as_bytes())?.get(..SEALED)?)?;
        let segment = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        // The payload's length is bounded so that a text of many truncated tokens is still read in linear time.
        let longest = 4096 + 2 * usize::from(claims.padding);
        let end = start + bytes[start..].iter().take(longest).take_while(segment).count();
        let length = if algorithm_of(text) == Algorithm::RS256 { 342 } else { 86 };
        let signature = bytes[end..].strip_prefix(b".").map(|rest| rest.iter().take(length));
        Some((claims, end + signature.map_or(0, |signature| 1 + signature.take_while(segment).count())))
    }

    pub(super) fn verified_jwt(&self, text: &str) -> Option<Claims> {
        let (claims, _) = self.jwt_at(text)?;
        let (message, signature) = text.rsplit_once('.')?;
        let algorithm = algorithm_of(text);
        let key = &self.signer(claims.secret.issuer, algorithm).public;
        let verified = jsonwebtoken::crypto::verify(signature, message.as_bytes(), key, algorithm).ok()?;
        verified.then_some(claims)
    }

    fn signer(&self, issuer: Issuer, algorithm: Algorithm) -> &Signer {
        // An RSA key is slow to make, so a process's worlds share them. The sealed claims still tell their tokens apart.
        static RSA: [OnceLock<Signer>; 2] = [OnceLock::new(), OnceLock::new()];
        if algorithm == Algorithm::RS256 {
            return RSA[issuer as usize]
                .get_or_init(|| Signer::rsa().expect("the library makes a key that it can read"));
        }
        self.signers[issuer as usize].get_or_init(|| {
            let name = BASE64_URL_SAFE_NO_PAD.encode(&self.derive(&format!("key name {issuer:?}"))[..6]);
            Signer::p256(self.derive(&format!("key {issuer:?}")), name).expect("the scalar is below the curve's order")
        })
    }
}

impl Signer {
    fn p256(mut scalar: [u8; 32], name: String) -> Option<Self> {
        scalar[0] &= 0x7f;
        // An RFC 5915 ECPrivateKey on P-256. The library derives the public half.
        let der = [b"\x30\x31\x02\x01\x01\x04\x20", &scalar[..], b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"];
        let pair = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, &der.concat()).ok()?;
        Self::new(EncodingKey::from_ec_der(pair.to_pkcs8v1().ok()?.as_ref()), Algorithm::ES256, name)
    }

    fn rsa() -> Option<Self> {
        let der = rsa::KeyPair::generate(rsa::KeySize::Rsa2048).ok()?.as_der().ok()?;
        let pem =
            format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----", BASE64_STANDARD.encode(der.as_ref()));
        let name = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 6]>());
        Self::new(EncodingKey::from_rsa_pem(pem.as_bytes()).ok()?, Algorithm::RS256, name)
    }

    fn new(private: EncodingKey, algorithm: Algorithm, name: String) -> Option<Self> {
        let mut jwk = Jwk::from_encoding_key(&private, algorithm).ok()?;
        (jwk.common.key_id, jwk.common.public_key_use) = (Some(name), Some(PublicKeyUse::Signature));
        Some(Self { private, public: DecodingKey::from_jwk(&jwk).ok()?, jwk })
    }
}

fn algorithm_of(access_token: &str) -> Algorithm {
    // What follows `MARK`: `,"alg":"RS256",`.
    if access_token[MARK.len()..].starts_with("LCJhbGciOiJSUzI1NiIs") { Algorithm::RS256 } else { Algorithm::ES256 }
}
