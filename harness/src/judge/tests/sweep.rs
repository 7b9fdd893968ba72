use grantlab_reports::Case;

use super::{in_short, plan, rule_with, target};
use crate::history::{Call, Lock, StoreLayout};
use crate::judge::basics::Basics;
use crate::judge::{Judge, Ruling};

const KILLS: &str = "proves = ['store.atomic']\nsteps = [{ login = 'a' }, { kill-at.process = 'b' }]";
const WORKS: &str = "z closes; z uses AT1; z works";
/// Two points that change the token file.
const SAVES: &str = "arm b; b calls; b does truncate t; b does write t; b uses AT1; b works; WORKS";
/// Three points that change only the lock.
const LOCKS: &str = "arm b; b calls; b does touch l; b does write l; b does remove l; b uses AT1; b works; WORKS";
const KILLED: &str = "arm b; b calls; b does truncate t killed; b killed; WORKS";
const TORN: &str =
    "arm b; b calls; b does truncate t; b does write t killed; b killed; z closes; z does read t; z asks";
const LEAKS: &str = "arm b; b calls; b sends AT1 stranger /; b does write t killed; b killed; WORKS";

/// The tokens are in the file `t`, and the lock is `l`. Each script begins with a login.
#[track_caller]
fn sweep(keys: &str, most_points: Option<usize>, scripts: &[&str]) -> (Ruling, Case) {
    let mut basics = Basics::default();
    let lock = Some(Lock { file: "store/l".into(), taken_by: Call::Open });
    basics.learnt.layout = StoreLayout { token_file: Some("store/t".into()), lock, save: None };
    basics.most_points = most_points;
    let scripts: Vec<_> = scripts.iter().map(|it| format!("login a; {}", it.replace("WORKS", WORKS))).collect();
    let scripts: Vec<_> = scripts.iter().map(String::as_str).collect();
    let ruling = rule_with(Judge { target: &target(""), basics: &basics }, &plan(keys), &scripts);
    let case = ruling.case("id", &plan(keys), false);
    (ruling, case)
}

#[track_caller]
fn check(keys: &str, most_points: Option<usize>, rows: &[(&str, &str, &[&str])]) {
    for (expected, reason, scripts) in rows {
        let (ruling, case) = sweep(keys, most_points, scripts);
        let said = case.reason.clone().unwrap_or_default();
        assert_eq!(in_short(&case), *expected, "{scripts:?} {said}");
        assert!(said.ends_with(reason) && said.is_empty() == reason.is_empty(), "{scripts:?} {said}");
        if keys == KILLS {
            let is_shown = expected.starts_with("pass") || expected.contains("store.atomic");
            assert_eq!(ruling.exercised.contains("store.atomic"), is_shown, "{scripts:?}");
        }
    }
}

#[test]
fn a_sweep_passes_only_if_it_reached_the_points_that_matter() {
    let excused = "arm b; b calls; b does write t killed; b killed; revoke; z closes; z asks";
    let hangs = "arm b; b calls; b does write t killed; b killed; z closes; z hangs";
    check(
        KILLS,
        None,
        &[
            ("pass", "store calls: 2 tried.", &[SAVES, KILLED, KILLED]),
            ("pass", "store calls: 2 tried.", &[SAVES, KILLED, SAVES, KILLED]),
            ("pass flaky", "2 tried.", &[SAVES, hangs, KILLED, KILLED]),
            ("pass", "2 tried, 1 not reached.", &[LOCKS, KILLED, KILLED, LOCKS, LOCKS]),
            ("pass", "2 tried.", &[&SAVES.replace("WORKS", "revoke; z closes; z asks"), KILLED, excused]),
            ("not applicable", "conflict with a peer's.", &["arm b; WORKS"]),
            ("inconclusive", "never got there again.", &[SAVES, SAVES, KILLED, SAVES]),
            ("inconclusive", "no call worked afterwards.", &[SAVES, KILLED, excused]),
            (
                "inconclusive",
                "2 of its points were not reached again, and only 1 were.",
                &[LOCKS, KILLED, LOCKS, LOCKS, LOCKS, LOCKS],
            ),
            (
                "fail fence.grant-survives",
                "",
                &["arm b; b calls; b does write t; b uses AT1; b works; z closes; z asks"],
            ),
            ("fail store.atomic fence.grant-survives", "", &[SAVES, KILLED, TORN]),
        ],
    );
    check(KILLS, Some(1), &[("pass", "1 tried, 2 left out.", &[LOCKS, KILLED])]);
    check(KILLS, Some(2), &[("pass", "1 tried, 1 not reached, 1 left out.", &[LOCKS, KILLED, LOCKS, LOCKS])]);
    let (ruling, _) = sweep(KILLS, None, &[SAVES, KILLED, &KILLED.replace("WORKS", "a calls; REFRESH; a works")]);
    assert!(ruling.situations.contains(&"refresh after a 401"), "{:?}", ruling.situations);
}

#[test]
fn a_sweep_shows_its_first_failure_and_names_the_point_of_each_other_rule() {
    let (ruling, case) = sweep(KILLS, None, &[LOCKS, TORN, TORN, LEAKS]);
    let saved = case.counterexample.unwrap();
    assert_eq!((saved.found_in, saved.steps), (3, 2));
    assert_eq!(plan(&saved.plan).points(), "b's remove of */*");
    let places: Vec<_> = ruling.breaches.iter().map(|it| it.message.starts_with("At b's write of */*, ")).collect();
    assert_eq!(places[..3], [false, false, true]);
    assert!(ruling.breaches[2].witnesses.is_empty());
    assert_eq!(sweep(KILLS, None, &[SAVES, SAVES, KILLED, SAVES]).1.counterexample, None);
}

#[test]
fn a_sweep_after_a_holders_death_needs_that_death() {
    let start = |kill: &str, rest: &str| format!("step; step; {kill}; step; {rest}");
    let [saves, killed] = [SAVES, KILLED].map(|it| start("d calls; d killed", it));
    let [spared, spared_killed] = [SAVES, KILLED].map(|it| start("", it));
    check(
        "steps = [{ login = 'a' }, { kill = 'holder' }, { kill-at.process = 'b' }]",
        Some(1),
        &[
            ("pass", "1 left out.", &[&saves, &killed]),
            ("pass", "1 left out.", &[&spared, &saves, &killed]),
            ("inconclusive", "was to be killed.", &[&spared, &spared]),
            ("inconclusive", "never got there again.", &[&saves, &spared_killed, &spared_killed]),
            ("fail fence.grant-survives", "", &[&start("", "z closes; z asks")]),
        ],
    );
}

#[test]
fn a_second_open_point_is_swept_under_each_first_one_that_was_reached() {
    let run = |b: &str, c: &str, end: &str| {
        format!("arm b; b calls; b does truncate t {b}; b does write t; arm c; c calls; c does write t {c}; {end}")
    };
    let (survey, first, both) = (run("", "", "WORKS"), run("held", "", "WORKS"), run("held", "held", "WORKS"));
    let lost = run("held", "", "z closes; z asks");
    let keys = "steps = [{ login = 'a' }, { hold-at.process = 'b' }, { hold-at.process = 'c' }]";
    check(keys, None, &[("pass", "4 tried.", &[&survey, &first, &both, &first, &both])]);
    let more = first.replace("c calls;", "c calls; c does truncate t;");
    check(keys, Some(1), &[("pass", "2 tried, 2 left out.", &[&survey, &more, &both])]);
    check(
        keys,
        Some(1),
        &[
            ("inconclusive", "never got there again.", &[&survey, &survey, &survey]),
            ("fail fence.grant-survives", "", &[&survey, &lost]),
        ],
    );
}
