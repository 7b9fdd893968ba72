//! What a real server was seen to do, and the preset that makes a world do the same.
//!
//! [`probe`](crate::probe) provokes traffic and [`har`] reads it from a file. Either way it is a list of [`Exchange`]s,
//! from which one [`Measurement`] is drawn. A measurement holds no address, secret or free text of the server's.

mod case;
mod exchange;
pub mod har;
mod observe;
mod scrub;
mod summary;
mod writer;

use std::collections::BTreeMap;

use serde::Serialize;

pub use exchange::{Exchange, Reply, Request};
pub(crate) use observe::{NEVER_ISSUED, ROUND_SECONDS, metadata_urls, resource_metadata_urls};

use crate::world::{
    AuthMethod, Challenge, GrantType, IssParameter, MissingScope, RefreshTokens, ResourceParameter, Reuse,
    ServerMetadataPlace, TokenFormat,
};

/// What a server was seen to do. `None` means that the traffic did not show it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Measurement {
    discovery: Discovery,
    login: Login,
    refresh: Refreshing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct Discovery {
    mcp_path: Option<String>,
    /// The JSON-RPC methods that were served with no token.
    open_methods: Vec<String>,
    anonymous: Option<Anonymous>,
    bad_token: Option<ErrorShape>,
    /// The place that the challenge points at, as a value of `resource-metadata.at`.
    pointer: Option<String>,
    /// For each place that was asked, whether it has the document.
    resource_metadata_at: BTreeMap<String, bool>,
    resource_metadata: Option<ResourceMetadata>,
    issuer: Option<IssuerAddress>,
    server_metadata_at: BTreeMap<ServerMetadataPlace, bool>,
    server_metadata: Option<ServerMetadata>,
    /// The endpoints' paths below the issuer's, by their keys in `issuer.paths`.
    paths: BTreeMap<&'static str, String>,
}

/// The answer to an MCP request with no token.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct Anonymous {
    reply: ErrorShape,
    challenge: Challenge,
    error: Option<String>,
    scopes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct ResourceMetadata {
    /// With a placeholder for its origin.
    resource: String,
    resource_is_list: bool,
    scopes: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct IssuerAddress {
    on_mcp_origin: bool,
    endpoints_elsewhere: bool,
    path: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct ServerMetadata {
    /// Its `issuer`, with a placeholder for the origin, if that is not the one that the MCP server names.
    other_issuer: Option<String>,
    scopes: Option<Vec<String>>,
    grant_types: Option<Vec<GrantType>>,
    auth_methods: Option<Vec<AuthMethod>>,
    /// Whether its authorization endpoint has a `resource` in its query already.
    embeds_resource: bool,
    pkce: bool,
    iss: bool,
    registration: bool,
    cimd: bool,
    revocation: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct Login {
    registration: Option<Registration>,
    registration_refused: Option<(RegistrationNeeds, ErrorShape)>,
    /// How the client that logged in authenticated.
    client_auth: Option<AuthMethod>,
    needs_localhost: bool,
    iss: Option<IssParameter>,
    resource: Option<ResourceAtLogin>,
    /// What became of a login with no `scope`, if one with a scope then worked.
    missing_scope: Option<MissingScope>,
    /// Whether a scope was refused until the client had registered it.
    scope_is_ceiling: bool,
    /// How the last attempt ended, if none gave a token.
    failure: Option<LoginFailure>,
    tokens: Option<TokenReply>,
    token_accepted: Option<bool>,
    case_strict_bearer: Option<bool>,
    refresh_tokens: Option<RefreshTokens>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Registration {
    status: u16,
    secret: SecretGiven,
    secret_lifetime: Option<u64>,
    relative_management_uri: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum SecretGiven {
    AsAsked,
    Unasked(AuthMethod),
    Unannounced,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum LoginFailure {
    /// The authorization endpoint answered, in place of a redirect.
    Page(ErrorShape),
    /// With this `error`.
    Callback(String),
    Exchange(ErrorShape),
}

/// What made the difference, after a registration was refused.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum RegistrationNeeds {
    NativeType,
    Localhost,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum ResourceAtLogin {
    Accepted,
    RejectedAtAuthorization,
    RejectedAtExchange,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct TokenReply {
    status: u16,
    is_form: bool,
    token_type: Option<String>,
    format: TokenFormat,
    lifetime: Option<u64>,
    lifetime_is_string: bool,
    nulls: Vec<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct Refreshing {
    successor: Option<Successor>,
    resource: Option<ResourceParameter>,
    needs_scope: bool,
    failure_spends: bool,
    gives_dead_access: Option<bool>,
    ends_old_access: Option<bool>,
    login_ends_others: Option<bool>,
    /// What the last spent token gets.
    replay: Option<Replayed>,
    /// What a spent token gets once its successor has been used.
    older_replay: Option<Replayed>,
    grace: Option<Grace>,
    /// What a replay that is refused does besides.
    reuse: Option<Reuse>,
    simultaneous: Option<Simultaneous>,
    dead_token: Option<ErrorShape>,
    unknown_client: Option<ErrorShape>,
    /// The refusal of a good token.
    outage: Option<ErrorShape>,
    revocation: Option<Revocation>,
}

/// The refresh token in the reply to a refresh.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Successor {
    New,
    Omitted,
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Replayed {
    Refused,
    NewPair,
    SameReply,
    AccessOnly,
    Itself,
}

/// Seconds for which a spent token is honoured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Grace {
    About(u64),
    AtLeast(u64),
    /// No replay was honoured, but none came sooner than this.
    AtMost(u64),
    /// Too few replays to tell which usual length it is.
    Between(u64, u64),
}

/// Two refreshes with one token, in flight together. At a real server the outcome can depend on timing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Simultaneous {
    loser: Replayed,
    grant_lives: Option<bool>,
}

/// What revoking a refresh token does.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct Revocation {
    refused: Option<ErrorShape>,
    ends_refresh: Option<bool>,
    ends_access: Option<bool>,
}

/// A refusal, without its words.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct ErrorShape {
    status: u16,
    body: ErrorBody,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum ErrorBody {
    /// With this `error`.
    Oauth(String),
    /// A JSON-RPC error with no id, from the transport.
    JsonRpc,
    /// One with an id, which a client may take for the answer to its request.
    JsonRpcAnswer,
    OtherJson,
    Html,
    Text,
    Empty,
    NotCaptured,
}

impl ErrorShape {
    fn oauth(status: u16, error: &str) -> Self {
        Self { status, body: ErrorBody::Oauth(error.to_owned()) }
    }

    fn says(&self, error: &str) -> bool {
        matches!(&self.body, ErrorBody::Oauth(said) if said == error)
    }
}
