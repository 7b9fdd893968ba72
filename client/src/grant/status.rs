//! A server's state as its files show it. Nothing is sent.

use std::fmt;

use serde::Serialize;

use super::{Account, backoff, login};
use crate::error::{Error, LoginReason, Result};
use crate::store::{Grant, Record};
use crate::{Auth, Flow};

/// One row of `mcp-grant list`. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The server's name.
    pub name: String,
    /// Its URL, without the query.
    pub url: Option<String>,
    /// How it stands.
    pub state: State,
    /// When the access token ends, in Unix seconds.
    pub expires_at: Option<i64>,
    /// The issuer that the grant is pinned to.
    pub issuer: Option<String>,
    /// The scopes that were granted.
    pub scope: Option<String>,
    /// What is wrong and what to do, if anything is.
    pub problem: Option<String>,
}

impl Status {
    pub(crate) fn broken(name: String, error: &Error) -> Self {
        let (state, problem) = match error.kind() {
            crate::ErrorKind::Disabled => (State::Disabled, None),
            _ => (State::Broken, Some(error.to_string())),
        };
        Self { name, url: None, state, expires_at: None, issuer: None, scope: None, problem }
    }
}

/// How a server stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum State {
    /// Its access token has not expired.
    Ready,
    /// The next call gets a new token by itself.
    Renewable,
    /// A person has to log in.
    NeedsLogin,
    /// It is called without OAuth: with a static header, or with nothing.
    Static,
    /// It is switched off.
    Disabled,
    /// Its entry or one of its files cannot be read.
    Broken,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

pub(crate) async fn status(account: &Account) -> Status {
    login::sweep_detached(account).await;
    let (settings, redactor) = (&account.settings, account.http.redactor());
    let record = if settings.uses_oauth() { account.store.read().await } else { Ok(Record::default()) };
    let state = match settings.enabled {
        true => record.as_ref().map_err(Error::clone).and_then(|record| state(account, record)),
        false => Ok(State::Disabled),
    };
    let grant = record.as_ref().ok().and_then(|record| record.grant().ok()?);
    Status {
        name: account.name.to_string(),
        url: Some(redactor.place(&settings.url)),
        state: state
            .clone()
            .unwrap_or_else(|error| if error.needs_login() { State::NeedsLogin } else { State::Broken }),
        expires_at: grant.and_then(|grant| grant.access().expires_at()).map(|end| end as i64),
        issuer: grant.and_then(|grant| grant.pin().authority()).map(|pinned| redactor.excerpt(&pinned.issuer)),
        scope: grant.and_then(|grant| grant.scope().parameter()).map(|scope| redactor.excerpt(&scope)),
        problem: state.err().map(|error| redactor.error(error).to_string()),
    }
}

pub(crate) async fn lacks_refresh_token(account: &Account) -> bool {
    let is_finite = |grant: &Grant| grant.refresh_fingerprint().is_none() && grant.access().expires_at().is_some();
    account.settings.uses_oauth()
        && account.settings.oauth.flow != Flow::ClientCredentials
        && account.store.read().await.is_ok_and(|record| record.grant().ok().flatten().is_some_and(is_finite))
}

fn state(account: &Account, record: &Record) -> Result<State> {
    let settings = &account.settings;
    let is_machine = settings.uses_oauth() && settings.oauth.flow == Flow::ClientCredentials;
    let grant = match record.grant()? {
        Some(grant) => grant,
        None if is_machine => return Ok(State::Renewable),
        None if settings.auth == Auth::OAuth => return Err(account.logged_out()),
        None => return Ok(State::Static),
    };
    account.require_url(grant.url())?;
    let is_dead = grant.refusal.as_ref().is_some_and(|refusal| refusal.dead);
    let (reason, why) = match backoff::bar(account, grant) {
        Some((_, error)) if is_dead => return Err(error),
        _ if grant.is_set_aside() => (LoginReason::IssuerChanged, "its issuer changed"),
        _ if !grant.access().is_expired(account.now()) => return Ok(State::Ready),
        _ if is_machine => return Ok(State::Renewable),
        _ if grant.refresh_fingerprint().is_none() => (LoginReason::Expired, "its token has expired"),
        _ if record.pinned_client(None).is_some() || settings.oauth.client_id.is_some() => return Ok(State::Renewable),
        _ => (LoginReason::ClientMissing, "the file with its client id is missing"),
    };
    Err(account.login_needed(reason, why))
}
