//! One case told in full: what happened, the diagram, the fix, the client's log and the command to see it again.

use std::cell::Cell;
use std::collections::BTreeMap;

use askama::Template;

use super::diagram::Diagram;
use super::{citations, focus};
use crate::summary::Problem;
use crate::{Case, Finding};

#[derive(Template)]
#[template(path = "story.html")]
pub(super) struct Story<'a> {
    case: &'a Case,
    problems: Vec<Problem<'a>>,
    /// The entries that explain the problems.
    brief: Option<Diagram<'a>>,
    /// Every entry, if that is more and the page has room.
    whole: Option<Diagram<'a>>,
}

impl<'a> Story<'a> {
    pub fn new(case: &'a Case, problems: Vec<Problem<'a>>, rows_left: &Cell<usize>) -> Self {
        let findings: Vec<&Finding> = problems.iter().filter_map(|problem| problem.finding).collect();
        let essentials = focus::essentials(&case.timeline, &findings);
        let brief = Diagram::new(&case.timeline, &findings, |entry| essentials.contains(&entry.seq));
        let room = rows_left.get().checked_sub(case.timeline.len()).filter(|_| essentials.len() < case.timeline.len());
        let whole = room.and_then(|rest| {
            rows_left.set(rest);
            Diagram::new(&case.timeline, &findings, |_| true)
        });
        Self { case, problems, brief, whole }
    }

    /// The lines of each lane. One that was restarted has several logs.
    fn logs(&self) -> BTreeMap<&str, Vec<String>> {
        let mut logs = BTreeMap::<_, Vec<_>>::new();
        for log in &self.case.logs {
            log.lines().for_each(|line| logs.entry(log.process.as_str()).or_default().push(line));
        }
        logs
    }
}
