//! A server's settings, checked.

use std::path::PathBuf;
use std::time::Duration;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use serde::{Deserialize, Serialize};
use url::Url;

use super::keys::IgnoredKey;
use crate::Secret;
use crate::error::{Result, error};
use crate::revision::{NEWEST_WITH_HANDSHAKE, REVISIONS, is_stateless};

/// One entry of `mcp_servers`. The fields have the names of the keys. Serializing it writes its secrets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// The MCP endpoint.
    pub url: Url,
    /// Whether to use OAuth.
    #[serde(with = "super::transfer::auth")]
    pub auth: Auth,
    /// Extra headers, which only the MCP server gets.
    #[serde(with = "super::transfer::headers")]
    pub headers: HeaderMap,
    /// Whether the server may be used.
    pub enabled: bool,
    /// How long a request may take.
    pub timeout: Duration,
    /// How long connecting and the handshake may take.
    pub connect_timeout: Duration,
    /// Which MCP revisions to speak.
    pub protocol: Protocol,
    /// Which certificates to trust.
    pub ssl_verify: Verification,
    /// The PEM files that hold a client certificate and its key (`client_cert`, `client_key`).
    pub client_cert: Vec<PathBuf>,
    /// Permits plain http beyond loopback.
    pub allow_http: bool,
    /// Lets a public server name endpoints on private addresses.
    pub allow_private_network: bool,
    /// How to log in and refresh.
    pub oauth: OAuthSettings,
    pub(super) provenance: Provenance,
}

/// What reading an entry showed, beyond its values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Provenance {
    pub(super) secrets: Vec<Secret>,
    /// The variables that the environment filled, and not `.env`.
    pub(super) environment: Vec<String>,
    #[serde(skip)]
    pub(super) ignored: Vec<IgnoredKey>,
}

impl Settings {
    /// The defaults for an OAuth server at this URL.
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self::for_url(parse_server_url(url).map_err(|cause| error!(Config, "the server's URL {cause}"))?))
    }

    pub(super) fn for_url(url: Url) -> Self {
        Self {
            url,
            auth: Auth::OAuth,
            headers: HeaderMap::new(),
            enabled: true,
            timeout: Duration::from_secs(300),
            connect_timeout: Duration::from_secs(60),
            protocol: Protocol::Auto,
            ssl_verify: Verification::System,
            client_cert: Vec::new(),
            allow_http: false,
            allow_private_network: false,
            oauth: OAuthSettings::default(),
            provenance: Provenance::default(),
        }
    }

    /// Whether stored tokens are sent and renewed, as opposed to a static header or nothing.
    pub fn uses_oauth(&self) -> bool {
        match self.auth {
            Auth::OAuth => true,
            Auth::Unstated => !self.headers.contains_key(AUTHORIZATION),
            Auth::None => false,
        }
    }

    /// The variables whose values came from the environment and not from `.env`. An MCP host will not pass them on.
    pub fn environment_variables(&self) -> &[String] {
        &self.provenance.environment
    }

    /// Fails if a key that would have restricted the login is misspelt.
    pub(crate) fn allow_login(&self) -> Result<()> {
        let misspelt = self.provenance.ignored.iter().filter(|key| key.restricts_login());
        match misspelt.map(ToString::to_string).collect::<Vec<_>>().join("; ") {
            keys if keys.is_empty() => Ok(()),
            keys => Err(error!(Config, "no login was begun, since config.yaml seems meant to restrict it: {keys}")),
        }
    }
}

/// The `oauth` part of an entry. `docs/client.md` says which servers need what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OAuthSettings {
    /// How a grant is obtained.
    pub flow: Flow,
    /// A pre-registered client's id.
    pub client_id: Option<String>,
    /// A pre-registered client's secret.
    pub client_secret: Option<Secret>,
    /// How the client authenticates, where the metadata does not settle it.
    pub token_endpoint_auth_method: Option<AuthMethod>,
    /// Repeats `client_id` in the body beside Basic credentials.
    pub basic_with_client_id: bool,
    /// The PEM key for `private_key_jwt`.
    pub private_key: Option<Secret>,
    /// The JWS algorithm for that key. By default it follows from the key.
    pub signing_algorithm: Option<String>,
    /// The `kid` of the assertion that the key signs.
    pub key_id: Option<String>,
    /// The `aud` of that assertion, in place of the issuer.
    pub assertion_audience: Option<String>,
    /// The URL of a client ID metadata document, used where the issuer supports one.
    pub client_metadata_url: Option<String>,
    /// The name under which to register.
    pub client_name: String,
    /// The `application_type` to register with. By default it follows from the redirect URI.
    pub application_type: Option<String>,
    /// An initial access token for the registration endpoint.
    pub registration_token: Option<Secret>,
    /// The scopes to ask for in place of the server's suggestion, separated by spaces.
    pub scope: Option<String>,
    /// Adds `offline_access` where the issuer lists it.
    pub offline_access: bool,
    /// Repeats the requested scope in each refresh.
    pub refresh_scope: bool,
    /// The loopback host in the redirect URI.
    pub redirect_host: String,
    /// The port to listen on; 0 picks one.
    pub redirect_port: u16,
    /// The whole redirect URI, in place of the host and port.
    pub redirect_uri: Option<String>,
    /// How long a login waits for the user.
    pub timeout: Duration,
    /// Extra parameters for the authorization request.
    pub authorize_params: Vec<(String, String)>,
    /// The only issuer to log in to, accepted even from metadata that is listed under another identifier.
    pub issuer: Option<String>,
    /// The `resource` to send, and to accept in resource metadata.
    pub resource: Option<String>,
    /// Accepts resource metadata that names another resource. The server's URL is sent as `resource` all the same.
    pub trust_prm_resource: bool,
    /// Which requests carry `resource`.
    pub send_resource: SendResource,
    /// Goes on with `S256` although the metadata does not advertise it.
    pub assume_pkce: bool,
    /// Another `token_type` to treat as `Bearer`.
    pub token_type: Option<String>,
    /// The `User-Agent` of every request.
    pub user_agent: String,
}

impl Default for OAuthSettings {
    fn default() -> Self {
        Self {
            flow: Flow::Browser,
            client_id: None,
            client_secret: None,
            token_endpoint_auth_method: None,
            basic_with_client_id: false,
            private_key: None,
            signing_algorithm: None,
            key_id: None,
            assertion_audience: None,
            client_metadata_url: None,
            client_name: env!("CARGO_PKG_NAME").to_owned(),
            application_type: None,
            registration_token: None,
            scope: None,
            offline_access: true,
            refresh_scope: false,
            redirect_host: "127.0.0.1".to_owned(),
            redirect_port: 0,
            redirect_uri: None,
            timeout: Duration::from_secs(300),
            authorize_params: Vec::new(),
            issuer: None,
            resource: None,
            trust_prm_resource: false,
            send_resource: SendResource::Always,
            assume_pkce: false,
            token_type: None,
            user_agent: concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")).to_owned(),
        }
    }
}

/// The `auth` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    /// Nothing is sent without a login.
    OAuth,
    /// Only the configured headers are sent.
    #[serde(alias = "header")]
    None,
    /// No `auth` key: a configured `Authorization` header is sent, or else a stored token if there is one.
    #[serde(skip)]
    Unstated,
}

/// How a grant is obtained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flow {
    /// The authorization code flow.
    Browser,
    /// The device flow (RFC 8628).
    Device,
    /// The client's own credentials, with no person involved.
    ClientCredentials,
}

/// How a client authenticates at the token endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthMethod {
    /// It only names itself.
    None,
    /// Its secret goes in the form.
    ClientSecretPost,
    /// Its secret goes in an `Authorization: Basic` header.
    ClientSecretBasic,
    /// It signs an assertion (RFC 7523).
    PrivateKeyJwt,
}

/// Which requests carry `resource`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SendResource {
    /// All, as MCP demands.
    Always,
    /// All but refreshes.
    Login,
    /// None.
    Never,
}

/// Which MCP revisions to speak.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// Begin with `initialize`, and move to whatever the server asks for.
    Auto,
    /// Only the revisions that begin with `initialize`.
    Legacy,
    /// Only the revisions without a handshake.
    Stateless,
    /// Only this one, such as `2025-06-18`.
    Revision(String),
}

impl Protocol {
    /// The revision to begin with, given the one that a host asks for.
    pub(crate) fn first_revision<'a>(&'a self, asked: Option<&'a str>) -> &'a str {
        match self {
            Self::Revision(revision) => revision,
            Self::Stateless => REVISIONS[0],
            Self::Auto | Self::Legacy => asked.filter(|asked| !is_stateless(asked)).unwrap_or(NEWEST_WITH_HANDSHAKE),
        }
    }
}

/// Which certificates to trust.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verification {
    /// The system's, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    System,
    /// The system's, and those in this PEM file.
    File(PathBuf),
    /// Any.
    Off,
}

pub(super) fn parse_server_url(text: &str) -> Result<Url, String> {
    let mut url = Url::parse(text).map_err(|cause| format!("is not like https://example.com/mcp ({cause})"))?;
    if !matches!(url.scheme(), "https" | "http") {
        return Err("must start with https://".to_owned());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must not hold a user name or password; use `headers`".to_owned());
    }
    url.set_fragment(None);
    Ok(url)
}
