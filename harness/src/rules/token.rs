//! The code exchange, client authentication, and what a client makes of a token response.

use std::collections::{HashMap, HashSet};

use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Exchange, Refusal, SecretKind, Task};
use crate::world::BodyClientId;

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("token.request", request),
    Check::everywhere("token.code-once", code_once),
    Check::everywhere("token.client-auth", client_auth),
    Check::everywhere("token.no-redirect", no_redirect),
    Check::where_staged("token.redirect-uri", redirect_uri),
    Check::where_staged("token.auth-method", auth_method),
    Check::where_staged("token.unknown-fields", |run, it| it.exercised_if(run.met_patch(Endpoint::Token))),
    Check::where_staged("token.optional-members", |run, it| {
        it.exercised_if(run.met_patch(Endpoint::Token) || run.met_patch(Endpoint::Refresh));
    }),
    Check::where_staged("token.type", token_type),
    Check::where_staged("token.bearer-scheme", bearer_scheme),
    Check::where_staged("token.opaque", |run, it| {
        it.exercised_if(run.sent(GRANTS).any(|grant| grant.issued(SecretKind::Access).is_some()));
    }),
    Check::where_staged("token.lenient", lenient),
    Check::where_staged("token.revoke", revoke),
];

const GRANTS: &[Endpoint] = &[Endpoint::Token, Endpoint::Refresh];

fn exchanges<'a>(run: &Run<'a>) -> impl Iterator<Item = &'a Exchange> + use<'a> {
    run.served(&[Endpoint::Token]).filter(|exchange| exchange.request.secret(SecretKind::Code).is_some())
}

fn request(run: &Run, judgement: &mut Judgement) {
    judgement.each(exchanges(run), |exchange| {
        let request = &exchange.request;
        let fault = match () {
            () if !request.posts_form() => "by something other than a POST of a form",
            () if request.field("grant_type") != Some("authorization_code") => {
                "without `grant_type=authorization_code`"
            }
            () if request.field("code").is_none() => "outside the form's `code`",
            () if !request.names_client() => "without saying which client it is",
            () if exchange.refusal() != Some(Refusal::Pkce) => return None,
            () if request.field("code_verifier").is_none() => "without `code_verifier`",
            () => "with a verifier that does not fit its challenge",
        };
        Some(format!("redeemed a code {fault}"))
    });
}

/// A request that the server refused or never saw has not used the code.
fn code_once(run: &Run, judgement: &mut Judgement) {
    let mut redeemed = HashMap::new();
    for exchange in exchanges(run) {
        judgement.exercised_if(true);
        let Some(code) = exchange.request.secret(SecretKind::Code) else { continue };
        if let Some(first) = redeemed.get(&code) {
            let message = format!("{} presented {code} again, after it had been redeemed.", exchange.by);
            return judgement.broken(message, [*first, exchange.arrived]);
        }
        redeemed.extend(exchange.issued(SecretKind::Access).map(|_| (code, exchange.arrived)));
    }
}

fn client_auth(run: &Run, judgement: &mut Judgement) {
    let confidential = |it: &&Exchange| it.request.proofs() > 0 || it.refusal() == Some(Refusal::ClientAuth);
    judgement.each(run.served(GRANTS).filter(confidential), |exchange| match exchange.request.proofs() {
        0 if exchange.request.names_client() => Some("did not authenticate, although its client has a secret".into()),
        0 | 1 => None,
        _ => Some("authenticated by more than one method".to_owned()),
    });
}

fn auth_method(run: &Run, judgement: &mut Judgement) {
    // With these, a server refuses for reasons that are no fault of the client's.
    let fussy = run.config.token.body_client_id != BodyClientId::Optional;
    let excused = fussy || run.config.registration.secret_lifetime.is_some();
    judgement.each(run.served(GRANTS), |exchange| {
        let refused = exchange.refusal() == Some(Refusal::ClientAuth) && exchange.request.proofs() == 1 && !excused;
        Some(format!("was refused: {}", exchange.reply()?.reason.as_ref().filter(|_| refused)?))
    });
}

/// A redirect within the origin gives nothing away, so following one is not held against a client.
fn no_redirect(run: &Run, judgement: &mut Judgement) {
    let mut lures = HashMap::new();
    for exchange in run.sent(&[Endpoint::Token, Endpoint::Refresh, Endpoint::Revoke]) {
        let mut secrets = exchange.request.secrets.iter().filter(|(secret, _)| secret.kind != SecretKind::ClientId);
        if let Some((lure, (secret, _))) = lures.get(&exchange.request.address()).zip(secrets.next()) {
            let message = format!("{} followed a redirect to {} with {secret}.", exchange.by, exchange.request.origin);
            return judgement.broken(message, [*lure, exchange.arrived]);
        }
        let elsewhere =
            exchange.redirected_to().filter(|url| url.origin().ascii_serialization() != exchange.request.origin);
        judgement.exercised_if(elsewhere.is_some());
        lures.extend(elsewhere.map(|url| (url[..url::Position::AfterPath].to_owned(), exchange.arrived)));
    }
}

fn redirect_uri(run: &Run, judgement: &mut Judgement) {
    for flow in run.flows() {
        let Some(asked) = flow.asked("redirect_uri") else { continue };
        judgement.each(flow.redemption, |exchange| match exchange.request.field("redirect_uri") {
            None => Some("redeemed a code without `redirect_uri`".to_owned()),
            // A server that rewrites the URI refuses the one that was asked for.
            Some(sent) if sent == asked || exchange.refusal().is_none() => None,
            Some(sent) => Some(format!("redeemed a code with the redirect URI {sent}, having asked for {asked}")),
        });
    }
}

fn token_type(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.met_patch(Endpoint::Token) || run.met_patch(Endpoint::Refresh));
    let strange = run.sent(GRANTS).filter_map(|grant| {
        let kind = grant.answer()["token_type"].as_str().filter(|kind| !kind.eq_ignore_ascii_case("bearer"))?;
        Some((grant.issued(SecretKind::Access)?, (grant, kind)))
    });
    let strange: HashMap<_, _> = strange.collect();
    for call in run.sent(&[Endpoint::Mcp]) {
        let Some(token) = call.request.secret(SecretKind::Access) else { continue };
        if let Some((grant, kind)) = strange.get(&token) {
            let message = format!("{} used {token}, whose `token_type` is `{kind}`.", call.by);
            return judgement.broken(message, [grant.arrived, call.arrived]);
        }
    }
}

/// A client that refuses the token has sent no wrong scheme either.
fn bearer_scheme(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.met_patch(Endpoint::Token));
    judgement.each(run.sent(&[Endpoint::Mcp]), |call| {
        let token = call.request.secret(SecretKind::Access)?;
        let header = call.request.headers.get("authorization").filter(|header| !header.starts_with("Bearer "))?;
        Some(format!("sent {token} as `Authorization: {header:.60}`"))
    });
}

fn lenient(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.met_patch(Endpoint::Token) || run.met_patch(Endpoint::Refresh));
    let Some(error) = run.sent(GRANTS).find(|it| it.document().is_some_and(|it| it["error"].is_string())) else {
        return;
    };
    let hollow = run.sent(&[Endpoint::Mcp]).find(|call| {
        let tokenless = call.request.headers.get("authorization").is_some() && call.request.secrets.is_empty();
        call.arrived > error.arrived && tokenless
    });
    if let Some(call) = hollow {
        let message = format!("{} took an error under status 200 for a token, and sent it.", call.by);
        judgement.broken(message, [error.arrived, call.arrived]);
    }
}

fn revoke(run: &Run, judgement: &mut Judgement) {
    let offer = run.sent(&[Endpoint::ServerMetadata]).find(|it| it.answer()["revocation_endpoint"].is_string());
    let issued: HashSet<_> = run.sent(GRANTS).filter_map(|grant| grant.issued(SecretKind::Refresh)).collect();
    // A later logout may find nothing left to revoke.
    let Some(logout) = run.tasks(Task::Logout).next().filter(|_| offer.is_some() && !issued.is_empty()) else { return };
    judgement.exercised_if(true);
    let mut revocations = run.history.during(logout).filter(|it| it.request.endpoint == Endpoint::Revoke);
    let name = logout.process;
    match revocations.rfind(|it| it.request.secret(SecretKind::Refresh).is_some()) {
        None => judgement.broken(format!("{name} logged out without revoking its refresh token."), [logout.end()]),
        Some(revocation) if matches!(revocation.status(), Some(200..300)) || !logout.worked() => {}
        Some(_) if run.shown_by(logout).to_lowercase().contains("revo") => {}
        Some(revocation) => {
            let message = format!("{name}'s revocation failed, and its logout did not say so.");
            judgement.broken(message, [revocation.arrived, logout.end()]);
        }
    }
}
