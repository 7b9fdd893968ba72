//! MCP over Streamable HTTP, as far as an authenticated call needs it.

use std::collections::{BTreeMap, HashSet};

use super::evidence::strings;
use super::situations::is_token_refusal;
use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Exchange, Happening, Moment, Refusal, Request, SecretKind, Sender, Task};
use crate::world::{Revision, Revocation};

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("transport.post", post),
    Check::where_staged("transport.bearer", bearer),
    Check::where_staged("transport.json-and-sse", |run, it| it.exercised_if(calls(run).next().is_some())),
    Check::where_staged("transport.handshake", handshake),
    Check::where_staged("transport.session-id", session_id),
    Check::where_staged("transport.session-404", |run, it| {
        let ended = run.history.when(&Happening::Revoked(Revocation::Session)).unwrap_or(Moment::NEVER);
        it.exercised_if(run.tasks(Task::Call).any(|call| call.started > ended));
        it.exercised_if(run.sent(&[Endpoint::Refresh]).next().is_some());
    }),
    Check::where_staged("transport.session-delete", session_delete),
    Check::where_staged("transport.version-header", version_header),
    Check::where_staged("transport.request-meta", request_meta),
    Check::where_staged("transport.mirror-headers", mirror_headers),
    Check::where_staged("transport.version-retry", version_retry),
    Check::where_staged("transport.user-agent", user_agent),
];

const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";
const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const STATELESS: Revision = Revision::V20260728;

/// A session that was opened under a token, and the requests that named it.
struct Session<'a> {
    opening: &'a Exchange,
    requests: Vec<&'a Exchange>,
}

fn sessions<'a>(run: &Run<'a>) -> impl Iterator<Item = Session<'a>> + use<'a> {
    let mut all = BTreeMap::<&str, Session>::new();
    for exchange in run.served(&[Endpoint::Mcp]) {
        if let Some(id) =
            exchange.delivered().and_then(|(_, reply)| reply.headers.get(SESSION).filter(|_| reply.served))
        {
            all.insert(id, Session { opening: exchange, requests: Vec::new() });
        } else if let Some(session) = exchange.request.headers.get(SESSION).and_then(|id| all.get_mut(id)) {
            session.requests.push(exchange);
        }
    }
    all.into_values()
}

/// The messages under a token. One without may be no more than a way to get a challenge.
fn calls<'a>(run: &Run<'a>) -> impl Iterator<Item = &'a Exchange> + use<'a> {
    let is_call = |it: &&Exchange| it.request.rpc_method().is_some() && it.request.secret(SecretKind::Access).is_some();
    run.served(&[Endpoint::Mcp]).filter(is_call)
}

fn is_for_tools(exchange: &Exchange) -> bool {
    exchange.request.rpc_method().is_some_and(|method| method.starts_with("tools/"))
}

fn is_stateless(request: &Request) -> bool {
    let claims_it = request.headers.get(VERSION) == Some(STATELESS.as_str());
    request.json.get("id").is_some() && (claims_it || request.json["params"]["_meta"].get(META_VERSION).is_some())
}

fn post(run: &Run, judgement: &mut Judgement) {
    judgement.each(calls(run), |call| {
        let lines = call.request.headers.0.iter().filter(|(name, _)| name == "accept");
        let accepted = lines.map(|(_, value)| value.to_lowercase()).collect::<Vec<_>>().join(",");
        let lacks = |media_type: &&str| !accepted.contains(media_type) && !accepted.contains("*/*");
        match ["application/json", "text/event-stream"].into_iter().find(lacks) {
            _ if call.request.method != "POST" => Some(format!("sent a message by {}", call.request.method)),
            lacking => Some(format!("sent a message whose `Accept` lacks {}", lacking?)),
        }
    });
}

/// Once a token has ended, a client may have none to send.
fn bearer(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(calls(run).next().is_some());
    let ends =
        |it: &&Exchange| is_token_refusal(it) || matches!(it.request.endpoint, Endpoint::Refresh | Endpoint::Revoke);
    let ended = run.history.exchanges.iter().find(ends).map_or(Moment::NEVER, |exchange| exchange.arrived);
    for Session { opening, requests } in sessions(run) {
        let lifetime = std::time::Duration::from_secs(run.config.token.lifetime / 2);
        let in_time = |it: &&Exchange| it.arrived < ended && it.arrived.at - opening.arrived.at < lifetime;
        judgement.each(requests.into_iter().filter(in_time), |exchange| {
            let (request, bare) = (&exchange.request, exchange.request.headers.get("authorization").is_none());
            bare.then(|| format!("sent {} without its token", request.rpc_method().unwrap_or(&request.method)))
        });
    }
}

/// The notification and the first request may overtake each other, so only one that never comes counts.
fn handshake(run: &Run, judgement: &mut Judgement) {
    for Session { requests, .. } in sessions(run) {
        let confirmed = requests.iter().any(|it| it.request.rpc_method() == Some("notifications/initialized"));
        judgement.each(requests.into_iter().filter(|it| is_for_tools(it)), |_| {
            (!confirmed).then(|| "used a session without sending `notifications/initialized`".to_owned())
        });
    }
    let began = run.sent(&[Endpoint::Mcp]).any(|it| it.request.rpc_method() == Some("initialize"));
    let blind =
        calls(run).filter(|call| run.is_whole() && !began && is_for_tools(call) && !is_stateless(&call.request));
    judgement.each(blind, |_| Some("used the server without sending `initialize`".to_owned()));
}

fn session_id(run: &Run, judgement: &mut Judgement) {
    let Some(opened) = sessions(run).map(|session| session.opening.end()).min() else { return };
    let later = calls(run).filter(|call| call.arrived > opened && is_for_tools(call) && !is_stateless(&call.request));
    judgement.each(later, |call| {
        let bare = call.request.headers.get(SESSION).is_none() && call.refusal() == Some(Refusal::Session);
        bare.then(|| "did not send back the `Mcp-Session-Id` that it was given".to_owned())
    });
}

fn session_delete(run: &Run, judgement: &mut Judgement) {
    let Some(quit) = run.history.when(&Happening::Quit) else { return };
    let used = sessions(run).filter(|it| it.opening.arrived < quit && it.requests.iter().any(|it| is_for_tools(it)));
    let Some(last) = used.max_by_key(|session| session.opening.arrived) else { return };
    judgement.each([last.opening], |_| {
        let ended = last.requests.iter().any(|exchange| exchange.request.method == "DELETE");
        (!ended).then(|| "exited without ending this session".to_owned())
    });
}

fn version_header(run: &Run, judgement: &mut Judgement) {
    let bare = |call: &Exchange| {
        let method = call.request.rpc_method().filter(|_| call.request.headers.get(VERSION).is_none())?;
        Some(format!("sent {method} without `MCP-Protocol-Version`"))
    };
    for Session { opening, requests } in sessions(run) {
        let has_header = opening.answer()["result"]["protocolVersion"] != Revision::V20250326.as_str();
        judgement.each(requests.into_iter().filter(|it| is_for_tools(it)), |call| bare(call).filter(|_| has_header));
    }
    judgement.each(calls(run).filter(|call| is_stateless(&call.request)), |call| {
        let Some(sent) = call.request.headers.get(VERSION) else { return bare(call) };
        let meant = call.request.json["params"]["_meta"][META_VERSION].as_str()?;
        (sent != meant).then(|| format!("sent the version {sent} in its header and {meant} in `_meta`"))
    });
}

fn request_meta(run: &Run, judgement: &mut Judgement) {
    judgement.each(calls(run).filter(|call| is_stateless(&call.request)), |call| {
        let (meta, method) = (&call.request.json["params"]["_meta"], call.request.rpc_method()?);
        let lacking = [META_VERSION, META_CAPABILITIES].into_iter().find(|key| meta[key].is_null())?;
        (method != "initialize").then(|| format!("sent {method} without `{lacking}` in `_meta`"))
    });
}

fn mirror_headers(run: &Run, judgement: &mut Judgement) {
    judgement.each(calls(run).filter(|call| is_stateless(&call.request)), |call| {
        let reason = call.reply()?.reason.as_ref().filter(|_| call.answer()["error"]["code"] == -32020)?;
        (!reason.starts_with(VERSION)).then(|| format!("was refused: {reason}"))
    });
}

fn version_retry(run: &Run, judgement: &mut Judgement) {
    for operation in &run.history.operations {
        let mut offered = HashSet::new();
        for exchange in run.history.during(operation) {
            let (error, request) = (&exchange.answer()["error"], &exchange.request);
            let tried = request.json["params"]["protocolVersion"].as_str().filter(|_| !offered.is_empty());
            if let Some(tried) = tried.filter(|_| offered.iter().all(|version| *version >= STATELESS.as_str())) {
                let message = format!("{} fell back to {tried}, which the server had said it lacks.", exchange.by);
                return judgement.broken(message, [exchange.arrived]);
            }
            if error["code"] == -32022 && exchange.status() == Some(400) {
                judgement.exercised_if(true);
                offered.extend(strings(&error["data"]["supported"]).filter(|_| is_stateless(request)));
            }
        }
    }
}

/// Whether a name is the client's own cannot be told from outside, so only what firewalls refuse counts.
fn user_agent(run: &Run, judgement: &mut Judgement) {
    judgement.each(run.history.exchanges.iter().filter(|it| it.by != Sender::Browser), |exchange| {
        let request = &exchange.request;
        match request.headers.get("user-agent").unwrap_or_default() {
            "" => Some(format!("requested {} with no `User-Agent`", request.path)),
            stock if stock.starts_with("Python-urllib/") => Some(format!("requested {} as `{stock}`", request.path)),
            _ => None,
        }
    });
}
