//! Draws a measurement from traffic.

mod discovery;
mod grants;
mod login;
mod refresh;

use url::Url;

pub(crate) use discovery::{metadata_urls, resource_metadata_urls};
pub(crate) use refresh::ROUND_SECONDS;

use super::{Exchange, Measurement, scrub};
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
}

impl<'a> Server<'a> {
    fn find(traffic: Vec<&'a Exchange>) -> Self {
        let all = |endpoint| traffic.iter().copied().filter(move |it| it.endpoint == endpoint && it.status != 0);
        let call = all(Endpoint::Mcp).find(|call| call.is_denied()).or_else(|| all(Endpoint::Mcp).next());
        let resource_metadata = all(Endpoint::ResourceMetadata).find(|it| has_resource_metadata(it));
        let named = resource_metadata.and_then(|it| it.member("resource"));
        let named = named.or_else(|| traffic.iter().find_map(|it| it.param("resource")));
        let mcp_url = call.map(|call| call.url.clone()).or_else(|| web_url(named?));
        let metadata = all(Endpoint::ServerMetadata).find(|it| has_server_metadata(it));
        Self { traffic, mcp_url, resource_metadata, metadata }
    }

    /// Where an endpoint is: as the metadata says, or else where such a request first went.
    fn url_of(&self, endpoint: Endpoint) -> Option<Url> {
        let (member, kinds): (_, &[_]) = match endpoint {
            Endpoint::Authorize => ("authorization_endpoint", &[Endpoint::Authorize]),
            Endpoint::Register => ("registration_endpoint", &[Endpoint::Register]),
            Endpoint::Revoke => ("revocation_endpoint", &[Endpoint::Revoke]),
            Endpoint::Token | Endpoint::Refresh => ("token_endpoint", &[Endpoint::Refresh, Endpoint::Token]),
            _ => return self.mcp_url.clone(),
        };
        let first = |kind: &Endpoint| Some(self.traffic.iter().find(|it| it.endpoint == *kind)?.url.clone());
        self.metadata.and_then(|it| web_url(it.member(member)?)).or_else(|| kinds.iter().find_map(first))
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

    /// The MCP requests under the access token that this reply gave.
    fn calls_under(&self, reply: &'a Exchange) -> impl Iterator<Item = &'a Exchange> {
        let token = scrub::distinct(&reply.members["access_token"]);
        self.calls()
            .filter(move |call| token.is_some() && call.credentials("Bearer") == token && !call.misspells_bearer())
    }

    /// The issuer that the MCP server names.
    fn issuer(&self) -> Option<String> {
        let listed = self.resource_metadata.and_then(|it| it.members["authorization_servers"][0].as_str());
        let named = listed.or_else(|| self.metadata?.member("issuer")).filter(|it| web_url(it).is_some());
        let endpoint = || self.url_of(Endpoint::Token).or(self.url_of(Endpoint::Authorize)).or(self.mcp_url.clone());
        named.map(str::to_owned).or_else(|| Some(endpoint()?.origin().ascii_serialization()))
    }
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
