//! What the ladder's results mean for each plan: the form that it runs in, or why it cannot run.

use super::refreshing::{BY_CLOCK, Layout, ON_401, Refreshing};
use super::{Basics, PLAIN_LOGIN, Scope};
use crate::history::Expiry;
use crate::judge::Doubt;
use crate::plan::{Plan, Staging};
use crate::target::TargetFile;

impl Basics {
    /// The cases that report the rungs which failed. A run of this scope includes them, whatever its filter.
    pub fn causes(&self, scope: Scope, target: &TargetFile) -> Vec<&'static str> {
        let Some(refreshing) = self.refreshing else { return Vec::new() };
        // A target that names the one way that works has no use for the other.
        let is_used = |expiry, planned| target.expiry.map_or(planned, |declared| declared == expiry);
        let kinds = [(Expiry::AtServer, scope.at_server), (Expiry::ByClock, scope.by_clock)];
        let failed = kinds.into_iter().filter(|(expiry, planned)| {
            is_used(*expiry, *planned) && (!refreshing.refreshes_on(*expiry) || refreshing.layout != Layout::Usual)
        });
        failed.map(|(expiry, _)| case_of(expiry)).collect()
    }

    /// Why a plan is not worth running.
    pub(in crate::judge) fn obstacle(&self, id: &str, plan: &Plan) -> Option<Doubt> {
        let blocked =
            |cause| Doubt { cause: Some(cause), ..Doubt::firm(format!("not run, since the client fails {cause}.")) };
        if self.cannot_log_in {
            return Some(blocked(PLAIN_LOGIN));
        }
        if self.floods_store() && plan.requirements().any(|feature| feature == "store-calls") {
            return Some(Doubt::of_flood());
        }
        if let Some(failure) = self.unproxied.as_ref().filter(|_| plan.uses_names()) {
            return Some(Doubt::firm(format!(
                "not run, since the client does not work through the proxy and its CA; if it cannot, add `https-proxy` to \
                 the target's `lacks`.\nThere, {failure}"
            )));
        }
        let (refreshing, expiry) = self.refreshing.zip(plan.expiries_from(0).next()).filter(|_| !is_rung(id))?;
        let stageable = refreshing.layout == Layout::Usual || !plan.places_its_issuer();
        (!refreshing.works() || !stageable).then(|| blocked(case_of(expiry)))
    }

    /// The plan with the expiry, the margin and the layout under which the client refreshes.
    pub(in crate::judge) fn stage(&self, id: &str, mut plan: Plan, target: &TargetFile) -> Plan {
        let (margin, Staging { probe, may_miss, is_generated, .. }) =
            (self.refreshing.and_then(Refreshing::seconds), plan.staging);
        plan.staging = Staging { margin, probe, may_miss, is_generated, ..self.staging };
        plan.watch &= !self.floods_store();
        if plan.closing_expiry().is_none() {
            return plan;
        }
        let pinned = plan.expiry.or_else(|| plan.rules().find_map(|rule| rule.expiry));
        plan.expiry = pinned.or(target.expiry).or(self.refreshing.and_then(Refreshing::only_expiry));
        match self.refreshing {
            Some(refreshing) if !is_rung(id) => refreshing.layout.apply(plan),
            _ => plan,
        }
    }

    /// Whether the client refreshes only where its issuer is on the MCP server's origin.
    pub(in crate::judge) fn moves_issuer(&self) -> bool {
        self.refreshing.is_some_and(|refreshing| refreshing.layout != Layout::Usual)
    }

    /// The failed rung that may explain a failed call in this staged plan.
    pub(in crate::judge) fn handicap(&self, plan: &Plan) -> Option<&'static str> {
        let refreshing = self.refreshing?;
        plan.expiries_from(0).find(|expiry| !refreshing.refreshes_on(*expiry)).map(case_of)
    }
}

fn case_of(expiry: Expiry) -> &'static str {
    match expiry {
        Expiry::AtServer => ON_401,
        Expiry::ByClock => BY_CLOCK,
    }
}

fn is_rung(id: &str) -> bool {
    [ON_401, BY_CLOCK].contains(&id)
}
