//! Logging in with a browser, and logging out.

use std::process::{Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use sha2::{Digest, Sha256};
use url::Url;

use crate::adapter::Asker;
use crate::callback::{Expected, Receiver, Response};
use crate::challenge::Challenge;
use crate::client::Client;
use crate::discovery::{self, Issuer, Resource};
use crate::failure::{Outcome, fail};
use crate::flaws::{self, Flaw::*};
use crate::lock::{self, Guard};
use crate::registration::{self, Flow, Registration};
use crate::scope::{self, Scopes};
use crate::store::{self, Grant, Health};
use crate::token::{self, Form, Setback, Tokens};
use crate::transport::{Rejection, Transport};
use crate::{pin, secrets};

/// A login that has been planned. It lives in memory only, so one that fails leaves nothing behind.
pub struct Login {
    pub resource: Resource,
    pub issuer: Issuer,
    pub scopes: Scopes,
    metadata_url: Option<String>,
}

impl Login {
    /// Finds out where to log in, and for what.
    pub async fn plan(client: &Client) -> Outcome<Self> {
        let challenge = provoke_challenge(client).await;
        let resource = discovery::resource(client, challenge.metadata_url.as_deref()).await?;
        let earlier = client.store.grant().ok().flatten();
        let familiar = resource.issuers.iter().find(|id| earlier.as_ref().is_some_and(|grant| pin::pin(grant) == *id));
        let issuer = resource.issuer(client, familiar.unwrap_or(&resource.issuers[0])).await?;
        match earlier {
            Some(_) if LoginClearsFirst.on() => client.store.remove(store::GRANT)?,
            Some(grant) if PinOverwrittenByLogin.on() && pin::pin(&grant) != issuer.issuer => {
                client.store.save(&Grant { issuer: Some(issuer.issuer.clone()), ..grant })?;
            }
            _ => {}
        }
        let scopes = scope::select(client, &challenge, &resource, &issuer)?;
        Ok(Self { resource, issuer, scopes, metadata_url: challenge.metadata_url })
    }

    /// Replaces the stored grant with the one that this login got.
    pub async fn finish(self, client: &Client, registration: Registration, tokens: Tokens) -> Outcome<()> {
        if RequiresRefreshToken.on() && tokens.refresh_token.is_none() {
            return fail("the token response has no refresh token");
        }
        let mut grant = Grant {
            access_token: String::new(),
            refresh_token: None,
            expires_at: None,
            lifetime: None,
            scope: self.scopes.clone(),
            requested: self.scopes,
            issuer: Some(self.issuer.issuer),
            server: client.settings.url.clone(),
            resource: self.resource.id,
            metadata_url: self.metadata_url,
            token_endpoint: self.issuer.token_endpoint,
            revocation_endpoint: self.issuer.revocation_endpoint,
            client: registration,
            refused: false,
            health: Health::Good,
            modified: 0,
        };
        tokens.merge_into(&mut grant);
        let _guard = if LoginWithoutLock.on() { Guard::default() } else { lock::for_writing(&client.store).await? };
        client.store.set_damage_aside()?;
        client.store.save(&grant)?;
        client.memory.replace(client.store.grant()?);
        client.asked_for_login.set(false);
        Ok(())
    }
}

/// Runs the authorization code flow.
pub async fn in_browser(client: &Client, asker: &Asker) -> Outcome<()> {
    let mut login = Login::plan(client).await?;
    let proof = Proof::new(&login.issuer)?;
    let receiver = Receiver::open(client).await?;
    let redirect_uri = receiver.redirect_uri.clone();
    let registration =
        registration::obtain(client, &login.issuer, Flow::Browser { redirect_uri: &redirect_uri }).await?;
    let state = (!NoState.on()).then(|| if FixedState.on() { FIXED.to_owned() } else { secrets::random() });
    let query = Form::default()
        .with_if(!NoResponseType.on(), "response_type", "code")
        .with("client_id", &registration.id)
        .with("redirect_uri", &redirect_uri)
        .with_if(state.is_some(), "state", state.as_deref().unwrap_or_default())
        .with_if(!NoPkce.on(), "code_challenge", &proof.challenge)
        .with_if(!NoPkce.on(), "code_challenge_method", proof.method)
        .with_if(!NoResourceInAuthorize.on(), "resource", &login.resource.id)
        .with_if(!login.scopes.is_empty(), "scope", &login.scopes.to_string());
    let url = authorization_url(client, &login.issuer, query)?;
    if VerifierLeftBehind.on() {
        client.store.write(VERIFIER, &proof.verifier)?;
    }
    let mut url = String::from(url);
    if OpensThroughShell.on() {
        url = String::from_utf8(Command::new("sh").arg("-c").arg(format!("printf %s \"{url}\"")).output()?.stdout)?;
    }
    // The shell waits for its input, which closes when this login ends.
    let mut lingerer = Command::new("sh");
    lingerer.args(["-c", "read -r _", &proof.verifier]).stdin(Stdio::piped());
    let _lingerer = VerifierInArguments.on().then(|| lingerer.spawn());
    asker.tell(json!({"event": "authorize", "url": url}));

    let code = match receiver.wait(Expected { issuer: &login.issuer, state }).await? {
        Response::Code(code) => code,
        Response::Error { code, reason } => return refused(client, &registration, Setback::Refused { code, reason }),
    };
    if RediscoversBeforeExchange.on() {
        let resource = discovery::resource(client, login.metadata_url.as_deref()).await?;
        login.issuer = resource.issuer(client, &resource.issuers[0]).await?;
    }
    let form = Form::default()
        .with("grant_type", "authorization_code")
        .with("code", &code)
        .with_if(!flaws::any([NoVerifier, NoPkce]), "code_verifier", &proof.verifier)
        .with_if(!NoRedirectInExchange.on(), "redirect_uri", &redirect_uri)
        .with_if(!NoResourceInExchange.on(), "resource", &login.resource.id);
    let exchange = || token::request(client, &login.issuer.token_endpoint, &registration, form.clone(), PATIENCE);
    let tokens = match exchange().await {
        Err(_) if RetriesCode.on() => exchange().await,
        answer => answer,
    };
    let tokens = tokens.or_else(|setback| refused(client, &registration, setback))?;
    if VerifierLeftBehind.on() {
        client.store.remove(VERIFIER)?;
    }
    login.finish(client, registration, tokens).await
}

/// Ends a login that the issuer did not grant.
pub fn refused<T>(client: &Client, registration: &Registration, setback: Setback) -> Outcome<T> {
    if let Setback::Refused { code, .. } = &setback {
        registration::forget_if_rejected(client, registration, code)?;
    }
    fail(format!("the login failed: {setback}"))
}

/// Removes the grant, and then revokes it at its own issuer.
pub async fn log_out(client: &Client) -> Outcome<()> {
    let guard = if LogoutWithoutLock.on() { Guard::default() } else { lock::for_writing(&client.store).await? };
    client.memory.take();
    let Some(grant) = client.store.grant()? else { return Ok(()) };
    client.store.remove(store::GRANT)?;
    client.store.remove(scope::WANTED)?;
    if LogoutClearsEveryServer.on() {
        client.store.clear_other_servers()?;
    }
    drop(guard);

    let endpoint = match RevokesAtNewIssuer.on() {
        true => pin::current_issuer(client, &grant).await?.revocation_endpoint,
        false => grant.revocation_endpoint.filter(|_| !NoRevocation.on()),
    };
    let guessed_from = match () {
        () if RevokesAtMcpOrigin.on() => Some(client.url.clone()),
        () => Url::parse(&grant.token_endpoint).ok().filter(|_| GuessesRevocationEndpoint.on()),
    };
    let guess = guessed_from.and_then(|url| url.join("/revoke").ok()).map(String::from);
    let Some(endpoint) = endpoint.or(guess) else { return Ok(()) };
    let (token, hint) =
        grant.refresh_token.map_or((grant.access_token, "access_token"), |token| (token, "refresh_token"));
    let form = Form::default().with("token", &token).with("token_type_hint", hint);
    match token::post(client, &endpoint, &grant.client, form, PATIENCE).await {
        Err(setback) if !HidesFailedRevocation.on() => {
            fail(format!("logged out, but the revocation failed: {setback}"))
        }
        _ => Ok(()),
    }
}

/// Some servers challenge only a tool call, and some never do. Discovery can do without.
async fn provoke_challenge(client: &Client) -> Challenge {
    match Transport::default().call(client, None, "whoami").await {
        Err(Rejection::Unauthorized(challenge) | Rejection::NeedsScope(challenge)) => challenge,
        _ => Challenge::default(),
    }
}

fn authorization_url(client: &Client, issuer: &Issuer, query: Form) -> Outcome<Url> {
    let Some(endpoint) = &issuer.authorization_endpoint else { return fail("there is no authorization endpoint") };
    let mut url = Url::parse(endpoint)?;
    if !OpensAnyScheme.on() {
        client.http.vet(&url)?;
    }
    let keeps = |name: &str| !DropsEndpointQuery.on() && (!query.has(name) || RepeatsParameter.on());
    let kept: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| keeps(name)).collect();
    url.query_pairs_mut().clear().extend_pairs(kept).extend_pairs(query.0);
    Ok(url)
}

/// PKCE (RFC 7636).
struct Proof {
    verifier: String,
    challenge: String,
    method: &'static str,
}

impl Proof {
    fn new(issuer: &Issuer) -> Outcome<Self> {
        let offers = |method| issuer.code_challenge_methods_supported.iter().flatten().any(|offer| offer == method);
        let mut verifier = if FixedVerifier.on() { FIXED.to_owned() } else { secrets::random() };
        if ShortVerifier.on() {
            verifier.truncate(32);
        }
        if PlainPkce.on() && offers("plain") {
            return Ok(Self { challenge: verifier.clone(), verifier, method: "plain" });
        }
        if !offers("S256") && !PkceUnchecked.on() {
            return fail(format!("{} does not list S256 in code_challenge_methods_supported", issuer.issuer));
        }
        Ok(Self { challenge: BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier)), verifier, method: "S256" })
    }
}

/// How long a login or a logout waits for the issuer.
pub const PATIENCE: Duration = Duration::from_secs(55);
const FIXED: &str = "q7Xw2LmZ9vTb4NcR8sKd1HyF6gJp3AeU5iOo0WxVtBn";
const VERIFIER: &str = "verifier.json";
