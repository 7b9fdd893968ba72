//! One plan, driven and judged, with its control where it needs one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use grantlab_reports::Verdict;
use tokio::sync::OnceCell;

use crate::driver::{self, Pace, Recording, Ticket};
use crate::history::{Expect, Provision};
use crate::plan::Plan;
use crate::rules::expectation::{self, Shortfall};
use crate::rules::{self, Assessment, Breach, Run, catalog, situations};
use crate::target::{Target, TargetError};

/// Tries plans on one client.
pub struct Bench {
    /// The client.
    pub target: Target,
    /// Why each control failed, if it did. Many cases share one.
    controls: Mutex<HashMap<String, Arc<OnceCell<Option<String>>>>>,
}

/// What came of one plan.
#[derive(Clone, Debug)]
pub struct Trial {
    /// What happened.
    pub recording: Recording,
    /// The rules that were broken, causes first, and those that were exercised.
    pub assessment: Assessment,
    /// The situations that occurred.
    pub situations: Vec<&'static str>,
    /// Why the run cannot count as a pass even if no rule was broken.
    pub doubt: Option<Doubt>,
    /// Where the client was free to refuse: that it did, or which setting it needed.
    pub remark: Option<String>,
}

/// Why a trial is inconclusive.
#[derive(Clone, Debug)]
pub struct Doubt {
    /// For people.
    pub reason: String,
    /// Whether it rests on a deadline.
    pub timed: bool,
}

impl Bench {
    /// A bench for this client.
    pub fn new(target: Target) -> Self {
        Self { target, controls: Mutex::default() }
    }

    /// Waits for the plan's turn, then tries it.
    pub async fn attempt(&self, plan: &Plan, pace: &Arc<Pace>) -> Result<Trial, TargetError> {
        self.attempt_now(plan, pace, pace.admit().await).await
    }

    /// Drives and judges a plan. A client that rightly refuses is tried again if it has what the plan `works-with`.
    pub async fn attempt_now(&self, plan: &Plan, pace: &Arc<Pace>, ticket: Ticket) -> Result<Trial, TargetError> {
        let trial = self.judge(plan, pace, ticket).await?;
        let asked = !plan.works_with.is_empty() || plan.proves.iter().any(|rule| rule == "vendor.works");
        let free = asked && matches!(plan.expect, Some(Expect::Either | Expect::Refuses));
        let refusal = free.then(|| expectation::unmet(&trial.recording.history, Some(Expect::Works), true)).flatten();
        let Some(refusal) = refusal.filter(|_| trial.verdict() == Verdict::Pass) else { return Ok(trial) };
        let refusal = refusal.message.trim_end_matches("; it should have worked.");
        if plan.works_with.is_empty() || !plan.works_with.iter().all(|it| self.target.file.has(it)) {
            return Ok(Trial { remark: Some(format!("refuses safely: {refusal}.")), ..trial });
        }
        let second = self.judge(&plan.remedied(), pace, pace.admit().await).await?;
        let is_setting = |it: &&str| self.target.file.setting.contains_key(*it) || Provision::for_feature(it).is_some();
        let settings: Vec<_> = plan.works_with.iter().map(String::as_str).filter(is_setting).collect();
        let remark = format!("needs a setting: {}.", settings.join(", "));
        Ok(Trial { remark: Some(remark).filter(|_| !settings.is_empty()), ..second })
    }

    async fn judge(&self, plan: &Plan, pace: &Arc<Pace>, ticket: Ticket) -> Result<Trial, TargetError> {
        let recording = driver::drive(plan, &self.target, ticket).await?;
        let (mut assessment, situations) = {
            let run = Run::of(&recording);
            let mut assessment = run.assess(|rule| plan.proves.iter().any(|proved| proved == rule));
            if plan.expect.is_none() {
                run.outages().into_iter().for_each(|breach| assessment.add(breach));
            }
            (assessment, situations::occurred(&run))
        };
        assessment.breaches.retain(|breach| !plan.waive.contains_key(breach.rule));

        let unmet = self.unmet(plan, &recording).filter(|it| !(it.failed && assessment.explains_failure()));
        let demands = plan.steps.iter().map(|step| step.options.expect).chain([plan.expect]);
        let must_refuse = demands.flatten().any(|expect| matches!(expect, Expect::Refuses | Expect::NeedsLogin));
        let needs_control = unmet.as_ref().map_or(must_refuse && assessment.breaches.is_empty(), |it| it.failed);
        let control_failure = if needs_control { self.control_failure(plan, pace).await? } else { None };

        let proved: Vec<&str> = plan.proves.iter().filter_map(|id| Some(catalog::find(id).ok()?.id.as_str())).collect();
        let doubt = match (control_failure, unmet) {
            (Some(failure), _) => Some(Doubt { reason: format!("even without the flaw, {failure}"), timed: false }),
            (None, Some(Shortfall { message, witnesses, timed, .. })) if !proved.is_empty() => {
                assessment.add(Breach { rule: proved[0], message, witnesses, timed });
                None
            }
            (None, unmet) => unmet
                .or_else(|| expectation::trouble(&recording.history, plan.expect))
                .map(|Shortfall { message, timed, .. }| Doubt { reason: message, timed }),
        };
        if doubt.is_none() {
            assessment.exercised.extend(proved.iter().filter(|rule| !rules::has_check(rule)));
        }
        let untested = proved.iter().find(|rule| !assessment.exercised.contains(*rule));
        let untested =
            untested.map(|rule| Doubt { reason: format!("the situation of {rule} never occurred."), timed: false });
        Ok(Trial { recording, assessment, situations, doubt: doubt.or(untested), remark: None })
    }

    fn unmet(&self, plan: &Plan, recording: &Recording) -> Option<Shortfall> {
        expectation::unmet(&recording.history, plan.expect, self.target.file.has("needs-login"))
    }

    /// How the client fails the same plan without its flaws, if it does.
    async fn control_failure(&self, plan: &Plan, pace: &Arc<Pace>) -> Result<Option<String>, TargetError> {
        let Some(control) = plan.without_flaws() else { return Ok(None) };
        let cell =
            self.controls.lock().expect("no panic under this lock").entry(control.to_toml()).or_default().clone();
        let run = async {
            let recording = driver::drive(&control, &self.target, pace.admit().await).await?;
            Ok::<_, TargetError>(self.unmet(&control, &recording).map(|shortfall| shortfall.message))
        };
        cell.get_or_try_init(|| run).await.cloned()
    }
}

impl Trial {
    /// Pass, fail or inconclusive.
    pub fn verdict(&self) -> Verdict {
        match (self.assessment.breaches.is_empty(), &self.doubt) {
            (false, _) => Verdict::Fail,
            (true, Some(_)) => Verdict::Inconclusive,
            (true, None) => Verdict::Pass,
        }
    }

    /// Whether it broke this rule.
    pub fn breaks(&self, rule: &str) -> bool {
        self.assessment.breaches.iter().any(|breach| breach.rule == rule)
    }

    /// Whether anything said against the client rests on a deadline.
    pub fn is_timed(&self) -> bool {
        let doubted = self.verdict() == Verdict::Inconclusive && self.doubt.as_ref().is_some_and(|doubt| doubt.timed);
        doubted || self.assessment.breaches.iter().any(|breach| breach.timed)
    }

    /// Keeps what rests on a deadline only as far as a second run on a quiet machine agrees.
    pub fn confirmed_by(self, second: Self) -> Self {
        let is_firm = self.assessment.breaches.iter().any(|breach| !breach.timed);
        let (mut kept, other) = if is_firm { (self, second) } else { (second, self) };
        kept.assessment.breaches.retain(|breach| !breach.timed || other.breaks(breach.rule));
        kept
    }
}
