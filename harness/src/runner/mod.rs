//! Schedules many plans on one client at once, and gathers the judge's rulings into a report.

mod bench;
mod counterexamples;
mod shrink;
mod tally;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use grantlab_reports::{self as reports, FORMAT, LeftOut, Report, Verdict};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use bench::Bench;

use crate::driver::Pace;
use crate::judge::basics::Scope;
use crate::judge::{Judge, Ruling};
use crate::plan::suite::{self, Case};
use crate::plan::{Plan, Underlay};
use crate::platform::Watch;
use crate::target::{Target, TargetError};
use crate::world::Revision;
use tally::{INCOMPLETE, Tally};

/// How to run.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most worlds at once.
    pub jobs: usize,
    /// The revision that servers speak and clients are judged by, unless a case names another.
    pub revision: Revision,
    /// The vendor that every plan takes place at.
    pub underlay: Underlay,
    /// For how long generated plans are started, once the basics are known.
    pub plan_time: Option<Duration>,
    /// How long failures among generated plans may be shrunk for, all together. The default depends on the target.
    pub shrink_time: Option<Duration>,
    /// The rules that the client is known to break. Their counterexamples are not worth shrinking.
    pub known: BTreeSet<String>,
    /// The digest of the plan that showed each known failure among generated plans, by that failure's id.
    pub known_plans: BTreeMap<String, String>,
    /// The most store calls that one sweep tries, if there is a limit.
    pub store_points: Option<usize>,
    /// Whether every written case keeps its whole history.
    pub keep_histories: bool,
}

/// Runs plans on one client.
#[derive(Clone)]
pub struct Runner {
    target: Arc<Target>,
    options: Options,
    interrupted: watch::Sender<bool>,
}

/// A staged plan, with its id if it is a written case.
type Job = (Option<String>, Plan);

impl Options {
    /// How many store calls one sweep tries in a default run. Few clients make as many that can conflict.
    pub const STORE_POINTS: usize = 64;
}

impl Default for Options {
    fn default() -> Self {
        Self {
            jobs: 256,
            revision: Revision::default(),
            underlay: Underlay::default(),
            plan_time: None,
            shrink_time: None,
            known: BTreeSet::new(),
            known_plans: BTreeMap::new(),
            store_points: Some(Self::STORE_POINTS),
            keep_histories: false,
        }
    }
}

impl Runner {
    /// A runner for this client.
    pub fn new(target: Target, mut options: Options) -> Self {
        options.jobs = target.file.jobs.map_or(options.jobs, |jobs| options.jobs.min(jobs.get()));
        options.underlay = options.underlay.fitted(|setting| target.file.has(setting));
        Self { target: Arc::new(target), options, interrupted: watch::Sender::default() }
    }

    /// Makes a run end now, with a report of what it has judged so far.
    pub fn interrupt(&self) {
        self.interrupted.send_replace(true);
    }

    /// What a job comes to, unless the run is interrupted first.
    async fn unless_interrupted<T>(
        &self,
        job: impl Future<Output = Result<T, TargetError>>,
    ) -> Result<Option<T>, TargetError> {
        let mut interrupted = self.interrupted.subscribe();
        tokio::select! {
            biased;
            _ = interrupted.wait_for(|interrupted| *interrupted) => Ok(None),
            done = job => done.map(Some),
        }
    }

    /// Runs written cases and generated plans. `progress` hears of each as it ends, and whether it passed.
    pub async fn run(
        &self,
        cases: Vec<Case>,
        plans: impl Iterator<Item = Plan>,
        progress: impl Fn(bool),
    ) -> Result<Report, TargetError> {
        let (began, revision, pace) = (Instant::now(), self.options.revision, Pace::new(self.options.jobs));
        let mut report = self.blank_report();
        let (mut bench, underlay) = (Bench::new(self.target.clone()), &self.options.underlay);
        bench.underlay = underlay.clone();
        report.notes.extend(underlay.note());
        let mut plans = plans.map(|plan| underlay.adapt(plan)).peekable();
        let barred = underlay.bars_refreshing().filter(|_| plans.peek().is_some());
        report.left_out.extend(barred.map(|reason| LeftOut {
            what: format!("Generated plans, since {reason}."),
            how: "Run without it.".to_owned(),
            by_default: false,
        }));
        let lacking = bench.judge().cannot_race().filter(|_| plans.peek().is_some());
        report.left_out.extend(lacking.map(|feature| LeftOut {
            what: format!("Generated plans, since the target lacks `{feature}`."),
            how: format!("They need `{feature}` taken out of its `lacks`."),
            by_default: false,
        }));
        let first_plan = plans.peek().filter(|_| lacking.or(barred).is_none()).cloned();

        let watches = first_plan.is_some() || cases.iter().any(|case| case.plan.watches_store());
        report.left_out.extend(Watch::refusal().filter(|_| watches).map(|refusal| LeftOut {
            what: format!("Every preemption, kill and error at a store call, since {refusal}."),
            how: "They need Linux 5.19 or later, and a container that allows a seccomp listener.".to_owned(),
            by_default: false,
        }));

        let cases = self.applicable(bench.judge(), cases, &mut report);
        let races = first_plan.is_some();
        let by_clock = races && underlay.states_lifetime();
        let mut scope = Scope { revision, at_server: races, by_clock, store: races, ..Scope::default() };
        cases.iter().for_each(|case| scope.include(&case.plan));
        let Some(mut bench) = self.unless_interrupted(bench.climb(scope, &pace)).await? else {
            return Ok(self.conclude(report, Tally::new(&self.options.known_plans), began));
        };
        bench.basics.most_points = self.options.store_points;
        let bench = Arc::new(bench);
        let judge = bench.judge();
        let written = self.stage(judge, with_causes(cases, bench.basics.causes(scope, judge.target))?, &mut report);

        let stage = |plan: Plan| judge.stage(&tally::id_of(INCOMPLETE), judge.fit(plan).under(revision));
        let blocked = first_plan.and_then(|plan| stage(Plan { title: "Generated plans".to_owned(), ..plan }).err());
        report.cases.extend(blocked.map(|case| *case));
        let until = self.options.plan_time.map(|time| Instant::now() + time);
        let due = plans.take_while(|_| races && until.is_none_or(|until| Instant::now() < until));
        let generated = due.map_while(|plan| Some((None, stage(plan).ok()?)));

        let (mut tally, mut is_sampled) = (Tally::new(&self.options.known_plans), false);
        let mut unstaged = Vec::new();
        let all = sweep(&bench, &pace, self.in_order(written, generated), |(id, plan), ruling| {
            progress(matches!(ruling.verdict(), Verdict::Pass | Verdict::NotApplicable));
            is_sampled |= ruling.sweep.as_ref().is_some_and(|extent| extent.left_out > 0);
            tally.cover(&ruling);
            match id {
                Some(id) => {
                    report.cases.push(ruling.case(&id, &plan, self.options.keep_histories));
                    unstaged.extend((ruling.is_unstaged() && !underlay.is_empty()).then_some((Some(id), plan)));
                }
                None => tally.add_plan(plan, &ruling),
            }
        });
        self.unless_interrupted(all).await?;
        self.unless_interrupted(excuse_by_preset(&bench, &pace, unstaged, &mut report)).await?;
        report.left_out.extend(self.options.store_points.filter(|_| is_sampled).map(|most| LeftOut {
            what: format!("In each sweep of the store calls, all but the {most} most telling points."),
            how: "Run with --slow --all.".to_owned(),
            by_default: most >= Options::STORE_POINTS,
        }));
        report.cases.extend(self.counterexamples(&bench, &pace, &mut tally).await?);
        Ok(self.conclude(report, tally, began))
    }

    fn conclude(&self, mut report: Report, tally: Tally, began: Instant) -> Report {
        report.partial = *self.interrupted.borrow();
        report.left_out.extend(report.partial.then(|| LeftOut {
            what: "Whatever had not ended when the run was interrupted.".to_owned(),
            how: "Run it again.".to_owned(),
            by_default: false,
        }));
        report.cases.sort_by(|one, other| one.id.cmp(&other.id));
        tally.fill_in(&mut report);
        report.seconds = began.elapsed().as_secs_f64();
        report
    }

    /// The cases that apply, under the run's revision. The others go into the report.
    fn applicable(&self, judge: Judge, cases: Vec<Case>, report: &mut Report) -> Vec<Case> {
        let revision = self.options.revision;
        let here = |it: Case| Case { plan: self.options.underlay.prevail(it.plan).under(revision), ..it };
        let mut cases: Vec<_> = cases.into_iter().map(here).collect();
        cases.retain(|case| {
            let ruled_out = judge.not_applicable_on(&self.options.underlay, &case.id, &case.plan, revision);
            ruled_out.map(|case| report.cases.push(case)).is_none()
        });
        cases
    }

    /// The cases that can run, given the basics. The others go into the report, with what the basics showed.
    fn stage(&self, judge: Judge, mut cases: Vec<Case>, report: &mut Report) -> Vec<Job> {
        report.notes.extend(judge.basics.notes.iter().cloned());
        report.cases.extend(judge.basics.failures.iter().cloned());
        cases.retain(|case| judge.basics.failures.iter().all(|failure| failure.id != case.id));
        let mut jobs = Vec::new();
        for Case { id, plan } in self.applicable(judge, cases, report) {
            match judge.stage(&id, plan) {
                Ok(plan) => jobs.push((Some(id), plan)),
                Err(blocked) => report.cases.push(*blocked),
            }
        }
        jobs
    }

    /// Whatever waits longest starts first, so that its waiting overlaps with the others' work. Generated plans may have
    /// no end, so only as many are sorted in as there are cases.
    fn in_order(&self, mut first: Vec<Job>, mut plans: impl Iterator<Item = Job>) -> impl Iterator<Item = Job> {
        first.extend(plans.by_ref().take(first.len()));
        // A plan that needs a shared deployment to itself would hold up all that come after it.
        let file = &self.target.file;
        let shares = file.service.as_ref().is_some_and(|service| service.cases.is_some());
        let goes_last = |plan: &Plan| shares && plan.signals_processes();
        first.sort_by_cached_key(|(_, plan)| (goes_last(plan), Reverse(plan.idle_time(file.short_life()))));
        first.into_iter().chain(plans)
    }

    fn blank_report(&self) -> Report {
        let file = &self.target.file;
        let mut report = Report {
            format: FORMAT,
            target: reports::Target { name: file.name.clone(), version: file.version.clone(), note: file.note.clone() },
            harness: env!("CARGO_PKG_VERSION").to_owned(),
            revision: self.options.revision.as_str().to_owned(),
            ..Report::default()
        };
        if crate::platform::is_portable() {
            report.notes.push("Only Linux can tell which process sent a request, so fewer rules can fail.".into());
        }
        report
    }
}

/// Adds the built-in cases with these ids, unless they are there.
fn with_causes(mut cases: Vec<Case>, mut causes: Vec<&str>) -> Result<Vec<Case>, TargetError> {
    causes.retain(|id| cases.iter().all(|case| case.id != *id));
    if !causes.is_empty() {
        cases.extend(suite::built_in()?.into_iter().filter(|case| causes.contains(&case.id.as_str())));
    }
    Ok(cases)
}

/// Tries each plan as soon as there is room for it. A plan is taken from `jobs` only then.
async fn sweep(
    bench: &Arc<Bench>,
    pace: &Arc<Pace>,
    mut jobs: impl Iterator<Item = Job>,
    mut done: impl FnMut(Job, Ruling),
) -> Result<(), TargetError> {
    let mut running = JoinSet::new();
    let mut more = true;
    loop {
        tokio::select! {
            biased;
            Some(ended) = running.join_next() => {
                let (job, ruling) = ended.unwrap_or_else(|error| std::panic::resume_unwind(tokio::task::JoinError::into_panic(error)));
                done(job, ruling?);
            }
            ticket = pace.admit(), if more => match jobs.next() {
                Some(job) => {
                    let (bench, pace) = (bench.clone(), pace.clone());
                    running.spawn(async move {
                        let ruling = bench.rule_on(&job.1, &pace, ticket).await;
                        (job, ruling)
                    });
                }
                None => more = false,
            },
            else => return Ok(()),
        }
    }
}

/// A preset can keep a case's situation from occurring: no reuse where nothing rotates. That it was the preset, and not
/// the client, shows when the case is decided without it.
async fn excuse_by_preset(
    bench: &Bench,
    pace: &Arc<Pace>,
    unstaged: Vec<Job>,
    report: &mut Report,
) -> Result<(), TargetError> {
    sweep(&Arc::new(bench.bare()), pace, unstaged.into_iter(), |(id, _), ruling| {
        let case = report.cases.iter_mut().find(|case| Some(&case.id) == id.as_ref());
        case.into_iter().for_each(|case| ruling.settle_unstaged(case));
    })
    .await
}
