//! How a client comes by its id.

use std::collections::HashMap;

use url::Url;

use super::evidence::strings;
use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Exchange, Happening, Provision, Refusal, SecretKind, Task};
use crate::world::{Revocation, is_loopback};

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("registration.dcr-request", dcr_request),
    Check::where_staged("registration.order", order),
    Check::where_staged("registration.static", |run, it| it.exercised_if(run.was_given(Provision::Client))),
    Check::where_staged("registration.cimd", cimd),
    Check::where_staged("registration.cimd-document", cimd_document),
    Check::where_staged("registration.dcr", dcr),
    Check::where_staged("registration.application-type", application_type),
    Check::where_staged("registration.native", native),
    Check::where_staged("registration.refresh-grant", refresh_grant),
    Check::where_staged("registration.error-shown", error_shown),
    Check::where_staged("registration.use-response", use_response),
    Check::where_staged("registration.reuse", reuse),
];

const CIMD: &str = "client_id_metadata_document_supported";

fn applications<'a>(run: &Run<'a>) -> impl Iterator<Item = &'a Exchange> + use<'a> {
    run.served(&[Endpoint::Register])
}

fn dcr_request(run: &Run, judgement: &mut Judgement) {
    // A GET may be a look at whether the endpoint is there.
    judgement.each(applications(run).filter(|it| !matches!(&*it.request.method, "GET" | "HEAD")), |application| {
        let (request, grants) = (&application.request, &application.request.json["grant_types"]);
        if !request.posts("application/json") || !request.json.is_object() {
            return Some("registered by something other than a POST of a JSON object".to_owned());
        }
        let code_flow = grants.is_null() || strings(grants).any(|grant| grant == "authorization_code");
        let nowhere = strings(&request.json["redirect_uris"]).next().is_none();
        (code_flow && nowhere).then(|| "registered for the code flow without `redirect_uris`".to_owned())
    });
}

fn order(run: &Run, judgement: &mut Judgement) {
    let (has_client, has_document) = (run.was_given(Provision::Client), run.was_given(Provision::Document));
    judgement.each_flow(run.flows().into_iter().filter(|_| has_client || has_document).take(1), |flow| {
        let by_document = flow.asked("client_id")?.contains("://");
        let used = match flow.registration {
            Some(_) => "a dynamic registration",
            None if by_document && has_client => "a metadata document",
            None => return None,
        };
        let better = if has_client { "pre-registered credentials" } else { "a metadata document that it could use" };
        (has_client || *flow.advertised(CIMD)? == true)
            .then(|| format!("used {used}, although the client had {better}"))
    });
}

fn cimd(run: &Run, judgement: &mut Judgement) {
    let enrolled = |id: &str| run.config.registration.clients.iter().any(|client| client.id == id);
    judgement.each_flow(run.flows(), |flow| {
        let id = flow.asked("client_id").filter(|id| id.starts_with("https://") && !enrolled(id))?;
        (*flow.advertised(CIMD)? != true)
            .then(|| format!("named the document {id}, which the issuer never offered to read"))
    });
}

/// The document itself is on the client's own site, which a world never visits.
fn cimd_document(run: &Run, judgement: &mut Judgement) {
    let by_document =
        run.flows().into_iter().filter(|flow| flow.asked("client_id").is_some_and(|id| id.contains("://")));
    judgement.exercised_if(run.was_given(Provision::Document));
    judgement.each_flow(by_document, |flow| {
        let id = flow.asked("client_id")?;
        let sound = Url::parse(id).is_ok_and(|url| url.scheme() == "https" && url.path() != "/");
        (!sound).then(|| format!("has the client id {id}, which is not an https URL with a path"))
    });
}

fn dcr(run: &Run, judgement: &mut Judgement) {
    let registered = applications(run).next().is_some();
    judgement.exercised_if(registered);
    let offer = run.sent(&[Endpoint::ServerMetadata]).find(|it| it.answer()["registration_endpoint"].is_string());
    let failed = run.tasks(Task::Login).find(|login| !login.worked() && !registered && run.flows().is_empty());
    if let Some((offer, login)) = offer.zip(failed) {
        let message = format!("{} was offered dynamic registration, and gave up without trying it.", login.process);
        judgement.broken(message, [offer.arrived, login.end()]);
    }
}

fn application_type(run: &Run, judgement: &mut Judgement) {
    judgement.each(applications(run).filter(|it| it.request.json.is_object()), |application| {
        (!application.request.json["application_type"].is_string())
            .then(|| "registered without `application_type`".into())
    });
}

/// A client is taken to be native if it has only loopback redirects.
fn native(run: &Run, judgement: &mut Judgement) {
    judgement.each(applications(run), |application| {
        let json = &application.request.json;
        let kind = json["application_type"].as_str().filter(|kind| *kind != "native")?;
        let mut redirects = strings(&json["redirect_uris"]).peekable();
        let local = redirects.peek().is_some() && redirects.all(|uri| Url::parse(uri).is_ok_and(|it| is_loopback(&it)));
        local.then(|| format!("registered loopback redirects as a `{kind}` application"))
    });
}

/// Nothing on the wire says that a client wants refresh tokens, but a target that the harness drives does.
fn refresh_grant(run: &Run, judgement: &mut Judgement) {
    judgement.each(applications(run).filter(|it| run.is_whole() && it.request.json.is_object()), |application| {
        let listed = strings(&application.request.json["grant_types"]).any(|grant| grant == "refresh_token");
        (!listed).then(|| "registered without the `refresh_token` grant type".to_owned())
    });
}

/// The status will do, or the server's reason in any words that share a telling one with it. Where the server gave no
/// reason, so will saying that it was the registration which failed.
fn error_shown(run: &Run, judgement: &mut Judgement) {
    const TELLING: usize = 8;

    for login in run.tasks(Task::Login).filter(|login| !login.worked()) {
        let refused = |it: &&Exchange| it.request.endpoint == Endpoint::Register && it.status() >= Some(400);
        let shown = run.shown_by(login).to_lowercase();
        judgement.each(run.history.during(login).rfind(refused), |application| {
            let (answer, status) = (application.answer(), application.status()?.to_string());
            let reasons = [&answer["error"], &answer["error_description"]].into_iter().filter_map(|it| it.as_str());
            let reason = reasons.collect::<Vec<_>>().join(" ").to_lowercase();
            let mut words = reason.split([' ', '_']).filter(|word| word.len() >= TELLING).peekable();
            let told =
                if words.peek().is_none() { shown.contains("regist") } else { words.any(|it| shown.contains(it)) };
            let numbered = shown.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|number| number == status);
            (!told && !numbered).then(|| format!("did not say why its registration was refused with {status}"))
        });
    }
}

fn use_response(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(applications(run).any(|application| application.document().is_some()));
    for flow in run.flows() {
        let Some(secret) = flow.registration.and_then(|it| it.issued(SecretKind::ClientSecret)) else { continue };
        judgement.each(flow.redemption, |exchange| {
            let bare = exchange.request.proofs() == 0 && exchange.refusal() == Some(Refusal::ClientAuth);
            bare.then(|| format!("acted as a public client, although its registration gave it {secret}"))
        });
    }
}

/// A registration for other redirects or scopes may be one that the old no longer fits.
fn reuse(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.tasks(Task::Login).count() > 1);
    let registration = &run.config.registration;
    let forgotten = run.history.when(&Happening::Revoked(Revocation::Client)).is_some();
    if !run.is_whole() || forgotten || registration.secret_lifetime.or(registration.lifetime).is_some() {
        return;
    }
    let mut working = HashMap::new();
    for exchange in &run.history.exchanges {
        let request = &exchange.request;
        if matches!(exchange.refusal(), Some(Refusal::UnknownClient | Refusal::ClientAuth | Refusal::GrantType)) {
            working.clear();
        } else if exchange.issued(SecretKind::ClientId).is_some() {
            let earlier = working.insert((request.party, request.json.to_string()), exchange);
            // Two logins at once may each find no registration, and a logout may drop it.
            let apart = |earlier: &&Exchange| {
                let mut ended = run.history.operations.iter().filter(|it| it.worked() && it.end() < exchange.arrived);
                ended.any(|it| it.spans(earlier.arrived)) && run.tasks(Task::Logout).next().is_none()
            };
            if let Some(earlier) = earlier.filter(apart) {
                let message = format!("{} registered again, just as before, though nothing was refused.", exchange.by);
                return judgement.broken(message, [earlier.arrived, exchange.arrived]);
            }
        }
    }
}
