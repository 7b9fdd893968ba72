//! The authorization code flow, in two halves that may run in different processes.

use serde::{Deserialize, Serialize};
use url::Url;

use super::prepare::OFFLINE_ACCESS;
use super::redeem::Code;
use super::{Redeemed, Redemption, discover};
use crate::Secret;
use crate::clock;
use crate::error::{ErrorKind, Result, error};
use crate::grant::Account;
use crate::grant::job;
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
    #[serde(default)]
    reuses_client: bool,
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

    /// Whether its client was registered by an earlier login. An issuer that has forgotten the client shows the user
    /// an error and never calls back; the next login then registers a new one.
    pub fn reuses_client(&self) -> bool {
        self.reuses_client
    }

    /// Whether it is too late to finish.
    pub fn is_expired(&self) -> bool {
        clock::now() >= self.expires_at
    }

    /// Whether a callback is the answer to this login. Ask before [`Server::finish_login`](crate::Server::finish_login), so that a stray request
    /// or a bad paste does not end the login.
    pub fn accepts(&self, callback: &str) -> Result<(), Stray> {
        self.is_approved_by(callback).map(drop)
    }

    pub(super) fn is_approved_by(&self, callback: &str) -> Result<bool, Stray> {
        self.expected.recognise(callback).map(|response| self.expected.is_approval(&response))
    }
}

pub(crate) async fn begin(account: &Account, redirect_uri: &str) -> Result<PendingLogin> {
    if !Url::parse(redirect_uri).is_ok_and(|uri| is_secure(&uri) && uri.fragment().is_none()) {
        return Err(error!(Config, "the redirect URI {redirect_uri} must be https or on loopback, with no fragment"));
    }
    sweep_detached(account).await;
    let preparation = discover(account).await?;
    let endpoint = authorization_endpoint(account, &preparation.found)?;
    let (login, reuses_client) = preparation.for_person(Some(redirect_uri)).await?;

    let verifier = Secret::new(unguessable());
    let expected = Expected {
        redirect_uri: redirect_uri.to_owned(),
        state: unguessable(),
        issuer: login.metadata.issuer.clone(),
        promises_iss: login.metadata.authorization_response_iss_parameter_supported,
    };
    let (code_challenge, scope) = (verifier.fingerprint(), login.binding.requested_scope.parameter());
    let resource = account.resource(Some(&login.binding));
    if resource.as_ref().is_some_and(|resource| account.http.redactor().redact(resource) != *resource) {
        tracing::warn!("the authorization URL holds the key in this server's URL, so show it to nobody");
    }
    let own = [
        ("response_type", Some("code")),
        ("client_id", Some(login.client.client_id.as_str())),
        ("redirect_uri", Some(redirect_uri)),
        ("state", Some(expected.state.as_str())),
        ("code_challenge", Some(code_challenge.as_str())),
        ("code_challenge_method", Some("S256")),
        ("resource", resource.as_deref()),
        ("scope", scope.as_deref()),
        ("prompt", must_ask_consent(account, &login, &endpoint).then_some("consent")),
    ];
    let oauth = &account.settings.oauth;
    Ok(PendingLogin {
        authorization_url: with_parameters(endpoint, &own, &oauth.authorize_params).into(),
        expires_at: account.now() + oauth.timeout.as_secs_f64().max(SHORTEST_LIFE_SECONDS),
        verifier,
        expected,
        login,
        reuses_client,
    })
}

pub(crate) async fn finish(account: &Account, pending: PendingLogin, callback: &str) -> Result<()> {
    if account.now() >= pending.expires_at {
        return Err(error!(Refused, "this login was begun too long ago; begin it again"));
    }
    let PendingLogin { verifier, expected, login, reuses_client, .. } = pending;
    if login.binding.url != account.settings.url.as_str() {
        return Err(error!(Config, "the URL of {} has changed since this login began", account.name));
    }
    let response = expected.recognise(callback).map_err(|stray| error!(Refused, "{stray}"))?;
    expected.check_issuer(&response)?;
    match response.error.as_deref() {
        Some("access_denied") => account.note(|notes| notes.doubted_client = None).await,
        // Or one scope that the server wants and the issuer refuses would spoil every later login.
        Some("invalid_scope") => account.note(|notes| notes.wanted_scope = Default::default()).await,
        _ => {}
    }
    let has_no_scope = login.binding.requested_scope.is_empty();
    let code = Code::Authorization { code: response.into_code()?, verifier, redirect_uri: expected.redirect_uri };
    match job::redeem(account, Redemption { login, code }).await? {
        Redeemed::Saved(access) => {
            account.remember(&access);
            Ok(())
        }
        Redeemed::NotIssued(reply) => reply.issued().map(drop).map_err(|error| match error.kind() {
            ErrorKind::Refused if reuses_client => error!(Refused, "{error}; another try registers a new client"),
            ErrorKind::Refused if has_no_scope => {
                error!(Refused, "{error}; no scope was asked for, and some issuers need one in `oauth.scope`")
            }
            _ => error,
        }),
    }
}

pub(crate) async fn detach(account: &Account, pending: PendingLogin) -> Result<()> {
    account.store.save_pending(&serde_json::to_value(pending).expect("it has only string keys")).await
}

pub(crate) async fn finish_detached(account: &Account, callback: &str) -> Result<()> {
    let none =
        || error!(Refused, "no login to {} is pending, or it has expired; begin one with --detach", account.name);
    sweep_detached(account).await;
    let pending: PendingLogin = detached(account).await?.ok_or_else(none)?;
    pending.accepts(callback).map_err(|stray| error!(Refused, "{stray}; the login is still pending"))?;
    // Of two processes with the same paste, only the one that removes the file may use the code.
    match account.store.remove_pending().await? {
        true => finish(account, pending, callback).await,
        false => Err(none()),
    }
}

/// Deletes the verifier of a detached login that has expired.
pub(crate) async fn sweep_detached(account: &Account) {
    if detached(account).await.is_ok_and(|pending| pending.is_some_and(|it| account.now() >= it.expires_at)) {
        let _ = account.store.remove_pending().await;
    }
}

async fn detached(account: &Account) -> Result<Option<PendingLogin>> {
    let pending = account.store.pending().await?.map(serde_json::from_value).transpose();
    pending.map_err(|_| error!(Store, "the pending login to {} is damaged; begin it again", account.name))
}

/// An OpenID provider may ignore `offline_access` without `prompt=consent` (OpenID Connect Core §11), and then
/// issues no refresh token, as oidc-provider does. Entra can refuse that prompt. No member of the metadata says
/// which kind an issuer is, but the former publishes `claim_types_supported` and the latter does not.
fn must_ask_consent(account: &Account, login: &Login, endpoint: &Url) -> bool {
    let is_chosen = account.settings.oauth.authorize_params.iter().any(|(name, _)| name == "prompt")
        || endpoint.query_pairs().any(|(name, _)| name == "prompt");
    login.binding.requested_scope.covers(&Scopes::parse(OFFLINE_ACCESS))
        && !login.metadata.claim_types_supported.is_empty()
        && !is_chosen
}

/// Checks all that can be checked before anything is registered.
fn authorization_endpoint(account: &Account, found: &Discovered) -> Result<Url> {
    let metadata = &found.metadata;
    let issuer = &metadata.issuer;
    let methods = &metadata.code_challenge_methods_supported;
    // Revision 2025-03-26 demands PKCE without asking anyone to advertise it.
    let is_implied = found.resource.is_none() && methods.is_empty();
    if !(methods.iter().any(|method| method == "S256") || is_implied || account.settings.oauth.assume_pkce) {
        return Err(error!(
            Untrusted,
            "{issuer} does not advertise PKCE with S256; if you know that it checks it, set `oauth.assume_pkce: true`"
        )
        .advising("oauth.assume_pkce", "true"));
    }
    account.http.vet("token endpoint", &metadata.token_endpoint)?;
    match &metadata.authorization_endpoint {
        Some(endpoint) => account.http.vet("authorization endpoint", endpoint),
        None => Err(error!(Protocol, "{issuer} has no authorization endpoint; see `oauth.flow`")),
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
