//! Cuts a failing plan down to the smallest that still breaks the same rule.

use std::sync::Arc;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::Bench;
use crate::driver::Pace;
use crate::judge::Ruling;
use crate::plan::Plan;
use crate::target::TargetError;

/// How many cuts are tried side by side.
const WIDTH: usize = 12;
/// A cut is kept only if it fails this often in a row, so that shrinking does not trade a sure failure for a lucky one.
const SURE: usize = 3;

/// Shrinks until no single cut keeps the failure, or until the deadline.
pub async fn shrink(
    bench: &Bench,
    pace: &Arc<Pace>,
    rule: &str,
    mut best: (Plan, Ruling),
    deadline: Instant,
) -> Result<(Plan, Ruling), TargetError> {
    let keeps_failure = |plan: Plan| async move {
        let ruling = bench.attempt(&plan, pace).await?;
        let sure = ruling.breaks(rule) && reproductions(bench, pace, rule, &plan, SURE - 1).await? == SURE - 1;
        Ok::<_, TargetError>(sure.then_some((plan, ruling)))
    };
    loop {
        // In order, so that the result does not depend on which run ends first.
        let cuts = stream::iter(best.0.simplifications()).map(keeps_failure).buffered(WIDTH);
        let mut kept = Box::pin(cuts.try_filter_map(async |kept| Ok(kept)));
        match timeout_at(deadline, kept.try_next()).await.unwrap_or(Ok(None))? {
            Some(simpler) => best = simpler,
            None => return Ok(best),
        }
    }
}

/// In how many of `runs` runs the plan breaks the rule.
pub async fn reproductions(
    bench: &Bench,
    pace: &Arc<Pace>,
    rule: &str,
    plan: &Plan,
    runs: usize,
) -> Result<usize, TargetError> {
    let rulings = try_join_all((0..runs).map(|_| bench.attempt(plan, pace))).await?;
    Ok(rulings.iter().filter(|ruling| ruling.breaks(rule)).count())
}
