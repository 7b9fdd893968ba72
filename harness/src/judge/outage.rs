//! Which rule a client broke by failing a call that it owed.

use super::expectation::{is_last_word, missed_deadline};
use super::obligation::{Obligations, has_refreshed};
use super::store;
use crate::history::{
    Ending, Endpoint, Exchange, Happening, History, Moment, Operation, Outcome, Refusal, SecretKind, StoreLayout,
};
use crate::plan::Plan;
use crate::rules::ledger::presented_by;
use crate::rules::situations::{self, is_token_refusal};
use crate::rules::{Breach, Run, last_moments};
use crate::world::Migration;

/// The rule that an owed call's failure breaks when no other names it more closely.
pub(super) const GRANT_SURVIVES: &str = "fence.grant-survives";

/// A fault that a client must get over, and the rule that says so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    PassingFailure,
    CutConnection,
    KilledHolder,
    CallerGaveUp,
    ShutDown,
    OmittedToken,
    AdoptedTokenRefused,
    SessionEnded,
    HalfSaved,
    AbandonedLogin,
    StoreError,
}

impl Cause {
    pub fn rule_and_circumstance(self) -> (&'static str, &'static str) {
        match self {
            Self::PassingFailure => ("refresh.transient", "after a passing failure that had cost no token"),
            Self::CutConnection => ("fence.unknown-outcome", "after a cut connection that had cost no token"),
            Self::KilledHolder => ("fence.crash", "after the process that was refreshing had been killed"),
            Self::CallerGaveUp => ("fence.cancel", "after a refresh was abandoned with its caller"),
            Self::ShutDown => ("fence.shut-down", "after a signal had ended a process in the middle of its refresh"),
            Self::OmittedToken => ("refresh.carry-over", "after a reply that left the refresh token as it was"),
            Self::AdoptedTokenRefused => ("refresh.on-401", "having met a 401 and tried no refresh"),
            Self::SessionEnded => ("transport.session-404", "and it opened no new session after the old one had ended"),
            Self::HalfSaved => ("store.atomic", "having met a save that another process had only half made"),
            Self::AbandonedLogin => ("store.failed-login", "after a login had ended before it had new tokens"),
            Self::StoreError => (GRANT_SURVIVES, "after one store call of another process had failed"),
        }
    }
}

/// The breaches behind a call that failed for good or, if there is none, behind a needless request for a login.
pub(super) fn breaches(run: &Run, obligations: &Obligations, plan: &Plan, layout: &StoreLayout) -> Vec<Breach> {
    let history = run.history;
    let failed = || obligations.owed().filter(|(call, _)| !call.worked());
    let lost = failed().find(|(call, _)| call.hung() || is_last_word(history, call));
    let is_needless = |call: &Operation| call.asked_for_login() || store::read_half_a_save(history, call, layout);
    let Some((call, since)) = lost.or_else(|| failed().find(|(call, _)| is_needless(call))) else {
        return Vec::new();
    };
    let cause = if lost.is_some() {
        cause_of_loss(run, call, since, layout)
    } else {
        cause_of_needless_login(history, call, layout)
    };
    // A call that is blocked or has no session shows nothing of the grant, and one that a later call made good has kept it.
    let is_gone = cause.is_none() || lost.is_some() && !call.hung() && cause != Some(Cause::SessionEnded);

    let timed = missed_deadline(history, call) && !history.between(since, call.end()).iter().any(is_refused_refresh)
        || cause.is_none() && gave_up_on_a_slow_machine(run, plan, since, call);
    let outcome = call.outcome().map(Outcome::to_string).unwrap_or_default();
    let named = cause.map(Cause::rule_and_circumstance);
    let stop = store::cause(history, call, layout).map(|(_, at)| at);
    let breach = |(rule, circumstance)| {
        let message = format!("{}'s call {outcome}, {circumstance}.", call.process);
        Breach { rule, message, witnesses: stop.into_iter().chain(last_moments(history, call)).collect(), timed }
    };
    named.into_iter().chain(is_gone.then(|| (GRANT_SURVIVES, clue(run, since, call)))).map(breach).collect()
}

/// The rule about the fault that this failed call followed, if there is just one.
pub(super) fn cause(run: &Run, call: &Operation, since: Moment, layout: &StoreLayout) -> Option<&'static str> {
    Some(cause_of_loss(run, call, since, layout)?.rule_and_circumstance().0)
}

pub(super) fn is_refused_refresh(exchange: &Exchange) -> bool {
    exchange.request.endpoint == Endpoint::Refresh && exchange.refusal().is_some()
}

fn cause_of_loss(run: &Run, call: &Operation, since: Moment, layout: &StoreLayout) -> Option<Cause> {
    let history = run.history;
    if met_ended_session(history, call) {
        return Some(Cause::SessionEnded);
    }
    if let Some((cause, _)) = store::cause(history, call, layout) {
        return Some(cause);
    }
    let exchanges = history.between(since, call.end());
    let refreshes = || exchanges.iter().filter(|exchange| exchange.request.endpoint == Endpoint::Refresh);
    let happened =
        |test: fn(&Happening) -> bool| history.events_between(since, call.end()).iter().any(|it| test(&it.what));
    let intact = !exchanges.iter().any(is_refused_refresh);
    let abandoned = refreshes().any(|refresh| is_given_up(run, refresh));

    // A fault is no cause if a new token followed it, or if the client was already asking for a login.
    let issued = exchanges.iter().rposition(|it| it.delivered().is_some() && it.issued(SecretKind::Access).is_some());
    let renewed = issued.map_or(since, |index| exchanges[index].end());
    let onset = history.operations.iter().find(|it| it.started > renewed && it.asked_for_login()).unwrap_or(call).end();
    let unsurvived = |fault: fn(&Exchange) -> bool| {
        exchanges[issued.unwrap_or(0)..].iter().any(|exchange| exchange.arrived < onset && fault(exchange))
    };
    let killed = happened(|what| matches!(what, Happening::Killed(_))) && situations::killed_holder(run);
    let last_answered = refreshes().next_back().filter(|it| it.delivered().is_some());
    let suspects = [
        (Cause::PassingFailure, intact && unsurvived(situations::is_passing_failure)),
        (Cause::CutConnection, intact && unsurvived(|it| it.ending() == Some(Ending::Dropped))),
        (Cause::KilledHolder, intact && killed && !call.asked_for_login()),
        (Cause::CallerGaveUp, abandoned && happened(|what| matches!(what, Happening::Cancelled(_)))),
        (Cause::ShutDown, abandoned && happened(|what| matches!(what, Happening::Signalled(_)))),
        (Cause::OmittedToken, intact && last_answered.is_some_and(situations::omits_refresh_token)),
    ];
    let mut suspects = suspects.into_iter().filter_map(|(cause, suspect)| suspect.then_some(cause));
    suspects.next().filter(|_| suspects.next().is_none())
}

fn cause_of_needless_login(history: &History, call: &Operation, layout: &StoreLayout) -> Option<Cause> {
    if let Some((cause, _)) = store::cause(history, call, layout) {
        return Some(cause);
    }
    let mut refused =
        history.during(call).filter(|it| is_token_refusal(it)).map(|it| it.request.secret(SecretKind::Access));
    let first = refused.next();
    let adopted_in_vain = refused.any(|token| Some(token) != first) && !has_refreshed(history, call);
    let fault = history.during(call).rfind(|it| situations::is_spoilt(it) || situations::is_passing_failure(it));
    match fault {
        Some(fault) if fault.ending() == Some(Ending::Dropped) => Some(Cause::CutConnection),
        Some(_) => Some(Cause::PassingFailure),
        None if met_ended_session(history, call) => Some(Cause::SessionEnded),
        None => adopted_in_vain.then_some(Cause::AdoptedTokenRefused),
    }
}

fn met_ended_session(history: &History, call: &Operation) -> bool {
    let last = history.during(call).next_back().and_then(Exchange::reply);
    last.is_some_and(|reply| (reply.refusal, reply.status) == (Some(Refusal::Session), 404))
}

/// Whether the client hung up on a request of its own accord.
fn is_given_up(run: &Run, exchange: &Exchange) -> bool {
    exchange.ending() == Some(Ending::Abandoned)
        && run.ledger.sender_ended(exchange).is_none_or(|at| at > exchange.end())
}

/// Whether it hung up on a refresh that had taken longer than the plan's own waits account for.
fn gave_up_on_a_slow_machine(run: &Run, plan: &Plan, since: Moment, call: &Operation) -> bool {
    let mut refreshes = run.history.between(since, call.end()).iter().filter(|it| presented_by(it).is_some());
    refreshes.any(|it| is_given_up(run, it) && (it.end().at - it.arrived.at).as_secs_f64() > plan.waits())
}

/// What the wire shows of a loss that no rule names more closely.
fn clue(run: &Run, since: Moment, call: &Operation) -> &'static str {
    let client = |exchange: &Exchange| exchange.request.secret(SecretKind::ClientId);
    let is_impostor = |refresh: &Exchange| {
        let owner = presented_by(refresh).and_then(|token| client(run.ledger.grant_of(token)?));
        owner.zip(client(refresh)).is_some_and(|(owner, sender)| owner != sender)
    };
    let exchanges = run.history.between(since, call.end());
    let mut events = run.history.events_between(since, call.end()).iter();
    match exchanges.iter().find(|exchange| is_refused_refresh(exchange)) {
        Some(refusal) if is_impostor(refusal) => "after a refresh token had been presented under another client's id",
        _ if exchanges.iter().any(|it| presented_by(it).is_some() && is_given_up(run, it)) => {
            "after the client had hung up on a slow refresh"
        }
        None if events.any(|event| event.what == Happening::Migrated(Migration::Reorder)) => {
            "after the server had listed another issuer ahead of the grant's, which is no migration"
        }
        _ => "although no fault had cost the grant",
    }
}
