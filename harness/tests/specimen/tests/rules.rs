//! Every judged rule has a case that the flawless specimen passes, and a flaw that breaks it under that rule. The
//! ignored tests cover what only slow cases can show, and `make soak` runs them.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use grantlab::driver::Pace;
use grantlab::history::{History, Recording, Sender};
use grantlab::judge::basics::Scope;
use grantlab::plan::suite::{self, Case};
use grantlab::rules::{Run, catalog};
use grantlab::runner::{Bench, Options, Runner};
use grantlab::target::{Target, TargetFile};
use grantlab_reports::Verdict;
use serde::Deserialize;

const SPECIMEN: &str = env!("CARGO_BIN_EXE_specimen");
/// `races.rs` tries every flaw and case of these areas, so here one of each for a rule is enough.
const RACE_AREAS: [&str; 4] = ["fence", "issuer", "refresh", "store"];
/// Apart from these, which it leaves out.
const NO_RACE: [&str; 4] =
    ["issuer.exception-scoped", "issuer.static-mismatch", "reuses-static-client", "refresh.timeout"];

#[derive(Deserialize)]
struct Listing {
    flaws: Vec<Flaw>,
}

#[derive(Deserialize)]
struct Flaw {
    name: String,
    rule: String,
}

fn flaws() -> Vec<Flaw> {
    serde_json::from_slice::<Listing>(&Command::new(SPECIMEN).arg("--list").output().unwrap().stdout).unwrap().flaws
}

fn is_race(id: &str) -> bool {
    RACE_AREAS.iter().any(|area| id.starts_with(area))
}

async fn specimen(flaw: Option<&str>) -> Target {
    let flags = flaw.into_iter().flat_map(|flaw| ["--flaw", flaw]);
    let adapter = Some([SPECIMEN, "--loopback"].into_iter().chain(flags).map(str::to_owned).collect());
    // A flawed client's calls would otherwise be tried again for 15 s.
    Target::new(TargetFile { adapter, patience: flaw.map(|_| 1), ..TargetFile::default() }, None).await.unwrap()
}

/// The cases that prove a rule, the quickest first. Slow ones count only where there is no other.
fn proofs<'a>(cases: &'a [Case], rule: &str) -> Vec<&'a Case> {
    let mut proofs: Vec<_> = cases.iter().filter(|case| case.plan.proves.iter().any(|it| it == rule)).collect();
    proofs.sort_by_key(|case| (case.plan.waits() as u64, case.plan.is_sweep(), case.id.contains('+')));
    let has_quick = proofs.first().is_some_and(|case| !case.is_slow());
    proofs.retain(|case| !(has_quick && case.is_slow()));
    proofs
}

/// Each judged rule whose quickest case is slow, or each whose quickest is not.
fn rules(cases: &[Case], slow: bool) -> Vec<(&'static str, Vec<&Case>)> {
    let all = catalog::all().map(|rule| (rule.id.as_str(), proofs(cases, &rule.id)));
    all.filter(|(_, proofs)| proofs.first().is_some_and(|case| case.is_slow() == slow)).collect()
}

async fn is_caught(flaw: &Flaw, proofs: &[&Case], pace: &Arc<Pace>) -> bool {
    let mut bench = Bench::new(specimen(Some(&flaw.name)).await);
    let mut scope = Scope::default();
    proofs.iter().for_each(|case| scope.include(&case.plan));
    if scope.store {
        bench = bench.climb(Scope { by_clock: false, ..scope }, pace).await.unwrap();
    }
    let trials = stream::iter(proofs).map(async |case| bench.attempt(&case.plan, pace).await.unwrap());
    Box::pin(trials.buffer_unordered(3)).any(async |trial| trial.breaks(&flaw.rule)).await
}

async fn assert_each_rule_can_fail(slow: bool) {
    let (cases, flaws, pace) = (suite::built_in().unwrap(), flaws(), Pace::new(128));
    let hunts = stream::iter(rules(&cases, slow)).map(async |(rule, proofs)| {
        let (mut missed, mut caught) = (Vec::new(), false);
        for flaw in flaws.iter().filter(|flaw| flaw.rule == rule) {
            let optional = is_race(rule) && !NO_RACE.iter().any(|it| *it == rule || *it == flaw.name);
            if optional && caught {
                continue;
            }
            match is_caught(flaw, &proofs, &pace).await {
                true => caught = true,
                false if optional => {}
                false => missed.push(format!("{rule}: {} is not caught", flaw.name)),
            }
        }
        missed.extend((!caught).then(|| format!("{rule}: no flaw breaks it")));
        missed
    });
    assert_eq!(hunts.buffer_unordered(32).concat().await, Vec::<String>::new());
}

async fn assert_each_rule_can_pass(slow: bool) {
    let cases = suite::built_in().unwrap();
    let rules = rules(&cases, slow);
    let chosen: BTreeSet<_> = rules.iter().map(|(_, proofs)| &proofs[0].id).collect();
    let is_due = |case: &&Case| chosen.contains(&case.id) || !is_race(&case.id) && case.is_slow() == slow;
    // The flawless specimen opens no event stream of its own.
    let has_stream = |case: &&Case| case.plan.needs.iter().any(|need| need == "event-stream");
    let due = cases.iter().filter(is_due).filter(|case| !has_stream(case)).cloned().collect();
    let report = Runner::new(specimen(None).await, Options::default()).run(due, [].into_iter(), |_| {}).await.unwrap();

    let unpassed = report.cases.iter().filter(|case| case.verdict != Verdict::Pass);
    let unpassed: Vec<_> = unpassed.map(|case| format!("{}: {:?} {:?}", case.id, case.reason, case.findings)).collect();
    assert_eq!(unpassed, Vec::<String>::new());
    for (rule, _) in rules {
        assert!(report.rules.iter().any(|it| it.id == rule && it.exercised > 0), "{rule} was never exercised");
    }
}

#[test]
fn a_rule_without_a_case_says_why_it_cannot_be_judged() {
    let cases = suite::built_in().unwrap();
    let silent = catalog::all().filter(|rule| rule.unjudged.is_none() && proofs(&cases, &rule.id).is_empty());
    assert_eq!(silent.map(|rule| rule.id.as_str()).collect::<Vec<_>>(), Vec::<&str>::new());
}

#[test]
fn each_flaw_names_a_rule_that_has_a_case() {
    let cases = suite::built_in().unwrap();
    let strays = flaws().into_iter().filter(|flaw| proofs(&cases, &flaw.rule).is_empty());
    assert_eq!(strays.map(|flaw| flaw.name).collect::<Vec<_>>(), Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn each_rule_is_broken_by_its_flaws() {
    assert_each_rule_can_fail(false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_flawless_specimen_passes_each_rule() {
    assert_each_rule_can_pass(false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "waits for over a minute"]
async fn each_rule_that_takes_long_to_show_can_pass_and_fail() {
    tokio::join!(assert_each_rule_can_pass(true), assert_each_rule_can_fail(true));
}

/// `serve` applies every rule, staged or not, to the end of a history with no operations and no known senders.
#[tokio::test(flavor = "multi_thread")]
async fn no_window_on_a_flawless_client_breaks_a_rule() {
    let (bench, pace) = (Bench::new(specimen(None).await), Pace::new(128));
    let cases = suite::built_in().unwrap().into_iter().filter(|case| case.plan.waits() < 3.0 && !is_race(&case.id));
    // Figma's missing `iss` is a real breach, which a client may choose to commit.
    let cases = cases
        .filter(|case| case.plan.servers.is_empty() && !case.id.contains('+') && !case.id.starts_with("vendor/figma"));
    let alarms = stream::iter(cases).map(async |case| {
        let recorded = bench.attempt(&case.plan, &pace).await.unwrap().recording;
        let Recording { history, config, origins, mcp_urls } = (*recorded).clone();
        let mut anonymous = history.exchanges.clone();
        anonymous.iter_mut().for_each(|exchange| exchange.by = Sender::Unknown);
        let windows =
            (0..anonymous.len()).map(|cut| History { exchanges: anonymous[cut..].to_vec(), ..History::default() });
        let judge = |window: History| Run::new(&window, &config, &origins, &mcp_urls[0]).assess(|_| true).breaches;
        let breach = [history].into_iter().chain(windows).flat_map(judge).next();
        Vec::from_iter(breach.map(|breach| format!("{}: {}: {}", case.id, breach.rule, breach.message)))
    });
    assert_eq!(alarms.buffer_unordered(32).concat().await, Vec::<String>::new());
}
