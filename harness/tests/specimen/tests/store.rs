//! The sweeps of the store calls catch the flaws whose windows are a few system calls wide, and accuse no correct store.

#![cfg(target_os = "linux")]

use futures_util::{StreamExt, stream};
use grantlab::document::Document;
use grantlab::plan::suite::{self, Case};
use grantlab::runner::{Options, Runner};
use grantlab::target::{Target, TargetFile};
use grantlab_reports::{Report, Verdict};

const SPECIMEN: &str = env!("CARGO_BIN_EXE_specimen");

/// Each flaw, a case that catches it, and the rule.
const CATCHES: [(&str, &str, &str); 16] = [
    ("unlock-before-save", "store/refresh-preempted", "fence.no-replay"),
    ("reread-before-lock", "store/refresh-preempted", "fence.no-replay"),
    ("checks-then-creates-lock", "store/refresh-overtaken", "fence.no-replay"),
    ("breaks-lock-unguarded", "store/takeover-preempted", "fence.no-replay"),
    ("retry-without-reread", "store/retry-preempted", "fence.no-replay"),
    ("saves-in-background", "store/save-preempted", "fence.save-first"),
    ("writes-in-place", "store/atomic", "store.atomic"),
    ("writes-in-place", "store/refresh-preempted", "store.atomic"),
    ("removes-before-rename", "store/atomic", "store.atomic"),
    ("grant-in-two-files", "store/migration-killed", "issuer.refresh-bound"),
    ("read-error-clears-store", "store/refresh-failed", "fence.grant-survives"),
    ("read-error-trusts-memory", "store/waiter-failed", "fence.no-replay"),
    ("briefly-readable", "store/private", "store.private"),
    ("encoded-and-readable", "store/private", "store.private"),
    ("no-sync", "store/durable", "store.durable"),
    ("syncs-only-directory", "store/durable", "store.durable"),
];

/// Each correct store, and what must be learnt of it.
const STORES: [(&str, &str); 5] = [
    ("own-lock-too", "replaces with a new file. A refresh holds the kernel's lock on store/tokens/grant.lock."),
    ("encoded", "The tokens are in store/tokens/grant.json, which a save replaces"),
    ("journal", "The tokens are in store/tokens/grant.json, which a save rewrites with a journal."),
    ("sqlite", "rewrites with a journal. A refresh holds the kernel's lock on store/tokens/grant.lock."),
    ("exclusive-file", "a lock that it makes with `open`: store/tokens/grant.lock."),
];

/// Each sweep tries at most this many points.
async fn run(option: &str, name: &str, cases: Vec<Case>, points: usize) -> Report {
    let adapter = Some([SPECIMEN, option, name].map(str::to_owned).to_vec());
    // A flawed client's calls would otherwise be tried again for 15 s.
    let file = TargetFile { adapter, patience: (option == "--flaw").then_some(1), ..TargetFile::default() };
    let runner = Runner::new(
        Target::new(file, None).await.unwrap(),
        Options { store_points: Some(points), ..Options::default() },
    );
    runner.run(cases, std::iter::empty(), |_| {}).await.unwrap()
}

fn cases(is_wanted: impl Fn(&Case) -> bool) -> Vec<Case> {
    suite::built_in().unwrap().into_iter().filter(is_wanted).collect()
}

fn case(text: &str) -> Vec<Case> {
    suite::parse("own/case", &Document::new("case.toml", text)).unwrap()
}

fn catches(report: &Report, rule: &str) -> usize {
    report.cases.iter().filter(|case| case.findings.iter().any(|finding| finding.rule == rule)).count()
}

/// Each flaw that is not caught every time, by its sweep and by the plan that this saves.
async fn missed(times: usize) -> Vec<String> {
    let hunts = stream::iter(CATCHES).map(async |(flaw, id, rule)| {
        let report =
            run("--flaw", flaw, vec![cases(|case| case.id == id).remove(0); times], Options::STORE_POINTS).await;
        let (mut caught, mut due) = (catches(&report, rule), times);
        if let Some(saved) = &report.cases[0].counterexample {
            caught += catches(&run("--flaw", flaw, vec![case(&saved.plan).remove(0); times], 0).await, rule);
            due += times;
        }
        Vec::from_iter(
            (caught < due).then(|| format!("{flaw}: {caught} of {due} in {id}: {:?}", report.cases[0].findings)),
        )
    });
    hunts.buffer_unordered(4).concat().await
}

async fn accusations(is_wanted: impl Fn(&Case) -> bool, points: usize) -> Vec<String> {
    let reports = stream::iter(STORES).map(async |(design, learnt)| {
        let report =
            run("--design", design, cases(|case| case.id.starts_with("store/") && is_wanted(case)), points).await;
        assert!(report.notes.iter().any(|note| note.contains(learnt)), "{design}: {:?}", report.notes);
        let unpassed = report.cases.iter().filter(|case| case.verdict != Verdict::Pass);
        unpassed
            .map(|it| format!("{design} {}: {:?} {:?} {:?}", it.id, it.reason, it.findings, it.counterexample))
            .collect::<Vec<_>>()
    });
    reports.buffer_unordered(2).concat().await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_flaw_is_caught_and_its_plan_replays() {
    assert_eq!(missed(1).await, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "long"]
async fn each_flaw_is_caught_twenty_times_of_twenty() {
    assert_eq!(missed(20).await, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn each_correct_store_is_learnt_and_passes_at_the_most_telling_points() {
    assert_eq!(accusations(|case| case.plan.core || !case.plan.is_sweep(), 4).await, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "long"]
async fn each_correct_store_passes_every_sweep() {
    assert_eq!(accusations(|_| true, usize::MAX).await, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_passes_only_if_it_reaches_its_point() {
    for (call, verdict) in [("rename", Verdict::Pass), ("symlink", Verdict::Inconclusive)] {
        let stop = format!("{{ hold-at = {{ process = 'a', call = '{call}', file = '{{token-file}}' }} }}");
        let plan = format!("steps = [{{ login = 'a' }}, {{ expire = 'at-server' }}, {stop}, {{ call = 'a' }}]");
        assert_eq!(run("--design", "blocking", case(&plan), 0).await.cases[0].verdict, verdict);
    }
}
