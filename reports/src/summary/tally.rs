//! Counts of verdicts.

use std::collections::BTreeMap;
use std::fmt;

use crate::text::grouped;
use crate::{Case, GENERATED, Report, Standing, Verdict};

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
    /// Whether something was judged, the run came to its end, and no case is unexpected or stale.
    pub fn passes_gate(&self) -> bool {
        !self.partial && !self.is_empty() && !self.cases.iter().any(Case::fails_gate)
    }

    /// A shard may be empty, since it is the whole run that must not be.
    fn is_empty(&self) -> bool {
        self.shard.is_none() && self.plans == 0 && self.tally().applicable() == 0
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

    /// `40 passed, 2 failed (1 accepted)`, and whatever else a reader must not miss on the last line.
    pub(crate) fn outcome(&self) -> String {
        let count = |test: fn(&Case) -> bool| self.cases.iter().filter(|case| test(case)).count();
        let counts = [
            (count(|case| case.standing == Standing::Accepted), "accepted"),
            (count(|case| case.standing == Standing::Stale), "stale in the baseline"),
            (count(|case| case.flaky.is_some()), "flaky"),
        ];
        let asides: Vec<_> =
            counts.iter().filter(|it| it.0 > 0).map(|(count, word)| format!("{count} {word}")).collect();
        let mut text = self.tally().to_string();
        text.extend((!asides.is_empty()).then(|| format!(" ({})", asides.join(", "))));
        text.extend(self.partial.then_some("; partial, since the run was interrupted"));
        text.extend(self.is_empty().then_some("; nothing was judged"));
        let broken = self.broken_guarantees();
        text.extend((self.passes_gate() && !broken.is_empty()).then(|| format!("; but {}", broken.join(" and "))));
        text
    }
}

impl Case {
    /// Whether it stands for generated plans.
    pub fn is_generated(&self) -> bool {
        Self::is_generated_id(&self.id)
    }

    /// The same, by an id alone.
    pub fn is_generated_id(id: &str) -> bool {
        id.starts_with(GENERATED)
    }

    pub(crate) fn area(&self) -> &str {
        self.id.split_once('/').map_or(&self.id, |(area, _)| area)
    }

    pub(crate) fn fails_gate(&self) -> bool {
        matches!(self.standing, Standing::Unexpected | Standing::Stale)
    }
}
