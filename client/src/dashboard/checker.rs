//! Asks one server, again and again, whether it still takes our token.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};

use super::TICK;
use crate::clock::now;
use crate::store::Access;
use crate::{ErrorKind, Health, LoginReason, Result, Server};

pub(super) struct Checker {
    pub(super) server: Server,
    latest: watch::Sender<Option<Check>>,
    /// Keeps a slow check from overwriting the outcome of a later one.
    turn: Mutex<()>,
}

#[derive(Clone)]
pub(super) struct Check {
    pub(super) at: f64,
    pub(super) outcome: Result<Health>,
    /// How many have failed in a row, this one included.
    failures: u32,
    /// The token that was stored when it ended.
    access: Option<Access>,
}

impl Checker {
    pub(super) fn new(server: Server) -> Arc<Self> {
        Arc::new(Self { server, latest: watch::Sender::new(None), turn: Mutex::default() })
    }

    pub(super) fn latest(&self) -> Option<Check> {
        self.latest.borrow().clone()
    }

    pub(super) async fn check(&self) -> Result<Health> {
        let _turn = self.turn.lock().await;
        let outcome = self.server.check().await;
        let failures = if outcome.is_ok() { 0 } else { self.latest().map_or(0, |check| check.failures) + 1 };
        self.latest.send_replace(Some(Check { at: now(), outcome: outcome.clone(), failures, access: self.access() }));
        outcome
    }

    /// Goes by the wall clock, which unlike a timer runs on while a laptop sleeps.
    pub(super) async fn keep_checking(self: Arc<Self>, interval: Duration) {
        let is_due = |check: Check| (now() - check.at).abs() >= self.pause_after(&check).min(interval).as_secs_f64();
        loop {
            if self.latest().is_none_or(is_due) {
                let _ = self.check().await;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    fn pause_after(&self, check: &Check) -> Duration {
        let Err(error) = &check.outcome else {
            // Whether a server with no `auth` key still answers after a logout, only a check can tell.
            return if check.access.is_some() && self.access().is_none() { Duration::ZERO } else { Duration::MAX };
        };
        let soon = FIRST_RETRY.saturating_mul(check.failures).min(LONGEST_RETRY);
        match (error.kind(), self.access() != check.access) {
            // Such a check refreshes, so two dashboards would take each other's tokens for logins without end.
            (ErrorKind::LoginNeeded(LoginReason::TokenRefused), true) => soon,
            (_, true) => Duration::ZERO,
            (ErrorKind::Unavailable, false) => soon,
            (_, false) => Duration::MAX,
        }
    }

    pub(super) fn access(&self) -> Option<Access> {
        self.server.authorizer().stored_access()
    }
}

impl Check {
    /// Whether this may be no more than a dropped connection.
    pub(super) fn is_first_outage(&self) -> bool {
        self.failures == 1 && self.outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable)
    }
}

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
