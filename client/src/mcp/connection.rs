//! Carries messages to a server, over whatever session it currently takes.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::Method;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::endpoint::Request;
use super::handshake::own_init_params;
use super::message::{INVALID_PARAMS, METHOD_NOT_FOUND};
use super::mirror::Tools;
use super::post::Posted;
use super::session::{Concern, Session};
use super::{Endpoint, Interests, Message, RefusalKind};
use crate::error::Result;
use crate::grant::{Attempt, Credential};

/// A conversation with an MCP server.
///
/// It shakes hands on first use, in whichever revision the server speaks, and again whenever the server ends the
/// session. Requests may run concurrently. One that may have been carried out is never sent again.
pub struct Connection {
    pub(super) endpoint: Endpoint,
    pub(super) credential: Credential,
    /// The parameters of `initialize`.
    pub(super) init_params: Value,
    pub(super) interests: Interests,
    /// Held by whoever is testing or opening a session.
    pub(super) opening: tokio::sync::Mutex<()>,
    pub(super) session: watch::Sender<Option<Arc<Session>>>,
    pub(super) tools: Tools,
    /// Takes the server's own requests and notifications, when there is a host to give them to.
    pub(super) host: Option<mpsc::Sender<Bytes>>,
    /// The ids of the server's requests that the host has yet to answer, with the session of each.
    server_requests: Mutex<VecDeque<(Value, Session)>>,
    requests: AtomicU64,
}

impl Connection {
    pub(crate) fn with(endpoint: Endpoint, credential: Credential) -> Self {
        Self {
            endpoint,
            credential,
            init_params: own_init_params(),
            interests: Interests::default(),
            opening: tokio::sync::Mutex::default(),
            session: watch::Sender::new(None),
            tools: Tools::default(),
            host: None,
            server_requests: Mutex::default(),
            requests: AtomicU64::new(1),
        }
    }

    /// One that opens its sessions with the parameters of the host's `initialize`, if there was one.
    pub(crate) fn for_host(
        endpoint: Endpoint,
        host: mpsc::Sender<Bytes>,
        init_params: Option<Value>,
        interests: Interests,
    ) -> Self {
        let own = Self::with(endpoint, Credential::Stored);
        Self { host: Some(host), init_params: init_params.unwrap_or_else(own_init_params), interests, ..own }
    }

    /// Ends the session, if the server keeps one. It never starts a refresh for that.
    pub async fn close(&self) {
        if let Some(session) = self.session.send_replace(None).filter(|session| session.id.is_some()) {
            self.send_best_effort(&session, &Request::new(Method::DELETE, session.headers(), Bytes::new())).await;
        }
    }

    /// Passes a message on, and returns the answer if it is a request.
    pub(crate) async fn relay(&self, message: &Message) -> Result<Option<Message>> {
        // A subscription's answer is the end of it.
        if message.is("subscriptions/listen") {
            return self.route(message).await.map_err(|error| self.endpoint.redactor().error(error));
        }
        let mut has_ended = false;
        let route = async {
            let outcome = self.route(message).await;
            has_ended = true;
            outcome
        };
        let outcome = self.endpoint.within(self.endpoint.settings().timeout, route).await;
        if !has_ended {
            Box::pin(self.cancel(message, "the request timed out")).await;
        }
        if outcome.as_ref().is_ok_and(|answer| answer.as_ref().is_some_and(Message::is_success)) {
            self.interests.note(message);
        }
        outcome
    }

    /// Tells the server to stop work on a request. Only in the stateless revisions does hanging up say so.
    pub(crate) async fn cancel(&self, request: &Message, reason: &str) {
        let session = self.session.borrow().clone().filter(|session| !session.is_stateless());
        let id = request.request_id().filter(|_| !request.is("initialize") && request.own_revision().is_none());
        if let (Some(session), Some(id)) = (session, id) {
            let params = json!({ "requestId": id, "reason": reason });
            let cancellation = Message::notification("notifications/cancelled", Some(params));
            self.send_best_effort(&session, &self.request_for(&session, &cancellation)).await;
        }
    }

    pub(crate) fn has_session(&self) -> bool {
        self.session.borrow().is_some()
    }

    /// Whether this is the host's answer to a request that came through this connection.
    pub(crate) fn awaits(&self, message: &Message) -> bool {
        self.server_requests().iter().any(|(id, _)| message.is_answer_to(id))
    }

    async fn route(&self, message: &Message) -> Result<Option<Message>> {
        let attempt = &mut Attempt::default();
        if let Some(revision) = message.own_revision() {
            return Box::pin(self.relay_statelessly(&Session::stateless(revision, Value::Null), message)).await;
        }
        let Some(id) = message.request_id() else { return Box::pin(self.tell(message)).await.map(|()| None) };
        let session = self.session(Concern::None, attempt).await?;
        match message.is("initialize") {
            true => Ok(Some(Message::success(id, &session.init_result))),
            false => self.ask_in(session, message).await,
        }
    }

    /// Sends a request, in a new session if this one turns out to have ended.
    async fn ask_in(&self, mut session: Arc<Session>, request: &Message) -> Result<Option<Message>> {
        let attempt = &mut Attempt::default();
        let (mut doubts, mut is_repeated) = (0, false);
        while !session.is_stateless() {
            // Peers could go on changing the token for ever.
            let is_safe = |attempt: &Attempt| doubts == MOST_DOUBTS || session.is_trusted_with(attempt.token.as_ref());
            let outgoing = self.request_for(&session, request);
            let sent = self.endpoint.send_if(&self.credential, attempt, &outgoing, is_safe).await;
            let Some(response) = sent.inspect_err(|_| session.doubt())? else {
                doubts += 1;
                session = self.session(Concern::Doubted(&session), attempt).await?;
                continue;
            };
            let posted = self.read_reply(response, &session, request).await.inspect_err(|_| session.doubt())?;
            // Some servers report an ended session as a JSON-RPC error under 200.
            let is_ordinary =
                |answer: &Message| matches!(answer.error_code(), None | Some(METHOD_NOT_FOUND | INVALID_PARAMS));
            match &posted {
                Posted::Accepted { answer, .. } if answer.as_deref().is_none_or(is_ordinary) => {
                    session.trust(attempt);
                }
                _ => session.doubt(),
            }
            let concern = match &posted {
                Posted::Rejected(reply) if session.id.is_some() && !is_repeated && !reply.is_transient() => {
                    match request.may_repeat_after(reply, RefusalKind::Session) {
                        true if reply.status == 404 => Concern::Ended(&session),
                        true => Concern::Doubted(&session),
                        false => return posted.into_answer(request),
                    }
                }
                _ => return posted.into_answer(request),
            };
            let next = self.session(concern, attempt).await?;
            if Arc::ptr_eq(&next, &session) {
                return posted.into_answer(request);
            }
            (session, is_repeated) = (next, true);
        }
        Box::pin(self.bridge(&session, request)).await
    }

    /// Sends a notification, or an answer to the server.
    async fn tell(&self, message: &Message) -> Result<()> {
        let asker = {
            let mut server_requests = self.server_requests();
            let at = server_requests.iter().position(|(id, _)| message.is_answer_to(id));
            at.and_then(|at| server_requests.remove(at)).map(|(_, session)| Arc::new(session))
        };
        // The handshake has sent its own, and a session that has not begun has nothing to be told.
        let session = asker.or_else(|| self.session.borrow().clone());
        let Some(session) = session.filter(|it| !it.is_stateless() && !message.is("notifications/initialized")) else {
            return Ok(());
        };
        let posted = self.post(&session, message, &mut Attempt::default()).await?;
        posted.into_answer(message).map(drop).inspect_err(|_| session.doubt())
    }

    /// Gives the host a message that the server sent of its own accord. With no host, a request is declined.
    pub(super) async fn pass_on(&self, message: Message, session: &Session) {
        let answer = match (&self.host, message.request_id()) {
            (Some(host), id) => {
                if let Some(id) = id {
                    let mut server_requests = self.server_requests();
                    server_requests.push_front((id.clone(), session.bare()));
                    server_requests.truncate(MOST_SERVER_REQUESTS);
                }
                if let Some(message) = message.for_host(self.endpoint.redactor()) {
                    let _ = host.send(message.text).await;
                }
                return;
            }
            (None, Some(id)) if message.is("ping") => Message::success(id, &json!({})),
            (None, Some(id)) => Message::failure(id, METHOD_NOT_FOUND, "Method not found"),
            (None, None) => return,
        };
        if let Err(error) = Box::pin(self.submit(session, &answer, &mut Attempt::default())).await {
            tracing::debug!("{}", self.endpoint.redactor().error(error));
        }
    }

    /// For a request that is worth neither a refresh nor a long wait.
    async fn send_best_effort(&self, session: &Session, request: &Request) {
        let token = match &self.credential {
            Credential::Fixed(token) => token.clone(),
            Credential::Stored => self.endpoint.authorizer().unexpired_token().await,
        };
        if token.is_some() || session.is_anonymous {
            let (credential, attempt) = (Credential::Fixed(token), &mut Attempt::default());
            let _ = timeout(BEST_EFFORT_TIMEOUT, self.endpoint.send(&credential, attempt, request)).await;
        }
    }

    /// Ids of our own must not collide with a host's.
    pub(super) fn next_id(&self) -> Value {
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        if self.host.is_some() { format!("mcp-grant-{number}").into() } else { number.into() }
    }

    fn server_requests(&self) -> MutexGuard<'_, VecDeque<(Value, Session)>> {
        self.server_requests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const BEST_EFFORT_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_DOUBTS: u32 = 3;
const MOST_SERVER_REQUESTS: usize = 512;
