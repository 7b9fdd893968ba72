//! Every other command, at its usual size and at ten times that.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use grantlab_reports::{Report, Shard};
use serde_json::json;

use crate::host::Host;
use crate::login::{Login, target};
use crate::meter::{self, Cost};
use crate::process::{Process, command, cost, run};
use crate::stubs;
use crate::table::{self, mebibytes, time};

pub fn harness() -> Result<()> {
    let home = tempfile::tempdir()?;
    let home = home.path();
    let mut sheet = Sheet::new();
    sheet.add("`run`, by cases", [500, 5000], |cases| {
        fs::create_dir_all(home.join("cases/own"))?;
        (0..cases).try_for_each(|number| fs::write(home.join(format!("cases/own/{number}.toml")), plan(3)))?;
        cost(&format!("grantlab run own/ --cases cases --out run-{cases}"), home)
    })?;
    sheet.add("`report`, by shards of 50 cases", [10, 100], |shards| {
        let files = split(&home.join(format!("run-{}", 50 * shards)), shards)?;
        cost(&format!("grantlab report --out merged {files}"), home)
    })?;
    sheet.add("`replay`, by steps", [100, 1000], |steps| {
        fs::write(home.join("long.toml"), plan(steps))?;
        cost("grantlab replay long.toml --out out", home)
    })?;
    sheet.add("`fuzz --plans 40`, by processes", [6, 64], |processes| {
        cost(&format!("grantlab fuzz --plans 40 --seed 1 --processes {processes}"), home)
    })?;
    sheet.judge("`grantlab` at ten times the size");

    table::heading(["Command", "Wall", "CPU"]);
    for line in [
        "explore --preemptions 0",
        "doctor",
        "list",
        "explain fence.no-replay",
        "init",
        "install codex",
        "completions bash",
    ] {
        let cost =
            meter::typical(|| run(&mut command(&format!("grantlab {line}"), tempfile::tempdir()?.path()), &[0]))?;
        table::row([&format!("`{line}`"), &time(cost.wall), &time(cost.cpu)]);
    }
    Ok(())
}

pub fn client() -> Result<()> {
    const SERVERS: [u32; 2] = [50, 500];

    let target = target("mcp-grant")?;
    let mut login = Login::new(&target)?;
    let (home, url) = (login.store.clone(), login.url.clone());
    let mut sheet = Sheet::new();
    let add_and_remove = format!("add new {url}; remove new");
    let lines = ["list", "token lab", "test lab", "call lab whoami", "doctor lab", "disable s1; enable s1"];
    for line in lines.into_iter().chain([&add_and_remove, "reauth --all --no-browser"]) {
        sheet.add(&format!("`{}`, by servers", line.replace(&url, "URL")), SERVERS, |servers| {
            multiply(&home, &url, servers)?;
            meter::typical(|| {
                let costs = line.split("; ").map(|it| run(&mut command(&format!("mcp-grant {it}"), &home), &[0]));
                let costs = costs.collect::<Result<Vec<_>>>()?;
                Ok(Cost { wall: costs.iter().map(|cost| cost.wall).sum(), ..costs[0] })
            })
        })?;
    }
    sheet.add("`dashboard`'s first seconds, by servers", SERVERS, |servers| {
        multiply(&home, &url, servers)?;
        let wall = Duration::from_secs(3);
        let dashboard = Process::start(&mut command("mcp-grant dashboard --port 0", &home))?;
        std::thread::sleep(wall);
        Ok(Cost { wall, cpu: meter::exact_cpu(dashboard.0.id())?, memory: Some(dashboard.peak()?), ..Cost::default() })
    })?;
    sheet.add("`logout lab; login lab`, by servers", SERVERS, |servers| {
        multiply(&home, &url, servers)?;
        meter::typical(|| {
            let began = Instant::now();
            run(&mut command("mcp-grant logout lab", &home), &[0])?;
            login.again().map(|()| meter::since(began))
        })
    })?;

    let config = format!("mcp_servers:\n  lab: {{url: '{}', auth: none}}\n", stubs::bulky_server()?);
    fs::write(home.join("config.yaml"), config)?;
    for shape in ["json", "event"] {
        sheet.add(&format!("`proxy`, by megabytes in one {shape} result"), [5, 50], |megabytes| {
            meter::typical(|| {
                let (mut host, began) = (Host::of_proxy("mcp-grant proxy lab", &home)?, Instant::now());
                host.request(shape, json!({"bytes": megabytes * 1_000_000}))?;
                ensure!(host.skip()? > megabytes as usize * 1_000_000, "the result did not come through");
                Ok(Cost { memory: Some(host.process.peak()?), ..meter::since(began) })
            })
        })?;
    }
    sheet.judge("`mcp-grant` at ten times the size");
    Ok(())
}

/// A table of work at two sizes.
struct Sheet {
    /// The most that any cost has grown, as a share of its work's growth.
    steepest: f64,
}

impl Sheet {
    /// Work that is linear comes out on either side of 1.
    const TOLERATED: f64 = 1.2;

    fn new() -> Self {
        table::heading(["Command", "Size", "Wall", "CPU", "Peak memory", "Grows no faster"]);
        Self { steepest: 0.0 }
    }

    fn add(&mut self, label: &str, sizes: [u32; 2], mut work: impl FnMut(u32) -> Result<Cost>) -> Result<()> {
        let [small, large] = [work(sizes[0])?, work(sizes[1])?];
        let memory = large.memory.zip(small.memory).map_or(0.0, |(large, small)| large as f64 / small as f64);
        let growth = large.cpu.div_duration_f64(small.cpu).max(large.wall.div_duration_f64(small.wall)).max(memory);
        let slope = growth * f64::from(sizes[0]) / f64::from(sizes[1]);
        self.steepest = self.steepest.max(slope);

        let both = |show: fn(Cost) -> String| [small, large].map(show).join(" → ");
        let (wall, cpu) = (both(|cost| time(cost.wall)), both(|cost| time(cost.cpu)));
        let memory = both(|cost| cost.memory.map_or("–".to_owned(), mebibytes));
        let size = format!("{} → {}", sizes[0], sizes[1]);
        table::row([label, &size, &wall, &cpu, &memory, table::verdict(slope <= Self::TOLERATED)]);
        Ok(())
    }

    fn judge(self, work: &str) {
        let (goal, measured) = ("at most 12× the time and memory", format!("{:.1}× at worst", 10.0 * self.steepest));
        table::target(work, goal, measured, self.steepest <= Self::TOLERATED);
    }
}

/// A login, and then expiries that two processes meet.
fn plan(steps: u32) -> String {
    let round = [r#"{ expire = "at-server" },"#, r#"{ call = ["a", "b"] },"#];
    let rest: String = round.into_iter().cycle().take(steps as usize - 1).collect();
    format!("steps = [{{ login = \"a\" }}, {rest}]")
}

/// Deals the cases of a finished run out to shards, and returns their files as arguments.
fn split(run: &Path, count: u32) -> Result<String> {
    let mut whole = Report::read(&run.join("report.json"))?;
    let cases = std::mem::take(&mut whole.cases);
    let mut files = String::new();
    for (index, cases) in (1..).zip(cases.chunks(cases.len() / count as usize)) {
        let shard = Report { shard: Some(Shard { index, count }), cases: cases.to_vec(), ..whole.clone() };
        let file = run.join(format!("shard-{index}.json"));
        fs::write(&file, serde_json::to_vec(&shard)?)?;
        files += &format!(" {file:?}");
    }
    Ok(files)
}

/// Configures this many servers. All are logged in, with copies of the files of `lab`.
fn multiply(home: &Path, url: &str, servers: u32) -> Result<()> {
    let entry = |name: &str| format!("  {name}:\n    url: {url}\n    auth: oauth\n");
    let (mut config, tokens) = (format!("mcp_servers:\n{}", entry("lab")), home.join("mcp-tokens"));
    for name in (1..servers).map(|number| format!("s{number}")) {
        config += &entry(&name);
        for ending in ["json", "client.json", "meta.json", "ext.json"] {
            fs::copy(tokens.join(format!("lab.{ending}")), tokens.join(format!("{name}.{ending}")))?;
        }
    }
    Ok(fs::write(home.join("config.yaml"), config)?)
}
