//! What a client owes: after a login, calls work with no new login, unless a fault made that impossible.
//!
//! Without this, a client that never refreshes would break no rule.

use std::collections::HashSet;

use super::ledger::{Ledger, presented_by, rotated_by};
use super::situations::{self, is_move, is_spoilt, is_token_refusal};
use super::{Breach, Run, expectation, last_moments};
use crate::history::{
    Ending, Endpoint, Exchange, Expiry, Happening, History, Issuer, Moment, Operation, Outcome, Refusal, SecretKind,
    Task,
};
use crate::world::{Migration, Revocation};

/// Whether a client that keeps every rule could have made this call work.
pub fn is_owed(history: &History, call: &Operation) -> bool {
    owed_since(history, &Ledger::new(history), call).is_some()
}

/// The start of the login whose grant should have served this call. None if anything excuses a failure.
fn owed_since(history: &History, ledger: &Ledger, call: &Operation) -> Option<Moment> {
    let token_of = |login| history.during(login).rev().find_map(|it| it.issued(SecretKind::Access));
    let earlier = || history.operations.iter().filter(|operation| operation.started < call.end());
    // A client that is already logged in may take a login as done.
    let logins = || earlier().filter(|it| it.task.is_login() && !(it.worked() && token_of(it).is_none()));
    let last = logins().next_back()?;
    let contenders: Vec<_> = logins().filter(|login| login.end() > last.started).collect();
    let since = contenders.first()?.started;

    let moves = history.events_between(Moment::default(), since).iter().filter_map(|event| match event.what {
        Happening::Migrated(Migration::OtherOrigin | Migration::OtherTenant) => Some(Some(Issuer::B)),
        Happening::Migrated(Migration::Back) => Some(Some(Issuer::A)),
        Happening::Migrated(Migration::Impostor) => Some(None),
        _ => None,
    });
    let trusted = |login| moves.clone().next_back().is_none_or(|issuer| issuer == token_of(login).map(|it| it.issuer));
    let logged_in = contenders.iter().all(|login| login.worked() && login.end() < call.started && trusted(login));
    let logged_out = earlier().any(|operation| operation.task == Task::Logout && operation.end() > since);
    let upheaval = history.events_between(since, call.end()).iter().any(|event| is_upheaval(&event.what));
    let unlucky = history.between(since, call.end()).iter().any(|exchange| is_excuse(ledger, exchange, call.end()));
    (logged_in && !logged_out && !upheaval && !unlucky && !is_hounded(history, since, call)).then_some(since)
}

/// No real server refuses token after fresh token within seconds, so a guard against loops may rightly stop there.
fn is_hounded(history: &History, since: Moment, call: &Operation) -> bool {
    const TOLERATED: usize = 3;

    let exchanges = history.between(since, call.end());
    let expired = exchanges.iter().filter(|exchange| exchange.refusal() == Some(Refusal::Expired));
    let tokens: HashSet<_> = expired.filter_map(|exchange| exchange.request.secret(SecretKind::Access)).collect();
    let grant_is_whole = exchanges.iter().all(|it| it.request.endpoint != Endpoint::Refresh || it.refusal().is_none());
    tokens.len() > TOLERATED && grant_is_whole && matches!(call.outcome(), Some(Outcome::NeedsLogin(_)))
}

fn is_upheaval(what: &Happening) -> bool {
    is_move(what)
        || matches!(
            what,
            Happening::Migrated(Migration::Back)
                | Happening::Revoked(Revocation::Grant | Revocation::Client)
                | Happening::Configured
                | Happening::Tampered(_)
        )
}

/// A hold is no excuse: a client that hangs up on a slow server has lost the token by itself.
fn is_excuse(ledger: &Ledger, exchange: &Exchange, by: Moment) -> bool {
    let taken_away = || is_spoilt(exchange) || ledger.sender_ended(exchange).is_some_and(|ended| ended < by);
    let lost_rotation = rotated_by(exchange).is_some_and(|token| !ledger.is_spent(token) && taken_away());
    // To the client that looks like a session which only a login can mend.
    let dead_on_arrival = exchange.refusal() == Some(Refusal::Expired) && ledger.is_first_use(exchange);
    lost_rotation || dead_on_arrival
}

/// The breaches behind a call that failed for good or, if there is none, behind a needless request for a login.
pub(super) fn outages(run: &Run) -> Vec<Breach> {
    let history = run.history;
    let owed = |call| Some((call, owed_since(history, &run.ledger, call)?));
    let calls = || history.operations.iter().filter(|operation| operation.task == Task::Call && !operation.worked());
    let is_final = |call: &&Operation| {
        matches!(call.outcome(), Some(Outcome::Hung(_))) || expectation::is_last_word(history, call)
    };
    // A client that has refreshed, and then has the new token refused, is right to stop.
    let is_needless = |call: &&Operation| {
        let mut meanwhile = history.events_between(call.started, call.end()).iter();
        let expired = meanwhile.any(|event| matches!(event.what, Happening::Expired(_)));
        matches!(call.outcome(), Some(Outcome::NeedsLogin(_))) && !(expired && has_refreshed(history, call))
    };
    let (call, since, rules) = match calls().filter(is_final).find_map(owed) {
        Some((call, since)) => (call, since, causes_of_loss(run, call, since)),
        None => match calls().filter(is_needless).find_map(owed) {
            Some((call, since)) => (call, since, vec![cause_of_needless_login(run, call)]),
            None => return Vec::new(),
        },
    };

    let exchanges = history.between(since, call.end());
    let gave_up = exchanges.iter().any(|it| it.request.endpoint == Endpoint::Refresh && is_given_up(run, it));
    let spent = exchanges.iter().any(|it| it.reply().is_some_and(|reply| reply.refusal == Some(Refusal::Spent)));
    let timed = gave_up || !spent && !matches!(call.outcome(), Some(Outcome::NeedsLogin(_)));
    let outcome = call.outcome().map(Outcome::to_string).unwrap_or_default();
    let breach = |rule| {
        let circumstance = circumstance(rule).unwrap_or_else(|| clue(run, since, call));
        let message = format!("{}'s call {outcome}, {circumstance}.", call.process);
        Breach { rule, message, witnesses: last_moments(history, call), timed }
    };
    rules.into_iter().map(breach).collect()
}

/// The grant did not survive. If exactly one kind of fault came before, the rule about that fault is broken too.
fn causes_of_loss(run: &Run, call: &Operation, since: Moment) -> Vec<&'static str> {
    let history = run.history;
    if is_session_refusal(history, call) {
        return vec!["transport.session-404"];
    }
    let exchanges = history.between(since, call.end());
    let refreshes = || exchanges.iter().filter(|exchange| exchange.request.endpoint == Endpoint::Refresh);
    let happened =
        |test: fn(&Happening) -> bool| history.events_between(since, call.end()).iter().any(|it| test(&it.what));
    let refused = refreshes().any(|refresh| refresh.refusal().is_some());
    let asks = matches!(call.outcome(), Some(Outcome::NeedsLogin(_)));
    let kept_token =
        |it: &Exchange| it.issued(SecretKind::Access).is_some() && it.issued(SecretKind::Refresh).is_none();

    // A fault is no cause if a new token followed it, or if the client was already asking for a login.
    let asking = |it: &&Operation| it.started > since && matches!(it.outcome(), Some(Outcome::NeedsLogin(_)));
    let onset = history.operations.iter().find(asking).unwrap_or(call).end();
    let issued = exchanges.iter().rposition(|it| it.delivered().is_some() && it.issued(SecretKind::Access).is_some());
    let unsurvived = |fault: fn(Ending) -> bool| {
        exchanges[issued.unwrap_or(0)..].iter().any(|it| it.arrived < onset && it.ending().is_some_and(fault))
    };

    let suspects = [
        ("refresh.transient", !refused && unsurvived(|end| matches!(end, Ending::Failed(_)))),
        ("fence.unknown-outcome", !refused && unsurvived(|end| end == Ending::Dropped)),
        (
            "fence.crash",
            !refused
                && !asks
                && happened(|what| matches!(what, Happening::Killed(_)))
                && situations::killed_holder(run),
        ),
        (
            "fence.cancel",
            happened(|what| matches!(what, Happening::Cancelled(_))) && refreshes().any(|it| is_given_up(run, it)),
        ),
        ("refresh.carry-over", !refused && refreshes().next_back().is_some_and(kept_token)),
    ];
    let suspects: Vec<_> = suspects.into_iter().filter_map(|(rule, suspect)| suspect.then_some(rule)).collect();
    // A client that goes by the clock alone is at fault, but its fence is not.
    let deaf = !refused && seems_deaf(run) && exchanges.iter().any(is_token_refusal);
    if deaf && happened(|what| *what == Happening::Expired(Expiry::AtServer)) {
        return vec!["refresh.on-401"];
    }
    let cause = suspects.first().copied().filter(|_| suspects.len() == 1);
    // A call that is blocked shows nothing of the grant.
    let is_blocked = cause.is_some() && matches!(call.outcome(), Some(Outcome::Hung(_)));
    cause.into_iter().chain((!is_blocked).then_some("fence.grant-survives")).collect()
}

fn cause_of_needless_login(run: &Run, call: &Operation) -> &'static str {
    let exchanges: Vec<_> = run.history.during(call).collect();
    let refreshed = has_refreshed(run.history, call);
    let mut refused =
        exchanges.iter().filter(|it| is_token_refusal(it)).map(|it| it.request.secret(SecretKind::Access));
    let first = refused.next();
    let adopted_in_vain = refused.any(|token| Some(token) != first);
    let deaf = first.is_some() && seems_deaf(run);
    match exchanges.iter().rev().find(|exchange| is_spoilt(exchange)).and_then(|exchange| exchange.ending()) {
        Some(Ending::Dropped) => "fence.unknown-outcome",
        Some(_) => "refresh.transient",
        None if is_session_refusal(run.history, call) => "transport.session-404",
        None if !refreshed && (adopted_in_vain || deaf) => "refresh.on-401",
        None => "fence.grant-survives",
    }
}

/// Whether no 401 ever led to a refresh, with no change in the list of issuers that could have put the client off.
fn seems_deaf(run: &Run) -> bool {
    let relisted = run.history.events.iter().any(|event| matches!(event.what, Happening::Migrated(_)));
    !relisted && !situations::refreshed_on_401(run)
}

/// Whether its process had a refresh in flight at any time during the call, which may have been another call's.
fn has_refreshed(history: &History, call: &Operation) -> bool {
    let mut refreshes = history.requests_to(Endpoint::Refresh);
    refreshes.any(|it| it.by.may_be(call.process) && it.arrived < call.end() && call.started < it.end())
}

fn is_session_refusal(history: &History, call: &Operation) -> bool {
    history.during(call).next_back().is_some_and(|exchange| exchange.refusal() == Some(Refusal::Session))
}

/// Whether the client hung up on a request of its own accord.
fn is_given_up(run: &Run, exchange: &Exchange) -> bool {
    exchange.ending() == Some(Ending::Abandoned)
        && run.ledger.sender_ended(exchange).is_none_or(|at| at > exchange.end())
}

fn circumstance(rule: &str) -> Option<&'static str> {
    Some(match rule {
        "refresh.transient" => "after a passing failure that had cost no token",
        "fence.unknown-outcome" => "after a cut connection that had cost no token",
        "fence.crash" => "after the process that was refreshing had been killed",
        "fence.cancel" => "after a refresh was abandoned with its caller",
        "refresh.carry-over" => "after a reply that left the refresh token as it was",
        "refresh.on-401" => "having met a 401 and tried no refresh",
        "transport.session-404" => "and it opened no new session after the old one had ended",
        _ => return None,
    })
}

/// What the wire shows of a loss that no rule names more closely.
fn clue(run: &Run, since: Moment, call: &Operation) -> &'static str {
    let client = |exchange: &Exchange| exchange.request.secret(SecretKind::ClientId);
    let is_impostor = |refresh: &Exchange| {
        let owner = presented_by(refresh).and_then(|token| client(run.ledger.grant_of(token)?));
        owner.zip(client(refresh)).is_some_and(|(owner, sender)| owner != sender)
    };
    let refusal =
        run.history.between(since, call.end()).iter().find(|it| presented_by(it).is_some() && it.refusal().is_some());
    let mut events = run.history.events_between(since, call.end()).iter();
    match refusal {
        Some(refusal) if is_impostor(refusal) => "after a refresh token had been presented under another client's id",
        None if events.any(|event| event.what == Happening::Migrated(Migration::Reorder)) => {
            "after the server had listed another issuer ahead of the grant's, which is no migration"
        }
        _ => "although no fault had cost the grant",
    }
}
