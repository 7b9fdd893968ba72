//! Turns recordings into a case's result. Every verdict is decided here, with no I/O and no clock.
//!
//! A function that needs a recording which has not been made notes that in [`Recordings`] and returns `None`. Its caller
//! makes the recording, and calls again.

mod applicability;
pub mod basics;
mod expectation;
mod obligation;
mod outage;
mod reading;
mod recordings;
mod ruling;
mod servers;
mod store;
mod sweep;
#[cfg(test)]
mod tests;

use grantlab_reports::{Remark, Verdict};

pub use obligation::Excuse;
pub use recordings::{Attempt, Recorded, Recordings, Wanted};
pub use ruling::{Doubt, Ruling};
pub use sweep::Extent;

use crate::history::{Expect, Provision};
use crate::plan::Plan;
use crate::rules::Breach;
use crate::rules::catalog::Evidence;
use crate::target::TargetFile;
use basics::Basics;

/// The judge of one client.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    /// What the client says of itself.
    pub target: &'a TargetFile,
    /// What it was seen to manage.
    pub basics: &'a Basics,
}

impl Judge<'_> {
    /// The result of a plan. A client that rightly refuses is tried again if it has what the plan `works-with`.
    pub fn rule_on(self, plan: &Plan, recordings: &mut Recordings) -> Option<Ruling> {
        if plan.is_sweep() {
            return self.sweep(plan, recordings);
        }
        let ruling = self.confirmed(plan, recordings)?;
        let refusal = self.refusal(plan, &ruling.recording).filter(|_| ruling.verdict() == Verdict::Pass);
        let Some(refusal) = refusal else { return Some(ruling) };
        if plan.works_with.is_empty() || !plan.works_with.iter().all(|feature| self.has(feature)) {
            return Some(Ruling { remark: Some((Remark::RefusesSafely, refusal.what)), ..ruling });
        }
        let remedied = self.confirmed(&plan.remedied(), recordings)?;
        let is_setting = |it: &&str| self.target.setting.contains_key(*it) || Provision::for_feature(it).is_some();
        let settings: Vec<_> = plan.works_with.iter().map(String::as_str).filter(is_setting).collect();
        let remark = (!settings.is_empty()).then(|| (Remark::NeedsSetting, settings.join(", ")));
        Some(Ruling { remark, flaky: remedied.flaky.clone().or(ruling.flaky), ..remedied })
    }

    /// Only a missed deadline is doubted, since a crowded machine can cause one.
    fn confirmed(self, plan: &Plan, recordings: &mut Recordings) -> Option<Ruling> {
        let first = self.read(plan, recordings.of_case(plan, Attempt::First)?, recordings)?;
        if first.missed_deadline().is_none() {
            return Some(first);
        }
        let second = self.read(plan, recordings.of_case(plan, Attempt::Second)?, recordings)?;
        Some(first.confirmed_by(second))
    }

    /// The first operation that failed, where the case lets a safe client refuse a server that others work with.
    fn refusal(self, plan: &Plan, recording: &Recorded) -> Option<expectation::Shortfall> {
        let asks = !plan.works_with.is_empty() || plan.rules().any(|it| it.evidence == Some(Evidence::WorksOrRefuses));
        let may_refuse = asks && matches!(plan.expect, Some(Expect::Either | Expect::Refuses));
        may_refuse.then(|| expectation::unmet(&recording.history, Some(Expect::Works), true)).flatten()
    }

    fn has(self, feature: &str) -> bool {
        let declared = self.target.has(feature) && !self.basics.lacks(feature);
        let is_learnable = self.target.has("store-calls")
            && !self.basics.lacks("store-calls")
            && !self.target.lacks.iter().any(|it| it == feature);
        match self.basics.store_shows(feature) {
            Some(shown) if feature == "store-calls" => declared && shown,
            None if feature == "issuer-member" => declared && self.has("token-file"),
            shown => declared || is_learnable && shown == Some(true),
        }
    }
}

impl Breach {
    /// Whether this rule's breach is known to follow from that one's.
    fn is_symptom_of(&self, cause: &Self) -> bool {
        self.text().symptom_of.iter().any(|rule| rule == cause.rule)
    }
}
