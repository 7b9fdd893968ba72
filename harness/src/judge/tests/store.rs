//! In these scripts the tokens are in the file `t`, and the lock is `l` unless a test says otherwise.

use super::{check, in_short, plan, rule, rule_with, script, target};
use crate::history::{Call, Lock, StoreLayout};
use crate::judge::basics::{Basics, Scope};
use crate::judge::{Excuse, Judge, Recordings, store};
use crate::world::Revision;

const TORN: &str = "b calls; b does truncate t; b does write t killed; b killed";
const PAUSED: &str = "b calls; b does truncate t; b does write t held";
const LOCKED: &str = "b calls; b does open l missing creating exclusive; b does write l killed; b killed";
const READS: &str = "c calls; c does read t; c asks";

/// Each row is the rule that is blamed for the operation of `c`, what came before it, and that operation.
#[test]
fn a_failure_is_put_down_to_the_store_only_if_it_met_what_was_left() {
    let (half, crash) = ("store.atomic", "fence.crash");
    let mkdir = "b calls; b does mkdir l missing; b does write x killed; b killed";
    let login = "b logs-in; b does remove t; b does write x killed; b killed";
    let ownerless = "b calls; b does mkdir k missing; b does open k/owner missing creating; b does write k/owner";
    let lock = Some(Lock { file: "store/k".into(), taken_by: Call::Mkdir });
    let layout = StoreLayout { token_file: Some("store/t".into()), lock, save: None };
    let finds_no_owner = "c calls; c does read t; c does mkdir k; c does read k/owner; c fails";
    for (expected, before, failed) in [
        (crash, &*format!("{ownerless} killed; b killed"), finds_no_owner),
        (half, &format!("{ownerless}; b does truncate t; b does write t killed; b killed"), finds_no_owner),
        ("", "b calls; b does truncate t", READS),
        ("", "", "c calls; c does truncate t; c does read t failed; c asks"),
        ("fence.grant-survives", "b calls; b does read t failed; b fails", READS),
        (half, TORN, READS),
        (half, PAUSED, READS),
        (half, &format!("b calls; b fails; d calls; {PAUSED}; b fails; b calls"), READS),
        ("", TORN, "c calls; c does read x; d does read t; c asks"),
        ("", "b calls; b does read t; b does write t killed; b killed", READS),
        ("", "b calls; b does truncate t", &format!("{READS}; b does write t held")),
        ("", &format!("{PAUSED}; b does write t resumed"), READS),
        (half, &format!("{PAUSED}; d does write x resumed"), READS),
        ("", &format!("{TORN}; d calls; d does write t RT2; d uses AT1; d works"), READS),
        (half, &format!("{TORN}; d calls; d does write t RT2; d fails"), READS),
        (half, &format!("{TORN}; d calls; d does write x; d uses AT1; d works"), READS),
        (half, &format!("d calls; d does write t RT2; d uses AT1; d works; {TORN}"), READS),
        (half, TORN, &format!("{READS}; d calls; d does write t RT2; d uses AT1; d works")),
        (crash, TORN, "c calls; c hangs"),
        ("", PAUSED, "c calls; c hangs"),
        (crash, LOCKED, "c calls; c does open l creating exclusive; c fails"),
        (crash, LOCKED, "c calls; c does open l creating exclusive; c does remove x; c fails"),
        (crash, mkdir, "c calls; c does mkdir l; c fails"),
        (half, mkdir, "c calls; c does mkdir l; c does read l/owner; c fails"),
        (half, LOCKED, "c calls; c does open l creating exclusive; c asks"),
        (half, LOCKED, "c calls; c does open l creating exclusive; c does remove l; c fails"),
        (half, LOCKED, "c calls; c does open l missing exclusive; c fails"),
        (half, LOCKED, "c calls; c does open l; c fails"),
        ("", LOCKED, "c calls; c does open x creating exclusive; c fails"),
        ("store.failed-login", login, READS),
        (half, &login.replace("logs-in", "logs-in; b redeems AT2 RT2"), READS),
        (half, &login.replace("logs-in", "logs-out"), READS),
        (half, login, "c logs-in; c does read t; c fails"),
    ] {
        let history = &script::record(&plan(""), &format!("login a; {before}; {failed}")).history;
        let operation = history.operations.iter().find(|it| it.process.name.to_string() == "c").unwrap();
        let blamed = store::cause(history, operation, &layout).map_or("", |(cause, _)| cause.rule_and_circumstance().0);
        assert_eq!(blamed, expected, "{before}; {failed}");
    }
}

#[test]
fn a_reader_loses_something_only_if_half_a_save_alone_made_it_fail() {
    let mut basics = Basics::default();
    let lock = Some(Lock { file: "store/l".into(), taken_by: Call::Open });
    basics.learnt.layout = StoreLayout { token_file: Some("store/t".into()), lock, save: None };
    for (is_blamed, before, failed) in [
        (true, PAUSED, "c does read t; c fails"),
        (true, &format!("b calls; b fails; d calls; {PAUSED}"), "c does read t; c fails"),
        (false, PAUSED, "c does read t; c cancelled"),
        (false, PAUSED, "c does read x; c fails"),
        (false, PAUSED, "c does read t; c does open l; c fails"),
        (false, PAUSED, "c does read t; c does lock x; c fails"),
        (false, PAUSED, "c does read t; c uses AT1 503; c fails"),
        (false, TORN, "c does read t; c fails"),
        (true, "b calls; b does truncate t; d calls; b does write t held", "c does read t; c fails"),
        (
            false,
            "b calls; b does read t; b does truncate x; b does write t held",
            "c does read x; c does read t; c fails",
        ),
    ] {
        let script = format!("login a; {before}; c calls; {failed}; z closes; z uses AT1; z works");
        let ruling = rule_with(Judge { target: &target(""), basics: &basics }, &plan(""), &[&script]);
        assert_eq!(ruling.breaks("store.atomic"), is_blamed, "{script}");
    }
}

#[test]
fn a_store_error_excuses_its_own_call_and_a_rotation_that_it_lost() {
    let (closes, asks) = ("z closes; z uses AT1; z works", "z closes; z asks");
    let rotates = "b calls; b refreshes RT1 AT2 RT2 rotated";
    let unsaved = format!("{rotates}; b does write t failed; b uses AT2; b works");
    for (excuse, script) in [
        (Some(Excuse::StoreError), format!("b calls; b does read t failed; b asks; {closes}")),
        (None, format!("b calls; b does read t failed; b fails; {asks}")),
        (None, format!("b calls; b does read t held; b asks; {closes}")),
        (None, format!("b calls; d does read t failed; b asks; {closes}")),
        (None, format!("b does read t failed; b calls; b asks; {closes}")),
        (None, format!("b logs-in; b does write t killed; b killed; {asks}")),
        (Some(Excuse::NotLoggedIn), format!("b logs-in; b killed; {asks}")),
        (Some(Excuse::RotationLost), format!("{unsaved}; {asks}")),
        (None, format!("{}; {asks}", unsaved.replace(" failed", ""))),
        (Some(Excuse::RotationLost), format!("{rotates}; b uses AT2; b does write t failed; b works; {asks}")),
        (Some(Excuse::RotationLost), format!("{rotates}; b calls; b does write t failed; b fails; b fails; {asks}")),
        (None, format!("{rotates}; b uses AT2; b works; b calls; b does read t failed; b fails; {asks}")),
    ] {
        let ruling = rule("", &[&format!("login a; {script}")]);
        let seen = ruling.excuses.last().copied().filter(|_| ruling.breaches.is_empty());
        assert_eq!((seen, ruling.breaches.is_empty()), (excuse, excuse.is_some()), "{script}");
    }
}

#[test]
fn a_plan_fails_by_what_a_stop_cost_and_passes_only_if_it_was_reached() {
    let ends = "z closes; z uses AT1; z works";
    check(
        "steps = [{ login = 'a' }, { kill-at = { process = 'b', call = 'write' } }]",
        &[
            ("pass", &format!("login a; {TORN}; {ends}")),
            ("inconclusive", &format!("login a; {ends}")),
            ("inconclusive", &format!("login a; {TORN}; c calls; c floods; c killed; z closes; z asks")),
            ("fail store.atomic fence.grant-survives", &format!("login a; {TORN}; z closes; z does read t; z asks")),
        ],
    );
    let script = format!("login a; {TORN}; c logs-in; c must works; c does read t; c fails; z closes; z asks");
    let control = format!("login a; {ends}");
    check(
        "steps = [{ login = 'a' }, { kill-at = { process = 'b', call = 'write' } }]",
        &[("fail store.atomic", &format!("{script}|{control}"))],
    );
}

/// A login and two refreshes, each of which does this before its request and that after it.
fn watched(keys: &str, store: bool, before: &str, after: &str) -> Basics {
    let (target, mut recordings) = (target(&format!("features = ['store-calls']\n{keys}")), Recordings::default());
    let refresh = |name, old: u8| {
        let new = old + 1;
        let call = format!("X calls; X does read t; {before}; X refreshes RT{old} AT{new} RT{new}; {after}");
        format!("{call}; X uses AT{new}; X works").replace('X', name).replace("NEW", &format!("RT{new}"))
    };
    let script = format!("a sends CLIENT1 a /; login a; {}; {}", refresh("b", 1), refresh("c", 2));
    loop {
        if let Some(basics) = Basics::climb(&target, Scope { store, ..Scope::default() }, &mut recordings) {
            return basics;
        }
        for wanted in recordings.take_wanted() {
            let recorded = script::record(&wanted.plan, &script);
            recordings.add(wanted, recorded);
        }
    }
}

#[test]
fn what_is_learnt_of_the_store_decides_which_cases_apply() {
    let (locks, saves) = ("X does lock l exclusive", "X does write t NEW");
    for (expected, keys, store, before, after) in [
        ("store-calls token-file lock-file", "", true, locks, saves),
        ("store-calls token-file lock-file issuer-member", "issuer-member = 'i'", true, locks, saves),
        ("store-calls token-file", "lacks = ['lock-file']", true, locks, saves),
        ("store-calls token-file", "", true, "", saves),
        ("store-calls token-file", "", true, "X does lock X exclusive", saves),
        ("store-calls token-file", "", true, "X does lock t exclusive", saves),
        ("store-calls token-file", "", true, "X does lock t-shm exclusive", saves),
        ("store-calls token-file", "", true, "X does mkdir l missing", "X does write t NEW; X does remove l"),
        ("", "issuer-member = 'i'", true, locks, ""),
        ("token-file", "token-file = 't'", true, locks, ""),
        ("", "lacks = ['store-calls']", true, locks, saves),
        ("store-calls", "", true, "X floods", saves),
        ("store-calls token-file lock-file", "", false, "", ""),
        ("store-calls token-file lock-file", "lacks = ['shared-store']", true, "", ""),
    ] {
        let (target, basics) =
            (target(&format!("features = ['store-calls']\n{keys}")), watched(keys, store, before, after));
        let features = ["store-calls", "token-file", "lock-file", "issuer-member"].into_iter();
        let has: Vec<_> = features.filter(|it| Judge { target: &target, basics: &basics }.has(it)).collect();
        assert_eq!(has.join(" "), expected, "{keys} {before} {after}");
    }
}

#[test]
fn a_client_with_no_token_file_or_endless_calls_is_not_watched() {
    let target = target("features = ['store-calls']");
    let stops = plan("steps = [{ login = 'a' }, { hold-at.process = 'a' }]");
    let (watches, plain) = (plan("watch = true"), plan(""));
    for (before, after, fates, steps, note) in [
        ("", "X does write t NEW", ["watched", "watched", "unwatched"], 2, "The tokens are in store/t,"),
        ("", "", ["skipped", "skipped", "unwatched"], 1, "No file"),
        ("X floods", "", ["inconclusive", "unwatched", "unwatched"], 1, ""),
    ] {
        let basics = watched("", true, before, after);
        let judge = Judge { target: &target, basics: &basics };
        let fate = |plan| match (judge.not_applicable("id", plan, Revision::default()), judge.stage("id", plan.clone()))
        {
            (Some(_), _) => "skipped".to_owned(),
            (_, Err(case)) => in_short(&case),
            (_, Ok(plan)) => if plan.watches_store() { "watched" } else { "unwatched" }.to_owned(),
        };
        assert_eq!([&stops, &watches, &plain].map(fate), fates);
        assert_eq!(judge.fit(stops.clone()).steps.len(), steps);
        assert!(basics.notes.concat().starts_with(note), "{:?}", basics.notes);
        let doubt = judge.stage("id", stops.clone()).err().and_then(|case| case.reason);
        assert_eq!(doubt.is_some_and(|it| it.contains("more than 100000 store calls")), note.is_empty());
    }
}
