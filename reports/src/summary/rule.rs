//! The verdict on each rule, drawn from the cases.

use std::collections::{BTreeMap, HashMap};

use crate::summary::Tally;
use crate::text::grouped;
use crate::{Case, Level, Report, Verdict};

/// A rule, and what the run showed about it.
pub(crate) struct Judged<'a> {
    pub id: &'a str,
    pub level: Level,
    pub verdict: Verdict,
    pub exercised: u64,
    pub broken_in: Vec<&'a Case>,
}

impl Judged<'_> {
    /// The verdict in a word or two.
    pub fn word(&self) -> &'static str {
        match self.verdict {
            Verdict::Pass => "held",
            Verdict::Fail => "broken",
            Verdict::Inconclusive => "not exercised",
            Verdict::NotApplicable => "not applicable",
        }
    }

    /// The verdict with the weight of evidence behind it.
    pub fn evidence(&self) -> String {
        match self.verdict {
            Verdict::Pass => format!("held in {}", grouped(self.exercised)),
            Verdict::Fail => format!("broken in {}", grouped(self.broken_in.len() as u64)),
            _ => self.word().to_owned(),
        }
    }
}

impl Report {
    /// Every rule that is listed or broken, by id. One holds only if its situation occurred.
    pub(crate) fn judged_rules(&self) -> BTreeMap<&str, Judged<'_>> {
        let mut applies = HashMap::<&str, bool>::new();
        for case in &self.cases {
            for rule in &case.proves {
                *applies.entry(rule).or_default() |= case.verdict != Verdict::NotApplicable;
            }
        }
        let mut rules = BTreeMap::new();
        for rule in &self.rules {
            let verdict = match (rule.exercised, applies.get(&*rule.id)) {
                (1.., _) => Verdict::Pass,
                (0, Some(false)) => Verdict::NotApplicable,
                (0, _) => Verdict::Inconclusive,
            };
            let (id, level, exercised) = (&*rule.id, rule.level, rule.exercised);
            rules.insert(id, Judged { id, level, verdict, exercised, broken_in: Vec::new() });
        }
        for case in &self.cases {
            for finding in &case.findings {
                let (id, level, verdict) = (&*finding.rule, finding.level, Verdict::Fail);
                let rule =
                    rules.entry(id).or_insert(Judged { id, level, verdict, exercised: 0, broken_in: Vec::new() });
                rule.verdict = verdict;
                if rule.broken_in.last().is_none_or(|last| last.id != case.id) {
                    rule.broken_in.push(case);
                }
            }
        }
        rules
    }

    /// The verdicts on the rules of each level.
    pub(crate) fn levels(&self) -> [(Level, Tally); 3] {
        let rules = self.judged_rules();
        [Level::Must, Level::Should, Level::Practice]
            .map(|level| (level, rules.values().filter(|rule| rule.level == level).map(|rule| rule.verdict).collect()))
    }
}
