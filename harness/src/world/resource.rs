//! The MCP server as an OAuth resource: its metadata, and the audience of its tokens.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::draft::{Draft, Refused};
use super::layout::UrlPath;
use super::received::Received;
use super::{Config, Site, Template, World};
use crate::history::Refusal;

/// The MCP server's protected resource metadata.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct ResourceMetadataConfig {
    /// Where it is served: any of `"path"` (the well-known URL with the MCP path), `"root"` (the well-known URL alone)
    /// and paths such as `"/odd/place"`. The challenge points at the first. With none, the server has no such metadata.
    pub at: Vec<MetadataPlace>,
    /// The URL that the challenge points at, if not the first place.
    pub pointer: Option<Template>,
    /// Its `resource`: `"{mcp-url}/"` adds a slash, `"{mcp}"` is the bare origin, `"{stranger}/mcp"` another server.
    pub resource: Template,
}

impl Default for ResourceMetadataConfig {
    fn default() -> Self {
        Self { at: vec![MetadataPlace::Path, MetadataPlace::Root], pointer: None, resource: Template::new("{mcp-url}") }
    }
}

/// Where resource metadata is served.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", expecting = "expected \"path\", \"root\" or a path that starts with a slash")]
pub enum MetadataPlace {
    /// The well-known URL, followed by the MCP path.
    Path,
    /// The well-known URL alone.
    Root,
    /// This path.
    #[serde(untagged)]
    Other(UrlPath),
}

impl MetadataPlace {
    pub(super) const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

    pub(super) fn path(&self, config: &Config) -> String {
        match (self, config.mcp.path.bare()) {
            (Self::Root, _) | (Self::Path, "/") => Self::WELL_KNOWN.to_owned(),
            (Self::Path, path) => format!("{}{path}", Self::WELL_KNOWN),
            (Self::Other(path), _) => path.bare().to_owned(),
        }
    }
}

/// What an endpoint makes of the `resource` parameter (RFC 8707).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ResourceParameter {
    /// It may be left out. If given, it must be one that the issuer serves, and the same throughout a grant.
    #[default]
    Checked,
    /// As `checked`, and leaving it out gets `invalid_target`.
    Required,
    /// Sending it gets `invalid_target`.
    Rejected,
    /// It is not read. At the authorization endpoint the token is then for the issuer itself, unless `audience` is sent.
    Ignored,
}

impl ResourceParameter {
    /// The resource that a request asks for, as far as the endpoint cares.
    pub(super) fn read(self, request: &Received) -> Result<Option<&str>, Refused> {
        match (self, request.param("resource")) {
            (Self::Ignored, _) => Ok(None),
            (Self::Required, None) => Err(invalid_target("resource is missing")),
            (Self::Rejected, Some(_)) => Err(invalid_target("this endpoint takes no resource")),
            (_, resource) => Ok(resource),
        }
    }

    /// Refuses a request for another resource than the grant's.
    pub(super) fn check(self, request: &Received, audience: &str) -> Result<(), Refused> {
        match self.read(request)? {
            Some(asked) if asked != audience => {
                Err(invalid_target(format!("the grant is for {audience}, not {asked}")))
            }
            _ => Ok(()),
        }
    }
}

/// Which audiences the MCP server accepts in a token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Audience {
    /// The metadata's `resource`, or the MCP URL. A bare origin may have a slash.
    #[default]
    Own,
    /// The metadata's `resource`, byte for byte.
    Exact,
    /// Any.
    Any,
    /// None, so that even a brand-new token gets 401.
    None,
}

impl World {
    /// The `resource` that the MCP server publishes.
    pub fn resource(&self) -> String {
        self.config.resource_metadata.resource.fill_addresses(self)
    }

    /// Where the challenge says that the metadata is.
    pub(super) fn resource_metadata_url(&self, server: usize) -> Option<String> {
        let config = &self.config.resource_metadata;
        let first = || Some(format!("{}{}", self.layout.origin(Site::Mcp), config.at.first()?.path(&self.config)));
        let pointer = || config.pointer.as_ref().map(|pointer| pointer.fill_addresses(self));
        self.further_url(server, MetadataPlace::WELL_KNOWN).or_else(pointer).or_else(first)
    }

    pub(super) fn resource_metadata(&self, server: usize) -> Draft {
        let homes = match self.further(server) {
            Some(further) => vec![self.layout.home(further.home())],
            None => self.layout.listed().collect(),
        };
        let mut document = json!({
            "resource": self.further_url(server, "").unwrap_or_else(|| self.resource()),
            "authorization_servers": homes.iter().map(|home| &home.id).collect::<Vec<_>>(),
            "bearer_methods_supported": ["header"],
            "resource_name": "grantlab",
        });
        if !self.config.scopes.resource.is_empty() {
            document["scopes_supported"] = json!(self.config.scopes.resource);
        }
        Draft::json(200, document)
    }

    /// The audience of the grant that a request starts.
    pub(super) fn audience_for(&self, request: &Received, policy: ResourceParameter) -> Result<String, Refused> {
        if policy == ResourceParameter::Ignored {
            return Ok(request.param("audience").unwrap_or(&self.layout.home(request.route.home).id).to_owned());
        }
        let others = &self.config.token.resources;
        let Some(asked) = policy.read(request)? else { return Ok(self.default_audience()) };
        let url = Url::parse(asked).ok().filter(|url| url.fragment().is_none());
        let url = url.ok_or_else(|| invalid_target("resource must be an absolute URI without a fragment"))?;
        let served = url.origin().ascii_serialization() == self.layout.origin(Site::Mcp)
            || asked == self.resource()
            || self.server_for(asked) > 0
            || others.iter().any(|other| other == "*" || other.trim_end_matches('/') == asked.trim_end_matches('/'));
        served.then(|| asked.to_owned()).ok_or_else(|| invalid_target(format!("this issuer does not serve {asked}")))
    }

    pub(super) fn default_audience(&self) -> String {
        self.config.token.resources.iter().find(|other| *other != "*").cloned().unwrap_or_else(|| self.resource())
    }

    pub(super) fn accepts_audience(&self, server: usize, audience: &str) -> bool {
        if server > 0 {
            return self.server_for(audience) == server;
        }
        let origin = self.layout.origin(Site::Mcp);
        let same = |own: String| audience == own || (own == origin && audience.strip_suffix('/') == Some(origin));
        match self.config.mcp.audience {
            Audience::Own => same(self.mcp_url()) || same(self.resource()),
            Audience::Exact => audience == self.resource(),
            Audience::Any => true,
            Audience::None => false,
        }
    }
}

fn invalid_target(description: impl Into<String>) -> Refused {
    Refused::new(Refusal::Resource, "invalid_target", description)
}
