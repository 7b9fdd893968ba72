//! Which redirect URIs an issuer accepts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::Client;
use crate::history::Refusal;
use crate::world::draft::Refused;

/// How a request's redirect URI is compared with the registered ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RedirectPolicy {
    /// Exactly, but for the port of a loopback URI (RFC 8252 §7.3).
    #[default]
    AnyLoopbackPort,
    /// Exactly, port included.
    Exact,
    /// The port may vary for `127.0.0.1` and `[::1]`, but not for `localhost`.
    AnyPortForIp,
    /// A loopback address is refused; `localhost` works.
    LocalhostOnly,
    /// `localhost` is refused; a loopback address works.
    IpOnly,
    /// `127.0.0.1` is turned into `localhost`, and the code is bound to the result.
    RewrittenToLocalhost,
}

impl RedirectPolicy {
    /// Where the browser will be sent.
    pub(super) fn resolve(self, client: &Client, asked: Option<&str>) -> Result<String, Refused> {
        let asked = match (asked, client.redirect_uris.as_deref()) {
            (Some(asked), _) => asked,
            (None, Some([only])) => only,
            (None, _) => return Err(refused("invalid_request", "redirect_uri is missing")),
        };
        let url = parse(asked).map_err(|why| refused("invalid_request", why))?;
        let (named, loopback) = (url.host_str() == Some("localhost"), is_loopback(&url));
        let port_is_free = loopback && self != Self::Exact && !(self == Self::AnyPortForIp && named);
        let same = |uri: &String| uri == asked || (port_is_free && without_port(uri) == without_port(asked));
        if !client.redirect_uris.as_ref().map_or(loopback, |registered| registered.iter().any(same)) {
            return Err(refused("invalid_request", format!("{asked} is not a registered redirect URI")));
        }
        match self {
            Self::LocalhostOnly if loopback && !named => Err(refused("redirect_uri_mismatch", "use localhost")),
            Self::IpOnly if named => Err(refused("invalid_request", "use a loopback address, not localhost")),
            Self::RewrittenToLocalhost => Ok(asked.replacen("//127.0.0.1", "//localhost", 1)),
            _ => Ok(asked.to_owned()),
        }
    }
}

pub(super) fn check_registered(uris: &[String], needed: bool) -> Result<(), Refused> {
    if needed && uris.is_empty() {
        return Err(refused("invalid_redirect_uri", "the code flow needs redirect_uris"));
    }
    uris.iter().try_for_each(|uri| parse(uri).map(drop).map_err(|why| refused("invalid_redirect_uri", why)))
}

/// Whether its host is `localhost` or a loopback address.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// An application's own scheme passes (RFC 8252 §7.1); one that a browser would run or read from disk does not.
fn parse(uri: &str) -> Result<Url, String> {
    let url = Url::parse(uri).map_err(|error| format!("{uri} is not a URI: {error}"))?;
    match url.scheme() {
        _ if url.fragment().is_some() => Err(format!("{uri} has a fragment")),
        "http" if !is_loopback(&url) => Err(format!("{uri} is neither https nor loopback")),
        "javascript" | "data" | "file" | "vbscript" | "blob" => Err(format!("{uri} has a forbidden scheme")),
        _ => Ok(url),
    }
}

fn without_port(uri: &str) -> Option<Url> {
    let mut url = Url::parse(uri).ok()?;
    url.set_port(None).ok().map(|()| url)
}

fn refused(error: &'static str, description: impl Into<String>) -> Refused {
    Refused::new(Refusal::RedirectUri, error, description)
}
