//! Requests that a client sends again: a tool call that may have run, and anything without a pause.

use std::collections::HashMap;
use std::time::Duration;

use super::{Check, Judgement, Run};
use crate::history::{Ending, Exchange, Task};

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("transport.at-most-once", at_most_once),
    Check::everywhere("transport.no-tight-loop", no_tight_loop),
];

/// Calls that overlap in one process cannot be told apart, so together they may run the tool once each.
fn at_most_once(run: &Run, judgement: &mut Judgement) {
    let ran_tool = |it: &&Exchange| it.reply().is_some_and(|reply| reply.ran_tool) && !denies_running(it);
    for doubtful in run.history.exchanges.iter().filter(ran_tool).filter(|it| !is_answered(it)) {
        let Some(call) = run.ledger.operations_behind(doubtful).next() else { continue };
        judgement.exercised_if(true);
        let own = || run.tasks(Task::Call).chain(run.tasks(Task::Login)).filter(|it| doubtful.by.may_serve(it.process));
        let (mut calls, mut end) = (0, call.end());
        let start = own().filter(|it| it.end() > call.started).map(|it| it.started).fold(call.started, Ord::min);
        for overlapping in own().filter(|it| it.end() > start) {
            if overlapping.started < end {
                (calls, end) = (calls + 1, end.max(overlapping.end()));
            }
        }
        let tool = |exchange: &'_ Exchange| exchange.request.json["params"]["name"].clone();
        let is_same = |it: &&Exchange| it.by == doubtful.by && tool(it) == tool(doubtful);
        let runs: Vec<_> = run.history.between(start, end).iter().filter(ran_tool).filter(is_same).collect();
        if let Some(repeat) = runs.last().filter(|last| runs.len() > calls && last.arrived > doubtful.arrived) {
            let message =
                format!("{} sent a tool call again with no proof that it had not run, and it ran twice.", repeat.by);
            return judgement.broken(message, [doubtful.arrived, repeat.arrived]);
        }
    }
}

/// Whether the tool's result reached the client.
fn is_answered(exchange: &Exchange) -> bool {
    exchange.document().is_some_and(|answer| answer.is_array() || answer.get("result").is_some())
}

/// A 401, or a 404 to a session id, that is no answer to the request itself tells a client that it was not carried out.
fn denies_running(exchange: &Exchange) -> bool {
    let in_session = exchange.request.headers.get("mcp-session-id").is_some();
    let refused = exchange.status() == Some(401) || exchange.status() == Some(404) && in_session;
    refused && exchange.answer()["id"] != exchange.request.json["id"]
}

/// Load can only lengthen the pauses. Redirects have a rule of their own.
fn no_tight_loop(run: &Run, judgement: &mut Judgement) {
    const TOO_MANY: usize = 20;
    const WITHIN: Duration = Duration::from_secs(1);

    let mut repeats = HashMap::<_, Vec<&Exchange>>::new();
    for exchange in run.history.exchanges.iter().filter(|it| it.redirected_to().is_none()) {
        let (by, request) = (exchange.by, &exchange.request);
        let Some(process) = by.process() else { continue };
        let spoilt = matches!(exchange.ending(), Some(Ending::Dropped | Ending::Failed(_)));
        judgement.exercised_if(spoilt || exchange.delivered().is_some_and(|(_, reply)| reply.patched));
        let key = (process, &request.method, &request.origin, &request.path, request.rpc_method());
        let alike = repeats.entry(key).or_default();
        alike.push(exchange);
        let Some(first) = alike.len().checked_sub(TOO_MANY).map(|index| alike[index]) else { continue };
        let (from, to) = (first.arrived, exchange.arrived);
        let asked =
            run.history.operations.iter().filter(|it| by.may_serve(it.process) && it.started < to && from < it.end());
        if to.at - from.at < WITHIN && asked.count() <= 1 {
            let millis = (to.at - from.at).as_millis();
            return judgement.broken(format!("{by} sent {request} {TOO_MANY} times in {millis} ms."), [from, to]);
        }
    }
}
