//! Draws a measurement from traffic.

mod discovery;
mod grants;
mod login;
mod refresh;

use url::Url;

pub(crate) use discovery::{metadata_urls, resource_metadata_urls};
pub(crate) use refresh::ROUND_SECONDS;

use super::{ErrorShape, Exchange, Measurement, scrub};
use crate::history::Endpoint;

/// What a probe sends for a token or a client that the server cannot know.
pub(crate) const NEVER_ISSUED: &str = "grantlab-probe-never-issued";

impl Measurement {
    /// What this traffic shows of the first server in it. None if it has no OAuth at all.
    pub fn of(traffic: &[Exchange]) -> Option<Self> {
        let mut sorted: Vec<_> = traffic.iter().collect();
        sorted.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));
        let server = Server::find(sorted);
        let measurement = Self {
            discovery: discovery::observe(&server),
            login: login::observe(&server),
            refresh: refresh::observe(&server),
        };
        let is_challenged = server.calls().any(|call| call.status == 401);
        let has_documents = server.resource_metadata.or(server.metadata).is_some();
        let has_endpoints = server.url_of(Endpoint::Token).or(server.url_of(Endpoint::Authorize)).is_some();
        (is_challenged || has_documents || has_endpoints).then_some(measurement)
    }
}

/// The traffic, and which addresses in it are one server's. A capture may also hold a login at some other provider.
struct Server<'a> {
    traffic: Vec<&'a Exchange>,
    mcp_url: Option<Url>,
    resource_metadata: Option<&'a Exchange>,
    metadata: Option<&'a Exchange>,
    /// What the MCP server answers to a token that it cannot know, if a probe has asked.
    refusal: Option<ErrorShape>,
}

impl<'a> Server<'a> {
    fn find(traffic: Vec<&'a Exchange>) -> Self {
        let all = |endpoint| traffic.iter().copied().filter(move |it| it.endpoint == endpoint && it.status != 0);
        // Whether a request went to a site, or was sent on from there.
        let is_from = |it: &Exchange, site: &Url| {
            let is_there = |it: &Exchange| it.url.origin() == site.origin();
            is_there(it) || all(it.endpoint).any(|hop| is_there(hop) && hop.location().as_ref() == Some(&it.url))
        };
        let denied = all(Endpoint::Mcp).find(|call| call.is_denied());
        let describes = |it: &Exchange, call: &Exchange| {
            let pointer = call.challenge("resource_metadata").and_then(|pointer| web_url(&pointer));
            is_from(it, &call.url) || pointer.is_some_and(|pointer| is_from(it, &pointer))
        };
        let resource_metadata = all(Endpoint::ResourceMetadata)
            .find(|it| has_resource_metadata(it) && denied.is_none_or(|call| describes(it, call)));
        let call =
            denied.or_else(|| all(Endpoint::Mcp).find(|call| resource_metadata.is_none_or(|it| describes(it, call))));
        let named = resource_metadata.and_then(|it| it.member("resource"));
        let named = named.or_else(|| traffic.iter().find_map(|it| it.param("resource")));
        let mcp_url = call.map(|call| call.url.clone()).or_else(|| web_url(named?));
        let issuer = listed_issuer(resource_metadata);
        let is_own = |it: &Exchange| issuer.is_none() || issuer.iter().chain(&mcp_url).any(|site| is_from(it, site));
        let metadata = all(Endpoint::ServerMetadata).find(|it| has_server_metadata(it) && is_own(it));
        // Any other 4xx may be about the request, such as its lack of a session.
        let refusal = all(Endpoint::Mcp)
            .find(|call| call.credentials("Bearer") == Some(NEVER_ISSUED))
            .filter(|call| call.status >= 500 || call.error_shape().says("invalid_token"))
            .map(Exchange::error_shape);
        Self { traffic, mcp_url, resource_metadata, metadata, refusal }
    }

    /// Where an endpoint is: as the metadata says, or else where such a request first went, at its issuer if any did.
    fn url_of(&self, endpoint: Endpoint) -> Option<Url> {
        let (member, kinds): (_, &[_]) = match endpoint {
            Endpoint::Authorize => ("authorization_endpoint", &[Endpoint::Authorize]),
            Endpoint::Register => ("registration_endpoint", &[Endpoint::Register]),
            Endpoint::Revoke => ("revocation_endpoint", &[Endpoint::Revoke]),
            Endpoint::Token | Endpoint::Refresh => ("token_endpoint", &[Endpoint::Refresh, Endpoint::Token]),
            _ => return self.mcp_url.clone(),
        };
        self.metadata.and_then(|it| web_url(it.member(member)?)).or_else(|| {
            let issuer = listed_issuer(self.resource_metadata).map(|issuer| issuer.origin());
            let mut sent = kinds.iter().flat_map(|kind| self.traffic.iter().filter(|it| it.endpoint == *kind));
            let own = issuer.and_then(|issuer| sent.clone().find(|it| it.url.origin() == issuer));
            Some(own.or_else(|| sent.next())?.url.clone())
        })
    }

    /// The requests to one of its endpoints, answered or not.
    fn sent_to(&self, endpoint: Endpoint) -> impl Iterator<Item = &'a Exchange> {
        let url = self.url_of(endpoint);
        let is_there = move |it: &&Exchange| it.endpoint == endpoint && url.as_ref().is_some_and(|url| it.went_to(url));
        self.traffic.iter().copied().filter(is_there)
    }

    fn answered_at(&self, endpoint: Endpoint) -> impl Iterator<Item = &'a Exchange> {
        self.sent_to(endpoint).filter(|it| it.status != 0)
    }

    fn calls(&self) -> impl Iterator<Item = &'a Exchange> {
        self.answered_at(Endpoint::Mcp)
    }

    /// Whether the MCP server refused a request's token, in whatever way it has.
    fn refuses(&self, call: &Exchange) -> bool {
        call.is_denied() || self.refusal.as_ref().is_some_and(|refusal| *refusal == call.error_shape())
    }

    /// The MCP requests under the access token that this reply gave, as far as their answers say whether it is good.
    fn calls_under(&self, reply: &'a Exchange) -> impl Iterator<Item = &'a Exchange> {
        let token = scrub::distinct(&reply.members["access_token"]);
        self.calls()
            .filter(move |call| token.is_some() && call.credentials("Bearer") == token && !call.misspells_bearer())
            .filter(|call| !call.is_transient() || self.refuses(call))
    }

    /// The issuer that the MCP server names.
    fn issuer(&self) -> Option<String> {
        let listed = self.resource_metadata.and_then(|it| it.members["authorization_servers"][0].as_str());
        let named = listed.or_else(|| self.metadata?.member("issuer")).filter(|it| web_url(it).is_some());
        let endpoint = || self.url_of(Endpoint::Token).or(self.url_of(Endpoint::Authorize)).or(self.mcp_url.clone());
        named.map(str::to_owned).or_else(|| Some(endpoint()?.origin().ascii_serialization()))
    }
}

fn listed_issuer(resource_metadata: Option<&Exchange>) -> Option<Url> {
    web_url(resource_metadata?.members["authorization_servers"][0].as_str()?)
}

fn has_resource_metadata(reply: &Exchange) -> bool {
    reply.succeeded() && reply.members["authorization_servers"].is_array()
}

fn has_server_metadata(reply: &Exchange) -> bool {
    reply.succeeded() && reply.member("token_endpoint").is_some()
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
