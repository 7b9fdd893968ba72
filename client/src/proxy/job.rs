//! One line from the host, on its way to the server and back.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use super::host::{Host, Obstacle};
use super::link::Link;
use super::{Phase, login_tool, stand_in};
use crate::error::{Error, ErrorKind, LoginReason, Result, error};
use crate::mcp::{INTERNAL_ERROR, METHOD_NOT_FOUND, Message};
use crate::revision::is_stateless;

pub(super) struct Job {
    pub(super) name: String,
    pub(super) host: Arc<Host>,
    pub(super) link: Result<Arc<Link>>,
    pub(super) phase: watch::Receiver<Phase>,
}

/// The answer to a message, if it needs one, and whether the tools on offer have changed with it.
#[derive(Default)]
struct Outcome {
    answer: Option<Message>,
    changes_tools: bool,
}

impl Job {
    pub(super) async fn run(self, messages: Vec<Message>, is_batch: bool) {
        let outcomes = join_all(messages.iter().map(|message| self.handle(message, is_batch))).await;
        // The next message need not wait for a host that is slow to read this answer.
        messages[0].turn.end();
        let answers: Vec<Bytes> = outcomes.iter().filter_map(|it| Some(it.answer.as_ref()?.text.clone())).collect();
        let listed: Vec<_> = messages.iter().filter_map(Message::list).collect();
        let changes_tools = outcomes.iter().any(|outcome| outcome.changes_tools);
        let announcements = if changes_tools { self.host.interests.outdate_lists(&listed) } else { Vec::new() };
        match &answers[..] {
            [] => {}
            [answer] if !is_batch => self.host.send(answer.clone()).await,
            answers => self.host.send([b"[", &answers.join(&b',')[..], b"]"].concat().into()).await,
        }
        for announcement in announcements {
            self.host.send(announcement.text).await;
        }
    }

    async fn handle(&self, message: &Message, is_batch: bool) -> Outcome {
        // A subscription never ends by itself, so it is not waited for.
        let last = if message.is("subscriptions/listen") { Phase::Serving } else { Phase::Finishing };
        let (mut phase, mut is_answered) = (self.phase.clone(), false);
        tokio::select! {
            outcome = self.serve(message, is_batch, &mut is_answered) => return outcome,
            _ = async { phase.wait_for(|phase| *phase > last).await.map(drop) } => {}
        }
        if let Ok(link) = &self.link {
            link.connection.cancel(message, HOST_HAS_LEFT).await;
        }
        let is_owed = last == Phase::Finishing && !is_answered;
        let answer =
            message.request_id().filter(|_| is_owed).map(|id| Message::failure(id, INTERNAL_ERROR, HOST_HAS_LEFT));
        Outcome { answer, changes_tools: false }
    }

    async fn serve(&self, message: &Message, is_batch: bool, is_answered: &mut bool) -> Outcome {
        let Some(id) = message.request_id() else {
            let _ = self.relay(message).await;
            return Outcome::default();
        };
        if let (Ok(link), true) = (&self.link, login_tool::is_called_by(message)) {
            return self.call_login_tool(link, id).await;
        }
        let obstacle = self.host.obstacle();
        // A host pings to see whether this process is alive.
        if let Some(error) = obstacle.as_ref().filter(|_| message.is("ping")) {
            return Outcome { answer: Some(self.stand_in(message, id, error)), changes_tools: false };
        }
        let impatience = async {
            match (self.is_handshake(message), obstacle.is_some() && message.list().is_some()) {
                (true, _) if !is_batch => sleep(HANDSHAKE_PATIENCE).await,
                (_, true) if !is_batch => sleep(LIST_PATIENCE).await,
                _ => pending().await,
            }
        };
        let mut relay = pin!(self.relay(message));
        tokio::select! {
            relayed = &mut relay => return self.conclude(message, id, relayed).await,
            () = impatience => {}
        }
        // The host would soon give up. The server may only be slow, so its handshake goes on.
        let slow = self.conclude(message, id, Err(error!(Unavailable, "{} has not answered yet", self.name))).await;
        message.turn.end();
        if let Some(answer) = slow.answer {
            self.host.send(answer.text).await;
            *is_answered = true;
        }
        if self.note(relay.await.err()).await {
            self.host.announce_lists().await;
        }
        Outcome::default()
    }

    async fn relay(&self, message: &Message) -> Result<Option<Message>> {
        let relayed = async { self.link.clone()?.connection.relay(message).await };
        relayed.await.inspect_err(|error| tracing::warn!("{error}"))
    }

    async fn conclude(&self, request: &Message, id: &Value, relayed: Result<Option<Message>>) -> Outcome {
        match relayed {
            Ok(answer) => {
                let answer = answer.map(|answer| self.adapt(request, id, answer));
                Outcome { answer, changes_tools: self.note(None).await }
            }
            // One call's want of scope, or a passing fault, is no reason to take the tools away.
            Err(error) if !self.is_obstacle(request, &error) => {
                Outcome { answer: Some(failure(id, &error)), changes_tools: false }
            }
            Err(error) => {
                let answer = Some(self.stand_in(request, id, &error));
                Outcome { answer, changes_tools: self.note(Some(error)).await }
            }
        }
    }

    fn is_obstacle(&self, request: &Message, error: &Error) -> bool {
        let is_logged_out = matches!(error.kind(), ErrorKind::LoginNeeded(reason) if reason != LoginReason::MoreScope);
        // A host that is left with no list does not ask for one again.
        let leaves_no_tools = request.is("tools/list")
            && error.kind() == ErrorKind::Unavailable
            && request.own_revision().is_none()
            && !self.host.interests.holds("tools");
        is_logged_out || leaves_no_tools || self.is_handshake(request) || self.host.obstacle().is_some()
    }

    /// Whether the host gives up on a server that fails this request, and the proxy can answer it in good faith.
    /// An answer to `server/discover` commits the host to a revision that only the settings can vouch for.
    fn is_handshake(&self, request: &Message) -> bool {
        let is_known = |link: &Arc<Link>| is_stateless(link.server.settings().protocol.first_revision(None));
        request.is("initialize") || request.is("server/discover") && self.link.as_ref().is_ok_and(is_known)
    }

    /// Says whether the tools on offer have changed.
    async fn note(&self, obstacle: Option<Error>) -> bool {
        let token = match &self.link {
            Ok(link) if obstacle.is_some() => link.server.authorizer().unexpired_token().await,
            _ => None,
        };
        self.host.note(obstacle.map(|error| Obstacle { error, token }))
    }

    fn stand_in(&self, request: &Message, id: &Value, obstacle: &Error) -> Message {
        // A subscription is made up for only as a session opens.
        let is_too_late = request.is_subscription() && self.link.as_ref().is_ok_and(|it| it.connection.has_session());
        let result = match self.is_handshake(request) {
            true => Some(stand_in::handshake(request, &self.name)),
            false => stand_in::result(request, &self.name, Some(obstacle)).filter(|_| !is_too_late),
        };
        let Some(result) = result else { return failure(id, obstacle) };
        self.host.has_local_handshake.fetch_or(self.is_handshake(request), Ordering::Relaxed);
        self.host.interests.note(request);
        Message::success(id, &result)
    }

    /// Makes good the capabilities that the proxy adds to the server's.
    fn adapt(&self, request: &Message, id: &Value, answer: Message) -> Message {
        if request.is("initialize")
            && let Some(mut init_result) = answer.result::<Value>()
            && let Some(Value::Object(tools)) = init_result.pointer_mut("/capabilities/tools")
        {
            tools.insert("listChanged".to_owned(), true.into());
            return Message::success(id, &init_result);
        }
        let is_unknown =
            self.host.has_local_handshake.load(Ordering::Relaxed) && answer.error_code() == Some(METHOD_NOT_FOUND);
        let empty = is_unknown.then(|| stand_in::result(request, &self.name, None)).flatten();
        empty.map_or(answer, |result| Message::success(id, &result))
    }

    async fn call_login_tool(&self, link: &Link, id: &Value) -> Outcome {
        let checked = link.server.check().await;
        let changes_tools = self.note(checked.as_ref().err().cloned()).await;
        let text = match checked {
            Ok(_) => Ok(format!("{} works, and its tools can be used now.", self.name)),
            Err(error) if error.needs_login() => link.login_tool.instructions(&link.server).await,
            Err(error) => Err(error),
        };
        Outcome { answer: Some(Message::success(id, &login_tool::result(text))), changes_tools }
    }
}

fn failure(id: &Value, error: &Error) -> Message {
    Message::failure(id, if error.needs_login() { LOGIN_NEEDED } else { INTERNAL_ERROR }, &error.to_string())
}

/// Outside the range that JSON-RPC and MCP keep for themselves.
const LOGIN_NEEDED: i64 = 401;
const HOST_HAS_LEFT: &str = "the host has closed the proxy's input";

/// Codex waits 10 s for a server to start, and Claude Code 30 s.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);
const LIST_PATIENCE: Duration = Duration::from_secs(20);
