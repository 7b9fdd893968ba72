//! Finds secrets in the middle of any text, and puts their symbols in their place.

use std::fmt::Write;
use std::ops::Range;

use base64::prelude::*;
use http::HeaderMap;
use serde_json::Value;

use super::{Secrets, VERIFIER_MIN, is_unreserved, jwt, seal};
use crate::history::{Fields, Secret};

/// A configured credential shorter than this could be an ordinary word, so it counts only as a whole value.
const DISTINCTIVE: usize = 8;

enum Find {
    Secret(Secret),
    /// Decoded Basic credentials.
    Basic(String),
}

impl Secrets {
    /// Appends the secrets in `text` to `found`, in order.
    pub fn redact(&self, text: &str, found: &mut Vec<Secret>) -> String {
        self.replace(text, found).unwrap_or_else(|| text.to_owned())
    }

    /// None for a text that holds no secret, as most do.
    fn replace(&self, text: &str, found: &mut Vec<Secret>) -> Option<String> {
        let mut finds = Vec::new();
        self.find_sealed(text, &mut finds);
        self.find_literals(text, &mut finds);
        find_basic(text, &mut finds);
        // The commonest text by far is one token and nothing else.
        if !matches!(&finds[..], [(range, _)] if range.len() == text.len()) {
            self.find_verifiers(text, &mut finds);
        }
        if finds.is_empty() {
            return None;
        }
        finds.sort_by_key(|(range, _)| (range.start, usize::MAX - range.end));

        let (mut redacted, mut done) = (String::with_capacity(text.len()), 0);
        for (range, find) in finds {
            let Some(before) = text.get(done..range.start) else { continue };
            redacted.push_str(before);
            match find {
                Find::Secret(secret) => {
                    found.push(secret);
                    let _ = write!(redacted, "{secret}");
                }
                Find::Basic(pair) => {
                    let halves: Vec<_> = pair.splitn(2, ':').map(|half| self.redact(half, found)).collect();
                    redacted.push_str(&halves.join(":"));
                }
            }
            done = range.end;
        }
        Some(redacted + &text[done..])
    }

    pub fn redact_fields(&self, fields: &Fields, found: &mut Vec<Secret>) -> Fields {
        Fields(fields.0.iter().map(|(name, value)| (self.redact(name, found), self.redact(value, found))).collect())
    }

    pub fn redact_headers(&self, headers: &HeaderMap, found: &mut Vec<Secret>) -> Fields {
        let mut redact = |value: &http::HeaderValue| self.redact(&String::from_utf8_lossy(value.as_bytes()), found);
        Fields(headers.iter().map(|(name, value)| (name.as_str().to_owned(), redact(value))).collect())
    }

    pub fn redact_json(&self, value: &mut Value, found: &mut Vec<Secret>) {
        match value {
            Value::String(text) => {
                if let Some(redacted) = self.replace(text, found) {
                    *text = redacted;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item, found)),
            Value::Object(members) => {
                if members.keys().any(|name| name.len() >= VERIFIER_MIN) {
                    let renamed = std::mem::take(members).into_iter().map(|(name, v)| (self.redact(&name, found), v));
                    *members = renamed.collect();
                }
                members.values_mut().for_each(|member| self.redact_json(member, found));
            }
            _ => {}
        }
    }

    fn find_sealed(&self, text: &str, finds: &mut Vec<(Range<usize>, Find)>) {
        if text.len() < seal::SEALED {
            return;
        }
        if let Some((claims, length)) = self.seal.opaque_at(text).filter(|(_, length)| *length == text.len()) {
            return finds.push((0..length, Find::Secret(claims.secret)));
        }
        let opaque = text.match_indices(seal::MARK).filter_map(|(at, _)| Some((at, self.seal.opaque_at(&text[at..])?)));
        let signed = text.match_indices(jwt::MARK).filter_map(|(at, _)| Some((at, self.jwt_at(&text[at..])?)));
        finds.extend(opaque.chain(signed).map(|(at, (claims, length))| (at..at + length, Find::Secret(claims.secret))));
    }

    fn find_literals(&self, text: &str, finds: &mut Vec<(Range<usize>, Find)>) {
        for (literal, secret) in &self.literals {
            if literal.len() >= DISTINCTIVE || literal == text {
                finds
                    .extend(text.match_indices(literal).map(|(at, _)| (at..at + literal.len(), Find::Secret(*secret))));
            }
        }
    }

    /// One that a client has shown is found anywhere. Any other is known only by its hash, so it must stand alone.
    fn find_verifiers(&self, text: &str, finds: &mut Vec<(Range<usize>, Find)>) {
        if text.len() < VERIFIER_MIN || self.challenges.is_empty() {
            return;
        }
        let mut start = 0;
        for run in text.as_bytes().split(|byte| !is_unreserved(*byte)) {
            if run.len() >= VERIFIER_MIN {
                let word = &text[start..start + run.len()];
                let stop = word.strip_suffix('.');
                let hashed = [Some(word), stop].into_iter().flatten().find_map(|w| Some((w.len(), self.verifier(w)?)));
                finds.extend(hashed.map(|(length, secret)| (start..start + length, Find::Secret(secret))));
                for (at, window) in run.windows(VERIFIER_MIN).enumerate() {
                    let shown = self.verifiers.get(window).filter(|(verifier, _)| word[at..].starts_with(verifier));
                    finds.extend(shown.map(|(v, secret)| (start + at..start + at + v.len(), Find::Secret(*secret))));
                }
            }
            start += run.len() + 1;
        }
    }
}

fn find_basic(text: &str, finds: &mut Vec<(Range<usize>, Find)>) {
    const SCHEME: &[u8] = b"basic";
    for (space, _) in text.match_indices(' ') {
        let before = space.checked_sub(SCHEME.len()).map(|start| &text.as_bytes()[start..space]);
        if !before.is_some_and(|word| word.eq_ignore_ascii_case(SCHEME)) {
            continue;
        }
        let rest = &text[space + 1..];
        let length = rest.bytes().take_while(|b| b.is_ascii_alphanumeric() || matches!(b, b'+' | b'/' | b'=')).count();
        let pair = BASE64_STANDARD.decode(&rest[..length]).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let pair = pair.filter(|pair| pair.contains(':'));
        finds.extend(pair.map(|pair| (space + 1..space + 1 + length, Find::Basic(pair))));
    }
}
