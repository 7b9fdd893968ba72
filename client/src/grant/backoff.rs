//! The pause that all processes keep after a refresh has failed for a passing reason.

use std::time::Duration;

use crate::clock::now;
use crate::error::{Error, ErrorKind, error};
use crate::store::Backoff;

impl Backoff {
    pub(super) fn after(last: Option<&Self>, error: &Error, retry_after: Option<u64>) -> Self {
        let failures = last.map_or(0, |last| last.failures).saturating_add(1);
        let own = (FIRST_PAUSE_SECONDS * 2f64.powf(f64::from(failures - 1))).min(LONGEST_PAUSE_SECONDS);
        let asked =
            retry_after.filter(|_| error.kind() == ErrorKind::Unavailable).unwrap_or(0).min(LONGEST_RETRY_AFTER);
        let since = now();
        Self { failures, since, until: since + own.max(asked as f64), reason: error.to_string() }
    }

    /// What is left of it, and the error for a caller that does not wait.
    pub(super) fn remainder(&self) -> Option<(Duration, Error)> {
        // A clock that was set back must not stretch the pause.
        let left = Duration::try_from_secs_f64(self.until - now()).ok().filter(|_| now() >= self.since)?;
        Some((left, error!(Unavailable, "{}; the next try is in {:.1} s", self.reason, left.as_secs_f64())))
    }
}

const FIRST_PAUSE_SECONDS: f64 = 0.1;
const LONGEST_PAUSE_SECONDS: f64 = 2.0;
const LONGEST_RETRY_AFTER: u64 = 60;
