//! HTTP requests to a server's MCP endpoint.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode};
use reqwest::Response;
use tokio::time::{sleep, timeout};
use url::Url;

use super::breaker::Breaker;
use super::{Message, RefusalKind, Turn};
use crate::config::Settings;
use crate::error::{Result, error};
use crate::grant::{Attempt, Authorizer, Credential};
use crate::net::{self, Reply};
use crate::redact::Redactor;
use crate::secret::Secret;
use crate::text::origin;

/// Clones share their connections.
#[derive(Clone)]
pub(crate) struct Endpoint {
    authorizer: Authorizer,
    breaker: Arc<Breaker>,
}

impl Endpoint {
    pub(crate) fn new(authorizer: Authorizer) -> Self {
        Self { authorizer, breaker: Arc::default() }
    }

    pub(crate) fn authorizer(&self) -> &Authorizer {
        &self.authorizer
    }

    pub(crate) fn name(&self) -> &str {
        self.authorizer.name()
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.authorizer.settings()
    }

    pub(crate) fn redactor(&self) -> &Redactor {
        self.authorizer.http().redactor()
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.breaker, &other.breaker)
    }

    /// Sends a request, and sends it again if the server challenges it and another token is to be had.
    pub(crate) async fn send(
        &self,
        credential: &Credential,
        attempt: &mut Attempt,
        request: &Request,
    ) -> Result<Response> {
        let response = self.send_if(credential, attempt, request, |_| true).await?;
        Ok(response.expect("no token is held back"))
    }

    /// Like [`Endpoint::send`], but it returns nothing rather than send a token that the caller does not approve.
    pub(super) async fn send_if(
        &self,
        credential: &Credential,
        attempt: &mut Attempt,
        request: &Request,
        approves: impl Fn(&Attempt) -> bool,
    ) -> Result<Option<Response>> {
        let (mut url, mut redirects) = (self.settings().url.clone(), 0);
        // Each round is due to a redirect, or to a token that a peer or this call has just obtained.
        for _ in 0..MOST_ROUNDS {
            let authorization = self.authorizer.authorize(credential, attempt, &request.method, &url).await?;
            if !approves(attempt) {
                return Ok(None);
            }
            let response = self.deliver(request, &url, authorization, attempt).await?;
            if let Some(next) = net::repeat_at(response.status(), response.headers(), &url) {
                (url, redirects) = (next, redirects + 1);
                if redirects > net::MOST_REDIRECTS {
                    return Err(error!(Protocol, "{} redirects more than {} times", origin(&url), net::MOST_REDIRECTS));
                }
                continue;
            }
            if !attempt.is_challenged_by(&response) {
                return Ok(Some(response));
            }
            let reply = Reply::read_within(response, CHALLENGE_PATIENCE).await;
            self.authorizer.take_challenge(credential, attempt, &reply).await?;
            if !Message::all_in(&request.body).all(|message| message.may_repeat_after(&reply, RefusalKind::Challenge)) {
                // So that the next request works, or this one says that a login is needed.
                self.authorizer.authorize(credential, attempt, &request.method, &url).await?;
                return Err(error!(
                    Refused,
                    "{} answered the request with {}. The token has been renewed, but the request may have been \
                     carried out, so it was not sent again",
                    self.name(),
                    reply.complaint()
                ));
            }
        }
        Err(error!(Unavailable, "{} refused one token after another as others kept renewing them", self.name()))
    }

    /// Waits until some process has stored a live token other than the present one. It sends nothing.
    pub(crate) async fn next_token(&self) -> Secret {
        self.token_other_than(self.authorizer.unexpired_token().await).await
    }

    pub(crate) async fn token_other_than(&self, stale: Option<Secret>) -> Secret {
        loop {
            match self.authorizer.unexpired_token().await {
                Some(token) if Some(&token) != stale.as_ref() => return token,
                _ => sleep(LOGIN_POLL).await,
            }
        }
    }

    /// Bounds a call, and blames the right party if it runs out of time.
    pub(crate) async fn within<T>(&self, patience: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = std::pin::pin!(call);
        let outcome = match timeout(patience, &mut call).await {
            Ok(outcome) => outcome,
            Err(_) if self.authorizer.is_refreshing() => {
                Err(error!(Unavailable, "a token refresh was still under way after {} s", patience.as_secs_f64()))
            }
            Err(_) => Err(net::too_slow(&self.settings().url, patience)),
        };
        outcome.map_err(|error| self.redactor().error(error))
    }

    async fn deliver(
        &self,
        request: &Request,
        url: &Url,
        authorization: HeaderMap,
        attempt: &Attempt,
    ) -> Result<Response> {
        self.breaker.admit(attempt.token.as_ref())?;
        let http = self.authorizer.http();
        let builder = http.request(request.method.clone(), url)?.headers(self.headers(&request.headers));
        let builder =
            if request.body.is_empty() { builder } else { builder.body(request.turn.body(request.body.clone())) };
        let response = http.send(builder.headers(authorization), url).await;
        let is_failure = |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        // Many healthy servers fail the optional GET and DELETE.
        if request.method == Method::POST {
            self.breaker.record(response.as_ref().map_or(true, |response| is_failure(response.status())));
        }
        Ok(response?)
    }

    fn headers(&self, own: &HeaderMap) -> HeaderMap {
        let mut headers = self.settings().headers.clone();
        if self.settings().uses_oauth() {
            headers.remove(AUTHORIZATION);
        }
        headers.extend(own.clone());
        headers
    }
}

/// One HTTP request, without its authorization.
pub(crate) struct Request {
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    pub(super) turn: Turn,
}

impl Request {
    pub(crate) fn new(method: Method, headers: HeaderMap, body: Bytes) -> Self {
        Self { method, headers, body, turn: Turn::default() }
    }
}

const MOST_ROUNDS: usize = 16 + net::MOST_REDIRECTS;
/// For the body of a 401, which decides whether the request may be repeated.
const CHALLENGE_PATIENCE: Duration = Duration::from_secs(5);
const LOGIN_POLL: Duration = Duration::from_millis(500);
