//! The plans that are one cut simpler than a given one.

use super::{Action, Lifespan, Names, Plan, Step};
use crate::history::Expiry;

impl Plan {
    /// Simpler plans, the simplest first. Each is strictly simpler, so repeating this ends.
    pub fn simplifications(&self) -> Vec<Self> {
        let mut all = Vec::new();
        let count = self.steps.len();
        // The first step is the login that everything else needs.
        let mut length = (count - 1).next_power_of_two() / 2;
        while length > 1 {
            let starts = (1..count).step_by(length);
            all.extend(starts.filter_map(|start| self.without(|index| (start..start + length).contains(&index))));
            length /= 2;
        }
        all.extend((1..count).filter_map(|cut| self.without(|index| index == cut)));

        let mut edit = |change: &dyn Fn(&mut Self)| {
            let mut plan = self.clone();
            change(&mut plan);
            all.push(plan);
        };
        edit(&|plan| plan.world.clear());
        edit(&|plan| plan.processes = Lifespan::Live);
        for (index, step) in self.steps.iter().enumerate() {
            for simpler in step.simplifications() {
                edit(&|plan| plan.steps[index] = simpler.clone());
            }
        }
        all.retain(|plan| plan != self);
        all.sort_by_key(|plan| plan.steps.len());
        // Expiry by the clock makes every further run wait, so it goes before anything else.
        let mut quick = self.clone();
        quick.steps.iter_mut().filter(|step| matches!(step.action, Action::Expire(_))).for_each(|step| {
            step.action = Action::Expire(Expiry::AtServer);
        });
        all.splice(..0, (quick != *self).then_some(quick));
        all.dedup();
        all
    }

    /// None if the cut leaves a burst with no gate to order it: that plan would fail only by luck.
    fn without(&self, cut: impl Fn(usize) -> bool) -> Option<Self> {
        let kept = self.steps.iter().enumerate().filter(|(index, _)| !cut(*index));
        let plan = Self { steps: kept.map(|(_, step)| step.clone()).collect(), ..self.clone() };
        (plan.ungated_bursts() <= self.ungated_bursts()).then_some(plan)
    }

    /// How many steps start several calls while no gate is closed.
    pub fn ungated_bursts(&self) -> usize {
        let mut gated = false;
        let ungated = |step: &&Step| {
            gated = matches!(step.action, Action::Hold(_)) || gated && !matches!(step.action, Action::Release(_));
            step.is_burst() && !gated
        };
        self.steps.iter().filter(ungated).count()
    }
}

impl Step {
    fn simplifications(&self) -> Vec<Self> {
        let with = |action| Self { action, options: self.options.clone() };
        let mut all = vec![self.clone().times(1)];
        match &self.action {
            Action::Expire(Expiry::ByClock) => all.push(with(Action::Expire(Expiry::AtServer))),
            Action::Call(Names::Many(names)) if names.len() > 2 => {
                all.push(with(Action::Call(Names::Many(names[..2].to_vec()))));
            }
            _ => {}
        }
        all
    }
}
