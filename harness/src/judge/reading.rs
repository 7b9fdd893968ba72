//! What one recording shows: the rules that were broken, and whether the client earned a pass.

use super::expectation::{self, Shortfall};
use super::obligation::Obligations;
use super::outage::Cause;
use super::{Doubt, Judge, Recorded, Recordings, Ruling, outage, store};
use crate::history::{Endpoint, Expect, Operation, Outcome, Task};
use crate::plan::Plan;
use crate::rules::catalog::{self, Evidence};
use crate::rules::{self, Assessment, Breach, Run, situations};

/// One recording of a plan, while it is being judged.
struct Reading<'a> {
    judge: Judge<'a>,
    plan: &'a Plan,
    recording: &'a Recorded,
    run: &'a Run<'a>,
    obligations: &'a Obligations<'a>,
    /// The rules that were broken, and those whose situations occurred.
    assessment: Assessment,
}

impl Judge<'_> {
    pub(super) fn read(self, plan: &Plan, recording: Recorded, recordings: &mut Recordings) -> Option<Ruling> {
        match plan.servers.is_empty() {
            true => self.read_one(plan, recording, recordings),
            false => self.read_several(plan, recording, recordings),
        }
    }

    /// Reads what happened at one MCP server. Where the plan has several, their evidence is added up afterwards.
    pub(super) fn read_one(self, plan: &Plan, recording: Recorded, recordings: &mut Recordings) -> Option<Ruling> {
        let run = Run::of(&recording);
        let obligations = Obligations::of(&run);
        let assessment = run.assess(|rule| plan.proves(rule));
        let mut reading =
            Reading { judge: self, plan, recording: &recording, run: &run, obligations: &obligations, assessment };

        reading.assessment.breaches.retain(|it| plan.proves(it.rule) || !self.basics.has_habit(it.rule));
        let doubt = reading.judge_outcomes(recordings)?;
        reading.assessment.breaches.retain(|breach| !plan.waive.contains_key(breach.rule));
        let doubt = match doubt {
            None if reading.assessment.breaches.is_empty() && plan.servers.is_empty() => {
                reading.lack_of_evidence(recordings)?
            }
            doubt => doubt,
        };
        let exercised = reading.assessment.exercised.iter().copied().filter(|rule| reading.has_evidence(rule));
        Some(Ruling {
            exercised: exercised.collect(),
            breaches: reading.assessment.breaches,
            situations: situations::occurred(&run),
            excuses: obligations.excuses(),
            longest_hold: situations::longest_hold(&run),
            doubt,
            remark: None,
            flaky: None,
            sweep: None,
            recording: recording.clone(),
        })
    }
}

/// The outer `Option` of these methods is the judge's "not yet".
impl Reading<'_> {
    /// Blames the operations that did not end as they should. Returns a doubt where no rule can be blamed.
    fn judge_outcomes(&mut self, recordings: &mut Recordings) -> Option<Option<Doubt>> {
        let (plan, history) = (self.plan, self.run.history);
        if history.flooder().is_some() {
            return Some(Some(Doubt::of_flood()));
        }
        let layout = &self.judge.basics.learnt.layout;
        let mut outages =
            if plan.expect.is_none() { outage::breaches(self.run, self.obligations, plan, layout) } else { Vec::new() };
        if let Some((outage, cause)) = outages.first().zip(self.judge.basics.handicap(plan)) {
            let reason = format!("the client fails {cause}, which may be why {}", outage.message);
            return Some(Some(Doubt { timed: outage.timed, cause: Some(cause), ..Doubt::firm(reason) }));
        }
        if outages.len() > 1
            && outages[0].rule == Cause::HalfSaved.rule_and_circumstance().0
            && self.loses_undisturbed(recordings)?
        {
            outages.remove(0);
        }
        outages.into_iter().for_each(|breach| self.assessment.add(breach));

        let refusal = self.judge.refusal(plan, self.recording);
        let shortfall = self.unmet(plan, self.recording).or_else(|| refusal.clone().filter(|it| !self.is_orderly(it)));
        let is_explained = self.assessment.breaches.iter().any(|breach| breach.text().fatal);
        let shortfall = shortfall.filter(|shortfall| !(is_explained && shortfall.failed));

        // A client that cannot work at all fails and refuses everything.
        let had_to_refuse = plan.expectations().any(|expect| matches!(expect, Expect::Refuses | Expect::NeedsLogin));
        let would_pass = self.assessment.breaches.is_empty() && (had_to_refuse || refusal.is_some());
        if shortfall.as_ref().map_or(would_pass, |shortfall| shortfall.failed)
            && let Some(control) = plan.without_flaws()
        {
            let recorded = recordings.of_control(&control, |it| self.unmet(&control, it).is_some_and(|it| it.timed))?;
            if let Some(failure) = self.unmet(&control, &recorded) {
                let reason = format!("even without the flaw, {}", failure.message());
                return Some(Some(Doubt { cause: self.judge.basics.handicap(plan), ..Doubt::firm(reason) }));
            }
        }
        let unblamed = shortfall.and_then(|shortfall| self.blame(shortfall));
        let trouble = unblamed.or_else(|| expectation::trouble(history, plan.expect));
        Some(trouble.map(|trouble| Doubt { timed: trouble.timed, ..Doubt::firm(trouble.message()) }))
    }

    /// Whether a generated plan loses its login without its store points too. A sweep has run undisturbed already.
    fn loses_undisturbed(&self, recordings: &mut Recordings) -> Option<bool> {
        if !self.plan.staging.is_generated {
            return Some(false);
        }
        let control = recordings.of_control(&self.plan.without_store_points(), |it| it.history.has_hang())?;
        Some(Obligations::of(&Run::of(&control)).owed().any(|(call, _)| call.asked_for_login()))
    }

    fn unmet(&self, plan: &Plan, recording: &Recorded) -> Option<Shortfall> {
        expectation::unmet(&recording.history, plan.expect, self.judge.has("needs-login"))
    }

    /// A crash, a hang or a false success is no way to refuse.
    fn is_orderly(&self, refusal: &Shortfall) -> bool {
        let outcome = self.run.history.operations[refusal.operation].outcome();
        !matches!(outcome, Some(Outcome::Crashed(_) | Outcome::Hung(_) | Outcome::Unproven))
    }

    /// A failed call is blamed on the fault that it followed. Else, blame goes to a rule that the case proves, whose
    /// situation occurred and which that outcome can break. Returns the shortfall if there is none.
    fn blame(&mut self, shortfall: Shortfall) -> Option<Shortfall> {
        let operation = &self.run.history.operations[shortfall.operation];
        let layout = &self.judge.basics.learnt.layout;
        let lost = shortfall.failed && operation.task == Task::Call;
        let since = self.obligations.owed_since(operation).filter(|_| lost);
        let fault = since.and_then(|since| outage::cause(self.run, operation, since, layout));
        let at_store = || {
            store::cause(self.run.history, operation, layout).filter(|_| shortfall.failed && operation.task.is_login())
        };
        let fault = fault.or_else(|| Some(at_store()?.0.rule_and_circumstance().0));
        let occurred = |id: &str| self.assessment.exercised.contains(id) || !rules::has_check(id);
        let proved = self.plan.rules().find(|rule| occurred(&rule.id) && (rule.liveness || !shortfall.failed));
        let rule = fault.or(proved.map(|rule| rule.id.as_str())).or(since.map(|_| outage::GRANT_SURVIVES));
        // The control worked, so it was the case's world that stopped it short of the rule's situation.
        let unreached = self.plan.rules().find(|rule| shortfall.failed && rule.liveness && rule.evidence.is_none());
        let Some(rule) = rule.or(unreached.map(|rule| rule.id.as_str())) else { return Some(shortfall) };
        let message = shortfall.message();
        self.assessment.add(Breach { rule, message, witnesses: shortfall.witnesses, timed: shortfall.timed });
        None
    }

    /// The first rule that the case proves, and for which the client showed nothing.
    fn lack_of_evidence(&mut self, recordings: &mut Recordings) -> Option<Option<Doubt>> {
        if let Some(doubt) = Doubt::of_missed_point(self.plan, self.run.history) {
            return Some(Some(doubt));
        }
        for rule in self.plan.rules() {
            let id = rule.id.as_str();
            self.assessment.exercised.extend((!rules::has_check(id)).then_some(id));
            let unstaged = !self.assessment.exercised.contains(id);
            let lack = match rule.evidence {
                _ if unstaged && situations::kill_missed(self.run) => Some("the refresh's sender outlived the kill"),
                _ if unstaged => Some("its situation never occurred"),
                Some(Evidence::WouldRefresh) if !self.refreshes_without_migration(recordings)? => {
                    self.assessment.exercised.remove(id);
                    Some("the client sends no refresh even without the migration")
                }
                _ => (!self.has_evidence(id)).then_some("no call worked afterwards"),
            };
            if let Some(lack) = lack {
                return Some(Some(Doubt { unstaged, ..Doubt::firm(format!("{id} was not tested, since {lack}.")) }));
            }
        }
        Some(None)
    }

    fn refreshes_without_migration(&self, recordings: &mut Recordings) -> Option<bool> {
        let Some((control, step)) = self.plan.without_migration() else { return Some(false) };
        let refreshes = |recorded: &Recorded| {
            let (history, mut refreshes) = (&recorded.history, recorded.history.requests_to(Endpoint::Refresh));
            history.steps.get(step).is_some_and(|moved| refreshes.any(|refresh| refresh.arrived > *moved))
        };
        Some(refreshes(&recordings.of_control(&control, |it| it.history.has_hang() && !refreshes(it))?))
    }

    /// Whether the client did what a pass of this rule takes, given that its situation occurred.
    fn has_evidence(&self, rule: &str) -> bool {
        let history = self.run.history;
        let shown = match catalog::find(rule).ok().and_then(|rule| rule.evidence) {
            None | Some(Evidence::WorksOrRefuses) => true,
            Some(Evidence::OwedCall) => self.obligations.was_met_after_refresh(self.run),
            Some(Evidence::Recovery) => history.operations.last().is_some_and(Operation::worked),
            // A case that proves it has a control. Any other plan must show by itself that the client refreshes.
            Some(Evidence::WouldRefresh) => {
                self.plan.proves(rule) || history.requests_to(Endpoint::Refresh).next().is_some()
            }
        };
        shown || self.assessment.breaches.iter().any(|breach| breach.rule == rule)
    }
}
