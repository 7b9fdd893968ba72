//! Histories that lie just beside those of the other tables.

use grantlab_reports::Verdict;

use super::{Judge, check, in_short, plan, rule, rule_with, target};
use crate::judge::basics::{Basics, Scope};
use crate::plan::generate::Generator;
use crate::plan::{Plan, Underlay};
use crate::world::Revision;

const LOST: &str = "fail fence.grant-survives";

fn with_judge<T>(keys: &str, ask: impl FnOnce(Judge) -> T) -> T {
    ask(Judge { target: &target(keys), basics: &Basics::default() })
}

#[test]
fn only_a_login_that_worked_and_got_a_token_begins_an_obligation() {
    check(
        "",
        &[
            ("pass", "a calls; a redeems AT1 RT1; a uses AT1; a works; z closes; z asks"),
            ("pass", "a logs-in; a refreshes RT1 AT2 RT2; a uses AT2; a works; z closes; z asks"),
            (
                LOST,
                "a logs-in; a redeems AT1 RT1; migrate other-origin; a works; migrate back; login a; z closes; z asks",
            ),
            (LOST, "login a; migrate other-origin; login b AT2@B RT2@B; migrate other-origin; z closes; z asks"),
        ],
    );
}

#[test]
fn a_fault_is_a_cause_only_since_the_login_and_the_last_new_token() {
    let outage = "a calls; a refreshes RT1 503; a fails";
    check(
        "",
        &[(
            "fail refresh.transient fence.grant-survives",
            &format!("login a; {outage}; a calls; a uses AT1 401; a fails; z closes; z asks"),
        )],
    );
    let killed = "a calls; a refreshes RT1 held; a killed; release abandoned";
    let again = format!("login a; {killed}; login b; z closes; z hangs");
    let expected = "fail fence.grant-survives";
    check("expect = 'works'", &[(expected, &format!("{again} | {again}"))]);
}

#[test]
fn a_loss_says_what_the_wire_shows() {
    let said = |script: &str| rule("", &[&format!("{script}; z closes; z asks")]).breaches.pop().unwrap().message;
    let login = "a logs-in; a redeems AT1 RT1 as-CLIENT1; a works; a calls";
    assert!(said(&format!("{login}; a refreshes RT1 revoked as-CLIENT2; a fails")).contains("another client's id"));
    assert!(!said(&format!("{login}; a refreshes RT1 revoked as-CLIENT1; a fails")).contains("another client's id"));
    let keys = "steps = [{ login = 'a' }, { wait = 5 }]";
    let hung_up =
        "wait 9; login a; a calls; a refreshes RT1 held; release abandoned; a fails; a killed; z closes; z asks";
    assert!(rule(keys, &[hung_up]).breaches[0].message.contains("hung up on a slow refresh"));
}

#[test]
fn findings_that_do_not_follow_from_each_other_are_no_symptoms() {
    let ruling = rule("", &["login a; a sends AT1 stranger /; a prints RT1"]);
    let causes: Vec<_> = ruling.case("id", &plan(""), false).findings.into_iter().map(|it| it.symptom_of).collect();
    assert_eq!(causes, [None, None]);
}

#[test]
fn an_error_stands_for_a_request_for_a_login_only_if_the_client_has_no_other_way() {
    let keys = "proves = ['refresh.dead']\nsteps = [{ login = 'a' }, { call = 'a' }]";
    let unmet = |target_keys| {
        let plan = Plan { proves: Vec::new(), ..plan(keys) };
        let script = "login a; a calls; a must needs-login; a fails";
        with_judge(target_keys, |judge| rule_with(judge, &plan, &[script]).verdict())
    };
    assert_eq!([unmet("lacks = ['needs-login']"), unmet("")], [Verdict::Pass, Verdict::Fail]);
}

#[test]
fn a_half_made_save_is_blamed_in_a_generated_plan_only_if_the_login_is_kept_without_it() {
    let torn =
        "login a; arm b; b calls; b does truncate t; b does write t killed; b killed; z closes; z does read t; z asks";
    let judged = |control| {
        with_judge("", |judge| {
            let plan = judge.fit(plan("steps = [{ login = 'a' }, { kill-at = { process = 'b', call = 'write' } }]"));
            in_short(&rule_with(judge, &plan, &[torn, control]).case("id", &plan, false))
        })
    };
    assert_eq!(judged("login a; z closes; z uses AT1; z works"), "fail store.atomic fence.grant-survives");
    assert_eq!(judged("login a; z closes; z asks"), LOST);
}

#[test]
fn a_second_server_stays_in_a_generated_plan_only_for_a_client_that_takes_it() {
    let generator = Generator { seed: 1, processes: None };
    let plan = (0..).map(|number| generator.plan(number)).find(|plan| !plan.servers.is_empty()).unwrap();
    let servers = |keys| with_judge(keys, |judge| judge.fit(plan.clone()).servers.len());
    assert_eq!([servers("features = ['several-servers']"), servers("")], [1, 0]);
}

#[test]
fn the_store_is_learnt_for_a_plan_that_watches_it_or_needs_its_files() {
    let learns = |keys| {
        let mut scope = Scope::default();
        scope.include(&plan(keys));
        scope.store
    };
    assert_eq!(["", "watch = true", "needs = ['token-file']"].map(learns), [false, true, true]);
    let unwatched = |judge: Judge| judge.not_applicable("id", &plan("needs = ['store-calls']"), Revision::default());
    assert!(with_judge("lacks = ['store-calls']", unwatched).unwrap().reason.unwrap().contains("cannot be watched"));
}

#[test]
fn a_preset_rules_out_what_contradicts_it_and_what_it_keeps_from_occurring() {
    let underlay = Underlay::new(Vec::new(), toml::toml! { token.rotation = "none" }).unwrap();
    let ruled_out = |keys| with_judge("", |it| it.not_applicable_on(&underlay, "id", &plan(keys), Revision::default()));
    let case = ruled_out("world.token.rotation = 'echo'").unwrap();
    assert!(case.verdict == Verdict::NotApplicable && case.reason.unwrap().contains("token.rotation"));
    assert_eq!(ruled_out(""), None);

    let keys = "proves = ['fence.grant-survives']";
    let (unstaged, unproven) =
        (rule(keys, &["login a"]), rule(keys, &["login a; a calls; a refreshes RT1 503; a fails"]));
    let (failed, passed) =
        (rule(keys, &["login a; z closes; z asks"]), rule(keys, &["login a; a calls; REFRESH; a works"]));
    assert_eq!([&unstaged, &unproven, &failed, &passed].map(|it| it.is_unstaged()), [true, false, false, false]);
    for (without, verdict) in [(&passed, Verdict::NotApplicable), (&unproven, Verdict::Inconclusive)] {
        let mut case = unstaged.case("id", &Plan { title: "title".into(), ..plan(keys) }, false);
        without.settle_unstaged(&mut case);
        assert_eq!((case.verdict, &*case.id, &*case.title, case.proves.len()), (verdict, "id", "title", 1));
        assert!(case.reason.unwrap().ends_with("its situation never occurred."));
    }
}

#[test]
fn what_only_a_second_run_broke_says_so_and_points_at_nothing_in_the_first() {
    let ruling = rule("", &["login a; a prints RT1; z closes; z hangs", "login a; a sends AT1 stranger /"]);
    let second = ruling.breaches.iter().find(|breach| breach.rule == "secrets.token-confined").unwrap();
    assert!(second.message.starts_with("In a second run") && second.witnesses.is_empty());
}

#[test]
fn a_leak_at_one_server_is_no_loss_to_another() {
    let keys = "servers = [{ processes = ['c'] }]\nsteps = [{ login = 'a' }, { login = 'c' }]";
    let script = "login a; login c AT2@B RT2@B; a calls; a sends RT1 a /guess 404; a uses AT1; a works";
    check(keys, &[("fail secrets.named-endpoints", script)]);
    let replay =
        "login a; login c AT2@B RT2@B; a calls; REFRESH; a works; a calls; a refreshes RT1 spent; a uses AT2; a works";
    let kept = "login a; a calls; REFRESH; a works; a calls; a refreshes RT2 AT3 RT3; a uses AT3; a works";
    check(keys, &[("fail servers.separate-grants refresh.rotation", &format!("{replay} | {kept}"))]);
}

#[test]
fn a_flake_before_a_remedy_is_not_forgotten() {
    let keys = "proves = ['vendor.works']\nexpect = 'either'\nworks-with = ['lenient']";
    let scripts = ["a logs-in; a hangs", "a logs-in; a fails", "login a; z closes; z uses AT1; z works"];
    let ruling = with_judge("features = ['lenient']", |judge| rule_with(judge, &plan(keys), &scripts));
    assert_eq!(in_short(&ruling.case("id", &plan(keys), false)), "pass flaky");
}

#[test]
fn a_call_that_should_have_been_refused_has_lost_no_grant() {
    check("", &[("inconclusive", "login a; a calls; a must refuses; a uses AT1; a works")]);
    let torn = "login a; arm b; b calls; b does truncate t; b does write t killed; b killed";
    check(
        "",
        &[("inconclusive", &format!("{torn}; c logs-in; c must refuses; c does read t; c redeems AT2 RT2; c works"))],
    );
}
