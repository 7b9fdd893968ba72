//! What the judge makes of one plan, and its form in a report.

use std::collections::BTreeSet;
use std::time::Duration;

use grantlab_reports::{Case, Finding, Log, Remark, Verdict};

use super::{Excuse, Extent, Recorded};
use crate::history::History;
use crate::plan::Plan;
use crate::rules::Breach;

/// What came of one plan.
#[derive(Clone, Debug)]
pub struct Ruling {
    /// The run that shows it.
    pub recording: Recorded,
    /// The first breach of each broken rule.
    pub breaches: Vec<Breach>,
    /// The rules for which the client showed the evidence, or which it broke.
    pub exercised: BTreeSet<&'static str>,
    /// The situations that occurred.
    pub situations: Vec<&'static str>,
    /// Why each failed call was excused.
    pub excuses: Vec<Excuse>,
    /// The longest time for which a rotating refresh was held while another process had a call to make.
    pub longest_hold: Option<Duration>,
    /// Why it cannot count as a pass even if no rule was broken.
    pub doubt: Option<Doubt>,
    /// Where the client was free to refuse: how it did, or which settings it needed.
    pub remark: Option<(Remark, String)>,
    /// The deadline that one of two runs missed.
    pub flaky: Option<String>,
    /// For a sweep, how far it went.
    pub sweep: Option<Extent>,
}

/// Why a plan is inconclusive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    /// For people.
    pub reason: String,
    /// Whether it rests on a deadline.
    pub timed: bool,
    /// The case whose failure explains it.
    pub cause: Option<&'static str>,
    /// Whether it is only that a rule's situation never occurred.
    pub unstaged: bool,
}

impl Doubt {
    pub(super) fn firm(reason: String) -> Self {
        Self { reason, timed: false, cause: None, unstaged: false }
    }

    /// The doubt about a plan that had to reach its store points, and did not.
    pub(super) fn of_missed_point(plan: &Plan, history: &History) -> Option<Self> {
        let missed = !plan.staging.may_miss && history.interferences().count() < plan.stops();
        missed.then(|| Self::firm(format!("the plan never got to {}.", plan.points())))
    }
}

impl Ruling {
    /// Only a sweep that finds no point is not applicable.
    pub fn verdict(&self) -> Verdict {
        match (self.breaches.is_empty(), &self.doubt) {
            (false, _) => Verdict::Fail,
            (true, Some(_)) => Verdict::Inconclusive,
            (true, None) if self.sweep.as_ref().is_some_and(Extent::is_empty) => Verdict::NotApplicable,
            (true, None) => Verdict::Pass,
        }
    }

    /// Whether it broke this rule.
    pub fn breaks(&self, rule: &str) -> bool {
        self.breaches.iter().any(|breach| breach.rule == rule)
    }

    /// The longest hold, unless a rule that decides an answer was broken.
    pub fn hold_survived(&self) -> Option<Duration> {
        self.longest_hold.filter(|_| self.doubt.is_none() && !self.breaches.iter().any(|it| it.text().decisive))
    }

    /// The ruling as a report's case. A passing one has its history only `with_history`.
    pub fn case(&self, id: &str, plan: &Plan, with_history: bool) -> Case {
        let (history, verdict) = (&self.recording.history, self.verdict());
        let doubt = self.doubt.as_ref().filter(|_| verdict == Verdict::Inconclusive);
        let remark = self.remark.as_ref().filter(|_| verdict == Verdict::Pass);
        let mut case = Case {
            verdict,
            reason: doubt.map(|it| it.reason.clone()).or(remark.map(|(remark, what)| format!("{remark}: {what}."))),
            remark: remark.map(|(remark, _)| *remark),
            blocked_by: doubt.and_then(|doubt| doubt.cause).map(str::to_owned),
            flaky: self.flaky.clone(),
            findings: self.findings(),
            ..plan.blank_case(id)
        };
        if let Some(extent) = &self.sweep {
            case.reason = case.reason.or((verdict != Verdict::Fail).then(|| extent.summary()));
            case.counterexample = extent.counterexample();
        }
        if with_history || matches!(verdict, Verdict::Fail | Verdict::Inconclusive) {
            case.timeline = if with_history { history.timeline() } else { history.excerpt(&case.findings) };
            case.logs = self.logs();
        }
        case
    }

    /// Whether all that keeps it from passing is that a rule's situation never occurred.
    pub fn is_unstaged(&self) -> bool {
        self.breaches.is_empty() && self.doubt.as_ref().is_some_and(|doubt| doubt.unstaged)
    }

    /// Makes a case not applicable whose situation never occurred under a preset, if this ruling without one is firm.
    pub fn settle_unstaged(&self, case: &mut Case) {
        if self.verdict() != Verdict::Inconclusive {
            let Case { id, title, proves, reason, .. } = std::mem::take(case);
            let reason = reason.map(|reason| format!("under this preset, {reason}"));
            *case = Case { id, title, proves, reason, verdict: Verdict::NotApplicable, ..Case::default() };
        }
    }

    /// What was said against the client on the strength of a deadline.
    pub(super) fn missed_deadline(&self) -> Option<&str> {
        let doubt = self.doubt.as_ref().filter(|doubt| doubt.timed && self.breaches.is_empty());
        let breach = self.breaches.iter().find(|breach| breach.timed);
        breach.map(|breach| breach.message.as_str()).or(doubt.map(|doubt| doubt.reason.as_str()))
    }

    /// Keeps all that is firm in either run, and what rests on a deadline only if both runs missed one.
    pub(super) fn confirmed_by(mut self, second: Self) -> Self {
        if second.missed_deadline().is_none() {
            let repeated = self.breaches.iter().any(|breach| breach.timed && second.breaks(breach.rule));
            self.flaky = self.missed_deadline().filter(|_| !repeated).map(str::to_owned);
            self.breaches.retain(|breach| !breach.timed || second.breaks(breach.rule));
        }
        let flaky = self.flaky.take();
        let (mut kept, other) = if self.breaches.is_empty() { (second, self) } else { (self, second) };
        for breach in other.breaches.into_iter().filter(|breach| !breach.timed) {
            if !kept.breaks(breach.rule) {
                let message = format!("In a second run, {}", breach.message);
                kept.exercised.insert(breach.rule);
                kept.breaches.push(Breach { message, witnesses: Vec::new(), ..breach });
            }
        }
        Self { flaky, ..kept }
    }

    /// Causes come before their symptoms, and then the more harmful first.
    fn findings(&self) -> Vec<Finding> {
        let revision = self.recording.config.mcp.revision.as_str();
        let finding = |breach: &Breach| {
            let cause = self.breaches.iter().find(|cause| breach.is_symptom_of(cause));
            let symptom_of = cause.map(|cause| cause.rule.to_owned());
            (breach.text().harm, Finding { symptom_of, ..breach.text().finding(revision, breach) })
        };
        let mut findings: Vec<_> = self.breaches.iter().map(finding).collect();
        findings.sort_by_key(|(harm, finding)| (finding.symptom_of.is_some(), *harm));
        findings.into_iter().map(|(_, finding)| finding).collect()
    }

    fn logs(&self) -> Vec<Log> {
        const LOGS: usize = 8;
        const LINES: usize = 30;

        let outputs = &self.recording.history.outputs;
        let logs = outputs[outputs.len().saturating_sub(LOGS)..].iter().map(|output| {
            let lines: Vec<_> = output.log.text.lines().map(|line| format!("{line:.500}")).collect();
            Log { process: output.process.to_string(), text: lines[lines.len().saturating_sub(LINES)..].join("\n") }
        });
        logs.collect()
    }
}

impl Plan {
    /// Its case in a report, with no verdict yet.
    pub(super) fn blank_case(&self, id: &str) -> Case {
        Case { id: id.to_owned(), title: self.title.clone(), proves: self.proves.clone(), ..Case::default() }
    }
}
