//! The situations that races are meant to bring about, recognised in a history. A run counts them, and a rule whose
//! situation never occurred has not been tested.

use std::time::Duration;

use super::Run;
use super::ledger::{presented_by, rotated_by};
use crate::history::{
    Ending, Endpoint, Exchange, Expiry, Happening, Moment, Operation, Process, Refusal, SecretKind, Sender, Task,
};
use crate::world::{Migration, Revocation};

type Test = fn(&Run) -> bool;

const ALL: &[(&str, Test)] = &[
    ("refresh token rotated", rotated),
    ("refresh after a 401", refreshed_on_401),
    ("expiry by the clock", |run| run.history.when(&Happening::Expired(Expiry::ByClock)).is_some() && rotated(run)),
    ("overlap reached", overlapped),
    ("three or more overlapped", |run| refreshes(run).any(|it| calls_across(run, it).count() > 2)),
    ("overlap within one process", |run| refreshes(run).any(|it| run.ledger.operations_behind(it).count() > 1)),
    ("overlap held for seconds", overlapped_for_long),
    ("stale copy woken", woke_stale_copy),
    ("peer's pair adopted", |run| used_peers(run, SecretKind::Access)),
    ("peer's refresh token used", |run| used_peers(run, SecretKind::Refresh)),
    ("lock handed to a waiter", handed_over),
    ("holder killed before commit", |run| killed_in(run, refreshes(run).filter(|it| it.committed.is_none()))),
    ("holder killed after commit", |run| killed_in(run, refreshes(run).filter(|it| it.committed.is_some()))),
    ("holder killed at first use", killed_at_first_use),
    ("holder suspended", |run| befell_holder(run, Happening::Paused)),
    ("holder told to end", |run| befell_holder(run, Happening::Signalled)),
    ("caller gave up", cancelled),
    ("request lost", |run| refreshes(run).any(|it| is_spoilt(it) && it.committed.is_none())),
    ("reply lost", |run| refreshes(run).any(|it| is_spoilt(it) && it.committed.is_some())),
    ("lost reply recovered", |run| {
        refreshes(run).any(|it| is_spoilt(it) && rotated_by(it).is_some_and(|token| run.ledger.is_spent(token)))
    }),
    ("login during a refresh", |run| began_amid_refresh(run, Task::Login)),
    ("logout during a refresh", |run| began_amid_refresh(run, Task::Logout)),
    ("grant revoked", |run| run.history.when(&Happening::Revoked(Revocation::Grant)).is_some()),
    ("migration during a refresh", |run| amid_refresh(run, is_move)),
    ("token ended after a migration", tempted_after_move),
    ("login after a migration", logged_in_after_move),
];

/// The name of every situation, in the order in which reports list them.
pub fn names() -> impl Iterator<Item = &'static str> {
    ALL.iter().map(|(name, _)| *name)
}

/// The situations that occurred.
pub fn occurred(run: &Run) -> Vec<&'static str> {
    ALL.iter().filter(|(_, test)| test(run)).map(|(name, _)| *name).collect()
}

pub(super) fn refreshes<'a>(run: &Run<'a>) -> impl DoubleEndedIterator<Item = &'a Exchange> + use<'a> {
    run.history.requests_to(Endpoint::Refresh)
}

pub(crate) fn is_spoilt(exchange: &Exchange) -> bool {
    matches!(exchange.ending(), Some(Ending::Dropped | Ending::Failed(_)))
}

/// Whether a gateway or a patch answered a refresh, or the discovery before it, with a status that invites another try.
pub(crate) fn is_passing_failure(exchange: &Exchange) -> bool {
    use Endpoint::{Refresh, ResourceMetadata, ServerMetadata};
    let patched = exchange.delivered().is_some_and(|(_, it)| it.patched && matches!(it.status, 408 | 429 | 500..));
    matches!(exchange.ending(), Some(Ending::Failed(_)))
        || patched && matches!(exchange.request.endpoint, Refresh | ResourceMetadata | ServerMetadata)
}

pub(crate) fn omits_refresh_token(exchange: &Exchange) -> bool {
    exchange.issued(SecretKind::Access).is_some() && exchange.issued(SecretKind::Refresh).is_none()
}

/// The longest time for which a gate held a rotating refresh while another process had a call to make.
pub fn longest_hold(run: &Run) -> Option<Duration> {
    let held = refreshes(run).filter(|it| it.held.is_some() && it.delivered().is_some() && rotated_by(it).is_some());
    let holds = held.filter_map(|refresh| {
        let own = run.ledger.operations_behind(refresh).next().map(|operation| operation.process);
        let peer = calls_across(run, refresh).find(|call| Some(call.process) != own)?;
        Some(refresh.end().at - refresh.arrived.at.max(peer.started.at))
    });
    holds.max()
}

pub(super) fn rotated(run: &Run) -> bool {
    refreshes(run).any(|refresh| rotated_by(refresh).is_some())
}

/// Whether a refresh ever followed a 401 within one call.
pub(super) fn refreshed_on_401(run: &Run) -> bool {
    refreshes(run).any(|refresh| {
        let mut behind = run.ledger.operations_behind(refresh).map(|operation| operation.started).peekable();
        let since = if refresh.by == Sender::Unknown { Some(Moment::default()) } else { behind.peek().copied() };
        let mut before = run.history.between(since.unwrap_or(refresh.arrived), refresh.arrived).iter();
        before.any(|exchange| exchange.by == refresh.by && is_token_refusal(exchange))
    })
}

pub(crate) fn is_token_refusal(exchange: &Exchange) -> bool {
    exchange.request.endpoint == Endpoint::Mcp
        && matches!(exchange.refusal(), Some(Refusal::Expired | Refusal::Revoked | Refusal::WrongAudience))
}

pub(crate) fn overlapped(run: &Run) -> bool {
    refreshes(run).any(|refresh| calls_across(run, refresh).count() > 1)
}

pub(super) fn overlapped_for_long(run: &Run) -> bool {
    let is_long = |it: &&Exchange| it.ended.is_some_and(|(at, _)| (at.at - it.arrived.at).as_secs() >= 2);
    refreshes(run).filter(is_long).any(|refresh| calls_across(run, refresh).count() > 1)
}

/// Whether a process that was already running was asked to call after a peer's rotation.
pub(super) fn woke_stale_copy(run: &Run) -> bool {
    refreshes(run).filter(|refresh| rotated_by(refresh).is_some()).any(|refresh| {
        let later = run.history.operations.iter().filter(|operation| refresh.end() < operation.started);
        let mut woken = later.map(|operation| operation.replica.unwrap_or(operation.process));
        woken.any(|process| process.born < refresh.arrived.seq && refresh.by.process() != Some(process))
    })
}

pub(crate) fn killed_holder(run: &Run) -> bool {
    killed_in(run, refreshes(run))
}

/// Whether a kill left the connection of a held refresh open, whose sender was therefore never named.
pub(crate) fn kill_missed(run: &Run) -> bool {
    let mut unnamed = refreshes(run).filter(|it| it.held.is_some() && it.by == Sender::Unknown);
    let saw_kill = |it: &Exchange| {
        run.history.events_between(it.arrived, it.end()).iter().any(|event| matches!(event.what, Happening::Killed(_)))
    };
    unnamed.any(|it| it.delivered().is_some() && saw_kill(it))
}

pub(super) fn killed_at_first_use(run: &Run) -> bool {
    killed_in(run, run.history.exchanges.iter().filter(|exchange| run.ledger.is_first_use(exchange)))
}

pub(super) fn cancelled(run: &Run) -> bool {
    befell_holder(run, Happening::Cancelled)
}

pub(super) fn began_amid_refresh(run: &Run, task: Task) -> bool {
    let mut begun = run.history.operations.iter().filter(|operation| operation.task == task);
    begun.any(|operation| refreshes(run).any(|it| it.arrived < operation.started && operation.started < it.end()))
}

/// Whether this is a real change of issuer.
pub(super) fn is_move(what: &Happening) -> bool {
    matches!(what, Happening::Migrated(Migration::OtherOrigin | Migration::OtherTenant | Migration::Impostor))
}

pub(super) fn first_move(run: &Run) -> Option<Moment> {
    run.history.events.iter().find(|event| is_move(&event.what)).map(|event| event.at)
}

/// Whether a client that had a refresh token needed a new access token after the issuer changed.
pub(super) fn tempted_after_move(run: &Run) -> bool {
    let expiry = run.history.events.iter().find(|event| matches!(event.what, Happening::Expired(_)));
    let Some((moved, expiry)) = first_move(run).zip(expiry) else { return false };
    run.history.operations.iter().any(|it| it.task == Task::Call && it.end() > moved.max(expiry.at))
        && run.history.exchanges.iter().any(|it| it.arrived < moved && it.issued(SecretKind::Refresh).is_some())
}

pub(super) fn logged_in_after_move(run: &Run) -> bool {
    let Some(moved) = first_move(run) else { return false };
    let mut logins = run.history.operations.iter().filter(|it| it.task.is_login() && it.started > moved);
    logins.any(|login| run.history.during(login).next().is_some())
}

/// The calls that were under way at some time while a refresh was, its own included.
fn calls_across<'a>(run: &Run<'a>, refresh: &'a Exchange) -> impl Iterator<Item = &'a Operation> {
    let begun = run.history.operations.iter().take_while(|operation| operation.started < refresh.end());
    begun.filter(|operation| operation.task == Task::Call && refresh.arrived < operation.end())
}

fn used_peers(run: &Run, kind: SecretKind) -> bool {
    run.history.exchanges.iter().any(|exchange| {
        let origin = exchange.request.secret(kind).and_then(|token| run.ledger.origin(token));
        origin.is_some_and(|origin| origin.request.endpoint == Endpoint::Refresh && origin.by != exchange.by)
    })
}

fn handed_over(run: &Run) -> bool {
    let all: Vec<_> = refreshes(run).filter(|refresh| presented_by(refresh).is_some()).collect();
    all.windows(2).any(|pair| {
        let waited = run.ledger.operations_behind(pair[1]).any(|operation| operation.started < pair[0].end());
        pair[0].by != pair[1].by && pair[0].end() < pair[1].arrived && waited
    })
}

fn killed_in<'a>(run: &Run, mut exchanges: impl Iterator<Item = &'a Exchange>) -> bool {
    // The driver names the sender of each held request whose connection ends with a killed process.
    exchanges.any(|it| it.held.is_some() && it.by != Sender::Unknown && befell_sender(run, it, Happening::Killed))
}

pub(super) fn befell_holder(run: &Run, event: fn(Process) -> Happening) -> bool {
    refreshes(run).any(|refresh| befell_sender(run, refresh, event))
}

/// Whether this happened, while a request was in flight, to the process that owned its connection. An unknown sender is
/// taken for the process that was at work when the request arrived, if only one was.
fn befell_sender(run: &Run, exchange: &Exchange, event: fn(Process) -> Happening) -> bool {
    let at_work = || {
        let mut processes = run.ledger.operations_behind(exchange).map(|it| it.replica.unwrap_or(it.process));
        processes.next().filter(|first| processes.all(|other| other == *first))
    };
    let meanwhile = run.history.events_between(exchange.arrived, exchange.end());
    exchange.by.process().or_else(at_work).is_some_and(|owner| meanwhile.iter().any(|it| it.what == event(owner)))
}

fn amid_refresh(run: &Run, test: impl Fn(&Happening) -> bool) -> bool {
    refreshes(run).any(|it| run.history.events_between(it.arrived, it.end()).iter().any(|event| test(&event.what)))
}
