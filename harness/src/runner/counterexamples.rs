//! Turns the failures among generated plans into cases: one for each broken rule, shrunk and replayed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use grantlab_reports::{Case, Counterexample};
use tokio::time::Instant;

use super::Runner;
use super::shrink::{reproductions, shrink};
use super::tally::{self, Failure, INCOMPLETE, Tally};
use crate::driver::Pace;
use crate::target::TargetError;

const SHRINK_TIME: Duration = Duration::from_secs(30);
const REPLAYS: usize = 5;
/// What generated plans are there to test. If enough of them ran and one of these never came up, that is no pass.
const GUARANTEES: [&str; 2] = ["fence.no-replay", "fence.grant-survives"];
const ENOUGH_PLANS: u64 = 20;

impl Runner {
    pub(super) async fn counterexamples(&self, tally: &mut Tally) -> Result<Vec<Case>, TargetError> {
        // Where each plan takes ten seconds, the usual time would be spent on the first cut.
        let usual = if self.target().file.slow { Duration::ZERO } else { SHRINK_TIME };
        let time = self.options.shrink_time.unwrap_or(usual);
        let (pace, deadline) = (Pace::new(self.options.jobs), (!time.is_zero()).then(|| Instant::now() + time));
        let failures = std::mem::take(&mut tally.failures).into_iter();
        let mut cases =
            try_join_all(failures.map(|(rule, failure)| self.distil(rule, failure, &pace, deadline))).await?;

        let untested = GUARANTEES.into_iter().filter(|rule| tally.plans >= ENOUGH_PLANS && tally.exercised(rule) == 0);
        cases.extend(untested.map(|rule| Case {
            id: format!("generated/{rule}"),
            title: "Generated plans bring about this rule's situation".to_owned(),
            reason: Some(format!("the situation of {rule} never occurred.")),
            proves: vec![rule.to_owned()],
            ..Case::default()
        }));
        Ok(cases)
    }

    async fn distil(
        &self,
        rule: &str,
        failure: Failure,
        pace: &Arc<Pace>,
        deadline: Option<Instant>,
    ) -> Result<Case, TargetError> {
        let Failure { mut plan, mut trial, count } = failure;
        let (mut replays, mut reproduced) = (0, 0);
        if let Some(deadline) = deadline.filter(|_| rule != INCOMPLETE && !self.options.known.contains(rule)) {
            (plan, trial) = shrink(&self.bench, pace, rule, (plan, trial), deadline).await?;
            (replays, reproduced) = (REPLAYS, reproductions(&self.bench, pace, rule, &plan, REPLAYS).await?);
            plan.title = format!("{}, shrunk", plan.title);
        }
        if rule != INCOMPLETE {
            plan.proves = vec![rule.to_owned()];
            trial.assessment.breaches.retain(|breach| breach.rule == rule);
        }
        let counterexample = Counterexample {
            plan: plan.to_toml(),
            found_in: count,
            steps: plan.steps.len() as u64,
            replays: replays as u64,
            reproduced: reproduced as u64,
        };
        Ok(Case { counterexample: Some(counterexample), ..tally::case_of(&format!("generated/{rule}"), &plan, &trial) })
    }
}
