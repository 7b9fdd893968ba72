//! The MCP servers beside the first. Each behaves as that one does, at its own address and with its own issuer, and stays
//! where it is when the first migrates.

use super::layout::{HomeId, Route};
use super::{MetadataPlace, Site, World};
use crate::history::{Endpoint, Issuer, Party};

/// One more MCP server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FurtherServer {
    /// Whose tokens it accepts.
    pub issuer: Issuer,
    /// Whether it shares the first server's origin. Otherwise it has that of issuer B.
    pub same_origin: bool,
}

impl FurtherServer {
    fn site(self) -> Site {
        if self.same_origin { Site::Mcp } else { Site::B }
    }

    pub(super) fn home(self) -> HomeId {
        if self.issuer == Issuer::A { HomeId::A } else { HomeId::B }
    }

    /// What an address means, if it is one of these servers'.
    pub(super) fn route(servers: &[Self], site: Site, path: &str) -> Option<Route> {
        let (endpoint, path) = match path.strip_prefix(MetadataPlace::WELL_KNOWN) {
            Some(path) => (Endpoint::ResourceMetadata, path),
            None => (Endpoint::Mcp, path),
        };
        let (own, server) = servers.iter().zip(1..).find(|(it, index)| it.site() == site && path_of(*index) == path)?;
        Some(Route { party: Party::Mcp, server, endpoint, home: own.home(), served: true, aliased: false })
    }
}

impl World {
    /// The URL of each MCP server.
    pub fn mcp_urls(&self) -> Vec<String> {
        let further = (1..).map_while(|server| self.further_url(server, ""));
        [self.mcp_url()].into_iter().chain(further).collect()
    }

    /// The server with this index, unless that is the first.
    pub(super) fn further(&self, server: usize) -> Option<FurtherServer> {
        self.config.further_servers.get(server.checked_sub(1)?).copied()
    }

    /// Its URL, with `prefix` before the path.
    pub(super) fn further_url(&self, server: usize, prefix: &str) -> Option<String> {
        Some(format!("{}{prefix}{}", self.layout.origin(self.further(server)?.site()), path_of(server)))
    }

    /// The index of the server that a grant with this audience is for.
    pub(super) fn server_for(&self, audience: &str) -> usize {
        let mut further = (1..).map_while(|server| self.further_url(server, ""));
        further.position(|url| url == audience).map_or(0, |place| place + 1)
    }

    /// Whether an MCP server names this issuer.
    pub(super) fn names_issuer(&self, server: usize, issuer: Issuer) -> bool {
        self.further(server).map_or_else(|| self.layout.lists(issuer), |further| further.issuer == issuer)
    }
}

fn path_of(server: usize) -> String {
    format!("/server{}/mcp", server + 1)
}
