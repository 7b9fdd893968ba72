//! Cuts one server's secrets out of what is shown.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use url::Url;

use crate::error::Error;
use crate::secret::{MASK, Secret};
use crate::text::{excerpt, origin, printable};

/// Knows the secrets in a server's settings, and those lately sent to it or to its issuer. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    configured: Arc<[Secret]>,
    /// Most recent first.
    sent: Arc<Mutex<VecDeque<Secret>>>,
}

impl Redactor {
    pub(crate) fn new(configured: impl IntoIterator<Item = Secret>) -> Self {
        Self { configured: configured.into_iter().collect(), sent: Arc::default() }
    }

    /// The value, for sending. A server can echo what it was sent, so from here on the value is cut out.
    pub(crate) fn reveal<'a>(&self, secret: &'a Secret) -> &'a str {
        let mut sent = self.sent();
        if sent.front() != Some(secret) {
            sent.retain(|known| known != secret);
            sent.push_front(secret.clone());
            sent.truncate(REMEMBERED);
        }
        secret.expose()
    }

    /// The text without the secrets, whether plain, encoded for a URL or a form, or escaped as JSON.
    pub(crate) fn redact(&self, text: &str) -> String {
        let sent = self.sent();
        let secrets = self.configured.iter().chain(sent.iter()).map(Secret::expose);
        let mut forms: Vec<_> = secrets.filter(|secret| secret.len() >= SHORTEST).flat_map(forms).collect();
        // One secret may be part of another.
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        forms.iter().fold(text.to_owned(), |text, form| match text.contains(form) {
            true => text.replace(form, MASK),
            false => text,
        })
    }

    /// A server's words, cut to a length that suits a message.
    pub(crate) fn excerpt(&self, text: &str) -> String {
        // Cutting first could leave half a secret, which would no longer be recognised.
        excerpt(&self.redact(&printable(text)))
    }

    /// A URL without its user, query and fragment, and without any secret in its path.
    pub(crate) fn place(&self, url: &Url) -> String {
        self.redact(&format!("{}{}", origin(url), url.path()))
    }

    /// Every error passes through here before it leaves the library.
    pub(crate) fn error(&self, error: Error) -> Error {
        error.map_text(|text| self.redact(text))
    }

    fn sent(&self) -> MutexGuard<'_, VecDeque<Secret>> {
        self.sent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn forms(secret: &str) -> [String; 6] {
    let mut url = Url::parse("https://host").expect("it is a URL");
    url.set_path(&format!("/{secret}"));
    let in_path = Some(&url.path()[1..]).filter(|path| path.len() >= secret.len()).unwrap_or(secret);
    let in_form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let quoted = serde_json::Value::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    [
        secret.to_owned(),
        in_path.to_owned(),
        in_form.replace('+', "%20"),
        in_form,
        in_json.to_owned(),
        in_json.replace('/', "\\/"),
    ]
}

const REMEMBERED: usize = 32;
/// Anything shorter would match ordinary words.
const SHORTEST: usize = 6;
