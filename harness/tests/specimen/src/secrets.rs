//! Making secrets, and keeping them out of messages.

use std::cell::RefCell;
use std::collections::BTreeSet;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::failure::Failure;
use crate::flaws::Flaw::*;

/// Every secret that has gone to a server, and that a server could therefore quote.
#[derive(Default)]
pub struct Secrets(RefCell<BTreeSet<String>>);

impl Secrets {
    /// Keeps this out of all later messages.
    pub fn note(&self, secret: &str) {
        if !secret.is_empty() && !ShowsEchoedSecrets.on() {
            self.0.borrow_mut().insert(secret.to_owned());
        }
    }

    /// The same failure, fit to be shown.
    pub fn clean(&self, mut failure: Failure) -> Failure {
        let (Failure::NeedsLogin(message) | Failure::Error(message)) = &mut failure;
        message.retain(|letter| !letter.is_control() || ShowsControlCharacters.on());
        for secret in self.0.borrow().iter() {
            *message = message.replace(secret, "[secret]");
        }
        failure
    }
}

/// 43 unreserved characters that nobody can guess.
pub fn random() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}
