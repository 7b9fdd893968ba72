use grantlab_reports::*;

use crate::sample::*;

fn answer(report: &Report, question: &str) -> String {
    let text = markdown::render(report);
    text.lines().find(|line| line.contains(question)).and_then(|line| line.split("**").nth(1)).unwrap().to_owned()
}

#[test]
fn a_guarantee_is_affirmed_only_if_its_situation_occurred() {
    let mut report = passing();
    assert_eq!([answer(&report, "twice"), answer(&report, "pinned")], ["Yes", "Yes"]);
    report.rules[2].exercised = 0;
    report.rules.push(Rule { exercised: 0, ..rule("fence.crash") });
    assert_eq!([answer(&report, "twice"), answer(&report, "pinned")], ["Yes, so far", "Not tested"]);
    report.cases.push(case("fence/unclear", Verdict::Inconclusive));
    assert_eq!(answer(&report, "twice"), "Unknown");
}

#[test]
fn a_baseline_changes_the_gate_but_not_the_answer() {
    let report = with([Case { standing: Standing::Accepted, ..replayed("fence/overlap") }]);
    assert!(report.passes_gate());
    assert_eq!(answer(&report, "twice"), "No");
}

#[test]
fn a_lesser_rule_of_the_area_qualifies_the_answer() {
    let findings = vec![finding("issuer.client-bound", "a offered its client id to issuer B.", &[])];
    assert_eq!(answer(&with([Case { findings, ..case("issuer/move", Verdict::Fail) }]), "pinned"), "Not fully");
}

#[test]
fn a_vendor_that_the_client_refuses_is_not_one_that_it_works_with() {
    let refused = Case { reason: Some("refuses: no PKCE".into()), ..case("vendor/lax", Verdict::Pass) };
    let report = with([case("vendor/good", Verdict::Pass), refused]);
    assert_eq!(answer(&report, "vendors"), "1 of 2");
    assert!(markdown::render(&report).contains("Refuses safely: lax."));
}
