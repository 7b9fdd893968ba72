//! The device flow (RFC 8628).

use std::collections::BTreeMap;
use std::time::Duration;

use super::resource::without_resource;
use super::{Check, Judgement, Run};
use crate::history::{Ending, Endpoint, Exchange, Secret, SecretKind, Task};

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("device.request", request),
    Check::where_staged("device.user-code", user_code),
    Check::where_staged("device.interval", |run, it| pace(run, false, it)),
    Check::where_staged("device.slow-down", |run, it| pace(run, true, it)),
    Check::where_staged("device.backoff", backoff),
    Check::where_staged("device.stop", stop),
    Check::where_staged("device.no-restart", no_restart),
    Check::where_staged("device.resource", |run, it| {
        it.each(run.served(&[Endpoint::Device]), |start| without_resource(start, "asked for a device code"));
        it.each(polls(run), |poll| without_resource(poll, "polled"));
    }),
];

const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:device_code";
/// The interval if none is given, and what each `slow_down` adds.
const FIVE_SECONDS: Duration = Duration::from_secs(5);

/// One device code's polls, and the interval that came with it.
struct Polling<'a> {
    interval: Duration,
    polls: Vec<&'a Exchange>,
}

fn polls<'a>(run: &Run<'a>) -> impl Iterator<Item = &'a Exchange> + use<'a> {
    run.served(&[Endpoint::Token]).filter(|exchange| exchange.request.secret(SecretKind::DeviceCode).is_some())
}

fn pollings<'a>(run: &Run<'a>) -> impl Iterator<Item = Polling<'a>> + use<'a> {
    let begun = run.sent(&[Endpoint::Device]).filter_map(|start| {
        let interval = start.answer()["interval"].as_u64().map_or(FIVE_SECONDS, Duration::from_secs);
        Some((start.issued(SecretKind::DeviceCode)?, Polling { interval, polls: Vec::new() }))
    });
    let mut all: BTreeMap<Secret, Polling> = begun.collect();
    for poll in polls(run) {
        let polling = poll.request.secret(SecretKind::DeviceCode).and_then(|code| all.get_mut(&code));
        polling.into_iter().for_each(|polling| polling.polls.push(poll));
    }
    all.into_values()
}

fn error_of(poll: &Exchange) -> Option<&str> {
    poll.delivered()?.1.json["error"].as_str()
}

fn request(run: &Run, judgement: &mut Judgement) {
    judgement.each(run.served(&[Endpoint::Device]).chain(polls(run)), |exchange| {
        let request = &exchange.request;
        let is_poll = request.endpoint == Endpoint::Token;
        let fault = match () {
            () if !request.posts_form() => "by something other than a POST of a form",
            () if !request.names_client() => "without saying which client it is",
            () if is_poll && request.field("grant_type") != Some(GRANT_TYPE) => {
                "without the device flow's `grant_type`"
            }
            () if is_poll && request.field("device_code").is_none() => "without `device_code`",
            () => return None,
        };
        Some(format!("{} {fault}", if is_poll { "polled" } else { "asked for a device code" }))
    });
}

/// Inside a URL, the code is not shown as something to compare.
fn user_code(run: &Run, judgement: &mut Judgement) {
    for login in run.tasks(Task::DeviceLogin).filter(|login| login.worked()) {
        let words = run.shown_by(login).split_whitespace().filter(|word| !word.contains("://"));
        let shown = words.collect::<String>().replace('-', "");
        let start = run.history.during(login).rfind(|exchange| exchange.request.endpoint == Endpoint::Device);
        judgement.each(start, |start| {
            let code = start.answer()["user_code"].as_str()?;
            (!shown.contains(&code.replace('-', ""))).then(|| format!("did not show the user code {code}"))
        });
    }
}

/// Judges the waits before any `slow_down`, or those after one.
fn pace(run: &Run, slowed: bool, judgement: &mut Judgement) {
    for Polling { interval, polls } in pollings(run) {
        let mut owed = interval;
        for pair in polls.windows(2) {
            owed += if error_of(pair[0]) == Some("slow_down") { FIVE_SECONDS } else { Duration::ZERO };
            if slowed != (owed > interval) {
                continue;
            }
            judgement.exercised_if(true);
            // A busy machine can delay one punctual poll and not the next.
            let slack = (owed / 2).min(Duration::from_secs(2));
            let waited = pair[1].arrived.at - pair[0].arrived.at;
            if waited < owed - slack {
                let (waited, owed) = (waited.as_secs_f64(), owed.as_secs());
                let message = format!("{} polled again after {waited:.1} s, when {owed} s were due.", pair[1].by);
                judgement.broken(message, pair.iter().map(|poll| poll.arrived));
            }
        }
    }
}

/// A client that waits for ever has met no timeout, and one that gives up polls no more.
fn backoff(run: &Run, judgement: &mut Judgement) {
    for Polling { interval, polls } in pollings(run) {
        judgement.exercised_if(polls.iter().any(|poll| poll.held.is_some()));
        let Some(timeout) = polls.iter().position(|poll| poll.ending() == Some(Ending::Abandoned)) else { continue };
        let waits: Vec<_> =
            polls[timeout..].windows(2).map(|it| it[1].arrived.at.saturating_sub(it[0].end().at)).collect();
        if let Some(last) = polls.last().filter(|_| waits.len() > 1 && waits.iter().all(|it| *it < interval * 11 / 10))
        {
            let message = format!("{} polled as often as before after a poll had timed out.", last.by);
            judgement.broken(message, [polls[timeout].arrived, last.arrived]);
        }
    }
}

/// Vendors spell "not yet" in many ways, so only the two errors that can mean nothing else are judged.
fn stop(run: &Run, judgement: &mut Judgement) {
    for Polling { polls, .. } in pollings(run) {
        let is_final = |poll: &&&Exchange| match error_of(poll) {
            Some("access_denied" | "expired_token") => true,
            // Under a 5xx these may be a gateway's, which a client may sit out.
            Some("server_error" | "temporarily_unavailable") => {
                poll.delivered().is_some_and(|(_, it)| it.status == 400)
            }
            _ => false,
        };
        let Some(last) = polls.iter().find(is_final) else { continue };
        judgement.exercised_if(true);
        judgement.each(polls.iter().copied().filter(|poll| poll.arrived > last.end()), |_| {
            Some(format!("went on polling after `{}`", error_of(last)?))
        });
    }
}

fn no_restart(run: &Run, judgement: &mut Judgement) {
    for login in run.tasks(Task::DeviceLogin) {
        let mut exchanges = run.history.during(login);
        judgement.exercised_if(exchanges.any(|poll| error_of(poll) == Some("expired_token")));
        judgement.each(exchanges.filter(|exchange| exchange.request.endpoint == Endpoint::Device), |_| {
            Some("asked for a new code by itself after `expired_token`".to_owned())
        });
    }
}
