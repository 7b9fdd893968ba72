//! The plans that the judge compares a plan with.

use std::collections::BTreeMap;

use super::{Action, Plan, Step};
use crate::history::Expect;

impl Plan {
    /// The same plan for a client that has what `works-with` names switched on.
    pub fn remedied(&self) -> Self {
        Self { expect: Some(Expect::Works), needs: [&self.needs[..], &self.works_with].concat(), ..self.clone() }
    }

    /// The same plan without its flaws and faults, which a client must manage for an `expect` to say anything about
    /// it. None if it has no flaw or fault.
    pub fn without_flaws(&self) -> Option<Self> {
        use Action::*;
        let innocent = |step: &&Step| match step.action {
            Expire(_) | Restart(_) | Wait(_) => true,
            Logout(_) | Doctor(_) => false,
            _ => !step.actors().is_empty(),
        };
        let steps: Vec<Step> = self.steps.iter().filter(innocent).map(|step| step.action.clone().into()).collect();
        let untouched = steps.len() == self.steps.len() && self.steps.iter().all(|it| it.options.browser.is_none());
        let flawless = untouched && self.vendors.is_empty() && self.world == self.control;
        // What answers a flaw goes with it.
        let has_clients = self.control.get("registration").is_some_and(|it| it.get("clients").is_some());
        let stays = |need: &&String| !self.works_with.contains(need) && (*need != "pre-registered" || has_clients);
        (!flawless).then(|| Self {
            needs: self.needs.iter().filter(stays).cloned().collect(),
            expect: Some(Expect::Works),
            vendors: Vec::new(),
            world: self.control.clone(),
            steps,
            ..self.anonymous()
        })
    }

    /// The same plan with nothing in place of its migrations, and the index of the first of those.
    pub fn without_migration(&self) -> Option<(Self, usize)> {
        let is_migration = |step: &Step| matches!(step.action, Action::Migrate(_));
        let first = self.steps.iter().position(is_migration)?;
        let steps = self.steps.iter().map(|it| if is_migration(it) { Action::Wait(0.0).into() } else { it.clone() });
        Some((Self { steps: steps.collect(), ..self.anonymous() }, first))
    }

    /// The same plan with nothing stopped at a store call.
    pub fn without_store_points(&self) -> Self {
        let steps = self.steps.iter().filter(|step| step.action.store_point().is_none()).cloned().collect();
        Self { steps, ..self.anonymous() }
    }

    /// Without what only tells cases apart, so that they can share a control.
    pub(super) fn anonymous(&self) -> Self {
        let (title, proves, waive, works_with) = (String::new(), Vec::new(), BTreeMap::new(), Vec::new());
        Self { title, proves, waive, works_with, core: false, ..self.clone() }
    }
}
