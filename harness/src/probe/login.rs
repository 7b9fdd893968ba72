//! Registers and logs in, giving way wherever the server shows that it wants something else.

use base64::prelude::*;
use http::Method;
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

use super::browser::{Browser, Landing};
use super::discovery::Server;
use super::grants::Grant;
use super::wire::Outgoing;
use super::{MOST_LOGINS, Probe, ProbeError, User, text};
use crate::measure::Exchange;
use crate::world::AuthMethod;

#[derive(Clone)]
pub(super) struct Client {
    pub id: String,
    secret: Option<String>,
    method: AuthMethod,
    redirect_uri: Url,
    /// The reply to its registration, if the probe made one.
    registration: Option<Exchange>,
}

/// What the probe sends, as far as servers differ in what they want.
#[derive(Clone)]
pub(super) struct Terms {
    pub scopes: Vec<String>,
    pub resource_at_login: bool,
    pub resource_at_refresh: bool,
    pub scope_at_refresh: bool,
    pub registers_scopes: bool,
    /// Further parameters of the authorization request.
    pub extra: Vec<(&'static str, &'static str)>,
}

/// Why one attempt to log in gave no token.
enum Failure {
    Page(u16),
    Callback(String),
    Exchange(Box<Exchange>),
}

impl Terms {
    pub fn at(server: &Server, scope: Option<String>) -> Self {
        let given = scope.map(|scope| scope.split_whitespace().map(str::to_owned).collect());
        let scopes = given.unwrap_or_else(|| server.scopes.clone());
        Self {
            scopes,
            resource_at_login: true,
            resource_at_refresh: true,
            scope_at_refresh: false,
            registers_scopes: false,
            extra: Vec::new(),
        }
    }

    pub fn scope(&self) -> Option<String> {
        Some(self.scopes.join(" ")).filter(|scope| !scope.is_empty())
    }
}

impl Client {
    /// A form that it has authenticated. A field with no value is left out.
    pub fn form(&self, url: &Url, fields: &[(&str, Option<&str>)]) -> Outgoing {
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let secret = |method| self.secret.as_deref().filter(|_| self.method == method);
        let pair =
            secret(AuthMethod::ClientSecretBasic).map(|secret| format!("{}:{}", encode(&self.id), encode(secret)));
        let own = [
            ("client_id", pair.is_none().then_some(&*self.id)),
            ("client_secret", secret(AuthMethod::ClientSecretPost)),
        ];
        let given = fields.iter().chain(&own).filter_map(|(name, value)| Some((name, (*value)?)));
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let basic = pair.map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair)));
        Outgoing::post(url, "application/x-www-form-urlencoded", body).header("authorization", basic)
    }

    pub fn with_id(&self, id: &str) -> Self {
        Self { id: id.to_owned(), ..self.clone() }
    }
}

impl<U: User> Probe<U> {
    pub(super) fn client(&self) -> &Client {
        self.clients.last().expect("a client comes before any grant")
    }

    /// Gets a client and a grant, with a refresh token if the server can be talked into one.
    pub(super) async fn log_in_first(&mut self, browser: &Browser) -> Result<(), ProbeError> {
        self.enrol(browser.redirect_uri.clone()).await?;
        while let Err(failure) = self.attempt(browser).await? {
            if self.logins == MOST_LOGINS || !self.give_way(&failure).await? {
                return Err(failure.into());
            }
        }
        let plain = self.terms.clone();
        let offline = self.offline_scope().map(|scope| {
            let scopes = [&plain.scopes[..], &[scope.to_owned()]].concat();
            Terms { scopes, extra: vec![("prompt", "consent")], ..plain.clone() }
        });
        for terms in offline.into_iter().chain([Terms { extra: vec![("access_type", "offline")], ..plain }]) {
            if !self.grants.iter().any(Grant::is_alive) && self.logins < MOST_LOGINS {
                self.terms = terms;
                drop(self.attempt(browser).await?);
            }
        }
        Ok(())
    }

    /// Logs in once more, if it may. Returns the grant's place.
    pub(super) async fn log_in_again(&mut self, browser: &Browser) -> Result<Option<usize>, ProbeError> {
        if self.logins == MOST_LOGINS {
            return Ok(None);
        }
        let place = self.attempt(browser).await??;
        Ok(self.grants[place].is_alive().then_some(place))
    }

    /// Whether it is gone, or was never the probe's to delete (RFC 7592).
    pub(super) async fn deregister(&self, client: &Client) -> bool {
        let Some(reply) = &client.registration else { return true };
        let uri = reply.member("registration_client_uri").and_then(|uri| reply.url.join(uri).ok());
        let uri = uri.filter(|uri| uri.origin() == reply.url.origin());
        let Some((uri, token)) = uri.zip(reply.member("registration_access_token")) else { return false };
        let request = Outgoing::new(Method::DELETE, &uri).header("authorization", Some(format!("Bearer {token}")));
        self.wire.send(request).await.is_ok_and(|reply| reply.succeeded())
    }

    /// The scope for a refresh token, if the issuer lists it and the probe does not ask for it yet.
    fn offline_scope(&self) -> Option<&'static str> {
        let has = |scopes: &[String]| scopes.iter().any(|scope| scope == OFFLINE);
        (has(&self.server.issuer_scopes()) && !has(&self.terms.scopes)).then_some(OFFLINE)
    }

    /// Changes one thing that a failure points at. No change is made twice.
    async fn give_way(&mut self, failure: &Failure) -> Result<bool, ProbeError> {
        let error = match failure {
            Failure::Page(status) => {
                let by_name = self.by_name(&self.client().redirect_uri).filter(|_| *status >= 400);
                let Some(redirect_uri) = by_name else { return Ok(false) };
                return self.enrol(redirect_uri).await.map(|()| true);
            }
            Failure::Callback(error) => error,
            Failure::Exchange(reply) => reply.member("error").unwrap_or_default(),
        };
        if error == "invalid_target" && self.terms.resource_at_login {
            (self.terms.resource_at_login, self.terms.resource_at_refresh) = (false, false);
            return Ok(true);
        }
        if matches!(error, "invalid_scope" | "invalid_grant") && self.terms.scopes.is_empty() {
            // Any other scope could let the probe do more than it needs to.
            self.terms.scopes.extend(self.server.issuer_scopes().into_iter().find(|scope| scope == "openid"));
            return Ok(!self.terms.scopes.is_empty());
        }
        if error == "invalid_scope" && !self.terms.registers_scopes && self.setup.client_id.is_none() {
            self.terms.registers_scopes = true;
            return self.enrol(self.client().redirect_uri.clone()).await.map(|()| true);
        }
        Ok(false)
    }

    /// The same URI with `localhost`, unless it has that already or the user chose it.
    fn by_name(&self, uri: &Url) -> Option<Url> {
        let mut named = uri.clone();
        named.set_host(Some("localhost")).ok()?;
        (named != *uri && self.setup.redirect_uri.is_none()).then_some(named)
    }

    async fn enrol(&mut self, redirect_uri: Url) -> Result<(), ProbeError> {
        if let Some(id) = self.setup.client_id.clone() {
            let secret = self.setup.client_secret.clone();
            self.clients.push(Client {
                id,
                secret,
                method: self.server.secret_method(),
                redirect_uri,
                registration: None,
            });
            return Ok(());
        }
        let none = || ProbeError::NoClient("the server has no dynamic registration".to_owned());
        let endpoint = self.server.register.clone().ok_or_else(none)?;
        let by_name = self.by_name(&redirect_uri).map(|uri| (uri, true));
        let mut refusal = String::new();
        for (uri, is_native) in [(redirect_uri.clone(), false), (redirect_uri, true)].into_iter().chain(by_name) {
            let mut metadata = json!({
                "client_name": "grantlab probe",
                "redirect_uris": [uri],
                "grant_types": ["authorization_code", "refresh_token"],
                "response_types": ["code"],
                "token_endpoint_auth_method": AuthMethod::None,
            });
            if is_native {
                metadata["application_type"] = "native".into();
            }
            if self.terms.registers_scopes {
                metadata["scope"] = self
                    .terms
                    .scopes
                    .iter()
                    .map(String::as_str)
                    .chain(self.offline_scope())
                    .collect::<Vec<_>>()
                    .join(" ")
                    .into();
            }
            let reply = self.wire.send(Outgoing::post(&endpoint, "application/json", metadata.to_string())).await?;
            if let Some(id) = text(&reply, "client_id").filter(|_| reply.succeeded()) {
                let method = AuthMethod::deserialize(&reply.members["token_endpoint_auth_method"]);
                let (secret, method) = (text(&reply, "client_secret"), method.unwrap_or(self.server.secret_method()));
                self.clients.push(Client { id, secret, method, redirect_uri: uri, registration: Some(reply) });
                return Ok(());
            }
            refusal = reply.refusal();
            if !matches!(reply.status, 400 | 403 | 422) {
                break;
            }
        }
        Err(ProbeError::NoClient(format!("the server refused to register the probe ({refusal})")))
    }

    async fn attempt(&mut self, browser: &Browser) -> Result<Result<usize, Failure>, ProbeError> {
        let [verifier, state] = [(); 2].map(|()| BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let client = self.client().clone();
        let resource = Some(self.server.resource.as_str()).filter(|_| self.terms.resource_at_login);
        let mut url = self.server.authorize.clone();
        url.query_pairs_mut()
            .clear()
            .extend_pairs(self.server.authorize.query_pairs().filter(|(name, _)| name != "resource"))
            .append_pair("response_type", "code")
            .append_pair("client_id", &client.id)
            .append_pair("redirect_uri", client.redirect_uri.as_str())
            .append_pair("state", &state)
            .append_pair("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier)))
            .append_pair("code_challenge_method", "S256")
            .extend_pairs(self.terms.scope().map(|scope| ("scope", scope)))
            .extend_pairs(resource.map(|resource| ("resource", resource)))
            .extend_pairs(&self.terms.extra);
        let callback = match browser.visit(&self.wire, &self.user, url, &state).await? {
            Landing::Callback(callback) => callback,
            Landing::Page(status) => return Ok(Err(Failure::Page(status))),
        };
        let given = |wanted| callback.query_pairs().find(|(name, _)| name == wanted).map(|(_, it)| it.into_owned());
        let Some(code) = given("code") else { return Ok(Err(Failure::Callback(given("error").unwrap_or_default()))) };

        self.logins += 1;
        let fields = [
            ("grant_type", Some("authorization_code")),
            ("code", Some(&*code)),
            ("code_verifier", Some(&*verifier)),
            ("redirect_uri", Some(client.redirect_uri.as_str())),
            ("resource", resource),
        ];
        // Some servers send JSON only to a client that asks for it.
        let reply = self.wire.send(client.form(&self.server.token, &fields).header("accept", Some("*/*"))).await?;
        let Some(grant) = Grant::opened_by(&reply) else { return Ok(Err(Failure::Exchange(Box::new(reply)))) };
        self.grants.push(grant);
        Ok(Ok(self.grants.len() - 1))
    }
}

const OFFLINE: &str = "offline_access";

impl From<Failure> for ProbeError {
    fn from(failure: Failure) -> Self {
        Self::Login(match failure {
            Failure::Page(status @ 400..) => format!("it ended on a page with the status {status}"),
            Failure::Page(_) => {
                "it stopped at a page that wants an answer; leave out --follow, and use a browser".to_owned()
            }
            Failure::Callback(error) => format!("the callback says `{}`", error.chars().take(64).collect::<String>()),
            Failure::Exchange(reply) => format!("the code exchange got {}", reply.refusal()),
        })
    }
}
