//! The words that all forms of a report share, and the cleaning of words that others wrote.

use std::borrow::Cow;
use std::fmt;

use crate::{Counterexample, Harm, Level, Log, Remark, Report, Target, Verdict};

/// Others' text as one harmless line: whatever could move the cursor, start a line or reorder the letters is
/// spelt out as an escape.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return Cow::Borrowed(text);
    }
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => line.push(' '),
            _ if is_active(character) => line.extend(character.escape_default()),
            _ => line.push(character),
        }
    }
    Cow::Owned(line)
}

/// Control characters, Unicode's line and direction marks, and the two code points that XML forbids.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// At most `limit` characters. The middle is what goes, since an error's cause tends to come last.
pub(crate) fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    let (length, half) = (text.chars().count(), limit.saturating_sub(1) / 2);
    if length <= limit {
        return Cow::Borrowed(text);
    }
    text.chars().take(half).chain(['…']).chain(text.chars().skip(length - half)).collect()
}

/// `1 plan`, `10,000 plans`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// `10,000`.
pub(crate) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `a, b, c and 12 more`, given the first few of `total` names.
pub(crate) fn some_of(names: impl IntoIterator<Item = impl AsRef<str>>, total: usize) -> String {
    let named: Vec<_> = names.into_iter().take(3).map(|name| clip(&plain(name.as_ref()), 80).into_owned()).collect();
    match total - named.len() {
        0 => named.join(", "),
        more => format!("{} and {} more", named.join(", "), grouped(more as u64)),
    }
}

/// Text of several lines. All but the first are marked, so that none can pass for ours or for a command to CI.
pub(crate) fn quoted_lines(text: &str) -> impl Iterator<Item = String> {
    text.lines().enumerate().map(|(index, line)| format!("{}{}", if index > 0 { "│ " } else { "" }, plain(line)))
}

impl Log {
    /// The lines that say something, without the client's own colours.
    pub(crate) fn lines(&self) -> impl Iterator<Item = String> {
        let lines = self.text.lines().map(|line| anstream::adapter::strip_str(line).to_string());
        lines.filter(|line| !line.trim().is_empty()).map(|line| clip(&plain(&line), 1000).into_owned())
    }

    /// `b │ invalid_grant`.
    pub(crate) fn labelled_lines(&self) -> impl Iterator<Item = String> {
        self.lines().map(|line| format!("{} │ {line}", plain(&self.process)))
    }
}

impl Report {
    /// What a reader needs to repeat the run.
    pub(crate) fn facts(&self) -> Vec<(&'static str, String)> {
        let facts = [
            ("Client", self.target.to_string()),
            ("grantlab", plain(&self.harness).into_owned()),
            ("MCP revision", plain(&self.revision).into_owned()),
            ("Seed", self.seed.to_string()),
            ("Command", plain(&self.command).into_owned()),
        ];
        facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    pub(crate) fn all_notes(&self) -> impl Iterator<Item = &String> {
        self.target.note.iter().chain(&self.notes)
    }

    /// `200 plans · seed 7 · 3.1 s`, with the shard if this is one.
    pub(crate) fn extent(&self) -> String {
        let shard = self.shard.map(|shard| format!(" · shard {}/{}", shard.index, shard.count)).unwrap_or_default();
        format!("{} · seed {}{shard} · {:.1} s", counted(self.plans, "plan"), self.seed, self.seconds)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", plain(&self.name))?;
        self.version.iter().try_for_each(|version| write!(f, " {}", plain(version)))
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Must => "MUST",
            Self::Should => "SHOULD",
            Self::Practice => "PRACTICE",
        })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Inconclusive => "inconclusive",
            Self::NotApplicable => "not applicable",
        })
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.words())
    }
}

impl Remark {
    pub(crate) const fn words(self) -> &'static str {
        match self {
            Self::NeedsSetting => "needs a setting",
            Self::RefusesSafely => "refuses safely",
        }
    }
}

impl Harm {
    /// What it costs, to follow a rule's id.
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Leak => "leaks a secret",
            Self::Logout => "logs users out",
            Self::Repetition => "runs a tool twice",
            Self::Exposure => "leaves an opening for an attack",
            Self::Failure => "keeps it from working",
            Self::Minor => "is a lesser fault",
        }
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (plans, steps) = (counted(self.found_in, "plan"), counted(self.steps, "step"));
        if self.replays == 0 {
            return write!(f, "found in {plans}, saved with its {steps}");
        }
        write!(
            f,
            "found in {plans}, shrunk to {steps}, failed again in {} of {}",
            self.reproduced,
            counted(self.replays, "replay")
        )
    }
}
