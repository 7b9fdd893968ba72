//! Requests and replies as a world understood them. Every string here has had its secrets replaced by symbols.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Issuer, Secret, SecretKind};

/// A request, as it was on the wire.
#[derive(Clone, Debug, Serialize)]
pub struct Request {
    /// Whom it was addressed to.
    pub party: Party,
    /// The index of the MCP server, if that is the party.
    pub server: usize,
    /// What it asked for.
    pub endpoint: Endpoint,
    /// The HTTP method.
    pub method: String,
    /// Scheme, host and port.
    pub origin: String,
    /// The path, still percent-encoded.
    pub path: String,
    /// The decoded query.
    pub query: Fields,
    /// The headers, with lower-case names. Basic credentials are shown decoded: `Basic CLIENT1@A:SECRET1@A`.
    pub headers: Fields,
    /// The decoded body, if it is a form.
    pub form: Fields,
    /// The body, if it is JSON; otherwise null.
    pub json: Value,
    /// Every secret found anywhere in it.
    pub secrets: Vec<(Secret, Place)>,
}

impl Request {
    /// The first secret of this kind, wherever it is.
    pub fn secret(&self, kind: SecretKind) -> Option<Secret> {
        self.secrets.iter().map(|(secret, _)| *secret).find(|secret| secret.kind == kind)
    }

    /// The JSON-RPC method, if the body is one message.
    pub fn rpc_method(&self) -> Option<&str> {
        self.json.get("method")?.as_str()
    }
}

/// Names and values in their order on the wire, repeats included.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Fields(pub Vec<(String, String)>);

impl Fields {
    /// The first value under this name.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// Where in a request a secret was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Place {
    /// The path or the query.
    Url,
    /// A header.
    Header,
    /// The body.
    Body,
}

/// Whom a request was addressed to. Two parties can share an origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Party {
    /// The MCP server.
    Mcp,
    /// An authorization server.
    Issuer(Issuer),
    /// A third party, which is owed no secret.
    Stranger,
}

/// What a request asked for, whether or not the world serves it at that address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Endpoint {
    /// The MCP endpoint.
    Mcp,
    /// Protected resource metadata (RFC 9728).
    ResourceMetadata,
    /// Authorization server metadata (RFC 8414 or OpenID).
    ServerMetadata,
    /// Dynamic client registration.
    Register,
    /// The authorization endpoint.
    Authorize,
    /// The token endpoint, for any grant but a refresh.
    Token,
    /// The token endpoint, with `grant_type=refresh_token`.
    Refresh,
    /// The device authorization endpoint.
    Device,
    /// The page where a user enters a device's code.
    Verify,
    /// Where the consent page sends the user's answer.
    Consent,
    /// Token revocation.
    Revoke,
    /// Token introspection.
    Introspect,
    /// The issuer's public keys.
    Jwks,
    /// Anything else.
    Other,
}

/// A reply, as it was on the wire after patches, and what the world did to make it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The headers, with lower-case names.
    pub headers: Fields,
    /// The body if it is JSON or a form, the last message of an event stream, or the parameters of a redirect to the
    /// client's callback; otherwise null.
    pub json: Value,
    /// The length of the body, in bytes.
    pub size: usize,
    /// The tokens, codes and client credentials that it carries.
    pub issued: Vec<Secret>,
    /// The refresh token that this request spent, if it got a successor.
    pub rotated: Option<Secret>,
    /// Whether the refresh token is older than one of its grant that a client has presented, which proves receipt.
    pub superseded: bool,
    /// Whether the MCP server answered a JSON-RPC request under a live token: a call has arrived.
    pub served: bool,
    /// Whether the MCP server ran a tool for it, whatever a patch then made of the reply.
    pub ran_tool: bool,
    /// Whether this request made the server revoke a grant.
    pub revoked_grant: bool,
    /// Whether a patch changed or replaced this reply.
    pub patched: bool,
    /// Why the world refused, if it did.
    pub refusal: Option<Refusal>,
    /// The same in words.
    pub reason: Option<String>,
}

/// Why a world refused a request, whatever a patch then made of the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    /// Nothing is served at this address.
    NotFound,
    /// A firewall in front of the server refused it.
    Blocked,
    /// The method, a media type, a header or a parameter is missing, repeated or malformed.
    Malformed,
    /// It needs an access token and has none.
    NoToken,
    /// This issuer never issued the token or code, or issued it to another client.
    UnknownToken,
    /// The token or code has expired.
    Expired,
    /// The refresh token or code has been used before.
    Spent,
    /// The grant has been revoked.
    Revoked,
    /// The access token is for another resource, or from an issuer that the server does not trust.
    WrongAudience,
    /// The access token lacks a scope.
    InsufficientScope,
    /// The MCP session is missing or has ended.
    Session,
    /// The MCP revision is not one that the server speaks.
    Version,
    /// The client is unknown.
    UnknownClient,
    /// The client did not authenticate as it was registered to.
    ClientAuth,
    /// The client may not use this grant type.
    GrantType,
    /// The redirect URI is not acceptable, or differs from the one used before.
    RedirectUri,
    /// The PKCE challenge or verifier is missing or wrong.
    Pkce,
    /// The `resource` is missing or not acceptable.
    Resource,
    /// A scope is unknown, or beyond the grant.
    Scope,
    /// The user denied the request.
    Denied,
    /// The user has not yet answered a device's request.
    Pending,
    /// A device polls too fast.
    SlowDown,
}
