//! Groups the cases that went wrong by their cause, since one bug fails many cases.

use std::collections::BTreeMap;

use crate::{Case, Finding, Report, Rule, Standing, Verdict};

/// One thing to put right, with the case that shows it best.
pub(crate) struct Problem<'a> {
    pub kind: Kind,
    /// Whether the gate lets it through.
    pub accepted: bool,
    pub example: &'a Case,
    /// What the example broke, if it broke a rule.
    pub finding: Option<&'a Finding>,
    pub rule: Option<&'a Rule>,
    /// The other cases with the same cause.
    pub others: Vec<&'a Case>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Fail,
    Inconclusive,
    Stale,
}

impl Problem<'_> {
    /// What happened in the example.
    pub fn message(&self) -> &str {
        match (self.finding, self.kind) {
            (Some(finding), _) => &finding.message,
            (None, Kind::Stale) => self.example.reason.as_deref().unwrap_or(STALE),
            (None, _) => self.example.reason.as_deref().unwrap_or_default(),
        }
    }

    /// What to do about it.
    pub fn fix(&self) -> Option<&str> {
        match self.kind {
            Kind::Stale => Some("Remove the entry, or run again with --update-baseline."),
            _ => self.rule.map(|rule| rule.fix.as_str()).filter(|fix| !fix.is_empty()),
        }
    }
}

impl Kind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Fail => "FAIL",
            Self::Inconclusive => "INCONCLUSIVE",
            Self::Stale => "STALE",
        }
    }
}

impl Report {
    /// What fails the gate comes first. Within that, a cause comes before the findings that it led to.
    pub(crate) fn problems(&self) -> Vec<Problem<'_>> {
        let mut groups = BTreeMap::<_, Vec<Instance>>::new();
        for case in &self.cases {
            let accepted = case.standing != Standing::Unexpected;
            let reason = case.reason.as_deref().unwrap_or_default();
            let unexplained = Instance { case, finding: None, place: 0 };
            for (place, finding) in case.findings.iter().enumerate() {
                let group = groups.entry((accepted || finding.accepted, Kind::Fail, &*finding.rule)).or_default();
                if group.last().is_none_or(|last| last.case.id != case.id) {
                    group.push(Instance { case, finding: Some(finding), place });
                }
            }
            let cause = match (case.standing, case.verdict) {
                (Standing::Stale, _) => (false, Kind::Stale, ""),
                (_, Verdict::Inconclusive) => (accepted, Kind::Inconclusive, reason),
                (_, Verdict::Fail) if case.findings.is_empty() => (accepted, Kind::Fail, reason),
                _ => continue,
            };
            groups.entry(cause).or_default().push(unexplained);
        }

        let mut problems = Vec::new();
        for ((accepted, kind, _), mut group) in groups {
            let best = (0..group.len()).min_by_key(|&index| group[index].obscurity()).unwrap_or_default();
            let Instance { case: example, finding, place } = group.remove(best);
            let rule = finding.and_then(|finding| self.rule(&finding.rule));
            let others = group.into_iter().map(|instance| instance.case).collect();
            problems.push((place, Problem { kind, accepted, example, finding, rule, others }));
        }
        problems.sort_by_key(|(place, problem)| {
            (problem.accepted, problem.kind, *place, std::cmp::Reverse(problem.others.len()))
        });
        problems.into_iter().map(|(_, problem)| problem).collect()
    }

    pub(crate) fn rule(&self, id: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.id == id)
    }
}

/// One case's part in a problem.
struct Instance<'a> {
    case: &'a Case,
    finding: Option<&'a Finding>,
    /// Where the finding stands among the case's findings.
    place: usize,
}

impl Instance<'_> {
    /// The clearest example was written for the rule, broke it before any other, and has the shortest story.
    fn obscurity(&self) -> impl Ord {
        let by_chance = self.finding.is_some_and(|finding| !self.case.proves.contains(&finding.rule));
        (by_chance, self.place, self.case.counterexample.is_some(), self.case.timeline.len())
    }
}

const STALE: &str = "The baseline lists a failure that no longer happens.";
