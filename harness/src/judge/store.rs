//! What a hold, a kill or an error at a store call had to do with an operation that then failed.

use wildmatch::WildMatch;

use super::outage::Cause;
use crate::history::layout::is_within;
use crate::history::{Call, History, Interference, Moment, Operation, Outcome, StoreCall, StoreEvent, StoreLayout};

/// The fault at the store that this operation met, and when it fell.
pub(super) fn cause(history: &History, failed: &Operation, layout: &StoreLayout) -> Option<(Cause, Moment)> {
    let (at, stopped, how) = last_stop(history, failed)?;
    if matches!(how, Interference::Fail(_)) {
        return Some((Cause::StoreError, at));
    }
    let victim = history.operations.iter().rfind(|it| it.process == stopped.process && it.started < at)?;
    let changed: Vec<_> = calls_of(history, victim, at).filter(|call| call.changes()).collect();
    let own: Vec<_> = calls_of(history, failed, failed.end()).collect();
    let is_stuck_at = |call: &&StoreCall| {
        let is_taken = call.access.is_some()
            && (call.manner.exclusive || matches!(call.call, Call::Mkdir | Call::Link | Call::Symlink));
        let gets_past = own
            .iter()
            .any(|it| it.touches(&call.file) && it.changes() || it.file.starts_with(&format!("{}/", call.file)));
        is_taken && !gets_past && changed.iter().any(|it| it.file == call.file)
    };
    let met: Vec<_> = own.iter().filter(|call| changed.iter().any(|it| it.touches(&call.file))).collect();
    let token_file = WildMatch::new(layout.token_file.as_deref().unwrap_or_default());
    let lock = WildMatch::new(layout.lock.as_ref().map_or("", |lock| &lock.file));
    let is_lock = |file: &str| is_within(&lock, file) && !token_file.matches(file);
    let cause = match () {
        () if failed.hung() || !failed.asked_for_login() && own.iter().any(is_stuck_at) => {
            (how == Interference::Kill).then_some(Cause::KilledHolder)?
        }
        () if met.is_empty() => return None,
        () if how == Interference::Kill && met.iter().all(|call| is_lock(&call.file)) => Cause::KilledHolder,
        () if victim.task.is_login() && failed.task != victim.task && !history.shows_token(victim) => {
            Cause::AbandonedLogin
        }
        () => Cause::HalfSaved,
    };
    Some((cause, at))
}

/// Whether this call failed on the token file alone, which a peer was held in the middle of changing. A call that
/// fails for want of the lock has lost nothing.
pub(super) fn read_half_a_save(history: &History, call: &Operation, layout: &StoreLayout) -> bool {
    let Some((at, stopped, Interference::Hold)) = last_stop(history, call) else { return false };
    let token_file = WildMatch::new(layout.token_file.as_deref().unwrap_or_default());
    let lock = WildMatch::new(layout.lock.as_ref().map_or("", |lock| &lock.file));
    let victim = history.operations.iter().rfind(|it| it.process == stopped.process && it.started < at);
    let changes = |it: &StoreCall| it.changes() && it.files().any(|file| token_file.matches(file));
    let own = || calls_of(history, call, call.end());
    matches!(call.outcome(), Some(Outcome::Error(_) | Outcome::Crashed(_)))
        && victim.is_some_and(|victim| calls_of(history, victim, at).any(changes))
        && own().any(|it| token_file.matches(&it.file))
        && !own().any(|it| it.call == Call::Lock || lock.matches(&it.file))
        && history.during(call).next().is_none()
}

/// Whether the plan killed this operation at a store call, or made one of its calls fail.
pub(super) fn was_struck(history: &History, operation: &Operation) -> bool {
    let mut stops = history.interferences().filter(|(_, _, how)| *how != Interference::Hold);
    stops.any(|(at, call, _)| call.process == operation.process && operation.spans(at))
}

/// The last call of another process that was stopped before this operation ended, unless it had gone on before this one
/// began, or new tokens have been saved since.
fn last_stop<'a>(history: &'a History, operation: &Operation) -> Option<(Moment, &'a StoreCall, Interference)> {
    let mut stops = history.interferences().filter(|(at, ..)| *at < operation.end());
    let (at, stopped, how) = stops.rfind(|(_, call, _)| call.process != operation.process)?;
    let mut since = history.store_events(at, operation.started);
    let went_on = since.any(|(_, it)| matches!(it, StoreEvent::Resumed(call) if call.process == stopped.process));
    let mut later = history.operations.iter().filter(|it| it.started > at && it.end() < operation.started);
    let is_mended = later.any(|it| it.worked() && calls_of(history, it, it.end()).any(StoreCall::shows_token));
    (!went_on && !is_mended).then_some((at, stopped, how))
}

fn calls_of<'a>(
    history: &'a History,
    operation: &Operation,
    until: Moment,
) -> impl Iterator<Item = &'a StoreCall> + use<'a> {
    let process = operation.process;
    history.store_calls(operation.started, until).map(|(_, call)| call).filter(move |call| call.process == process)
}
