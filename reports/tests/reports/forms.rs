use grantlab_reports::*;

use crate::sample::*;

#[test]
fn the_terminal_tells_a_failure_with_its_witnesses_fix_and_replay() {
    let expected = "\
demo 1.2.3 · grantlab 0.1.0 · MCP 2025-11-25

  ✗ fence 1/2

FAIL fence/overlap    fence.no-replay (PRACTICE)
  b presented RT1@A, which a had already exchanged.
    6  a → issuer A   refresh RT1@A   200 AT2@A RT2@A
    8  b → issuer A   refresh RT1@A   400 invalid_grant
  Hold a lock across read, refresh and save.
  replay: grantlab run fence/overlap

Covered 3 of 3 rules and 1 of 1 situations
  overlap reached 120

✗ Is it safe to run twice? No. Processes that share a login can lose it. It breaks fence.no-replay. 1 of 2 rules held. \
The longest hold that it survived was 35.2 s.
✓ Is its token pinned? Yes. Refresh tokens went only to the server that issued them. 1 of 1 rule held.

Fix these first
  1. fence.no-replay logs users out, in 1 case. Hold a lock across read, refresh and save.

FAIL  1 passed, 1 failed · 200 plans · seed 7 · 3.1 s
";
    assert_eq!(uncoloured(&terminal::render(&with([replayed("fence/overlap")]))), expected);
}

#[test]
fn a_client_that_did_not_work_gets_the_end_of_its_log() {
    let findings = vec![finding("fence.grant-survives", "b asked for a login.", &[12])];
    let text = terminal::render(&with([Case { findings, ..replayed("fence/overlap") }]));
    assert!(text.contains("b │ refresh refused"), "{text}");
}

#[test]
fn one_cause_is_told_once_however_many_cases_it_fails() {
    let failed = (0..500).map(|n| replayed(&format!("fence/case-{n}")));
    let unclear = (0..500)
        .map(|n| Case { reason: Some("no login".into()), ..case(&format!("scope/{n}"), Verdict::Inconclusive) });
    let text = uncoloured(&terminal::render(&with(failed.chain(unclear))));
    assert!(text.lines().count() < 30, "{text}");
    assert_eq!(text.matches("and 496 more").count(), 2, "{text}");
}

#[test]
fn a_known_finding_is_not_blamed_for_a_new_one_in_the_same_case() {
    let mut case = replayed("fence/overlap");
    case.findings[0].accepted = true;
    case.findings.push(finding("fence.grant-survives", "b asked for a login.", &[12]));
    let annotations = github::render(&with([case]));
    let lines: Vec<_> = annotations.lines().collect();
    assert!(
        lines[0].starts_with("::error title=grantlab FAIL fence/overlap%3A fence.grant-survives::"),
        "{annotations}"
    );
    assert!(lines[1].starts_with("::notice title=grantlab FAIL fence/overlap%3A fence.no-replay::"), "{annotations}");
}

#[test]
fn a_stale_baseline_entry_fails_the_gate_in_every_form() {
    let report = with([Case { standing: Standing::Stale, ..case("fence/fixed", Verdict::Pass) }]);
    assert!(!report.passes_gate());
    assert!(terminal::render(&report).contains("--update-baseline"));
    assert!(markdown::render(&report).contains("fails the gate"));
    assert!(html::render(&report).contains("Fails the gate"));
    assert!(junit::render(&report).contains("<failure"));
    assert!(github::render(&report).starts_with("::error"));
}

#[test]
fn only_a_pass_counts_as_passed() {
    let accepted = Case { standing: Standing::Accepted, ..replayed("fence/known") };
    let report =
        with([accepted, case("scope/unclear", Verdict::Inconclusive), case("device/poll", Verdict::NotApplicable)]);
    let outcome = "1 passed, 1 failed, 1 inconclusive, 1 not applicable (1 accepted)";
    for form in [terminal::render, markdown::render, html::render] {
        assert!(form(&report).contains(outcome));
    }
    assert!(badge::render(&report).contains("1/3 passed"));
    let xml = junit::render(&report);
    assert_eq!(["<testcase", "<skipped", "<error", "<failure"].map(|tag| xml.matches(tag).count()), [4, 2, 1, 0]);
}

#[test]
fn every_saved_form_says_how_to_repeat_the_run() {
    for form in [markdown::render, html::render, junit::render] {
        let text = form(&passing());
        for fact in ["demo 1.2.3", "0.1.0", "2025-11-25", "grantlab run --seed 7"] {
            assert!(text.contains(fact), "no {fact} in {text}");
        }
    }
}

#[test]
fn the_diagram_marks_the_offence_and_the_hold_and_leaves_routine_to_the_whole_story() {
    let page = html::render(&with([replayed("fence/overlap")]));
    let diagrams: Vec<_> = page.split("<figure").skip(1).filter_map(|rest| rest.split("</figure>").next()).collect();
    let (brief, whole) = (diagrams[0], diagrams[1]);
    let offence = brief.lines().find(|row| row.contains("offence")).unwrap();
    assert!(offence.contains("b to issuer A") && offence.contains("<i style=\"--at:2\">"), "{offence}");
    assert!(brief.contains("200 AT1@A RT1@A") && !brief.contains("resource metadata"), "{brief}");
    assert!(whole.contains("resource metadata") && whole.contains("class=\"kill on\""), "{whole}");
}

#[test]
fn a_client_that_breaks_everything_still_gets_a_small_page_and_a_comment_that_fits() {
    let cases = (0..400).map(|n| {
        let mut case = replayed(&format!("fence/case-{n}"));
        case.findings[0] = finding(&format!("fence.rule-{}", n % 150), &"long ".repeat(100), &[6, 8]);
        let routine = case.timeline[0].clone();
        case.timeline.extend((13..300).map(|seq| Entry { seq, ..routine.clone() }));
        case
    });
    let report = Report { plans: 10_000, ..with(cases) };
    assert!(html::render(&report).len() < 5_000_000);
    assert!(markdown::render(&report).chars().count() < 65_536);
    assert_eq!(github::render(&report).lines().count(), 10);
}
