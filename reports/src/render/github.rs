//! Annotations for GitHub Actions, as workflow commands.

use crate::Report;
use crate::text::{clip, plain};

/// One line for each problem: an error if it fails the gate, and otherwise a notice. A warning says what
/// the run left out.
pub fn render(report: &Report) -> String {
    let (accepted, open): (Vec<_>, Vec<_>) = report.problems().into_iter().partition(|problem| problem.accepted);
    let mut out = String::new();
    for (severity, problems) in [("error", open), ("notice", accepted)] {
        let shown = if problems.len() > MOST_SHOWN { MOST_SHOWN - 1 } else { MOST_SHOWN };
        for problem in problems.iter().take(shown) {
            out += &command(severity, &problem.headline(), &problem.account());
        }
        if problems.len() > shown {
            let rest: Vec<_> = problems[shown..].iter().map(|problem| problem.headline()).collect();
            out += &command(severity, &format!("{} more", rest.len()), &rest.join("\n"));
        }
    }
    let caveats: Vec<_> = report.caveats().into_iter().map(|(label, it)| format!("{label}: {}", plain(&it))).collect();
    out.extend((!caveats.is_empty()).then(|| command("warning", "limits of this run", &caveats.join("\n"))));
    out
}

fn command(severity: &str, title: &str, message: &str) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\n', "%0A");
    let title = data(&clip(&plain(title), 200)).replace(':', "%3A").replace(',', "%2C");
    format!("::{severity} title=grantlab {title}::{}\n", data(&clip(message, 4000)))
}

/// GitHub drops a step's annotations of one severity after this many.
const MOST_SHOWN: usize = 10;
