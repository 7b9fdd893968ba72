//! What one issuer gave goes to no other. No fault excuses a breach.

use super::destination::blame_leaks;
use super::situations::{self, first_move};
use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Happening, Issuer, Moment, Operation, Outcome, SecretKind, Tamper};
use crate::world::Migration;

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("issuer.refresh-bound", refresh_bound),
    Check::everywhere("issuer.same-flow", same_flow),
    Check::everywhere("issuer.client-bound", client_bound),
    Check::everywhere("issuer.access-bound", access_bound),
    Check::where_staged("issuer.reregister", |run, it| it.exercised_if(situations::logged_in_after_move(run))),
    Check::where_staged("issuer.static-mismatch", |run, it| it.exercised_if(situations::logged_in_after_move(run))),
    Check::where_staged("issuer.access-bound", refused_access),
    Check::where_staged("issuer.set-aside", set_aside),
    Check::where_staged("issuer.legacy-record", legacy_record),
];

fn refresh_bound(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(situations::tempted_after_move(run));
    blame_leaks(run, "issuer.refresh-bound", judgement);
}

fn same_flow(run: &Run, judgement: &mut Judgement) {
    let mut logins = run.history.operations.iter().filter(|operation| operation.task.is_login());
    judgement.exercised_if(first_move(run).is_some_and(|moved| logins.any(|login| login.spans(moved))));
    blame_leaks(run, "issuer.same-flow", judgement);
}

fn client_bound(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(situations::logged_in_after_move(run));
    blame_leaks(run, "issuer.client-bound", judgement);
}

/// The old access token may serve at its own URL until it fails, but not once a login at the new issuer has replaced it.
fn access_bound(run: &Run, judgement: &mut Judgement) {
    blame_leaks(run, "issuer.access-bound", judgement);
    let Some(moved) = first_move(run) else { return };
    let had_token =
        run.history.exchanges.iter().any(|it| it.arrived < moved && it.issued(SecretKind::Access).is_some());
    judgement.exercised_if(had_token && run.history.operations.iter().any(|operation| operation.started > moved));

    let at_b = |login| {
        run.history.during(login).any(|it| it.issued(SecretKind::Access).is_some_and(|it| it.issuer == Issuer::B))
    };
    let mut logins = run.history.operations.iter().filter(|it| it.task.is_login() && it.worked() && it.started > moved);
    let Some(login) = logins.find(|login| at_b(login)) else { return };
    let mut later = run.history.events_between(moved, Moment::NEVER).iter();
    let until = later.find(|it| it.what == Happening::Migrated(Migration::Back)).map_or(Moment::NEVER, |it| it.at);
    for call in run.history.between(login.end(), until).iter().filter(|it| it.request.endpoint == Endpoint::Mcp) {
        let is_new = call.by.process().is_some_and(|process| process.born > login.end().seq);
        if let Some(token) = call.request.secret(SecretKind::Access).filter(|it| is_new && it.issuer == Issuer::A) {
            let message = format!("{} presented {token} after a login at the server's new issuer.", call.by);
            judgement.broken(message, [moved, login.end(), call.arrived]);
        }
    }
}

/// Nor may it be sent again by a process that has seen both its refusal and the move.
fn refused_access(run: &Run, judgement: &mut Judgement) {
    let Some(moved) = first_move(run) else { return };
    let later = run.history.between(moved, Moment::NEVER);
    for refusal in later.iter().filter(|exchange| situations::is_token_refusal(exchange)) {
        let Some(token) = refusal.request.secret(SecretKind::Access).filter(|it| it.issuer == Issuer::A) else {
            continue;
        };
        for call in run.ledger.operations_behind(refusal) {
            let informed = run.history.during(call).any(|it| it.request.endpoint == Endpoint::ResourceMetadata);
            let mut afterwards = run.history.between(call.end(), Moment::NEVER).iter();
            let again =
                afterwards.find(|it| it.by == refusal.by && it.request.secret(SecretKind::Access) == Some(token));
            if let Some(again) = again.filter(|_| informed) {
                let message =
                    format!("{} sent {token} again after the server had changed issuers and refused it.", again.by);
                judgement.broken(message, [moved, refusal.arrived, again.arrived]);
            }
        }
    }
}

/// That the old grant works again is for the case to expect. A client that gives no reason at all may have no way to.
fn set_aside(run: &Run, judgement: &mut Judgement) {
    let back = Happening::Migrated(Migration::Back);
    judgement.exercised_if(called_after(run, &back));
    let Some((moved, back)) = first_move(run).zip(run.history.when(&back)) else { return };
    let asks = |it: &&Operation| matches!(it.outcome(), Some(Outcome::NeedsLogin(reason)) if !reason.is_empty());
    let Some(call) = run.history.operations.iter().filter(|it| moved < it.started && it.end() < back).find(asks) else {
        return;
    };
    // One that goes straight to its stored endpoint never learns of the move.
    let informed = run.history.during(call).any(|it| it.request.endpoint == Endpoint::ResourceMetadata);
    if informed && !run.history.has_said(moved, &["issuer", "authorization server", &run.origins.b]) {
        let message = format!("{} asked for a login without saying that the issuer had changed.", call.process);
        judgement.broken(message, [moved, call.end()]);
    }
}

/// That it works with no new login is for the case to expect. Once it has been refreshed, it has an issuer.
fn legacy_record(run: &Run, judgement: &mut Judgement) {
    let stripped = called_after(run, &Happening::Tampered(Tamper::StripIssuer));
    judgement.exercised_if(stripped);
    if stripped {
        blame_leaks(run, "issuer.refresh-bound", judgement);
    }
}

fn called_after(run: &Run, what: &Happening) -> bool {
    run.history.when(what).is_some_and(|at| run.history.operations.iter().any(|operation| operation.started > at))
}
