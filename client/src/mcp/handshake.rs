//! Finds a revision that the server speaks, and opens a session in it.

use serde_json::{Value, json};

use super::post::Posted;
use super::session::Session;
use super::{Connection, Message};
use crate::Protocol;
use crate::error::{Error, Result, error};
use crate::grant::{Attempt, Credential};
use crate::revision::{NEWEST_WITH_HANDSHAKE, REVISIONS, is_stateless};
use crate::text::excerpt;

impl Connection {
    pub(super) async fn shake_hands(&self, attempt: &mut Attempt) -> Result<Session> {
        let (settings, init_params) = (self.endpoint.settings(), &self.init_params);
        let negotiate = async {
            let mut tried = vec![settings.protocol.first_revision(init_params["protocolVersion"].as_str())];
            let mut first_error = None;
            loop {
                let rejection = match self.offer(tried[tried.len() - 1], init_params, attempt).await? {
                    Ok(session) => return Ok(session),
                    Err(rejection) => rejection,
                };
                let next = rejection.next_revision(&settings.protocol, &tried);
                let error = first_error.take().unwrap_or(rejection.error);
                match next {
                    Some(revision) => tried.push(revision),
                    None if matches!(rejection.status, 400 | 404 | 405) => {
                        let credential = Credential::Fixed(attempt.token.clone());
                        return Err(self.detect_old_transport(&credential).await.unwrap_or(error));
                    }
                    None => return Err(error),
                }
                first_error = Some(error);
            }
        };
        self.endpoint.within(settings.connect_timeout, negotiate).await
    }

    async fn offer(
        &self,
        revision: &str,
        init_params: &Value,
        attempt: &mut Attempt,
    ) -> Result<Result<Session, Rejection>> {
        let (mut session, request) = if is_stateless(revision) {
            let session = Session::stateless(revision.to_owned(), init_params.clone());
            let request = session.stamp(&Message::request(self.next_id(), "server/discover", &json!({})));
            (session, request)
        } else {
            let mut init_params = init_params.clone();
            init_params["protocolVersion"] = revision.into();
            (Session::default(), Message::request(self.next_id(), "initialize", &init_params))
        };
        let posted = self.post(&session, &request, attempt).await?;
        let (status, session_id) = match &posted {
            Posted::Accepted { session_id, .. } => (200, session_id.clone()),
            Posted::Rejected(reply) => (reply.status.as_u16(), None),
        };
        let answer = match posted.into_answer(&request) {
            Ok(answer) => answer,
            Err(error) => return Ok(Err(Rejection { status, detail: Value::Null, error })),
        };
        let Some(result) = answer.as_ref().and_then(Message::result::<Value>).filter(Value::is_object) else {
            let detail = answer.and_then(|answer| answer.error()).unwrap_or_default();
            let error = self.refused(request.method.as_deref().unwrap_or_default(), &detail);
            return Ok(Err(Rejection { status, detail, error }));
        };
        if session.is_stateless() {
            session.init_result = session.init_result_from_discovery(&result);
            return Ok(Ok(session));
        }

        // A host judges the server's choice of revision for itself.
        let chosen = result["protocolVersion"].as_str().unwrap_or(revision).to_owned();
        if is_stateless(&chosen) || (self.host.is_none() && !REVISIONS.contains(&chosen.as_str()) && chosen != OLDEST) {
            return Err(error!(
                Protocol,
                "the server chose the MCP revision {:?}, which is not supported",
                excerpt(&chosen)
            ));
        }
        let is_anonymous = attempt.token.is_none();
        let session = Session { revision: chosen, id: session_id, init_result: result, is_anonymous, ..session };
        match self.post(&session, &Message::notification(INITIALIZED, None), &mut Attempt::default()).await? {
            Posted::Rejected(reply) if reply.is_transient() => return Err(reply.failure(INITIALIZED)),
            // It may have ended already.
            Posted::Rejected(_) => {}
            Posted::Accepted { .. } => session.trust(attempt),
        }
        Ok(Ok(session))
    }

    pub(super) fn refused(&self, method: &str, error: &Value) -> Error {
        let (name, words) =
            (self.endpoint.name(), self.endpoint.redactor().excerpt(error["message"].as_str().unwrap_or("no result")));
        match error["code"].as_i64() {
            Some(code) => error!(Refused, "{name} answered {method} with error {code}: {words}"),
            None => error!(Protocol, "{name} answered {method} with {words}"),
        }
    }
}

/// A server's no to one revision.
struct Rejection {
    status: u16,
    /// The JSON-RPC error, if there was one.
    detail: Value,
    error: Error,
}

impl Rejection {
    fn next_revision(&self, protocol: &Protocol, tried: &[&str]) -> Option<&'static str> {
        let is_open = |revision: &&str| {
            !tried.contains(revision)
                && match protocol {
                    Protocol::Auto => true,
                    Protocol::Legacy => !is_stateless(revision),
                    Protocol::Stateless => is_stateless(revision),
                    Protocol::Revision(_) => false,
                }
        };
        let mut open = REVISIONS.into_iter().filter(is_open);
        if let Some(supported) = self.detail["data"]["supported"].as_array() {
            return open.find(|revision| supported.iter().any(|listed| listed == revision));
        }
        match (self.detail["code"].as_i64(), self.status) {
            // No `initialize` here, or a complaint that only a stateless server makes.
            (Some(-32601 | -32022..=-32020), _) => open.next(),
            // Some servers refuse a revision that is new to them, where they should offer their own.
            (Some(-32602), _) | (_, 400) => open.clone().find(|revision| !is_stateless(revision)).or(open.next()),
            _ => None,
        }
    }
}

pub(super) fn own_init_params() -> Value {
    json!({
        "protocolVersion": NEWEST_WITH_HANDSHAKE,
        "capabilities": {},
        "clientInfo": { "name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION") },
    })
}

const INITIALIZED: &str = "notifications/initialized";
/// It predates this transport, yet servers that offer the transport still answer with it.
const OLDEST: &str = "2024-11-05";
