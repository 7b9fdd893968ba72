//! What a report's verdicts mean for the gate, given a baseline of known failures and a level.

mod baseline;
mod edition;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use grantlab_reports::{Case, Level, Report, Standing, Verdict};

pub use baseline::Baseline;

use crate::document::did_you_mean;
use crate::plan::suite;
use baseline::Known;

impl Baseline {
    /// Sets the standing of each case. Only findings at `level` or above can fail the gate. `suite` has every case that
    /// the run knew of, whether or not it ran.
    pub fn apply(&self, report: &mut Report, level: Level, suite: &[suite::Case]) {
        let mut by_case = HashMap::<_, Vec<_>>::new();
        self.known.iter().for_each(|known| by_case.entry(known.case.as_deref()).or_default().push(known));
        let entries = |case| by_case.get(&case).map(Vec::as_slice).unwrap_or_default();
        let below_gate: HashSet<_> =
            report.rules.iter().filter(|it| it.level > level).map(|it| it.id.clone()).collect();

        let mut known_cases = HashSet::new();
        for case in &mut report.cases {
            let id = case.id.clone();
            let listed = by_case.iter().find(|(listed, _)| **listed == Some(id.as_str())).map_or(&[][..], |it| it.1);
            // Which plan finds a failure depends on the seed, and a new case is no news of a known one.
            let by_rule = case.is_generated() || edition::of(&id) > self.edition;
            let candidates = if by_rule { self.known.iter().collect() } else { [listed, entries(None)].concat() };
            let mut reasons = Vec::new();
            for finding in &mut case.findings {
                let known = candidates.iter().find(|known| known.rule.as_ref() == Some(&finding.rule));
                reasons.extend(known.map(|known| known.reason.as_str()));
                finding.accepted = known.is_some() || finding.level > level;
            }
            let (is_known, is_below) = match case.verdict {
                Verdict::Fail => (reasons.len() == case.findings.len(), case.findings.iter().all(|it| it.accepted)),
                _ => (
                    listed.iter().any(|known| known.rule.is_none()),
                    !case.proves.is_empty() && case.proves.iter().all(|rule| below_gate.contains(rule)),
                ),
            };
            case.standing = match case.verdict {
                Verdict::Pass if !listed.is_empty() => Standing::Stale,
                Verdict::Pass | Verdict::NotApplicable => Standing::Clear,
                _ if is_known || is_below => Standing::Accepted,
                _ => Standing::Unexpected,
            };
            if let Some(reason) = reasons.first().filter(|_| case.standing == Standing::Accepted) {
                case.reason = Some((*reason).to_owned());
            }
            known_cases.extend(is_known.then_some(id));
        }
        let blocked = |case: &&mut Case| case.blocked_by.as_ref().is_some_and(|cause| known_cases.contains(cause));
        report.cases.iter_mut().filter(blocked).for_each(|case| case.standing = Standing::Accepted);

        let stale: Vec<_> = entries(None).iter().filter(|known| known.is_refuted(report, suite)).collect();
        report.cases.extend(stale.into_iter().filter_map(|known| known.rule.as_ref()).map(|rule| Case {
            id: format!("baseline/{rule}"),
            title: format!("The baseline's entry for all of {rule}"),
            verdict: Verdict::Pass,
            standing: Standing::Stale,
            ..Case::default()
        }));
        report.warnings.extend(self.idle_entries(report, suite));
    }

    /// The entries that can accept nothing.
    fn idle_entries(&self, report: &Report, suite: &[suite::Case]) -> Vec<String> {
        let mut listed: Vec<_> = self.known.iter().filter_map(|known| known.case.as_deref()).collect();
        listed.dedup();
        let warning = |id: &str| match report.cases.iter().find(|case| case.id == id) {
            Some(case) => (case.verdict == Verdict::NotApplicable)
                .then(|| format!("The baseline lists `{id}`, which does not apply to this client.")),
            None if Case::is_generated_id(id) || suite.iter().any(|case| case.id == id) => None,
            None => {
                let hint = did_you_mean(id, suite.iter().map(|case| case.id.as_str()));
                Some(format!(
                    "The baseline lists `{id}`, which is no case{}",
                    if hint.is_empty() { "." } else { &hint }
                ))
            }
        };
        listed.into_iter().filter_map(warning).collect()
    }
}

impl Known {
    /// Whether this entry for a whole rule has had every chance to be needed, and was not.
    fn is_refuted(&self, report: &Report, suite: &[suite::Case]) -> bool {
        let Some(rule) = self.rule.as_deref() else { return false };
        let ran: HashSet<_> = report.cases.iter().map(|case| case.id.as_str()).collect();
        let is_moot = |case: &suite::Case| case.is_slow() && !case.plan.proves(rule);
        report.plans > 0
            && suite.iter().all(|case| ran.contains(case.id.as_str()) || is_moot(case))
            && report.rules.iter().any(|it| it.id == rule && it.exercised > 0)
            && report.cases.iter().flat_map(|case| &case.findings).all(|finding| finding.rule != rule)
    }
}
