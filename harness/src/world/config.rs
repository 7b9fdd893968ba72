//! Everything that can be switched. Each table is defined beside the endpoint that obeys it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layout::Origin;
use super::*;

/// How a world behaves: the `world` table of a case or a preset. The default abides by every specification.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Config {
    /// The MCP server.
    pub mcp: McpConfig,
    /// The MCP server's protected resource metadata (RFC 9728).
    pub resource_metadata: ResourceMetadataConfig,
    /// Where the authorization servers live.
    pub issuer: IssuerConfig,
    /// The authorization servers' metadata (RFC 8414 and OpenID).
    pub server_metadata: ServerMetadataConfig,
    /// How a client gets an id.
    pub registration: RegistrationConfig,
    /// The authorization endpoint.
    pub authorize: AuthorizeConfig,
    /// The token endpoint.
    pub token: TokenConfig,
    /// The device flow (RFC 8628).
    pub device: DeviceConfig,
    /// Which scopes are advertised, granted and needed.
    pub scopes: ScopesConfig,
    /// Origins to go by in place of the listeners' own, such as `names.a = "https://api.figma.com"`. The sites are
    /// `mcp`, `a`, `b` and `stranger`.
    pub names: BTreeMap<Site, Origin>,
    /// Alterations to replies, applied in order. Those of presets and of a case add up.
    pub patches: Vec<Patch>,
    /// The MCP servers beside the first, which a plan's `servers` describes.
    #[serde(skip)]
    pub further_servers: Vec<FurtherServer>,
}
