//! Counts of verdicts.

use std::collections::BTreeMap;
use std::fmt;

use crate::text::grouped;
use crate::{Case, Report, Standing, Verdict};

/// How many cases or rules got each verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub passed: u64,
    pub failed: u64,
    pub inconclusive: u64,
    pub not_applicable: u64,
}

impl Tally {
    /// How many could have passed.
    pub fn applicable(&self) -> u64 {
        self.passed + self.failed + self.inconclusive
    }

    /// The verdict on the whole: its worst part.
    pub fn verdict(&self) -> Verdict {
        match self {
            Self { failed: 1.., .. } => Verdict::Fail,
            Self { inconclusive: 1.., .. } => Verdict::Inconclusive,
            Self { passed: 1.., .. } => Verdict::Pass,
            _ => Verdict::NotApplicable,
        }
    }

    fn add(&mut self, verdict: Verdict) {
        *match verdict {
            Verdict::Pass => &mut self.passed,
            Verdict::Fail => &mut self.failed,
            Verdict::Inconclusive => &mut self.inconclusive,
            Verdict::NotApplicable => &mut self.not_applicable,
        } += 1;
    }
}

impl FromIterator<Verdict> for Tally {
    fn from_iter<I: IntoIterator<Item = Verdict>>(verdicts: I) -> Self {
        let mut tally = Self::default();
        verdicts.into_iter().for_each(|verdict| tally.add(verdict));
        tally
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed", grouped(self.passed))?;
        [(self.failed, "failed"), (self.inconclusive, "inconclusive"), (self.not_applicable, "not applicable")]
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, word)| write!(f, ", {} {word}", grouped(count)))
    }
}

impl Report {
    /// Whether no case is unexpected or stale.
    pub fn passes_gate(&self) -> bool {
        !self.cases.iter().any(Case::fails_gate)
    }

    pub(crate) fn tally(&self) -> Tally {
        self.cases.iter().map(|case| case.verdict).collect()
    }

    pub(crate) fn areas(&self) -> BTreeMap<&str, Tally> {
        let mut areas = BTreeMap::<_, Tally>::new();
        for case in &self.cases {
            areas.entry(case.area()).or_default().add(case.verdict);
        }
        areas
    }

    /// `40 passed, 2 failed (1 accepted)`, and the stale entries if there are any.
    pub(crate) fn outcome(&self) -> String {
        let asides: Vec<_> = [(Standing::Accepted, "accepted"), (Standing::Stale, "stale in the baseline")]
            .into_iter()
            .map(|(standing, word)| (self.cases.iter().filter(|case| case.standing == standing).count(), word))
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{count} {word}"))
            .collect();
        if asides.is_empty() { self.tally().to_string() } else { format!("{} ({})", self.tally(), asides.join(", ")) }
    }
}

impl Case {
    pub(crate) fn area(&self) -> &str {
        self.id.split_once('/').map_or(&self.id, |(area, _)| area)
    }

    pub(crate) fn fails_gate(&self) -> bool {
        matches!(self.standing, Standing::Unexpected | Standing::Stale)
    }
}
