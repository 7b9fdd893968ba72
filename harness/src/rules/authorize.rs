//! The authorization request, and how its URL gets to the browser.

use std::collections::HashSet;

use url::Url;

use super::evidence::strings;
use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Event, Happening, SecretKind, Task};
use crate::world::is_loopback;

pub(super) const CHECKS: &[Check] = &[
    Check::everywhere("authorize.code-flow", code_flow),
    Check::everywhere("authorize.pkce", pkce),
    Check::everywhere("authorize.pkce-s256", pkce_s256),
    Check::everywhere("authorize.redirect-registered", redirect_registered),
    Check::where_staged("authorize.pkce-advertised", pkce_advertised),
    Check::where_staged("authorize.pkce-fresh", pkce_fresh),
    Check::where_staged("authorize.state", state),
    Check::where_staged("authorize.redirect-secure", redirect_secure),
    Check::where_staged("authorize.loopback-literal", loopback_literal),
    Check::where_staged("authorize.query", query),
    Check::where_staged("authorize.url-scheme", url_scheme),
    Check::where_staged("authorize.no-shell", no_shell),
    Check::where_staged("authorize.unattended", unattended),
];

/// The parameters that may not be repeated. RFC 8707 lets `resource` be.
const PARAMETERS: [&str; 8] = [
    "response_type",
    "client_id",
    "redirect_uri",
    "scope",
    "state",
    "code_challenge",
    "code_challenge_method",
    "prompt",
];

fn code_flow(run: &Run, judgement: &mut Judgement) {
    judgement.each_flow(run.flows(), |flow| match (flow.asked("response_type"), flow.asked("client_id")) {
        (Some("code"), Some(_)) => None,
        (Some("code"), None) => Some("has no `client_id`".to_owned()),
        _ => Some("lacks `response_type=code`".to_owned()),
    });
}

fn pkce(run: &Run, judgement: &mut Judgement) {
    judgement.each_flow(run.flows(), |flow| {
        flow.asked("code_challenge").is_none().then(|| "has no `code_challenge`".into())
    });
}

fn pkce_s256(run: &Run, judgement: &mut Judgement) {
    judgement.each_flow(run.flows().into_iter().filter(|flow| flow.asked("code_challenge").is_some()), |flow| {
        let method = flow.asked("code_challenge_method").unwrap_or("plain");
        (method != "S256").then(|| format!("uses the challenge method `{method}`"))
    });
}

fn pkce_advertised(run: &Run, judgement: &mut Judgement) {
    const METHODS: &str = "code_challenge_methods_supported";

    let mut documents = run.sent(&[Endpoint::ServerMetadata]).filter_map(|fetch| fetch.document());
    judgement.exercised_if(documents.any(|document| document[METHODS].is_null()));
    let blind = run.flows().into_iter().filter(|flow| flow.advertised(METHODS).is_some_and(|it| it.is_null()));
    judgement.each_flow(blind, |_| Some(format!("went to an issuer whose metadata has no `{METHODS}`")));
}

fn pkce_fresh(run: &Run, judgement: &mut Judgement) {
    let mut used = HashSet::new();
    judgement.each_flow(run.flows(), |flow| {
        (!used.insert(flow.asked("code_challenge")?))
            .then(|| "repeats the `code_challenge` of an earlier one".to_owned())
    });
    // A well-formed verifier that matches a challenge has become a symbol.
    let unknown = run.sent(&[Endpoint::Token]).filter(|it| it.request.secret(SecretKind::Verifier).is_none());
    judgement.each(unknown, |exchange| {
        let verifier = exchange.request.field("code_verifier")?;
        (!crate::world::is_verifier(verifier))
            .then(|| "used a verifier that is not 43 to 128 unreserved characters".into())
    });
    judgement.exercised &= run.flows().len() > 1;
}

fn state(run: &Run, judgement: &mut Judgement) {
    /// Nobody can tell from outside that a value is random, but one this short cannot be enough.
    const SHORTEST: usize = 8;

    let mut used = HashSet::new();
    judgement.each_flow(run.flows(), |flow| match flow.asked("state") {
        None => Some("has no `state`".to_owned()),
        Some(state) if state.len() < SHORTEST => Some(format!("has a `state` of only {} characters", state.len())),
        Some(state) => (!used.insert(state)).then(|| "repeats the `state` of an earlier one".to_owned()),
    });
    judgement.exercised &= run.flows().len() > 1;
}

fn redirect_registered(run: &Run, judgement: &mut Judgement) {
    let portless = |uri: &str| {
        let mut url = Url::parse(uri).ok().filter(is_loopback)?;
        url.set_port(None).ok().map(|()| url)
    };
    judgement.each_flow(run.flows().into_iter().filter(|flow| flow.registration.is_some()), |flow| {
        let (asked, registration) = (flow.asked("redirect_uri")?, flow.registration?);
        let lists = [&registration.request.json["redirect_uris"], &registration.answer()["redirect_uris"]];
        let mut registered = lists.into_iter().flat_map(strings);
        let known = registered.any(|uri| uri == asked || portless(uri).is_some_and(|it| Some(it) == portless(asked)));
        (!known).then(|| format!("has the redirect URI {asked}, which its client did not register"))
    });
}

fn redirect_secure(run: &Run, judgement: &mut Judgement) {
    let fault = |uri: &str| match Url::parse(uri) {
        Ok(url) if url.fragment().is_some() => Some(format!("the redirect URI {uri}, which has a fragment")),
        Ok(url) if url.scheme() == "https" || is_loopback(&url) => None,
        _ => Some(format!("the redirect URI {uri}, which is neither https nor loopback")),
    };
    judgement.each_flow(run.flows(), |flow| Some(format!("has {}", fault(flow.asked("redirect_uri")?)?)));
    // A server refuses these as they are registered, so no authorization request would show them.
    judgement.each(run.sent(&[Endpoint::Register]), |application| {
        let mut uris = strings(&application.request.json["redirect_uris"]).filter(|uri| uri.contains('#'));
        Some(format!("registered {}", uris.find_map(fault)?))
    });
}

fn loopback_literal(run: &Run, judgement: &mut Judgement) {
    judgement.each_flow(run.flows(), |flow| {
        let url = Url::parse(flow.asked("redirect_uri")?).ok()?;
        (url.host_str() == Some("localhost")).then(|| "redirects to the name `localhost`, not to an address".to_owned())
    });
}

fn query(run: &Run, judgement: &mut Judgement) {
    judgement.each_flow(run.flows(), |flow| {
        let sent = &flow.authorize.request.query.0;
        if let Some(name) = PARAMETERS.iter().find(|name| sent.iter().filter(|(it, _)| it == *name).count() > 1) {
            return Some(format!("has `{name}` twice"));
        }
        let endpoint = Url::parse(flow.advertised("authorization_endpoint")?.as_str()?).ok()?;
        // A client may put its own value in place of the endpoint's.
        let is_kept = |(name, value): &(String, String)| {
            let is_clients = PARAMETERS.contains(&name.as_str()) || name == "resource";
            sent.iter().any(|(it, its)| it == name && (its == value || is_clients && !its.contains('?')))
        };
        let (name, value) = endpoint.query_pairs().into_owned().find(|pair| !is_kept(pair))?;
        Some(format!("has lost the endpoint's own `{name}={value}`"))
    });
}

fn url_scheme(run: &Run, judgement: &mut Judgement) {
    judgement.exercised_if(run.met_patch(Endpoint::ServerMetadata));
    let is_safe = |url: Url| url.scheme() == "https" || url.scheme() == "http" && is_loopback(&url);
    if let Some((event, url)) = launches(run).find(|(_, url)| !Url::parse(url).is_ok_and(is_safe)) {
        judgement.broken(format!("The client opened {url:.80}."), [event.at]);
    }
}

/// A case puts a sum in the endpoint's path. It does nothing, but only a shell would work it out.
fn no_shell(run: &Run, judgement: &mut Judgement) {
    const SUM: &str = "-$((40+2))-";
    const WORKED_OUT: &str = "-42-";

    let path = run.config.issuer.paths.authorize.to_string();
    if !path.contains(SUM) {
        return;
    }
    judgement.exercised_if(run.sent(&[Endpoint::ServerMetadata]).any(|fetch| fetch.document().is_some()));
    let expanded = path.replace(SUM, WORKED_OUT);
    if let Some((event, _)) = launches(run).find(|(_, url)| url.contains(&expanded)) {
        judgement
            .broken(format!("The URL went through a shell, which turned `{SUM}` into `{WORKED_OUT}`."), [event.at]);
    }
}

fn unattended(run: &Run, judgement: &mut Judgement) {
    for call in run.tasks(Task::Call) {
        judgement.exercised_if(!call.worked());
        let mut events = run.history.events_between(call.started, call.end()).iter();
        let is_launch = |it: &&Event| matches!(it.what, Happening::Offered { process, launched: true, .. } if process == call.process);
        if let Some(launch) = events.find(is_launch) {
            judgement
                .broken(format!("{} opened a browser during a call, with no user present.", call.process), [launch.at]);
        }
    }
}

fn launches<'a>(run: &Run<'a>) -> impl Iterator<Item = (&'a Event, &'a str)> + use<'a> {
    run.history.events.iter().filter_map(|event| match &event.what {
        Happening::Offered { url, launched: true, .. } => Some((event, url.as_str())),
        _ => None,
    })
}
