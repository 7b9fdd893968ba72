//! What is made of one refresh's store calls. The tokens are in the file `t`.

use super::{plan, rule, script};
use crate::history::{Save, StoreLayout};
use crate::plan::sweep::Learnt;

/// A login, and a refresh that makes these calls before its request and those after it.
fn refresh(before: &str, after: &str) -> String {
    let does = |calls: &str| calls.split_terminator(", ").map(|call| format!("b does {call}; ")).collect::<String>();
    let (before, after) = (does(before), does(after));
    format!("login a; arm b; b calls; b does open t; {before} b refreshes RT1 AT2 RT2; {after} b uses AT2; b works")
}

fn layout(before: &str, after: &str) -> StoreLayout {
    StoreLayout::of(&script::record(&plan(""), &refresh(before, after)).history)
}

#[test]
fn a_journal_is_a_file_that_a_reader_looks_for() {
    for (save, before, after) in [
        (Save::InPlace, "", "write t RT2"),
        (Save::InPlace, "", "write t.new RT2, write t RT2, remove t.new"),
        (Save::InPlace, "", "write t RT2, write t.old RT2"),
        (Save::InPlace, "read x", "write x, write t RT2"),
        (Save::Replace, "", "write t.new RT2, rename t from-t.new"),
        (Save::Replace, "stat t.old", "write t.old RT2, write x RT2, rename t from-x"),
        (Save::Journal, "stat j missing", "write j RT2, write t RT2, remove j"),
        (Save::Journal, "stat t-journal missing", "write t-journal, write t RT2, remove t-journal"),
        (Save::Journal, "stat t-wal, open t-wal", "write t-wal RT2"),
    ] {
        assert_eq!(layout(before, after).save, Some(save), "{before}; {after}");
    }
}

#[test]
fn the_lock_is_what_a_refresh_has_to_itself_while_it_waits() {
    for (expected, before, after) in [
        ("lock store/l", "lock l exclusive", "unlock l"),
        ("", "lock l exclusive, unlock l", ""),
        ("lock store/l", "lock l, lock l exclusive", "unlock l"),
        ("lock store/l", "lock l exclusive, lock t", "unlock l"),
        ("lock store/l", "lock t-shm exclusive, lock t-shm, lock l exclusive", "unlock l, unlock t-shm"),
        ("", "lock t-shm exclusive, lock t-shm", "unlock t-shm"),
        ("mkdir store/l", "mkdir l missing", "remove l"),
        ("", "mkdir l missing", "remove l/x"),
        ("rename store/l", "mkdir m missing, rename l from-m", "remove l/owner"),
        ("", "mkdir m missing, rename l from-m", "remove log"),
    ] {
        let lock = layout(before, &format!("write t RT2, {after}")).lock;
        assert_eq!(lock.map(|it| format!("{} {}", it.taken_by, it.file)).unwrap_or_default(), expected, "{before}");
    }
}

#[test]
fn a_synced_file_counts_only_if_it_stays_until_the_token_file_is_synced() {
    for (is_durable, after) in [
        (true, "write t RT2, sync t, unlock l"),
        (false, "write t RT2, unlock l, sync t"),
        (true, "write t RT2, sync t, unlock l, remove t"),
        (true, "write x RT2, sync x, rename t from-x, unlock l"),
        (true, "write x RT2, sync x, write t RT2, sync t, remove x, unlock l"),
        (false, "write x RT2, sync x, write t RT2, remove x, unlock l"),
        (false, "write x RT2, sync x, write t RT2, unlock l, remove x"),
        (true, "remove x, write x RT2, sync x, write t RT2, unlock l"),
        (true, "write t-wal RT2, sync t-wal, unlock l, write t RT2, sync t, remove t-wal"),
        (false, "write t-wal RT2, unlock l, sync t-wal, write t RT2, sync t, remove t-wal"),
    ] {
        let ruling = rule("proves = ['store.durable']", &[&refresh("lock l exclusive", after)]);
        assert!(ruling.exercised.contains("store.durable"), "{after}");
        assert_eq!(!ruling.breaks("store.durable"), is_durable, "{after}");
    }
}

#[test]
fn a_sweep_stops_inside_a_lock_that_is_a_directory_but_never_fails_its_removal() {
    let takes = "mkdir lock missing, open lock/owner missing creating, write lock/owner, write lockout";
    let recorded = script::record(&plan(""), &refresh(takes, "write t RT2, remove lock/owner, remove lock"));
    let learnt = Learnt::of(&recorded.history, &recorded.history);
    let points = |step: &str| {
        let sweep = plan(&format!("world.token.rotation = 'none'\nsteps = [{{ {step}.process = 'b' }}]"));
        sweep.probes(&recorded.history, &learnt).iter().map(|it| it.plan.points()).collect::<Vec<_>>()
    };
    let (kills, errors) = (points("kill-at"), points("fail-at"));
    for (point, is_killed, is_failed) in [
        ("b's write of store/lock/owner", true, true),
        ("b's remove of store/lock/owner", true, false),
        ("b's write of store/lockout", false, false),
    ] {
        let seen = [&kills, &errors].map(|points| points.iter().any(|it| it == point));
        assert_eq!(seen, [is_killed, is_failed], "{point}: {kills:?} {errors:?}");
    }
}
