//! The challenge, and the two metadata documents.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{Server, has_resource_metadata, has_server_metadata, web_url};
use crate::history::Endpoint;
use crate::measure::{Anonymous, Discovery, Exchange, IssuerAddress, ResourceMetadata, ServerMetadata, scrub};
use crate::world::{Challenge, ServerMetadataPlace};

pub(super) fn observe(server: &Server) -> Discovery {
    let (anonymous, with_token) = by_token(server);
    let denied = anonymous.iter().copied().find(|call| call.is_denied());
    let is_open = |method: &&str| {
        let served = |call: &&Exchange| call.param("method") == Some(*method) && !call.is_denied() && call.status < 500;
        denied.is_some() && anonymous.iter().any(served)
    };

    let issuer = server.issuer();
    let address = issuer.as_deref().and_then(|issuer| issuer_address(server, issuer));
    let mut discovery = Discovery {
        mcp_path: server.mcp_url.as_ref().map(|url| scrub::path(url.path())),
        open_methods: ["initialize", "tools/list"].into_iter().filter(is_open).map(str::to_owned).collect(),
        anonymous: denied.map(challenge),
        bad_token: with_token.into_iter().find(|call| server.refuses(call)).map(Exchange::error_shape),
        resource_metadata: server.resource_metadata.and_then(|document| resource_metadata(server, document)),
        server_metadata: server.metadata.map(|document| server_metadata(server, document)),
        paths: address.as_ref().filter(|it| !it.endpoints_elsewhere).map(|_| paths(server)).unwrap_or_default(),
        issuer: address,
        ..Discovery::default()
    };
    if let Some(mcp_url) = &server.mcp_url {
        let pointer = denied.and_then(|call| web_url(&call.challenge("resource_metadata")?));
        let pointer = pointer.filter(|url| url.origin() == mcp_url.origin());
        for (place, url) in resource_metadata_urls(mcp_url, pointer.clone()) {
            if pointer.as_ref().is_some_and(|pointer| pointer.path() == url.path()) {
                discovery.pointer.get_or_insert(place.clone());
            }
            discovery.resource_metadata_at.extend(serves(server, &url, has_resource_metadata).map(|it| (place, it)));
        }
    }
    for (place, url) in issuer.iter().flat_map(|issuer| metadata_urls(issuer, server.mcp_url.as_ref())) {
        discovery.server_metadata_at.extend(serves(server, &url, has_server_metadata).map(|it| (place, it)));
    }
    discovery
}

/// The MCP requests that had no token, and those that had one.
///
/// A browser leaves `Authorization` out of what it saves. There, the requests before the first token request had a token
/// if that is a refresh, or if one method was served and then denied. Nothing is known of the later ones.
fn by_token<'a>(server: &Server<'a>) -> (Vec<&'a Exchange>, Vec<&'a Exchange>) {
    if server.calls().any(Exchange::has_authorization) {
        return server.calls().partition(|call| !call.has_authorization());
    }
    let first = server.answered_at(Endpoint::Token).chain(server.answered_at(Endpoint::Refresh));
    let first = first.min_by(|a, b| a.span.start.total_cmp(&b.span.start));
    let early: Vec<_> = server.calls().filter(|call| first.is_none_or(|it| call.span.start < it.span.start)).collect();
    let ran_out = early.iter().position(|call| call.is_denied()).is_some_and(|at| {
        early[..at].iter().any(|call| call.succeeded() && call.param("method") == early[at].param("method"))
    });
    match ran_out || first.is_some_and(|it| it.endpoint == Endpoint::Refresh) {
        true => (Vec::new(), early),
        false => (early, Vec::new()),
    }
}

/// Where an MCP server may have its resource metadata, each with its name in `resource-metadata.at`.
pub(crate) fn resource_metadata_urls(mcp_url: &Url, pointer: Option<Url>) -> Vec<(String, Url)> {
    let below = |path: &str| at_path(mcp_url, &format!("/.well-known/oauth-protected-resource{path}"));
    let path = if mcp_url.path() == "/" { "" } else { mcp_url.path() };
    let mut places = vec![("path".to_owned(), below(path)), ("root".to_owned(), below(""))];
    if let Some(pointer) = pointer.filter(|pointer| places.iter().all(|(_, url)| url.path() != pointer.path())) {
        places.push((scrub::path(pointer.path()), pointer));
    }
    places
}

/// Where an issuer may have its metadata. A place that no specification has is listed only if its URL is another.
pub(crate) fn metadata_urls(issuer: &str, mcp_url: Option<&Url>) -> Vec<(ServerMetadataPlace, Url)> {
    use ServerMetadataPlace::*;
    let Some(issuer) = web_url(issuer) else { return Vec::new() };
    let tenant = issuer.path().trim_end_matches('/');
    let mut places: Vec<(_, Url)> = Vec::new();
    for place in [Oauth, Openid, OpenidAppended, OauthAppended, Root, McpOrigin] {
        let Some(origin) = (if place == McpOrigin { mcp_url } else { Some(&issuer) }) else { continue };
        let url = at_path(origin, &place.path(tenant));
        if place <= OpenidAppended || places.iter().all(|(_, listed)| *listed != url) {
            places.push((place, url));
        }
    }
    places
}

fn at_path(origin: &Url, path: &str) -> Url {
    let mut url = origin.clone();
    url.set_path(path);
    url.set_query(None);
    url
}

/// None if nobody asked, or if the capture lacks the body.
fn serves(server: &Server, url: &Url, has_document: fn(&Exchange) -> bool) -> Option<bool> {
    let is_telling = |it: &Exchange| {
        let unread = it.succeeded() && it.error_shape().body == crate::measure::ErrorBody::NotCaptured;
        it.endpoint != Endpoint::Other && !matches!(it.status, 0 | 304) && !unread
    };
    server.traffic.iter().find(|it| it.went_to(url) && is_telling(it)).map(|it| has_document(it))
}

fn challenge(call: &Exchange) -> Anonymous {
    let challenge = match (call.header("www-authenticate"), call.challenge("resource_metadata")) {
        (None, _) => Challenge::Absent,
        (_, None) => Challenge::NoPointer,
        _ => Challenge::Pointer,
    };
    Anonymous {
        reply: call.error_shape(),
        challenge,
        error: call.challenge("error").and_then(|error| scrub::code(&error)),
        scopes: scrub::scopes(call.challenge("scope").unwrap_or_default().split(' ')),
    }
}

fn resource_metadata(server: &Server, document: &Exchange) -> Option<ResourceMetadata> {
    let resource = &document.members["resource"];
    let named = resource.as_str().or(resource[0].as_str())?;
    let mcp_url = server.mcp_url.as_ref().map(|url| at_path(url, url.path()));
    let rest = mcp_url.and_then(|url| named.strip_prefix(url.as_str())).filter(|rest| matches!(*rest, "" | "/"));
    Some(ResourceMetadata {
        resource: rest.map_or_else(|| with_placeholder(server, named), |rest| format!("{{mcp-url}}{rest}")),
        resource_is_list: resource.is_array(),
        scopes: advertised_scopes(document),
    })
}

fn server_metadata(server: &Server, document: &Exchange) -> ServerMetadata {
    let members = &document.members;
    let claimed = document.member("issuer").filter(|claimed| server.issuer().as_deref() != Some(claimed));
    let methods = members["code_challenge_methods_supported"].as_array();
    ServerMetadata {
        other_issuer: claimed.map(|claimed| with_placeholder(server, claimed)),
        scopes: advertised_scopes(document),
        grant_types: known(&members["grant_types_supported"]),
        auth_methods: known(&members["token_endpoint_auth_methods_supported"]),
        embeds_resource: server
            .url_of(Endpoint::Authorize)
            .is_some_and(|url| url.query_pairs().any(|(name, _)| name == "resource")),
        pkce: methods.is_some_and(|methods| methods.contains(&"S256".into())),
        iss: members["authorization_response_iss_parameter_supported"] == true,
        registration: document.member("registration_endpoint").is_some(),
        cimd: members["client_id_metadata_document_supported"] == true,
        revocation: document.member("revocation_endpoint").is_some(),
    }
}

fn issuer_address(server: &Server, issuer: &str) -> Option<IssuerAddress> {
    let origin = web_url(issuer)?.origin();
    let on_mcp_origin = server.mcp_url.as_ref().is_some_and(|url| url.origin() == origin);
    let elsewhere = server.url_of(Endpoint::Token).is_some_and(|url| url.origin() != origin);
    Some(IssuerAddress { on_mcp_origin, endpoints_elsewhere: elsewhere && !on_mcp_origin, path: path_of(issuer) })
}

fn paths(server: &Server) -> BTreeMap<&'static str, String> {
    let issuer = server.issuer().and_then(|issuer| web_url(&issuer));
    let tenant = issuer.as_ref().map_or("", |issuer| issuer.path().trim_end_matches('/'));
    let endpoints = [
        ("token", Endpoint::Token),
        ("authorize", Endpoint::Authorize),
        ("register", Endpoint::Register),
        ("revoke", Endpoint::Revoke),
    ];
    let mut paths = BTreeMap::new();
    for (key, endpoint) in endpoints {
        let Some(url) = server.url_of(endpoint) else { continue };
        let below = url.path().strip_prefix(tenant).filter(|rest| rest.starts_with('/')).unwrap_or(url.path());
        let path = scrub::path(below);
        // Scrubbing can make two paths one. Only revocation may really share its URL, with the token endpoint.
        let is_shared = endpoint == Endpoint::Revoke && server.url_of(Endpoint::Token) == Some(url.clone());
        let is_taken = !is_shared && paths.values().any(|taken| *taken == path);
        paths.insert(key, if is_taken { format!("{}/{key}", path.trim_end_matches('/')) } else { path });
    }
    paths
}

/// A URL with one of a world's origins in place of its own.
fn with_placeholder(server: &Server, text: &str) -> String {
    let origin = web_url(text).map(|url| url.origin());
    let is_at = |url: Option<Url>| origin.is_some() && url.map(|url| url.origin()) == origin;
    let site = match () {
        () if is_at(server.mcp_url.clone()) => "mcp",
        () if is_at(server.issuer().and_then(|issuer| web_url(&issuer))) => "a",
        () => "stranger",
    };
    format!("{{{site}}}{}", path_of(text))
}

/// Parsing would give a bare origin a slash, which matters here.
fn path_of(text: &str) -> String {
    let url = web_url(text).filter(|url| url.path() != "/" || text.ends_with('/'));
    url.map(|url| scrub::path(url.path())).unwrap_or_default()
}

fn advertised_scopes(document: &Exchange) -> Option<Vec<String>> {
    Some(scrub::scopes(document.members["scopes_supported"].as_array()?.iter().filter_map(Value::as_str)))
}

/// The items of a list that a world has a name for.
fn known<T: DeserializeOwned>(list: &Value) -> Option<Vec<T>> {
    Some(list.as_array()?.iter().filter_map(|item| T::deserialize(item).ok()).collect())
}
