use grantlab_reports::{Counterexample, Finding, Rule};

use super::*;
use crate::document::Document;
use crate::rules::catalog;

const REPLAY: &str = "fence.no-replay";

fn failing(id: &str, rule: &str) -> Case {
    let (rule, message) = (rule.to_owned(), "What happened.".to_owned());
    let finding =
        Finding { rule, level: Level::Practice, message, witnesses: vec![], symptom_of: None, accepted: false };
    Case { id: id.into(), verdict: Verdict::Fail, findings: vec![finding], ..Case::default() }
}

fn passing(id: &str) -> Case {
    Case { id: id.into(), verdict: Verdict::Pass, ..Case::default() }
}

fn report(cases: Vec<Case>) -> Report {
    let rules: Vec<Rule> = catalog::all().filter_map(|rule| rule.entry("2025-11-25", 1)).collect();
    Report { cases, rules, plans: 1, ..Report::default() }
}

fn baseline(text: &str) -> Baseline {
    Baseline::parse(&Document::new("known.toml", text)).unwrap()
}

fn entry(case: &str, rule: &str) -> String {
    let keys = [("case", case), ("rule", rule), ("reason", "Ours.")];
    let lines = keys.iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| format!("{key} = \"{text}\"\n"));
    format!("\n[[known]]\n{}", lines.collect::<String>())
}

fn gated(text: &str, cases: Vec<Case>) -> Report {
    let mut report = report(cases);
    baseline(text).apply(&mut report, Level::Practice, &suite::built_in().unwrap());
    report
}

#[test]
fn an_entry_accepts_its_rule_in_its_case_in_generated_plans_and_in_cases_added_since() {
    let old = entry("fence/overlap", REPLAY);
    let current = format!("edition = {}\n{old}", edition::current());
    for (text, id, rule, accepted) in [
        (&old, "fence/overlap", REPLAY, true),
        (&old, "fence/overlap", "fence.crash", false),
        (&old, "fence/stale-copy", REPLAY, false),
        (&old, "mine/overlap", REPLAY, false),
        (&old, "generated/fence.no-replay", REPLAY, true),
        (&old, "generated/fence.crash", "fence.crash", false),
        (&old, "fence/second-refresh", REPLAY, true),
        (&old, "fence/hold-35s", REPLAY, true),
        (&old, "fence/second-refresh", "fence.crash", false),
        (&current, "fence/second-refresh", REPLAY, false),
        (&entry("", REPLAY), "mine/overlap", REPLAY, true),
        (&entry("", REPLAY), "mine/overlap", "fence.crash", false),
    ] {
        assert_eq!(gated(text, vec![failing(id, rule)]).passes_gate(), accepted, "{text} {id} {rule}");
    }
}

#[test]
fn an_entry_for_a_whole_rule_goes_stale_only_in_a_whole_run() {
    let suite = suite::built_in().unwrap();
    let all = || suite.iter().map(|case| passing(&case.id));
    let text = entry("", "fence.crash");
    assert!(!gated(&text, all().collect()).passes_gate());
    assert!(gated(&text, all().skip(1).collect()).passes_gate());
    assert!(gated(&text, all().chain([failing("mine/x", "fence.crash")]).collect()).passes_gate());
    assert!(!baseline(&text).updated(&report(all().collect()), &suite).contains("fence.crash"));
    let updated = baseline(&text).updated(&report(vec![failing("mine/x", "fence.crash")]), &suite);
    assert_eq!(updated.matches("[[known]]").count(), 1, "{updated}");
}

#[test]
fn what_a_known_failure_blocks_needs_no_entry() {
    let blocked = Case { id: "fence/overlap".into(), blocked_by: Some("refresh/on-401".into()), ..Case::default() };
    let cases = vec![blocked, failing("refresh/on-401", "refresh.on-401")];
    let updated = Baseline::default().updated(&report(cases.clone()), &[]);
    assert!(!updated.contains("fence/overlap") && gated(&updated, cases.clone()).passes_gate(), "{updated}");

    let mut report = report(cases);
    Baseline::default().apply(&mut report, Level::Must, &[]);
    assert!(!report.passes_gate());
}

#[test]
fn an_entry_that_matches_no_case_is_named() {
    let text = ["fence/ovrlap", "fence/overlap", "generated/fence.crash", "device/login"].map(|id| entry(id, REPLAY));
    let inapplicable = Case { verdict: Verdict::NotApplicable, ..passing("device/login") };
    let report = gated(&text.concat(), vec![passing("store/private"), inapplicable]);
    let [misspelt, idle] = &report.warnings[..] else { panic!("{:?}", report.warnings) };
    assert!(misspelt.contains("`fence/ovrlap`, which is no case; did you mean `fence/overlap`"), "{misspelt}");
    assert!(idle.contains("`device/login`") && report.passes_gate());
}

#[test]
fn an_update_keeps_comments_and_names_the_plan_of_a_generated_failure() {
    let text = format!("# Owner: auth{}# Soon.{}", entry("fence/fixed", REPLAY), entry("fence/overlap", REPLAY));
    let counterexample = Counterexample {
        plan: String::new(),
        origin: Some("0a1b".into()),
        found_in: 1,
        steps: 1,
        replays: 0,
        reproduced: 0,
    };
    let generated = Case { counterexample: Some(counterexample), ..failing("generated/fence.no-replay", REPLAY) };
    let cases = vec![generated, failing("fence/overlap", REPLAY), passing("fence/fixed"), failing("a/new", REPLAY)];
    let expected = format!(
        "# Owner: auth\nformat = 1\nedition = {}\n{}# Soon.{}{}plan = \"0a1b\"\n",
        edition::current(),
        entry("a/new", REPLAY).replace("Ours.", "What happened."),
        entry("fence/overlap", REPLAY),
        entry("generated/fence.no-replay", REPLAY).replace("Ours.", "What happened."),
    );
    assert_eq!(baseline(&text).updated(&report(cases), &[]), expected);
    assert_eq!(baseline(&expected).plans()["generated/fence.no-replay"], "0a1b");
}

#[test]
fn an_update_by_a_filtered_run_keeps_the_edition() {
    let updated = baseline("format = 1").updated(&report(vec![passing("store/private")]), &suite::built_in().unwrap());
    assert_eq!(baseline(&updated).edition, edition::FIRST);
}

/// A case that is in no list would fail the gates of those who wrote their baselines before it.
#[test]
fn every_case_since_the_first_edition_is_listed_in_a_later_one() {
    let suite = suite::built_in().unwrap();
    let unlisted = suite.iter().filter(|case| edition::of(&case.id) == edition::FIRST);
    assert_eq!(unlisted.count(), 450, "list each new case in the latest file of suites/editions");
}
