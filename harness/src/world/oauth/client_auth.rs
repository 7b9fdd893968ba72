//! Client authentication (RFC 6749 §2.3, RFC 7523).

use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{DecodingKey, Validation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Client;
use super::client::wire_name;
use crate::history::Refusal;
use crate::world::draft::Refused;
use crate::world::ledger::Instant;
use crate::world::received::decode_form;
use crate::world::{Received, World};

/// How a client proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuthMethod {
    /// It does not: a public client.
    None,
    /// Its secret, in the `Authorization` header.
    ClientSecretBasic,
    /// Its secret, in the form.
    ClientSecretPost,
    /// A JWT signed with its key.
    PrivateKeyJwt,
}

impl AuthMethod {
    pub(super) fn uses_secret(self) -> bool {
        matches!(self, Self::ClientSecretBasic | Self::ClientSecretPost)
    }
}

/// Whether `client_id` may be in the form beside Basic credentials.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BodyClientId {
    /// It may.
    #[default]
    Optional,
    /// It must.
    Required,
    /// It counts as a second method.
    Rejected,
}

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

impl World {
    /// The client that sent a form.
    pub(super) fn authenticate(&mut self, request: &Received, now: Instant) -> Result<Client, Refused> {
        let (method, id, proof) = self.presented(request)?;
        let client = self.client(self.issuer_of(request), &id, now).map_err(|refused| refused.status(401))?;
        let accepted = match client.auth_method {
            Some(registered) => method == registered,
            None => method.uses_secret() && self.config.token.auth_methods.contains(&method),
        };
        if !accepted {
            let expected = client.auth_method.map_or("its secret, by an advertised method".to_owned(), wire_name);
            return Err(failed(format!("the client used {}, but must use {expected}", wire_name(method))));
        }
        if method.uses_secret() && client.secret.as_ref() != Some(&proof) {
            return Err(failed("the client secret is wrong"));
        }
        if method.uses_secret() && now >= client.secret_expires {
            return Err(failed("the client secret has expired"));
        }
        if method == AuthMethod::PrivateKeyJwt {
            self.check_assertion(request, &client, &proof, now)?;
        }
        Ok(client)
    }

    /// The method that a request uses, whom it names, and its secret or assertion.
    fn presented(&self, request: &Received) -> Result<(AuthMethod, String, String), Refused> {
        let named = request.param("client_id");
        let id = || named.map(str::to_owned).ok_or_else(|| failed("client_id is missing"));
        match (request.credentials("Basic"), request.param("client_secret"), request.param("client_assertion")) {
            (None, None, None) => Ok((AuthMethod::None, id()?, String::new())),
            (None, Some(secret), None) => Ok((AuthMethod::ClientSecretPost, id()?, secret.to_owned())),
            (Some(_), None, None) => {
                let pair = request.basic().unwrap_or_default();
                let (id, secret) = pair.split_once(':').ok_or_else(|| failed("the Basic credentials are malformed"))?;
                let (id, secret) = (form_decode(id), form_decode(secret));
                match (self.config.token.body_client_id, named) {
                    (BodyClientId::Required, None) => Err(failed("client_id is missing from the form")),
                    (BodyClientId::Rejected, Some(_)) => Err(failed("the client used more than one method")),
                    (_, Some(named)) if named != id => Err(failed("client_id differs from the Basic credentials")),
                    _ => Ok((AuthMethod::ClientSecretBasic, id, secret)),
                }
            }
            (None, None, Some(assertion)) => {
                if request.param("client_assertion_type") != Some(JWT_BEARER) {
                    return Err(failed(format!("client_assertion_type must be {JWT_BEARER}")));
                }
                // The subject only says whose key to check the assertion with.
                let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(assertion).unwrap_or_default();
                let subject = claims["sub"].as_str().map(str::to_owned);
                Ok((AuthMethod::PrivateKeyJwt, id().or_else(|missing| subject.ok_or(missing))?, assertion.to_owned()))
            }
            _ => Err(Refused::new(Refusal::ClientAuth, "invalid_request", "the client used more than one method")),
        }
    }

    fn check_assertion(&mut self, request: &Received, client: &Client, jwt: &str, now: Instant) -> Result<(), Refused> {
        let header = jsonwebtoken::decode_header(jwt).map_err(|_| failed("the assertion is not a JWT"))?;
        let home = request.route.home;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["iss", "sub", "aud", "exp"]);
        validation.set_issuer(&[&client.id]);
        validation.set_audience(&[self.layout.claimed_id(home), &self.layout.token_url(home, &self.config)]);
        // The library would read the system's clock.
        (validation.sub, validation.validate_exp) = (Some(client.id.clone()), false);

        let keys = client.jwks.clone().and_then(|jwks| serde_json::from_value::<JwkSet>(jwks).ok());
        let mut verdict = Err("the client has no usable key".to_owned());
        for key in keys.iter().flat_map(|set| &set.keys).filter_map(|jwk| DecodingKey::from_jwk(jwk).ok()) {
            verdict =
                verdict.or_else(|_| jsonwebtoken::decode::<Value>(jwt, &key, &validation).map_err(|e| e.to_string()));
        }
        let claims = verdict.map_err(|error| failed(format!("the assertion is not valid: {error}")))?.claims;
        if claims["exp"].as_f64().is_none_or(|expiry| expiry <= now.seconds() as f64) {
            return Err(failed("the assertion has expired"));
        }
        match claims["jti"].as_str() {
            Some(jti) if !self.ledger.assertions.insert(format!("{} {jti}", client.id), ()) => {
                Err(failed("the assertion has been used before"))
            }
            _ => Ok(()),
        }
    }
}

fn failed(description: impl Into<String>) -> Refused {
    Refused::new(Refusal::ClientAuth, "invalid_client", description).status(401)
}

/// RFC 6749 §2.3.1.
fn form_decode(half: &str) -> String {
    decode_form(format!("={half}").as_bytes()).get("").unwrap_or_default().to_owned()
}
