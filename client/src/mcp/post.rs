//! One message in one session, and the server's reply to it.

use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method};
use reqwest::Response;
use serde_json::Value;

use super::endpoint::Request;
use super::session::Session;
use super::{Connection, LARGEST_MESSAGE, Message, SESSION_HEADER};
use crate::error::{Error, Result, error};
use crate::grant::Attempt;
use crate::net::{self, Reply};

/// What the server made of one POST.
pub(super) enum Posted {
    Accepted { answer: Option<Box<Message>>, session_id: Option<HeaderValue> },
    Rejected(Box<Reply>),
}

impl Connection {
    pub(super) async fn post(&self, session: &Session, message: &Message, attempt: &mut Attempt) -> Result<Posted> {
        let response = self.submit(session, message, attempt).await?;
        self.read_reply(response, session, message).await
    }

    pub(super) async fn submit(&self, session: &Session, message: &Message, attempt: &mut Attempt) -> Result<Response> {
        self.endpoint.send(&self.credential, attempt, &self.request_for(session, message)).await
    }

    pub(super) fn request_for(&self, session: &Session, message: &Message) -> Request {
        let mut headers: HeaderMap = session.headers();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if session.is_stateless() {
            headers.extend(self.tools.mirror(message));
        }
        // Anything but a request keeps its turn until the server has taken it, which it does at once.
        let turn = message.request_id().map(|_| message.turn.clone()).unwrap_or_default();
        Request { turn, ..Request::new(Method::POST, headers, message.text.clone()) }
    }

    pub(super) async fn read_reply(&self, response: Response, session: &Session, message: &Message) -> Result<Posted> {
        if !response.status().is_success() {
            return Ok(Posted::Rejected(Box::new(Reply::read(response).await?)));
        }
        let session_id = response.headers().get(SESSION_HEADER).cloned();
        let Some(id) = message.request_id() else { return Ok(Posted::Accepted { answer: None, session_id }) };
        let session = Session { id: session_id.clone().or(session.id.clone()), ..session.bare() };
        let answer = match net::has_media_type(response.headers(), "text/event-stream") {
            true => self.await_answer(response, &session, id).await?,
            false => self.read_answer(response, &session, id).await?,
        };
        Ok(Posted::Accepted { answer: Some(Box::new(answer.as_answer_to(id, self.endpoint.redactor()))), session_id })
    }

    async fn read_answer(&self, response: Response, session: &Session, id: &Value) -> Result<Message> {
        let head = Reply::head_of(&response);
        let body = net::read_body(response, LARGEST_MESSAGE).await?;
        let (mut answer, mut is_misaddressed) = (None, false);
        for message in Message::all_in(&body) {
            match message.method {
                Some(_) => self.pass_on(message, session).await,
                None if message.answers(id) => answer = answer.or(Some(message)),
                None => is_misaddressed = true,
            }
        }
        answer.ok_or_else(|| match head.with_body(body.slice(..body.len().min(4096))) {
            reply if is_misaddressed => error!(Protocol, "{} answered with another id than {id}", reply.place()),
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
        let error = Message::all_in(&reply.body).find(|error| error.error_code().is_some());
        if let (Some(error), Some(id), false) = (error, request.request_id(), reply.is_transient()) {
            return Ok(Some(error.as_answer_to(id, &reply.redactor)));
        }
        let failure = reply.failure(request.method.as_deref().unwrap_or("an answer"));
        // A host on stdio cannot see the header.
        let wait = match (reply.retry_after(), reply.headers.get(RETRY_AFTER).and_then(|date| date.to_str().ok())) {
            (Some(seconds), _) => format!("for {seconds} s"),
            (None, Some(date)) => format!("until {}", reply.redactor.excerpt(date)),
            (None, None) => return Err(failure),
        };
        Err(Error::new(failure.kind(), format!("{failure}; the server asks to wait {wait}")))
    }
}
