//! Makes the recordings that the judge asks for.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;
use tokio::sync::OnceCell;

use crate::driver::{self, Pace, Ticket};
use crate::judge::basics::{Basics, Scope};
use crate::judge::{Attempt, Judge, Recorded, Recordings, Ruling, Wanted};
use crate::plan::{Plan, Staging, Underlay};
use crate::target::{Target, TargetError};

/// Tries plans on one client.
pub struct Bench {
    /// The client.
    pub target: Arc<Target>,
    /// What it was seen to manage.
    pub basics: Basics,
    /// What lies under every plan that it carries out.
    pub underlay: Underlay,
    /// Many cases share a control.
    controls: Mutex<HashMap<ControlKey, Arc<OnceCell<Recorded>>>>,
}

type ControlKey = (String, Staging, Attempt);

impl Bench {
    /// A bench that takes the client's basics for granted.
    pub fn new(target: impl Into<Arc<Target>>) -> Self {
        Self {
            target: target.into(),
            basics: Basics::default(),
            underlay: Underlay::default(),
            controls: Mutex::default(),
        }
    }

    /// Tries the client's basics, which later plans are then staged and judged by.
    pub async fn climb(mut self, scope: Scope, pace: &Arc<Pace>) -> Result<Self, TargetError> {
        let climb = |recordings: &mut _| Basics::climb(&self.target.file, scope, recordings);
        self.basics = self.supply(Recordings::default(), pace, climb).await?;
        self.target.learnt.get_or_init(|| self.basics.learnt.clone());
        Ok(self)
    }

    /// The same client, with nothing under its plans.
    pub fn bare(&self) -> Self {
        Self { basics: self.basics.clone(), ..Self::new(self.target.clone()) }
    }

    /// The judge of this client.
    pub fn judge(&self) -> Judge<'_> {
        Judge { target: &self.target.file, basics: &self.basics }
    }

    /// Runs a plan whose turn has come, and whatever else the judge needs for it.
    pub async fn rule_on(&self, plan: &Plan, pace: &Arc<Pace>, ticket: Ticket) -> Result<Ruling, TargetError> {
        self.rule_given(plan, pace, ticket, &[Attempt::First]).await
    }

    /// Waits for the plan's turn, and judges it by one run: a missed deadline is taken to repeat.
    pub async fn attempt(&self, plan: &Plan, pace: &Arc<Pace>) -> Result<Ruling, TargetError> {
        self.rule_given(plan, pace, pace.admit().await, &[Attempt::First, Attempt::Second]).await
    }

    async fn rule_given(
        &self,
        plan: &Plan,
        pace: &Arc<Pace>,
        ticket: Ticket,
        attempts: &[Attempt],
    ) -> Result<Ruling, TargetError> {
        let first = plan.survey();
        let recorded = Recorded::from(driver::drive(&self.underlay.beneath(&first), &self.target, ticket).await?);
        let mut recordings = Recordings::default();
        for &attempt in attempts {
            recordings.add(Wanted { plan: first.clone(), attempt, control: false }, recorded.clone());
        }
        self.supply(recordings, pace, |recordings| self.judge().rule_on(plan, recordings)).await
    }

    async fn supply<T>(
        &self,
        mut recordings: Recordings,
        pace: &Arc<Pace>,
        decide: impl Fn(&mut Recordings) -> Option<T>,
    ) -> Result<T, TargetError> {
        loop {
            if let Some(decision) = decide(&mut recordings) {
                return Ok(decision);
            }
            let wanted = recordings.take_wanted();
            let made = try_join_all(wanted.iter().map(|wanted| self.record(wanted, pace))).await?;
            wanted.into_iter().zip(made).for_each(|(wanted, recorded)| recordings.add(wanted, recorded));
        }
    }

    async fn record(&self, wanted: &Wanted, pace: &Arc<Pace>) -> Result<Recorded, TargetError> {
        let run = || async {
            let ticket = if wanted.attempt == Attempt::Second { pace.admit_alone().await } else { pace.admit().await };
            Ok(Recorded::from(driver::drive(&self.underlay.beneath(&wanted.plan), &self.target, ticket).await?))
        };
        if !wanted.control {
            return run().await;
        }
        let key = (wanted.plan.to_toml(), wanted.plan.staging, wanted.attempt);
        let cell = self.controls.lock().expect("no panic under this lock").entry(key).or_default().clone();
        cell.get_or_try_init(run).await.cloned()
    }
}
