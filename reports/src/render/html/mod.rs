//! One page that works offline: the answers first, then each problem with its diagram, then everything else.

mod diagram;
mod focus;
mod story;

use std::cell::Cell;

use askama::Template;

use self::story::Story;
use crate::summary::{Judged, Problem};
use crate::text::{counted, grouped, plain};
use crate::{Case, Level, Report, Situation, Standing, Verdict};

/// The whole report, with its styles and its script inline.
pub fn render(report: &Report) -> String {
    page(&Page { report, rows_left: Cell::new(MOST_ROWS) })
}

/// Askama escapes markup. This deals with the control and direction characters that it lets through.
pub(crate) fn page(template: &impl Template) -> String {
    let html = template.render().expect("a string takes any text");
    html.lines().filter(|line| !line.trim().is_empty()).map(|line| plain(line) + "\n").collect()
}

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    report: &'a Report,
    /// How many more rows the unabridged diagrams may take. It keeps the page small when a client fails everything.
    rows_left: Cell<usize>,
}

impl<'a> Page<'a> {
    fn story_of_problem<'p>(&self, problem: &'p Problem<'a>) -> Story<'p> {
        Story::new(problem.example, vec![problem.clone()], &self.rows_left)
    }

    fn story_of_case(&self, case: &'a Case) -> Story<'a> {
        Story::new(case, self.report.problems_of(case), &self.rows_left)
    }

    /// What needs attention comes first.
    fn cases(&self) -> Vec<&'a Case> {
        let mut cases: Vec<_> = self.report.cases.iter().collect();
        cases.sort_by_key(|case| (!case.fails_gate(), urgency(case.verdict)));
        cases
    }

    fn rules(&self) -> Vec<Judged<'a>> {
        let mut rules: Vec<_> = self.report.judged_rules().into_values().collect();
        rules.sort_by_key(|rule| rule.verdict != Verdict::Fail);
        rules
    }

    /// Each situation with the length of its bar, in percent of the longest.
    fn coverage(&self) -> Vec<(&'a Situation, u128)> {
        let most = self.report.coverage.iter().map(|situation| situation.count).max().unwrap_or_default().max(1);
        self.report.coverage.iter().map(|it| (it, (u128::from(it.count) * 100).div_ceil(most.into()))).collect()
    }
}

impl Verdict {
    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Inconclusive => "inconclusive",
            Self::NotApplicable => "not-applicable",
        }
    }
}

impl Level {
    fn meaning(self) -> &'static str {
        match self {
            Self::Must => "required by a specification",
            Self::Should => "recommended by a specification",
            Self::Practice => "grantlab's own bar",
        }
    }
}

fn urgency(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Fail => 0,
        Verdict::Inconclusive => 1,
        Verdict::Pass => 2,
        Verdict::NotApplicable => 3,
    }
}

/// Each citation of a rule's source, with its address if it is an RFC.
fn citations(source: &str) -> impl Iterator<Item = (&str, Option<String>)> {
    source.split("; ").map(|citation| (citation, rfc_address(citation)))
}

fn rfc_address(citation: &str) -> Option<String> {
    let mut words = citation.strip_prefix("RFC ")?.split([' ', ',']);
    let number: u32 = words.next()?.parse().ok()?;
    let section = words.next().and_then(|word| word.strip_prefix('§')).map(|section| format!("#section-{section}"));
    Some(format!("https://www.rfc-editor.org/rfc/rfc{number}{}", section.unwrap_or_default()))
}

const MOST_ROWS: usize = 5000;
