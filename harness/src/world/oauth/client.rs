//! The clients that an issuer knows: pre-registered, registered dynamically, or named by a metadata document's URL.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::AuthMethod;
use crate::history::{Issuer, Refusal, SecretKind};
use crate::world::World;
use crate::world::draft::Refused;
use crate::world::ledger::Instant;

/// A client that issuer A knows from the start. One whose id is an https URL stands for that URL's metadata document.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct ClientConfig {
    /// Its `client_id`.
    pub id: String,
    /// Its secret, if its method needs one.
    pub secret: String,
    /// How it must authenticate. If left out, with its secret, by any method in `token.auth-methods`.
    pub auth_method: Option<AuthMethod>,
    /// Its redirect URIs. With none, any loopback URI passes.
    pub redirect_uris: Vec<String>,
    /// The JWK set that verifies its `private_key_jwt` assertions.
    pub jwks: Option<Value>,
}

impl Default for ClientConfig {
    fn default() -> Self {
        let (id, secret) = ("lab-client-id".to_owned(), "lab-client-secret".to_owned());
        Self { id, secret, auth_method: None, redirect_uris: Vec::new(), jwks: None }
    }
}

/// What a user would copy from a vendor's console into a client's configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Credentials {
    /// The `client_id`.
    pub id: String,
    /// The secret, if the client has one.
    pub secret: Option<String>,
}

/// A way to get a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GrantType {
    /// The code flow.
    AuthorizationCode,
    /// A refresh.
    RefreshToken,
    /// A client acting for itself.
    ClientCredentials,
    /// The device flow.
    #[serde(rename = "urn:ietf:params:oauth:grant-type:device_code")]
    DeviceCode,
}

impl GrantType {
    pub(super) const ALL: [Self; 4] =
        [Self::AuthorizationCode, Self::RefreshToken, Self::ClientCredentials, Self::DeviceCode];
}

#[derive(Clone)]
pub(in crate::world) struct Client {
    pub id: String,
    pub secret: Option<String>,
    pub secret_expires: Instant,
    /// None admits either way of sending the secret.
    pub auth_method: Option<AuthMethod>,
    /// None admits any loopback URI.
    pub redirect_uris: Option<Vec<String>>,
    pub grant_types: Vec<GrantType>,
    /// The scopes that it may ask for, if they are limited.
    pub ceiling: Option<String>,
    pub jwks: Option<Value>,
    pub forgotten: Instant,
}

impl Client {
    pub(super) fn public(id: &str) -> Self {
        Self {
            id: id.to_owned(),
            secret: None,
            secret_expires: Instant::NEVER,
            auth_method: Some(AuthMethod::None),
            redirect_uris: None,
            grant_types: GrantType::ALL.to_vec(),
            ceiling: None,
            jwks: None,
            forgotten: Instant::NEVER,
        }
    }

    pub(super) fn check_grant_type(&self, grant_type: GrantType) -> Result<(), Refused> {
        if self.grant_types.contains(&grant_type) {
            return Ok(());
        }
        let description = format!("the client is not registered for {}", wire_name(grant_type));
        Err(Refused::new(Refusal::GrantType, "unauthorized_client", description))
    }
}

impl World {
    /// The first pre-registered client, if there is one.
    pub fn pre_registered(&self) -> Option<Credentials> {
        let client = self.ledger.pre_registered.iter().find(|client| !is_document_url(&client.id))?;
        Some(Credentials { id: client.id.clone(), secret: client.secret.clone() })
    }

    pub(in crate::world) fn enrol_pre_registered(&mut self) {
        self.ledger.pre_registered.clear();
        for config in &self.config.registration.clients {
            let has_secret = config.auth_method.map_or(!is_document_url(&config.id), AuthMethod::uses_secret);
            // A document's URL is good at any issuer, so it is nobody's secret.
            if !is_document_url(&config.id) {
                self.secrets.learn_literal(&config.id, SecretKind::ClientId, Issuer::A);
            }
            if has_secret {
                self.secrets.learn_literal(&config.secret, SecretKind::ClientSecret, Issuer::A);
            }
            self.ledger.pre_registered.push(Client {
                secret: has_secret.then(|| config.secret.clone()),
                auth_method: config.auth_method.or((!has_secret).then_some(AuthMethod::None)),
                redirect_uris: Some(config.redirect_uris.clone()).filter(|uris| !uris.is_empty()),
                jwks: config.jwks.clone(),
                ..Client::public(&config.id)
            });
        }
    }

    pub(super) fn client(&self, issuer: Issuer, id: &str, now: Instant) -> Result<Client, Refused> {
        let listed = || self.ledger.pre_registered.iter().find(|client| client.id == id).cloned();
        let client = match self.secrets.open(SecretKind::ClientId, id) {
            Some(claims) => {
                self.ledger.clients.get(&claims.secret.serial).filter(|_| claims.secret.issuer == issuer).cloned()
            }
            // The document is never fetched: a world makes no request of its own.
            None if is_document_url(id) => {
                self.config.registration.cimd.then(|| listed().unwrap_or(Client::public(id)))
            }
            None => listed().filter(|_| issuer == Issuer::A),
        };
        let unknown = || Refused::new(Refusal::UnknownClient, "invalid_client", "this issuer has no such client");
        client.filter(|client| now < client.forgotten).ok_or_else(unknown)
    }
}

/// The name of a unit variant as it goes on the wire.
pub(super) fn wire_name(variant: impl Serialize) -> String {
    crate::world::draft::plain(&serde_json::json!(variant))
}

fn is_document_url(id: &str) -> bool {
    id.starts_with("https://") && Url::parse(id).is_ok_and(|url| url.path() != "/" && url.fragment().is_none())
}
