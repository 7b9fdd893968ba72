//! Tables of built histories, and what the judge must make of each.

mod attachment;
mod basics;
mod blame;
mod edges;
mod evidence;
mod excuses;
mod hosting;
mod layout;
mod script;
mod servers;
mod store;
mod sweep;
mod wire;

use grantlab_reports::Case;

use super::basics::Basics;
use super::{Judge, Recordings, Ruling};
use crate::document::Document;
use crate::plan::Plan;
use crate::target::TargetFile;

/// What `a` does when it meets the end of `AT1`, and all is well.
const REFRESH: &str = "a uses AT1 401; a refreshes RT1 AT2 RT2; a uses AT2";

/// A plan with these keys. Only a control or a migration needs its steps to match the script.
fn plan(keys: &str) -> Plan {
    let steps = if keys.contains("steps") { "" } else { "\nsteps = [{ login = 'a' }]" };
    Document::new("plan", format!("{keys}{steps}")).parse().unwrap()
}

fn target(keys: &str) -> TargetFile {
    Document::new("target", format!("adapter = ['x']\n{keys}")).parse().unwrap()
}

/// Gives the judge these recordings in the order in which it asks. It must ask for all.
#[track_caller]
fn rule_with(judge: Judge, plan: &Plan, scripts: &[&str]) -> Ruling {
    let (mut recordings, mut scripts) = (Recordings::default(), scripts.iter());
    loop {
        if let Some(ruling) = judge.rule_on(plan, &mut recordings) {
            assert_eq!(scripts.next(), None, "the judge had no use for this recording");
            return ruling;
        }
        for wanted in recordings.take_wanted() {
            let script = scripts.next().unwrap_or_else(|| panic!("the judge wants {wanted:?}"));
            let recorded = script::record(&wanted.plan, &script.replace("REFRESH", REFRESH));
            recordings.add(wanted, recorded);
        }
    }
}

#[track_caller]
fn rule(keys: &str, scripts: &[&str]) -> Ruling {
    rule_with(Judge { target: &target(""), basics: &Basics::default() }, &plan(keys), scripts)
}

/// The verdict, the broken rules in their order, and whatever else marks the case.
fn in_short(case: &Case) -> String {
    let mut words = vec![case.verdict.to_string()];
    words.extend(case.findings.iter().map(|finding| finding.rule.clone()));
    words.extend(case.remark.map(|remark| remark.to_string()));
    words.extend(case.blocked_by.clone());
    words.extend(case.flaky.as_ref().map(|_| "flaky".to_owned()));
    words.join(" ")
}

/// Each row is what the judge must say of a plan with these keys, and the recordings that it needs, divided by `|`.
#[track_caller]
fn check(keys: &str, rows: &[(&str, &str)]) {
    for (expected, scripts) in rows {
        println!("{scripts}");
        let case = rule(keys, &scripts.split('|').collect::<Vec<_>>()).case("case", &plan(keys), false);
        assert_eq!(in_short(&case), *expected, "{scripts}\n{:?} {:?}", case.reason, case.findings);
    }
}
