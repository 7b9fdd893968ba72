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
    let refused = Case { remark: Some(Remark::RefusesSafely), ..case("vendor/lax", Verdict::Pass) };
    let report = with([case("vendor/good", Verdict::Pass), refused]);
    assert_eq!(answer(&report, "vendors"), "1 of 2");
    assert!(markdown::render(&report).contains("Refuses safely: lax."));
}

#[test]
fn the_fence_is_tested_only_by_a_hold_and_affirmed_only_by_a_full_run() {
    assert_eq!(answer(&Report { longest_hold: None, ..passing() }, "twice"), "Not tested");
    for (by_default, word) in [(true, "Yes"), (false, "Yes, so far")] {
        let left_out = vec![LeftOut { what: "Some cases.".into(), how: "Add --slow.".into(), by_default }];
        assert_eq!(answer(&Report { left_out, ..passing() }, "twice"), word);
    }
}

#[test]
fn what_to_fix_first_is_three_causes_by_their_harm() {
    let broken = |id: &str, rule: &str| Case { findings: vec![finding(rule, "", &[])], ..case(id, Verdict::Fail) };
    let mut crashed = broken("x/1", "x.crash");
    crashed.findings.push(Finding { symptom_of: Some("x.crash".into()), ..finding("fence.grant-survives", "", &[]) });
    let mut report = with([
        crashed,
        broken("x/2", "x.untidy"),
        broken("x/3", "x.untidy"),
        broken("x/4", "x.leak"),
        broken("x/5", "x.open"),
    ]);
    let harms =
        [("x.crash", Harm::Minor), ("x.untidy", Harm::Minor), ("x.leak", Harm::Leak), ("x.open", Harm::Exposure)];
    report.rules.extend(harms.map(|(id, harm)| Rule { harm, ..rule(id) }));
    let first = |report: &Report| {
        let text = uncoloured(&terminal::render(report));
        let lines = text.lines().skip_while(|line| *line != "Fix these first").skip(1).take_while(|it| !it.is_empty());
        lines.map(|line| line.split(' ').nth(3).unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(first(&report), ["x.leak", "x.crash", "x.open"]);
    report.cases.push(Case { blocked_by: Some("x/2".into()), ..case("x/6", Verdict::Inconclusive) });
    assert_eq!(first(&report), ["x.untidy", "x.leak", "x.crash"]);
}

#[test]
fn a_rule_ranks_by_the_cases_that_it_causes() {
    let symptom = Finding { symptom_of: Some("x.lock".into()), ..finding("x.lost", "", &[]) };
    let caused = |id| Case { findings: vec![finding("x.lock", "", &[]), symptom.clone()], ..case(id, Verdict::Fail) };
    let unexplained = Case { findings: vec![finding("x.lost", "", &[])], ..case("x/3", Verdict::Fail) };
    let mut report = with([caused("x/1"), caused("x/2"), unexplained]);
    report.rules.extend(["x.lock", "x.lost"].map(rule));
    assert!(uncoloured(&terminal::render(&report)).contains("1. x.lock"));
}

#[test]
fn a_flaky_case_is_shown_and_counted_and_passes_the_gate() {
    let report = with([Case { flaky: Some("a's call hung.".into()), ..case("fence/slow", Verdict::Pass) }]);
    let text = uncoloured(&terminal::render(&report));
    assert!(
        text.contains("flaky: fence/slow missed a deadline") && text.contains("PASS  2 passed (1 flaky)"),
        "{text}"
    );
}

#[test]
fn a_report_from_before_rules_had_attributes_gives_the_answers_that_it_gave() {
    let rule =
        |id| serde_json::json!({"id": id, "level": "must", "requirement": "", "source": "", "fix": "", "exercised": 9});
    let old = serde_json::json!({
        "format": 1, "seed": 1, "plans": 200, "target": {"name": "old"},
        "cases": [{"id": "vendor/auth0", "verdict": "pass", "reason": "needs a setting: audience-parameter."}],
        "rules": [rule("fence.no-replay"), rule("fence.grant-survives"), rule("issuer.refresh-bound")],
        "coverage": [{"name": "overlap reached", "count": 3}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, old.to_string()).unwrap();
    let report = Report::read(file.path()).unwrap();
    assert_eq!(["twice", "pinned", "vendors"].map(|question| answer(&report, question)), ["Yes", "Yes", "0 of 1"]);
    assert!(markdown::render(&report).contains("Needs a setting: auth0."));
}
