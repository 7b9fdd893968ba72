//! `run`, `fuzz`, `explore` and `replay`: each chooses its plans, and a session does the rest.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use grantlab::plan::explore::Scope;
use grantlab::plan::generate::Generator;
use grantlab::plan::{Plan, preemptions, suite};

use super::selection::Selection;
use super::session::{Session, Work, omission};

/// The seed of a gate, which must give the same verdicts each time.
const FIXED_SEED: u64 = 1;
/// How many plans a run generates, and how many for a target that is slow to start.
const PLANS: u64 = 200;
const PLANS_IF_SLOW: u64 = 20;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    selection: Selection,
    /// Add the cases in this folder.
    #[arg(long, value_name = "DIR")]
    cases: Vec<PathBuf>,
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
    /// The most times that processes are held at a store call in a schedule.
    #[arg(long, value_name = "N", default_value_t = Plan::MAX_OPEN_POINTS, value_parser = RangedU64ValueParser::<usize>::new().range(..=Plan::MAX_OPEN_POINTS as u64))]
    preemptions: usize,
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
        self.selection.check(&cases)?;
        let seed = self.session.seed.unwrap_or(FIXED_SEED);
        let folders = self.cases.iter().flat_map(|folder| ["--cases".to_owned(), folder.display().to_string()]);
        let options: Vec<String> = ["--exact".to_owned()].into_iter().chain(folders).collect();

        self.session.run(seed, |target| {
            let usual = if self.selection.is_abridged(target.file.slow) { PLANS_IF_SLOW } else { PLANS };
            let count = self.plans.unwrap_or(if self.selection.filter.is_empty() { usual } else { 0 });
            let (chosen, mut left_out) = self.selection.choose(&cases, target.file.slow);
            left_out.extend((count == 0).then(|| omission("Generated plans.", "Add --plans 200.")));
            Work {
                cases: chosen,
                suite: Some(cases),
                left_out,
                store_points: self.selection.store_points(target.file.slow),
                rerun: Box::new(move |id| [vec!["run".to_owned(), id.to_owned()], options.clone()].concat()),
                ..Work::generated(Generator { seed, processes: None }, count)
            }
        })
    }
}

impl Fuzz {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // Shards must agree on their plans. A seed of 32 bits survives a JSON reader that knows only floats.
        let unseeded = if self.session.shard.is_some() { FIXED_SEED } else { rand::random::<u32>().into() };
        let seed = self.session.seed.unwrap_or(unseeded);
        let generator = Generator { seed, processes: self.processes };
        self.session.run(seed, |_| {
            let time = self.seconds.map(|seconds| Duration::from_secs(seconds.into()));
            Work { time, ..Work::generated(generator, if time.is_some() { u64::MAX } else { self.plans }) }
        })
    }
}

impl Explore {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let depth = self.depth.unwrap_or(Scope::natural_depth(self.processes, self.faults));
        let scope = Scope { processes: self.processes, faults: self.faults, depth };
        let schedules = scope.schedules().map_err(|message| anyhow!(message))?;
        let at_store = (self.preemptions > 0).then(|| preemptions::scope(self.preemptions));
        self.session.run(self.session.seed.unwrap_or(FIXED_SEED), |_| Work {
            cases: preemptions::sweeps(self.preemptions),
            count: schedules.count(),
            notes: [format!("The scope has {} schedules: {scope}.", schedules.count())]
                .into_iter()
                .chain(at_store)
                .collect(),
            rerun: Box::new(|_| vec!["explore".to_owned()]),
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
