//! HTTP for one server: where requests may go, and how much of an answer is read.

mod address;
mod cookies;
mod proxy;
mod reply;
mod tls;

use std::error::Error as _;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::header::{ACCEPT, ACCEPT_ENCODING, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::{ClientBuilder, RequestBuilder, Response, redirect};
use tokio::time::timeout;
use url::Url;

use address::Boundary;
pub(crate) use address::{is_loopback, is_secure};
use cookies::Cookies;
pub(crate) use reply::{Reply, has_media_type};

use crate::Settings;
use crate::error::{Error, ErrorKind, Result, error};
use crate::redact::Redactor;
use crate::text::origin;

pub(crate) struct Http {
    boundary: Arc<Boundary>,
    redactor: Redactor,
    cookies: Cookies,
    settings: Arc<Settings>,
    /// One for each [`Route`], built on first use: loading the system's roots takes longer than a whole local call.
    clients: [OnceLock<Result<reqwest::Client>>; 3],
}

impl Http {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            boundary: Arc::new(Boundary::new(&settings)),
            redactor: Redactor::new(settings.secrets()),
            cookies: Cookies::of(&settings.url),
            settings,
            clients: Default::default(),
        }
    }

    pub(crate) fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// A URL that a server named, if a request or a browser may go there.
    pub(crate) fn vet(&self, what: &str, url: &str) -> Result<Url> {
        let shown = || self.redactor.excerpt(url);
        let url = Url::parse(url).map_err(|_| error!(Protocol, "the {what} {:?} is not a URL", shown()))?;
        self.boundary.check(&url).map(|()| url)
    }

    /// A request that follows no redirect.
    pub(crate) fn request(&self, method: Method, url: &Url) -> Result<RequestBuilder> {
        self.boundary.check(url)?;
        let route = match (is_loopback(url), url.scheme()) {
            (true, "http") => Route::PlainLoopback,
            (true, _) => Route::SecureLoopback,
            (false, _) => Route::Remote,
        };
        let client = self.clients[route as usize].get_or_init(|| self.build(route)).as_ref().map_err(Error::clone)?;
        Ok(client.request(method, url.clone()))
    }

    /// A request to an OAuth endpoint. Some answer with a form unless they are asked for JSON.
    pub(crate) fn oauth_request(&self, method: Method, url: &Url) -> Result<RequestBuilder> {
        Ok(self.request(method, url)?.header(ACCEPT, "application/json"))
    }

    /// Sends a request, and returns when the answer's headers have come.
    pub(crate) async fn send(&self, request: RequestBuilder, url: &Url) -> Result<Response, Lost> {
        let (client, request) = request.build_split();
        let mut request = request.map_err(|cause| error!(Config, "cannot make a request: {}", root_cause(&cause)))?;
        self.cookies.attach(url, request.headers_mut());
        let method = request.method().clone();
        let mut response = client
            .execute(request)
            .await
            .map_err(|cause| Lost { was_sent: !cause.is_connect(), error: transport_error(&cause, url) })?;
        tracing::debug!("{method} {} -> {}", self.redactor.place(url), response.status());
        self.cookies.keep(url, response.headers());
        // For whoever makes a `Reply` of it.
        response.extensions_mut().insert(self.redactor.clone());
        Ok(response)
    }

    /// Sends a request and reads a small answer, within one deadline, so that no trickle can hold the caller.
    pub(crate) async fn exchange(&self, request: RequestBuilder, url: &Url, patience: Duration) -> Result<Reply, Lost> {
        let exchange = async {
            let response = self.send(request, url).await?;
            Reply::read(response).await.map_err(|error| Lost { error, was_sent: true })
        };
        let mut exchange = std::pin::pin!(exchange);
        // A process that was stopped wakes to find both its deadline past and the answer waiting, so look once more.
        for wait in [patience, LAST_LOOK] {
            if let Ok(outcome) = timeout(wait, &mut exchange).await {
                return outcome;
            }
        }
        Err(Lost { error: too_slow(url, patience), was_sent: true })
    }

    fn build(&self, route: Route) -> Result<reqwest::Client> {
        // Compression holds up an event stream, so none is asked for. What comes compressed all the same is decoded.
        let uncompressed = HeaderMap::from_iter([(ACCEPT_ENCODING, HeaderValue::from_static("identity"))]);
        let builder = reqwest::Client::builder()
            .user_agent(&self.settings.oauth.user_agent)
            .default_headers(uncompressed)
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(self.settings.connect_timeout)
            .dns_resolver(self.boundary.clone());
        let builder = match route {
            Route::PlainLoopback => builder.tls_certs_only([]),
            _ => builder.tls_backend_preconfigured(tls::config(&self.settings)?),
        };
        let builder = match route {
            Route::Remote => proxy::from_environment()?.into_iter().fold(builder, ClientBuilder::proxy),
            // A proxy's loopback is not ours, and it would see tokens in the clear.
            _ => builder.no_proxy(),
        };
        builder.build().map_err(|cause| error!(Config, "cannot set up HTTP: {}", root_cause(&cause)))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    PlainLoopback,
    SecureLoopback,
    Remote,
}

/// A request that got no whole answer.
pub(crate) struct Lost {
    pub(crate) error: Error,
    /// Whether the server may have acted on it.
    pub(crate) was_sent: bool,
}

impl From<Error> for Lost {
    fn from(error: Error) -> Self {
        Self { error, was_sent: false }
    }
}

impl From<Lost> for Error {
    fn from(lost: Lost) -> Self {
        lost.error
    }
}

pub(crate) async fn read_body(mut response: Response, limit: usize) -> Result<Bytes> {
    let url = response.url().clone();
    let announced = response.content_length().unwrap_or_default();
    if announced > limit as u64 {
        return Err(too_large(&url, limit));
    }
    let mut body = BytesMut::with_capacity(announced as usize);
    while let Some(chunk) = response.chunk().await.map_err(|cause| transport_error(&cause, &url))? {
        if body.len() + chunk.len() > limit {
            return Err(too_large(&url, limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body.freeze())
}

/// Where a redirect leads.
pub(crate) fn location(headers: &HeaderMap, from: &Url) -> Option<Url> {
    from.join(headers.get(LOCATION)?.to_str().ok()?).ok()
}

/// Where to send the same request again, if this is a redirect that asks for that and stays within the origin.
pub(crate) fn repeat_at(status: StatusCode, headers: &HeaderMap, from: &Url) -> Option<Url> {
    location(headers, from).filter(|to| matches!(status.as_u16(), 301 | 307 | 308) && to.origin() == from.origin())
}

pub(crate) fn too_slow(url: &Url, patience: Duration) -> Error {
    error!(Unavailable, "{} gave no complete answer in {} s", origin(url), patience.as_secs_f64())
}

pub(crate) fn too_large(url: &Url, limit: usize) -> Error {
    error!(Protocol, "the answer from {} is larger than the limit of {} MiB", origin(url), limit >> 20)
}

pub(crate) fn transport_error(error: &reqwest::Error, url: &Url) -> Error {
    if let Some(refusal) = causes(error).find_map(|cause| cause.downcast_ref::<Error>()) {
        return refusal.clone();
    }
    let (place, cause) = (origin(url), root_cause(error));
    match (error.is_connect(), cause.contains("certificate")) {
        (true, true) => Error::new(
            ErrorKind::Untrusted,
            format!(
                "cannot trust {place}: {cause}; if it is self-signed or from a private CA, `ssl_verify` must name that certificate's file"
            ),
        ),
        (true, false) => error!(Unavailable, "cannot connect to {place}: {cause}"),
        (false, _) => error!(Unavailable, "the connection to {place} broke: {cause}"),
    }
}

/// The outer messages hold the whole URL, and say less.
fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "no reason given".to_owned(), ToString::to_string)
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

pub(crate) const MOST_REDIRECTS: usize = 5;
const LAST_LOOK: Duration = Duration::from_millis(250);
