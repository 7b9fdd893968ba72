//! A problem told in lines of text, for every form but the HTML.

use std::collections::BTreeSet;

use crate::summary::{Kind, Problem};
use crate::text::{clip, plain, quoted_lines, some_of};
use crate::{Case, Entry, EntryKind, Finding};

/// The part that a line plays in the account of a problem.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Prose,
    Witness,
    Offence,
    Log,
    Aside,
    Replay,
}

impl Problem<'_> {
    /// `FAIL fence/overlap: fence.no-replay`.
    pub fn headline(&self) -> String {
        let rule = self.finding.map(|finding| format!(": {}", plain(&finding.rule))).unwrap_or_default();
        format!("{} {}{rule}", self.kind.label(), plain(&self.example.id))
    }

    /// What happened, the evidence, the fix and how to see it again, in lines that are safe to print.
    pub fn lines(&self) -> Vec<(Part, String)> {
        let case = self.example;
        let mut lines: Vec<_> = quoted_lines(self.message()).map(|line| (Part::Prose, line)).collect();
        lines.extend(self.finding.iter().flat_map(|finding| case.witnesses(finding)));
        lines.extend(self.last_words().into_iter().map(|line| (Part::Log, format!("  {line}"))));
        lines.extend(self.fix().into_iter().flat_map(quoted_lines).map(|line| (Part::Prose, line)));
        lines.extend(self.excuse().map(|reason| (Part::Aside, format!("accepted: {}", plain(reason)))));
        lines.extend(case.counterexample.iter().map(|counterexample| (Part::Aside, counterexample.to_string())));
        if !self.others.is_empty() {
            let others = some_of(self.others.iter().map(|case| &case.id), self.others.len());
            lines.push((Part::Aside, format!("also in {others}")));
        }
        lines.extend(case.replay.iter().map(|replay| (Part::Replay, format!("replay: {}", plain(replay)))));
        lines
    }

    /// The same, as one text.
    pub fn account(&self) -> String {
        self.lines().into_iter().map(|(_, line)| line).collect::<Vec<_>>().join("\n")
    }

    /// The last lines that the client printed, if the trouble is that it did not work. An offence on the wire
    /// speaks for itself.
    fn last_words(&self) -> Vec<String> {
        let case = self.example;
        let offence = self.finding.and_then(|finding| case.entry(*finding.witnesses.last()?));
        if self.kind == Kind::Stale || offence.is_some_and(|entry| entry.to.is_some()) {
            return Vec::new();
        }
        let spoke = || case.logs.iter().filter(|log| !log.text.trim().is_empty());
        let offender = offence.and_then(|entry| entry.from.as_ref());
        let Some(log) = spoke().find(|log| Some(&log.process) == offender).or_else(|| spoke().next_back()) else {
            return Vec::new();
        };
        let lines: Vec<_> = log.labelled_lines().collect();
        lines[lines.len().saturating_sub(MOST_LOG_LINES)..].iter().map(|line| clip(line, WIDEST).into_owned()).collect()
    }
}

impl Case {
    /// The exchanges that show a finding: `14  b → issuer A   refresh RT1@A   400 invalid_grant`.
    fn witnesses(&self, finding: &Finding) -> Vec<(Part, String)> {
        let opening = |seq: &u64| self.entry(*seq).map(|entry| entry.request.unwrap_or(entry.seq));
        let offence = finding.witnesses.last().and_then(opening);
        let seqs: BTreeSet<_> = finding.witnesses.iter().rev().take(MOST_WITNESSES).filter_map(opening).collect();
        let entries: Vec<_> = seqs.into_iter().filter_map(|seq| self.entry(seq)).collect();
        let rows: Vec<_> = entries.iter().map(|entry| self.columns(entry)).collect();

        let [seq_width, who_width, what_width] =
            [0, 1, 2].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
        let lines = rows.iter().map(|[seq, who, what, outcome]| {
            format!("  {seq:>seq_width$}  {who:who_width$}   {what:what_width$}   {outcome}").trim_end().to_owned()
        });
        entries
            .iter()
            .map(|entry| if Some(entry.seq) == offence { Part::Offence } else { Part::Witness })
            .zip(lines)
            .collect()
    }

    fn entry(&self, seq: u64) -> Option<&Entry> {
        self.timeline.iter().find(|entry| entry.seq == seq)
    }

    fn columns(&self, entry: &Entry) -> [String; 4] {
        let who = [&entry.from, &entry.to].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" → ");
        let outcome = self
            .timeline
            .iter()
            .find(|end| end.request == Some(entry.seq) && matches!(end.kind, EntryKind::Reply | EntryKind::Loss))
            .map_or("", |end| &end.text);
        [&entry.seq.to_string(), &who, &entry.text, outcome].map(|text| clip(&plain(text), WIDEST).into_owned())
    }
}

const MOST_WITNESSES: usize = 8;
const MOST_LOG_LINES: usize = 6;
const WIDEST: usize = 160;
