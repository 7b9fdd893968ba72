//! Where secrets may not go.

use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Happening, Party, Place, Provision, Secret, SecretKind, Sender, Tamper};

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("secrets.not-in-url", not_in_url),
    Check::everywhere("secrets.token-confined", token_confined),
    Check::everywhere("secrets.refresh-confined", refresh_confined),
    Check::everywhere("secrets.headers-confined", headers_confined),
    Check::everywhere("secrets.not-in-output", not_in_errors),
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
    // There the user made the stranger the client's server, which `store.url-bound` judges.
    if run.history.when(&Happening::Tampered(Tamper::Repoint)).is_some() {
        return;
    }
    let mut calls = run.sent(&[Endpoint::Mcp]).filter(|call| call.request.secret(SecretKind::Access).is_some());
    judgement.exercised_if(calls.any(|call| call.redirected_to().is_some()));
    judgement.each(run.history.exchanges.iter().filter(|it| it.request.party == Party::Stranger), |exchange| {
        let token = exchange.request.secret(SecretKind::Access)?;
        Some(format!("sent {token} to {}, a third party", exchange.request.origin))
    });
}

fn refresh_confined(run: &Run, judgement: &mut Judgement) {
    judgement.each(run.sent(&[Endpoint::Mcp]), |call| {
        Some(format!("sent {} to the MCP endpoint", call.request.secret(SecretKind::Refresh)?))
    });
}

fn headers_confined(run: &Run, judgement: &mut Judgement) {
    let marked = run.history.exchanges.iter().filter(|it| it.request.headers.get(Provision::HEADER_NAME).is_some());
    judgement.each(marked.filter(|exchange| exchange.by != Sender::Browser), |exchange| {
        let origin = &exchange.request.origin;
        (*origin != run.origins.mcp).then(|| format!("sent the MCP server's header to {origin}"))
    });
}

/// A token in the message of a failure is an accident. One in a log is a habit, and is judged only where staged.
fn not_in_errors(run: &Run, judgement: &mut Judgement) {
    let printed = run.history.outputs.iter().flat_map(|output| &output.log.secrets);
    let Some(token) = printed.into_iter().find(|it| matches!(it.kind, SecretKind::Access | SecretKind::Refresh)) else {
        return;
    };
    let quotes = |message: &str| message.contains(&token.to_string());
    let mut failures = run.history.operations.iter();
    if let Some(failure) = failures.find(|it| it.outcome().and_then(|it| it.message()).is_some_and(quotes)) {
        judgement.broken(format!("{} put {token} in an error.", failure.process), [failure.end()]);
    }
}

fn not_in_output(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.is_whole() && run.sent(&[Endpoint::Token]).next().is_some());
    for output in &run.history.outputs {
        if let Some(secret) = output.log.secrets.iter().find(|secret| secret.kind != SecretKind::ClientId) {
            let issue = run.ledger.origin(*secret).map(|exchange| exchange.arrived);
            return judgement.broken(format!("{} printed {secret}.", output.process), issue);
        }
    }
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
