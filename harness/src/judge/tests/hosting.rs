use std::time::Duration;

use super::{Judge, check, plan, rule, script, target};
use crate::judge::Recordings;
use crate::judge::basics::{Basics, Health, Scope};
use crate::plan::{Action, Plan, Signal};
use crate::world::Revision;

const OWN: &str = "login a; a calls; a uses AT1; a works; b calls; b uses AT1; b works";
const UNSEEN: &str = "login a; a calls; wait 0.4; a uses AT1 anonymously; a works";

/// What a client shows whose second call is served by what its first left behind.
fn through_daemon(plan: &Plan, is_fatal: fn(&Action) -> bool) -> String {
    let stays_down = plan.steps.iter().any(|step| is_fatal(&step.action));
    let how = if plan.staging.has_daemon { "as-daemon" } else { "" };
    let second = if stays_down { "b fails".to_owned() } else { format!("a uses AT1 {how}; b works") };
    format!("login a; a calls; a uses AT1 {how}; a works; b calls; {second}")
}

/// How plans are staged, which features are left, and the doctor's notes.
fn climb(keys: &str, play: impl Fn(&Plan) -> String) -> (Plan, Vec<&'static str>, Vec<String>) {
    let (target, mut recordings) = (target(&format!("features = ['signals']\n{keys}")), Recordings::default());
    let basics = loop {
        if let Some(basics) = Basics::climb(&target, Scope::default(), &mut recordings) {
            break basics;
        }
        for wanted in recordings.take_wanted() {
            let recorded = script::record(&wanted.plan, &format!("a sends CLIENT1 a /; {}", play(&wanted.plan)));
            recordings.add(wanted, recorded);
        }
    };
    let judge = Judge { target: &target, basics: &basics };
    let has = |feature: &&str| {
        judge.not_applicable("id", &plan(&format!("needs = ['{feature}']")), Revision::default()).is_none()
    };
    let notes = basics.rungs.iter().filter(|rung| rung.health == Health::Doubtful && !rung.summary.contains("cold"));
    let staged = judge.stage("id", plan("")).unwrap_or_else(|_| Plan { title: "blocked".into(), ..plan("") });
    (staged, ["signals", "kill"].into_iter().filter(has).collect(), notes.map(|rung| rung.summary.clone()).collect())
}

#[test]
fn a_daemon_is_noticed_and_ended_only_if_it_comes_back() {
    let seen = |keys, is_fatal: fn(&Action) -> bool| {
        let (plan, features, notes) = climb(keys, |plan| through_daemon(plan, is_fatal));
        (plan.staging.has_daemon, plan.staging.ends_daemon, features, notes.len())
    };
    assert_eq!(seen("", |_| false), (true, Some(Signal::Term), vec!["kill"], 0));
    assert_eq!(seen("", |it| matches!(it, Action::Restart(_))), (true, Some(Signal::Kill), vec!["kill"], 1));
    assert_eq!(seen("", |it| matches!(it, Action::Kill(_))), (true, None, vec![], 1));
    assert_eq!(seen("lacks = ['kill']", |_| false), (true, None, vec![], 0));

    let (plan, features, notes) = climb("", |_| OWN.to_owned());
    assert_eq!((plan.staging, features, notes), (Default::default(), vec!["signals", "kill"], vec![]));
}

#[test]
fn a_false_success_is_no_daemon() {
    for script in [
        "login a; a calls; a uses AT1; a works; b calls; b works",
        "login a; a calls; a uses AT1; a works; b calls; a uses AT1 401; b works",
        "login a; a calls; b calls; a uses AT1; a works; b works",
        "login a; b calls; a uses AT1; b uses AT1; b works; c calls; c works",
    ] {
        let (plan, ..) = climb("", |plan| if plan.staging.has_daemon { OWN } else { script }.to_owned());
        assert_eq!(plan.title, "blocked", "{script}");
    }
}

#[test]
fn work_that_cannot_be_seen_is_waited_for() {
    let (plan, features, notes) = climb("", |_| UNSEEN.to_owned());
    assert!((800..820).contains(&plan.staging.unseen_work.as_millis()), "{:?}", plan.staging);
    assert_eq!((features, notes.len()), (vec!["kill"], 1));
    assert_eq!(climb("", |_| UNSEEN.replace("0.4", "0")).0.staging.unseen_work, Duration::from_millis(50));
    assert_eq!(climb("service.start = ['x']", |_| UNSEEN.to_owned()).2, Vec::<String>::new());
}

#[test]
fn a_service_is_told_if_it_does_not_survive_its_replicas() {
    let notes =
        |keys| climb(keys, |plan| if plan.signals_processes() { "login a; b calls; b asks" } else { OWN }.to_owned()).2;
    assert_eq!(notes("service.replica = ['x']"), ["a call works after every replica has been killed"]);
    assert!(notes("service.start = ['x']").is_empty() && notes("").is_empty());
}

#[test]
fn a_crash_counts_only_if_it_hit_the_sender() {
    let killed = |how: &str| {
        let after = "release abandoned; b closes; b refreshes RT1 AT2 RT2; b uses AT2; b works";
        format!("login a; a calls; a refreshes RT1 held {how}; a killed; {after}")
    };
    let rows = [("pass", &*killed("")), ("pass", &killed("as-daemon")), ("inconclusive", &killed("anonymously"))];
    check("proves = ['fence.crash']", &rows);

    let spared =
        "login a; a calls; a refreshes RT1 held anonymously; a killed; release AT2 RT2; b closes; b uses AT2; b works";
    let keys = "proves = ['fence.crash']";
    assert!(rule(keys, &[spared]).case("id", &plan(keys), false).reason.unwrap().ends_with("outlived the kill."));
}
