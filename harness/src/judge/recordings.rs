//! The recordings that the judge has been given, and those that it still needs.

use std::ops::Deref;
use std::sync::Arc;

use super::sweep::Swept;
use crate::history::{Outcome, Recording};
use crate::plan::Plan;

/// What has been recorded for one case, or for the basics.
#[derive(Default)]
pub struct Recordings {
    made: Vec<(Wanted, Recorded)>,
    wanted: Vec<Wanted>,
    /// What came of the parts of a sweep whose recordings are gone.
    pub(super) swept: Vec<(Plan, Swept)>,
}

/// A run that the judge needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    /// What to run.
    pub plan: Plan,
    /// Which run of it this is.
    pub attempt: Attempt,
    /// Whether it is a control, whose recording serves every case that has the same one.
    pub control: bool,
}

/// Which run of a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Attempt {
    /// The usual one.
    First,
    /// The one after a missed deadline, which should have the machine to itself.
    Second,
}

/// A recording in which an operation has worked only if the server saw it work.
#[derive(Clone, Debug)]
pub struct Recorded(Arc<Recording>);

impl Recordings {
    /// The runs that have been asked for since the last call.
    pub fn take_wanted(&mut self) -> Vec<Wanted> {
        std::mem::take(&mut self.wanted)
    }

    /// Supplies one of them.
    pub fn add(&mut self, wanted: Wanted, recorded: Recorded) {
        self.made.push((wanted, recorded));
    }

    pub(super) fn of_case(&mut self, plan: &Plan, attempt: Attempt) -> Option<Recorded> {
        self.get(plan, attempt, false)
    }

    /// The run of a control that counts: the second, if the first `missed` a deadline.
    pub(super) fn of_control(&mut self, plan: &Plan, missed: impl Fn(&Recorded) -> bool) -> Option<Recorded> {
        let first = self.get(plan, Attempt::First, true)?;
        if missed(&first) { self.get(plan, Attempt::Second, true) } else { Some(first) }
    }

    /// Forgets all but this plan's recordings, and the controls.
    pub(super) fn keep_only(&mut self, plan: &Plan) {
        self.made.retain(|(wanted, _)| wanted.control || wanted.plan == *plan);
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&Plan, &Recorded)> {
        self.made.iter().map(|(wanted, recorded)| (&wanted.plan, recorded))
    }

    fn get(&mut self, plan: &Plan, attempt: Attempt, control: bool) -> Option<Recorded> {
        let is_it = |it: &Wanted| (it.attempt, it.control, &it.plan) == (attempt, control, plan);
        let made = self.made.iter().find(|(wanted, _)| is_it(wanted)).map(|(_, recorded)| recorded.clone());
        if made.is_none() && !self.wanted.iter().any(is_it) {
            self.wanted.push(Wanted { plan: plan.clone(), attempt, control });
        }
        made
    }
}

impl From<Recording> for Recorded {
    fn from(mut recording: Recording) -> Self {
        let history = &mut recording.history;
        for index in 0..history.operations.len() {
            let operation = &history.operations[index];
            if operation.worked() && !history.shows_success(operation) {
                history.operations[index].finished = Some((operation.end(), Outcome::Unproven));
            }
        }
        Self(Arc::new(recording))
    }
}

impl Deref for Recorded {
    type Target = Recording;

    fn deref(&self) -> &Recording {
        &self.0
    }
}
