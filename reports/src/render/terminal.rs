//! The text that is printed after a run. It holds colour codes, so print it through `anstream`.

use std::fmt::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::summary::{Kind, Part, Problem};
pub use crate::text::plain;
use crate::text::{counted, grouped, quoted_lines};
use crate::{Report, Situation, Verdict};

/// The whole report: a count for each area, one example of each problem, what was covered and what was not,
/// the two answers, what to fix first, and the outcome.
pub fn render(report: &Report) -> String {
    let mut out = String::new();
    for section in [heading, areas, problems, coverage, notes, answers, first_fixes, outcome] {
        section(&mut out, report).expect("a string takes any text");
    }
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
    for (part, line) in problem.lines() {
        let style = match part {
            Part::Prose | Part::Witness => Style::new(),
            Part::Offence => RED,
            Part::Log | Part::Aside => DIM,
            Part::Replay => CYAN,
        };
        writeln!(out, "  {style}{line}{style:#}")?;
    }
    writeln!(out)
}

fn notes(out: &mut String, report: &Report) -> fmt::Result {
    let notes: Vec<_> = report.all_notes().map(|note| ("Note", note.clone())).chain(report.caveats()).collect();
    for (label, text) in &notes {
        let (label, lines) = (label.to_lowercase(), quoted_lines(text).collect::<Vec<_>>());
        writeln!(out, "{CYAN}{label}:{CYAN:#} {}", lines.join("\n      "))?;
    }
    if notes.is_empty() { Ok(()) } else { writeln!(out) }
}

fn answers(out: &mut String, report: &Report) -> fmt::Result {
    for answer in &report.answers()[..2] {
        let (mark, question, word) = (mark(answer.verdict), answer.question, &answer.word);
        writeln!(out, "{mark} {question} {BOLD}{word}.{BOLD:#} {}", plain(&answer.detail))?;
    }
    writeln!(out)
}

fn first_fixes(out: &mut String, report: &Report) -> fmt::Result {
    let problems = report.first_fixes();
    if problems.is_empty() {
        return Ok(());
    }
    writeln!(out, "{BOLD}Fix these first{BOLD:#}")?;
    for (number, problem) in (1..).zip(problems) {
        writeln!(out, "  {number}. {} {}", plain(&problem.in_short()), plain(problem.fix().unwrap_or_default()))?;
    }
    writeln!(out)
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
    let cell = |situation: &&Situation| (None, plain(&situation.name).into_owned(), grouped(situation.count));
    grid(out, &occurred.iter().take(MOST_SITUATIONS).map(cell).collect::<Vec<_>>())
}

fn outcome(out: &mut String, report: &Report) -> fmt::Result {
    let (style, word) = if report.passes_gate() { (GREEN.bold(), "PASS") } else { (RED.bold(), "FAIL") };
    writeln!(out, "{style}{word}{style:#}  {} {DIM}· {}{DIM:#}", report.outcome(), report.extent())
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

pub(crate) fn mark(verdict: Verdict) -> String {
    let (style, sign) = match verdict {
        Verdict::Pass => (GREEN, '✓'),
        Verdict::Fail => (RED, '✗'),
        Verdict::Inconclusive => (YELLOW, '!'),
        Verdict::NotApplicable => (DIM, '–'),
    };
    format!("{style}{sign}{style:#}")
}

const WIDTH: usize = 100;
const MOST_IN_FULL: usize = 8;
const MOST_IN_SHORT: usize = 40;
const MOST_SITUATIONS: usize = 12;

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();
