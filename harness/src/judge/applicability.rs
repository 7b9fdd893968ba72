//! Whether a plan can be run on a client, and in what form.

use grantlab_reports::{Case, Verdict};

use super::Judge;
use crate::plan::{Plan, Underlay};
use crate::world::Revision;

impl Judge<'_> {
    /// The result of a written case that the client's kind, or its own word, rules out.
    pub fn not_applicable(self, id: &str, plan: &Plan, revision: Revision) -> Option<Case> {
        let reason = Some(self.why_not_applicable(plan, revision)?);
        Some(Case { verdict: Verdict::NotApplicable, reason, ..plan.blank_case(id) })
    }

    /// The same at a vendor, which rules out the cases that contradict it too.
    pub fn not_applicable_on(self, underlay: &Underlay, id: &str, plan: &Plan, revision: Revision) -> Option<Case> {
        let Some(reason) = underlay.contradiction(plan) else {
            return self.not_applicable(id, &underlay.beneath(plan), revision);
        };
        Some(Case { verdict: Verdict::NotApplicable, reason: Some(format!("{reason}.")), ..plan.blank_case(id) })
    }

    /// The plan in the form that suits the client, or the inconclusive case of one that a failed basic blocks.
    pub fn stage(self, id: &str, plan: Plan) -> Result<Plan, Box<Case>> {
        match self.basics.obstacle(id, &plan) {
            None => Ok(self.basics.stage(id, plan, self.target)),
            Some(doubt) => Err(Box::new(Case {
                verdict: Verdict::Inconclusive,
                reason: Some(doubt.reason),
                blocked_by: doubt.cause.map(str::to_owned),
                ..plan.blank_case(id)
            })),
        }
    }

    /// The feature for want of which no generated plan can run.
    pub fn cannot_race(self) -> Option<&'static str> {
        ["refresh", "shared-store"].into_iter().find(|feature| !self.has(feature))
    }

    /// A generated plan without what the client has no way to do, so that it can be saved and replayed as it ran.
    pub fn fit(self, mut plan: Plan) -> Plan {
        for step in plan.steps.iter_mut().filter(|step| !step.actors().is_empty() && !self.has("parallel")) {
            step.options.times = None;
        }
        if !self.has("several-servers") || self.basics.moves_issuer() {
            plan.remove_server();
        }
        (plan.staging.may_miss, plan.staging.is_generated) = (true, true);
        plan.steps.retain(|step| step.action.store_point().is_none() || !self.basics.floods_store());
        plan.steps.retain(|step| step.requirement().is_none_or(|feature| self.has(feature)));
        plan
    }

    fn why_not_applicable(self, plan: &Plan, usual: Revision) -> Option<String> {
        let revision = plan.config(&toml::Table::new()).ok()?.mcp.revision;
        let other = (revision != usual).then_some(revision.as_str());
        if plan.watches_store() && self.basics.keeps_no_file() {
            return Some("the client keeps its tokens in no file of its store or its home.".to_owned());
        }
        if let Some(feature) = plan.requirements().chain(other).find(|feature| !self.has(feature)) {
            return Some(match feature {
                "store-calls" => "the client's store calls cannot be watched.".to_owned(),
                _ => format!("the target lacks `{feature}`."),
            });
        }
        if usual == Revision::V20250326 && plan.uses_names() {
            return Some("the case needs an issuer on another host, which revision 2025-03-26 cannot name.".to_owned());
        }
        if self.has("one-shot") && !(plan.fits_one_run() && plan.rules().all(|rule| !rule.needs_more_than_one_run)) {
            return Some("the case takes more than one run of the client, or a browser.".to_owned());
        }
        let foreign = plan.rules().find(|rule| rule.level_in(revision.as_str()).is_none());
        foreign.map(|rule| format!("{} is no part of revision {}.", rule.id, revision.as_str()))
    }
}
