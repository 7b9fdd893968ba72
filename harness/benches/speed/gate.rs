//! What a pull request waits for, beside the official suite.

use std::path::Path;

use anyhow::{Result, ensure};
use grantlab_reports::{Report, Verdict};
use serde_json::Value;

use crate::meter::{self, Cost};
use crate::process::{INTEROP, command, run};
use crate::table::{self, time};

/// The suite's own selections for OAuth with a stateful server, and for the latest revision.
const AUTH: &str = "--suite auth";
const LATEST: &str = "--requirements 2026-07-28";

/// The SDK fails some cases on either side, which is exit status 1.
const ANY_VERDICT: &[i32] = &[0, 1];

pub fn one_case() -> Result<()> {
    heading();
    let ours = grantlab("run --target typescript-sdk --plans 0", ANY_VERDICT)?;
    let theirs = official(AUTH)?;
    let ratio = (theirs.cost.cpu / theirs.count).div_duration_f64(ours.cost.cpu / ours.count);
    table::lead("One case with the TypeScript SDK: CPU of the whole tree", "an official scenario", 10.0, ratio);
    Ok(())
}

pub fn default_run() -> Result<()> {
    heading();
    let (ours, theirs) = (grantlab("run --quick", &[0])?, official(LATEST)?);
    let work = "`grantlab run --quick`";
    let speed = theirs.cost.wall.div_duration_f64(ours.cost.wall);
    table::lead(&format!("{work}: wall time"), "the official run", 1.0, speed);
    let more = f64::from(ours.count) / f64::from(theirs.count);
    table::target(&format!("{work}: cases and plans"), "10× the official run's", format!("{more:.1}×"), more >= 10.0);
    Ok(())
}

pub fn fuzz() -> Result<()> {
    heading();
    let Tally { count, cost } = grantlab("fuzz --processes 3 --plans 2000 --seed 1", &[0])?;
    let busy = 100.0 * cost.cpu.div_duration_f64(cost.wall) / std::thread::available_parallelism()?.get() as f64;
    let (share, rate) = (100.0 * cost.own_cpu.div_duration_f64(cost.cpu), f64::from(count) / cost.wall.as_secs_f64());
    table::target("`fuzz`: use of the cores", "80% or more", format!("{busy:.0}%"), busy >= 80.0);
    table::target("`fuzz`: the harness's share of that", "under a third", format!("{share:.0}%"), share < 100.0 / 3.0);
    table::target("`fuzz`: plans a second", "50 or more", format!("{rate:.0}"), rate >= 50.0);
    Ok(())
}

/// How many cases, plans or scenarios ran, and at what cost.
struct Tally {
    count: u32,
    cost: Cost,
}

fn heading() {
    table::heading(["Command", "Ran", "Passed", "Wall", "CPU, whole tree", "CPU for one", "The harness's own CPU"]);
}

fn grantlab(arguments: &str, statuses: &[i32]) -> Result<Tally> {
    let home = tempfile::tempdir()?;
    let cost = meter::typical(|| run(&mut command(&format!("grantlab {arguments} --out out"), home.path()), statuses))?;
    let report = Report::read(&home.path().join("out/report.json"))?;
    let ran = report.cases.iter().filter(|case| case.verdict != Verdict::NotApplicable);
    let passes = ran.map(|case| case.verdict == Verdict::Pass).chain((0..report.plans).map(|_| true));
    tally(&format!("grantlab {arguments}"), passes.collect(), cost)
}

fn official(selection: &str) -> Result<Tally> {
    let home = tempfile::tempdir()?;
    let suite = Path::new(INTEROP).join("node_modules/@modelcontextprotocol/conformance/dist/index.js");
    let line = format!("node {suite:?} client --command 'node peers/sdk-client.mjs' {selection} --output-dir");
    let cost = meter::typical(|| run(command(&line, home.path()).arg(home.path()).current_dir(INTEROP), ANY_VERDICT))?;
    let mut passes = Vec::new();
    for file in walkdir::WalkDir::new(&home).into_iter().flatten().filter(|it| it.file_name() == "checks.json") {
        let checks: Vec<Value> = serde_json::from_slice(&std::fs::read(file.path())?)?;
        passes.push(checks.iter().all(|check| check["status"] != "FAILURE"));
    }
    tally(&format!("conformance client {selection}"), passes, cost)
}

fn tally(label: &str, passes: Vec<bool>, cost: Cost) -> Result<Tally> {
    let (count, passed) = (passes.len() as u32, passes.iter().filter(|passed| **passed).count() as u32);
    ensure!(2 * passed > count, "`{label}` passed {passed} of {count}, so its time says nothing");
    let [wall, cpu, each, own] = [cost.wall, cost.cpu, cost.cpu / count, cost.own_cpu].map(time);
    table::row([&format!("`{label}`"), &count.to_string(), &passed.to_string(), &wall, &cpu, &each, &own]);
    Ok(Tally { count, cost })
}
