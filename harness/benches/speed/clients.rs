//! `mcp-grant` beside other clients, each logged in to a world of its own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use grantlab::history::{Endpoint, Expiry, Happening};
use grantlab::net::{Point, Subject};
use grantlab::world::Change;
use serde_json::{Value, json};

use crate::host::Host;
use crate::login::{Login, installed, target};
use crate::meter::{self, Cost};
use crate::process;
use crate::table::{self, mebibytes, time};

const OUR_PROXY: &str = "mcp-grant proxy lab";

/// From its start until it has listed or called a tool. Only `mcp-grant` is also waited for until it has exited.
pub fn cold_start() -> Result<()> {
    table::heading(["From a stored login to the tools", "Wall", "CPU"]);
    let test = |login: &Login| process::run(&mut process::command("mcp-grant test lab", &login.store), &[0]);
    let ours = cold("mcp-grant", "`mcp-grant test`", test)?;
    measure(&Login::over_https(&target("mcp-grant")?)?, "`mcp-grant test`, over https", test)?;

    // The npm package's own launcher would add the start of Node.js.
    let files = walkdir::WalkDir::new(installed("codex")?).into_iter().flatten();
    let native = files.map(|it| it.into_path()).find(|it| it.ends_with("bin/codex")).context("no codex binary")?;
    let codex = cold("codex", "codex, its native binary", |login| {
        let began = Instant::now();
        let mut host =
            Host::start(&format!("{native:?} app-server --config mcp_servers.lab.enabled=true"), &login.store)?;
        host.ask("initialize", json!({"clientInfo": {"name": "bench", "version": "1"}}))?;
        host.send(json!({"method": "initialized"}))?;
        names_a_tool(&host.ask("mcpServerStatus/list", json!({}))?).map(|()| meter::since(began))
    })?;

    let script = mcp_remote_script()?;
    let remote = cold("mcp-remote", "mcp-remote", |login| {
        let began = Instant::now();
        let mut host = Host::of_proxy(&format!("{script} {} --transport http-only", login.url), &login.store)?;
        names_a_tool(&host.ask("tools/list", json!({}))?).map(|()| meter::since(began))
    })?;

    let adapter = optimised_rmcp()?;
    let rmcp = cold("rmcp", "rmcp, in its adapter", |login| {
        let began = Instant::now();
        let mut host = Host::start(&format!("{adapter:?}"), &login.store)?;
        host.send(json!({"op": "open", "url": login.url, "store": login.store}))?;
        host.send(json!({"op": "call", "tool": "whoami"}))?;
        let [_hello, _opened, called] = [host.receive()?, host.receive()?, host.receive()?];
        ensure!(called["event"] == "ok", "rmcp said {called}");
        Ok(meter::since(began))
    })?;

    for (peer, cost, wanted) in [("codex", codex, 10.0), ("mcp-remote", remote, 40.0), ("rmcp", rmcp, 1.0)] {
        table::lead("`mcp-grant test`, cold: wall time", peer, wanted, cost.wall.div_duration_f64(ours.wall));
    }
    Ok(())
}

pub fn proxy_call() -> Result<()> {
    table::heading(["Calls in a row through a proxy", "Wall for one", "Its CPU for one", "Its peak memory"]);
    let ours = calls("mcp-grant", |_| OUR_PROXY.to_owned())?;
    let script = mcp_remote_script()?;
    let theirs = calls("mcp-remote", |url| format!("{script} {url} --transport http-only"))?;
    table::lead("`mcp-grant proxy`: CPU for one call", "mcp-remote", 5.0, theirs.0.div_duration_f64(ours.0));
    table::lead("`mcp-grant proxy`: memory", "mcp-remote", 5.0, theirs.1 as f64 / ours.1 as f64);
    Ok(())
}

/// The refresh is held until every proxy has been refused, so that all of them wait for its answer.
pub fn herd() -> Result<()> {
    const PROCESSES: usize = 64;
    const ROUNDS: usize = 9;
    const SETTLING: Duration = Duration::from_millis(200);

    let target = target("mcp-grant")?;
    let login = Login::new(&target)?;
    let stage = || login.lab.handle.stage();
    let mut hosts = (0..PROCESSES).map(|_| Host::of_proxy(OUR_PROXY, &login.store)).collect::<Result<Vec<_>>>()?;
    let mut waits = Vec::new();
    for _ in 0..ROUNDS {
        stage().change(Change::ExpireAccessTokens, Happening::Expired(Expiry::AtServer));
        stage().hold(Subject::Refresh, Point::AfterCommit);
        hosts.iter_mut().try_for_each(|host| host.request("tools/call", whoami()))?;
        let mut seen = None;
        while seen.replace(stage().history.exchanges.len()) != seen || stage().held(Subject::Refresh).count() == 0 {
            std::thread::sleep(SETTLING);
        }
        let answered = Instant::now();
        stage().release(Subject::Refresh);
        hosts.iter_mut().try_for_each(|host| host.result().map(drop))?;
        waits.push(answered.elapsed());
    }
    waits.sort();
    let refreshes = stage().history.exchanges.iter().filter(|it| it.request.endpoint == Endpoint::Refresh).count();
    let (median, worst) = (waits[ROUNDS / 2], waits[ROUNDS - 1]);

    table::heading(["Proxies", "Expiries", "Refreshes", "From the answer to the last result, median", "Worst"]);
    table::row([&PROCESSES.to_string(), &ROUNDS.to_string(), &refreshes.to_string(), &time(median), &time(worst)]);
    let measured = format!("{}; {} at worst", refreshes as f64 / ROUNDS as f64, time(worst));
    let is_met = refreshes == ROUNDS && worst <= Duration::from_millis(50);
    table::target("64 processes meet one expiry", "one refresh; all served within 50 ms", measured, is_met);
    Ok(())
}

fn cold(name: &str, label: &str, call: impl Fn(&Login) -> Result<Cost>) -> Result<Cost> {
    measure(&Login::new(&target(name)?)?, label, call)
}

fn measure(login: &Login, label: &str, call: impl Fn(&Login) -> Result<Cost>) -> Result<Cost> {
    // The first start may create a database or fill a cache.
    call(login)?;
    let cost = meter::typical(|| call(login))?;
    table::row([label, &time(cost.wall), &time(cost.cpu)]);
    Ok(cost)
}

/// The proxy's CPU time for one call, and its peak memory.
fn calls(name: &str, line: impl Fn(&str) -> String) -> Result<(Duration, u64)> {
    // Enough for a JIT compiler to have done its work.
    const WARMING: u32 = 2000;
    const CALLS: u32 = 5000;

    let target = target(name)?;
    let login = Login::new(&target)?;
    let mut host = Host::of_proxy(&line(&login.url), &login.store)?;
    (0..WARMING).try_for_each(|_| host.ask("tools/call", whoami()).map(drop))?;
    let (before, began) = (host.process.cpu()?, Instant::now());
    (0..CALLS).try_for_each(|_| host.ask("tools/call", whoami()).map(drop))?;
    let (wall, cpu, peak) = (began.elapsed() / CALLS, (host.process.cpu()? - before) / CALLS, host.process.peak()?);
    table::row([name, &time(wall), &time(cpu), &mebibytes(peak)]);
    Ok((cpu, peak))
}

/// The target's own build is not optimised, so that it installs quickly.
fn optimised_rmcp() -> Result<PathBuf> {
    let unoptimised = PathBuf::from(target("rmcp")?.file.adapter.context("rmcp has no adapter")?.remove(0));
    let (sources, builds) = (unoptimised.ancestors().nth(2).context("no sources")?, installed("rmcp")?.join("target"));
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--release", "--offline", "--target-dir"]).arg(&builds).current_dir(sources);
    process::run(&mut cargo, &[0]).map(|_| builds.join("release/adapter"))
}

fn mcp_remote_script() -> Result<String> {
    Ok(format!("node {:?}", installed("mcp-remote")?.join("node_modules/mcp-remote/dist/proxy.js")))
}

fn whoami() -> Value {
    json!({"name": "whoami", "arguments": {}})
}

fn names_a_tool(result: &Value) -> Result<()> {
    ensure!(result.to_string().contains("whoami"), "no tools in {result}");
    Ok(())
}
