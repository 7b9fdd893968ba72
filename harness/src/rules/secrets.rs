//! Where secrets may not go.

use super::destination::blame_leaks;
use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Happening, Place, Provision, Secret, SecretKind, Sender};

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("secrets.not-in-url", not_in_url),
    Check::everywhere("secrets.token-confined", token_confined),
    Check::everywhere("secrets.refresh-confined", refresh_confined),
    Check::everywhere("secrets.named-endpoints", named_endpoints),
    Check::everywhere("secrets.headers-confined", headers_confined),
    Check::everywhere("secrets.not-in-output", no_token_in_output),
    Check::where_staged("secrets.not-in-output", not_in_output),
    Check::where_staged("secrets.clean-text", clean_text),
];

fn not_in_url(run: &Run, judgement: &mut Judgement) {
    use SecretKind::{Access, ClientSecret};
    let bearers = run
        .history
        .exchanges
        .iter()
        .filter(|it| it.request.secret(Access).or(it.request.secret(ClientSecret)).is_some());
    judgement.each(bearers, |exchange| {
        let mut in_url = exchange.request.secrets.iter().filter(|(_, place)| *place == Place::Url);
        let (secret, _) = in_url.find(|(secret, _)| matches!(secret.kind, Access | ClientSecret))?;
        Some(format!("put {secret} in the URL of {}", exchange.request.path))
    });
}

fn token_confined(run: &Run, judgement: &mut Judgement) {
    let mut calls = run.sent(&[Endpoint::Mcp]).filter(|call| call.request.secret(SecretKind::Access).is_some());
    judgement.exercised_if(calls.any(|call| call.redirected_to().is_some()));
    blame_leaks(run, "secrets.token-confined", judgement);
}

fn refresh_confined(run: &Run, judgement: &mut Judgement) {
    let issue = run.history.exchanges.iter().find(|exchange| exchange.issued(SecretKind::Refresh).is_some());
    judgement.exercised_if(issue.is_some_and(|issue| run.sent(&[Endpoint::Mcp]).any(|it| it.arrived > issue.arrived)));
    blame_leaks(run, "secrets.refresh-confined", judgement);
}

fn named_endpoints(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.sent(&[Endpoint::Token, Endpoint::Refresh, Endpoint::Revoke]).next().is_some());
    blame_leaks(run, "secrets.named-endpoints", judgement);
}

fn headers_confined(run: &Run, judgement: &mut Judgement) {
    let marked = run.history.exchanges.iter().filter(|it| it.request.headers.get(Provision::HEADER_NAME).is_some());
    judgement.each(marked.filter(|exchange| exchange.by != Sender::Browser), |exchange| {
        let origin = &exchange.request.origin;
        (*origin != run.origins.mcp).then(|| format!("sent the MCP server's header to {origin}"))
    });
}

/// These outlive a login, so every history is searched for them.
fn no_token_in_output(run: &Run, judgement: &mut Judgement) {
    use SecretKind::{Access, ClientSecret, Refresh};
    blame_printing(run, |kind| matches!(kind, Access | Refresh | ClientSecret), judgement);
}

fn blame_printing(run: &Run, is_secret: fn(SecretKind) -> bool, judgement: &mut Judgement) {
    for output in &run.history.outputs {
        if let Some(secret) = output.log.secrets.iter().find(|secret| is_secret(secret.kind)) {
            let issue = run.ledger.origin(*secret).map(|exchange| exchange.arrived);
            return judgement.broken(format!("{} printed {secret}.", output.process), issue);
        }
    }
}

fn not_in_output(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.is_whole() && run.sent(&[Endpoint::Token]).next().is_some());
    blame_printing(run, |kind| kind != SecretKind::ClientId, judgement);
    // A target file may itself put the pre-registered secret on the command line.
    let is_leak = |secret: &&Secret| match secret.kind {
        SecretKind::ClientId => false,
        SecretKind::ClientSecret => !run.was_given(Provision::Client),
        _ => true,
    };
    for event in &run.history.events {
        let Happening::Surveyed { process, arguments, .. } = &event.what else { continue };
        if let Some(secret) = arguments.iter().find(is_leak) {
            judgement.broken(format!("{process} or a child of it has {secret} in its arguments."), [event.at]);
        }
    }
}

fn clean_text(run: &Run, judgement: &mut Judgement) {
    let shown = |text: &str| run.history.outputs.iter().any(|output| output.log.text.contains(text));
    let described = run.sent(&[Endpoint::Register, Endpoint::Token, Endpoint::Refresh]).filter(|exchange| {
        exchange.delivered().is_some_and(|(_, reply)| reply.patched && reply.json["error_description"].is_string())
    });
    /// A case says the same each time, so a few replies tell as much as all.
    const SAMPLE: usize = 8;
    judgement.each(described.take(SAMPLE), |exchange| {
        let words = exchange.answer()["error_description"].as_str()?;
        let echoed =
            exchange.request.secrets.iter().map(|(secret, _)| secret).filter(|it| it.kind != SecretKind::ClientId);
        let echoed = echoed.into_iter().find(|secret| words.contains(&secret.to_string()) && shown(words));
        // Up to the next space, so that the client's own colours are not mistaken for the server's.
        let escape = words.split(' ').find(|word| word.contains('\x1b') && shown(word));
        let fault =
            echoed.map(|secret| format!("quotes {secret}")).or(escape.map(|_| "holds an escape sequence".into()));
        Some(format!("showed the server's text as it came, though it {}", fault?))
    });
}
