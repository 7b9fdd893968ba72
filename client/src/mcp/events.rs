//! Event streams: the one that answers a request, and the one that a server keeps open to reach its client.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::ACCEPT;
use http::{HeaderValue, Method, StatusCode};
use reqwest::Response;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::endpoint::Request;
use super::session::{Concern, Session};
use super::{Connection, Message, events};
use crate::error::{Error, ErrorKind, Result, error};
use crate::grant::{Attempt, Credential};
use crate::net::{self, Reply};
use crate::text::origin;

/// Where a stream stopped, and how long to wait before opening it again.
#[derive(Default)]
pub(super) struct Cursor {
    last_event: Option<HeaderValue>,
    /// What the server asked for in the stream, and in its latest refusal.
    retry: Option<Duration>,
    retry_after: Option<Duration>,
    /// The pauses since a stream last brought a message or stayed open.
    pauses: u32,
}

impl Cursor {
    /// Doubles each time up to `longest`, and is never shorter than the server asked.
    pub(super) async fn pause(&mut self, longest: Duration) {
        let first = self.retry.unwrap_or(FIRST_PAUSE).max(SHORTEST_PAUSE);
        let doubled = first.saturating_mul(2u32.saturating_pow(self.pauses)).min(longest);
        self.pauses = self.pauses.saturating_add(1);
        sleep(doubled.max(first).max(self.retry_after.take().unwrap_or_default())).await;
    }
}

impl Connection {
    /// Reads up to the answer, resuming the stream each time that it ends early. The request is never sent again.
    pub(super) async fn await_answer(&self, mut response: Response, session: &Session, id: &Value) -> Result<Message> {
        let (server, mut cursor) = (origin(response.url()), Cursor::default());
        loop {
            let error = match self.read_events(response, session, Some(id), &mut cursor).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => error!(Unavailable, "{server} ended its stream without an answer"),
                Err(error) => error,
            };
            if cursor.last_event.is_none() || session.is_stateless() || error.kind() != ErrorKind::Unavailable {
                return Err(error);
            }
            response = loop {
                cursor.pause(LONGEST_PAUSE_IN_A_CALL).await;
                match self.open_stream(session, &mut cursor).await {
                    Ok(Ok(response)) => break response,
                    Ok(Err(reply)) if may_pass(&reply) => {}
                    Ok(Err(reply)) => return Err(error!(Unavailable, "{error}; resuming got {}", reply.complaint())),
                    Err(error) if error.kind() == ErrorKind::Unavailable => {}
                    Err(error) => return Err(error),
                }
            };
        }
    }

    /// Gives the host what the server sends outside any request, through every new session. It never returns.
    pub(crate) async fn listen(&self) {
        let (mut sessions, mut cursor) = (self.session.subscribe(), Cursor::default());
        loop {
            let session = sessions.borrow_and_update().clone();
            // The back-off carries over, or a server that ends each session at once would be asked at full speed.
            cursor = Cursor { pauses: cursor.pauses, ..Cursor::default() };
            let follow = async {
                match &session {
                    Some(session) if session.is_stateless() => self.follow_changes(session, &mut cursor).await,
                    Some(session) => self.follow(session, &mut cursor).await,
                    None => {}
                }
                pending().await
            };
            tokio::select! {
                () = follow => {}
                _ = sessions.changed() => {}
            }
        }
    }

    /// Returns if the server offers no stream.
    async fn follow(&self, session: &Arc<Session>, cursor: &mut Cursor) {
        let mut has_worked = false;
        loop {
            let outcome = match self.open_stream(session, cursor).await {
                Ok(Ok(response)) => {
                    has_worked = true;
                    let end = self.read_events(response, session, None, cursor).await;
                    // A server that shuts down in good order ends its streams without an error.
                    session.doubt();
                    end.map(drop)
                }
                Ok(Err(reply)) if may_pass(&reply) => Ok(()),
                Ok(Err(_)) if !has_worked => return,
                // The server has forgotten the last event, or the whole session, or thinks the old stream still open.
                Ok(Err(_)) => {
                    cursor.last_event = None;
                    session.doubt();
                    self.session(Concern::Doubted(session), &mut Attempt::default()).await.map(drop)
                }
                Err(error) => Err(error),
            };
            self.back_off(outcome, cursor).await;
        }
    }

    /// Waits before a stream is opened again. One that needs a login waits for that, or each try would cost a refresh.
    pub(super) async fn back_off(&self, outcome: Result<()>, cursor: &mut Cursor) {
        if let Err(error) = outcome {
            tracing::debug!("{}", self.endpoint.redactor().error(error.clone()));
            if error.needs_login() {
                self.endpoint.next_token().await;
            }
        }
        cursor.pause(LONGEST_PAUSE).await;
    }

    /// The error for a server whose stream begins by naming another URL to post to.
    pub(super) async fn detect_old_transport(&self, credential: &Credential) -> Option<Error> {
        let first_event = async {
            let request = stream_request(&Session::default(), None);
            let response = self.endpoint.send(credential, &mut Attempt::default(), &request).await.ok()?;
            Box::pin(events(response)).next().await?.ok()?.event
        };
        (timeout(DRAIN * 2, first_event).await.ok()?? == "endpoint").then(|| {
            error!(
                Protocol,
                "{} speaks the old HTTP+SSE transport, which is not supported; \
                 use the vendor's Streamable HTTP URL, which often ends in /mcp in place of /sse",
                self.endpoint.name()
            )
        })
    }

    async fn open_stream(&self, session: &Session, cursor: &mut Cursor) -> Result<Result<Response, Reply>> {
        let request = stream_request(session, cursor.last_event.clone());
        let response = Box::pin(self.endpoint.send(&self.credential, &mut Attempt::default(), &request)).await?;
        accept_stream(response, cursor).await
    }

    /// Passes messages on until the stream ends, or the answer to `awaited` comes.
    pub(super) async fn read_events(
        &self,
        response: Response,
        session: &Session,
        awaited: Option<&Value>,
        cursor: &mut Cursor,
    ) -> Result<Option<Message>> {
        let (mut events, opened) = (Box::pin(events(response)), Instant::now());
        loop {
            let event = events.next().await;
            if opened.elapsed() > STEADY {
                cursor.pauses = 0;
            }
            let Some(event) = event.transpose()? else { return Ok(None) };
            cursor.last_event = event.id.and_then(|id| id.try_into().ok()).or(cursor.last_event.take());
            cursor.retry = event.retry.map(Duration::from_millis).or(cursor.retry);
            let data = event.data.filter(|_| event.event.as_deref().is_none_or(|kind| matches!(kind, "message" | "")));
            for message in data.and_then(|data| Message::parse_all(data.into())).into_iter().flatten() {
                if awaited.is_some_and(|id| message.answers(id)) {
                    // Only a stream that is read to its end frees its connection for the next request.
                    tokio::spawn(timeout(DRAIN, events.take(16).count()));
                    return Ok(Some(message));
                }
                // The bridge's own subscription is none of the host's business.
                if !(message.is("notifications/subscriptions/acknowledged") && session.init_result.is_object()) {
                    cursor.pauses = 0;
                    self.pass_on(message, session).await;
                }
            }
        }
    }
}

/// The response if it is an event stream, and otherwise the refusal.
pub(super) async fn accept_stream(response: Response, cursor: &mut Cursor) -> Result<Result<Response, Reply>> {
    if response.status().is_success() && net::has_media_type(response.headers(), "text/event-stream") {
        return Ok(Ok(response));
    }
    let reply = Reply::read_within(response, DRAIN).await;
    cursor.retry_after = reply.retry_after().map(Duration::from_secs);
    Ok(Err(reply))
}

/// A 409 says that the server has not yet noticed the end of the last stream.
pub(super) fn may_pass(refusal: &Reply) -> bool {
    refusal.is_transient() || refusal.status == StatusCode::CONFLICT
}

fn stream_request(session: &Session, last_event: Option<HeaderValue>) -> Request {
    let mut headers = session.headers();
    headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
    if let Some(id) = last_event {
        headers.insert("last-event-id", id);
    }
    Request::new(Method::GET, headers, Bytes::new())
}

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE_IN_A_CALL: Duration = Duration::from_secs(4);
/// A stream that stays open for this long has worked, even if it brought nothing.
const STEADY: Duration = Duration::from_secs(5);
const DRAIN: Duration = Duration::from_secs(1);
