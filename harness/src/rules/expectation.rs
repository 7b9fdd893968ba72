//! Compares how operations ended with what a case expects of them.

use super::last_moments;
use crate::history::{Expect, History, Moment, Operation, Outcome};

/// An operation that did not end as it should.
#[derive(Clone, Debug)]
pub struct Shortfall {
    /// What happened, and to whom.
    pub message: String,
    /// The moments that show it.
    pub witnesses: Vec<Moment>,
    /// Whether it rests on a deadline.
    pub timed: bool,
    /// Whether the client failed. If so, that says something about the flaw only if it works without the flaw.
    pub failed: bool,
}

/// The first operation that did not end as its step or `plan` expects. A client that is not `articulate` cannot say
/// that it needs a login, so any refusal will do for that.
pub fn unmet(history: &History, plan: Option<Expect>, articulate: bool) -> Option<Shortfall> {
    history.operations.iter().find_map(|operation| {
        let expected = operation.expect.or_else(|| match plan? {
            Expect::NeedsLogin if operation.task.is_login() => Some(Expect::Works),
            expect if operation.task.is_login() || is_last_word(history, operation) => Some(expect),
            Expect::Works if matches!(operation.outcome()?, Outcome::Hung(_)) => Some(Expect::Works),
            _ => None,
        })?;
        let should = match (expected, operation.outcome()?) {
            (Expect::Either, _) | (_, Outcome::Interrupted) | (Expect::Works, Outcome::Worked) => return None,
            (Expect::NeedsLogin, Outcome::NeedsLogin(_)) => return None,
            (Expect::NeedsLogin, Outcome::Error(_) | Outcome::Unproven) if !articulate => return None,
            (Expect::Refuses, Outcome::Worked | Outcome::Hung(_)) => "refused",
            (Expect::Refuses, _) => return None,
            (Expect::NeedsLogin, _) => "asked for a login",
            (Expect::Works, _) => "worked",
        };
        Some(shortfall(history, operation, &format!("; it should have {should}")))
    })
}

/// The first sign that the client could not take part: a crash, a hang, or with nothing expected, a first login that
/// failed.
pub fn trouble(history: &History, plan: Option<Expect>) -> Option<Shortfall> {
    let first_login = history.operations.iter().find(|operation| operation.task.is_login());
    let failed = |login: &&Operation| !matches!(login.outcome(), Some(Outcome::Worked | Outcome::Interrupted));
    let unexpected = first_login.filter(|login| login.expect.or(plan).is_none()).filter(failed);
    let broke = |it: &&Operation| matches!(it.outcome(), Some(Outcome::Crashed(_) | Outcome::Hung(_)));
    unexpected.or_else(|| history.operations.iter().find(broke)).map(|operation| shortfall(history, operation, ""))
}

/// Whether this is a closing call that was not tried again.
pub(super) fn is_last_word(history: &History, call: &Operation) -> bool {
    let mut closing = history.operations.iter().rev().take_while(|operation| operation.closing);
    closing
        .find(|operation| operation.process.name == call.process.name)
        .is_some_and(|last| last.started == call.started)
}

fn shortfall(history: &History, operation: &Operation, ending: &str) -> Shortfall {
    let outcome = operation.outcome().map(Outcome::to_string).unwrap_or_default();
    // A closing call that still fails has run out of patience.
    let impatient = operation.closing && matches!(operation.outcome(), Some(Outcome::Error(_) | Outcome::Unproven));
    Shortfall {
        message: format!("{}'s {} {outcome}{ending}.", operation.process, operation.task),
        witnesses: last_moments(history, operation),
        timed: impatient || matches!(operation.outcome(), Some(Outcome::Hung(_))),
        failed: !operation.worked(),
    }
}
