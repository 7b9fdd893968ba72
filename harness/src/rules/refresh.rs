//! When and how one process refreshes.

use std::time::Duration;

use super::fence::{Lapse, blame_hammering, blame_replays};
use super::ledger::{presented_by, rotated_by};
use super::situations::{is_passing_failure, is_token_refusal, omits_refresh_token, refreshes};
use super::{Check, Judgement, Run};
use crate::history::{
    Ending, Endpoint, Exchange, Expiry, Happening, Moment, Outcome, Refusal, Secret, SecretKind, Sender, Task,
};

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("refresh.request", request),
    Check::everywhere("refresh.client-id", client_id),
    Check::everywhere("refresh.rotation", rotation),
    Check::everywhere("refresh.diagnosis", diagnosis),
    Check::everywhere("refresh.transient", |run, it| blame_hammering(run, is_passing_failure, it)),
    Check::everywhere("refresh.on-401", |run, it| it.exercised_if(run.history.exchanges.iter().any(is_token_refusal))),
    Check::everywhere("refresh.carry-over", |run, it| it.exercised_if(refreshes(run).any(omits_refresh_token))),
    Check::where_staged("refresh.optional", |run, it| {
        it.exercised_if(run.history.requests_to(Endpoint::Token).any(omits_refresh_token));
    }),
    Check::where_staged("refresh.by-clock", |run, it| {
        it.exercised_if(run.history.when(&Happening::Expired(Expiry::ByClock)).is_some());
    }),
    Check::where_staged("refresh.timeout", timeout),
    Check::where_staged("refresh.expiry", expiry),
    Check::where_staged("refresh.dead-grant", dead_grant),
];

fn request(run: &Run, judgement: &mut Judgement) {
    for refresh in refreshes(run) {
        judgement.exercised_if(true);
        // Finding the grant walks the whole chain of refreshes.
        let token = refresh.request.secret(SecretKind::Refresh).filter(|_| refresh.refusal() == Some(Refusal::Scope));
        let granted = token.and_then(|token| run.ledger.grant_of(token));
        let granted = granted.and_then(|grant| grant.reply()?.json["scope"].as_str());
        let is_extra = |scope: &&str| granted.is_some_and(|granted| granted.split([' ', ',']).all(|it| it != *scope));
        let extra = refresh.request.form.get("scope").and_then(|asked| asked.split(' ').find(is_extra));
        if refresh.request.form.get("refresh_token").is_none_or(str::is_empty) {
            judgement
                .broken(format!("{}'s refresh had no `refresh_token` in its form.", refresh.by), [refresh.arrived]);
        } else if let Some(extra) = extra {
            let message = format!("{}'s refresh asked for `{extra}`, which the grant does not hold.", refresh.by);
            judgement.broken(message, [refresh.arrived]);
        }
    }
}

fn client_id(run: &Run, judgement: &mut Judgement) {
    for refresh in refreshes(run) {
        let (form, headers) = (&refresh.request.form, &refresh.request.headers);
        let authenticates = headers.get("authorization").or(form.get("client_secret")).or(form.get("client_assertion"));
        judgement.exercised_if(authenticates.is_none());
        if authenticates.or(form.get("client_id")).is_none() {
            judgement.broken(format!("{}'s refresh did not say which client it is.", refresh.by), [refresh.arrived]);
        }
    }
}

fn rotation(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(refreshes(run).filter_map(rotated_by).count() > 1);
    blame_replays(run, Lapse::Forgotten, judgement);
}

fn diagnosis(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.history.operations.iter().any(|operation| operation.task == Task::Doctor));
    // A diagnosis need never use what it was given, so there may be no proof of receipt. That it ended is proof enough.
    let diagnoses = run.history.operations.iter().filter(|it| it.task == Task::Doctor && it.worked());
    for diagnosis in diagnoses {
        for spending in
            run.history.during(diagnosis).filter(|it| it.delivered().is_some() && matches!(it.by, Sender::Process(_)))
        {
            let Some(token) = rotated_by(spending) else { continue };
            let mut later = run.history.between(diagnosis.end(), Moment::NEVER).iter();
            let is_new = |it: &Exchange| it.by.process().is_some_and(|process| process.born > diagnosis.end().seq);
            if let Some(repeat) = later.find(|it| presented_by(it) == Some(token) && is_new(it)) {
                let message = format!(
                    "a diagnosis exchanged {token} and did not save the result; {} presented it again.",
                    repeat.by
                );
                judgement.broken(message, [spending.arrived, repeat.arrived]);
            }
        }
    }
}

fn timeout(run: &Run, judgement: &mut Judgement) {
    const LONGEST: Duration = Duration::from_secs(120);

    for refresh in refreshes(run).filter(|refresh| refresh.held.is_some()) {
        let Some((end, ending)) = refresh.ended else { continue };
        judgement
            .exercised_if(ending == Ending::Abandoned && run.ledger.sender_ended(refresh).is_none_or(|at| at > end));
        if end.at - refresh.arrived.at >= LONGEST {
            let message = format!("{} was still waiting for its refresh after {} s.", refresh.by, LONGEST.as_secs());
            judgement.broken(message, [refresh.arrived, end]);
        }
    }
}

/// Neither late, nor so early that every call refreshes.
fn expiry(run: &Run, judgement: &mut Judgement) {
    const HABIT: usize = 3;

    // This takes every token to be of one grant, which only a plan can arrange.
    if !run.is_whole() {
        return;
    }
    blame_late_use(run, false, judgement);
    let mut needless = Vec::new();
    let mut latest: Option<&Exchange> = None;
    for exchange in &run.history.exchanges {
        let is_young =
            |issue: &Exchange| lifetime(issue).is_none_or(|life| exchange.arrived.at - issue.arrived.at < life / 4);
        judgement.exercised_if(exchange.request.endpoint == Endpoint::Mcp && latest.is_some_and(is_young));
        if exchange.request.endpoint == Endpoint::Refresh && latest.is_some_and(is_young) {
            needless.push(exchange);
        }
        if exchange.issued(SecretKind::Access).is_some() || is_token_refusal(exchange) {
            latest = exchange.issued(SecretKind::Access).map(|_| exchange);
        }
    }
    if let Some(last) = needless.get(HABIT - 1) {
        let message = format!("{} refreshed {} tokens that were still fresh.", last.by, needless.len());
        judgement.broken(message, needless[..HABIT].iter().map(|refresh| refresh.arrived));
    }
}

/// Judges calls that began well after their token's stated end: by the process that was given the token or, with
/// `restarted`, by one that started later.
pub(super) fn blame_late_use(run: &Run, restarted: bool, judgement: &mut Judgement) {
    /// For clients that count whole seconds.
    const LEEWAY: Duration = Duration::from_secs(1);

    for issue in run.history.exchanges.iter().filter(|exchange| exchange.issued(SecretKind::Refresh).is_some()) {
        let (Some(token), Some(life)) = (issue.issued(SecretKind::Access), lifetime(issue)) else { continue };
        // The client may start its clock at any time before it answers.
        let saved = run.ledger.operations_behind(issue).map(|it| it.end()).max().unwrap_or(issue.end());
        let late = run.history.operations.iter().filter(|it| it.started.at.saturating_sub(saved.at) > life + LEEWAY);
        for call in late.filter(|call| !restarted || call.process.born > saved.seq) {
            judgement.exercised_if(true);
            let uses = |it: &&Exchange| {
                it.request.endpoint == Endpoint::Mcp && it.request.secret(SecretKind::Access) == Some(token)
            };
            if let Some(used) = run.history.during(call).find(uses) {
                let (age, life) = ((used.arrived.at - issue.arrived.at).as_secs_f32(), life.as_secs());
                let message =
                    format!("{} sent {token} after {age:.1} s, although it was issued for {life} s.", used.by);
                judgement.broken(message, [issue.arrived, used.arrived]);
            }
        }
    }
}

fn lifetime(issue: &Exchange) -> Option<Duration> {
    let stated = &issue.reply()?.json["expires_in"];
    stated.as_u64().or_else(|| stated.as_str()?.parse().ok()).map(Duration::from_secs)
}

fn dead_grant(run: &Run, judgement: &mut Judgement) {
    let verdict = |refresh: &Exchange| -> Option<(Secret, Moment)> {
        let (_, reply) = refresh.delivered().filter(|(_, reply)| reply.json["error"] == "invalid_grant")?;
        let heard = run.ledger.operations_behind(refresh).filter(|it| it.outcome() != Some(&Outcome::Interrupted));
        presented_by(refresh).filter(|_| reply.issued.is_empty()).zip(heard.map(|operation| operation.end()).max())
    };
    let Some((refusal, (token, known))) = refreshes(run).find_map(|it| Some((it, verdict(it)?))) else { return };
    for call in run.history.operations.iter().filter(|it| it.task == Task::Call && it.process.born > known.seq) {
        judgement.exercised_if(true);
        if let Some(repeat) = run.history.during(call).find(|exchange| presented_by(exchange) == Some(token)) {
            let message = format!("{} presented {token}, which an earlier run had been told is dead.", repeat.by);
            judgement.broken(message, [refusal.arrived, repeat.arrived]);
        }
    }
}
