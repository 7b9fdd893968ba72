//! Turns the failures among generated plans into cases: one for each broken rule, shrunk and replayed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use grantlab_reports::{Case, Counterexample, Verdict};
use tokio::time::Instant;

use super::shrink::{reproductions, shrink};
use super::tally::{self, Failure, Tally};
use super::{Bench, Runner};
use crate::driver::Pace;
use crate::target::TargetError;

const SHRINK_TIME: Duration = Duration::from_secs(30);
const REPLAYS: usize = 5;

impl Runner {
    pub(super) async fn counterexamples(
        &self,
        bench: &Bench,
        pace: &Arc<Pace>,
        tally: &mut Tally,
    ) -> Result<Vec<Case>, TargetError> {
        let mut cases = self.unless_interrupted(fixed(bench, pace, tally)).await?.unwrap_or_default();
        // Where each plan takes ten seconds, the usual time would be spent on the first cut.
        let usual = if self.target.file.slow { Duration::ZERO } else { SHRINK_TIME };
        let time = self.options.shrink_time.unwrap_or(usual);
        let deadline = (!time.is_zero()).then(|| Instant::now() + time);
        let failures = std::mem::take(&mut tally.failures).into_iter();
        cases.extend(try_join_all(failures.map(|(id, it)| self.distil(bench, pace, id, it, deadline))).await?);
        Ok(cases)
    }

    async fn distil(
        &self,
        bench: &Bench,
        pace: &Arc<Pace>,
        id: String,
        failure: Failure,
        deadline: Option<Instant>,
    ) -> Result<Case, TargetError> {
        let Failure { mut plan, mut ruling, count } = failure;
        let rule = ruling.breaches.iter().map(|breach| breach.rule).find(|rule| tally::id_of(rule) == id);
        let (origin, mut replays, mut reproduced) = (Some(plan.digest()), 0, 0);
        if let Some((rule, deadline)) = rule.filter(|rule| !self.options.known.contains(*rule)).zip(deadline) {
            let shrinking = async {
                let (plan, ruling) = shrink(bench, pace, rule, (plan.clone(), ruling.clone()), deadline).await?;
                Ok((reproductions(bench, pace, rule, &plan, REPLAYS).await?, plan, ruling))
            };
            if let Some(shrunk) = self.unless_interrupted(shrinking).await? {
                ((reproduced, plan, ruling), replays) = (shrunk, REPLAYS);
                plan.title = format!("{}, shrunk", plan.title);
            }
        }
        plan.proves.extend(rule.map(str::to_owned));
        let mut case = ruling.case(&id, &plan, false);
        case.findings.retain(|finding| Some(finding.rule.as_str()) == rule);
        let counterexample = Counterexample {
            plan: plan.to_toml(),
            origin,
            found_in: count,
            steps: plan.steps.len() as u64,
            replays: replays as u64,
            reproduced: reproduced as u64,
        };
        Ok(Case { counterexample: Some(counterexample), ..case })
    }
}

/// A passing case for each known failure that no plan showed, not even its own when run again and again.
async fn fixed(bench: &Bench, pace: &Arc<Pace>, tally: &mut Tally) -> Result<Vec<Case>, TargetError> {
    let mut cases = Vec::new();
    for (id, plan) in std::mem::take(&mut tally.cleared) {
        if tally.failures.contains_key(&id) {
            continue;
        }
        let rulings = try_join_all((0..REPLAYS).map(|_| bench.attempt(&plan, pace))).await?;
        match rulings.iter().find(|ruling| tally::filed_under(ruling).any(|it| it == id)) {
            Some(ruling) => tally.add_failure(id, &plan, ruling),
            None => cases.push(Case { id, title: plan.title, verdict: Verdict::Pass, ..Case::default() }),
        }
    }
    Ok(cases)
}
