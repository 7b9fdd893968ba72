//! Adds trials up, and puts them in the report's terms.

use std::collections::{BTreeMap, HashMap};

use grantlab_reports::{Case, Log, Rule, Situation, Verdict};

use super::trial::Trial;
use crate::plan::Plan;
use crate::rules::{Run, catalog, situations};

/// What a failure among generated plans is filed under when the client crashed or hung but broke no rule.
pub const INCOMPLETE: &str = "incomplete";

/// The counts of a run, and for each rule the best of the generated plans that broke it.
#[derive(Default)]
pub struct Tally {
    pub plans: u64,
    exercised: HashMap<&'static str, u64>,
    situations: HashMap<&'static str, u64>,
    /// Failures that stand as they are.
    pub failures: BTreeMap<&'static str, Failure>,
    /// Failures that rest on a deadline, with a few plans for each to run again.
    pub suspects: BTreeMap<&'static str, (u64, Vec<Plan>)>,
}

pub struct Failure {
    pub plan: Plan,
    pub trial: Trial,
    pub count: u64,
}

impl Tally {
    const SUSPECTS_KEPT: usize = 3;

    /// Counts what a trial covered.
    pub fn cover(&mut self, trial: &Trial) {
        trial.assessment.exercised.iter().for_each(|rule| *self.exercised.entry(rule).or_default() += 1);
        trial.situations.iter().for_each(|name| *self.situations.entry(name).or_default() += 1);
    }

    /// Counts a generated plan.
    pub fn add_plan(&mut self, plan: &Plan, trial: &Trial) {
        self.plans += 1;
        self.cover(trial);
        for (rule, timed) in charges(trial) {
            if timed {
                let (count, plans) = self.suspects.entry(rule).or_default();
                *count += 1;
                plans.push(plan.clone());
                plans.sort_by_key(rank);
                plans.truncate(Self::SUSPECTS_KEPT);
            } else {
                self.add_failure(rule, plan, trial, 1);
            }
        }
    }

    pub fn add_failure(&mut self, rule: &'static str, plan: &Plan, trial: &Trial, count: u64) {
        let new = |count| Failure { plan: plan.clone(), trial: trial.clone(), count };
        let failure = self.failures.entry(rule).or_insert_with(|| new(0));
        failure.count += count;
        if rank(plan) < rank(&failure.plan) {
            *failure = new(failure.count);
        }
    }

    pub fn exercised(&self, rule: &str) -> u64 {
        self.exercised.get(rule).copied().unwrap_or(0)
    }

    pub fn rules(&self, revision: &str) -> Vec<Rule> {
        catalog::all().filter_map(|rule| rule.entry(revision, self.exercised(&rule.id))).collect()
    }

    pub fn coverage(&self) -> Vec<Situation> {
        let count = |name| self.situations.get(name).copied().unwrap_or(0);
        situations::names().map(|name| Situation { name: name.to_owned(), count: count(name) }).collect()
    }
}

/// What a generated plan is filed under, and whether each rests on a deadline.
pub fn charges(trial: &Trial) -> Vec<(&'static str, bool)> {
    match (trial.verdict(), &trial.doubt) {
        (Verdict::Inconclusive, Some(doubt)) => vec![(INCOMPLETE, doubt.timed)],
        _ => trial.assessment.breaches.iter().map(|breach| (breach.rule, breach.timed)).collect(),
    }
}

/// A plan that fails by its gates is a better story than one that fails by luck; then, the shorter the better.
fn rank(plan: &Plan) -> (usize, usize, String) {
    (plan.ungated_bursts().count(), plan.steps.len(), plan.title.clone())
}

/// A trial as a report's case.
pub fn case_of(id: &str, plan: &Plan, trial: &Trial) -> Case {
    /// How many logs are kept, and how much of each.
    const LOGS: usize = 8;
    const LOG_LINES: usize = 30;

    let (history, verdict) = (&trial.recording.history, trial.verdict());
    let revision = Run::of(&trial.recording).revision();
    let findings = trial
        .assessment
        .breaches
        .iter()
        .filter_map(|breach| Some(catalog::find(breach.rule).ok()?.finding(revision, breach)));
    let mut case = Case {
        id: id.to_owned(),
        title: plan.title.clone(),
        verdict,
        reason: trial.doubt.as_ref().filter(|_| verdict == Verdict::Inconclusive).map(|doubt| doubt.reason.clone()),
        proves: plan.proves.clone(),
        findings: findings.collect(),
        ..Case::default()
    };
    if verdict == Verdict::Pass {
        return Case { reason: trial.remark.clone(), ..case };
    }

    case.timeline = history.excerpt(&case.findings);
    let logs = history.outputs.iter().skip(history.outputs.len().saturating_sub(LOGS)).map(|output| {
        let lines: Vec<_> = output.log.text.lines().map(|line| format!("{line:.500}")).collect();
        Log { process: output.process.to_string(), text: lines[lines.len().saturating_sub(LOG_LINES)..].join("\n") }
    });
    case.logs = logs.collect();
    case
}
