//! JUnit XML, for the test views of CI systems.

use std::collections::BTreeMap;
use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use crate::summary::Problem;
use crate::text::plain;
use crate::{Case, Report, Standing, Verdict};

/// A suite for each area. Only a pass is a success, and only what fails the gate is a failure or an error: an
/// accepted failure is skipped.
pub fn render(report: &Report) -> String {
    let mut suites = BTreeMap::new();
    let caveats: Vec<_> = report.caveats().into_iter().map(|(label, it)| (label, plain(&it).into_owned())).collect();
    for case in &report.cases {
        let suite = suites.entry(case.area()).or_insert_with(|| {
            let mut suite = TestSuite::new(&*plain(case.area()));
            suite.add_properties(report.facts().iter().map(|(name, value)| (*name, value.as_str())));
            suite.add_properties(caveats.iter().map(|(label, caveat)| (*label, caveat.as_str())));
            suite
        });
        suite.add_test_case(test_case(report, case));
    }
    let mut xml = quick_junit::Report::new(format!("grantlab: {}", report.target));
    xml.set_time(Duration::try_from_secs_f64(report.seconds).unwrap_or_default());
    xml.add_test_suites(suites.into_values());
    xml.to_string().expect("a string takes any XML")
}

fn test_case(report: &Report, case: &Case) -> TestCase {
    let mut status = match (case.standing, case.verdict) {
        (Standing::Unexpected, Verdict::Inconclusive) => TestCaseStatus::non_success(NonSuccessKind::Error),
        (Standing::Unexpected | Standing::Stale, _) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        (_, Verdict::Pass) => TestCaseStatus::success(),
        _ => TestCaseStatus::skipped(),
    };
    let problems = report.problems_of(case);
    let first = problems.iter().min_by_key(|problem| problem.accepted);
    let message = first.map(Problem::message).or(case.reason.as_deref()).unwrap_or_default();
    let prefix = if case.standing == Standing::Accepted { "accepted: " } else { "" };
    status.set_message(format!("{prefix}{}", plain(message)));
    if let Some(problem) = first {
        status.set_type(&*plain(problem.finding.map_or(problem.kind.label(), |finding| &finding.rule)));
        let accounts = problems.iter().map(|problem| format!("{}\n{}", problem.headline(), problem.account()));
        status.set_description(accounts.collect::<Vec<_>>().join("\n\n"));
    }

    let mut test = TestCase::new(&*plain(&case.id), status);
    test.set_classname(&*plain(&format!("{}.{}", report.target.name, case.area())));
    let log: Vec<_> = case.logs.iter().flat_map(|log| log.labelled_lines()).collect();
    if !log.is_empty() {
        test.set_system_err(log.join("\n"));
    }
    test
}
