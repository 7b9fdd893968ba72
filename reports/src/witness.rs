//! The evidence for a problem, as aligned lines of text.

use std::collections::BTreeSet;

use crate::problem::{Kind, Problem};
use crate::text::{clip, plain};
use crate::{Case, Entry, EntryKind, Finding};

/// A request with its outcome, or one other event.
pub(crate) struct Witness {
    pub line: String,
    pub is_offence: bool,
}

impl Case {
    /// The exchanges that show a finding: `14  b → issuer A   refresh RT1@A   400 invalid_grant`.
    pub(crate) fn witnesses(&self, finding: &Finding) -> Vec<Witness> {
        let opening = |seq: &u64| self.entry(*seq).map(|entry| entry.request.unwrap_or(entry.seq));
        let offence = finding.witnesses.last().and_then(opening);
        let seqs: BTreeSet<_> = finding.witnesses.iter().rev().take(MOST_WITNESSES).filter_map(opening).collect();
        let entries: Vec<_> = seqs.into_iter().filter_map(|seq| self.entry(seq)).collect();
        let rows: Vec<_> = entries.iter().map(|entry| self.columns(entry)).collect();

        let [seq_width, who_width, what_width] =
            [0, 1, 2].map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
        let lines = rows.iter().map(|[seq, who, what, outcome]| {
            format!("{seq:>seq_width$}  {who:who_width$}   {what:what_width$}   {outcome}").trim_end().to_owned()
        });
        lines.zip(entries).map(|(line, entry)| Witness { line, is_offence: Some(entry.seq) == offence }).collect()
    }

    pub(crate) fn entry(&self, seq: u64) -> Option<&Entry> {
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

impl Problem<'_> {
    pub fn witnesses(&self) -> Vec<Witness> {
        self.finding.map(|finding| self.example.witnesses(finding)).unwrap_or_default()
    }

    /// The last lines that the client printed, if the trouble is that it did not work. An offence on the wire
    /// speaks for itself.
    pub fn last_words(&self) -> Vec<String> {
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
        let lines: Vec<_> = log.text.lines().filter(|line| !line.trim().is_empty()).collect();
        let tail = &lines[lines.len().saturating_sub(MOST_LOG_LINES)..];
        tail.iter().map(|line| format!("{} │ {}", plain(&log.process), clip(&plain(line), WIDEST))).collect()
    }
}

const MOST_WITNESSES: usize = 8;
const MOST_LOG_LINES: usize = 6;
const WIDEST: usize = 240;
