//! Authorization server metadata (RFC 8414) and OpenID discovery.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{AuthMethod, GrantType, Pkce};
use crate::world::World;
use crate::world::draft::Draft;
use crate::world::layout::{HomeId, UrlPath};

/// The authorization servers' metadata. A patch on `server-metadata` changes what it says.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct ServerMetadataConfig {
    /// Where it is served. With no place, there is none.
    pub at: Vec<ServerMetadataPlace>,
}

impl Default for ServerMetadataConfig {
    fn default() -> Self {
        use ServerMetadataPlace::*;
        Self { at: vec![Oauth, Openid, OpenidAppended] }
    }
}

/// Where an issuer's metadata is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ServerMetadataPlace {
    /// `/.well-known/oauth-authorization-server`, then the issuer's path.
    Oauth,
    /// `/.well-known/openid-configuration`, then the issuer's path.
    Openid,
    /// The issuer's path, then `/.well-known/openid-configuration`.
    OpenidAppended,
    /// The issuer's path, then `/.well-known/oauth-authorization-server`, which no specification has.
    OauthAppended,
    /// `/.well-known/oauth-authorization-server` alone, although the issuer has a path.
    Root,
    /// A copy at `/.well-known/oauth-authorization-server` on the MCP server's origin.
    McpOrigin,
}

const OAUTH: &str = "/.well-known/oauth-authorization-server";
const OPENID: &str = "/.well-known/openid-configuration";

impl ServerMetadataPlace {
    /// Its path, for an issuer whose own path is `tenant`.
    pub(crate) fn path(self, tenant: &str) -> String {
        match self {
            Self::Oauth => [OAUTH, tenant].concat(),
            Self::Openid => [OPENID, tenant].concat(),
            Self::OpenidAppended => [tenant, OPENID].concat(),
            Self::OauthAppended => [tenant, OAUTH].concat(),
            Self::Root | Self::McpOrigin => OAUTH.to_owned(),
        }
    }
}

impl ServerMetadataConfig {
    pub(in crate::world) fn serves(&self, tenant: &str, path: &str) -> bool {
        self.at.iter().any(|place| *place != ServerMetadataPlace::McpOrigin && place.path(tenant) == path)
    }

    pub(in crate::world) fn serves_at_mcp_origin(&self, path: &str) -> bool {
        path == OAUTH && self.at.contains(&ServerMetadataPlace::McpOrigin)
    }
}

impl World {
    pub(super) fn server_metadata(&self, home: HomeId) -> Draft {
        let config = &self.config;
        let paths = &config.issuer.paths;
        let url = |path: &UrlPath| (!path.bare().is_empty()).then(|| self.layout.endpoint_url(home, path));
        let has_device = config.token.grant_types.contains(&GrantType::DeviceCode);
        let has_jwt = config.token.auth_methods.contains(&AuthMethod::PrivateKeyJwt);
        let pkce: &[&str] = if config.authorize.pkce == Pkce::PlainToo { &["plain", "S256"] } else { &["S256"] };
        let mut document = json!({
            "issuer": self.layout.claimed_id(home),
            "authorization_endpoint": url(&paths.authorize),
            "token_endpoint": self.layout.token_url(home, config),
            "registration_endpoint": url(&paths.register).filter(|_| config.registration.dynamic),
            "device_authorization_endpoint": url(&paths.device).filter(|_| has_device),
            "revocation_endpoint": url(&paths.revoke),
            "introspection_endpoint": url(&paths.introspect),
            "jwks_uri": url(&paths.jwks),
            "scopes_supported": Some(&config.scopes.server).filter(|scopes| !scopes.is_empty()),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": config.token.grant_types,
            "code_challenge_methods_supported": pkce,
            "token_endpoint_auth_methods_supported": config.token.auth_methods,
            "token_endpoint_auth_signing_alg_values_supported": has_jwt.then_some(["ES256", "RS256", "PS256"]),
            "revocation_endpoint_auth_methods_supported": url(&paths.revoke).map(|_| &config.token.auth_methods),
            "authorization_response_iss_parameter_supported": config.authorize.iss_advertised.then_some(true),
            "client_id_metadata_document_supported": config.registration.cimd.then_some(true),
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": [config.token.format.algorithm()],
        });
        drop_nulls(&mut document);
        Draft::json(200, document)
    }
}

/// Leaves out the members that have no value.
pub(super) fn drop_nulls(document: &mut Value) {
    if let Some(members) = document.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
}
