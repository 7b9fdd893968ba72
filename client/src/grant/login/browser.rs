//! The authorization code flow, in two halves that may run in different processes.

use serde::{Deserialize, Serialize};
use url::Url;

use super::OFFLINE_ACCESS;
use crate::Secret;
use crate::clock::now;
use crate::error::{ErrorKind, Result, error};
use crate::grant::Authorizer;
use crate::grant::to_the_end;
use crate::net::is_secure;
use crate::oauth::{Discovered, Expected, Scopes, Stray};
use crate::secret::unguessable;
use crate::store::Login;

/// A login that waits for the user's browser. It holds the PKCE verifier, and is used up by finishing it.
#[derive(Debug, Serialize, Deserialize)]
pub struct PendingLogin {
    authorization_url: String,
    expires_at: f64,
    verifier: Secret,
    expected: Expected,
    login: Login,
}

impl PendingLogin {
    /// Where to send the user's browser.
    pub fn authorization_url(&self) -> &str {
        &self.authorization_url
    }

    /// The `state` that its callback will carry.
    pub fn state(&self) -> &str {
        &self.expected.state
    }

    /// Whether it is too late to finish.
    pub fn is_expired(&self) -> bool {
        now() >= self.expires_at
    }

    /// Whether a callback is the answer to this login. Ask before [`Server::finish_login`](crate::Server::finish_login), so that a stray request
    /// or a bad paste does not end the login.
    pub fn accepts(&self, callback: &str) -> Result<(), Stray> {
        self.expected.recognise(callback).map(drop)
    }
}

impl Authorizer {
    pub(crate) async fn begin_login(&self, redirect_uri: &str) -> Result<PendingLogin> {
        if !Url::parse(redirect_uri).is_ok_and(|uri| is_secure(&uri) && uri.fragment().is_none()) {
            return Err(error!(
                Config,
                "the redirect URI {redirect_uri} must be https or on loopback, with no fragment"
            ));
        }
        self.sweep_detached_login();
        let (found, challenge) = self.discover().await?;
        let endpoint = self.authorization_endpoint(&found)?;
        let login = self.prepare(found, challenge.as_ref(), Some(redirect_uri)).await?;

        let verifier = Secret::new(unguessable());
        let expected = Expected {
            redirect_uri: redirect_uri.to_owned(),
            state: unguessable(),
            issuer: login.metadata.issuer.clone(),
            promises_iss: login.metadata.authorization_response_iss_parameter_supported,
        };
        let (code_challenge, scope) = (verifier.fingerprint(), login.binding.requested_scope.parameter());
        let own = [
            ("response_type", Some("code")),
            ("client_id", Some(login.client.client_id.as_str())),
            ("redirect_uri", Some(redirect_uri)),
            ("state", Some(expected.state.as_str())),
            ("code_challenge", Some(code_challenge.as_str())),
            ("code_challenge_method", Some("S256")),
            ("resource", self.resource_of(&login.binding)),
            ("scope", scope.as_deref()),
            ("prompt", self.must_ask_consent(&login, &endpoint).then_some("consent")),
        ];
        let oauth = &self.settings().oauth;
        Ok(PendingLogin {
            authorization_url: with_parameters(endpoint, &own, &oauth.authorize_params).into(),
            expires_at: now() + oauth.timeout.as_secs_f64().max(SHORTEST_LIFE_SECONDS),
            verifier,
            expected,
            login,
        })
    }

    pub(crate) async fn finish_login(&self, pending: PendingLogin, callback: &str) -> Result<()> {
        if pending.is_expired() {
            return Err(error!(Refused, "this login was begun too long ago; begin it again"));
        }
        let PendingLogin { verifier, expected, login, .. } = pending;
        if login.binding.url != self.settings().url.as_str() {
            return Err(error!(Config, "the URL of {} has changed since this login began", self.name()));
        }
        let response = expected.recognise(callback).map_err(|stray| error!(Refused, "{stray}"))?;
        expected.check_issuer(&response)?;
        match response.error.as_deref() {
            Some("access_denied") => self.store().note(|notes| notes.doubted_client = None),
            // Or one scope that the server wants and the issuer refuses would spoil every later login.
            Some("invalid_scope") => self.store().note(|notes| notes.wanted_scope = Default::default()),
            _ => {}
        }
        let (server, code) = (self.clone(), response.into_code()?);
        to_the_end(async move {
            let fields = [
                ("grant_type", Some("authorization_code")),
                ("code", Some(server.http().redactor().reveal(&code))),
                ("code_verifier", Some(server.http().redactor().reveal(&verifier))),
                ("redirect_uri", Some(expected.redirect_uri.as_str())),
                ("resource", server.resource_of(&login.binding)),
            ];
            // Never repeated: a second use of a code may revoke what the first one got.
            let reply = server.caller(&login.metadata, &login.client).request_token("the code exchange", &fields).await;
            let is_doubted = server.store().login_notes().doubted_client.as_ref() == Some(&login.client.client_id);
            let issued = reply.issued().map_err(|error| match error.kind() {
                ErrorKind::Refused if is_doubted => error!(Refused, "{error}; another try registers a new client"),
                ErrorKind::Refused if login.binding.requested_scope.is_empty() => {
                    error!(Refused, "{error}; no scope was asked for, and some issuers need one in `oauth.scope`")
                }
                _ => error,
            });
            server.save_login(&login, &issued?).await
        })
        .await
    }

    pub(crate) fn detach_login(&self, pending: PendingLogin) -> Result<()> {
        self.store().save_pending(&pending)
    }

    pub(crate) async fn finish_detached_login(&self, callback: &str) -> Result<()> {
        let none =
            || error!(Refused, "no login to {} is pending, or it has expired; begin one with --detach", self.name());
        self.sweep_detached_login();
        let pending: PendingLogin = self.store().pending()?.ok_or_else(none)?;
        pending.accepts(callback).map_err(|stray| error!(Refused, "{stray}; the login is still pending"))?;
        // Of two processes with the same paste, only the one that removes the file may use the code.
        match self.store().remove_pending()? {
            true => self.finish_login(pending, callback).await,
            false => Err(none()),
        }
    }

    /// Deletes the verifier of a detached login that has expired.
    pub(crate) fn sweep_detached_login(&self) {
        if self.store().pending::<PendingLogin>().is_ok_and(|pending| pending.is_some_and(|it| it.is_expired())) {
            let _ = self.store().remove_pending();
        }
    }

    /// An OpenID provider may ignore `offline_access` without `prompt=consent` (OpenID Connect Core §11), and then
    /// issues no refresh token, as oidc-provider does. Entra can refuse that prompt. No member of the metadata says
    /// which kind an issuer is, but the former publishes `claim_types_supported` and the latter does not.
    fn must_ask_consent(&self, login: &Login, endpoint: &Url) -> bool {
        let is_chosen = self.settings().oauth.authorize_params.iter().any(|(name, _)| name == "prompt")
            || endpoint.query_pairs().any(|(name, _)| name == "prompt");
        login.binding.requested_scope.covers(&Scopes::parse(OFFLINE_ACCESS))
            && !login.metadata.claim_types_supported.is_empty()
            && !is_chosen
    }

    /// Checks all that can be checked before anything is registered.
    fn authorization_endpoint(&self, found: &Discovered) -> Result<Url> {
        let metadata = &found.metadata;
        let issuer = &metadata.issuer;
        let methods = &metadata.code_challenge_methods_supported;
        // Revision 2025-03-26 demands PKCE without asking anyone to advertise it.
        let is_implied = found.resource.is_none() && methods.is_empty();
        if !(methods.iter().any(|method| method == "S256") || is_implied || self.settings().oauth.assume_pkce) {
            return Err(error!(
                Untrusted,
                "{issuer} does not advertise PKCE with S256; if you know that it checks it, set `oauth.assume_pkce: true`"
            ).advising("oauth.assume_pkce", "true"));
        }
        self.http().vet("token endpoint", &metadata.token_endpoint)?;
        match &metadata.authorization_endpoint {
            Some(endpoint) => self.http().vet("authorization endpoint", endpoint),
            None => Err(error!(Protocol, "{issuer} has no authorization endpoint; see `oauth.flow`")),
        }
    }
}

/// No name appears twice: ours come before the user's, and the user's before those in the endpoint's own query.
fn with_parameters(mut url: Url, own: &[(&str, Option<&str>)], extra: &[(String, String)]) -> Url {
    let mut pairs: Vec<(String, String)> = url.query_pairs().into_owned().collect();
    let extra = extra.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    for (name, value) in extra.chain(own.iter().filter_map(|(name, value)| Some((*name, (*value)?)))) {
        pairs.retain(|(other, _)| other != name);
        pairs.push((name.to_owned(), value.to_owned()));
    }
    url.set_fragment(None);
    url.query_pairs_mut().clear().extend_pairs(pairs);
    url
}

/// A URL that travels through a chat takes longer than one that opens at once.
const SHORTEST_LIFE_SECONDS: f64 = 900.0;
