//! Several clients in one table.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use askama::Template;

use crate::files::save;
use crate::markdown::{emoji, text, within};
use crate::summary::{Tally, Vendor};
use crate::terminal::{BOLD, DIM, mark};
use crate::text::{clip, plain};
use crate::{Case, Report, Verdict, html};

/// A column for each report, and a row for each answer, vendor, rule and case.
#[derive(Template)]
#[template(path = "matrix.html")]
pub struct Matrix<'a> {
    reports: &'a [Report],
    summary: Vec<Row>,
    sections: [(&'static str, Vec<Row>); 3],
}

impl<'a> Matrix<'a> {
    /// The columns are in the order of `reports`.
    pub fn of(reports: &'a [Report]) -> Self {
        let vendors = rows(reports, |report| {
            let cell = |it: Vendor| Row::of(it.name, "", Cell::new(it.tone(), it.word()));
            report.vendors().into_iter().map(cell).collect()
        });
        let rules = rows(reports, |report| {
            let rules = report.judged_rules().into_values().map(|rule| {
                let hint = format!("{} · {}", rule.level, report.rule(rule.id).map_or("", |it| &it.requirement));
                Row::of(rule.id, &hint, Cell::new(rule.verdict, rule.word()))
            });
            rules.collect()
        });
        let cases = rows(reports, |report| {
            let is_listed = |case: &&Case| case.vendor().is_none() && case.area() != "generated";
            let row = |case: &Case| Row::of(&case.id, &case.title, Cell::new(case.verdict, case.verdict));
            report.cases.iter().filter(is_listed).map(row).collect()
        });
        let sections = [("Vendors", vendors), ("Rules", rules), ("Cases", cases)].map(|(title, mut rows)| {
            rows.sort_by_cached_key(|row| (row.verdict() != Verdict::Fail, row.label.clone()));
            (title, rows)
        });
        Self { reports, summary: rows(reports, summary), sections }
    }

    /// The summary and the rules that any client breaks, with colour codes for `anstream`.
    pub fn terminal(&self) -> String {
        let names: Vec<_> =
            self.reports.iter().map(|report| clip(&report.target.to_string(), 28).into_owned()).collect();
        let groups = [self.summary.iter().collect(), self.failing(&self.sections[1].1).collect::<Vec<_>>()];
        let mut out = format!("{:LABEL$}{BOLD}", "");
        out.extend(names.iter().map(|name| format!("  {name:CELL$}")));
        out += &format!("{BOLD:#}\n");
        for rows in groups.iter().filter(|rows| !rows.is_empty()) {
            for row in rows {
                let mut line = format!("{:LABEL$}", clip(&plain(&row.label), LABEL));
                for (cell, name) in row.cells.iter().zip(&names) {
                    let width = name.chars().count().max(CELL) - 2;
                    line += &format!("  {} {:width$}", mark(cell.tone), cell.text);
                }
                out += &format!("{}\n", line.trim_end());
            }
            out += "\n";
        }
        out.extend(self.caveats().iter().map(|caveat| format!("{DIM}note: {}{DIM:#}\n", plain(caveat))));
        out
    }

    /// The summary, and the vendors and rules that any client fails.
    pub fn markdown(&self) -> String {
        let names: String =
            self.reports.iter().map(|report| format!(" {} |", text(&report.target.to_string()))).collect();
        let table = |title: &str, rows: Vec<&Row>| {
            let lines = rows.iter().map(|row| {
                let cells: String =
                    row.cells.iter().map(|cell| format!(" {} {} |", emoji(cell.tone), cell.text)).collect();
                format!("| {} |{cells}\n", text(&row.label))
            });
            let rule = "---|".repeat(self.reports.len() + 1);
            if rows.is_empty() {
                String::new()
            } else {
                format!("| {title} |{names}\n|{rule}\n{}\n", within(lines, 20_000))
            }
        };
        let mut out = format!("## grantlab: {} clients compared\n\n", self.reports.len());
        out += &table("Summary", self.summary.iter().collect());
        for (title, rows) in &self.sections[..2] {
            out += &table(&format!("{title} with a failure"), self.failing(rows).collect());
        }
        let runs = self.reports.iter().map(|report| {
            let facts: Vec<_> = report.facts().iter().map(|(name, value)| format!("{name}: {}", text(value))).collect();
            format!("- {}\n", facts.join(" · "))
        });
        out + &within(runs.chain(self.caveats().iter().map(|caveat| format!("- Note: {}\n", text(caveat)))), 8000)
    }

    /// The whole matrix as one page.
    pub fn html(&self) -> String {
        html::page(self)
    }

    /// Writes `matrix.html` and `matrix.md` into `dir`.
    pub fn write_to(&self, dir: &Path) -> io::Result<()> {
        save(dir, "matrix.html", &self.html())?;
        save(dir, "matrix.md", &self.markdown())
    }

    fn failing<'r>(&self, rows: &'r [Row]) -> impl Iterator<Item = &'r Row> {
        rows.iter().filter(|row| row.verdict() == Verdict::Fail)
    }

    /// What makes the columns less than comparable.
    fn caveats(&self) -> Vec<String> {
        let differs = |fact: fn(&Report) -> &str| self.reports.windows(2).any(|pair| fact(&pair[0]) != fact(&pair[1]));
        let mut caveats = Vec::new();
        if differs(|report| &report.revision) {
            caveats.push("The clients were judged by different MCP revisions.".to_owned());
        }
        if differs(|report| &report.harness) {
            caveats.push("The reports come from different versions of grantlab.".to_owned());
        }
        let notes =
            self.reports.iter().filter_map(|it| Some(format!("{}: {}", it.target.name, it.target.note.as_ref()?)));
        caveats.extend(notes);
        caveats
    }
}

struct Row {
    label: String,
    hint: String,
    cells: Vec<Cell>,
}

impl Row {
    fn of(label: &str, hint: &str, cell: Cell) -> Self {
        Self { label: label.to_owned(), hint: hint.to_owned(), cells: vec![cell] }
    }

    fn verdict(&self) -> Verdict {
        self.cells.iter().map(|cell| cell.tone).collect::<Tally>().verdict()
    }
}

#[derive(Clone)]
struct Cell {
    tone: Verdict,
    /// Always our own words, never the client's.
    text: String,
}

impl Cell {
    fn new(tone: Verdict, text: impl ToString) -> Self {
        Self { tone, text: text.to_string() }
    }
}

/// Joins the one-cell rows of each report by their labels.
fn rows(reports: &[Report], column: impl Fn(&Report) -> Vec<Row>) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut places = BTreeMap::new();
    for (index, report) in reports.iter().enumerate() {
        for Row { label, hint, mut cells } in column(report) {
            let place = *places.entry(label.clone()).or_insert_with(|| {
                rows.push(Row {
                    label,
                    hint,
                    cells: vec![Cell::new(Verdict::NotApplicable, "not run"); reports.len()],
                });
                rows.len() - 1
            });
            rows[place].cells[index] = cells.remove(0);
        }
    }
    rows
}

fn summary(report: &Report) -> Vec<Row> {
    let answers = report.answers().map(|answer| Row::of(answer.question, "", Cell::new(answer.verdict, answer.word)));
    let levels = report.levels().map(|(level, tally)| {
        let (tone, text) = match tally.failed {
            0 if tally.passed == 0 => (Verdict::NotApplicable, "Not tested".to_owned()),
            0 => (Verdict::Pass, format!("{} held", tally.passed)),
            failed => (Verdict::Fail, format!("{failed} broken, {} held", tally.passed)),
        };
        Row::of(&format!("{level} rules"), "", Cell::new(tone, text))
    });
    let tally = report.tally();
    let cases = Cell::new(tally.verdict(), format!("{} of {}", tally.passed, tally.applicable()));
    answers.into_iter().chain(levels).chain([Row::of("Cases passed", "", cases)]).collect()
}

const LABEL: usize = 33;
const CELL: usize = 20;
