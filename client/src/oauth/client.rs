//! A registered client, and how it proves who it is.

use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use http::header::AUTHORIZATION;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::form_urlencoded;

use super::{Metadata, Scopes, lenient};
use crate::error::{Result, error};
use crate::net::{Http, Lost, Reply};
use crate::secret::unguessable;
use crate::{AuthMethod, OAuthSettings, Secret};

/// A registration response (RFC 7591 §3.2.1), which is also the format of `<name>.client.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Client {
    #[serde(deserialize_with = "lenient::required_text")]
    pub(crate) client_id: String,
    #[serde(default, deserialize_with = "lenient::secret")]
    pub(crate) client_secret: Option<Secret>,
    #[serde(default, deserialize_with = "lenient::whole")]
    pub(crate) client_secret_expires_at: Option<u64>,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(crate) token_endpoint_auth_method: Option<String>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(crate) redirect_uris: Vec<String>,
    #[serde(default, deserialize_with = "lenient::list")]
    pub(crate) grant_types: Vec<String>,
    #[serde(default)]
    pub(crate) scope: Scopes,
    #[serde(default, deserialize_with = "lenient::text")]
    pub(crate) client_name: Option<String>,
    /// The entry of `authorization_servers` that registered it. A client that the user configured has none.
    #[serde(default, deserialize_with = "lenient::text")]
    pub(crate) issuer: Option<String>,
}

impl Client {
    /// The pre-registered client, if the user gave one. Where nothing says how it authenticates, it keeps to the way
    /// that worked when it was `stored`.
    pub(crate) fn configured(settings: &OAuthSettings, metadata: &Metadata, stored: Option<&Self>) -> Option<Self> {
        let mut client = Self {
            client_id: settings.client_id.clone()?,
            client_secret: settings.client_secret.clone(),
            ..Self::default()
        };
        let is_unstated = metadata.token_endpoint_auth_methods_supported.is_empty() && settings.private_key.is_none();
        let stored = stored.filter(|stored| is_unstated && stored.client_id == client.client_id);
        let proven = stored.and_then(|stored| stored.token_endpoint_auth_method.clone());
        client.token_endpoint_auth_method = proven.filter(|method| method.starts_with("client_secret_"));
        client.token_endpoint_auth_method = Some(client.auth_method(settings, metadata).name().to_owned());
        Some(client)
    }

    pub(crate) fn has_expired(&self, now: f64) -> bool {
        self.client_secret_expires_at.is_some_and(|end| end != 0 && end as f64 <= now)
    }

    pub(super) fn auth_method(&self, settings: &OAuthSettings, metadata: &Metadata) -> AuthMethod {
        let registered = self.token_endpoint_auth_method.as_deref().and_then(AuthMethod::named);
        let is_configured = settings.client_id.as_ref() == Some(&self.client_id);
        let by_name = settings.token_endpoint_auth_method.filter(|_| is_configured).or(registered);
        match (by_name, &self.client_secret) {
            (None, _) if settings.private_key.is_some() => AuthMethod::PrivateKeyJwt,
            (Some(method @ (AuthMethod::PrivateKeyJwt | AuthMethod::None)), _) | (Some(method), Some(_)) => method,
            (None, Some(_)) => settings.token_endpoint_auth_method.unwrap_or(AuthMethod::for_a_secret(metadata)),
            (_, None) => AuthMethod::None,
        }
    }
}

impl AuthMethod {
    /// The form is preferred, since servers disagree on whether Basic credentials come with a `client_id`. Metadata
    /// that lists no method means Basic (RFC 8414 §2).
    pub(super) fn for_a_secret(metadata: &Metadata) -> Self {
        let has_basic =
            Self::ClientSecretBasic.is_listed(metadata) || metadata.token_endpoint_auth_methods_supported.is_empty();
        match has_basic && !Self::ClientSecretPost.is_listed(metadata) {
            true => Self::ClientSecretBasic,
            false => Self::ClientSecretPost,
        }
    }

    pub(super) fn is_listed(self, metadata: &Metadata) -> bool {
        metadata.token_endpoint_auth_methods_supported.iter().any(|listed| listed == self.name())
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::ClientSecretPost => "client_secret_post",
            Self::ClientSecretBasic => "client_secret_basic",
            Self::PrivateKeyJwt => "private_key_jwt",
        }
    }

    fn named(name: &str) -> Option<Self> {
        let all = [Self::None, Self::ClientSecretPost, Self::ClientSecretBasic, Self::PrivateKeyJwt];
        all.into_iter().find(|method| method.name() == name)
    }
}

/// A client talking to its own issuer.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) http: &'a Http,
    pub(crate) settings: &'a OAuthSettings,
    pub(crate) client: &'a Client,
    pub(crate) now: f64,
}

impl Caller<'_> {
    /// Posts the fields that have a value, with the client's credentials. It follows no redirect.
    pub(crate) async fn post(
        self,
        issuer: &Metadata,
        endpoint: &str,
        fields: &[(&str, Option<&str>)],
        patience: Duration,
    ) -> Result<Reply, Lost> {
        let url = self.http.vet("endpoint", endpoint)?;
        let mut request = self.http.oauth_request(Method::POST, &url)?;
        let mut form: Vec<_> = fields.iter().filter_map(|(name, value)| Some((*name, (*value)?))).collect();
        let reveal = |secret| self.http.redactor().reveal(secret);
        let (id, secret) = (self.client.client_id.as_str(), self.client.client_secret.as_ref().map(reveal));
        let method = self.client.auth_method(self.settings, issuer);
        if method != AuthMethod::ClientSecretBasic || self.settings.basic_with_client_id {
            form.push(("client_id", id));
        }
        let assertion;
        match (method, secret) {
            (AuthMethod::ClientSecretPost, Some(secret)) => form.push(("client_secret", secret)),
            (AuthMethod::ClientSecretBasic, Some(secret)) => {
                // RFC 6749 §2.3.1: each half is form-encoded first.
                let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                let credentials = Secret::new(BASE64_STANDARD.encode(format!("{}:{}", encode(id), encode(secret))));
                request = request.header(AUTHORIZATION, format!("Basic {}", self.http.redactor().reveal(&credentials)));
            }
            (AuthMethod::PrivateKeyJwt, _) => {
                assertion = self.assertion(issuer)?;
                form.push(("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"));
                form.push(("client_assertion", reveal(&assertion)));
            }
            _ => {}
        }
        self.http.exchange(request.form(&form), &url, patience).await
    }

    /// The audience is the issuer unless the user says otherwise, not an endpoint that its metadata could point anywhere.
    fn assertion(self, issuer: &Metadata) -> Result<Secret> {
        let unusable = || error!(Config, "`oauth.private_key` must be a PEM key that fits `oauth.signing_algorithm`");
        let pem = self.settings.private_key.as_ref().ok_or_else(unusable)?.expose().as_bytes();
        let (key, usual) = (EncodingKey::from_ec_pem(pem).map(|key| (key, Algorithm::ES256)))
            .or_else(|_| EncodingKey::from_rsa_pem(pem).map(|key| (key, Algorithm::RS256)))
            .or_else(|_| EncodingKey::from_ed_pem(pem).map(|key| (key, Algorithm::EdDSA)))
            .map_err(|_| unusable())?;
        let algorithm = self.settings.signing_algorithm.as_deref().map_or(Ok(usual), Algorithm::from_str);
        let (id, issued) = (&self.client.client_id, self.now as u64);
        let audience = self.settings.assertion_audience.as_ref().unwrap_or(&issuer.issuer);
        let claims = json!({
            "iss": id, "sub": id, "aud": audience, "jti": unguessable(), "iat": issued, "exp": issued + 300,
        });
        let header = |algorithm| Header { kid: self.settings.key_id.clone(), ..Header::new(algorithm) };
        let signed = algorithm.and_then(|algorithm| jsonwebtoken::encode(&header(algorithm), &claims, &key));
        signed.map(Secret::new).map_err(|_| unusable())
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_URL_SAFE_NO_PAD;
    use serde_json::Value;

    use super::*;
    use crate::Settings;

    #[test]
    fn an_assertion_is_for_the_issuer_unless_the_settings_name_an_audience_and_a_key() {
        let http = Http::new(Settings::new("https://mcp.test").unwrap().into());
        let private_key =
            Some(Secret::new(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap().serialize_pem()));
        let usual = OAuthSettings { private_key, ..Default::default() };
        let named = OAuthSettings { key_id: Some("k".into()), assertion_audience: Some("a".into()), ..usual.clone() };
        for (settings, expected) in [(usual, json!([null, "https://as.test"])), (named, json!(["k", "a"]))] {
            let caller = Caller { http: &http, settings: &settings, client: &Client::default(), now: 0.0 };
            let assertion = caller.assertion(&Metadata::assumed_at("https://as.test")).unwrap();
            let parse = |part| serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap();
            let parts: Vec<Value> = assertion.expose().split('.').take(2).map(parse).collect();
            assert_eq!(json!([parts[0]["kid"], parts[1]["aud"]]), expected);
        }
    }
}
