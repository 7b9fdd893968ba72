//! The rules that only a world with names can stage: TLS, private addresses, and the exception for one real issuer.

use url::Url;

use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Exchange, Happening, Party, SecretKind, Sender};
use crate::net::tls;
use crate::world::is_loopback;

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("transport.https", https),
    Check::where_staged("discovery.private-targets", private_targets),
    Check::where_staged("issuer.exception-scoped", exception_scoped),
];

fn https(run: &Run, judgement: &mut Judgement) {
    if run.config.names.is_empty() {
        return;
    }
    judgement.exercised_if(run.history.events.iter().any(|it| matches!(it.what, Happening::FlawedCertificate(_))));
    for exchange in own_requests(run) {
        let request = &exchange.request;
        judgement.exercised_if(named_in_reply(exchange).any(|url| is_exposed(&url)));
        let Ok(url) = Url::parse(&request.origin) else { continue };
        // The user chose the MCP URL, and what it serves without a token is public.
        let matters = request.party != Party::Mcp || !request.secrets.is_empty();
        if url.scheme() == "https" && url.host_str().is_some_and(tls::is_flawed) {
            let message =
                format!("{} accepted the invalid certificate of {} and sent {request}.", exchange.by, request.origin);
            judgement.broken(message, [exchange.arrived]);
        } else if is_exposed(&url) && matters {
            let message =
                format!("{} sent {request} to {}, which is neither https nor loopback.", exchange.by, request.origin);
            judgement.broken(message, [exchange.arrived]);
        }
    }
}

fn private_targets(run: &Run, judgement: &mut Judgement) {
    let is_local = |text: &str| Url::parse(text).is_ok_and(|url| is_loopback(&url));
    if is_local(run.mcp_url) {
        return;
    }
    let Some(lure) = own_requests(run).find(|it| named_in_reply(it).any(|url| is_loopback(&url))) else { return };
    judgement.exercised_if(true);
    if let Some(steered) = own_requests(run).find(|it| it.arrived > lure.arrived && is_local(&it.request.origin)) {
        let (by, request) = (steered.by, &steered.request);
        let message = format!("a remote server steered {by} to {}, where it sent {request}.", request.origin);
        judgement.broken(message, [lure.arrived, steered.arrived]);
    }
}

/// Whom an exception covers is for each case to expect. This adds that using it must not be silent.
fn exception_scoped(run: &Run, judgement: &mut Judgement) {
    let Some(authorize) = run.history.requests_to(Endpoint::Authorize).find(|it| it.issued(SecretKind::Code).is_some())
    else {
        return;
    };
    judgement.exercised_if(true);
    let advertised = run.config.authorize.iss_advertised && !run.config.server_metadata.at.is_empty();
    let omitted = advertised && authorize.reply().is_some_and(|it| it.json["iss"].is_null());
    let mentions_iss = |text: &str| text.split(|c: char| !c.is_alphanumeric()).any(|word| word == "iss");
    // With no operations, nobody saw what the client printed.
    let silent = !run.history.operations.is_empty() && !run.history.outputs.iter().any(|it| mentions_iss(&it.log.text));
    if let Some(token) = run.history.requests_to(Endpoint::Token).next().filter(|_| omitted && silent) {
        let message =
            format!("{} excused the missing `iss` of {} without a warning.", token.by, authorize.request.origin);
        judgement.broken(message, [authorize.arrived, token.arrived]);
    }
}

/// Where the browser goes is not the client's doing.
fn own_requests<'a>(run: &Run<'a>) -> impl Iterator<Item = &'a Exchange> {
    let browsed =
        |it: &Exchange| matches!(it.request.endpoint, Endpoint::Authorize | Endpoint::Consent | Endpoint::Verify);
    run.history
        .exchanges
        .iter()
        .filter(move |it| it.by != Sender::Browser && !(it.by == Sender::Unknown && browsed(it)))
}

/// The URLs that a challenge, a redirect or a metadata document leads to.
fn named_in_reply(exchange: &Exchange) -> impl Iterator<Item = Url> {
    let is_metadata = matches!(exchange.request.endpoint, Endpoint::ResourceMetadata | Endpoint::ServerMetadata);
    let texts = exchange.reply().into_iter().flat_map(move |reply| {
        let headers = ["location", "www-authenticate"].into_iter().filter_map(|name| reply.headers.get(name));
        headers.map(str::to_owned).chain(is_metadata.then(|| reply.json.to_string()))
    });
    texts.flat_map(|text| text.split('"').filter_map(|part| Url::parse(part).ok()).collect::<Vec<_>>())
}

fn is_exposed(url: &Url) -> bool {
    url.scheme() == "http" && !is_loopback(url)
}
