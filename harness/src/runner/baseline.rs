//! Known failures, and what a report's verdicts mean for the gate.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use grantlab_reports::{Case, Level, Report, Standing, Verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::document::{Document, DocumentError};
use crate::rules::catalog;

/// The failures that a gate accepts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    /// The version of this format.
    #[serde(default = "Baseline::current_format")]
    format: u32,
    /// The entries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    known: Vec<Known>,
}

/// One accepted failure.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Known {
    /// The case's id.
    case: String,
    /// The rule that it breaks. Without one, the case is known to be inconclusive.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
    /// Why this is accepted.
    reason: String,
}

impl Default for Baseline {
    fn default() -> Self {
        Self { format: Self::current_format(), known: Vec::new() }
    }
}

impl Baseline {
    fn current_format() -> u32 {
        1
    }

    /// Reads a baseline file.
    pub fn read(path: &Path) -> Result<Self, DocumentError> {
        #[derive(Deserialize)]
        struct Version {
            format: Option<u32>,
        }

        let document = Document::read(path)?;
        if let Some(format) = document.parse::<Version>()?.format.filter(|format| *format > Self::current_format()) {
            return Err(document.error_at("format", &format!("format {format} needs a newer grantlab")));
        }
        let baseline: Self = document.parse()?;
        for Known { case, rule, reason } in &baseline.known {
            if let Some((rule, Err(message))) = rule.as_ref().map(|rule| (rule, catalog::find(rule))) {
                return Err(document.error_at(rule, &message));
            }
            if reason.trim().is_empty() {
                return Err(document.error_at(case, "each known failure needs a reason"));
            }
        }
        Ok(baseline)
    }

    /// The rules that it names.
    pub fn rules(&self) -> BTreeSet<String> {
        self.known.iter().filter_map(|known| known.rule.clone()).collect()
    }

    /// The baseline as a file.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a baseline is a TOML table")
    }

    /// Sets the standing of each case. Only findings at `level` or above can fail the gate.
    pub fn apply(&self, report: &mut Report, level: Level) {
        let by_case = self.by_case();
        for case in &mut report.cases {
            let listed = by_case.get(case.id.as_str()).map(Vec::as_slice).unwrap_or_default();
            // Which plan finds a failure depends on the seed, so a generated one is known by its rule alone.
            let candidates: Vec<_> = if is_generated(&case.id) { self.known.iter().collect() } else { listed.to_vec() };
            let mut reasons = Vec::new();
            for finding in &mut case.findings {
                let known = candidates.iter().find(|known| known.rule.as_ref() == Some(&finding.rule));
                reasons.extend(known.map(|known| known.reason.as_str()));
                finding.accepted = known.is_some() || finding.level > level;
            }
            let below_gate = |rule: &String| report.rules.iter().any(|it| it.id == *rule && it.level > level);
            let accepted = match case.verdict {
                Verdict::Fail => case.findings.iter().all(|finding| finding.accepted),
                _ => {
                    listed.iter().any(|it| it.rule.is_none())
                        || !case.proves.is_empty() && case.proves.iter().all(below_gate)
                }
            };
            case.standing = match case.verdict {
                Verdict::Pass if !listed.is_empty() => Standing::Stale,
                Verdict::Pass | Verdict::NotApplicable => Standing::Clear,
                _ if accepted => Standing::Accepted,
                _ => Standing::Unexpected,
            };
            if let Some(reason) = reasons.first().filter(|_| accepted) {
                case.reason = Some((*reason).to_owned());
            }
        }
    }

    /// The baseline that accepts this report. Reasons are kept, and so are entries that the run had no say on.
    pub fn updated(&self, report: &Report) -> Self {
        let by_case = self.by_case();
        let judged = report.cases.iter().filter(|case| case.verdict != Verdict::NotApplicable);
        let ran: HashSet<&str> = judged.map(|case| case.id.as_str()).collect();
        let mut known: Vec<Known> = self.known.iter().filter(|it| !ran.contains(it.case.as_str())).cloned().collect();
        for case in &report.cases {
            known.extend(failures(case).map(|(rule, message)| {
                let old = by_case.get(case.id.as_str()).into_iter().flatten().find(|old| old.rule == rule);
                Known { case: case.id.clone(), reason: old.map_or(message, |old| old.reason.clone()), rule }
            }));
        }
        known.sort();
        Self { known, ..Self::default() }
    }

    fn by_case(&self) -> HashMap<&str, Vec<&Known>> {
        let mut by_case = HashMap::<_, Vec<_>>::new();
        self.known.iter().for_each(|known| by_case.entry(known.case.as_str()).or_default().push(known));
        by_case
    }
}

fn is_generated(id: &str) -> bool {
    id.starts_with("generated/")
}

/// Each rule that a case breaks with its message, or no rule and the reason if it is inconclusive.
fn failures(case: &Case) -> impl Iterator<Item = (Option<String>, String)> {
    let doubt = (case.verdict == Verdict::Inconclusive).then(|| (None, case.reason.clone().unwrap_or_default()));
    case.findings.iter().map(|finding| (Some(finding.rule.clone()), finding.message.clone())).chain(doubt)
}

#[cfg(test)]
mod tests {
    use grantlab_reports::Finding;

    use super::*;

    fn report_failing(id: &str, rule: &str) -> Report {
        let finding = Finding {
            rule: rule.into(),
            level: Level::Practice,
            message: "m".into(),
            witnesses: vec![],
            accepted: false,
        };
        Report {
            cases: vec![Case { id: id.into(), verdict: Verdict::Fail, findings: vec![finding], ..Case::default() }],
            ..Report::default()
        }
    }

    #[test]
    fn a_generated_failure_is_known_by_its_rule_alone() {
        let baseline = Baseline::default().updated(&report_failing("fence/overlap", "fence.no-replay"));
        let passes = |id, rule| {
            let mut report = report_failing(id, rule);
            baseline.apply(&mut report, Level::Practice);
            report.passes_gate()
        };
        assert!(passes("generated/fence.no-replay", "fence.no-replay"));
        assert!(!passes("generated/fence.crash", "fence.crash"));
        assert!(!passes("fence/stale-copy", "fence.no-replay"));
    }
}
