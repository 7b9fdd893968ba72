//! Secrets that describe themselves under a MAC, so that a world needs no table of them.

use aws_lc_rs::hmac;
use base64::prelude::*;

use crate::history::{Issuer, Secret, SecretKind};
use crate::world::ledger::Instant;

/// What a secret says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::world) struct Claims {
    pub secret: Secret,
    pub grant: u64,
    pub expires: Instant,
    /// A bit for each of the grant's scopes.
    pub scopes: u64,
    /// An access token that the MCP server refuses from the start.
    pub void: bool,
    /// How many filler characters follow.
    pub padding: u16,
}

impl Claims {
    pub fn new(secret: Secret) -> Self {
        Self { secret, grant: 0, expires: Instant::NEVER, scopes: 0, void: false, padding: 0 }
    }

    pub fn opaque_length(&self) -> usize {
        MARK.len() + SEALED + usize::from(self.padding)
    }
}

pub(super) struct Seal(hmac::Key);

/// What each opaque secret starts with.
pub(super) const MARK: &str = "glab_";
/// The length of sealed claims, in characters.
pub(super) const SEALED: usize = (TAG + BODY) / 3 * 4;
pub(super) const FILLER: &str = "x";
const TAG: usize = 12;
const BODY: usize = 30;
const WIDTHS: [usize; 7] = [1, 1, 6, 6, 6, 8, 2];

impl Seal {
    pub fn new(seed: u64) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, &seed.to_le_bytes()))
    }

    pub fn derive(&self, input: &[u8]) -> [u8; 32] {
        let tag = hmac::sign(&self.0, input);
        std::array::from_fn(|at| tag.as_ref()[at])
    }

    pub fn opaque(&self, claims: &Claims) -> String {
        [MARK, &self.close(claims), &FILLER.repeat(claims.padding.into())].concat()
    }

    /// The claims and the length of the opaque secret that `text` starts with.
    pub fn opaque_at(&self, text: &str) -> Option<(Claims, usize)> {
        let claims = self.open(text.strip_prefix(MARK)?.as_bytes().get(..SEALED)?)?;
        let filler =
            text[MARK.len() + SEALED..].chars().take(claims.padding.into()).take_while(|c| FILLER.contains(*c));
        Some((claims, MARK.len() + SEALED + filler.count()))
    }

    pub fn close(&self, claims: &Claims) -> String {
        let Claims { secret, grant, expires, scopes, void, padding } = *claims;
        let flags = secret.issuer as u64 | u64::from(void) << 1;
        let fields = [secret.kind as u64, flags, secret.serial, grant, expires.0, scopes, padding.into()];
        let mut bytes = [0; TAG + BODY];
        let mut at = TAG;
        for (field, width) in fields.into_iter().zip(WIDTHS) {
            bytes[at..at + width].copy_from_slice(&field.to_le_bytes()[..width]);
            at += width;
        }
        let (tag, body) = bytes.split_at_mut(TAG);
        tag.copy_from_slice(&self.derive(body)[..TAG]);
        whiten(body, tag);
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn open(&self, sealed: &[u8]) -> Option<Claims> {
        let mut bytes = [0; TAG + BODY];
        BASE64_URL_SAFE_NO_PAD.decode_slice(sealed, &mut bytes).ok()?;
        let (tag, body) = bytes.split_at_mut(TAG);
        whiten(body, tag);
        aws_lc_rs::constant_time::verify_slices_are_equal(&self.derive(body)[..TAG], tag).ok()?;
        let mut rest = &*body;
        let [kind, flags, serial, grant, expires, scopes, padding] = WIDTHS.map(|width| {
            let field = rest.split_off(..width).unwrap_or_default();
            field.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
        });
        use SecretKind::*;
        let kind =
            [Access, Refresh, Code, DeviceCode, ClientId, ClientSecret].into_iter().find(|k| *k as u64 == kind)?;
        let secret = Secret { kind, serial, issuer: if flags & 1 == 0 { Issuer::A } else { Issuer::B } };
        Some(Claims { secret, grant, expires: Instant(expires), scopes, void: flags & 2 != 0, padding: padding as u16 })
    }
}

/// Hides nothing. It makes two tokens differ throughout, as random ones do, for clients that compare a part.
fn whiten(body: &mut [u8], tag: &[u8]) {
    body.iter_mut().zip(tag.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
}
