//! Keeps a session that works.
//!
//! Servers end a session with any status, and most refusals do not say whether the tool ran. So a session that is in
//! doubt is tried with a `ping` before it is given a request that could not be repeated.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::message::METHOD_NOT_FOUND;
use super::post::Posted;
use super::{Connection, Message, SESSION_HEADER};
use crate::Secret;
use crate::error::{ErrorKind, LoginReason, Result};
use crate::grant::Attempt;
use crate::revision::{VERSION_HEADER, is_stateless};

/// What a handshake settled. In the stateless revisions that is only the revision.
#[derive(Default)]
pub(super) struct Session {
    /// Empty until it has been negotiated.
    pub(super) revision: String,
    pub(super) id: Option<HeaderValue>,
    /// The parameters of `initialize`, and its result.
    pub(super) init_params: Value,
    pub(super) init_result: Value,
    pub(super) is_anonymous: bool,
    pub(super) last_success: Mutex<Option<Success>>,
}

/// A request that has worked in a session, with no failure since.
pub(super) struct Success {
    token: Option<Secret>,
    /// By the wall clock, which runs on while a laptop sleeps.
    at: SystemTime,
    /// Whether the session has gone on working after the server refused a token of it, and so is tied to none.
    takes_any_token: bool,
}

impl Session {
    pub(super) fn stateless(revision: String, init_params: Value) -> Self {
        Self { revision, init_params, ..Self::default() }
    }

    /// Only what goes on the wire.
    pub(super) fn bare(&self) -> Self {
        Self { revision: self.revision.clone(), id: self.id.clone(), ..Self::default() }
    }

    pub(super) fn is_stateless(&self) -> bool {
        is_stateless(&self.revision)
    }

    pub(super) fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(revision) = HeaderValue::from_str(&self.revision).ok().filter(|revision| !revision.is_empty()) {
            headers.insert(VERSION_HEADER, revision);
        }
        if let Some(id) = &self.id {
            headers.insert(SESSION_HEADER, id.clone());
        }
        headers
    }

    /// Whether it has lately worked with this token. Some servers tie a session to its first one.
    pub(super) fn is_trusted_with(&self, token: Option<&Secret>) -> bool {
        let vouches = |last: &Success| {
            (last.takes_any_token || last.token.as_ref() == token)
                && last.at.elapsed().is_ok_and(|idle| idle < LONGEST_IDLE)
        };
        self.id.is_none() || self.last_success().as_ref().is_some_and(vouches)
    }

    /// Takes note that the attempt's latest request has worked.
    pub(super) fn trust(&self, attempt: &Attempt) {
        let mut last = self.last_success();
        let takes_any_token =
            last.as_ref().is_some_and(|last| last.takes_any_token || attempt.has_replaced(&last.token));
        *last = Some(Success { token: attempt.token.clone(), at: SystemTime::now(), takes_any_token });
    }

    pub(super) fn doubt(&self) {
        *self.last_success() = None;
    }

    fn last_success(&self) -> MutexGuard<'_, Option<Success>> {
        self.last_success.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Why the current session may not do.
#[derive(Clone, Copy)]
pub(super) enum Concern<'a> {
    None,
    Doubted(&'a Arc<Session>),
    Ended(&'a Arc<Session>),
}

impl Connection {
    /// The current session, or a new one. An old one is given up only once a new one is open, so an outage ends none.
    pub(super) async fn session(&self, concern: Concern<'_>, attempt: &mut Attempt) -> Result<Arc<Session>> {
        let _opening = self.opening.lock().await;
        let current = self.session.borrow().clone();
        if let Some(current) = &current {
            let has_ended = match concern {
                Concern::Doubted(it) if Arc::ptr_eq(it, current) && !it.is_trusted_with(attempt.token.as_ref()) => {
                    Box::pin(self.fails_a_ping(it, attempt)).await?
                }
                Concern::Ended(it) => Arc::ptr_eq(it, current),
                _ => false,
            };
            if !has_ended {
                return Ok(current.clone());
            }
            tracing::debug!("the server has ended the session; opening another");
            attempt.forget_refusal();
        }
        let session = Arc::new(Box::pin(self.shake_hands(attempt)).await?);
        if !session.is_stateless() {
            Box::pin(self.restore_interests(&session)).await?;
        }
        if current.is_some() {
            // Whatever changed in between was announced to nobody.
            for notification in self.interests.outdate_lists(&[]) {
                self.pass_on(notification, &session).await;
            }
        }
        self.session.send_replace(Some(session.clone()));
        Ok(session)
    }

    /// A server that is too busy for a ping, or does not know the method, has not ended the session.
    async fn fails_a_ping(&self, session: &Session, attempt: &mut Attempt) -> Result<bool> {
        let ping = Message::request(self.next_id(), "ping", &json!({}));
        let fails = match timeout(PING_PATIENCE, self.post(session, &ping, attempt)).await {
            Ok(Ok(Posted::Rejected(reply))) if reply.status == StatusCode::TOO_MANY_REQUESTS => false,
            Ok(Ok(posted)) => match posted.into_answer(&ping) {
                Ok(answer) => answer.and_then(|it| it.error_code()).is_some_and(|code| code != METHOD_NOT_FOUND),
                Err(_) => true,
            },
            Ok(Err(error)) => match error.kind() {
                ErrorKind::LoginNeeded(LoginReason::TokenRefused) => true,
                ErrorKind::Protocol => false,
                _ => return Err(error),
            },
            Err(_) => false,
        };
        if !fails {
            session.trust(attempt);
        }
        Ok(fails)
    }

    async fn restore_interests(&self, session: &Session) -> Result<()> {
        for (method, params) in self.interests.requests() {
            let request = Message::request(self.next_id(), method, &params);
            let answer = self.post(session, &request, &mut Attempt::default()).await?.into_answer(&request);
            let refusal = answer.map_or_else(Some, |answer| Some(self.refused(method, &answer?.error()?)));
            match refusal {
                Some(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                Some(error) => tracing::warn!("in the new session, {error}"),
                None => {}
            }
        }
        Ok(())
    }
}

/// Servers drop idle sessions, and restart.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
const PING_PATIENCE: Duration = Duration::from_secs(5);
