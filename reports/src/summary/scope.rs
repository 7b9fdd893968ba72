//! What a run did not do or did not hold against the client, which a reader needs to weigh its verdicts.

use crate::Report;
use crate::text::{counted, grouped, some_of};

impl Report {
    /// A label and a sentence for each warning, each omission, the flaky cases and the excused calls.
    pub(crate) fn caveats(&self) -> Vec<(&'static str, String)> {
        let mut caveats: Vec<_> = self.warnings.iter().map(|warning| ("Warning", warning.clone())).collect();
        caveats.extend(self.left_out.iter().map(|it| ("Left out", format!("{} {}", it.what, it.how))));
        let flaky: Vec<_> = self.cases.iter().filter_map(|case| Some((&case.id, case.flaky.as_ref()?))).collect();
        caveats.extend(flaky.first().map(|(_, first)| {
            let ids = some_of(flaky.iter().map(|(id, _)| id), flaky.len());
            ("Flaky", format!("{ids} missed a deadline in one of two runs: {first}"))
        }));
        let excused = self.excuses.iter().fold(0, |sum: u64, excuse| sum.saturating_add(excuse.count));
        let reasons: Vec<_> = self.excuses.iter().map(|it| format!("{} {}", it.name, grouped(it.count))).collect();
        let calls = counted(excused, "failed call");
        caveats.extend((excused > 0).then(|| ("Excused", format!("{calls}: {}.", reasons.join(", ")))));
        caveats
    }
}
