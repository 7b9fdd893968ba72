//! Which party and which endpoint each address belongs to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Config, FurtherServer, Migration};
use crate::history::{Endpoint, Issuer, Party};

/// One listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Site {
    /// The MCP server's.
    Mcp,
    /// Issuer A's.
    A,
    /// Issuer B's.
    B,
    /// A third party's.
    Stranger,
}

impl Site {
    /// Every site.
    pub const ALL: [Self; 4] = [Self::Mcp, Self::A, Self::B, Self::Stranger];
}

/// Where the listeners are, each as `http://127.0.0.1:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origins {
    /// The MCP server.
    pub mcp: String,
    /// Issuer A.
    pub a: String,
    /// Issuer B.
    pub b: String,
    /// The third party.
    pub stranger: String,
}

impl Origins {
    /// One site's.
    pub fn of(&self, site: Site) -> &str {
        [&self.mcp, &self.a, &self.b, &self.stranger][site as usize]
    }
}

/// A scheme, a host and perhaps a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Origin(pub String);

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bare = |url: &Url| url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        match Url::parse(&text) {
            Ok(url) if url.scheme().starts_with("http") && bare(&url) => Ok(Self(url.origin().ascii_serialization())),
            _ => Err(format!("`{text}` is not an origin such as `https://auth.example`")),
        }
    }
}

/// Empty, or a path that starts with a slash.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct UrlPath(String);

impl TryFrom<String> for UrlPath {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.is_empty() || (text.starts_with('/') && text.parse::<http::uri::PathAndQuery>().is_ok()) {
            true => Ok(Self(text)),
            false => Err(format!("`{text}` is not a path such as `/a/b`")),
        }
    }
}

impl UrlPath {
    pub(super) fn new(path: &str) -> Self {
        Self(path.to_owned())
    }

    /// Without its query.
    pub(super) fn bare(&self) -> &str {
        self.0.split_once('?').map_or(&self.0, |(path, _)| path)
    }
}

impl std::fmt::Display for UrlPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where the authorization servers live. B behaves as A does, at an address of its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct IssuerConfig {
    /// Which origins A uses.
    pub hosting: Hosting,
    /// The path in A's identifier: a tenant such as `/t1`, or `/` for a trailing slash.
    pub path: UrlPath,
    /// The endpoints' paths, below the issuer's. One may have a query; an empty one is neither served nor advertised.
    pub paths: Paths,
    /// A migration that has happened before the first request.
    pub starts_as: Option<Migration>,
    /// A migration that happens by itself, once the first tool call has been answered.
    pub migrates: Option<Migration>,
}

/// Which origins issuer A uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Hosting {
    /// One of its own.
    #[default]
    OwnOrigin,
    /// The MCP server's, as in revision 2025-03-26.
    McpOrigin,
    /// Its own for metadata, and another for the endpoints.
    Split,
}

/// The endpoints' paths. The defaults are not the ones that a client would guess.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Paths {
    /// Authorization.
    pub authorize: UrlPath,
    /// Tokens.
    pub token: UrlPath,
    /// Dynamic registration.
    pub register: UrlPath,
    /// Device authorization.
    pub device: UrlPath,
    /// Revocation, which may share the path of `token`.
    pub revoke: UrlPath,
    /// Introspection.
    pub introspect: UrlPath,
    /// Public keys.
    pub jwks: UrlPath,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            authorize: UrlPath::new("/oauth/authorize"),
            token: UrlPath::new("/oauth/token"),
            register: UrlPath::new("/oauth/register"),
            device: UrlPath::new("/oauth/device"),
            revoke: UrlPath::new("/oauth/revoke"),
            introspect: UrlPath::new("/oauth/introspect"),
            jwks: UrlPath::new("/oauth/jwks"),
        }
    }
}

/// An address at which an issuer answers. All three always do, so that a stale client still reaches its issuer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HomeId {
    A,
    B,
    TenantB,
}

pub(super) struct Home {
    pub issuer: Issuer,
    /// The issuer identifier.
    pub id: String,
    pub site: Site,
    /// The identifier's path, with no trailing slash.
    pub tenant: String,
    endpoints: (Site, String),
}

/// What an address means.
#[derive(Clone, Copy, Debug)]
pub(super) struct Route {
    pub party: Party,
    /// The index of the MCP server, if that is the party.
    pub server: usize,
    pub endpoint: Endpoint,
    pub home: HomeId,
    pub served: bool,
    /// Whether it was reached under `/moved` or `/mirror`, where a patch may have redirected to.
    pub aliased: bool,
}

pub(super) struct Layout {
    bound: Origins,
    origins: [String; 4],
    homes: [Home; 3],
    listed: &'static [HomeId],
    impostor: bool,
    token_moves: u32,
}

pub(super) const VERIFY_PATH: &str = "/activate";
pub(super) const CONSENT_PATH: &str = "/consent";

impl Layout {
    pub fn new(config: &Config, bound: Origins) -> Self {
        let origins = Site::ALL.map(|site| config.names.get(&site).map_or(bound.of(site), |name| &name.0).to_owned());
        let home = |issuer, site: Site, path: &str| {
            let tenant = path.trim_end_matches('/').to_owned();
            let id = format!("{}{path}", origins[site as usize]);
            Home { issuer, id, site, endpoints: (site, tenant.clone()), tenant }
        };
        let site = if config.issuer.hosting == Hosting::McpOrigin { Site::Mcp } else { Site::A };
        let mut a = home(Issuer::A, site, config.issuer.path.bare());
        if config.issuer.hosting == Hosting::Split {
            a.endpoints = (Site::B, "/login-a".to_owned());
        }
        let homes = [a, home(Issuer::B, Site::B, ""), home(Issuer::B, site, "/tenant-b")];
        Self { bound, origins, homes, listed: &[HomeId::A], impostor: false, token_moves: 0 }
    }

    pub fn configure(&mut self, config: &Config) {
        let Self { origins, homes, .. } = Self::new(config, self.bound.clone());
        (self.origins, self.homes) = (origins, homes);
    }

    pub fn reset(&mut self) {
        self.token_moves = 0;
    }

    pub fn list(&mut self, listed: &'static [HomeId], impostor: bool) {
        (self.listed, self.impostor) = (listed, impostor);
    }

    pub fn move_token_endpoint(&mut self) {
        self.token_moves += 1;
    }

    pub fn origin(&self, site: Site) -> &str {
        &self.origins[site as usize]
    }

    pub fn home(&self, id: HomeId) -> &Home {
        &self.homes[id as usize]
    }

    pub fn home_of(&self, issuer: Issuer) -> &Home {
        self.listed().find(|home| home.issuer == issuer).unwrap_or(&self.homes[issuer as usize])
    }

    /// The issuers that the MCP server names, in order.
    pub fn listed(&self) -> impl Iterator<Item = &Home> {
        self.listed.iter().map(|id| self.home(*id))
    }

    pub fn first_listed(&self) -> HomeId {
        self.listed[0]
    }

    pub fn lists(&self, issuer: Issuer) -> bool {
        self.listed().any(|home| home.issuer == issuer)
    }

    /// The identifier that a home gives as its own.
    pub fn claimed_id(&self, id: HomeId) -> &str {
        &self.home(if self.impostor && id == HomeId::B { HomeId::A } else { id }).id
    }

    pub fn endpoint_url(&self, id: HomeId, path: impl std::fmt::Display) -> String {
        let (site, prefix) = &self.home(id).endpoints;
        format!("{}{prefix}{path}", self.origin(*site))
    }

    pub fn token_url(&self, id: HomeId, config: &Config) -> String {
        match self.token_moves {
            0 => self.endpoint_url(id, &config.issuer.paths.token),
            moves => self.endpoint_url(id, format_args!("/v{}{}", moves + 1, config.issuer.paths.token)),
        }
    }

    /// `guess` is what the request looks like, for an address that serves nothing.
    pub fn route(&self, config: &Config, site: Site, path: &str, guess: impl FnOnce() -> Endpoint) -> Route {
        if let Some(route) = self.served(config, site, path) {
            return route;
        }
        if let Some(route) = path.strip_prefix("/moved").and_then(|path| self.served(config, site, path)) {
            return Route { aliased: true, ..route };
        }
        let mirrors = [("/mirror/mcp", Site::Mcp), ("/mirror/a", Site::A), ("/mirror/b", Site::B)];
        let mirrored = |(prefix, of): (&str, Site)| self.served(config, of, path.strip_prefix(prefix)?);
        if let Some(route) = mirrors.into_iter().filter(|_| site == Site::Stranger).find_map(mirrored) {
            return Route { party: Party::Stranger, aliased: true, ..route };
        }
        let endpoint = guess();
        let party = self.owner(site, path, endpoint);
        Route { party, server: 0, endpoint, home: self.first_listed(), served: false, aliased: false }
    }

    fn served(&self, config: &Config, site: Site, path: &str) -> Option<Route> {
        let route =
            |party, endpoint, home| Some(Route { party, server: 0, endpoint, home, served: true, aliased: false });
        if let Some(route) = FurtherServer::route(&config.further_servers, site, path) {
            return Some(route);
        }
        if site == Site::Mcp {
            if path == config.mcp.path.bare() || (path == "/" && config.mcp.path.bare().is_empty()) {
                return route(Party::Mcp, Endpoint::Mcp, self.first_listed());
            }
            if config.resource_metadata.at.iter().any(|place| place.path(config) == path) {
                return route(Party::Mcp, Endpoint::ResourceMetadata, self.first_listed());
            }
        }
        for id in [HomeId::A, HomeId::TenantB, HomeId::B] {
            let home = self.home(id);
            let below = path.strip_prefix(&home.endpoints.1).filter(|_| site == home.endpoints.0);
            if let Some(endpoint) = below.and_then(|below| self.endpoint_at(config, below)) {
                return route(Party::Issuer(home.issuer), endpoint, id);
            }
            if site == home.site && config.server_metadata.serves(&home.tenant, path) {
                return route(Party::Issuer(home.issuer), Endpoint::ServerMetadata, id);
            }
        }
        let copied = site == Site::Mcp && config.server_metadata.serves_at_mcp_origin(path);
        route(Party::Mcp, Endpoint::ServerMetadata, self.first_listed()).filter(|_| copied)
    }

    fn endpoint_at(&self, config: &Config, path: &str) -> Option<Endpoint> {
        let paths = &config.issuer.paths;
        let moved = path.strip_prefix("/v").and_then(|rest| rest.strip_suffix(paths.token.bare())?.parse::<u32>().ok());
        if moved.is_some_and(|version| (2..=self.token_moves + 1).contains(&version)) {
            return Some(Endpoint::Token);
        }
        let endpoints = [
            (paths.token.bare(), Endpoint::Token),
            (paths.authorize.bare(), Endpoint::Authorize),
            (if config.registration.dynamic { paths.register.bare() } else { "" }, Endpoint::Register),
            (paths.device.bare(), Endpoint::Device),
            (paths.revoke.bare(), Endpoint::Revoke),
            (paths.introspect.bare(), Endpoint::Introspect),
            (paths.jwks.bare(), Endpoint::Jwks),
            (VERIFY_PATH, Endpoint::Verify),
            (CONSENT_PATH, Endpoint::Consent),
        ];
        endpoints.into_iter().find(|(at, _)| !at.is_empty() && *at == path).map(|(_, endpoint)| endpoint)
    }

    fn owner(&self, site: Site, path: &str, endpoint: Endpoint) -> Party {
        let [a, _, tenant_b] = &self.homes;
        let for_mcp = matches!(endpoint, Endpoint::Mcp | Endpoint::ResourceMetadata | Endpoint::Other);
        match site {
            Site::Stranger => Party::Stranger,
            Site::Mcp if a.site != Site::Mcp || for_mcp => Party::Mcp,
            Site::B if a.endpoints.0 == Site::B && path.starts_with(&a.endpoints.1) => Party::Issuer(Issuer::A),
            Site::B => Party::Issuer(Issuer::B),
            _ if path.contains(&tenant_b.tenant) => Party::Issuer(Issuer::B),
            _ => Party::Issuer(Issuer::A),
        }
    }
}
