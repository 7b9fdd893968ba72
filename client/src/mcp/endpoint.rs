//! HTTP requests to a server's MCP endpoint.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, Method, StatusCode};
use reqwest::Response;
use tokio::time::timeout;

use super::breaker::Breaker;
use crate::config::Settings;
use crate::error::{Result, error};
use crate::grant::{Attempt, Authorizer, Credential};
use crate::net::{self, Reply};
use crate::redact::Redactor;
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
        method: Method,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Response> {
        // Each round is due to a token that a peer or this call has just obtained, so few are ever needed.
        for _ in 0..MOST_ROUNDS {
            let response = self.deliver(credential, attempt, &method, headers, &body).await?;
            if !attempt.is_challenged_by(&response) {
                return Ok(response);
            }
            let reply = Reply::read_briefly(response).await;
            self.authorizer.take_challenge(credential, attempt, &reply).await?;
        }
        Err(error!(Unavailable, "{} refused {MOST_ROUNDS} tokens in a row as others kept renewing them", self.name()))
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

    /// Follows redirects within the server's origin.
    async fn deliver(
        &self,
        credential: &Credential,
        attempt: &mut Attempt,
        method: &Method,
        own: &HeaderMap,
        body: &Bytes,
    ) -> Result<Response> {
        let http = self.authorizer.http();
        let mut url = self.settings().url.clone();
        for _ in 0..=net::MOST_REDIRECTS {
            let authorization = self.authorizer.authorize(credential, attempt, method, &url).await?;
            self.breaker.admit(attempt.token.as_ref())?;
            let request = http.request(method.clone(), &url)?.headers(self.headers(own)).headers(authorization);
            let request = if body.is_empty() { request } else { request.body(body.clone()) };
            let response = http.send(request, &url).await;
            let is_failure = |status: StatusCode| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
            // Many healthy servers fail the optional GET and DELETE.
            if method == Method::POST {
                self.breaker.record(response.as_ref().map_or(true, |response| is_failure(response.status())));
            }
            let response = response?;
            match net::repeat_at(response.status(), response.headers(), &url) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(error!(Protocol, "{} redirects more than {} times", origin(&url), net::MOST_REDIRECTS))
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

const MOST_ROUNDS: usize = 16;
