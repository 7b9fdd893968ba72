//! Dynamic client registration (RFC 7591).

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::client::wire_name;
use super::metadata::drop_nulls;
use super::{AuthMethod, Client, ClientConfig, GrantType, redirect};
use crate::history::{Refusal, SecretKind};
use crate::world::draft::{Draft, Refused};
use crate::world::ledger::Instant;
use crate::world::{Received, World};

/// How a client gets an id.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct RegistrationConfig {
    /// Whether dynamic registration is served and advertised.
    pub dynamic: bool,
    /// Whether an https URL is accepted as a client id, and that is advertised. The document is not fetched: it is
    /// taken to describe a public client with any loopback redirect, unless `clients` has that id.
    pub cimd: bool,
    /// Pre-registered clients. `[{}]` gives one with the default id and secret.
    pub clients: Vec<ClientConfig>,
    /// The method of a client that asks for none in particular.
    pub default_auth_method: AuthMethod,
    /// Which registered clients get a secret.
    pub secret: SecretPolicy,
    /// Appended to each secret, such as `":%+ &"` to see whether Basic credentials are form-encoded.
    pub secret_suffix: String,
    /// Seconds until a secret expires, as `client_secret_expires_at` says.
    pub secret_lifetime: Option<u64>,
    /// Seconds until the issuer forgets a client, without notice.
    pub lifetime: Option<u64>,
    /// The only grant types that a client is given, if it asks for them. If left out, those of `token.grant-types`.
    pub grant_types: Option<Vec<GrantType>>,
    /// Whether a client can later ask only for the `scope` that it registered.
    pub scope_is_ceiling: bool,
}

impl Default for RegistrationConfig {
    fn default() -> Self {
        Self {
            dynamic: true,
            cimd: false,
            clients: Vec::new(),
            default_auth_method: AuthMethod::ClientSecretBasic,
            secret: SecretPolicy::default(),
            secret_suffix: String::new(),
            secret_lifetime: None,
            lifetime: None,
            grant_types: None,
            scope_is_ceiling: false,
        }
    }
}

/// Which registered clients get a secret.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SecretPolicy {
    /// Those whose method needs one. A method that is not in `token.auth-methods` is replaced by the first that is.
    #[default]
    AsAsked,
    /// All, and the reply names `default-auth-method`, whatever was asked for.
    Always,
    /// All, and the reply names no method. Any advertised way of sending the secret works.
    Unannounced,
}

/// The members of a registration request that the issuer acts on.
#[derive(Deserialize)]
struct Application {
    redirect_uris: Option<Vec<String>>,
    grant_types: Option<Vec<Value>>,
    token_endpoint_auth_method: Option<Value>,
    scope: Option<String>,
    jwks: Option<Value>,
}

/// A client's record is kept, so its size is bounded.
const LARGEST: usize = 16 << 10;

impl World {
    pub(super) fn register(&mut self, request: &Received, now: Instant) -> Result<Draft, Refused> {
        if !request.has_media_type("application/json") || !request.json.is_object() {
            return Err(invalid_metadata("the body must be a JSON object, sent as application/json"));
        }
        if request.json.to_string().len() > LARGEST {
            return Err(invalid_metadata(format!("the metadata is larger than {} KiB", LARGEST >> 10)));
        }
        let asked = Application::deserialize(&request.json).map_err(|error| invalid_metadata(error.to_string()))?;
        let grant_types = self.grant_types_for(&asked)?;
        let redirect_uris = asked.redirect_uris.clone().unwrap_or_default();
        redirect::check_registered(&redirect_uris, grant_types.contains(&GrantType::AuthorizationCode))?;
        let auth_method = self.auth_method_for(&asked)?;

        let (config, issuer) = (&self.config.registration, self.issuer_of(request));
        let (symbol, id) = self.secrets.mint(SecretKind::ClientId, issuer);
        let has_secret = auth_method.is_none_or(AuthMethod::uses_secret);
        let secret = has_secret.then(|| self.secrets.mint(SecretKind::ClientSecret, issuer).1 + &config.secret_suffix);
        let secret_expires = now.after_any(config.secret_lifetime);

        let mut reply = request.json.clone();
        reply["client_id"] = json!(id);
        reply["client_id_issued_at"] = json!(now.seconds());
        reply["client_secret"] = json!(secret);
        let expires_at = config.secret_lifetime.map_or(0, |_| secret_expires.seconds());
        reply["client_secret_expires_at"] = json!(has_secret.then_some(expires_at));
        reply["token_endpoint_auth_method"] = json!(auth_method);
        reply["grant_types"] = json!(grant_types);
        reply["redirect_uris"] = json!(redirect_uris);
        drop_nulls(&mut reply);

        let client = Client {
            id,
            secret,
            secret_expires,
            auth_method,
            redirect_uris: Some(redirect_uris),
            grant_types,
            ceiling: config.scope_is_ceiling.then(|| asked.scope.unwrap_or_default()),
            jwks: asked.jwks,
            forgotten: now.after_any(config.lifetime),
        };
        self.ledger.clients.insert(symbol.serial, client);
        Ok(Draft::json(201, reply))
    }

    fn grant_types_for(&self, asked: &Application) -> Result<Vec<GrantType>, Refused> {
        let offered = self.config.registration.grant_types.as_ref().unwrap_or(&self.config.token.grant_types);
        let wanted = asked.grant_types.clone().unwrap_or_else(|| vec![json!(GrantType::AuthorizationCode)]);
        let given: Vec<_> = offered.iter().copied().filter(|offered| wanted.contains(&json!(offered))).collect();
        if given.is_empty() { Err(invalid_metadata("none of these grant_types is offered")) } else { Ok(given) }
    }

    fn auth_method_for(&self, asked: &Application) -> Result<Option<AuthMethod>, Refused> {
        let (config, offered) = (&self.config.registration, &self.config.token.auth_methods);
        let wanted = match (config.secret, &asked.token_endpoint_auth_method) {
            (SecretPolicy::Unannounced, _) => return Ok(None),
            (SecretPolicy::Always, _) | (_, None) => Some(config.default_auth_method),
            (_, Some(name)) => AuthMethod::deserialize(name).ok(),
        };
        let method = wanted.filter(|method| offered.contains(method)).or(offered.first().copied());
        match method.unwrap_or(AuthMethod::None) {
            method @ AuthMethod::PrivateKeyJwt if asked.jwks.is_none() => {
                Err(invalid_metadata(format!("{} needs jwks; a jwks_uri is never fetched", wire_name(method))))
            }
            method => Ok(Some(method)),
        }
    }
}

fn invalid_metadata(description: impl Into<String>) -> Refused {
    Refused::new(Refusal::Malformed, "invalid_client_metadata", description)
}
