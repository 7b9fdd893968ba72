//! The baseline file: reading it, and bringing it up to date without disturbing what people wrote in it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use grantlab_reports::{Report, Verdict};
use schemars::JsonSchema;
use serde::Deserialize;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use super::edition;
use crate::document::{Document, DocumentError};
use crate::plan::suite;
use crate::rules::catalog;

/// The failures that a gate accepts.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    /// The version of this format.
    #[serde(default = "Baseline::current_format", rename = "format")]
    _format: u32,
    /// The edition of the built-in suite that it was written for. A later case may break any rule that it accepts.
    #[serde(default = "Baseline::first_edition")]
    pub(super) edition: u32,
    /// The entries.
    #[serde(default)]
    pub(super) known: Vec<Known>,
    #[serde(skip)]
    text: String,
}

/// One accepted failure.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Known {
    /// The case's id. Without one, the rule may be broken in any case.
    pub case: Option<String>,
    /// The rule that it breaks. Without one, the case is known to be inconclusive.
    pub rule: Option<String>,
    /// For a failure among generated plans, the digest of the plan that showed it.
    plan: Option<String>,
    /// Why this is accepted.
    pub reason: String,
}

impl Default for Baseline {
    fn default() -> Self {
        Self { _format: Self::current_format(), edition: edition::current(), known: Vec::new(), text: String::new() }
    }
}

impl Baseline {
    fn current_format() -> u32 {
        1
    }

    fn first_edition() -> u32 {
        edition::FIRST
    }

    /// Reads a baseline file.
    pub fn read(path: &Path) -> Result<Self, DocumentError> {
        Self::parse(&Document::read(path)?)
    }

    /// Reads a baseline's text.
    pub fn parse(document: &Document) -> Result<Self, DocumentError> {
        #[derive(Deserialize)]
        struct Version {
            format: Option<u32>,
        }

        if let Some(format) = document.parse::<Version>()?.format.filter(|format| *format > Self::current_format()) {
            return Err(document.error_at("format", &format!("format {format} needs a newer grantlab")));
        }
        let baseline: Self = document.parse()?;
        for Known { case, rule, reason, .. } in &baseline.known {
            let Some(subject) = case.as_ref().or(rule.as_ref()) else {
                return Err(document.error_at(reason, "each known failure needs a `case`, a `rule` or both"));
            };
            if let Some((rule, Err(message))) = rule.as_ref().map(|rule| (rule, catalog::find(rule))) {
                return Err(document.error_at(rule, &message));
            }
            if reason.trim().is_empty() {
                return Err(document.error_at(subject, "each known failure needs a reason"));
            }
        }
        Ok(Self { text: document.text().to_owned(), ..baseline })
    }

    /// The rules that it names.
    pub fn rules(&self) -> BTreeSet<String> {
        self.known.iter().filter_map(|known| known.rule.clone()).collect()
    }

    /// The digest of the plan behind each entry that has one, by the entry's case.
    pub fn plans(&self) -> BTreeMap<String, String> {
        self.known.iter().filter_map(|known| known.case.clone().zip(known.plan.clone())).collect()
    }

    /// The text of the baseline that accepts this report. Reasons and comments are kept, and so are the entries that the
    /// run had no say on.
    pub fn updated(&self, report: &Report, suite: &[suite::Case]) -> String {
        let mut document: DocumentMut = self.text.parse().expect("it was read as TOML");
        let old = document.remove("known").and_then(|known| known.into_array_of_tables().ok()).unwrap_or_default();
        let mut old: Vec<(Known, Table)> = self.known.iter().cloned().zip(old).collect();
        // What stands above the first entry of a file with no other key is about the file.
        let heading =
            old.first_mut().filter(|_| document.is_empty()).map(|(_, first)| std::mem::take(first.decor_mut()));
        let heading = heading.and_then(|decor| Some(decor.prefix()?.as_str()?.to_owned())).unwrap_or_default();

        let mut entries = self.revised(old, report, suite);
        entries.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut tables = ArrayOfTables::new();
        for (_, mut table) in entries {
            table.set_position(None);
            tables.push(table);
        }
        document.entry("format").or_insert(value(i64::from(Self::current_format())));
        // A run that left out a new case has not listed its failures.
        let ran = |case: &suite::Case| report.cases.iter().any(|it| it.id == case.id);
        let is_current = suite.iter().all(|it| edition::of(&it.id) <= self.edition || !it.plan.core || ran(it));
        let edition = if is_current { edition::current() } else { self.edition };
        document["edition"] = value(i64::from(edition));
        document.extend((!tables.is_empty()).then_some(("known", Item::ArrayOfTables(tables))));
        format!("{heading}{document}")
    }

    fn revised(&self, old: Vec<(Known, Table)>, report: &Report, suite: &[suite::Case]) -> Vec<(Known, Table)> {
        let judged = report.cases.iter().filter(|it| it.verdict != Verdict::NotApplicable && it.blocked_by.is_none());
        let judged: HashMap<_, _> = judged.map(|case| (case.id.as_str(), case)).collect();
        let (superseded, mut entries): (Vec<_>, Vec<_>) = old.into_iter().partition(|(known, _)| match &known.case {
            Some(case) => judged.contains_key(case.as_str()),
            None => known.is_refuted(report, suite),
        });
        let whole: Vec<_> = entries.iter().filter(|(it, _)| it.case.is_none()).map(|(it, _)| it.rule.clone()).collect();

        for case in judged.into_values() {
            let doubt =
                (case.verdict == Verdict::Inconclusive).then(|| (None, case.reason.clone().unwrap_or_default()));
            let findings = case.findings.iter().map(|finding| (Some(finding.rule.clone()), finding.message.clone()));
            for (rule, reason) in findings.chain(doubt).filter(|(rule, _)| !whole.contains(rule)) {
                let plan = case.counterexample.as_ref().and_then(|counterexample| counterexample.origin.clone());
                let known = Known { case: Some(case.id.clone()), rule, plan, reason };
                let old = superseded.iter().find(|(old, _)| (&old.case, &old.rule) == (&known.case, &known.rule));
                let mut table = old.map_or_else(Table::new, |(_, table)| table.clone());
                let Known { case, rule, plan, reason } = known.clone();
                let members = [("case", case), ("rule", rule), ("reason", Some(reason))];
                for (key, text) in members.into_iter().filter_map(|(key, text)| Some((key, text?))) {
                    table.entry(key).or_insert(value(text));
                }
                table.extend(plan.map(|plan| ("plan", value(plan))));
                entries.push((known, table));
            }
        }
        entries
    }
}
