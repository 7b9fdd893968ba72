//! One case's history as text, so that a verdict can be checked by eye.

use crate::text::{plain, quoted_lines};
use crate::{Case, Entry};

/// The verdict, each event on a line of its own, and the processes' logs.
pub fn render(case: &Case) -> String {
    let mut lines = vec![format!("{}: {}", plain(&case.id), case.verdict), plain(&case.title).into_owned()];
    lines.extend(case.reason.iter().flat_map(|reason| quoted_lines(reason)));
    lines.extend(case.findings.iter().map(|it| format!("{}: {}", plain(&it.rule), plain(&it.message))));
    lines.push(String::new());

    let who = |entry: &Entry| {
        let lanes: Vec<_> = [&entry.from, &entry.to].into_iter().flatten().map(|lane| plain(lane)).collect();
        lanes.join(" → ")
    };
    let width = case.timeline.iter().map(|entry| who(entry).chars().count()).max().unwrap_or_default().min(40);
    lines.extend(case.timeline.iter().map(|entry| {
        let is_witness = case.findings.iter().any(|finding| finding.witnesses.contains(&entry.seq));
        let (mark, seconds) = (if is_witness { '>' } else { ' ' }, entry.millis as f64 / 1000.0);
        format!("{mark}{:>5} {seconds:>8.3} s  {:width$}  {}", entry.seq, who(entry), plain(&entry.text))
    }));
    lines.extend((!case.logs.is_empty()).then(String::new));
    lines.extend(case.logs.iter().flat_map(|log| log.labelled_lines()));
    lines.join("\n") + "\n"
}
