//! HTTP requests, and where they may go.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, LOCATION, USER_AGENT};
use reqwest::{Method, RequestBuilder, Response, redirect};
use url::{Host, Url};

use crate::failure::{Outcome, fail};
use crate::flaws::Flaw::*;

/// The connections of one server's client. No redirect is followed unless the caller does it.
pub struct Http {
    server_is_remote: bool,
    server_headers: HeaderMap,
    /// For plain http on loopback, which needs neither a proxy nor the time that loading certificates takes.
    local: OnceCell<reqwest::Client>,
    general: OnceCell<reqwest::Client>,
}

impl Http {
    /// For the MCP server at this URL, which gets these headers.
    pub fn new(server: &Url, headers: &BTreeMap<String, String>) -> Outcome<Self> {
        let mut server_headers = HeaderMap::new();
        for (name, value) in headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("authorization")) {
            server_headers.insert(name.parse::<HeaderName>()?, value.parse()?);
        }
        let server_is_remote = !is_private(server);
        Ok(Self { server_is_remote, server_headers, local: OnceCell::new(), general: OnceCell::new() })
    }

    /// A request to the MCP endpoint.
    pub fn to_server(&self, method: Method, url: &Url) -> Outcome<RequestBuilder> {
        Ok(self.request(method, url, AGENT)?.headers(self.server_headers.clone()).timeout(Duration::from_secs(60)))
    }

    /// A request for metadata, or to an authorization server.
    pub fn to_oauth(&self, method: Method, url: &Url) -> Outcome<RequestBuilder> {
        let agent = if StockUserAgentForOauth.on() { "Python-urllib/3.12" } else { AGENT };
        let request = self.request(method, url, agent)?.header("accept", "application/json");
        Ok(if HeadersEverywhere.on() { request.headers(self.server_headers.clone()) } else { request })
    }

    /// Fails unless this URL is safe to request or to open. A name is taken to be public: only a proxy may know.
    pub fn vet(&self, url: &Url) -> Outcome<()> {
        let plain_is_safe = is_loopback(url) || AllowsPlainHttp.on();
        if url.scheme() != "https" && !(url.scheme() == "http" && plain_is_safe) {
            return fail(format!("refusing {url}, which is not https"));
        }
        if self.server_is_remote && is_private(url) && !FollowsToPrivate.on() {
            return fail(format!("refusing {url}, a private address named by a remote server"));
        }
        Ok(())
    }

    fn request(&self, method: Method, url: &Url, agent: &str) -> Outcome<RequestBuilder> {
        self.vet(url)?;
        let builder = reqwest::Client::builder().redirect(redirect::Policy::none());
        let (cell, builder) = match url.scheme() {
            "http" if is_loopback(url) => (&self.local, builder.no_proxy().tls_certs_only([])),
            _ => (&self.general, builder.tls_danger_accept_invalid_certs(AcceptsAnyCertificate.on())),
        };
        let client = cell.get().cloned().map_or_else(|| builder.build(), Ok)?;
        let request = cell.get_or_init(|| client).request(method, url.clone());
        Ok(if NoUserAgent.on() { request } else { request.header(USER_AGENT, agent) })
    }
}

/// Where a redirect points.
pub fn redirection(response: &Response) -> Option<Url> {
    let location = header(response, LOCATION.as_str()).filter(|_| response.status().is_redirection())?;
    response.url().join(location).ok()
}

/// A header's value, if it is text.
pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Whether the body's media type contains this text.
pub fn is_type(response: &Response, text: &str) -> bool {
    header(response, "content-type").is_some_and(|kind| kind.to_ascii_lowercase().contains(text))
}

/// Whether the status says nothing about the request, only about the moment.
pub fn is_outage(response: &Response) -> bool {
    matches!(response.status().as_u16(), 408 | 429 | 500..)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

fn is_private(url: &Url) -> bool {
    let private = |v4: std::net::Ipv4Addr| v4.is_private() || v4.is_link_local() || v4.is_unspecified();
    is_loopback(url)
        || match url.host() {
            Some(Host::Ipv4(v4)) => private(v4),
            Some(Host::Ipv6(v6)) => {
                let local = v6.is_unique_local() || v6.is_unicast_link_local() || v6.is_unspecified();
                local || v6.to_ipv4_mapped().is_some_and(private)
            }
            _ => false,
        }
}

const AGENT: &str = concat!("grantlab-specimen/", env!("CARGO_PKG_VERSION"));
