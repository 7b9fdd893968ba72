//! Carries messages to a server, over whatever session it currently takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::Response;
use serde_json::Value;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::timeout;

use super::handshake::{Session, own_hello};
use super::mirror::Tools;
use super::{Endpoint, LARGEST_MESSAGE, Message, SESSION_HEADER};
use crate::error::{Error, ErrorKind, LoginReason, Result, error};
use crate::grant::{Attempt, Credential};
use crate::net::{self, Reply};

/// A conversation with an MCP server.
///
/// It shakes hands on first use, in whichever revision the server speaks, and again whenever the server ends the
/// session. Requests may run concurrently.
pub struct Connection {
    pub(super) endpoint: Endpoint,
    credential: Credential,
    /// The parameters of `initialize`. Whoever is opening a session holds the lock.
    pub(super) hello: Mutex<Value>,
    pub(super) session: watch::Sender<Option<Arc<Session>>>,
    pub(super) tools: Tools,
    /// Takes the server's own requests and notifications, when there is a host to give them to.
    pub(super) host: Option<mpsc::Sender<Bytes>>,
    requests: AtomicU64,
}

/// What the server made of one POST.
pub(super) enum Posted {
    Accepted { answer: Option<Box<Message>>, session_id: Option<HeaderValue> },
    Rejected(Box<Reply>),
}

impl Connection {
    pub(crate) fn with(endpoint: Endpoint, credential: Credential, host: Option<mpsc::Sender<Bytes>>) -> Self {
        Self {
            endpoint,
            credential,
            hello: Mutex::new(own_hello()),
            session: watch::Sender::new(None),
            tools: Tools::default(),
            host,
            requests: AtomicU64::new(1),
        }
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Takes a host's `initialize` as the way to open sessions from now on.
    pub(crate) fn greeting(self, initialize: Option<&Message>) -> Self {
        match initialize.and_then(Message::params::<Value>).filter(Value::is_object) {
            Some(hello) => Self { hello: Mutex::new(hello), ..self },
            None => self,
        }
    }

    /// Ends the session, if the server keeps one. It never starts a refresh for that.
    pub async fn close(&self) {
        let Some(session) = self.session.send_replace(None).filter(|session| session.id.is_some()) else { return };
        let token = match &self.credential {
            Credential::Fixed(token) => token.clone(),
            Credential::Stored => self.endpoint.authorizer().unexpired_token().await,
        };
        if token.is_some() || session.token.is_none() {
            let (credential, attempt, headers) = (Credential::Fixed(token), &mut Attempt::default(), session.headers());
            let _ = timeout(FAREWELL, self.endpoint.send(&credential, attempt, Method::DELETE, &headers, Bytes::new()))
                .await;
        }
    }

    /// Passes a message on, and returns the answer if it is a request.
    pub(crate) async fn relay(&self, message: &Message) -> Result<Option<Message>> {
        // A subscription's answer is the end of it.
        match message.is("subscriptions/listen") {
            true => self.route(message).await,
            false => self.endpoint.within(self.endpoint.settings().timeout, self.route(message)).await,
        }
    }

    async fn route(&self, message: &Message) -> Result<Option<Message>> {
        let attempt = &mut Attempt::default();
        if let Some(revision) = message.own_revision() {
            return Box::pin(self.relay_statelessly(&Session::stateless(revision, Value::Null), message, attempt))
                .await;
        }
        // The handshake has sent its own, and a session that has not begun has nothing to be told.
        if message.is("notifications/initialized")
            || (message.request_id().is_none() && self.session.borrow().is_none())
        {
            return Ok(None);
        }
        let mut session = self.session(None, attempt).await?;
        if let Some(id) = message.request_id().filter(|_| message.is("initialize")) {
            return Ok(Some(Message::success(id, &session.welcome)));
        }
        if !session.is_stateless() {
            *attempt = Attempt::default();
            let posted = self.post(&session, message, attempt).await;
            if message.request_id().is_none() || !has_ended(&session, &posted, attempt) {
                return posted?.into_answer(message);
            }
            tracing::debug!("the server has ended the session; opening another");
            attempt.forget_refusal();
            session = self.session(Some(&session), attempt).await?;
        }
        match session.is_stateless() {
            true => Box::pin(self.bridge(&session, message, &mut Attempt::default())).await,
            false => self.post(&session, message, attempt).await?.into_answer(message),
        }
    }

    /// The current session, or a new one if there is none or it is the one that has `ended`.
    pub(super) async fn session(&self, ended: Option<&Arc<Session>>, attempt: &mut Attempt) -> Result<Arc<Session>> {
        let hello = self.hello.lock().await;
        let current = self.session.borrow().clone();
        if let Some(session) = current.filter(|current| ended.is_none_or(|ended| !Arc::ptr_eq(ended, current))) {
            return Ok(session);
        }
        self.session.send_replace(None);
        let session = Arc::new(Box::pin(self.shake_hands(&hello, attempt)).await?);
        self.session.send_replace(Some(session.clone()));
        Ok(session)
    }

    pub(super) async fn post(&self, session: &Session, message: &Message, attempt: &mut Attempt) -> Result<Posted> {
        let response = self.submit(session, message, attempt).await?;
        if !response.status().is_success() {
            return Ok(Posted::Rejected(Box::new(Reply::read(response).await?)));
        }
        let session_id = response.headers().get(SESSION_HEADER).cloned();
        let redactor = self.endpoint.redactor();
        let answer = match message.request_id() {
            None => None,
            Some(id) if net::has_media_type(response.headers(), "text/event-stream") => {
                let session = Session { id: session_id.clone().or(session.id.clone()), ..session.bare() };
                Some(self.await_answer(response, &session, id).await?.as_answer_to(id, redactor))
            }
            Some(id) => Some(self.read_answer(response, id).await?.as_answer_to(id, redactor)),
        };
        Ok(Posted::Accepted { answer: answer.map(Box::new), session_id })
    }

    pub(super) async fn submit(&self, session: &Session, message: &Message, attempt: &mut Attempt) -> Result<Response> {
        let mut headers = session.headers();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if session.is_stateless() {
            headers.extend(self.tools.mirror(message));
        }
        self.send(Method::POST, &headers, message.text.clone(), attempt).await
    }

    pub(super) async fn send(
        &self,
        method: Method,
        headers: &HeaderMap,
        body: Bytes,
        attempt: &mut Attempt,
    ) -> Result<Response> {
        self.endpoint.send(&self.credential, attempt, method, headers, body).await
    }

    /// Ids of our own must not collide with a host's.
    pub(super) fn next_id(&self) -> Value {
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        if self.host.is_some() { format!("mcp-grant-{number}").into() } else { number.into() }
    }

    async fn read_answer(&self, response: Response, id: &Value) -> Result<Message> {
        let head = Reply::head_of(&response);
        let body = net::read_body(response, LARGEST_MESSAGE).await?;
        let answer = Message::parse_all(body.clone()).into_iter().flatten().find(|message| message.answers(id));
        answer.ok_or_else(|| match head.with_body(body.slice(..body.len().min(4096))) {
            reply if reply.is_html() => reply.failure("the request"),
            reply => error!(Protocol, "{} sent no JSON-RPC answer: {}", reply.place(), reply.complaint()),
        })
    }
}

impl Posted {
    /// A JSON-RPC error is an answer, whatever status it came under, unless the status says to try again later.
    pub(super) fn into_answer(self, request: &Message) -> Result<Option<Message>> {
        let reply = match self {
            Self::Accepted { answer, .. } => return Ok(answer.map(|answer| *answer)),
            Self::Rejected(reply) => reply,
        };
        let error = Message::parse_all(reply.body.clone()).into_iter().flatten().next();
        match (error.filter(|error| error.error().is_some_and(|error| error["code"].is_i64())), request.request_id()) {
            (Some(error), Some(id)) if !reply.is_transient() => Ok(Some(error.as_answer_to(id, &reply.redactor))),
            _ => Err(reply.failure(request.method.as_deref().unwrap_or("an answer"))),
        }
    }
}

/// The specification says 404. Servers also say 400, or tie a session to its first token and refuse the next.
fn has_ended(session: &Session, posted: &Result<Posted, Error>, attempt: &Attempt) -> bool {
    let has_other_token = session.token != attempt.token;
    session.id.is_some()
        && match posted {
            Ok(Posted::Rejected(reply)) => match reply.status.as_u16() {
                404 | 410 => true,
                400 => reply.complaint().to_lowercase().contains("session"),
                403 => has_other_token,
                _ => false,
            },
            Ok(Posted::Accepted { .. }) => false,
            Err(error) => has_other_token && error.kind() == ErrorKind::LoginNeeded(LoginReason::TokenRefused),
        }
}

const FAREWELL: Duration = Duration::from_secs(2);
