//! Keeps a server from steering requests to places that it could not reach itself.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::net::lookup_host;
use url::{Host, Url};

use crate::Settings;
use crate::error::{Error, Result, error};
use crate::text::origin;

/// Requests may go anywhere that is no more private than the MCP server, whose address the user chose.
pub(super) struct Boundary {
    server: Url,
    allow_http: bool,
    allow_private: bool,
    /// The host names that servers have given us. The resolver is also asked for the user's proxy, which is exempt.
    named: Arc<Mutex<HashSet<String>>>,
}

impl Boundary {
    pub(super) fn new(settings: &Settings) -> Self {
        let (allow_http, allow_private) = (settings.allow_http, settings.allow_private_network);
        Self { server: settings.url.clone(), allow_http, allow_private, named: Arc::default() }
    }

    pub(super) fn check(&self, url: &Url) -> Result<()> {
        match url.scheme() {
            "https" => {}
            "http" if is_loopback(url) || self.allow_http => {}
            "http" => {
                let place = origin(url);
                return Err(error!(
                    Untrusted,
                    "{place} is not https; on a network that you trust, set `allow_http: true`"
                )
                .advising("allow_http", "true"));
            }
            scheme => return Err(error!(Untrusted, "the server named a `{scheme}:` URL where only https will do")),
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(error!(Untrusted, "the server's URL for {} holds a user name or password", origin(url)));
        }
        if self.allow_private || url.host() == self.server.host() {
            return Ok(());
        }
        match Zone::of_host(url) {
            Some(zone) if Zone::of_host(&self.server).unwrap_or(Zone::Public).may_reach(zone) => Ok(()),
            Some(_) => Err(out_of_bounds(&origin(url))),
            None => {
                let mut named = self.named.lock().unwrap_or_else(PoisonError::into_inner);
                named.extend(url.host_str().map(str::to_owned));
                Ok(())
            }
        }
    }
}

/// Judges the very addresses that will be connected to, so a name cannot pass a check and then change.
impl Resolve for Boundary {
    fn resolve(&self, name: Name) -> Resolving {
        let is_suspect = self.named.lock().unwrap_or_else(PoisonError::into_inner).contains(name.as_str());
        let server = self.server.clone();
        Box::pin(async move {
            let mut found: Vec<SocketAddr> = lookup_host((name.as_str(), 0)).await?.collect();
            if is_suspect && found.iter().any(|address| Zone::of(address.ip()) != Zone::Public) {
                let own = Zone::of_server(&server).await;
                found.retain(|address| own.may_reach(Zone::of(address.ip())));
                if found.is_empty() {
                    return Err(out_of_bounds(name.as_str()).into());
                }
            }
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

/// Whether what is sent there is out of the network's sight.
pub(crate) fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

/// From the most public to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Zone {
    Public,
    Private,
    ThisHost,
    /// Where cloud hosts keep their credentials.
    LinkLocal,
}

impl Zone {
    fn may_reach(self, other: Self) -> bool {
        other <= self
    }

    /// Unknown for a name that has to be resolved.
    fn of_host(url: &Url) -> Option<Self> {
        match url.host()? {
            Host::Ipv4(address) => Some(Self::of(address.into())),
            Host::Ipv6(address) => Some(Self::of(address.into())),
            Host::Domain(name) => {
                (name.trim_end_matches('.').rsplit('.').next()? == "localhost").then_some(Self::ThisHost)
            }
        }
    }

    /// A name counts as private at most, since whoever owns it can point it anywhere.
    async fn of_server(url: &Url) -> Self {
        if let Some(zone) = Self::of_host(url) {
            return zone;
        }
        let found = lookup_host((url.host_str().unwrap_or_default(), 0)).await.into_iter().flatten();
        found.map(|address| Self::of(address.ip())).min().map_or(Self::Public, |zone| zone.min(Self::Private))
    }

    fn of(address: IpAddr) -> Self {
        let is_shared = |v4: Ipv4Addr| v4.octets()[0] == 100 && v4.octets()[1] & 0xc0 == 64;
        match address.to_canonical() {
            any if any.is_loopback() || any.is_unspecified() => Self::ThisHost,
            IpAddr::V4(v4) if v4.octets()[0] == 0 => Self::ThisHost,
            IpAddr::V4(v4) if v4.is_link_local() => Self::LinkLocal,
            IpAddr::V6(v6) if v6.is_unicast_link_local() => Self::LinkLocal,
            IpAddr::V4(v4) if v4.is_private() || is_shared(v4) => Self::Private,
            IpAddr::V6(v6) if v6.is_unique_local() => Self::Private,
            _ => Self::Public,
        }
    }
}

fn out_of_bounds(target: &str) -> Error {
    error!(
        Untrusted,
        "the server pointed at {target}, which is on a more private network than the server itself; \
         if that is intended, set `allow_private_network: true`"
    )
    .advising("allow_private_network", "true")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(server: &str, target: &str) -> bool {
        Boundary::new(&Settings::new(server).unwrap()).check(&target.parse().unwrap()).is_ok()
    }

    #[test]
    fn a_public_server_may_name_only_public_https_addresses() {
        assert!(allows("https://mcp.example", "https://as.example"));
        assert!(allows("https://mcp.example", "https://203.0.113.7"));
        let hosts = ["127.0.0.1", "2130706433", "0.0.0.0", "localhost.", "a.localhost", "[::1]", "[::ffff:10.0.0.1]"];
        for host in hosts.into_iter().chain(["10.1.2.3", "100.64.0.1", "169.254.0.1", "[fd00::1]", "[fe80::1]"]) {
            assert!(!allows("https://mcp.example", &format!("https://{host}/")), "{host}");
        }
        for url in ["http://as.example", "http://127.0.0.1", "file:///x", "javascript:0", "https://a:b@as.example"] {
            assert!(!allows("https://mcp.example", url), "{url}");
        }
    }

    #[tokio::test]
    async fn a_name_that_a_public_server_gave_may_not_resolve_to_this_host() {
        let boundary = Boundary::new(&Settings::new("https://203.0.113.7").unwrap());
        let resolves = async || boundary.resolve("localhost".parse().unwrap()).await.is_ok();
        assert!(resolves().await, "the user's own proxy may be here");
        // It is the one name that resolves to this host everywhere, and `check` would refuse it unresolved.
        boundary.named.lock().unwrap().insert("localhost".to_owned());
        assert!(!resolves().await);
    }

    #[test]
    fn a_local_server_may_name_local_addresses_but_not_link_local_ones() {
        assert!(allows("http://localhost:1", "http://127.0.0.1:2"));
        assert!(allows("http://localhost:1", "https://10.0.0.1"));
        assert!(!allows("http://localhost:1", "https://169.254.0.1"));
        assert!(!allows("https://10.0.0.1", "https://127.0.0.1"));
    }
}
