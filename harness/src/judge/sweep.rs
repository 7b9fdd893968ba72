//! The ruling on a sweep: a plan whose point is left open, and which stands for one plan at each conflicting store call.

use std::collections::BTreeSet;

use grantlab_reports::{Counterexample, Verdict};

use super::{Attempt, Doubt, Judge, Recordings, Ruling};
use crate::history::{Happening, Moment, Operation};
use crate::plan::sweep::Probe;
use crate::plan::{Action, Plan, Who};
use crate::rules::Breach;

/// How far a sweep went.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    /// How many of its plans reached their points.
    pub tried: usize,
    /// How many did not, in two runs.
    pub unreached: usize,
    /// How many points were beyond the run's limit.
    pub left_out: usize,
    /// How many plans broke a rule.
    pub failed: usize,
    /// The plan that the ruling shows, if that is not the survey.
    pub shown: Option<Plan>,
}

/// What the plans below one open point came to.
#[derive(Clone, Default)]
pub(super) struct Swept {
    extent: Extent,
    /// Each plan that was the first to break some rule.
    failures: Vec<(Plan, Ruling)>,
    doubted: Option<(Plan, Ruling)>,
    exercised: BTreeSet<&'static str>,
    situations: BTreeSet<&'static str>,
    flaky: Option<String>,
}

impl Judge<'_> {
    /// It passes if each plan does, and the points that matter were reached.
    pub(super) fn sweep(self, plan: &Plan, recordings: &mut Recordings) -> Option<Ruling> {
        let mut survey = self.confirmed(&plan.survey(), recordings)?;
        if survey.verdict() == Verdict::Pass && !kills_its_holders(plan, &survey) {
            survey = self.read(&plan.survey(), recordings.of_case(&plan.survey(), Attempt::Second)?, recordings)?;
            if !kills_its_holders(plan, &survey) {
                survey.doubt.get_or_insert(Doubt::firm("no refresh was held when its holder was to be killed.".into()));
            }
        }
        if survey.verdict() != Verdict::Pass {
            return Some(survey);
        }
        let Swept { mut extent, failures, doubted, mut exercised, situations, flaky } =
            self.below(&plan.survey(), &survey, recordings)?;
        let mut others = failures.into_iter().chain(doubted);
        let mut ruling = match others.next() {
            Some((shown, ruling)) => {
                extent.shown = Some(shown);
                ruling
            }
            None => survey,
        };
        for (other, Ruling { breaches, .. }) in others {
            for breach in breaches {
                let message = format!("At {}, {}", other.points(), breach.message);
                ruling.breaches.extend((!ruling.breaks(breach.rule)).then(|| Breach {
                    message,
                    witnesses: Vec::new(),
                    ..breach
                }));
            }
        }
        if ruling.verdict() == Verdict::Pass && extent.unreached > extent.tried {
            let reason =
                format!("{} of its points were not reached again, and only {} were.", extent.unreached, extent.tried);
            ruling.doubt = Some(Doubt::firm(reason));
        }
        if ruling.verdict() == Verdict::Pass && extent.tried > 0 {
            exercised.extend(plan.rules().map(|rule| rule.id.as_str()));
        }
        let (situations, flaky) = (situations.into_iter().collect(), flaky.or(ruling.flaky.take()));
        Some(Ruling { exercised, situations, flaky, sweep: Some(extent), ..ruling })
    }

    fn below(self, plan: &Plan, survey: &Ruling, recordings: &mut Recordings) -> Option<Swept> {
        let mut probes = plan.probes(&survey.recording.history, &self.basics.learnt);
        let mut swept = Swept::default();
        swept.extent.left_out = probes.drain(self.basics.most_points.unwrap_or(usize::MAX).min(probes.len())..).count();
        if probes.iter().any(|probe| probe.plan.is_sweep()) {
            // One after another, so that few recordings are kept at once.
            for probe in &probes {
                swept.merge(self.nested(plan, probe, survey, recordings)?);
            }
            return Some(swept);
        }
        let rulings: Vec<_> = probes.iter().map(|probe| self.probed(probe, survey, recordings)).collect();
        for (probe, ruling) in probes.iter().zip(rulings.into_iter().collect::<Option<Vec<_>>>()?) {
            swept.merge(Swept::of(probe, ruling));
        }
        Some(swept)
    }

    /// A plan that has a second open point is the survey of that one.
    fn nested(self, outer: &Plan, probe: &Probe, survey: &Ruling, recordings: &mut Recordings) -> Option<Swept> {
        if let Some((_, swept)) = recordings.swept.iter().find(|(plan, _)| *plan == probe.plan) {
            return Some(swept.clone());
        }
        let ruling = self.probed(probe, survey, recordings)?;
        let goes_on = ruling.verdict() == Verdict::Pass && reaches(probe, &ruling);
        let below = if goes_on { self.below(&probe.plan, &ruling, recordings)? } else { Swept::default() };
        let mut swept = Swept::of(probe, ruling);
        swept.merge(below);
        recordings.swept.push((probe.plan.clone(), swept.clone()));
        recordings.keep_only(outer);
        Some(swept)
    }

    /// A plan that misses its point is run again. One that ends worse than the survey has shown nothing, however excused.
    fn probed(self, probe: &Probe, survey: &Ruling, recordings: &mut Recordings) -> Option<Ruling> {
        let mut ruling = self.confirmed(&probe.plan, recordings)?;
        if ruling.verdict() == Verdict::Pass && !reaches(probe, &ruling) {
            ruling = self.read(&probe.plan, recordings.of_case(&probe.plan, Attempt::Second)?, recordings)?;
        }
        let ends_well = |ruling: &Ruling| ruling.recording.history.operations.last().is_some_and(Operation::worked);
        let lack = match reaches(probe, &ruling) {
            false if probe.is_vital => Some("the client never got there again"),
            true if ends_well(survey) && !ends_well(&ruling) => Some("no call worked afterwards"),
            _ => None,
        };
        let doubt = lack.map(|lack| Doubt::firm(format!("{} was not tested, since {lack}.", probe.plan.points())));
        Some(Ruling { doubt: ruling.doubt.clone().or(doubt), ..ruling })
    }
}

fn reaches(probe: &Probe, ruling: &Ruling) -> bool {
    ruling.recording.history.interferences().count() >= probe.plan.stops() && kills_its_holders(&probe.plan, ruling)
}

/// Whether each step that kills a holder found one. What follows is about what that one left behind.
fn kills_its_holders(plan: &Plan, ruling: &Ruling) -> bool {
    let history = &ruling.recording.history;
    let moment = |index: usize| history.steps.get(index).copied().unwrap_or(Moment::NEVER);
    let mut kills = plan.steps.iter().enumerate().filter(|(_, step)| step.action == Action::Kill(Who::Holder));
    kills.all(|(index, _)| {
        let events = history.events_between(moment(index), moment(index + 1));
        events.iter().any(|event| matches!(event.what, Happening::Killed(_)))
    })
}

impl Swept {
    fn of(probe: &Probe, ruling: Ruling) -> Self {
        let (reached, verdict) = (reaches(probe, &ruling), ruling.verdict());
        let failed = (verdict == Verdict::Fail).into();
        let shown = |wanted| (verdict == wanted).then(|| (probe.plan.settled(), ruling.clone()));
        Self {
            extent: Extent { tried: reached.into(), unreached: (!reached).into(), failed, ..Extent::default() },
            failures: shown(Verdict::Fail).into_iter().collect(),
            doubted: shown(Verdict::Inconclusive),
            exercised: ruling.exercised,
            situations: ruling.situations.into_iter().collect(),
            flaky: ruling.flaky,
        }
    }

    fn merge(&mut self, other: Self) {
        self.extent.tried += other.extent.tried;
        self.extent.unreached += other.extent.unreached;
        self.extent.left_out += other.extent.left_out;
        self.extent.failed += other.extent.failed;
        for (plan, ruling) in other.failures {
            let is_known = |breach: &Breach| self.failures.iter().any(|(_, known)| known.breaks(breach.rule));
            if !ruling.breaches.iter().all(is_known) {
                self.failures.push((plan, ruling));
            }
        }
        self.doubted = self.doubted.take().or(other.doubted);
        self.exercised.extend(other.exercised);
        self.situations.extend(other.situations);
        self.flaky = self.flaky.take().or(other.flaky);
    }
}

impl Extent {
    /// Whether the client makes no store call there that could matter.
    pub(super) fn is_empty(&self) -> bool {
        self.tried + self.unreached == 0
    }

    /// What a report says of a sweep in which no plan failed.
    pub(super) fn summary(&self) -> String {
        if self.is_empty() {
            return "the client makes no store call there that can conflict with a peer's.".to_owned();
        }
        let more = [(self.unreached, "not reached"), (self.left_out, "left out")];
        let more = more.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
        format!("store calls: {} tried{}.", self.tried, more.collect::<String>())
    }

    /// The failing plan, as a case of its own.
    pub(super) fn counterexample(&self) -> Option<Counterexample> {
        let plan = self.shown.as_ref().filter(|_| self.failed > 0)?;
        let (found_in, steps) = (self.failed as u64, plan.steps.len() as u64);
        Some(Counterexample { plan: plan.to_toml(), origin: None, found_in, steps, replays: 0, reproduced: 0 })
    }
}
