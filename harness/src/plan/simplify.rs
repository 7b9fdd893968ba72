//! The plans that are one edit simpler than a given one: shorter, plainer, or less left to chance.

use super::generate::hold;
use super::{Action, Lifespan, Names, Plan, Step};
use crate::history::Expiry;
use crate::net::{Point, Subject};

impl Plan {
    /// Simpler plans, the most wanted first. Each is strictly simpler, so repeating this ends.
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
        edit(&|plan| plan.servers.clear());
        edit(&|plan| plan.world.clear());
        edit(&|plan| plan.processes = Lifespan::Live);
        for (index, step) in self.steps.iter().enumerate() {
            for simpler in step.simplifications() {
                edit(&|plan| plan.steps[index] = simpler.clone());
            }
        }
        all.retain(|plan| plan != self);
        all.sort_by_key(|plan| plan.steps.len());
        // A cut of a plan that fails by luck is judged by luck too, so gates come before cuts.
        all.splice(..0, self.ungated_bursts().map(|index| self.with_gate_around(index)));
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
        (plan.ungated_bursts().count() <= self.ungated_bursts().count()).then_some(plan)
    }

    fn with_gate_around(&self, index: usize) -> Self {
        let mut plan = self.clone();
        plan.steps.insert(index + 1, Action::Release(Subject::Refresh).into());
        plan.steps.insert(index, hold(Subject::Refresh, Point::AfterCommit));
        plan
    }

    /// The index of each step that starts several calls while refreshes pass freely. Chance then decides whether one
    /// call saves before another reads; at any later gate, that is already settled.
    pub fn ungated_bursts(&self) -> impl Iterator<Item = usize> {
        let mut gated = false;
        self.steps.iter().enumerate().filter_map(move |(index, step)| {
            match step.action {
                Action::Hold(subject) if subject.covers(Subject::Refresh) => gated = true,
                Action::Release(subject) if subject.covers(Subject::Refresh) => gated = false,
                _ => {}
            }
            (step.is_burst() && !gated).then_some(index)
        })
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
