//! A server's state as its files show it. Nothing is sent.

use std::fmt;

use serde::Serialize;

use super::Authorizer;
use crate::error::{Error, LoginReason, Result};
use crate::store::Summary;
use crate::text::excerpt;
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

impl Authorizer {
    pub(crate) fn status(&self) -> Status {
        self.sweep_detached_login();
        let settings = self.settings();
        let summary = if settings.uses_oauth() { self.store().summary() } else { Ok(None) };
        let state = match &summary {
            _ if !settings.enabled => Ok(State::Disabled),
            Err(error) => Err(error.clone()),
            Ok(Some(summary)) => self.state_of(summary),
            Ok(None) if settings.uses_oauth() && settings.oauth.flow == Flow::ClientCredentials => Ok(State::Renewable),
            Ok(None) if settings.auth == Auth::OAuth => Err(self.logged_out()),
            Ok(None) => Ok(State::Static),
        };
        let summary = summary.ok().flatten();
        let summary = summary.as_ref();
        Status {
            name: self.name().to_owned(),
            url: Some(self.http().redactor().place(&settings.url)),
            state: state
                .clone()
                .unwrap_or_else(|error| if error.needs_login() { State::NeedsLogin } else { State::Broken }),
            expires_at: summary.and_then(|summary| summary.access.expires_at()).map(|end| end as i64),
            issuer: summary.and_then(|summary| summary.pin.authority()).map(|pinned| excerpt(&pinned.issuer)),
            scope: summary.and_then(|summary| summary.granted_scope.parameter()).map(|scope| excerpt(&scope)),
            problem: state.err().map(|error| self.http().redactor().error(error).to_string()),
        }
    }

    pub(crate) fn lacks_refresh_token(&self) -> bool {
        let is_finite = |summary: Summary| !summary.is_refreshable && summary.access.expires_at().is_some();
        self.settings().uses_oauth()
            && self.settings().oauth.flow != Flow::ClientCredentials
            && self.store().summary().ok().flatten().is_some_and(is_finite)
    }

    fn state_of(&self, summary: &Summary) -> Result<State> {
        self.require_url(summary.binding.as_ref().map(|binding| binding.url.as_str()))?;
        let oauth = &self.settings().oauth;
        let (reason, why) = match &summary.refusal {
            Some(refusal) if self.is_final(refusal) => (LoginReason::RefreshDead, refusal.reason.as_str()),
            _ if summary.is_set_aside => (LoginReason::IssuerChanged, "its issuer changed"),
            _ if !summary.access.is_expired() => return Ok(State::Ready),
            _ if oauth.flow == Flow::ClientCredentials => return Ok(State::Renewable),
            _ if !summary.is_refreshable => (LoginReason::Expired, "its token has expired"),
            _ if summary.has_client || oauth.client_id.is_some() => return Ok(State::Renewable),
            _ => (LoginReason::ClientMissing, "the file with its client id is missing"),
        };
        Err(self.login_needed(reason, why))
    }
}
