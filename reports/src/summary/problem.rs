//! Groups the cases that went wrong by their cause, since one bug fails many cases.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use crate::text::counted;
use crate::{Case, Finding, Harm, Report, Rule, Standing, Verdict};

/// One thing to put right, with the case that shows it best.
#[derive(Clone)]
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
    /// Where the finding stands among the example's findings.
    place: usize,
    /// What it costs users, by itself or through its symptoms.
    pub harm: Harm,
    /// Whether another finding explains it wherever it occurs.
    is_symptom: bool,
    /// Whether it is a basic that other cases could not do without.
    blocks: bool,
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

    /// `fence.no-replay logs users out, in 12 cases.`
    pub fn in_short(&self) -> String {
        let rule = self.finding.map_or("", |finding| &finding.rule);
        format!("{rule} {}, in {}.", self.harm.words(), counted(self.others.len() as u64 + 1, "case"))
    }

    /// Why the gate accepts the finding, if it does and says so.
    pub fn excuse(&self) -> Option<&str> {
        self.example.reason.as_deref().filter(|_| self.finding.is_some() && self.example.standing == Standing::Accepted)
    }

    /// The clearest example was written for the rule, and broke it before any other. The plainest
    /// situations have the shortest names.
    fn obscurity(&self) -> impl Ord + use<> {
        let case = self.example;
        let by_chance = self.finding.is_some_and(|finding| !case.proves.contains(&finding.rule));
        (self.is_symptom, !self.blocks, by_chance, case.counterexample.is_some(), self.place, case.id.len())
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
    /// What to fix first: at most three broken rules that fail the gate, and are no symptoms of others.
    pub(crate) fn first_fixes(&self) -> Vec<Problem<'_>> {
        let is_cause = |it: &Problem| !it.accepted && !it.is_symptom && it.finding.is_some();
        self.problems().into_iter().filter(is_cause).take(3).collect()
    }

    /// What fails the gate comes first. Within that, causes come before symptoms, and the more harmful before the less.
    pub(crate) fn problems(&self) -> Vec<Problem<'_>> {
        let mut groups = BTreeMap::<_, Vec<Problem>>::new();
        for problem in self.cases.iter().flat_map(|case| self.problems_of(case)) {
            let cause = match (problem.finding, problem.kind) {
                (Some(finding), _) => Some(&finding.rule),
                (None, _) if problem.example.blocked_by.is_some() => problem.example.blocked_by.as_ref(),
                (None, Kind::Stale) => None,
                (None, _) => problem.example.reason.as_ref(),
            };
            // A reason may go on to quote the client, whose words vary from case to case.
            let cause = cause.and_then(|cause| cause.lines().next());
            groups.entry((problem.accepted, problem.kind, cause)).or_default().push(problem);
        }
        let mut problems = Vec::new();
        for mut group in groups.into_values() {
            let best = (0..group.len()).min_by_key(|&index| group[index].obscurity()).unwrap_or_default();
            let harm = group.iter().map(|problem| problem.harm).min().unwrap_or_default();
            // Where a broken rule is only a symptom, mending it would mend nothing.
            let caused = group.iter().filter(|problem| !problem.is_symptom).count();
            let example = group.remove(best);
            let others = group.iter().map(|other| other.example).collect();
            problems.push((Reverse((caused, group.len())), Problem { others, harm, ..example }));
        }
        problems.sort_by_key(|(reach, it)| (it.accepted, !it.blocks, it.kind, it.is_symptom, it.harm, *reach));
        problems.into_iter().map(|(_, problem)| problem).collect()
    }

    /// What is wrong in one case: a problem for each rule that it broke, and one for any other trouble.
    pub(crate) fn problems_of<'a>(&'a self, case: &'a Case) -> Vec<Problem<'a>> {
        let blocks =
            case.verdict != Verdict::Pass && self.cases.iter().any(|it| it.blocked_by.as_ref() == Some(&case.id));
        let harm = |cause: &Finding| {
            let effects =
                case.findings.iter().filter(|it| it.rule == cause.rule || it.symptom_of.as_ref() == Some(&cause.rule));
            effects.filter_map(|finding| Some(self.rule(&finding.rule)?.harm)).min()
        };
        let problem = |kind, place, finding: Option<&'a Finding>| Problem {
            kind,
            accepted: kind != Kind::Stale
                && (case.standing != Standing::Unexpected || finding.is_some_and(|it| it.accepted)),
            example: case,
            finding,
            rule: finding.and_then(|finding| self.rule(&finding.rule)),
            others: Vec::new(),
            place,
            harm: finding.and_then(harm).unwrap_or_default(),
            is_symptom: finding.is_some_and(|finding| finding.symptom_of.is_some()),
            blocks,
        };
        let mut rules = HashSet::new();
        let findings = case.findings.iter().filter(|finding| rules.insert(&finding.rule)).enumerate();
        let other = match (case.standing, case.verdict) {
            (Standing::Stale, _) => Some(Kind::Stale),
            (_, Verdict::Inconclusive) => Some(Kind::Inconclusive),
            (_, Verdict::Fail) if case.findings.is_empty() => Some(Kind::Fail),
            _ => None,
        };
        let broken = findings.map(|(place, finding)| problem(Kind::Fail, place, Some(finding)));
        broken.chain(other.map(|kind| problem(kind, 0, None))).collect()
    }

    pub(crate) fn rule(&self, id: &str) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.id == id)
    }
}

const STALE: &str = "The baseline lists a failure that no longer happens.";
