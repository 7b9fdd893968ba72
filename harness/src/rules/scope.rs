//! Which scopes a client asks for, at first and in a step-up.

use std::collections::HashMap;

use super::evidence::strings;
use super::flow::Flow;
use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Refusal, SecretKind, Sender, Task};

pub(super) const CHECKS: &[Check] = &[
    Check::where_staged("scope.from-challenge", |run, it| from_challenge(run, |_, _| true, it)),
    Check::where_staged("scope.not-filtered", |run, it| {
        from_challenge(run, |flow, scope| flow.resource.is_some() && !listed(flow).contains(&scope), it);
    }),
    Check::where_staged("scope.from-prm", from_prm),
    Check::where_staged("scope.omit", omit),
    Check::where_staged("scope.step-up", |run, it| it.exercised_if(lacked_scope(run))),
    Check::where_staged("scope.union", union),
    Check::where_staged("scope.retry-limit", retry_limit),
    Check::where_staged("scope.offline-access", offline_access),
    Check::where_staged("scope.granted", granted),
];

const OFFLINE: &str = "offline_access";

fn lacked_scope(run: &Run) -> bool {
    run.sent(&[Endpoint::Mcp]).any(|call| call.refusal() == Some(Refusal::InsufficientScope))
}

/// The flows before any step-up, which has rules of its own.
fn first_logins<'a>(run: &Run<'a>) -> impl Iterator<Item = Flow<'a>> + use<'a> {
    run.flows().into_iter().take_while(|flow| flow.step_up.is_none())
}

fn challenged<'a>(flow: &Flow<'a>) -> Vec<&'a str> {
    flow.challenge.and_then(|challenge| challenge.challenged("scope")).unwrap_or_default().split_whitespace().collect()
}

fn listed<'a>(flow: &Flow<'a>) -> Vec<&'a str> {
    flow.resource.iter().flat_map(|fetch| strings(&fetch.answer()["scopes_supported"])).collect()
}

fn left_out<'a>(flow: &Flow, due: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let asked = flow.scopes();
    due.into_iter().find(|scope| *scope != OFFLINE && !asked.contains(scope))
}

fn from_challenge(run: &Run, counts: fn(&Flow, &str) -> bool, judgement: &mut Judgement) {
    judgement.each_flow(first_logins(run).filter(|flow| !challenged(flow).is_empty()), |flow| {
        let scope = left_out(flow, challenged(flow).into_iter().filter(|scope| counts(flow, scope)))?;
        Some(format!("leaves out `{scope}`, which the challenge named"))
    });
}

fn from_prm(run: &Run, judgement: &mut Judgement) {
    let unchallenged = first_logins(run).filter(|flow| challenged(flow).is_empty() && !listed(flow).is_empty());
    judgement.each_flow(unchallenged.filter(|_| run.config.scopes.challenge.is_empty()), |flow| {
        Some(format!("leaves out `{}`, which the resource metadata lists", left_out(flow, listed(flow))?))
    });
}

fn omit(run: &Run, judgement: &mut Judgement) {
    let unguided = |flow: &Flow| flow.resource.is_some() && listed(flow).is_empty() && challenged(flow).is_empty();
    judgement.each_flow(
        first_logins(run).filter(unguided).filter(|_| run.config.scopes.challenge.is_empty()),
        |flow| {
            let invented = flow.scopes().into_iter().find(|scope| *scope != OFFLINE)?;
            Some(format!("asks for `{invented}`, although neither the challenge nor the resource names a scope"))
        },
    );
}

fn union(run: &Run, judgement: &mut Judgement) {
    if !lacked_scope(run) {
        return;
    }
    let mut earlier = Vec::new();
    judgement.each_flow(run.flows(), |flow| {
        let before = std::mem::replace(&mut earlier, flow.scopes());
        let dropped = left_out(flow, before).filter(|_| flow.step_up.is_some())?;
        Some(format!("of a step-up drops `{dropped}`, which the one before it asked for"))
    });
}

/// A user who logs in again begins another operation, so only the authorizations within one are counted.
fn retry_limit(run: &Run, judgement: &mut Judgement) {
    const MOST: usize = 3;

    judgement.exercised_if(lacked_scope(run));
    for login in run.tasks(Task::Login) {
        let granted = run.around(login).filter(|it| it.by == Sender::Browser && it.issued(SecretKind::Code).is_some());
        let granted: Vec<_> = granted.map(|authorize| authorize.arrived).collect();
        if granted.len() > MOST {
            let message = format!("{} sent its user to the browser {} times in a row.", login.process, granted.len());
            judgement.broken(message, granted.into_iter().take(MOST + 1));
        }
    }
}

fn offline_access(run: &Run, judgement: &mut Judgement) {
    judgement.each_flow(run.flows(), |flow| {
        let offered = strings(flow.advertised("scopes_supported")?).chain(listed(flow)).chain(challenged(flow));
        let unasked = flow.scopes().contains(&OFFLINE) && offered.into_iter().all(|scope| scope != OFFLINE);
        unasked.then(|| format!("asks for `{OFFLINE}`, which the issuer does not list"))
    });
}

/// What a client stored shows only in the `scope` of a refresh.
fn granted(run: &Run, judgement: &mut Judgement) {
    let mut held = HashMap::new();
    for grant in run.served(&[Endpoint::Token, Endpoint::Refresh]) {
        let before = grant.request.secret(SecretKind::Refresh).and_then(|token| held.get(&token).copied());
        judgement.each((grant.request.endpoint == Endpoint::Refresh).then_some(grant), |refresh| {
            let (asked, before): (_, &str) = refresh.request.field("scope").zip(before)?;
            let extra = asked.split(' ').find(|scope| *scope != OFFLINE && before.split(' ').all(|it| it != *scope))?;
            Some(format!("took `{extra}` for granted, and asked for it in a refresh"))
        });
        held.extend(grant.issued(SecretKind::Refresh).zip(before.or(grant.answer()["scope"].as_str())));
    }
}
