//! Who may use the dashboard, and under which names.
//!
//! The secret travels in a header that the page sets. A cookie would go to every other port of the host as well, and
//! along with requests that another site makes.

use std::net::SocketAddr;
use std::path::PathBuf;

use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use url::{Host, Url};

use crate::error::{Result, error};
use crate::file::{lock_briefly, read_file, replace_file};
use crate::net::is_secure;
use crate::secret::{fingerprint, unguessable};
use crate::text::without_bom;
use crate::{Home, Secret};

pub(super) struct Access {
    /// Comparing digests takes a time that says nothing about the secret.
    secret_digest: String,
    pub(super) public_url: Option<Url>,
}

impl Access {
    pub(super) fn new(secret: &Secret, public_url: Option<Url>) -> Result<Self> {
        let text = without_bom(secret.expose()).trim();
        if text.len() < SHORTEST_SECRET || !Secret::new(text).fits_a_header() {
            return Err(error!(
                Config,
                "the dashboard's access secret must be at least {SHORTEST_SECRET} printable ASCII characters; \
                 to have one made, delete mcp-tokens/dashboard.secret and give none"
            ));
        }
        Ok(Self { secret_digest: fingerprint(text.as_bytes()), public_url })
    }

    /// The dashboard's URL as this request's browser knows it, unless the request is another site's.
    ///
    /// A site that points its own name at our address (DNS rebinding) still sends that name as `Host`.
    pub(super) fn base_url(&self, headers: &HeaderMap) -> Result<Url, &'static str> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let is_public = |url: &Url| self.public_url.as_ref().is_some_and(|public| public.host() == url.host());
        let is_ours =
            |url: &Url| is_public(url) || !matches!(url.host(), Some(Host::Domain(name)) if name != "localhost");
        let direct = Url::parse(&format!("http://{host}/")).ok().filter(is_ours);
        let direct = direct.ok_or("this is not the dashboard's host name; to use it, give it in --public-url")?;

        let base = self.public_url.as_ref().unwrap_or(&direct);
        let own = [base, &direct].map(|url| url.origin().ascii_serialization());
        match headers.get(ORIGIN).is_none_or(|origin| own.iter().any(|own| origin == own)) {
            true => Ok(base.clone()),
            false => Err("only the dashboard's own page may call it; behind a reverse proxy, give --public-url"),
        }
    }

    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        given.is_some_and(|given| fingerprint(given) == self.secret_digest)
    }
}

/// The public URL with a slash at its end, provided that the secret can safely travel there.
pub(super) fn public_url(given: Option<&str>, address: SocketAddr) -> Result<Option<Url>> {
    let Some(given) = given.map(str::trim).filter(|given| !given.is_empty()) else {
        return match address.ip().is_loopback() {
            true => Ok(None),
            false => {
                Err(error!(Config, "to listen on {}, name the https URL in front of it in --public-url", address.ip()))
            }
        };
    };
    let is_plain = |url: &Url| url.query().or(url.fragment()).or(url.password()).is_none() && url.username().is_empty();
    match Url::parse(&format!("{}/", given.trim_end_matches('/'))) {
        Ok(url) if is_secure(&url) && is_plain(&url) => Ok(Some(url)),
        _ => Err(error!(Config, "the public URL must be like https://example.com/path, with no user or query")),
    }
}

/// The profile's secret and its file, which the first dashboard makes.
pub(super) fn stored_secret(home: &Home) -> Result<(Secret, PathBuf)> {
    let file = home.tokens_dir().join("dashboard.secret");
    let _lock = lock_briefly(&file.with_extension("lock"))?;
    let text = match read_file(&file, 1 << 20)? {
        Some(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        None => {
            let text = format!("{}\n", unguessable());
            replace_file(&file, text.as_bytes())?;
            text
        }
    };
    Ok((Secret::new(text), file))
}

const SHORTEST_SECRET: usize = 16;
