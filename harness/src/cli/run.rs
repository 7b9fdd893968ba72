//! `run`, `fuzz`, `explore` and `replay`: each chooses its plans, and a session does the rest.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use grantlab::document::did_you_mean;
use grantlab::plan::explore::Scope;
use grantlab::plan::generate::Generator;
use grantlab::plan::suite::{self, Case};

use super::session::{Session, Work};

/// The seed of a gate, which must give the same verdicts each time.
const FIXED_SEED: u64 = 1;
/// How many plans a run generates, and how many for a target that is slow to start.
const PLANS: u64 = 200;
const PLANS_IF_SLOW: u64 = 20;

#[derive(Args)]
pub struct Run {
    /// Run only the cases whose ids start so, and generate nothing.
    filter: Vec<String>,
    /// Add the cases in this folder.
    #[arg(long, value_name = "DIR")]
    cases: Vec<PathBuf>,
    /// Include the cases that wait for more than 8 s.
    #[arg(long)]
    slow: bool,
    /// Run everything, even on a target that is slow to start.
    #[arg(long)]
    all: bool,
    /// How many plans to generate [default: 200; 20 for a slow target; 0 with a filter].
    #[arg(long, value_name = "N")]
    plans: Option<u64>,
    #[command(flatten)]
    session: Session,
}

#[derive(Args)]
pub struct Fuzz {
    /// Start new plans for this long.
    #[arg(long, value_name = "N", conflicts_with = "plans", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    /// How many plans to run.
    #[arg(long, value_name = "N", default_value_t = PLANS, value_parser = clap::value_parser!(u64).range(1..))]
    plans: u64,
    /// How many processes each plan has [default: 2 to 8].
    #[arg(long, value_name = "N", value_parser = processes())]
    processes: Option<usize>,
    #[command(flatten)]
    session: Session,
}

#[derive(Args)]
pub struct Explore {
    /// How many processes meet the expiry.
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = processes())]
    processes: usize,
    /// The most faults in a schedule.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = RangedU64ValueParser::<usize>::new().range(..=8))]
    faults: usize,
    /// The most moves in a schedule [default: processes + faults + 3].
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(..=256))]
    depth: Option<usize>,
    #[command(flatten)]
    session: Session,
}

#[derive(Args)]
pub struct Replay {
    /// The plan.
    file: PathBuf,
    #[command(flatten)]
    session: Session,
}

fn processes() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(2..=64)
}

impl Run {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut cases = suite::built_in()?;
        for folder in &self.cases {
            let own = suite::in_folder(folder)?;
            let ids: std::collections::HashSet<_> = own.iter().map(|case| case.id.clone()).collect();
            cases.retain(|case| !ids.contains(&case.id));
            cases.extend(own);
        }
        let cases = self.select(cases)?;
        let seed = self.session.seed.unwrap_or(FIXED_SEED);
        let folders = self.cases.iter().flat_map(|folder| ["--cases".to_owned(), folder.display().to_string()]);
        let folders: Vec<String> = folders.collect();

        self.session.run(seed, |target| {
            let abridged = target.file.slow && !self.all && self.filter.is_empty();
            let usual = if abridged { PLANS_IF_SLOW } else { PLANS };
            let count = self.plans.unwrap_or(if self.filter.is_empty() { usual } else { 0 });
            let note = "The target is slow to start, so only the core cases ran. Add --all for the rest.";
            Work {
                cases: cases.into_iter().filter(|case| !abridged || case.plan.core).collect(),
                notes: abridged.then(|| note.to_owned()).into_iter().collect(),
                rerun: Box::new(move |id| [vec!["run".to_owned(), id.to_owned()], folders.clone()].concat()),
                ..Work::generated(Generator { seed, processes: None }, count)
            }
        })
    }

    /// A slow case that is named in full runs without `--slow`.
    fn select(&self, mut cases: Vec<Case>) -> anyhow::Result<Vec<Case>> {
        let matches = |case: &Case, filter: &String| case.id.starts_with(filter.as_str());
        let is_due = |case: &Case| self.slow || !case.is_slow() || self.filter.contains(&case.id);
        for filter in &self.filter {
            if !cases.iter().any(|case| matches(case, filter)) {
                bail!(
                    "no case's id starts with `{filter}`{}",
                    did_you_mean(filter, cases.iter().map(|it| it.id.as_str()))
                );
            } else if !cases.iter().any(|case| matches(case, filter) && is_due(case)) {
                bail!("every case whose id starts with `{filter}` is slow; add --slow");
            }
        }
        cases.retain(|case| is_due(case) && (self.filter.is_empty() || self.filter.iter().any(|it| matches(case, it))));
        Ok(cases)
    }
}

impl Fuzz {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // Shards must agree on their plans. A seed of 32 bits survives a JSON reader that knows only floats.
        let unseeded = if self.session.shard.is_some() { FIXED_SEED } else { rand::random::<u32>().into() };
        let seed = self.session.seed.unwrap_or(unseeded);
        let generator = Generator { seed, processes: self.processes };
        self.session.run(seed, |_| {
            let until = self.seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
            Work { until, ..Work::generated(generator, if until.is_some() { u64::MAX } else { self.plans }) }
        })
    }
}

impl Explore {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let depth = self.depth.unwrap_or(Scope::natural_depth(self.processes, self.faults));
        let scope = Scope { processes: self.processes, faults: self.faults, depth };
        let schedules = scope.schedules().map_err(|message| anyhow!(message))?;
        self.session.run(self.session.seed.unwrap_or(FIXED_SEED), |_| Work {
            count: schedules.count(),
            notes: vec![format!("The scope has {} schedules: {scope}.", schedules.count())],
            plan: Box::new(move |number| schedules.plan(number)),
            ..Work::default()
        })
    }
}

impl Replay {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let cases = suite::in_file(&self.file)?;
        let file = self.file.display().to_string();
        let rerun = Box::new(move |_: &str| vec!["replay".to_owned(), file.clone()]);
        self.session.run(self.session.seed.unwrap_or(FIXED_SEED), |_| Work { cases, rerun, ..Work::default() })
    }
}
