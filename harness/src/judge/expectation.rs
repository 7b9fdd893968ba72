//! Compares how operations ended with what a case expects of them.

use crate::history::{Expect, History, Moment, Operation, Outcome};
use crate::rules::last_moments;

/// An operation that did not end as it should.
#[derive(Clone, Debug)]
pub(super) struct Shortfall {
    /// Its index in the history.
    pub operation: usize,
    /// How it ended, as in "a's call failed".
    pub what: String,
    /// What it should have done, if the case says.
    should: Option<&'static str>,
    pub witnesses: Vec<Moment>,
    /// Whether it rests on a deadline.
    pub timed: bool,
    /// Whether the client failed. If so, that says something about the flaw only if it works without the flaw.
    pub failed: bool,
}

impl Shortfall {
    pub fn message(&self) -> String {
        match self.should {
            Some(should) => format!("{}; it should have {should}.", self.what),
            None => format!("{}.", self.what),
        }
    }

    fn of(history: &History, index: usize, should: Option<&'static str>) -> Self {
        let operation = &history.operations[index];
        let outcome = operation.outcome().map(Outcome::to_string).unwrap_or_default();
        Self {
            operation: index,
            what: format!("{}'s {} {outcome}", operation.process, operation.task),
            should,
            witnesses: last_moments(history, operation),
            timed: missed_deadline(history, operation),
            failed: !operation.worked(),
        }
    }
}

/// The first operation that did not end as its step or `plan` expects. A client that is not `articulate` cannot say
/// that it needs a login, so any refusal will do for that.
pub(super) fn unmet(history: &History, plan: Option<Expect>, articulate: bool) -> Option<Shortfall> {
    history.operations.iter().enumerate().find_map(|(index, operation)| {
        let expected = operation.expect.or_else(|| match plan? {
            Expect::NeedsLogin if operation.task.is_login() => Some(Expect::Works),
            expect if operation.task.is_login() || is_last_word(history, operation) => Some(expect),
            Expect::Works if operation.hung() => Some(Expect::Works),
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
        Some(Shortfall::of(history, index, Some(should)))
    })
}

/// The first sign that the client could not take part: a hang or, with nothing expected, a first login that failed.
pub(super) fn trouble(history: &History, plan: Option<Expect>) -> Option<Shortfall> {
    let operations = &history.operations;
    let failed_login = operations.iter().position(|operation| operation.task.is_login()).filter(|index| {
        let login = &operations[*index];
        login.expect.or(plan).is_none() && !matches!(login.outcome(), Some(Outcome::Worked | Outcome::Interrupted))
    });
    failed_login.or(operations.iter().position(Operation::hung)).map(|index| Shortfall::of(history, index, None))
}

/// Whether this is a closing call that was not tried again.
pub(super) fn is_last_word(history: &History, call: &Operation) -> bool {
    let mut closing = history.operations.iter().rev().take_while(|operation| operation.closing);
    closing
        .find(|operation| operation.process.name == call.process.name)
        .is_some_and(|last| last.started == call.started)
}

/// Whether more time might have changed how it ended: it hung, or it is a closing call that still failed when patience
/// ran out, and the server had refused none of its refreshes.
pub(super) fn missed_deadline(history: &History, operation: &Operation) -> bool {
    let failed = matches!(operation.outcome(), Some(Outcome::Error(_) | Outcome::Unproven));
    let refused = || history.during(operation).any(super::outage::is_refused_refresh);
    operation.hung() || operation.closing && failed && !refused()
}
