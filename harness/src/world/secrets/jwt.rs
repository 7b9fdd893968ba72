//! Access tokens as JWTs (RFC 9068), ID tokens, and the keys that sign them.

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
const SIGNATURE_LENGTH: usize = 86;
const LONGEST_HEADER: usize = 128;

impl Secrets {
    /// The `jti` lacks the opaque mark, so a client that logs a token's claims has not leaked the token.
    pub fn access_jwt(&self, claims: &Claims, public: Value) -> String {
        let mut payload = json!({"jti": self.seal.close(claims)});
        for (name, value) in public.as_object().into_iter().flatten() {
            payload[name] = value.clone();
        }
        if claims.padding > 0 {
            payload["padding"] = FILLER.repeat(claims.padding.into()).into();
        }
        self.sign(claims.secret.issuer, "at+jwt", &payload)
    }

    pub fn sign(&self, issuer: Issuer, kind: &str, payload: &Value) -> String {
        let signer = self.signer(issuer);
        let mut header = Header::new(Algorithm::ES256);
        (header.typ, header.kid) = (Some(kind.to_owned()), signer.jwk.common.key_id.clone());
        jsonwebtoken::encode(&header, payload, &signer.private).expect("the key is a P-256 key")
    }

    pub fn jwks(&self, issuer: Issuer) -> Value {
        json!({"keys": [self.signer(issuer).jwk]})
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
        let signature = bytes[end..].strip_prefix(b".").map(|rest| rest.iter().take(SIGNATURE_LENGTH));
        Some((claims, end + signature.map_or(0, |signature| 1 + signature.take_while(segment).count())))
    }

    pub(super) fn verified_jwt(&self, text: &str) -> Option<Claims> {
        let (claims, _) = self.jwt_at(text)?;
        let (message, signature) = text.rsplit_once('.')?;
        let key = &self.signer(claims.secret.issuer).public;
        let verified = jsonwebtoken::crypto::verify(signature, message.as_bytes(), key, Algorithm::ES256).ok()?;
        verified.then_some(claims)
    }

    fn signer(&self, issuer: Issuer) -> &Signer {
        self.signers[issuer as usize].get_or_init(|| {
            let name = BASE64_URL_SAFE_NO_PAD.encode(&self.derive(&format!("key name {issuer:?}"))[..6]);
            Signer::new(self.derive(&format!("key {issuer:?}")), name).expect("the scalar is below the curve's order")
        })
    }
}

impl Signer {
    fn new(mut scalar: [u8; 32], name: String) -> Option<Self> {
        scalar[0] &= 0x7f;
        // An RFC 5915 ECPrivateKey on P-256. The library derives the public half.
        let der = [b"\x30\x31\x02\x01\x01\x04\x20", &scalar[..], b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"];
        let pair = EcdsaKeyPair::from_private_key_der(&ECDSA_P256_SHA256_FIXED_SIGNING, &der.concat()).ok()?;
        let private = EncodingKey::from_ec_der(pair.to_pkcs8v1().ok()?.as_ref());
        let mut jwk = Jwk::from_encoding_key(&private, Algorithm::ES256).ok()?;
        (jwk.common.key_id, jwk.common.public_key_use) = (Some(name), Some(PublicKeyUse::Signature));
        Some(Self { private, public: DecodingKey::from_jwk(&jwk).ok()?, jwk })
    }
}
