//! Generated plans and explored schedules, and `mcp-grant` in a few of each.

use std::collections::HashSet;

use grantlab::document::Document;
use grantlab::driver::{self, Pace};
use grantlab::history::{Endpoint, History, Task};
use grantlab::plan::explore::Scope;
use grantlab::plan::generate::Generator;
use grantlab::plan::{Plan, suite};
use grantlab::target::{Target, TargetFile};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::desk::{Desk, GRANTLAB};

fn plans(seed: u64) -> Vec<Plan> {
    (0..300).map(|number| Generator { seed, processes: None }.plan(number)).collect()
}

#[test]
fn a_seed_gives_the_same_plans_and_another_gives_others() {
    assert_eq!(plans(5), plans(5));
    assert!(plans(5).iter().zip(plans(6)).filter(|(one, other)| one.steps == other.steps).count() < 5);
}

#[test]
fn a_saved_plan_reads_back_as_it_was() {
    let written = suite::built_in().unwrap().into_iter().map(|case| case.plan);
    for plan in plans(1).into_iter().chain(written) {
        let text = plan.to_toml();
        assert_eq!(suite::parse("saved", &Document::new("saved", &text)).unwrap()[0].plan, plan, "{text}");
    }
}

#[test]
fn shrinking_always_ends() {
    for mut plan in plans(2).into_iter().take(50) {
        let mut seen = HashSet::new();
        while let Some(last) = plan.simplifications().pop() {
            assert!(plan.simplifications().iter().all(|simpler| size(simpler) <= size(&plan)), "{}", plan.to_toml());
            assert!(seen.insert(last.to_toml()));
            plan = last;
        }
        assert_eq!(plan.steps.len(), 1);
    }
}

fn size(plan: &Plan) -> (usize, usize) {
    (plan.ungated_bursts().count(), plan.steps.len())
}

#[test]
fn shrinking_first_holds_the_refresh_of_a_race_that_is_left_to_chance() {
    let plan = |steps: &str| {
        let text = format!(r#"steps = [{{ login = "a" }}, {{ expire = "at-server" }}, {steps}]"#);
        suite::parse("race", &Document::new("race.toml", text)).unwrap().remove(0).plan
    };
    let (gate, open) = (r#"{ hold = "refresh", at = "after-commit" }"#, r#"{ release = "refresh" }"#);
    for (before, burst) in [
        ("", r#"{ call = ["a", "b"] }"#),
        (r#"{ hold = "first-use" },"#, r#"{ start-call = "a", times = 4 }"#),
        (r#"{ hold = "refresh" }, { release = "any" },"#, r#"{ call = "a", times = 2 }"#),
    ] {
        let gated = plan(&format!("{before} {gate}, {burst}, {open}"));
        assert_eq!(plan(&format!("{before} {burst}")).simplifications()[0], gated);
        assert!(gated.simplifications().iter().all(|simpler| simpler.ungated_bursts().count() == 0));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_mangled_plan_is_read_or_refused_by_name(number in 0..100u64, at: prop::sample::Index, cut in 0..12usize, junk in ".{0,6}") {
        let mut text = Generator { seed: 3, processes: None }.plan(number).to_toml();
        let at = at.index(text.len());
        text.replace_range(at..text.len().min(at + cut), &junk);
        if let Err(error) = suite::parse("mangled", &Document::new("mangled.toml", text)) {
            prop_assert!(error.to_string().contains("mangled.toml"), "{error}");
        }
    }
}

/// With one wake first, the other wakes and the fault take any of the remaining places, and advances fill the gaps.
#[test]
fn an_exploration_has_each_order_once() {
    const FAULTS: u64 = 8;
    const SETTINGS: u64 = 4;
    let schedules = Scope { processes: 3, faults: 1, depth: 7 }.schedules().unwrap();
    let (without_fault, with_fault) = (6 * 5 / 2, 6 * (5 * 4 / 2) * FAULTS);
    assert_eq!(schedules.count(), (without_fault + with_fault) * SETTINGS);
    let distinct: HashSet<_> =
        (0..schedules.count()).map(|n| Plan { title: String::new(), ..schedules.plan(n) }.to_toml()).collect();
    assert_eq!(distinct.len() as u64, schedules.count());
    assert!(Scope { processes: 12, faults: 4, depth: 40 }.schedules().is_err());
}

#[test]
fn mcp_grant_passes_a_small_exploration_and_a_few_plans() {
    let desk = Desk::new();
    desk.grantlab("explore --processes 2 --depth 3 --preemptions 0").expect(0, "The scope has 72 schedules");
    desk.grantlab("fuzz --plans 60 --seed 2 --out out").expect(0, "60 plans");
    let coverage = desk.report("out").coverage;
    assert!(coverage.iter().any(|situation| situation.name == "overlap reached" && situation.count > 20));
}

async fn history_of_mcp_grant(id: &str) -> History {
    let text = grantlab_suites::TARGETS.document("mcp-grant").unwrap();
    let binary = std::path::Path::new(GRANTLAB).with_file_name("mcp-grant");
    let file: TargetFile =
        Document::new("target", text.replace("[\"mcp-grant\"", &format!("[{binary:?}"))).parse().unwrap();
    let target = Target::new(file, None).await.unwrap();
    let case = suite::built_in().unwrap().into_iter().find(|case| case.id == id).unwrap();
    driver::drive(&case.plan, &target, Pace::new(1).admit().await).await.unwrap().history
}

#[tokio::test]
async fn mcp_grant_goes_on_with_its_unexpired_token_after_a_migration() {
    let history = history_of_mcp_grant("issuer/old-token-still-serves").await;
    assert!(history.operations.len() > 4 && history.operations.iter().all(|operation| operation.worked()));
}

#[tokio::test]
async fn sixteen_processes_that_meet_one_expiry_cause_one_refresh() {
    let history = history_of_mcp_grant("fence/stampede").await;
    let calls: Vec<_> = history.operations.iter().filter(|it| it.task == Task::Call && !it.closing).collect();
    assert_eq!(calls.iter().filter(|call| call.worked()).count(), 16);
    let end = calls.iter().map(|call| call.end()).max().unwrap();
    assert_eq!(history.requests_to(Endpoint::Refresh).filter(|refresh| refresh.arrived < end).count(), 1);
}
