//! The live log, one line for each thing that happened.

use grantlab_reports::Finding;
use serde::Serialize;

use crate::history::{Ending, Endpoint, Exchange, Moment, Party, Reply};
use crate::world::World;

/// One line of the live log. Secrets are symbols, but the rest may be a client's own text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Line {
    /// Its place in the log, from 1.
    pub number: u64,
    /// Milliseconds since the server started.
    pub millis: u64,
    /// What sort of thing happened.
    pub kind: LineKind,
    /// Whom a request went to, or the rule that was broken.
    pub subject: String,
    /// The request, the change or the offence.
    pub text: String,
    /// What became of a request, or the level of a rule.
    pub result: String,
    /// Why a request was refused, what is odd about its reply, or how to keep a rule.
    pub remark: String,
}

/// What sort of thing a [`Line`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LineKind {
    /// A request was answered.
    Answered,
    /// A request was refused, or got no answer.
    Refused,
    /// A gate holds a request.
    Held,
    /// The world was changed, or a connection failed.
    Event,
    /// The client broke a rule.
    Violation,
}

/// A client's text can be as long as its request.
const LONGEST: usize = 400;

impl Line {
    fn new(at: Moment, kind: LineKind, [subject, text, result, remark]: [String; 4]) -> Self {
        let cut = |mut text: String| {
            if text.len() > LONGEST
                && let Some((end, _)) = text.char_indices().nth(LONGEST)
            {
                text = format!("{}…", &text[..end]);
            }
            text
        };
        let millis = at.at.as_millis() as u64;
        Self { number: 0, millis, kind, subject, text: cut(text), result: cut(result), remark: cut(remark) }
    }

    pub(super) fn of_hold(exchange: &Exchange, at: Moment) -> Self {
        let acted = exchange.committed.as_ref().is_some_and(|(committed, _)| *committed < at);
        let remark = if acted { "the server has acted" } else { "the server has not acted yet" };
        Self::of_request(exchange, at, LineKind::Held, "held".to_owned(), remark.to_owned())
    }

    pub(super) fn of_end(exchange: &Exchange, (at, ending): (Moment, Ending), world: &World) -> Self {
        let lost = || exchange.reply().map(|reply| format!("the reply was {reply}")).unwrap_or_default();
        let (kind, result, remark) = match (ending, exchange.reply()) {
            (Ending::Delivered, Some(reply)) => {
                let refused = reply.refusal.is_some() || reply.status >= 400;
                (
                    if refused { LineKind::Refused } else { LineKind::Answered },
                    reply.to_string(),
                    remark(exchange, reply, world),
                )
            }
            (Ending::Failed(status), _) => (LineKind::Refused, format!("{status} from a gateway"), lost()),
            (Ending::Dropped, _) => (LineKind::Refused, "connection cut".to_owned(), lost()),
            _ => (LineKind::Refused, "the client hung up".to_owned(), lost()),
        };
        Self::of_request(exchange, at, kind, result, remark)
    }

    pub(super) fn of_change(at: Moment, text: String) -> Self {
        Self::new(at, LineKind::Event, [String::new(), text, String::new(), String::new()])
    }

    pub(super) fn of_finding(finding: &Finding, fix: &str, at: Moment) -> Self {
        let level = format!("{:?}", finding.level).to_uppercase();
        Self::new(at, LineKind::Violation, [finding.rule.clone(), finding.message.clone(), level, fix.to_owned()])
    }

    fn of_request(exchange: &Exchange, at: Moment, kind: LineKind, result: String, remark: String) -> Self {
        Self::new(at, kind, [exchange.request.party.to_string(), exchange.request.to_string(), result, remark])
    }
}

fn remark(exchange: &Exchange, reply: &Reply, world: &World) -> String {
    let patched = reply.patched.then(|| "a quirk shaped this reply".to_owned());
    let remarks = [reply.reason.clone(), odd_iss(exchange, reply, world), patched];
    remarks.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// A client that rejects a callback sends nothing more, so the log would not otherwise show why it stopped.
fn odd_iss(exchange: &Exchange, reply: &Reply, world: &World) -> Option<String> {
    let (Party::Issuer(issuer), Endpoint::Authorize | Endpoint::Consent, 302) =
        (exchange.request.party, exchange.request.endpoint, reply.status)
    else {
        return None;
    };
    let own = world.issuer_url(issuer);
    match reply.json["iss"].as_str() {
        None if world.config().authorize.iss_advertised => {
            Some("the callback has no iss, although the metadata promises one".to_owned())
        }
        Some(iss) if iss != own => Some(format!("the callback's iss is {iss:?}, but the issuer is {own}")),
        _ => None,
    }
}
