use grantlab_reports::*;

use crate::sample::*;

#[test]
fn a_diff_sorts_changes_into_worse_and_better() {
    let before = with([replayed("fence/fixed"), case("fence/broken", Verdict::Pass), replayed("fence/same")]);
    let after = with([case("fence/fixed", Verdict::Pass), replayed("fence/broken"), replayed("fence/same")]);
    let diff = Diff::between(&before, &after);
    let text = uncoloured(&diff.terminal());
    assert!(diff.has_regressions());
    assert!(text.contains("Worse (1 case)\n  ✗ fence/broken  pass → fail; now breaks fence.no-replay"), "{text}");
    assert!(text.contains("Better (1 case)\n  ✓ fence/fixed  fail → pass; used to break fence.no-replay"), "{text}");
    assert!(!text.contains("fence/same"));
}

#[test]
fn one_more_broken_rule_in_a_failing_case_is_a_regression() {
    let before = with([replayed("fence/overlap")]);
    let mut after = before.clone();
    after.cases[1].findings.push(finding("fence.grant-survives", "b asked for a login.", &[]));
    assert!(Diff::between(&before, &after).has_regressions());
    assert!(!Diff::between(&after, &before).has_regressions());
}

#[test]
fn a_generated_failure_that_does_not_recur_is_not_called_fixed() {
    let (before, after) = (with([generated(1, 5)]), passing());
    let text = Diff::between(&before, &after).markdown();
    assert!(text.contains("Not found again") && !text.contains("Better"), "{text}");
}

#[test]
fn a_matrix_has_a_column_for_each_client_and_says_what_one_did_not_run() {
    let mut other = with([replayed("vendor/figma")]);
    other.target.name = "other".into();
    let text = Matrix::of(&[passing(), other]).markdown();
    assert!(text.contains("| Summary | demo 1.2.3 | other 1.2.3 |"), "{text}");
    assert!(text.contains("| Is it safe to run twice? | ✅ Yes | ❌ No |"), "{text}");
    assert!(text.contains("| fence.no-replay | ✅ held | ❌ broken |"), "{text}");
    assert!(text.contains("| figma | ➖ not run | ❌ fails |"), "{text}");
}
