//! Event streams: the one that answers a request, and the one that a server keeps open to reach its client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::header::ACCEPT;
use http::{HeaderValue, Method, StatusCode};
use reqwest::Response;
use serde_json::{Value, json};
use sse_stream::{Sse, SseByteStream};
use tokio::time::{sleep, timeout};

use super::handshake::Session;
use super::{Connection, LARGEST_MESSAGE, Message};
use crate::error::{Error, ErrorKind, Result, error};
use crate::grant::Attempt;
use crate::net::{self, Reply};
use crate::text::origin;

/// Where a stream stopped, and how soon the server wants to see us again.
#[derive(Default)]
struct Cursor {
    last_event: Option<HeaderValue>,
    retry: Option<Duration>,
}

impl Connection {
    /// Reads up to the answer, resuming the stream each time that the server closes it early.
    pub(super) async fn await_answer(&self, mut response: Response, session: &Session, id: &Value) -> Result<Message> {
        let mut cursor = Cursor::default();
        loop {
            let url = response.url().clone();
            let error = match self.read_events(response, session, Some(id), &mut cursor).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => error!(Unavailable, "{} ended its stream without an answer", origin(&url)),
                Err(error) => error,
            };
            if cursor.last_event.is_none() || session.is_stateless() || error.kind() != ErrorKind::Unavailable {
                return Err(error);
            }
            sleep(cursor.retry.unwrap_or(FIRST_PAUSE).max(SHORTEST_PAUSE)).await;
            response = self.open_stream(session, &cursor).await?.map_err(|_| error)?;
        }
    }

    /// Gives the host what the server sends outside any request, through every new session. It never returns.
    pub(crate) async fn listen(&self) {
        let mut sessions = self.session.subscribe();
        loop {
            let session = sessions.borrow_and_update().clone().filter(|session| !session.is_stateless());
            let ended = async {
                match &session {
                    Some(session) if self.follow(session).await => {}
                    _ => std::future::pending().await,
                }
            };
            tokio::select! {
                () = ended => {}
                _ = sessions.changed() => continue,
            }
            if let Err(error) = self.session(session.as_ref(), &mut Attempt::default()).await {
                tracing::debug!("{error}");
            }
        }
    }

    /// Returns when there is no stream to be had, and says whether that is because the session has ended.
    async fn follow(&self, session: &Session) -> bool {
        let (mut cursor, mut pause, mut has_worked) = (Cursor::default(), FIRST_PAUSE, false);
        loop {
            match self.open_stream(session, &cursor).await {
                Ok(Ok(response)) => {
                    (pause, has_worked) = (FIRST_PAUSE, true);
                    if let Err(error) = self.read_events(response, session, None, &mut cursor).await {
                        tracing::debug!("{error}");
                    }
                }
                Ok(Err(reply)) if reply.is_transient() || reply.status == StatusCode::CONFLICT => {}
                // Servers without a stream say 404 too.
                Ok(Err(reply)) => return has_worked && reply.status == StatusCode::NOT_FOUND,
                Err(error) => self.sit_out(&error).await,
            }
            sleep(cursor.retry.filter(|_| pause == FIRST_PAUSE).unwrap_or(pause).max(SHORTEST_PAUSE)).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Asking again would cost a refresh each time, so a stream that needs a login waits for one.
    async fn sit_out(&self, error: &Error) {
        tracing::debug!("{error}");
        let stale = self.endpoint.authorizer().unexpired_token().await;
        while error.needs_login()
            && self.endpoint.authorizer().unexpired_token().await.is_none_or(|token| Some(token) == stale)
        {
            sleep(LOGIN_POLL).await;
        }
    }

    async fn open_stream(&self, session: &Session, cursor: &Cursor) -> Result<Result<Response, Reply>> {
        let mut headers = session.headers();
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        if let Some(id) = &cursor.last_event {
            headers.insert("last-event-id", id.clone());
        }
        let response = Box::pin(self.send(Method::GET, &headers, Bytes::new(), &mut Attempt::default())).await?;
        match response.status().is_success() && net::has_media_type(response.headers(), "text/event-stream") {
            true => Ok(Ok(response)),
            false => Reply::read(response).await.map(Err),
        }
    }

    /// Passes messages on until the stream ends, or the answer to `awaited` comes.
    async fn read_events(
        &self,
        response: Response,
        session: &Session,
        awaited: Option<&Value>,
        cursor: &mut Cursor,
    ) -> Result<Option<Message>> {
        let mut events = Box::pin(events(response));
        while let Some(event) = events.next().await {
            let event = event?;
            cursor.last_event = event.id.and_then(|id| id.try_into().ok()).or(cursor.last_event.take());
            cursor.retry = event.retry.map(Duration::from_millis).or(cursor.retry);
            let data = event.data.filter(|_| event.event.as_deref().is_none_or(|kind| matches!(kind, "message" | "")));
            for message in data.and_then(|data| Message::parse_all(data.into())).into_iter().flatten() {
                if awaited.is_some_and(|id| message.answers(id)) {
                    // Only a stream that is read to its end frees its connection for the next request.
                    tokio::spawn(timeout(DRAIN, events.take(16).count()));
                    return Ok(Some(message));
                }
                self.pass_on(message, session).await;
            }
        }
        Ok(None)
    }

    async fn pass_on(&self, message: Message, session: &Session) {
        if let Some(host) = &self.host {
            return drop(host.send(message.text).await);
        }
        let answer = match message.request_id() {
            Some(id) if message.is("ping") => Message::success(id, &json!({})),
            Some(id) => Message::failure(id, -32601, "Method not found"),
            None => return,
        };
        if let Err(error) = Box::pin(self.submit(session, &answer, &mut Attempt::default())).await {
            tracing::debug!("{error}");
        }
    }
}

/// The events in a response, of which none may be larger than a message.
pub(crate) fn events(response: Response) -> impl Stream<Item = Result<Sse>> {
    let url = response.url().clone();
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counted = unparsed.clone();
    let chunks = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|cause| net::transport_error(&cause, &url))?;
        match counted.fetch_add(chunk.len(), Ordering::Relaxed) > LARGEST_MESSAGE {
            true => Err(net::too_large(&url, LARGEST_MESSAGE)),
            false => Ok(chunk),
        }
    });
    SseByteStream::new(chunks).map(move |event| {
        unparsed.store(0, Ordering::Relaxed);
        event.map_err(|cause| stream_error(&cause))
    })
}

fn stream_error(cause: &sse_stream::Error) -> Error {
    match cause {
        sse_stream::Error::Body(cause) => cause.downcast_ref::<Error>().cloned(),
        _ => None,
    }
    .unwrap_or_else(|| error!(Protocol, "the server's event stream is malformed: {cause}"))
}

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LOGIN_POLL: Duration = Duration::from_secs(2);
const DRAIN: Duration = Duration::from_secs(1);
