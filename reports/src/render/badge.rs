//! An SVG badge for a README.

use crate::{Report, Verdict};

/// `grantlab | 212/215 passed`. It is green only if every applicable case passed, whatever a baseline accepts.
pub fn render(report: &Report) -> String {
    let tally = report.tally();
    let colour = match tally.verdict() {
        Verdict::Pass => "#1a7f4b",
        Verdict::Fail => "#c62f35",
        Verdict::Inconclusive => "#9a6700",
        Verdict::NotApplicable => "#6b7280",
    };
    let score = match tally.applicable() {
        0 => "no cases".to_owned(),
        applicable => format!("{}/{applicable} passed", tally.passed),
    };
    // `textLength` fits the words to this estimate, whichever font the reader has.
    let length = score.len() * 13 / 2;
    let (right, width) = (length + 12, length + 70);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="20" role="img" aria-label="grantlab: {score}">
<title>grantlab: {score}</title>
<clipPath id="round"><rect width="{width}" height="20" rx="3"/></clipPath>
<g clip-path="url(#round)"><rect width="58" height="20" fill="#3b4252"/><rect x="58" width="{right}" height="20" fill="{colour}"/></g>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11"><text x="6" y="14" textLength="46">grantlab</text><text x="64" y="14" textLength="{length}">{score}</text></g>
</svg>
"##
    )
}
