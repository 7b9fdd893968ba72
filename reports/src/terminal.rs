//! The text that is printed after a run. It holds colour codes, so print it through `anstream`.

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::problem::{Kind, Problem};
pub use crate::text::plain;
use crate::text::{counted, grouped};
use crate::{Case, Report, Verdict};

/// The whole report: a count for each area, one example of each problem, what was covered, and the outcome.
pub fn render(report: &Report) -> String {
    fmt_to_string(|out| {
        heading(out, report)?;
        areas(out, report)?;
        problems(out, report)?;
        notes(out, report)?;
        coverage(out, report)?;
        let (style, word) = if report.passes_gate() { (GREEN, "PASS") } else { (RED, "FAIL") };
        let style = style.bold();
        writeln!(out, "{style}{word}{style:#}  {} {DIM}· {}{DIM:#}", report.outcome(), report.extent())
    })
}

fn fmt_to_string(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut out = String::new();
    write(&mut out).expect("a string takes any text");
    out
}

fn heading(out: &mut String, report: &Report) -> fmt::Result {
    let (harness, revision) = (plain(&report.harness), plain(&report.revision));
    writeln!(out, "{BOLD}{}{BOLD:#} {DIM}· grantlab {harness} · MCP {revision}{DIM:#}\n", report.target)
}

fn areas(out: &mut String, report: &Report) -> fmt::Result {
    let cells = report.areas().into_iter().map(|(area, tally)| {
        let score = match tally.applicable() {
            0 => "n/a".to_owned(),
            applicable => format!("{}/{applicable}", tally.passed),
        };
        (Some(tally.verdict()), plain(area).into_owned(), score)
    });
    grid(out, &cells.collect::<Vec<_>>())
}

fn problems(out: &mut String, report: &Report) -> fmt::Result {
    let (accepted, open): (Vec<_>, Vec<_>) = report.problems().into_iter().partition(|problem| problem.accepted);
    let (in_full, in_short) = open.split_at(open.len().min(MOST_IN_FULL));
    for problem in in_full {
        headline(out, problem)?;
        writeln!(out)?;
        story(out, problem)?;
    }
    for list in [in_short, &accepted].into_iter().filter(|list| !list.is_empty()) {
        for problem in list.iter().take(MOST_IN_SHORT) {
            headline(out, problem)?;
            match problem.others.len() {
                0 => writeln!(out)?,
                others => writeln!(out, " {DIM}and {}{DIM:#}", counted(others as u64, "more case"))?,
            }
        }
        if list.len() > MOST_IN_SHORT {
            writeln!(out, "{DIM}and {} more, in the saved report{DIM:#}", list.len() - MOST_IN_SHORT)?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn headline(out: &mut String, problem: &Problem) -> fmt::Result {
    let (style, label) = match problem.kind {
        _ if problem.accepted => (DIM, "ACCEPTED"),
        Kind::Fail => (RED.bold(), problem.kind.label()),
        Kind::Inconclusive | Kind::Stale => (YELLOW.bold(), problem.kind.label()),
    };
    write!(out, "{style}{label}{style:#} {BOLD}{}{BOLD:#}", plain(&problem.example.id))?;
    match problem.finding {
        Some(finding) => write!(out, "    {} {DIM}({}){DIM:#}", plain(&finding.rule), finding.level),
        None if problem.accepted => write!(out, "    {}", problem.example.verdict),
        None => Ok(()),
    }
}

fn story(out: &mut String, problem: &Problem) -> fmt::Result {
    for line in problem.message().lines() {
        writeln!(out, "  {}", plain(line))?;
    }
    for witness in problem.witnesses() {
        let style = if witness.is_offence { RED } else { Style::new() };
        writeln!(out, "    {style}{}{style:#}", witness.line)?;
    }
    for line in problem.last_words() {
        writeln!(out, "    {DIM}{line}{DIM:#}")?;
    }
    for line in problem.fix().unwrap_or_default().lines() {
        writeln!(out, "  {}", plain(line))?;
    }
    if let Some(counterexample) = &problem.example.counterexample {
        writeln!(out, "  {DIM}{counterexample}{DIM:#}")?;
    }
    if !problem.others.is_empty() {
        writeln!(out, "  {DIM}also in {}{DIM:#}", plain(&some_of(&problem.others)))?;
    }
    if let Some(replay) = &problem.example.replay {
        writeln!(out, "  replay: {CYAN}{}{CYAN:#}", plain(replay))?;
    }
    writeln!(out)
}

/// `fence/a, fence/b, fence/c and 12 more`.
pub(crate) fn some_of(cases: &[&Case]) -> String {
    let named: Vec<_> = cases.iter().take(MOST_NAMED).map(|case| case.id.as_str()).collect();
    match cases.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {} more", named.join(", "), grouped(more as u64)),
    }
}

fn notes(out: &mut String, report: &Report) -> fmt::Result {
    let notes: Vec<_> = report.target.note.iter().chain(&report.notes).collect();
    for note in &notes {
        writeln!(out, "{CYAN}note:{CYAN:#} {}", note.lines().map(plain).collect::<Vec<_>>().join("\n      "))?;
    }
    if notes.is_empty() { Ok(()) } else { writeln!(out) }
}

fn coverage(out: &mut String, report: &Report) -> fmt::Result {
    let occurred: Vec<_> = report.coverage.iter().filter(|situation| situation.count > 0).collect();
    if occurred.is_empty() {
        return Ok(());
    }
    let exercised = report.rules.iter().filter(|rule| rule.exercised > 0).count();
    let (rules, situations) = (report.rules.len(), report.coverage.len());
    let covered = format!("{exercised} of {rules} rules and {} of {situations} situations", occurred.len());
    writeln!(out, "{BOLD}Covered{BOLD:#} {covered}")?;
    let cell = |situation: &&crate::Situation| (None, plain(&situation.name).into_owned(), grouped(situation.count));
    grid(out, &occurred.iter().take(MOST_SITUATIONS).map(cell).collect::<Vec<_>>())
}

/// Lays out names with their figures, down each of as many columns as fit.
fn grid(out: &mut String, cells: &[(Option<Verdict>, String, String)]) -> fmt::Result {
    let Some(name_width) = cells.iter().map(|(_, name, _)| name.chars().count()).max() else { return Ok(()) };
    let name_width = name_width.min(WIDTH);
    let figure_width = cells.iter().map(|(_, _, figure)| figure.len()).max().unwrap_or_default();
    let rows = cells.len().div_ceil((WIDTH / (name_width + figure_width + 7)).max(1));
    for row in 0..rows {
        for (column, (verdict, name, figure)) in cells.iter().skip(row).step_by(rows).enumerate() {
            out.push_str(if column == 0 { "  " } else { "    " });
            if let Some(verdict) = verdict {
                write!(out, "{} ", mark(*verdict))?;
            }
            write!(out, "{name:name_width$} {DIM}{figure:>figure_width$}{DIM:#}")?;
        }
        writeln!(out)?;
    }
    writeln!(out)
}

fn mark(verdict: Verdict) -> String {
    let (style, sign) = match verdict {
        Verdict::Pass => (GREEN, '✓'),
        Verdict::Fail => (RED, '✗'),
        Verdict::Inconclusive => (YELLOW, '?'),
        Verdict::NotApplicable => (DIM, '–'),
    };
    format!("{style}{sign}{style:#}")
}

const WIDTH: usize = 100;
const MOST_IN_FULL: usize = 8;
const MOST_IN_SHORT: usize = 40;
const MOST_NAMED: usize = 3;
const MOST_SITUATIONS: usize = 12;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();
