//! Whether a new refresh token reaches the disk before a peer can rely on it.

use super::ledger::rotated_by;
use super::{Judgement, Run};
use crate::history::layout::{self, TokenWrite};
use crate::history::{Call, Moment, StoreCall, StoreLayout};

pub(super) fn durable(run: &Run, judgement: &mut Judgement) {
    let store = StoreLayout::of(run.history);
    for refresh in layout::grants(run.history).filter(|grant| rotated_by(grant).is_some()) {
        let writes = store.token_writes(run.history, refresh);
        let Some(first) = writes.first() else { continue };
        judgement.exercised_if(true);

        let calls: Vec<_> = layout::calls_after(run.history, refresh).collect();
        let frees = |call| store.lock.as_ref().is_some_and(|lock| lock.is_freed_by(call));
        let mut unlocks = calls.iter().filter(|(_, call)| frees(call)).map(|(at, _)| *at);
        // A database frees lesser locks on its way to the write.
        let unlock = unlocks.clone().find(|at| *at > first.at).or(unlocks.next_back());
        let deadline = unlock.unwrap_or(Moment::NEVER);
        let is_own = |write: &&TokenWrite| store.token_file.as_deref() == Some(write.destination);
        let own = writes.iter().filter(is_own);
        // A journal, or the source of a copy, may go only when the token file has been synced in its turn.
        let goes_too_soon = |write: &TokenWrite| {
            let removes = |call: &StoreCall| call.call == Call::Remove && call.file == write.destination;
            let removal = calls.iter().find(|(at, call)| *at > write.at && removes(call)).filter(|_| !is_own(&write));
            removal.is_some_and(|(at, _)| own.clone().count() > 0 && !own.clone().any(|it| is_synced(it, &calls, *at)))
        };
        if !writes.iter().any(|write| is_synced(write, &calls, deadline) && !goes_too_soon(write)) {
            let (process, file) = (first.call.process, own.clone().next().unwrap_or(first).destination);
            let message = match unlock {
                Some(_) => format!("{process} freed its lock before it had synced the new refresh token in {file}."),
                None => format!("{process} never synced the new refresh token in {file}."),
            };
            judgement.broken(message, [refresh.arrived, first.at].into_iter().chain(unlock));
        }
    }
}

/// Whether the file of this write is synced after it, under its name then or its last.
fn is_synced(write: &TokenWrite, calls: &[(Moment, &StoreCall)], deadline: Moment) -> bool {
    let syncs = |call: &StoreCall, is_renamed| {
        call.call == Call::Sync && call.file == if is_renamed { write.destination } else { &write.call.file }
    };
    let mut is_renamed = false;
    let mut later = calls.iter().filter(|(at, _)| write.at < *at && *at < deadline);
    write.call.manner.synced && write.at < deadline
        || later.any(|(_, call)| {
            is_renamed |= matches!(call.call, Call::Rename | Call::Link) && call.file == write.destination;
            syncs(call, is_renamed)
        })
}
