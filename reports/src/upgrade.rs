//! Fills in what the earliest reports of format 1 said only in words, or left to their reader.

use crate::{Remark, Report, Verdict};

const DECISIVE: [&str; 3] = ["fence.no-replay", "fence.grant-survives", "issuer.refresh-bound"];

pub(crate) fn upgrade(report: &mut Report) {
    report.rules.iter_mut().for_each(|rule| rule.decisive = DECISIVE.contains(&rule.id.as_str()));
    // They say that refreshes overlapped, but not for how long.
    report.longest_hold = report.coverage.iter().any(|it| it.name == "overlap reached" && it.count > 0).then_some(0.0);
    for case in report.cases.iter_mut().filter(|case| case.verdict == Verdict::Pass) {
        let remark =
            |reason: &str| if reason.starts_with("needs") { Remark::NeedsSetting } else { Remark::RefusesSafely };
        case.remark = case.reason.as_deref().map(remark);
    }
}
