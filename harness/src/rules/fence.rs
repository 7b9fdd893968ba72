//! One refresh at a time, across tasks and processes. What a client owes despite a fault is for the judge.

use std::time::Duration;

use super::ledger::{Replay, presented_by, rotated_by};
use super::situations::{self, refreshes};
use super::{Check, Judgement, Run};
use crate::history::{Ending, Endpoint, Exchange, Happening, Moment, Operation, SecretKind, Tamper, Task};

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("fence.no-replay", no_replay),
    Check::everywhere("fence.fail-closed", fail_closed),
    Check::everywhere("fence.save-first", save_first),
    Check::everywhere("fence.store-ready", store_ready),
    Check::everywhere("fence.unlinked", unlinked),
    Check::everywhere("fence.all-writers", all_writers),
    Check::everywhere("fence.unknown-outcome", unknown_outcome),
    Check::everywhere("fence.crash", |run, it| it.exercised_if(situations::killed_holder(run))),
    Check::everywhere("fence.cancel", |run, it| it.exercised_if(situations::cancelled(run))),
    Check::everywhere("fence.shut-down", |run, it| {
        it.exercised_if(situations::befell_holder(run, Happening::Signalled))
    }),
    Check::everywhere("fence.grant-survives", |run, it| it.exercised_if(refreshes(run).next().is_some())),
];

/// Why a spent refresh token came back, which decides the rule that was broken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lapse {
    /// A peer raced the spender, or held an old copy.
    Race,
    /// The spender used its new tokens and died without having saved them.
    Unsaved,
    /// The spender itself forgot the successor.
    Forgotten,
}

/// Judges the replays that have this cause.
pub(super) fn blame_replays(run: &Run, lapse: Lapse, judgement: &mut Judgement) {
    // A client that could not save its new tokens is right to use them all the same.
    let mut replays = run.ledger.replays().filter(|it| run.history.store_error_after(it.spending).is_none());
    let Some(Replay { token, spending, repeat }) = replays.find(|it| lapse_of(run, it) == lapse) else {
        return;
    };
    let (spender, repeater) = (spending.by, repeat.by);
    let story = match lapse {
        Lapse::Race if repeat.arrived < spending.end() && spender == repeater => {
            format!("{repeater} presented {token} again while its first exchange of it was in flight")
        }
        Lapse::Race if repeat.arrived < spending.end() => {
            format!("{repeater} presented {token} while {spender} was exchanging it")
        }
        Lapse::Race => format!("{repeater} presented {token}, which {spender} had already exchanged"),
        Lapse::Unsaved => format!(
            "{spender} exchanged {token} and used the result before saving it; once it was killed, {repeater} presented \
             {token} again"
        ),
        Lapse::Forgotten => format!("{repeater} presented {token} again after it had received its successor"),
    };
    let revoked = repeat.reply().is_some_and(|reply| reply.revoked_grant);
    let consequence = if revoked { "; the server revoked the grant" } else { "" };
    judgement.broken(format!("{story}{consequence}."), [spending.arrived, repeat.arrived]);
}

fn lapse_of(run: &Run, Replay { token, spending, repeat }: &Replay) -> Lapse {
    let behind = |exchange| run.ledger.operations_behind(exchange).collect::<Vec<_>>();
    let (spenders, repeaters) = (behind(spending), behind(repeat));
    if let Some(killed) = run.ledger.sender_ended(spending).filter(|killed| *killed < repeat.arrived) {
        // The store is searched at each kill. If the successor was in the token file, the repeater simply did not look.
        let successor = spending.issued(SecretKind::Refresh);
        let saved = run.history.events_between(killed, repeat.arrived).iter().find_map(|event| match &event.what {
            Happening::Inspected(files) => Some(
                files
                    .iter()
                    .filter(|file| file.is_token_file || files.iter().all(|it| !it.is_token_file))
                    .flat_map(|file| &file.secrets)
                    .any(|it| Some(*it) >= successor && it.kind == SecretKind::Refresh),
            ),
            _ => None,
        });
        // It may also have saved them, and thrown them away when the server refused them.
        let access = spending.issued(SecretKind::Access);
        let mut uses = run.history.between(spending.arrived, killed).iter();
        let refused =
            uses.any(|it| situations::is_token_refusal(it) && it.request.secret(SecretKind::Access) == access);
        if saved == Some(false) && !refused && spenders.iter().any(|operation| operation.spans(killed)) {
            return Lapse::Unsaved;
        }
    }
    let in_turn = repeaters.iter().all(|it| it.started > spending.end()) && spending.end() < repeat.arrived;
    let same_name = spending.by.process().zip(repeat.by.process()).is_some_and(|(one, other)| one.name == other.name);
    // A peer that also presented the token may have written it back over its successor.
    let mut meanwhile = run.history.between(spending.arrived, repeat.arrived).iter();
    let mut uncontested = || meanwhile.all(|exchange| presented_by(exchange) != Some(*token));
    if in_turn && same_name && uncontested() { Lapse::Forgotten } else { Lapse::Race }
}

fn no_replay(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(situations::rotated(run) && situations::overlapped(run) || situations::woke_stale_copy(run));
    blame_replays(run, Lapse::Race, judgement);
    // A window of a history may have lost the exchange that spent the token.
    let superseded = refreshes(run).filter(|it| !run.is_whole() && it.reply().is_some_and(|reply| reply.superseded));
    judgement
        .each(superseded, |repeat| Some(format!("presented {}, which was spent long before", presented_by(repeat)?)));
}

fn save_first(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(situations::killed_at_first_use(run));
    blame_replays(run, Lapse::Unsaved, judgement);
}

fn fail_closed(run: &Run, judgement: &mut Judgement) {
    /// A client that takes less than this may be slow, rather than waiting for a lock.
    const A_WAIT: Duration = Duration::from_millis(400);

    judgement.exercised_if(situations::overlapped_for_long(run));
    if let Some((taken, refresh)) = refresh_despite(run, Tamper::TakeLock, judgement) {
        judgement
            .broken(format!("{} refreshed while another program held the lock.", refresh.by), [taken, refresh.arrived]);
    }
    for Replay { spending, repeat, .. } in run.ledger.replays().filter(|it| it.repeat.arrived < it.spending.end()) {
        let Some(call) = run.ledger.operations_behind(repeat).last() else { continue };
        let mut meanwhile = run.history.events_between(call.started, repeat.arrived).iter();
        let Some(seen) = meanwhile.find(|event| event.what == Happening::Waiting(call.process)) else { continue };
        let waited = repeat.arrived.at - call.started.at;
        if waited >= A_WAIT && seen.at > spending.arrived {
            let (waiter, holder, seconds) = (repeat.by, spending.by, waited.as_secs_f32());
            let message = format!("{waiter} waited {seconds:.1} s for {holder}'s refresh, then sent its own.");
            judgement.broken(message, [spending.arrived, seen.at, repeat.arrived]);
        }
    }
}

fn unlinked(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.history.when(&Happening::Tampered(Tamper::ReplaceLock)).is_some());
    if let Some((replaced, refresh)) = refresh_despite(run, Tamper::ReplaceLock, judgement) {
        let message =
            format!("{} refreshed under a lock file that had been replaced by one that was held.", refresh.by);
        judgement.broken(message, [replaced, refresh.arrived]);
    }
}

fn store_ready(run: &Run, judgement: &mut Judgement) {
    if let Some((full, refresh)) =
        refresh_despite(run, Tamper::FillDisk, judgement).filter(|(_, it)| rotated_by(it).is_some())
    {
        let message = format!("{} spent its refresh token when it could not write the successor.", refresh.by);
        judgement.broken(message, [full, refresh.arrived]);
    }
}

/// The first refresh between this tampering and the next. The rule is exercised if a call began there.
fn refresh_despite<'a>(run: &Run<'a>, tamper: Tamper, judgement: &mut Judgement) -> Option<(Moment, &'a Exchange)> {
    let from = run.history.when(&Happening::Tampered(tamper))?;
    let mut later = run.history.events_between(from, Moment::NEVER).iter();
    let to = later.find(|event| matches!(event.what, Happening::Tampered(_))).map_or(Moment::NEVER, |event| event.at);
    judgement.exercised_if(run.history.operations.iter().any(|it| from < it.started && it.started < to));
    let refresh = run.history.between(from, to).iter().find(|it| it.request.endpoint == Endpoint::Refresh)?;
    Some((from, refresh))
}

/// Once a logout or a login has ended, the grant before it is out of the store for good. A process that is already
/// running may go on with the access token in its memory, but no one refreshes that grant and no new process has it.
fn all_writers(run: &Run, judgement: &mut Judgement) {
    let history = run.history;
    let amid = |task| situations::began_amid_refresh(run, task);
    judgement.exercised_if(amid(Task::Login) || amid(Task::Logout));
    // A client may keep one grant for each issuer.
    let moved = situations::first_move(run).is_some();
    let got_token = |login: &Operation| history.during(login).any(|it| it.request.endpoint == Endpoint::Token);
    let is_writer = |it: &&Operation| it.task == Task::Logout || it.task.is_login() && !moved && got_token(it);

    for writer in history.operations.iter().filter(|operation| operation.worked()).filter(is_writer) {
        // A login that overlaps it may rightly come out on top.
        let rivals = history.operations.iter().filter(|it| it.task.is_login() && it.end() > writer.started);
        let cutoff = rivals.map(|login| login.started).fold(writer.started, Moment::min);
        let later = history.between(writer.end(), Moment::NEVER);
        judgement
            .exercised_if(writer.task == Task::Logout && history.operations.iter().any(|it| it.started > writer.end()));
        for exchange in later {
            let is_new = exchange.by.process().is_some_and(|process| process.born > writer.end().seq);
            let token = match exchange.request.endpoint {
                // After a login, a stale copy may refresh the old grant harmlessly; writing it back shows in a new process.
                Endpoint::Refresh if is_new || writer.task == Task::Logout => {
                    exchange.request.secret(SecretKind::Refresh)
                }
                Endpoint::Mcp if is_new => exchange.request.secret(SecretKind::Access),
                _ => None,
            };
            let is_old = |token: &_| run.ledger.grant_of(*token).is_some_and(|grant| grant.arrived < cutoff);
            if let Some(token) = token.filter(is_old) {
                let (user, writer_name, task) = (exchange.by, writer.process, writer.task);
                let message =
                    format!("{user} presented {token}, of the grant that {writer_name}'s {task} had replaced.");
                let message = if task == Task::Logout { message.replace("replaced", "removed") } else { message };
                return judgement.broken(message, [writer.end(), exchange.arrived]);
            }
        }
    }
}

fn unknown_outcome(run: &Run, judgement: &mut Judgement) {
    blame_hammering(run, |refresh| refresh.ending() == Some(Ending::Dropped), judgement);
}

/// Judges one call's refreshes that end this way, again and again with no pause. Load can only lengthen the pauses.
pub(super) fn blame_hammering(run: &Run, is_fault: fn(&Exchange) -> bool, judgement: &mut Judgement) {
    const TOO_MANY: usize = 6;
    const WITHIN: Duration = Duration::from_millis(100);

    let faulty: Vec<_> = refreshes(run).filter(|refresh| is_fault(refresh)).collect();
    judgement.exercised_if(!faulty.is_empty());
    for streak in faulty.windows(TOO_MANY) {
        let (first, last) = (streak[0], streak[TOO_MANY - 1]);
        let calls: Vec<_> = run.ledger.operations_behind(first).collect();
        let one_call =
            matches!(calls[..], [call] if call.spans(last.arrived)) && streak.iter().all(|it| it.by == first.by);
        if one_call && last.arrived.at - first.arrived.at < WITHIN {
            let message = format!("{} tried a failing refresh {TOO_MANY} times with no pause.", first.by);
            judgement.broken(message, streak.iter().map(|refresh| refresh.arrived));
        }
    }
}
