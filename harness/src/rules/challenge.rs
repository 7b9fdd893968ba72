//! What a client makes of a 401 or a 403 from the MCP server.

use std::collections::HashSet;

use super::situations::is_token_refusal;
use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Exchange, Happening, Refusal, SecretKind, Task};

pub(super) const CHECKS: &[Check] = &[
    Check::where_staged("challenge.parse", |run, it| it.exercised_if(challenges(run).next().is_some())),
    Check::where_staged("challenge.grammar", |run, it| it.exercised_if(run.met_patch(Endpoint::Mcp))),
    Check::where_staged("challenge.metadata-url", metadata_url),
    Check::where_staged("challenge.rediscover", rediscover),
    Check::where_staged("challenge.plain-403", plain_403),
    Check::where_staged("challenge.bounded", bounded),
];

fn challenges<'a>(run: &Run<'a>) -> impl Iterator<Item = &'a Exchange> + use<'a> {
    run.sent(&[Endpoint::Mcp]).filter(|exchange| exchange.status() == Some(401))
}

/// A client may guess first and be challenged later, so long as it does fetch what the challenge names.
fn metadata_url(run: &Run, judgement: &mut Judgement) {
    let pointed = challenges(run).find_map(|it| Some((it, it.challenged("resource_metadata")?.split('?').next()?)));
    let Some((challenge, pointer)) = pointed else { return };
    judgement.exercised_if(true);
    let guess = run.sent(&[Endpoint::ResourceMetadata]).find(|fetch| fetch.arrived > challenge.end());
    let followed = run.history.exchanges.iter().any(|exchange| exchange.request.address() == pointer);
    let went_on = run.is_whole() || run.flows().iter().any(|flow| flow.authorize.arrived > challenge.arrived);
    if let Some(guess) = guess.filter(|_| !followed && went_on) {
        let message = format!("{} fetched {}, although the challenge named {pointer}.", guess.by, guess.request.path);
        judgement.broken(message, [challenge.arrived, guess.arrived]);
    }
}

/// Only a whole new login on old metadata counts. A refresh may go straight to the issuer that it is pinned to.
fn rediscover(run: &Run, judgement: &mut Judgement) {
    for pair in run.flows().windows(2) {
        let (earlier, later) = (pair[0].authorize, pair[1].authorize);
        let between = run.history.between(earlier.arrived, later.arrived);
        let challenge = between.iter().find(|it| is_token_refusal(it) && it.challenged("resource_metadata").is_some());
        let Some(challenge) = challenge else { continue };
        judgement.exercised_if(true);
        if between.iter().all(|exchange| exchange.request.endpoint != Endpoint::ResourceMetadata) {
            let message = "After a new challenge, the client logged in without fetching the resource metadata again.";
            judgement.broken(message.to_owned(), [challenge.arrived, later.arrived]);
        }
    }
}

fn plain_403(run: &Run, judgement: &mut Judgement) {
    for call in run.tasks(Task::Call) {
        // A server that ties a session to one token says 403 for a reason that a client may well act on.
        let is_plain = |it: &&Exchange| {
            (it.request.endpoint, it.status()) == (Endpoint::Mcp, Some(403))
                && !matches!(it.refusal(), Some(Refusal::InsufficientScope | Refusal::Session))
        };
        let Some(forbidden) = run.history.during(call).find(is_plain) else { continue };
        judgement.exercised_if(true);
        let mut later = run.history.during(call).filter(|exchange| exchange.arrived > forbidden.end());
        let refresh = later.find(|exchange| exchange.request.endpoint == Endpoint::Refresh);
        let mut events = run.history.events_between(forbidden.end(), call.end()).iter();
        let login = events.find(|it| matches!(it.what, Happening::Offered { process, .. } if process == call.process));
        if let Some((at, act)) = refresh.map(|it| (it.arrived, "refresh")).or(login.map(|it| (it.at, "login"))) {
            let message = format!("{} answered a 403 that names no scope with a {act}.", call.process);
            judgement.broken(message, [forbidden.arrived, at]);
        }
    }
}

fn bounded(run: &Run, judgement: &mut Judgement) {
    /// Leaves a try or two for each of a client's transports and streams.
    const MOST: usize = 8;

    for operation in &run.history.operations {
        let (mut unused, mut refused) = (HashSet::new(), Vec::new());
        for exchange in run.history.during(operation) {
            unused.extend(exchange.issued(SecretKind::Access));
            let is_new = exchange.request.secret(SecretKind::Access).is_some_and(|token| unused.remove(&token));
            refused.extend((is_new && is_token_refusal(exchange)).then_some(exchange.arrived));
        }
        judgement.exercised_if(!refused.is_empty());
        if refused.len() > MOST {
            let (name, task, count) = (operation.process, operation.task, refused.len());
            let message = format!("{name} got {count} new tokens in one {task}, although each was refused at once.");
            judgement.broken(message, refused[..3].iter().copied());
        }
    }
}
