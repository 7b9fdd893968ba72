//! Sends a request with the current token, and acts on the server's challenge.

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::Response;

use super::{Attempt, Server};
use crate::error::{Error, LoginReason, Result, error};
use crate::net::{self, Reply};
use crate::oauth::Challenge;
use crate::text::{excerpt, place};
use crate::{Auth, Secret};

/// Which token a request carries.
#[derive(Clone)]
pub(crate) enum Credential {
    /// The stored one, renewed as needed.
    Stored,
    /// This one or none, whatever the server says to it.
    Fixed(Option<Secret>),
}

impl Server {
    /// Sends one request to the MCP endpoint with the configured headers and a live token.
    ///
    /// On a 401 it refreshes through the fence and repeats the request. A 401 that no refresh cures, and a 403 for
    /// lack of scope, become [`LoginNeeded`](crate::ErrorKind::LoginNeeded); every other status is returned as it
    /// is. Redirects are followed within the server's origin only. There is no timeout, and it is safe to drop the
    /// future at any point: a refresh that has begun still finishes and is saved.
    pub async fn send(&self, method: Method, headers: HeaderMap, body: Bytes) -> Result<Response> {
        self.send_as(&Credential::Stored, &mut Attempt::default(), method, &headers, body).await
    }

    /// A live access token, refreshed through the fence if it is due.
    pub async fn access_token(&self) -> Result<Secret> {
        self.require_enabled()?;
        if !self.settings().uses_oauth() {
            return Err(error!(Config, "{} is not set up for OAuth, so it has no token", self.name()));
        }
        self.access(&mut Attempt::default()).await?.map(|access| access.token).ok_or_else(|| self.logged_out())
    }

    pub(crate) async fn send_as(
        &self,
        credential: &Credential,
        attempt: &mut Attempt,
        method: Method,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Response> {
        self.require_enabled()?;
        let is_renewable = matches!(credential, Credential::Stored) && self.settings().uses_oauth();
        // Each round is due to a token that a peer or this call has just obtained, so few are ever needed.
        for _ in 0..MOST_ROUNDS {
            let access = if is_renewable { self.access(attempt).await? } else { None };
            attempt.token = match credential {
                Credential::Fixed(token) => token.clone(),
                Credential::Stored => access.as_ref().map(|access| access.token.clone()),
            };
            if is_renewable && access.is_none() && self.settings().auth == Auth::OAuth {
                return Err(self.logged_out());
            }
            let response = self.deliver(&method, headers, &body, attempt.token.as_ref()).await?;
            let status = response.status();
            if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(response);
            }
            let challenge = Challenge::of(response.headers());
            if access.is_some() && challenge.wants_more_scope() && !challenge.scope.is_empty() {
                match self.scope_needed(&challenge, access.as_ref()) {
                    Some(error) => return Err(error),
                    None => continue,
                }
            }
            if status == StatusCode::FORBIDDEN {
                return Ok(response);
            }
            match access {
                Some(access) => attempt.refuse(access, challenge, complaint(response).await),
                None => {
                    return Err(self.unauthorized(credential, &complaint(response).await).with_challenge(challenge));
                }
            }
        }
        Err(error!(Unavailable, "{} refused {MOST_ROUNDS} tokens in a row as others kept renewing them", self.name()))
    }

    pub(crate) fn logged_out(&self) -> Error {
        self.login_needed(LoginReason::LoggedOut, "no token is stored")
    }

    async fn deliver(
        &self,
        method: &Method,
        own: &HeaderMap,
        body: &Bytes,
        token: Option<&Secret>,
    ) -> Result<Response> {
        self.0.breaker.admit(token)?;
        let headers = self.headers(own, token)?;
        let mut url = self.settings().url.clone();
        for _ in 0..=net::MOST_REDIRECTS {
            let request = self.http().request(method.clone(), &url)?.headers(headers.clone());
            let request = if body.is_empty() { request } else { request.body(body.clone()) };
            let response = net::send(request, &url).await;
            let is_failure = |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
            // Many healthy servers fail the optional GET and DELETE.
            if method == Method::POST {
                self.0.breaker.record(response.as_ref().map_or(true, |response| is_failure(response.status())));
            }
            let response = response?;
            match net::repeat_at(response.status(), response.headers(), &url) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(error!(Protocol, "{} redirects more than {} times", place(&self.settings().url), net::MOST_REDIRECTS))
    }

    fn headers(&self, own: &HeaderMap, token: Option<&Secret>) -> Result<HeaderMap> {
        let mut headers = self.settings().headers.clone();
        if self.settings().uses_oauth() {
            headers.remove(AUTHORIZATION);
        }
        for (name, value) in &headers {
            if ["auth", "key", "token", "secret", "cookie"].iter().any(|word| name.as_str().contains(word)) {
                // Marks the credential, without its scheme, as one to cut out of whatever the server says back.
                Secret::new(String::from_utf8_lossy(value.as_bytes()).rsplit(' ').next().unwrap_or_default()).expose();
            }
        }
        headers.extend(own.clone());
        if let Some(token) = token {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose()))
                .map_err(|_| error!(Protocol, "the access token does not fit in a header"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(headers)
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

/// A 401 is clear enough without its body, so a slow one is not waited for.
async fn complaint(response: Response) -> String {
    match tokio::time::timeout(std::time::Duration::from_secs(1), Reply::read(response)).await {
        Ok(Ok(reply)) => reply.complaint(),
        _ => "HTTP 401".to_owned(),
    }
}

const MOST_ROUNDS: usize = 16;
