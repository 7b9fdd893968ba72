//! Markdown that fits a pull request's comment or a job summary.

use crate::summary::{Problem, Tally};
use crate::text::{clip, counted, grouped, plain};
use crate::{Report, Verdict};

/// The answers, the counts and one example of each problem, in less than the 65,536 characters of a comment.
pub fn render(report: &Report) -> String {
    let (sign, gate) = if report.passes_gate() { ("✅", "passes") } else { ("❌", "fails") };
    let mut out = format!("## {sign} grantlab: {} {gate} the gate\n\n", text(&report.target.to_string()));
    out += &format!("{} · {}\n\n| Question | Answer | Why |\n|---|---|---|\n", report.outcome(), report.extent());
    for answer in report.answers() {
        let (question, sign) = (answer.question, emoji(answer.verdict));
        out += &format!("| {question} | {sign} **{}** | {} |\n", answer.word, text(&answer.detail));
    }
    let fix = |(number, it): (u8, Problem)| {
        format!("{number}. {} {}\n", code(&it.in_short()), text(it.fix().unwrap_or_default()))
    };
    let fixes: String = (1..).zip(report.first_fixes()).map(fix).collect();
    out.extend((!fixes.is_empty()).then(|| format!("\n**Fix these first**\n\n{fixes}")));
    let caveats = report.caveats().into_iter().map(|(label, caveat)| format!("- **{label}:** {}\n", text(&caveat)));
    out += &format!("\n{}", within(caveats, 4000));
    out += "\n| Rules | Held | Broken | Not exercised | Not applicable |\n|---|--:|--:|--:|--:|\n";
    for (level, Tally { passed, failed, inconclusive, not_applicable }) in report.levels() {
        out += &format!("| {level} | {passed} | {failed} | {inconclusive} | {not_applicable} |\n");
    }

    let (accepted, open): (Vec<_>, Vec<_>) = report.problems().into_iter().partition(|problem| problem.accepted);
    let (in_full, in_short) = open.split_at(open.len().min(MOST_IN_FULL));
    out.extend(in_full.iter().map(story));
    out += "\n";
    out += &folded(&counted(in_short.len() as u64, "more problem"), in_short.iter().map(item), 9000);
    out += &folded(&counted(accepted.len() as u64, "accepted problem"), accepted.iter().map(item), 6000);
    let situations = report.coverage.iter().map(|it| format!("- {} × {}\n", grouped(it.count), text(&it.name)));
    out += &folded("What the races covered", situations, 4000);
    let notes = report.all_notes().map(|note| format!("- Note: {}\n", text(note)));
    let facts = report.facts().into_iter().map(|(name, value)| format!("- {name}: {}\n", code(&value)));
    out + &folded("This run", facts.chain(notes), 6000)
}

fn story(problem: &Problem) -> String {
    let rule = problem.finding.map(|it| format!(" breaks {} ({})", code(&clip(&it.rule, 80)), it.level));
    let heading = format!("{}{}", code(&clip(&problem.example.id, 120)), rule.unwrap_or_default());
    format!("\n### {} {heading}\n\n{}", problem.kind.label(), block(&clip(&problem.account(), 2500)))
}

fn item(problem: &Problem) -> String {
    let cases = counted(problem.others.len() as u64 + 1, "case");
    format!("- {} ({cases}): {}\n", code(&problem.headline()), text(&clip(problem.message(), 200)))
}

/// A list that opens on a click, or nothing if it is empty.
fn folded(title: &str, items: impl Iterator<Item = String>, budget: usize) -> String {
    match within(items, budget) {
        list if list.is_empty() => list,
        list => format!("<details><summary>{title}</summary>\n\n{list}\n</details>\n\n"),
    }
}

/// As many lines as fit in `budget` bytes, and how many did not.
pub(crate) fn within(mut lines: impl Iterator<Item = String>, budget: usize) -> String {
    let mut out = String::new();
    while let Some(line) = lines.next() {
        if out.len() + line.len() > budget {
            return format!("{out}\n… and {} more.\n", lines.count() + 1);
        }
        out += &line;
    }
    out
}

pub(crate) fn emoji(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "✅",
        Verdict::Fail => "❌",
        Verdict::Inconclusive => "⚠️",
        Verdict::NotApplicable => "➖",
    }
}

/// Others' words, for anywhere but the start of a line. They make no markup, link or mention.
pub(crate) fn text(words: &str) -> String {
    let mut out = String::new();
    for character in clip(&plain(words), LONGEST).chars() {
        let starts_word = !out.ends_with(|last: char| last.is_alphanumeric());
        match character {
            '<' => out += "&lt;",
            '&' => out += "&amp;",
            // GitHub finds mentions and issue numbers after it has undone any escapes.
            '@' | '#' if starts_word => out.extend([character, '\u{200b}']),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => out.extend(['\\', character]),
            '/' if out.ends_with(':') => out += "\\/",
            '.' if out.ends_with("www") => out += "\\.",
            _ => out.push(character),
        }
    }
    out
}

/// Others' words as a code span, outside a table.
fn code(words: &str) -> String {
    let words = clip(&plain(words), LONGEST).replace('`', "'");
    format!("`{words}`")
}

/// A fenced block that its lines cannot close.
pub(crate) fn block(lines: &str) -> String {
    format!("```text\n{}\n```\n", lines.replace("```", "'''"))
}

const MOST_IN_FULL: usize = 8;
const LONGEST: usize = 500;
