//! What `run`, `fuzz`, `explore` and `replay` share: the target, the shard, the progress bar, the gate and the output.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use grantlab::document::{self, Document};
use grantlab::gate::Baseline;
use grantlab::judge::basics;
use grantlab::plan::generate::Generator;
use grantlab::plan::suite::{self, Case};
use grantlab::plan::{Plan, Underlay};
use grantlab::platform::unix;
use grantlab::runner::{Options, Runner};
use grantlab::target::Target;
use grantlab::world::Revision;
use grantlab_reports::{LeftOut, Level, Report, Shard, terminal};
use serde::de::DeserializeOwned;

use super::behaviour::BehaviourOptions;
use super::client::Client;
use super::progress::Progress;

/// Where counterexamples go when there is no `--out`.
const FALLBACK_OUT: &str = "grantlab-out";
const INTERRUPTED: u8 = 130;

#[derive(Args)]
pub struct Session {
    #[command(flatten)]
    client: Client,
    #[command(flatten)]
    behaviour: BehaviourOptions,
    /// The seed of the generated plans [default: 1; random for `fuzz`].
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Write the reports and the counterexamples here.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The most worlds at once. Fewer start while the cores are busy.
    #[arg(long, value_name = "N", default_value_t = Options::default().jobs, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=4096))]
    jobs: usize,
    /// Accept the failures that this file lists.
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Rewrite the baseline so that it accepts this run.
    #[arg(long, requires = "baseline")]
    update_baseline: bool,
    /// Run only part K of N.
    #[arg(long, value_name = "K/N", value_parser = shard)]
    pub shard: Option<Shard>,
    /// The MCP revision that the server speaks and the client is judged by.
    #[arg(long, value_name = "DATE", default_value = Revision::default().as_str(), value_parser = named::<Revision>)]
    revision: Revision,
    /// Fail only for rules of this level or above: must, should or practice.
    #[arg(long, default_value = "practice", value_parser = named::<Level>)]
    level: Level,
    /// How long failing plans may be shrunk for [default: 30; 0 for a slow target].
    #[arg(long, value_name = "N")]
    shrink_seconds: Option<u32>,
    /// Keep every case's whole history in the report, so that a pass can be checked with `report --history`.
    #[arg(long, requires = "out")]
    keep_histories: bool,
}

/// What a command wants run.
pub struct Work {
    pub cases: Vec<Case>,
    /// The plan with each number below `count`.
    pub plan: Box<dyn Fn(u64) -> Plan>,
    pub count: u64,
    /// For how long plans are started.
    pub time: Option<Duration>,
    /// Every case that `cases` was chosen from, if that is not the built-in suite.
    pub suite: Option<Vec<Case>>,
    pub left_out: Vec<LeftOut>,
    pub notes: Vec<String>,
    /// The most store calls that one sweep tries, if there is a limit.
    pub store_points: Option<usize>,
    /// The arguments that run the written case with this id again.
    pub rerun: Rerun,
}

type Rerun = Box<dyn Fn(&str) -> Vec<String>>;

impl Default for Work {
    fn default() -> Self {
        let rerun = Box::new(|id: &str| vec!["run".to_owned(), id.to_owned()]);
        Self {
            cases: Vec::new(),
            plan: Box::new(|_| Plan::default()),
            count: 0,
            time: None,
            suite: None,
            left_out: vec![omission("The built-in cases.", "`grantlab run` has them.")],
            notes: Vec::new(),
            store_points: None,
            rerun,
        }
    }
}

/// Something that a full default run would have tried.
pub fn omission(what: &str, how: &str) -> LeftOut {
    LeftOut { what: what.to_owned(), how: how.to_owned(), by_default: false }
}

impl Work {
    pub fn generated(generator: Generator, count: u64) -> Self {
        Self { plan: Box::new(move |number| generator.plan(number)), count, ..Self::default() }
    }
}

impl Session {
    /// Starts the target, runs what `choose` picks for it, and reports.
    pub fn run(&self, seed: u64, choose: impl FnOnce(&Target) -> Work) -> anyhow::Result<ExitCode> {
        // Whatever can fail at the end is tried at the start.
        let baseline = match &self.baseline {
            Some(path) if path.exists() || !self.update_baseline => Baseline::read(path)?,
            _ => Baseline::default(),
        };
        if let Some(out) = &self.out {
            fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
        }
        let Some((mut report, suite)) = with_clients(self.judge(seed, &baseline, choose))?? else {
            eprintln!("grantlab: interrupted (seed {seed})");
            return Ok(ExitCode::from(INTERRUPTED));
        };

        let baseline = match self.baseline.as_ref().filter(|_| self.update_baseline && !report.partial) {
            Some(path) => {
                let updated = baseline.updated(&report, &suite);
                save_baseline(path, &updated).with_context(|| format!("cannot write {}", path.display()))?;
                Baseline::parse(&Document::new(path.display().to_string(), updated))?
            }
            None => baseline,
        };
        baseline.apply(&mut report, self.level, &suite);
        self.save_counterexamples(&mut report)?;
        super::print(&terminal::render(&report));
        if let Some(out) = &self.out {
            report.write_to(out).with_context(|| format!("cannot write the reports to {}", out.display()))?;
        }
        Ok(if report.partial { INTERRUPTED } else { u8::from(!report.passes_gate()) }.into())
    }

    /// None if it is interrupted before the client has started.
    async fn judge(
        &self,
        seed: u64,
        baseline: &Baseline,
        choose: impl FnOnce(&Target) -> Work,
    ) -> anyhow::Result<Option<(Report, Vec<Case>)>> {
        let behaviour = self.behaviour.over(Default::default(), &[])?;
        let underlay = Underlay::new(behaviour.presets, behaviour.keys)?;
        let mut interrupted = pin!(unix::interruption()?);
        let target = tokio::select! {
            target = self.client.start() => target?,
            () = &mut interrupted => return Ok(None),
        };
        let Work { cases, plan, count, time, suite, left_out, notes, store_points, rerun } = choose(&target);
        for Case { id, plan } in &cases {
            let mut names = plan.needs.iter().chain(&plan.works_with);
            names.try_for_each(|name| target.file.check_feature(name)).map_err(|error| anyhow!("in {id}, {error}"))?;
        }
        let suite = match suite {
            Some(suite) => suite,
            None if self.baseline.is_some() => [suite::built_in()?, cases.clone()].concat(),
            None => Vec::new(),
        };
        let Shard { index, count: shards } = self.shard.unwrap_or(Shard { index: 1, count: 1 });
        let (first, stride) = (index - 1, shards as usize);
        let cases: Vec<Case> = cases.into_iter().skip(first as usize).step_by(stride).collect();
        let chosen: HashSet<_> = cases.iter().map(|case| case.id.clone()).collect();
        let numbers = (u64::from(first)..count).step_by(stride);

        let total = time.is_none().then(|| cases.len() as u64 + numbers.size_hint().0 as u64);
        let progress = Progress::new(total, seed);
        let options = Options {
            jobs: self.jobs,
            revision: self.revision,
            underlay,
            plan_time: time,
            shrink_time: self.shrink_seconds.map(|seconds| Duration::from_secs(seconds.into())),
            known: baseline.rules(),
            known_plans: baseline.plans(),
            store_points,
            keep_histories: self.keep_histories,
        };
        let runner = Runner::new(target, options);
        let watch = async {
            tokio::select! { () = interrupted => runner.interrupt(), () = progress.print_lines() => {} }
            std::future::pending().await
        };
        let mut report = tokio::select! {
            report = runner.run(cases, numbers.map(plan), |passed| progress.count(passed)) => report?,
            never = watch => never,
        };

        report.seed = seed;
        report.shard = self.shard;
        report.command = own_command_line();
        report.notes.extend(notes);
        report.left_out.splice(..0, left_out);
        for case in report.cases.iter_mut().filter(|case| !case.timeline.is_empty()) {
            // The basics add their own cases to any command.
            let is_chosen = chosen.contains(&case.id);
            let words =
                if is_chosen { rerun(&case.id) } else { ["run", &case.id, "--exact"].map(str::to_owned).into() };
            case.replay = (case.id != basics::CRASH).then(|| self.with_target(words));
        }
        Ok(Some((report, suite)))
    }

    fn save_counterexamples(&self, report: &mut Report) -> anyhow::Result<()> {
        let out = self.out.as_deref().unwrap_or(FALLBACK_OUT.as_ref());
        for case in &mut report.cases {
            let Some(path) = case.save_plan(out).context("cannot save a counterexample")? else { continue };
            case.replay = Some(self.with_target(vec!["replay".to_owned(), path.display().to_string()]));
        }
        Ok(())
    }

    fn with_target(&self, mut words: Vec<String>) -> String {
        words.extend(self.client.arguments());
        words.extend(self.behaviour.arguments());
        if self.revision != Revision::default() {
            words.extend(["--revision", self.revision.as_str()].map(str::to_owned));
        }
        command_line(words.into_iter())
    }
}

/// Runs a job that starts clients. Every process and file of it is gone on return.
pub fn with_clients<T>(job: impl Future<Output = T>) -> std::io::Result<T> {
    unix::prepare_for_clients();
    Ok(tokio::runtime::Runtime::new()?.block_on(job))
}

/// The same, unless a signal asks the process to stop first.
pub fn until_interrupted<T>(job: impl Future<Output = T>) -> std::io::Result<Option<T>> {
    with_clients(async {
        let interrupted = unix::interruption()?;
        Ok(tokio::select! {
            done = job => Some(done),
            () = interrupted => None,
        })
    })?
}

/// Writes through a link, so that a baseline which several folders share stays one file.
fn save_baseline(path: &Path, text: &str) -> std::io::Result<()> {
    let path = if path.exists() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(std::io::ErrorKind::IsADirectory)?;
    grantlab_reports::save(folder, &name.to_string_lossy(), text)
}

/// How this process was started.
pub fn own_command_line() -> String {
    command_line(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()))
}

pub fn command_line(words: impl Iterator<Item = String>) -> String {
    let words: Vec<String> = ["grantlab".to_owned()].into_iter().chain(words).collect();
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
}

fn shard(text: &str) -> Result<Shard, String> {
    let parsed = text.split_once('/').and_then(|(index, count)| Some((index.parse().ok()?, count.parse().ok()?)));
    match parsed {
        Some((index, count)) if (1..=count).contains(&index) => Ok(Shard { index, count }),
        _ => Err("write K/N, with K from 1 to N".to_owned()),
    }
}

/// An enum's value, spelt as in files.
fn named<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let table = toml::Table::from_iter([("value".to_owned(), text.to_lowercase().into())]);
    let parsed = document::from_table::<std::collections::HashMap<String, T>>(table).map_err(|error| error.0)?;
    Ok(parsed.into_values().next().expect("one key went in"))
}
