//! Runs many plans on one client at once, and turns what came of them into a report.

pub mod baseline;
mod counterexamples;
mod shrink;
mod tally;
mod trial;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use grantlab_reports::{self as reports, FORMAT, Report, Verdict};
use tokio::task::JoinSet;

pub use trial::{Bench, Doubt, Trial};

use crate::driver::Pace;
use crate::plan::Plan;
use crate::plan::suite::Case;
use crate::rules::{Run, catalog};
use crate::target::{Target, TargetError};
use crate::world::Revision;
use tally::Tally;

/// How to run.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most worlds at once.
    pub jobs: usize,
    /// The revision that servers speak and clients are judged by, unless a case names another.
    pub revision: Revision,
    /// How long failures among generated plans may be shrunk for, all together. The default depends on the target.
    pub shrink_time: Option<Duration>,
    /// The rules that the client is known to break. Their counterexamples are not worth shrinking.
    pub known: BTreeSet<String>,
}

/// Runs plans on one client.
#[derive(Clone)]
pub struct Runner {
    bench: Arc<Bench>,
    options: Options,
}

impl Default for Options {
    fn default() -> Self {
        Self { jobs: 256, revision: Revision::default(), shrink_time: None, known: BTreeSet::new() }
    }
}

impl Runner {
    /// The id under which a client that cannot even log in is reported.
    pub const PLAIN_LOGIN: &str = "transport/plain-login";

    /// A runner for this client.
    pub fn new(target: Target, mut options: Options) -> Self {
        options.jobs = target.file.jobs.map_or(options.jobs, |jobs| options.jobs.min(jobs.get()));
        Self { bench: Arc::new(Bench::new(target)), options }
    }

    /// The client.
    pub fn target(&self) -> &Target {
        &self.bench.target
    }

    /// Runs written cases and generated plans. `progress` hears of each as it ends, and whether it passed.
    pub async fn run(
        &self,
        cases: Vec<Case>,
        plans: impl Iterator<Item = Plan>,
        progress: impl Fn(bool),
    ) -> Result<Report, TargetError> {
        let began = Instant::now();
        let mut report = self.blank_report();
        let mut tally = Tally::default();
        let mut cases: Vec<Case> = cases.into_iter().map(|case| Case { plan: self.adapt(case.plan), ..case }).collect();
        let named = cases.iter().any(|case| case.plan.uses_names());
        let unproxied = if named { self.why_no_names().await? } else { None };
        cases.retain(|case| {
            let reason = self.why_not_applicable(&case.plan);
            let reason = reason.or_else(|| unproxied.clone().filter(|_| case.plan.uses_names()));
            let applies = reason.is_none();
            report.cases.extend(reason.map(|reason| untried(case, Verdict::NotApplicable, reason)));
            applies
        });

        if let Some(failure) = self.plain_login_failure().await? {
            let reason = format!("not run, since the client fails {}.", Self::PLAIN_LOGIN);
            let others = cases.iter().filter(|case| case.id != failure.id);
            report.cases.extend(others.map(|case| untried(case, Verdict::Inconclusive, reason.clone())));
            report.cases.push(failure);
        } else {
            let races = ["refresh", "shared-store"].iter().all(|feature| self.target().file.has(feature));
            let plans = plans.take_while(|_| races).map(|plan| (None, self.adapt(self.target_only(plan))));
            report.cases.extend(self.run_all(self.in_order(cases, plans), &mut tally, progress).await?);
            report.cases.extend(self.counterexamples(&mut tally).await?);
        }
        report.cases.sort_by(|one, other| one.id.cmp(&other.id));
        report.plans = tally.plans;
        report.rules = tally.rules(&report.revision);
        report.coverage = tally.coverage();
        report.seconds = began.elapsed().as_secs_f64();
        Ok(report)
    }

    /// Whatever waits longest starts first, so that its waiting overlaps with the others' work. Generated plans may have
    /// no end, so only as many are sorted in as there are cases.
    fn in_order(
        &self,
        cases: Vec<Case>,
        mut plans: impl Iterator<Item = (Option<String>, Plan)>,
    ) -> impl Iterator<Item = (Option<String>, Plan)> {
        let mut first: Vec<_> = cases.into_iter().map(|case| (Some(case.id), case.plan)).collect();
        first.extend(plans.by_ref().take(first.len()));
        first.sort_by_cached_key(|(_, plan)| Reverse(plan.idle_time(self.target().short_life())));
        first.into_iter().chain(plans)
    }

    /// Runs written plans, which have ids, and generated ones. Returns the cases of the written.
    async fn run_all(
        &self,
        work: impl Iterator<Item = (Option<String>, Plan)>,
        tally: &mut Tally,
        progress: impl Fn(bool),
    ) -> Result<Vec<reports::Case>, TargetError> {
        let (mut settled, mut timed) = (Vec::new(), Vec::new());
        let pace = Pace::new(self.options.jobs);
        self.sweep(work, &pace, |id, plan, trial| {
            progress(trial.verdict() == Verdict::Pass);
            match id {
                Some(id) if trial.is_timed() => timed.push((Second::Case(id, Box::new(trial)), plan)),
                Some(id) => {
                    tally.cover(&trial);
                    settled.push(tally::case_of(&id, &plan, &trial));
                }
                None => tally.add_plan(&plan, &trial),
            }
        })
        .await?;

        for (rule, (count, plans)) in std::mem::take(&mut tally.suspects) {
            // Each plan that is run again stands for its share of those that are not.
            let share = |index: usize| (count + index as u64) / plans.len() as u64;
            timed
                .extend(plans.iter().enumerate().map(|(index, plan)| (Second::Plan(rule, share(index)), plan.clone())));
        }
        self.sweep(timed.into_iter(), &Pace::one_at_a_time(self.options.jobs), |second, plan, trial| match second {
            Second::Case(id, first) => {
                let trial = first.confirmed_by(trial);
                tally.cover(&trial);
                settled.push(tally::case_of(&id, &plan, &trial));
            }
            Second::Plan(rule, count) if tally::charges(&trial).iter().any(|(charged, _)| *charged == rule) => {
                tally.add_failure(rule, &plan, &trial, count);
            }
            Second::Plan(..) => {}
        })
        .await?;
        Ok(settled)
    }

    /// Tries each plan as soon as there is room for it. A plan is taken from `work` only then.
    async fn sweep<K: Send + 'static>(
        &self,
        mut work: impl Iterator<Item = (K, Plan)>,
        pace: &Arc<Pace>,
        mut done: impl FnMut(K, Plan, Trial),
    ) -> Result<(), TargetError> {
        let mut running = JoinSet::new();
        let mut more = true;
        loop {
            tokio::select! {
                biased;
                Some(ended) = running.join_next() => {
                    let (key, plan, trial) = ended.unwrap_or_else(|error| std::panic::resume_unwind(tokio::task::JoinError::into_panic(error)));
                    done(key, plan, trial?);
                }
                ticket = pace.admit(), if more => match work.next() {
                    Some((key, plan)) => {
                        let (bench, pace) = (self.bench.clone(), pace.clone());
                        running.spawn(async move {
                            let trial = bench.attempt_now(&plan, &pace, ticket).await;
                            (key, plan, trial)
                        });
                    }
                    None => more = false,
                },
                else => return Ok(()),
            }
        }
    }

    /// If the client cannot log in and call in the default world, nothing else can be held against it. Every rule is
    /// then asked why.
    async fn plain_login_failure(&self) -> Result<Option<reports::Case>, TargetError> {
        let plan = self.adapt(Plan::plain_login());
        let mut trial = self.bench.attempt(&plan, &Pace::one_at_a_time(1)).await?;
        if trial.doubt.is_none() {
            return Ok(None);
        }
        trial.assessment = Run::of(&trial.recording).assess(|_| true);
        let reason = trial.doubt.as_ref().map(|doubt| doubt.reason.clone());
        Ok(Some(reports::Case { reason, ..tally::case_of(Self::PLAIN_LOGIN, &plan, &trial) }))
    }

    /// A client that ignores the proxy would take a real name to the real host.
    async fn why_no_names(&self) -> Result<Option<String>, TargetError> {
        let trial = self.bench.attempt(&self.adapt(Plan::login_through_proxy()), &Pace::one_at_a_time(1)).await?;
        Ok(trial.doubt.map(|doubt| format!("the target does not work through the proxy and its CA: {}", doubt.reason)))
    }

    fn adapt(&self, mut plan: Plan) -> Plan {
        if self.options.revision != Revision::default() {
            plan.revision.get_or_insert_with(|| self.options.revision.as_str().to_owned());
        }
        if !plan.proves.iter().any(|rule| rule == "refresh.on-401") {
            plan.expiry = plan.expiry.or(self.target().file.expiry);
        }
        plan
    }

    /// A generated plan without the steps that the client has no way to take.
    fn target_only(&self, mut plan: Plan) -> Plan {
        plan.steps.retain(|step| step.is_burst() || step.requirement().is_none_or(|it| self.target().file.has(it)));
        plan
    }

    fn why_not_applicable(&self, plan: &Plan) -> Option<String> {
        let file = &self.target().file;
        let revision = plan.config(&toml::Table::new()).ok()?.mcp.revision;
        let other = (revision != self.options.revision).then_some(revision.as_str());
        if let Some(feature) = plan.requirements().chain(other).find(|feature| !file.has(feature)) {
            return Some(format!("the target does not declare `{feature}`."));
        }
        if self.options.revision == Revision::V20250326 && plan.uses_names() {
            return Some("the case needs an issuer on another host, which revision 2025-03-26 cannot name.".to_owned());
        }
        if file.has("one-shot") && !plan.fits_one_run() {
            return Some("the case takes more than one run of the client, or a browser.".to_owned());
        }
        let foreign =
            plan.proves.iter().find(|id| catalog::find(id).is_ok_and(|it| it.level_in(revision.as_str()).is_none()));
        foreign.map(|rule| format!("{rule} is no part of revision {}.", revision.as_str()))
    }

    fn blank_report(&self) -> Report {
        let file = &self.target().file;
        let mut report = Report {
            format: FORMAT,
            target: reports::Target { name: file.name.clone(), version: file.version.clone(), note: file.note.clone() },
            harness: env!("CARGO_PKG_VERSION").to_owned(),
            revision: self.options.revision.as_str().to_owned(),
            ..Report::default()
        };
        if !crate::platform::ATTRIBUTES_CONNECTIONS {
            report
                .notes
                .push("This platform cannot tell which process sent a request, so fewer rules can fail.".into());
        }
        report
    }
}

/// Why a plan is run a second time.
enum Second {
    /// A written case, with its first trial.
    Case(String, Box<Trial>),
    /// A generated plan that was charged with this rule, and how many plans it stands for.
    Plan(&'static str, u64),
}

fn untried(case: &Case, verdict: Verdict, reason: String) -> reports::Case {
    let (id, title, proves) = (case.id.clone(), case.plan.title.clone(), case.plan.proves.clone());
    reports::Case { id, title, proves, verdict, reason: Some(reason), ..reports::Case::default() }
}
