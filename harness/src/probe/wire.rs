//! Sends requests, within limits, and keeps the exchanges.

use std::cell::{Cell, OnceCell, Ref, RefCell};
use std::error::Error;
use std::time::{Duration, Instant};

use http::Method;
use url::Url;

use super::ProbeError;
use crate::measure::{Exchange, Reply, Request};
use crate::world::is_loopback;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 1 << 20;
const USER_AGENT: &str = concat!("grantlab-probe/", env!("CARGO_PKG_VERSION"));

pub(super) struct Wire {
    began: Instant,
    starts_on_loopback: bool,
    /// For plain loopback, for loopback under TLS, and for the rest. Reading the system's roots is slow, and can fail.
    clients: [OnceCell<reqwest::Client>; 3],
    traffic: RefCell<Vec<Exchange>>,
    requests: Cell<usize>,
}

/// A request to send.
pub(super) struct Outgoing {
    method: Method,
    url: Url,
    headers: Vec<(&'static str, String)>,
    body: String,
}

impl Outgoing {
    pub fn new(method: Method, url: &Url) -> Self {
        Self { method, url: url.clone(), headers: vec![("accept", "application/json".to_owned())], body: String::new() }
    }

    pub fn post(url: &Url, media_type: &str, body: String) -> Self {
        Self { body, ..Self::new(Method::POST, url) }.header("content-type", Some(media_type))
    }

    /// Sets a header, if there is a value for it.
    pub fn header(mut self, name: &'static str, value: Option<impl Into<String>>) -> Self {
        if let Some(value) = value {
            self.headers.retain(|(set, _)| *set != name);
            self.headers.push((name, value.into()));
        }
        self
    }
}

impl Wire {
    pub fn new(start: &Url) -> Self {
        let (clients, traffic, requests) = Default::default();
        Self { began: Instant::now(), starts_on_loopback: is_loopback(start), clients, traffic, requests }
    }

    pub fn traffic(&self) -> Ref<'_, Vec<Exchange>> {
        self.traffic.borrow()
    }

    pub fn requests(&self) -> usize {
        self.requests.get()
    }

    /// Records a URL that the user's browser went to, whose reply is not seen.
    pub fn note_visit(&self, url: &Url) {
        let now = self.began.elapsed().as_secs_f64();
        let request = Request { method: "GET".to_owned(), url: url.clone(), authorization: None, body: String::new() };
        self.traffic.borrow_mut().push(Exchange::new(now..now, request, Reply::default()));
    }

    /// Follows no redirect.
    pub async fn send(&self, outgoing: Outgoing) -> Result<Exchange, ProbeError> {
        let Outgoing { method, url, headers, body } = outgoing;
        self.check(&url)?;
        let failed = |error: reqwest::Error| {
            let error = error.without_url();
            let cause = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
            ProbeError::Unreachable(origin(&url), cause.map(ToString::to_string).unwrap_or_default())
        };
        let mut builder = self.client(&url).map_err(failed)?.request(method.clone(), url.clone());
        for (name, value) in &headers {
            builder = builder.header(*name, value);
        }
        if method == Method::POST {
            builder = builder.body(body.clone());
        }
        self.requests.set(self.requests.get() + 1);
        let start = self.began.elapsed().as_secs_f64();
        let mut response = builder.send().await.map_err(failed)?;
        let mut reply = Reply { status: response.status().as_u16(), headers: response.headers().clone(), body: None };
        // A stream may never end, and its status is all that is wanted.
        if !reply.headers.get("content-type").is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream")) {
            let mut bytes = Vec::new();
            while bytes.len() <= MAX_BODY
                && let Some(chunk) = response.chunk().await.map_err(failed)?
            {
                bytes.extend_from_slice(&chunk);
            }
            reply.body = Some(encoding_rs::UTF_8.decode_with_bom_removal(&bytes).0.into_owned());
        }
        let authorization = headers.into_iter().find(|(name, _)| *name == "authorization").map(|(_, value)| value);
        let request = Request { method: method.to_string(), url, authorization, body };
        let exchange = Exchange::new(start..self.began.elapsed().as_secs_f64(), request, reply);
        self.traffic.borrow_mut().push(exchange.clone());
        Ok(exchange)
    }

    /// Refuses an address that would expose a token, or let a distant server reach into this machine.
    pub fn check(&self, url: &Url) -> Result<(), ProbeError> {
        let reason = match (url.scheme(), is_loopback(url)) {
            (_, true) if !self.starts_on_loopback => "it is on this machine, and the server that named it is not",
            ("https", _) | ("http", true) => return Ok(()),
            _ => "it is neither https nor loopback",
        };
        Err(ProbeError::Unsafe(origin(url), reason))
    }

    fn client(&self, url: &Url) -> reqwest::Result<&reqwest::Client> {
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        // A server that has closed an idle connection must not look as if it had lost a refresh.
        let builder = builder.user_agent(USER_AGENT).timeout(PATIENCE).pool_max_idle_per_host(0);
        let (kind, builder) = match (is_loopback(url), url.scheme()) {
            (true, "http") => (0, builder.no_proxy().tls_certs_only([])),
            (true, _) => (1, builder.no_proxy()),
            (false, _) => (2, builder),
        };
        match self.clients[kind].get() {
            Some(client) => Ok(client),
            None => builder.build().map(|client| self.clients[kind].get_or_init(|| client)),
        }
    }
}

/// A URL without its path and query, which may hold a key.
pub(super) fn origin(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort])
}
