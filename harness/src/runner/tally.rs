//! Adds rulings up, and keeps the best of the generated plans for each way in which they went wrong.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use grantlab_reports::{GENERATED, Report, Situation, Verdict};

use crate::judge::{Excuse, Ruling};
use crate::plan::Plan;
use crate::rules::{catalog, situations};

/// What a generated plan is filed under if it is inconclusive.
pub const INCOMPLETE: &str = "incomplete";
/// What one is filed under if it passed, but missed a deadline in its first run.
const FLAKY: &str = "flaky";

/// The counts of a run.
#[derive(Default)]
pub struct Tally {
    plans: u64,
    exercised: HashMap<&'static str, u64>,
    situations: HashMap<&'static str, u64>,
    excuses: BTreeMap<Excuse, u64>,
    longest_hold: Option<Duration>,
    /// The generated plans that went wrong, by the id of their case.
    pub failures: BTreeMap<String, Failure>,
    /// The digest of the plan that showed each known failure, by its id.
    known_plans: BTreeMap<String, String>,
    /// The known failures whose own plans have run without showing them.
    pub cleared: BTreeMap<String, Plan>,
}

pub struct Failure {
    pub plan: Plan,
    pub ruling: Ruling,
    pub count: u64,
}

impl Tally {
    pub fn new(known_plans: &BTreeMap<String, String>) -> Self {
        Self { known_plans: known_plans.clone(), ..Self::default() }
    }

    /// Counts what a ruling covered.
    pub fn cover(&mut self, ruling: &Ruling) {
        ruling.exercised.iter().for_each(|rule| *self.exercised.entry(rule).or_default() += 1);
        ruling.situations.iter().for_each(|name| *self.situations.entry(name).or_default() += 1);
        ruling.excuses.iter().for_each(|excuse| *self.excuses.entry(*excuse).or_default() += 1);
        self.longest_hold = self.longest_hold.max(ruling.hold_survived());
    }

    /// Counts a generated plan.
    pub fn add_plan(&mut self, plan: Plan, ruling: &Ruling) {
        self.plans += 1;
        filed_under(ruling).for_each(|id| self.add_failure(id, &plan, ruling));
        if !self.known_plans.is_empty() && ruling.verdict() != Verdict::Inconclusive {
            let digest = plan.digest();
            let own = self.known_plans.iter().filter(|(_, known)| **known == digest);
            self.cleared.extend(own.map(|(id, _)| (id.clone(), plan.clone())));
        }
    }

    pub fn add_failure(&mut self, id: String, plan: &Plan, ruling: &Ruling) {
        let new = |count| Failure { plan: plan.clone(), ruling: ruling.clone(), count };
        let failure = self.failures.entry(id).or_insert_with(|| new(0));
        failure.count += 1;
        if rank(plan) < rank(&failure.plan) {
            *failure = new(failure.count);
        }
    }

    pub fn fill_in(&self, report: &mut Report) {
        let exercised = |rule: &str| self.exercised.get(rule).copied().unwrap_or(0);
        let occurred = |name| self.situations.get(name).copied().unwrap_or(0);
        let counted = |name: &str, count| Situation { name: name.to_owned(), count };
        report.plans = self.plans;
        report.rules = catalog::all().filter_map(|rule| rule.entry(&report.revision, exercised(&rule.id))).collect();
        report.coverage = situations::names().map(|name| counted(name, occurred(name))).collect();
        report.excuses = self.excuses.iter().map(|(excuse, count)| counted(excuse.name(), *count)).collect();
        report.longest_hold = self.longest_hold.map(|hold| hold.as_secs_f64());
    }
}

/// The id of the case that gathers the generated plans which break this rule.
pub fn id_of(rule: &str) -> String {
    format!("{GENERATED}{rule}")
}

/// The ids of the cases that a generated plan counts towards.
pub fn filed_under(ruling: &Ruling) -> impl Iterator<Item = String> {
    let other = match ruling.verdict() {
        Verdict::Inconclusive => Some(INCOMPLETE),
        Verdict::Pass if ruling.flaky.is_some() => Some(FLAKY),
        _ => None,
    };
    ruling.breaches.iter().map(|breach| breach.rule).chain(other).map(id_of)
}

/// A plan that fails by its gates is a better story than one that fails by luck; then, the shorter the better.
fn rank(plan: &Plan) -> (usize, usize, String) {
    (plan.ungated_bursts().count(), plan.steps.len(), plan.title.clone())
}
