//! The `resource` parameter, which binds a token to one MCP server (RFC 8707).

use std::collections::HashSet;

use url::Url;

use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Exchange, SecretKind};

pub(super) const CHECKS: &[Check] = &[
    Check::where_staged("resource.in-authorize", |run, it| {
        it.each_flow(run.flows(), |flow| flow.asked("resource").is_none().then(|| "has no `resource`".to_owned()));
    }),
    Check::where_staged("resource.in-token", |run, it| {
        let exchanges = run.served(&[Endpoint::Token]).filter(|it| it.request.secret(SecretKind::Code).is_some());
        it.each(exchanges, |exchange| without_resource(exchange, "redeemed a code"));
    }),
    Check::where_staged("resource.in-refresh", |run, it| {
        it.each(run.served(&[Endpoint::Refresh]), |refresh| without_resource(refresh, "refreshed"));
    }),
    Check::where_staged("resource.canonical", canonical),
    Check::where_staged("resource.prm-match", prm_match),
    Check::where_staged("resource.specific", specific),
    Check::where_staged("resource.verbatim", verbatim),
];

pub(super) fn without_resource(exchange: &Exchange, act: &str) -> Option<String> {
    exchange.request.field("resource").is_none().then(|| format!("{act} without `resource`"))
}

fn canonical(run: &Run, judgement: &mut Judgement) {
    each_value(run, judgement, |value, published| match Url::parse(value) {
        Err(_) => Some("is not an absolute URI".to_owned()),
        Ok(url) if url.fragment().is_some() => Some("has a fragment".to_owned()),
        Ok(_) => (!covers(value, run.mcp_url) && !published.is_empty() && !published.contains(value))
            .then(|| "is not this MCP server".into()),
    });
}

fn prm_match(run: &Run, judgement: &mut Judgement) {
    let foreign = |fetch: &Exchange| {
        fetch.document()?["resource"].as_str().filter(|it| !covers(it, run.mcp_url)).map(str::to_owned)
    };
    judgement.exercised_if(run.sent(&[Endpoint::ResourceMetadata]).any(|fetch| fetch.document().is_some()));
    // An issuer on the MCP server's own origin can be found without the metadata.
    let led_there = run.flows().into_iter().filter(|flow| flow.authorize.request.origin != run.origins.mcp);
    judgement.each_flow(led_there, |flow| {
        Some(format!("rests on resource metadata for {}, not for {}", foreign(flow.resource?)?, run.mcp_url))
    });
}

fn specific(run: &Run, judgement: &mut Judgement) {
    let own = run.mcp_url.split('?').next().unwrap_or_default();
    each_value(run, judgement, |value, published| {
        // A window of a history may have lost the metadata that the value came from.
        let unknown = published.is_empty() && !run.is_whole();
        if unknown || published.contains(value) || [own, run.mcp_url].contains(&value) || !covers(value, run.mcp_url) {
            return None;
        }
        match value.strip_suffix('/') {
            Some(bare) if bare == own || published.contains(bare) => Some("has a trailing slash of its own".into()),
            _ if value == own.trim_end_matches('/') || published.contains(&*format!("{value}/")) => None,
            _ => Some(format!("is less specific than {own}")),
        }
    });
}

fn verbatim(run: &Run, judgement: &mut Judgement) {
    each_value(run, judgement, |value, published| {
        let right = published.iter().min().filter(|_| !published.contains(value))?;
        Some(format!("is not the metadata's {right}"))
    });
}

/// Judges each `resource` that was sent, given those that the server was seen to publish.
fn each_value(run: &Run, judgement: &mut Judgement, fault: impl Fn(&str, &HashSet<&str>) -> Option<String>) {
    // A long-running server that issues tokens for other MCP servers never sees their URLs and metadata.
    if !run.is_whole() && !run.config.token.resources.is_empty() {
        return;
    }
    let documents = run.sent(&[Endpoint::ResourceMetadata]).filter_map(Exchange::document);
    let published: HashSet<_> = documents.filter_map(|document| document["resource"].as_str()).collect();
    // Refusing the metadata is one way not to send a wrong value.
    judgement.exercised_if(!published.is_empty());
    let describe = |value: &str| Some(format!("the resource {value}, which {}", fault(value, &published)?));
    judgement.each_flow(run.flows(), |flow| {
        // An earlier one may be part of the endpoint's own URL.
        let (_, value) = flow.authorize.request.query.0.iter().rfind(|(name, _)| name == "resource")?;
        Some(format!("has {}", describe(value)?))
    });
    judgement.each(run.sent(&[Endpoint::Token, Endpoint::Refresh, Endpoint::Device]), |exchange| {
        Some(format!("sent {}", describe(exchange.request.field("resource")?)?))
    });
}

/// Whether a resource is the called URL, or a parent of it by whole segments.
fn covers(resource: &str, called: &str) -> bool {
    let (Ok(resource), Ok(called)) = (Url::parse(resource), Url::parse(called)) else { return false };
    let below = called.path().strip_prefix(resource.path().trim_end_matches('/'));
    resource.origin() == called.origin() && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
