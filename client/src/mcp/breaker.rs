//! Spares a failing MCP server. It stands after the refresh, so it never holds one up.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::Secret;
use crate::error::{Result, error};

#[derive(Default)]
pub(super) struct Breaker(Mutex<Streak>);

/// The failures in a row under one token.
#[derive(Default)]
struct Streak {
    token: Option<Secret>,
    failures: u32,
    open_until: Option<Instant>,
}

impl Breaker {
    /// A new token starts afresh: some servers answer an expired one with a 500.
    pub(super) fn admit(&self, token: Option<&Secret>) -> Result<()> {
        let mut streak = self.streak();
        if streak.token.as_ref() != token {
            *streak = Streak { token: token.cloned(), ..Streak::default() };
        }
        match streak.open_until.and_then(|until| until.checked_duration_since(Instant::now())) {
            Some(left) => Err(error!(
                Unavailable,
                "the server failed {} times in a row, so it is left alone for another {:.1} s",
                streak.failures,
                left.as_secs_f64()
            )),
            None => Ok(()),
        }
    }

    pub(super) fn record(&self, has_failed: bool) {
        let mut streak = self.streak();
        streak.failures = if has_failed { streak.failures.saturating_add(1) } else { 0 };
        let excess = streak.failures.checked_sub(TOLERATED);
        streak.open_until = excess.map(|excess| Instant::now() + FIRST_PAUSE * (1 << excess.min(DOUBLINGS)));
    }

    fn streak(&self) -> MutexGuard<'_, Streak> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const TOLERATED: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const DOUBLINGS: u32 = 3;
