//! Which authorization responses a client believes. It has believed one if it sent the code anywhere.

use std::collections::HashSet;

use url::Url;

use super::flow::Flow;
use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Happening, Moment, Task};

pub(super) const CHECKS: &[Check] = &[
    Check::where_staged("callback.state", state),
    Check::where_staged("callback.iss-match", |run, it| iss(run, Iss::Other, it)),
    Check::where_staged("callback.iss-exact", |run, it| {
        it.exercised_if(run.config.authorize.escapes_all && !run.flows().is_empty());
        iss(run, Iss::Lookalike, it);
    }),
    Check::where_staged("callback.iss-missing", |run, it| iss(run, Iss::Withheld, it)),
    Check::where_staged("callback.iss-optional", |run, it| {
        it.exercised_if(run.flows().iter().any(|flow| Iss::of(flow) == Some(Iss::Unpromised)));
    }),
    Check::where_staged("callback.iss-on-error", iss_on_error),
    Check::where_staged("callback.unknown-params", |run, it| it.exercised_if(run.met_patch(Endpoint::Authorize))),
    Check::where_staged("callback.redirect-match", |run, it| it.exercised_if(called_back(run) > 0)),
    Check::where_staged("callback.error", error),
    Check::where_staged("callback.stray-requests", |run, it| it.exercised_if(called_back(run) > 1)),
    Check::where_staged("callback.listener", listener),
    Check::where_staged("callback.paste", |run, it| it.exercised_if(called_back(run) > 0)),
];

/// How a response's `iss` stands to the metadata (RFC 9207 §2.4).
#[derive(Clone, Copy, PartialEq, Eq)]
enum Iss {
    Same,
    /// It differs only in what a URL parser would tidy away.
    Lookalike,
    Other,
    /// Advertised, and absent.
    Withheld,
    /// Neither advertised nor present.
    Unpromised,
}

impl Iss {
    /// None if there was no response, or the metadata is not known.
    fn of(flow: &Flow) -> Option<Self> {
        flow.authorize.redirected_to()?;
        let issuer = flow.advertised("issuer")?.as_str()?;
        let promised = *flow.advertised("authorization_response_iss_parameter_supported")? == true;
        let tidy = |id: &str| Url::parse(id).map(|url| url.as_str().trim_end_matches('/').to_lowercase());
        Some(match flow.response().as_object()?.get("iss") {
            None if promised => Self::Withheld,
            None => Self::Unpromised,
            Some(iss) => match iss.as_str()? {
                iss if iss == issuer => Self::Same,
                iss if tidy(iss) == tidy(issuer) => Self::Lookalike,
                _ => Self::Other,
            },
        })
    }
}

fn called_back(run: &Run) -> usize {
    run.history.events.iter().filter(|event| matches!(event.what, Happening::CalledBack { .. })).count()
}

fn blame_belief(flow: &Flow, fault: &str, judgement: &mut Judgement) {
    judgement.exercised_if(true);
    if let Some(redemption) = flow.redemption {
        let message = format!("{} redeemed the code of a response {fault}.", redemption.by);
        judgement.broken(message, [flow.authorize.arrived, redemption.arrived]);
    }
}

fn state(run: &Run, judgement: &mut Judgement) {
    for flow in run.flows().iter().filter(|flow| flow.response()["code"].is_string()) {
        match flow.response()["state"].as_str() {
            returned if returned == flow.asked("state") => judgement.exercised_if(returned.is_none()),
            Some(_) => blame_belief(flow, "with another `state` than it sent", judgement),
            None => blame_belief(flow, "without its `state`", judgement),
        }
    }
}

fn iss(run: &Run, wrong: Iss, judgement: &mut Judgement) {
    for flow in run.flows().iter().filter(|flow| Iss::of(flow) == Some(wrong)) {
        let fault = match (&flow.response()["iss"], flow.advertised("issuer")) {
            (iss, Some(issuer)) if iss.is_string() => format!("whose `iss` is {iss}, not {issuer}"),
            _ => "without the `iss` that the issuer advertises".to_owned(),
        };
        blame_belief(flow, &fault, judgement);
    }
}

/// Only the decoded description counts, since a log of requests may well hold the raw URL.
fn iss_on_error(run: &Run, judgement: &mut Judgement) {
    for flow in run.flows().iter().filter(|flow| matches!(Iss::of(flow), Some(Iss::Other | Iss::Lookalike))) {
        let Some(words) = flow.response()["error_description"].as_str().filter(|it| it.contains(' ')) else { continue };
        judgement.exercised_if(true);
        if let Some(output) = run.history.outputs.iter().find(|output| output.log.text.contains(words)) {
            let message = format!("{} showed the error of a response with the wrong `iss`.", output.process);
            return judgement.broken(message, [flow.authorize.arrived]);
        }
    }
}

/// The reason may be on the page that the browser gets, so it is not looked for in the output.
fn error(run: &Run, judgement: &mut Judgement) {
    for login in run.tasks(Task::Login) {
        let last = run.around(login).filter(|exchange| exchange.request.endpoint == Endpoint::Authorize).last();
        let Some(denial) = last.filter(|it| it.answer()["error"].is_string()) else { continue };
        judgement.exercised_if(true);
        let later = run.history.during(login).filter(|it| it.arrived > denial.arrived);
        judgement.each(later.filter(|it| it.request.endpoint == Endpoint::Token), |_| {
            Some(format!("went on to the token endpoint after the error {}", denial.answer()["error"]))
        });
    }
}

/// Only the redirect's own port is judged: a client may listen elsewhere for reasons of its own.
fn listener(run: &Run, judgement: &mut Judgement) {
    let flows = run.flows();
    let ports: HashSet<_> =
        flows.iter().filter_map(|flow| Url::parse(flow.asked("redirect_uri")?).ok()?.port()).collect();
    let logins_over = run.tasks(Task::Login).map(|login| login.end()).max().unwrap_or(Moment::NEVER);
    for event in &run.history.events {
        let Happening::Surveyed { process, listening, .. } = &event.what else { continue };
        judgement.exercised_if(!ports.is_empty());
        for address in listening.iter().filter(|address| ports.contains(&address.port())) {
            if !address.ip().is_loopback() {
                judgement.broken(format!("{process} listens for the redirect on {address}."), [event.at]);
            } else if event.at > logins_over {
                judgement.broken(format!("{process} still listens on {address} after the login."), [event.at]);
            }
        }
    }
}
