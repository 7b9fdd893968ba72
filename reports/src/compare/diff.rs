//! What changed between two runs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use crate::files::save;
use crate::markdown::{emoji, text, within};
use crate::terminal::{BOLD, DIM, mark};
use crate::text::{counted, plain, some_of};
use crate::{Case, Report, Verdict};

/// The cases whose verdict or broken rules differ between two runs.
pub struct Diff<'a> {
    before: &'a Report,
    after: &'a Report,
    /// For each sort of change, the cases' ids and what became of them.
    changes: BTreeMap<Change, Vec<(&'a str, String)>>,
}

impl<'a> Diff<'a> {
    /// Compares by case id.
    pub fn between(before: &'a Report, after: &'a Report) -> Self {
        let mut pairs = BTreeMap::<&str, [Option<&Case>; 2]>::new();
        for (side, report) in [before, after].into_iter().enumerate() {
            report.cases.iter().for_each(|case| pairs.entry(&case.id).or_default()[side] = Some(case));
        }
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        for (id, [old, new]) in pairs {
            if let Some(change) = Change::of(old, new) {
                changes.entry(change).or_default().push((id, describe(old, new)));
            }
        }
        Self { before, after, changes }
    }

    /// Whether a case breaks a rule that it did not, or has become inconclusive.
    pub fn has_regressions(&self) -> bool {
        self.changes.contains_key(&Change::Worse)
    }

    /// The changes, with colour codes for `anstream`.
    pub fn terminal(&self) -> String {
        let mut out = String::new();
        for (label, report) in [("before", self.before), ("after ", self.after)] {
            let (target, outcome, extent) = (&report.target, report.outcome(), report.extent());
            out += &format!("{DIM}{label}{DIM:#} {BOLD}{target}{BOLD:#}  {outcome} {DIM}· {extent}{DIM:#}\n");
        }
        for (change, cases) in &self.changes {
            out += &format!("\n{BOLD}{}{BOLD:#} ({})\n", change.title(), counted(cases.len() as u64, "case"));
            for (id, what) in cases.iter().take(MOST_LISTED) {
                out += &format!("  {} {}  {DIM}{}{DIM:#}\n", mark(change.tone()), plain(id), plain(what));
            }
            if cases.len() > MOST_LISTED {
                out += &format!("  … and {} more\n", cases.len() - MOST_LISTED);
            }
        }
        if self.changes.is_empty() { out + "\n" + UNCHANGED } else { out }
    }

    /// The changes, for a pull request's comment.
    pub fn markdown(&self) -> String {
        let mut out = "## grantlab: what changed\n\n".to_owned();
        for (label, report) in [("Before", self.before), ("After", self.after)] {
            let target = text(&report.target.to_string());
            out += &format!("- **{label}:** {target}: {} · {}\n", report.outcome(), report.extent());
        }
        for (change, cases) in &self.changes {
            let (sign, count) = (emoji(change.tone()), counted(cases.len() as u64, "case"));
            let rows = cases.iter().map(|(id, what)| format!("| {} | {} |\n", text(id), text(what)));
            out += &format!("\n### {sign} {} ({count})\n\n| Case | Change |\n|---|---|\n", change.title());
            out += &within(rows, 9000);
        }
        if self.changes.is_empty() { out + "\n" + UNCHANGED } else { out }
    }

    /// Writes `diff.md` into `dir`.
    pub fn write_to(&self, dir: &Path) -> io::Result<()> {
        save(dir, "diff.md", &self.markdown())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Worse,
    Better,
    /// Other plans, or other luck, may have missed the bug, so this is no proof of a fix.
    NotFoundAgain,
    Otherwise,
    Added,
    Removed,
}

impl Change {
    fn of(old: Option<&Case>, new: Option<&Case>) -> Option<Self> {
        use Verdict::{Fail, Inconclusive, NotApplicable, Pass};
        let (was, is) = (broken(old), broken(new));
        Some(match (old.map(|case| case.verdict), new.map(|case| case.verdict)) {
            (_, Some(_)) if !is.is_subset(&was) => Self::Worse,
            (None | Some(Pass | NotApplicable), Some(Fail | Inconclusive)) | (Some(Inconclusive), Some(Fail)) => {
                Self::Worse
            }
            (None, _) => Self::Added,
            (_, None) if old.is_some_and(Case::is_generated) => Self::NotFoundAgain,
            (_, None) => Self::Removed,
            (before, after) if before == after && was == is => return None,
            (_, Some(Pass | Fail)) => Self::Better,
            _ => Self::Otherwise,
        })
    }

    fn title(self) -> &'static str {
        match self {
            Self::Worse => "Worse",
            Self::Better => "Better",
            Self::NotFoundAgain => "Not found again by generated plans",
            Self::Otherwise => "No longer judged",
            Self::Added => "New",
            Self::Removed => "Not run again",
        }
    }

    fn tone(self) -> Verdict {
        match self {
            Self::Worse => Verdict::Fail,
            Self::Better => Verdict::Pass,
            Self::NotFoundAgain | Self::Otherwise => Verdict::Inconclusive,
            Self::Added | Self::Removed => Verdict::NotApplicable,
        }
    }
}

/// `pass → fail; now breaks fence.no-replay`.
fn describe(old: Option<&Case>, new: Option<&Case>) -> String {
    let verdict = |case: Option<&Case>| case.map_or("absent".to_owned(), |case| case.verdict.to_string());
    let mut parts = vec![format!("{} → {}", verdict(old), verdict(new))];
    let (was, is) = (broken(old), broken(new));
    for (words, rules) in [("now breaks", &is - &was), ("used to break", &was - &is)] {
        if !rules.is_empty() {
            parts.push(format!("{words} {}", some_of(&rules, rules.len())));
        }
    }
    parts.join("; ")
}

fn broken(case: Option<&Case>) -> BTreeSet<&str> {
    case.iter().flat_map(|case| &case.findings).map(|finding| finding.rule.as_str()).collect()
}

const MOST_LISTED: usize = 40;
const UNCHANGED: &str = "No verdict changed.\n";
