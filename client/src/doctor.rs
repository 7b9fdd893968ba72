//! Finds out why a server does not work, one step at a time.

use std::fmt;

use serde::Serialize;

use crate::error::{Error, ErrorKind, LoginReason, Result};
use crate::grant::{self, Account, Credential, login};
use crate::mcp::{self, Endpoint};
use crate::oauth::{Challenge, same_but_for_slashes};
use crate::store::Grant;
use crate::text::{excerpt, printable};
use crate::{Flow, Secret};

/// What [`Server::diagnose`](crate::Server::diagnose) found. It holds no secret.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The steps that were taken, in order.
    pub steps: Vec<Step>,
    /// The conclusion.
    pub verdict: Verdict,
    /// What to do about it.
    pub next: String,
}

/// One step of a diagnosis.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// `discovery`, `issuer`, `stored token`, `refresh`, `new token`, or `call` for a server without OAuth.
    pub name: &'static str,
    /// Whether it went well.
    pub ok: bool,
    /// What was seen.
    pub detail: String,
}

/// The conclusion of a diagnosis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Verdict {
    /// The stored token, or the static header, works.
    TokenOk,
    /// The stored token had ended, and a refresh gave one that works.
    RefreshFixed,
    /// The issuer refreshes, but the server refuses even the new token.
    SessionRevoked,
    /// The issuer no longer accepts the refresh token.
    RefreshDead,
    /// The server names another issuer than the one that made the grant.
    IssuerChanged,
    /// No token is stored.
    NotLoggedIn,
    /// The token has ended, and there is no refresh token.
    TokenExpired,
    /// The tokens were granted for another URL.
    UrlChanged,
    /// The client file is missing, so nothing can be refreshed.
    ClientMissing,
    /// The server wants a scope that the grant lacks.
    ScopeMissing,
    /// A firewall or a login wall answers in the server's place.
    Blocked,
    /// A server is unreachable or failing.
    Unreachable,
    /// A stored file is damaged, or the store cannot be locked or written.
    StoreFault,
    /// The server is disabled, or a setting is wrong.
    ConfigFault,
    /// A server refuses the request, or breaks the protocol.
    ServerFault,
}

impl Verdict {
    /// Whether the server works now.
    pub fn is_healthy(self) -> bool {
        matches!(self, Self::TokenOk | Self::RefreshFixed)
    }

    /// Whether a new login is the cure.
    pub fn needs_login(self) -> bool {
        use Verdict::*;
        matches!(
            self,
            SessionRevoked
                | RefreshDead
                | IssuerChanged
                | NotLoggedIn
                | TokenExpired
                | UrlChanged
                | ClientMissing
                | ScopeMissing
        )
    }

    fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::LoginNeeded(LoginReason::LoggedOut) => Self::NotLoggedIn,
            ErrorKind::LoginNeeded(LoginReason::Expired) => Self::TokenExpired,
            ErrorKind::LoginNeeded(LoginReason::RefreshDead) => Self::RefreshDead,
            ErrorKind::LoginNeeded(LoginReason::TokenRefused) => Self::SessionRevoked,
            ErrorKind::LoginNeeded(LoginReason::IssuerChanged) => Self::IssuerChanged,
            ErrorKind::LoginNeeded(LoginReason::UrlChanged) => Self::UrlChanged,
            ErrorKind::LoginNeeded(LoginReason::ClientMissing) => Self::ClientMissing,
            ErrorKind::LoginNeeded(LoginReason::MoreScope) => Self::ScopeMissing,
            ErrorKind::Config | ErrorKind::Disabled => Self::ConfigFault,
            ErrorKind::Store => Self::StoreFault,
            ErrorKind::Unavailable => Self::Unreachable,
            ErrorKind::Blocked => Self::Blocked,
            ErrorKind::Untrusted | ErrorKind::Refused | ErrorKind::Protocol => Self::ServerFault,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub(crate) async fn diagnose(endpoint: &Endpoint) -> Diagnosis {
    let account = endpoint.authorizer().account();
    let mut diagnoser = Diagnoser { endpoint, account, steps: Vec::new() };
    let verdict = diagnoser.run().await.unwrap_or_else(|error| Verdict::of(&error));
    Diagnosis { steps: diagnoser.steps, verdict, next: next_action(account, verdict).await }
}

async fn next_action(account: &Account, verdict: Verdict) -> String {
    let keeps_dying = account.store.read().await.is_ok_and(|record| record.losses.len() >= 2);
    let login = format!("Run: {}", (account.command)("login"));
    match verdict {
        Verdict::TokenOk => "Nothing.".to_owned(),
        Verdict::RefreshFixed => "Nothing: the new token is saved.".to_owned(),
        Verdict::RefreshDead if !keeps_dying => login,
        Verdict::RefreshDead | Verdict::SessionRevoked => format!(
            "{login} (if this keeps happening and the vendor offers an API key, \
                 put that in `headers` as `Authorization` and remove `auth: oauth`)"
        ),
        Verdict::IssuerChanged => format!("Make sure that the new issuer is the vendor's. {login}"),
        verdict if verdict.needs_login() => login,
        Verdict::Blocked => "Set `oauth.user_agent`, or ask the operator to let this client in.".to_owned(),
        Verdict::Unreachable => "Check the network and the URL, and try later. Your login is untouched.".to_owned(),
        _ => "Put right what the failed step names.".to_owned(),
    }
}

struct Diagnoser<'a> {
    endpoint: &'a Endpoint,
    account: &'a Account,
    steps: Vec<Step>,
}

impl Diagnoser<'_> {
    async fn run(&mut self) -> Result<Verdict> {
        let (account, authorizer) = (self.account, self.endpoint.authorizer());
        if !account.settings.uses_oauth() || !account.settings.enabled {
            return self.call("call", None).await.map(|()| Verdict::TokenOk);
        }
        let discovered = login::discover(account).await;
        let shown = discovered.as_ref().map(|it| format!("the issuer is {}", excerpt(&it.found.authority.issuer)));
        // A stored login works without discovery, so the diagnosis goes on.
        let discovery = self.record("discovery", shown.map_err(Error::clone));

        let Some(grant) = self.grant().await.or_else(|error| self.fail("stored token", error))? else {
            discovery?;
            if account.settings.oauth.flow != Flow::ClientCredentials {
                return self.fail("stored token", account.logged_out());
            }
            return self.try_new_token(authorizer.access_token().await).await;
        };
        account.require_url(grant.url()).or_else(|error| self.fail("stored token", error))?;
        let (listed, challenge) = match discovered {
            Ok(preparation) => {
                let (found, challenge) = (preparation.found, preparation.challenge);
                let listed = found.resource.map(|resource| resource.authorization_servers);
                (listed.or(Some(vec![found.authority.listed_as])), challenge)
            }
            // A new issuer whose own metadata is missing or false is still a new issuer.
            Err(_) => {
                let pointer = grant.pin().binding().and_then(|binding| binding.resource_metadata.as_deref());
                let resource = account.discovery().resource(pointer).await.ok().flatten();
                (resource.map(|resource| resource.authorization_servers), None)
            }
        };
        let issuer = listed.map_or(Ok(()), |listed| self.compare_issuer(&grant, &listed));

        let stored = match grant.access().is_expired(account.now()) {
            true => self.fail("stored token", account.login_needed(LoginReason::TokenRefused, "it has expired")),
            false => self.call("stored token", Some(grant.access().token.clone())).await,
        };
        issuer?;
        match stored {
            Ok(()) => Ok(Verdict::TokenOk),
            Err(error) if error.kind() == ErrorKind::LoginNeeded(LoginReason::TokenRefused) => {
                let challenge = Challenge::behind(&error).or(challenge);
                self.try_new_token(authorizer.insist_on_refresh(grant.access().clone(), challenge).await).await
            }
            Err(error) => Err(error),
        }
    }

    /// One that another program left is pinned first, as by a call: only then is it known how its issuer is listed.
    async fn grant(&self) -> Result<Option<Grant>> {
        let read = async || self.account.store.read().await?.grant().map(Option::<&Grant>::cloned);
        if read().await?.is_some_and(|grant| grant.url().is_none()) {
            grant::pin(self.account).await;
        }
        read().await
    }

    fn compare_issuer(&mut self, grant: &Grant, listed: &[String]) -> Result<()> {
        let outcome = match grant.pin().authority().map(|pinned| pinned.listed_as) {
            None => Ok("none is on record for the grant".to_owned()),
            Some(pinned) if listed.iter().any(|entry| same_but_for_slashes(entry, &pinned)) => {
                Ok(format!("the grant is from {pinned}, which the server still names"))
            }
            Some(pinned) => Err(self.account.login_needed(
                LoginReason::IssuerChanged,
                format_args!("the grant is from {pinned}, but the server names {}", excerpt(&listed.join(", "))),
            )),
        };
        self.record("issuer", outcome)
    }

    async fn try_new_token(&mut self, token: Result<Secret>) -> Result<Verdict> {
        self.record(
            "refresh",
            token.as_ref().map(|_| "got a new token, and saved it".to_owned()).map_err(Error::clone),
        )?;
        self.call("new token", token.ok()).await.map(|()| Verdict::RefreshFixed)
    }

    async fn call(&mut self, name: &'static str, token: Option<Secret>) -> Result<()> {
        let health = mcp::check(self.endpoint, Credential::Fixed(token)).await;
        self.record(name, health.map(|health| format!("accepted by {}", health.server)))
    }

    fn record(&mut self, name: &'static str, outcome: Result<String>) -> Result<()> {
        let detail = outcome.as_ref().map_or_else(|error| error.cause().to_owned(), |detail| printable(detail));
        self.steps.push(Step { name, ok: outcome.is_ok(), detail: self.endpoint.redactor().redact(&detail) });
        outcome.map(drop)
    }

    fn fail<T>(&mut self, name: &'static str, error: Error) -> Result<T> {
        self.record(name, Err(error.clone())).and(Err(error))
    }
}
