//! Which written cases a `run` has, and what it must say that it left out.

use anyhow::bail;
use clap::Args;
use grantlab::document::did_you_mean;
use grantlab::plan::suite::Case;
use grantlab::runner::Options;
use grantlab_reports::LeftOut;

/// How many store calls a sweep tries with `--quick`, and for a target that is slow to start.
const QUICK_POINTS: usize = 3;
const POINTS_IF_SLOW: usize = 5;

#[derive(Args)]
pub struct Selection {
    /// Run only the cases whose ids start so, and generate nothing.
    pub filter: Vec<String>,
    /// Take each filter for a whole id.
    #[arg(long, requires = "filter")]
    exact: bool,
    /// Finish sooner: leave out the cases that wait for more than 2 s, and try a sample of the store calls.
    #[arg(long, conflicts_with = "slow")]
    pub quick: bool,
    /// Include the cases that wait for more than 35 s.
    #[arg(long)]
    slow: bool,
    /// Run only the core cases, with a filter too. It is the default for a target that is slow to start.
    #[arg(long, conflicts_with = "all")]
    core: bool,
    /// Run everything, even on a target that is slow to start.
    #[arg(long)]
    all: bool,
}

impl Selection {
    /// Refuses a filter that would run nothing.
    pub fn check(&self, cases: &[Case]) -> anyhow::Result<()> {
        for filter in &self.filter {
            let mut matching = cases.iter().filter(|case| self.matches(case, filter)).peekable();
            let relation = if self.exact { "is" } else { "starts with" };
            if matching.peek().is_none() {
                bail!("no case's id {relation} `{filter}`{}", did_you_mean(filter, cases.iter().map(|it| &*it.id)));
            } else if !matching.any(|case| self.is_due(case) && (case.plan.core || !self.core)) {
                let advice = match (self.core, self.quick) {
                    (true, _) => "is no core case, or waits too long; leave out --core",
                    (_, true) => "waits too long for --quick",
                    _ => "is slow; add --slow",
                };
                bail!("every case whose id {relation} `{filter}` {advice}");
            }
        }
        Ok(())
    }

    /// Whether the run keeps to the core cases.
    pub fn is_abridged(&self, slow_target: bool) -> bool {
        self.core || slow_target && !self.all && self.filter.is_empty()
    }

    /// The most store calls that one sweep tries, if there is a limit.
    pub fn store_points(&self, slow_target: bool) -> Option<usize> {
        match () {
            () if self.quick => Some(QUICK_POINTS),
            () if slow_target && !self.all => Some(POINTS_IF_SLOW),
            () => (!self.slow).then_some(Options::STORE_POINTS),
        }
    }

    /// The cases to run, and the rest by the first reason that applies.
    pub fn choose(&self, all: &[Case], slow_target: bool) -> (Vec<Case>, Vec<LeftOut>) {
        let (mut cases, mut left_out) = (all.to_vec(), Vec::new());
        let mut keep = |test: &dyn Fn(&Case) -> bool, why: &str, how: &str, by_default| {
            let count = cases.extract_if(.., |case| !test(case)).count();
            let what = format!("{count} case{} {why}.", if count == 1 { "" } else { "s" });
            left_out.extend((count > 0).then(|| LeftOut { what, how: how.to_owned(), by_default }));
        };
        let is_wanted = |case: &Case| self.filter.is_empty() || self.filter.iter().any(|it| self.matches(case, it));
        keep(&is_wanted, "outside the filter", "Run without one.", false);
        let over = |seconds| format!("with a wait of more than {seconds} s");
        keep(&|case| !case.is_slow() || self.is_due(case), &over(Case::LONGEST_WAIT), "Add --slow.", true);
        let long_holds = format!("{}, the long holds among them", over(Case::LONGEST_QUICK_WAIT));
        keep(&|case| self.is_due(case), &long_holds, "Run without --quick.", false);
        if self.is_abridged(slow_target) {
            let (why, how) = match self.core {
                true => ("outside the core", "Run without --core."),
                false => ("outside the core, since the target is slow to start", "Add --all."),
            };
            keep(&|case| case.plan.core, why, how, false);
        }
        (cases, left_out)
    }

    fn matches(&self, case: &Case, filter: &str) -> bool {
        if self.exact { case.id == filter } else { case.id.starts_with(filter) }
    }

    /// A case that is named in full runs however long it waits.
    fn is_due(&self, case: &Case) -> bool {
        self.filter.contains(&case.id) || if self.quick { case.is_quick() } else { self.slow || !case.is_slow() }
    }
}
