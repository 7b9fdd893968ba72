//! The cookies of the MCP server's origin, by which a load balancer keeps a session on one node. They are never saved.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cookie_store::{CookieStore, RawCookie};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use url::{Origin, Url};

pub(super) struct Cookies {
    /// A browser would share cookies between ports and with subdomains, where the issuer may be.
    origin: Origin,
    jar: Mutex<CookieStore>,
}

impl Cookies {
    pub(super) fn of(server: &Url) -> Self {
        Self { origin: server.origin(), jar: Mutex::default() }
    }

    /// Adds them to any that the user has configured.
    pub(super) fn attach(&self, url: &Url, headers: &mut HeaderMap) {
        let pairs: Vec<_> = self.jar().get_request_values(url).map(|(name, value)| format!("{name}={value}")).collect();
        if pairs.is_empty() || url.origin() != self.origin {
            return;
        }
        let configured = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
        let line = configured.chain(pairs.iter().map(String::as_bytes)).collect::<Vec<_>>().join(&b"; "[..]);
        if let Ok(mut line) = HeaderValue::try_from(line) {
            line.set_sensitive(true);
            headers.insert(COOKIE, line);
        }
    }

    pub(super) fn keep(&self, url: &Url, headers: &HeaderMap) {
        let lines =
            headers.get_all(SET_COOKIE).iter().filter(|line| line.len() <= LARGEST && url.origin() == self.origin);
        for cookie in lines.filter_map(|line| RawCookie::parse(line.to_str().ok()?.to_owned()).ok()) {
            let mut jar = self.jar();
            if jar.iter_any().count() > MOST {
                jar.clear();
            }
            let _ = jar.insert_raw(&cookie, url);
        }
    }

    fn jar(&self) -> MutexGuard<'_, CookieStore> {
        self.jar.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What RFC 6265 §6.1 asks a client to hold.
const LARGEST: usize = 4096;
const MOST: usize = 50;
