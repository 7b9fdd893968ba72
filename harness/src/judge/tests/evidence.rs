use super::{Basics, Judge, check, in_short, plan, rule, rule_with, target};
use crate::world::Revision;

const WORKS: &str = "login a; a closes; a uses AT1; a works";

#[test]
fn the_pin_holds_only_for_a_client_that_would_have_refreshed() {
    let keys = "proves = ['issuer.refresh-bound']\nsteps = [{ login = 'a' }, { migrate = 'other-origin' }]";
    let moved = "login a; migrate other-origin; run-out; a calls; a asks";
    check(
        keys,
        &[
            ("pass", &format!("{moved} | step; login a; step; a calls; REFRESH; a works")),
            ("inconclusive", &format!("{moved} | step; login a; step; a calls; a asks")),
            ("inconclusive", &format!("{moved} | step; login a; a refreshes RT1 AT2 RT2; step; a calls; a asks")),
            (
                "pass",
                &format!("{moved} | step; login a; step; a calls; a hangs | step; login a; step; a refreshes RT1"),
            ),
            ("pass", &format!("{moved} | step; login a; step; a calls; a refreshes RT1; a hangs")),
            ("inconclusive", "login a; migrate other-origin"),
            ("fail issuer.refresh-bound", &format!("{moved}; a sends RT1 b /oauth/token")),
        ],
    );
    let is_exercised = |keys, scripts: &[&str]| rule(keys, scripts).exercised.contains("issuer.refresh-bound");
    assert!(
        !is_exercised(keys, &[moved, "step; login a; step"])
            && is_exercised(keys, &[moved, "step; step; a refreshes RT1"])
    );
    assert!(!is_exercised("", &[moved]) && is_exercised("", &[&format!("{moved}; a refreshes RT1 AT2 RT2")]));
    check("proves = ['issuer.refresh-bound']", &[("inconclusive", moved)]);
}

#[test]
fn a_grant_has_survived_only_if_an_owed_call_worked_after_a_refresh() {
    check(
        "proves = ['fence.grant-survives']",
        &[
            ("pass", "login a; a closes; REFRESH; a works"),
            ("pass", "login a; tamper delete; a closes; REFRESH; a works"),
            ("inconclusive", WORKS),
            ("inconclusive", "login a; a refreshes RT1 AT2 RT2; a closes; a uses AT1; a works"),
            ("inconclusive", "login a; a calls; REFRESH; a fails; revoke"),
            ("inconclusive", "login a; a refreshes RT1 AT2 RT2; revoke; a closes; a uses AT2; a works"),
        ],
    );
    assert!(rule("", &["login a; a closes; a asks"]).exercised.contains("fence.grant-survives"));
    assert!(!rule("", &["login a; a refreshes RT1 AT2 RT2; a dies"]).exercised.contains("fence.grant-survives"));
}

#[test]
fn a_crash_is_survived_only_if_the_holder_died_and_a_call_then_worked() {
    let recovers = "b closes; b refreshes RT1 AT2 RT2; b uses AT2; b works";
    check(
        "proves = ['fence.crash']",
        &[
            ("pass", &format!("login a; a calls; a refreshes RT1 held; a killed; release abandoned; {recovers}")),
            (
                "inconclusive",
                &format!("login a; a calls; a refreshes RT1 held anonymously; a killed; release abandoned; {recovers}"),
            ),
            (
                "inconclusive",
                &format!("login a; a calls; a refreshes RT1 held; c killed; release 503; a fails; {recovers}"),
            ),
            (
                "inconclusive",
                "login a; a calls; a refreshes RT1 held; a killed; release abandoned; revoke; b closes; b asks",
            ),
        ],
    );
}

#[test]
fn a_patch_is_a_fault_like_any_other() {
    let script = "login a; a calls; a refreshes RT1 patched-429; a fails; a closes; REFRESH; a works";
    check("proves = ['refresh.transient']\nexpect = 'works'", &[("pass", script)]);
}

#[test]
fn a_client_refuses_safely_only_in_good_order_and_where_the_case_allows_it() {
    let vendor = "proves = ['vendor.works']\nexpect = 'either'\nworld.authorize.iss = 'omitted'";
    let unproven = "a logs-in; a works";
    check(
        vendor,
        &[
            ("pass", WORKS),
            ("pass refuses safely", &format!("a logs-in; a fails | {WORKS}")),
            ("inconclusive", "a logs-in; a fails | a logs-in; a fails"),
            ("fail vendor.works", &format!("{unproven} | {WORKS}")),
            ("fail vendor.works", &format!("a logs-in; a hangs | {WORKS} | a logs-in; a hangs")),
            ("fail process.no-crash", "a logs-in; a crashes"),
        ],
    );
    check(&vendor.replace("vendor.works", "process.no-crash"), &[("pass", "a logs-in; a fails")]);
    check(&vendor.replace("either", "works"), &[("pass", "login a; a calls; a must either; a fails")]);
}

#[test]
fn a_client_that_claims_a_remedy_must_work_with_it() {
    let target = target("features = ['lenient', 'cimd']\nsetting.own-scope = {}");
    let judged = |remedies: &str, last: Option<&str>| {
        let plan = plan(&format!("proves = ['vendor.works']\nexpect = 'either'\nworks-with = [{remedies}]"));
        let scripts: Vec<_> = ["a logs-in; a fails"].into_iter().chain(last).collect();
        rule_with(Judge { target: &target, basics: &Basics::default() }, &plan, &scripts).case("id", &plan, false)
    };
    assert_eq!(in_short(&judged("'lenient'", Some(WORKS))), "pass");
    assert_eq!(in_short(&judged("'lenient'", Some("a logs-in; a fails"))), "fail vendor.works");
    assert_eq!(
        judged("'own-scope', 'lenient', 'cimd'", Some(WORKS)).reason.unwrap(),
        "needs a setting: own-scope, cimd."
    );
    assert_eq!(judged("'own-scope', 'no-resource'", None).reason.unwrap(), "refuses safely: a's login failed.");
}

#[test]
fn a_hold_is_survived_only_if_a_peer_waited_through_it_and_nothing_was_lost() {
    let hold = |peer: &str, end: &str| {
        let script = format!("login a; a calls; a refreshes RT1 held; wait 5; {peer}; wait 30; release AT2 RT2; {end}");
        rule("", &[&script]).hold_survived().map(|hold| hold.as_secs())
    };
    assert_eq!([hold("b calls", ""), hold("b calls", "a dies")], [Some(30), Some(30)]);
    assert_eq!([hold("a calls", ""), hold("b calls", "b asks"), hold("", "")], [None; 3]);
}

#[test]
fn a_case_does_not_apply_to_a_client_that_lacks_what_it_needs() {
    let applies = |target_keys: &str, keys: &str, revision| {
        let judge = Judge { target: &target(target_keys), basics: &Basics::default() };
        let case = judge.not_applicable("id", &plan(keys).under(revision), revision);
        case.inspect(|case| assert_eq!((in_short(case), case.reason.is_some()), ("not applicable".into(), true)))
            .is_none()
    };
    let (usual, oldest, one_shot) = (Revision::default(), Revision::V20250326, "features = ['one-shot']");
    assert!(
        applies("", "needs = ['long-lived']", usual)
            && !applies("lacks = ['long-lived']", "needs = ['long-lived']", usual)
    );
    assert!(
        !applies("", "revision = '2025-06-18'", usual)
            && applies("features = ['2025-06-18']", "revision = '2025-06-18'", usual)
    );
    assert!(applies("", "", oldest) && !applies("", "world.names.a = 'https://a.test'", oldest));
    assert!(
        applies("", "world.names.a = 'https://a.test'", usual) && !applies("", "proves = ['discovery.prm']", oldest)
    );
    assert!(applies(one_shot, "", usual) && !applies(one_shot, "proves = ['store.private']", usual));
    assert!(
        !applies(one_shot, "steps = [{ login = 'a' }, { login = 'a' }]", usual)
            && applies("", "proves = ['store.private']", usual)
    );
}

#[test]
fn a_generated_plan_keeps_only_what_the_client_can_do() {
    let generated = plan("steps = [{ call = 'a', times = 2 }, { fail = 'refresh', times = 2 }, { logout = 'a' }]");
    let basics = Basics::default();
    let fitted = |keys| Judge { target: &target(keys), basics: &basics }.fit(generated.clone()).steps;
    assert_eq!(fitted(""), plan("steps = [{ call = 'a' }, { fail = 'refresh', times = 2 }]").steps);
    assert_eq!(fitted("features = ['parallel', 'logout']"), generated.steps);
    let lacking = |keys| Judge { target: &target(keys), basics: &basics }.cannot_race();
    assert_eq!([lacking(""), lacking("lacks = ['shared-store']")], [None, Some("shared-store")]);
}
