//! Authorizes one request at a time, and acts on the server's challenge.

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::Response;
use url::Url;

use super::{Attempt, Authorizer};
use crate::error::{Error, LoginReason, Result, error};
use crate::net::Reply;
use crate::oauth::Challenge;
use crate::text::{excerpt, origin};
use crate::{Auth, Secret};

/// Which token a request carries.
#[derive(Clone)]
pub(crate) enum Credential {
    /// The stored one, renewed as needed.
    Stored,
    /// This one or none, whatever the server says to it.
    Fixed(Option<Secret>),
}

impl Authorizer {
    pub(crate) async fn access_token(&self) -> Result<Secret> {
        self.require_enabled()?;
        if !self.settings().uses_oauth() {
            return Err(error!(Config, "{} is not set up for OAuth, so it has no token", self.name()));
        }
        self.access(&mut Attempt::default()).await?.map(|access| access.token).ok_or_else(|| self.logged_out())
    }

    /// The headers that authorize this one request. There are none if no token is to be sent.
    pub(crate) async fn authorize(
        &self,
        credential: &Credential,
        attempt: &mut Attempt,
        method: &Method,
        url: &Url,
    ) -> Result<HeaderMap> {
        self.require_enabled()?;
        if url.origin() != self.settings().url.origin() {
            return Err(error!(Untrusted, "a {method} to {} gets no token of {}", origin(url), self.name()));
        }
        let is_renewable = matches!(credential, Credential::Stored) && self.settings().uses_oauth();
        attempt.sent = if is_renewable { self.access(attempt).await? } else { None };
        attempt.token = match credential {
            Credential::Fixed(token) => token.clone(),
            Credential::Stored => attempt.sent.as_ref().map(|access| access.token.clone()),
        };
        let Some(token) = &attempt.token else {
            let is_required = is_renewable && self.settings().auth == Auth::OAuth;
            return if is_required { Err(self.logged_out()) } else { Ok(HeaderMap::new()) };
        };
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.http().redactor().reveal(token)))
            .map_err(|_| error!(Protocol, "the access token does not fit in a header"))?;
        value.set_sensitive(true);
        Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
    }

    /// Acts on a reply that [challenges](Attempt::is_challenged_by) the request. Unless this fails, the next request
    /// of the attempt gets another token.
    pub(crate) async fn take_challenge(
        &self,
        credential: &Credential,
        attempt: &mut Attempt,
        reply: &Reply,
    ) -> Result<()> {
        let challenge = Challenge::of(&reply.headers);
        match attempt.sent.clone() {
            Some(sent) if challenge.wants_more_scope() => {
                self.scope_needed(&challenge, Some(&sent)).map_or(Ok(()), Err)
            }
            Some(sent) => {
                attempt.refuse(sent, challenge, reply.complaint());
                Ok(())
            }
            None => {
                let lines = reply.headers.get_all(WWW_AUTHENTICATE).iter().cloned().collect();
                Err(self.unauthorized(credential, &reply.complaint()).with_challenge(lines))
            }
        }
    }

    /// The stored access token, live or not. It changes with each login, refresh and logout of any process.
    pub(crate) fn stored_access(&self) -> Option<crate::store::Access> {
        self.store().summary().ok().flatten().map(|summary| summary.access)
    }

    pub(crate) fn logged_out(&self) -> Error {
        self.login_needed(LoginReason::LoggedOut, "no token is stored")
    }

    /// A refresh cannot widen a grant, so the scopes are noted for the next login. Nothing is returned if a login
    /// has replaced the token meanwhile.
    fn scope_needed(&self, challenge: &Challenge, sent: Option<&crate::store::Access>) -> Option<Error> {
        let summary = self.store().summary().ok().flatten();
        if summary.as_ref().is_some_and(|summary| Some(&summary.access) != sent) {
            return None;
        }
        let scope = excerpt(&challenge.scope.to_string());
        let requested = summary.and_then(|summary| summary.binding).map(|binding| binding.requested_scope);
        if requested.is_some_and(|requested| requested.covers(&challenge.scope)) {
            let name = self.name();
            return Some(error!(Refused, "{name} wants the scope {scope:?}, which the last login already asked for"));
        }
        self.store().note(|notes| notes.wanted_scope = notes.wanted_scope.union(&challenge.scope));
        Some(self.login_needed(LoginReason::MoreScope, format_args!("this request takes the scope {scope:?}")))
    }

    /// A 401 that no refresh can answer.
    fn unauthorized(&self, credential: &Credential, complaint: &str) -> Error {
        let name = self.name();
        match credential {
            _ if !self.settings().uses_oauth() => {
                error!(Refused, "{name} answered {complaint}; check its `headers`, or set `auth: oauth`")
            }
            Credential::Fixed(Some(_)) => {
                self.login_needed(LoginReason::TokenRefused, format_args!("it answered the token with {complaint}"))
            }
            _ => self.logged_out(),
        }
    }
}

impl Attempt {
    /// Whether this answer to the latest request is a 401, or a 403 that names the scope which the token lacks.
    pub(crate) fn is_challenged_by(&self, response: &Response) -> bool {
        match response.status() {
            StatusCode::UNAUTHORIZED => true,
            StatusCode::FORBIDDEN => self.sent.is_some() && Challenge::of(response.headers()).wants_more_scope(),
            _ => false,
        }
    }
}
