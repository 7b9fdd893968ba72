//! The fake servers as a state machine: a request goes in, a response comes out.
//!
//! A world has no sockets, no clock and no opinion of the client. It is strict unless its [`Config`] says otherwise.

mod change;
mod config;
mod cors;
mod draft;
mod layout;
mod ledger;
mod mcp;
mod oauth;
mod patch;
mod received;
mod resource;
mod scope;
mod secrets;
mod servers;

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::Method;

pub use change::{Change, Migration, Revocation};
pub use config::Config;
pub use layout::{IssuerConfig, Origins, Site};
pub use mcp::*;
pub use oauth::*;
pub use patch::*;
pub use received::Received;
pub use resource::*;
pub use scope::*;
pub(crate) use secrets::is_verifier;
pub use servers::FurtherServer;

use crate::history::{self, Endpoint, Issuer, Redacted, Refusal};
use draft::{Draft, Refused};
use layout::Layout;
use ledger::{Instant, Ledger};
use secrets::Secrets;

/// An MCP server, two authorization servers and a stranger.
pub struct World {
    config: Config,
    layout: Layout,
    secrets: Secrets,
    ledger: Ledger,
    /// How many requests each patch has matched.
    matches: Vec<u64>,
}

/// What to send, and what to record.
#[derive(Debug)]
pub struct Answer {
    /// The response, with real values.
    pub response: http::Response<Bytes>,
    /// How long to wait before sending it.
    pub delay: Duration,
    /// Whether to leave the stream open after the body.
    pub keep_open: bool,
    /// The response, with symbols.
    pub reply: history::Reply,
}

impl World {
    /// A world in which nobody has logged in. The same seed gives the same opaque tokens.
    pub fn new(config: Config, origins: Origins, seed: u64) -> Self {
        let mut world = Self {
            layout: Layout::new(&config, origins),
            secrets: Secrets::new(seed),
            ledger: Ledger::default(),
            matches: vec![0; config.patches.len()],
            config,
        };
        world.enrol_pre_registered();
        if let Some(migration) = world.config.issuer.starts_as {
            world.migrate(migration);
        }
        world
    }

    /// How it behaves now.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The URL to give to a client.
    pub fn mcp_url(&self) -> String {
        format!("{}{}", self.layout.origin(Site::Mcp), self.config.mcp.path)
    }

    /// The origins that the sites go by: their `names`, or else where they listen.
    pub fn origins(&self) -> Origins {
        let [mcp, a, b, stranger] = Site::ALL.map(|site| self.layout.origin(site).to_owned());
        Origins { mcp, a, b, stranger }
    }

    /// An issuer's true identifier. B's is that of the place that it last migrated to.
    pub fn issuer_url(&self, issuer: Issuer) -> &str {
        &self.layout.home_of(issuer).id
    }

    /// The identifier of the issuer that the MCP server names first.
    pub fn named_issuer(&self) -> &str {
        &self.layout.home(self.layout.first_listed()).id
    }

    /// Whether any grant for an MCP server is alive at an issuer that it names.
    pub fn has_grant(&self, server: usize) -> bool {
        let mut alive = self.ledger.grants.values().filter(|grant| !grant.revoked).map(|grant| &grant.terms);
        alive.any(|terms| self.names_issuer(server, terms.issuer) && self.server_for(&terms.audience) == server)
    }

    /// Parses a request and names its secrets. No grant changes until [`World::commit`].
    pub fn receive(&mut self, site: Site, request: http::Request<Bytes>) -> (Received, history::Request) {
        let received = Received::parse(site, request, &self.layout, &self.config);
        received.teach(&mut self.secrets);
        let request = received.record(&self.secrets);
        (received, request)
    }

    /// Acts on a request.
    pub fn commit(&mut self, received: Received, now: SystemTime) -> Answer {
        let (revocations, tool_calls) = (self.ledger.revocations, self.ledger.tool_calls);
        let mut draft = match self.intercept(&received) {
            Some(draft) => draft,
            None => {
                let mut draft = self.serve(&received, now.into()).unwrap_or_else(Draft::from);
                cors::allow(&received, &mut draft);
                self.amend(&received, &mut draft);
                draft
            }
        };
        draft.reply.superseded = draft.reply.refusal == Some(Refusal::Spent) && self.is_superseded(&received);
        draft.reply.revoked_grant = self.ledger.revocations > revocations;
        draft.reply.ran_tool = self.ledger.tool_calls > tool_calls;
        draft.finish(&received, &self.secrets)
    }

    /// Replaces each secret in a text by its symbol, in linear time.
    pub fn redact(&self, text: &str) -> Redacted {
        let mut secrets = Vec::new();
        let text = self.secrets.redact(text, &mut secrets);
        Redacted { text, secrets }
    }

    fn serve(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        if !request.route.served {
            return Err(Refused::new(Refusal::NotFound, "not_found", "nothing is served at this address").status(404));
        }
        if request.method == Method::OPTIONS {
            return Ok(Draft::empty(204));
        }
        let allowed: &[Method] = match request.route.endpoint {
            Endpoint::Mcp => return Ok(self.mcp(request, now)),
            Endpoint::ResourceMetadata | Endpoint::ServerMetadata | Endpoint::Jwks => &[Method::GET, Method::HEAD],
            Endpoint::Authorize | Endpoint::Verify => &[Method::GET],
            _ => &[Method::POST],
        };
        if !allowed.contains(&request.method) {
            let refused = Refused::malformed(format!("use {}", allowed[0])).status(405);
            return Ok(Draft::from(refused).header("allow", allowed[0].as_str()));
        }
        match request.route.endpoint {
            Endpoint::ResourceMetadata => Ok(self.resource_metadata(request.route.server)),
            _ => self.oauth(request, now),
        }
    }
}
