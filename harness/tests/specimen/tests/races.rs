//! The race engine catches each of the specimen's fence, pin, refresh and store flaws, and accuses none of its correct
//! designs. The ignored tests are the long forms, which `make soak` runs.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, future, stream};
use grantlab::document::Document;
use grantlab::driver::Pace;
use grantlab::judge::basics::Scope;
use grantlab::plan::generate::Generator;
use grantlab::plan::suite::{self, Case};
use grantlab::runner::{Bench, Options, Runner};
use grantlab::target::{Target, TargetFile};
use grantlab::world::Revision;
use grantlab_reports::{Report, Verdict};
use serde::Deserialize;

const SPECIMEN: &str = env!("CARGO_BIN_EXE_specimen");
const AREAS: [&str; 4] = ["fence", "issuer", "refresh", "store"];
/// These need a real host name, a pre-registered client or two minutes, and are covered with the other rules of the wire.
const NO_RACE: [&str; 4] =
    ["issuer.exception-scoped", "issuer.static-mismatch", "reuses-static-client", "refresh.timeout"];
/// Only a sweep of the store calls catches these, which `store.rs` checks.
const SWEPT: [&str; 10] = [
    "unlock-before-save",
    "checks-then-creates-lock",
    "breaks-lock-unguarded",
    "retry-without-reread",
    "saves-in-background",
    "writes-in-place",
    "removes-before-rename",
    "grant-in-two-files",
    "read-error-clears-store",
    "read-error-trusts-memory",
];

#[derive(Deserialize)]
struct Listing {
    designs: Vec<Entry>,
    flaws: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    #[serde(default)]
    rule: String,
}

fn listing() -> Listing {
    let mut listing: Listing =
        serde_json::from_slice(&Command::new(SPECIMEN).arg("--list").output().unwrap().stdout).unwrap();
    listing.flaws.retain(|flaw| in_scope(&flaw.rule) && !NO_RACE.iter().any(|it| *it == flaw.rule || *it == flaw.name));
    listing
}

fn in_scope(id: &str) -> bool {
    AREAS.iter().any(|area| id.starts_with(area))
}

async fn specimen(option: &str, name: &str, limit: Option<u32>) -> Target {
    let adapter = Some([SPECIMEN, option, name].map(str::to_owned).to_vec());
    Target::new(TargetFile { adapter, patience: limit, timeout: limit, ..TargetFile::default() }, None).await.unwrap()
}

fn race_cases() -> Vec<Case> {
    suite::built_in().unwrap().into_iter().filter(|case| in_scope(&case.id) && !case.is_slow()).collect()
}

/// The first of these that breaks the flaw's rule. Stopping there is all that sets it apart from a whole run.
async fn first_catch(bench: &Bench, rule: &str, cases: impl Iterator<Item = Case>, pace: &Arc<Pace>) -> Option<String> {
    let judge = bench.judge();
    let applies = |case: &Case| judge.not_applicable(&case.id, &case.plan, Revision::default()).is_none();
    let staged = cases.filter(applies).filter_map(|Case { id, plan }| Some((judge.stage(&id, plan).ok()?, id)));
    let catches = stream::iter(staged)
        .map(async |(plan, id)| bench.attempt(&plan, pace).await.unwrap().breaks(rule).then_some(id));
    Box::pin(catches.buffer_unordered(4).filter_map(future::ready)).next().await
}

/// The flaws that a default run misses under any of these seeds.
async fn missed(seeds: u64, limit: Option<u32>) -> Vec<String> {
    let (pace, cases) = (Pace::new(128), race_cases());
    let only = std::env::var("FLAW").unwrap_or_default();
    let flaws = listing().flaws.into_iter().filter(|flaw| flaw.name.contains(&only) && !SWEPT.contains(&&*flaw.name));
    let hunts = stream::iter(flaws).map(async |Entry { name, rule }| {
        let mut cases = cases.clone();
        // Only the longest hold outlasts this one's patience.
        let is_hinted = |case: &Case| name == "gives-up-after-30s" && case.id == "fence/hold-35s";
        let is_costly = |case: &Case| case.plan.waits() > 8.0 || case.plan.is_sweep();
        cases.sort_by_key(|case| (!is_hinted(case), is_costly(case), !case.plan.proves(&rule), case.id.contains('+')));
        let scope = Scope { at_server: true, by_clock: true, store: true, ..Scope::default() };
        let bench = Bench::new(specimen("--flaw", &name, limit).await).climb(scope, &pace).await.unwrap();
        for seed in 1..=if is_hinted(&cases[0]) { 1 } else { seeds } {
            let generator = Generator { seed, processes: None };
            let plans = (0..200).map(|n| Case { id: format!("plan {n} of seed {seed}"), plan: generator.plan(n) });
            let Some(catch) = first_catch(&bench, &rule, cases.clone().into_iter().chain(plans), &pace).await else {
                return Some(format!("{name} ({rule}, seed {seed})"));
            };
            println!("{name}: {rule} in {catch}");
            cases.sort_by_key(|case| case.id != catch);
        }
        None
    });
    hunts.buffer_unordered(32).filter_map(future::ready).collect().await
}

async fn run_on_design(name: &str, cases: Vec<Case>, seed: u64, plans: u64) -> Report {
    let generator = Generator { seed, processes: None };
    // `store.rs` tries every point, on the designs whose stores differ.
    let options = Options { store_points: Some(1), ..Options::default() };
    let runner = Runner::new(specimen("--design", name, None).await, options);
    runner.run(cases, (0..plans).map(|number| generator.plan(number)), |_| {}).await.unwrap()
}

/// What a report holds against a client in any race area, and the races that it could not finish.
fn accusations(design: &str, report: &Report) -> Vec<String> {
    // A client that goes by the 401 alone is correct, and falls short of what these two ask.
    let is_lazy = |rule: &str| design == "lazy" && ["refresh.expiry", "store.absolute-expiry"].contains(&rule);
    let mut all = Vec::new();
    for case in &report.cases {
        let findings = case.findings.iter().filter(|finding| !is_lazy(&finding.rule));
        all.extend(findings.map(|it| format!("{design} {}: {} {}", case.id, it.rule, it.message)));
        if case.verdict == Verdict::Inconclusive {
            all.push(format!("{design} {}: {:?}", case.id, case.reason));
        }
        if let Some(counterexample) = &case.counterexample {
            println!("{design} {}:\n{}", case.id, counterexample.plan);
        }
    }
    all
}

#[tokio::test(flavor = "multi_thread")]
async fn a_default_run_catches_each_flaw_under_its_rule() {
    // The flaws that block for good show as hangs, which need not be waited out in full.
    assert_eq!(missed(1, Some(8)).await, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "long"]
async fn a_default_run_catches_each_flaw_for_twenty_seeds() {
    assert_eq!(missed(20, None).await, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn no_correct_design_is_accused() {
    let designs = stream::iter(listing().designs.into_iter().zip(1..)).map(async |(design, seed)| {
        let core = race_cases().into_iter().filter(|case| case.plan.core && case.plan.waits() < 1.0).collect();
        accusations(&design.name, &run_on_design(&design.name, core, seed, 25).await)
    });
    assert_eq!(designs.buffer_unordered(4).concat().await, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "long"]
async fn no_correct_design_is_accused_in_ten_thousand_plans_on_busy_cores() {
    static BUSY: AtomicBool = AtomicBool::new(true);
    for _ in 0..std::thread::available_parallelism().unwrap().get() {
        std::thread::spawn(|| {
            while BUSY.load(Ordering::Relaxed) {
                std::hint::spin_loop()
            }
        });
    }
    let designs = listing().designs;
    let mut all = Vec::new();
    for (design, seed) in designs.iter().zip(100..) {
        let report = run_on_design(&design.name, race_cases(), seed, 10_000u64.div_ceil(designs.len() as u64)).await;
        println!("{}: {} cases and {} plans in {:.0} s", design.name, report.cases.len(), report.plans, report.seconds);
        all.extend(accusations(&design.name, &report));
    }
    BUSY.store(false, Ordering::Relaxed);
    assert_eq!(all, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_second_read_shrinks_to_a_short_plan_that_always_fails() {
    let options = Options { shrink_time: Some(Duration::from_secs(300)), ..Options::default() };
    let runner = Runner::new(specimen("--flaw", "no-reread", None).await, options);
    let generator = Generator { seed: 7, processes: None };
    let report = runner.run(Vec::new(), (0..30).map(|number| generator.plan(number)), |_| {}).await.unwrap();
    let case = report.cases.iter().find(|case| case.id == "generated/fence.no-replay").expect("the replay is found");
    let saved = &case.counterexample.as_ref().unwrap().plan;
    let replay = suite::parse("saved", &Document::new("saved.toml", saved)).unwrap().remove(0);
    assert!(replay.plan.steps.len() <= 8 && replay.plan.ungated_bursts().count() == 0, "{saved}");

    let report = runner.run(vec![replay; 20], std::iter::empty(), |_| {}).await.unwrap();
    let failing = report.cases.iter().filter(|case| case.findings.iter().any(|it| it.rule == "fence.no-replay"));
    assert_eq!(failing.count(), 20, "{saved}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_known_failure_is_saved_as_it_is() {
    let options = Options { known: ["fence.no-replay".to_owned()].into(), ..Options::default() };
    let runner = Runner::new(specimen("--flaw", "no-lock", None).await, options);
    let mut plan = race_cases().into_iter().find(|case| case.id == "fence/overlap").unwrap().plan;
    // Without a revocation, no other rule is broken.
    plan.world["token"]["rotation"] = "grace-timed".into();
    let report = runner.run(Vec::new(), [plan.clone()].into_iter(), |_| {}).await.unwrap();
    let saved = report.cases.iter().find(|it| it.id == "generated/fence.no-replay").unwrap().counterexample.as_ref();
    assert_eq!(saved.map(|it| (it.steps, it.replays)), Some((plan.steps.len() as u64, 0)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_process_that_gives_up_on_a_held_refresh_is_never_excused() {
    let steps =
        "{ expire = 'at-server' }, { hold = 'refresh', at = 'after-commit' }, { start-call = 'a' }, { wait = 3 }";
    let text = format!("processes = 'new'\nsteps = [{{ login = 'a' }}, {steps}]");
    let case = suite::parse("slow-refresh", &Document::new("case", text)).unwrap().remove(0);
    let runner = Runner::new(specimen("--flaw", "short-timeout", None).await, Options::default());
    let report = runner.run(vec![case; 20], std::iter::empty(), |_| {}).await.unwrap();
    assert!(report.cases.iter().all(|case| case.verdict == Verdict::Fail), "{:?}", report.excuses);
}
