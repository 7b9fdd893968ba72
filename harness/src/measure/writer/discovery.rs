//! The challenge, and the two metadata documents.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::{BAD_ACCESS, Writer};
use crate::measure::{Anonymous, Discovery, ErrorBody, ErrorShape, IssuerAddress, Measurement, ServerMetadata};
use crate::world::{Challenge, Config, GrantType, IssParameter};

pub(super) fn write(writer: &mut Writer, measurement: &Measurement) {
    let discovery = &measurement.discovery;
    writer.set("mcp.path", &discovery.mcp_path);
    match discovery.open_methods.len() {
        2 => writer.quirk("auth-only-on-tool-call"),
        _ => writer.set("mcp.open", &discovery.open_methods),
    }
    discovery.anonymous.iter().for_each(|anonymous| challenge(writer, anonymous));
    if let Some(seen) = &discovery.bad_token {
        let selector = json!({"endpoint": "mcp", "when": {"refusal": BAD_ACCESS}});
        writer.reshape(selector, &ErrorShape::oauth(401, "invalid_token"), seen);
    }
    resource_metadata(writer, discovery);
    discovery.issuer.iter().for_each(|issuer| address(writer, issuer));
    for (endpoint, path) in &discovery.paths {
        writer.set(&format!("issuer.paths.{endpoint}"), path);
    }
    writer.set("server-metadata.at", places(Config::default().server_metadata.at, &discovery.server_metadata_at));
    match &discovery.server_metadata {
        Some(metadata) => server_metadata(writer, metadata, measurement),
        // Without the metadata, nothing shows a broken promise.
        None => writer.set("authorize.iss-advertised", measurement.login.iss != Some(IssParameter::Omitted)),
    }
}

fn challenge(writer: &mut Writer, anonymous: &Anonymous) {
    let selector = json!({"endpoint": "mcp", "when": {"refusal": "no-token"}});
    if matches!(anonymous.reply.status, 302 | 303) {
        writer.quirk("login-page-in-place-of-401");
        return writer.reshape(selector, &ErrorShape { status: 302, body: ErrorBody::Empty }, &anonymous.reply);
    }
    writer.set("mcp.challenge", anonymous.challenge);
    writer.set("scopes.challenge", &anonymous.scopes);
    match anonymous.error.as_deref().filter(|_| anonymous.challenge != Challenge::Absent) {
        Some("invalid_request") => writer.quirk("challenge-error-on-anonymous"),
        Some(error) => {
            let header = format!("{{header:www-authenticate}}, error=\"{error}\"");
            writer.patch(selector.clone(), json!({"headers": {"www-authenticate": header}}));
        }
        None => {}
    }
    writer.reshape(selector, &ErrorShape::oauth(401, "unauthorized"), &anonymous.reply);
}

fn resource_metadata(writer: &mut Writer, discovery: &Discovery) {
    let mut at = places(vec!["path".to_owned(), "root".to_owned()], &discovery.resource_metadata_at);
    if let Some(pointer) = &discovery.pointer {
        at.retain(|place| place != pointer);
        at.insert(0, pointer.clone());
    }
    let has_pointer = discovery.anonymous.as_ref().is_some_and(|it| it.challenge == Challenge::Pointer);
    // It points at another origin.
    if has_pointer && discovery.pointer.is_none() {
        at.push("/resource".to_owned());
        writer.set("resource-metadata.pointer", "{stranger}/mirror/mcp/resource");
    }
    writer.set("resource-metadata.at", at);
    let Some(document) = &discovery.resource_metadata else { return };
    match document.resource.as_str() {
        "{mcp-url}/" => writer.quirk("trailing-slash-resource"),
        resource => writer.set("resource-metadata.resource", resource),
    }
    writer.quirk_if(document.resource_is_list, "prm-resource-is-array");
    scopes(writer, "scopes.resource", "resource-metadata", document.scopes.as_deref());
}

fn address(writer: &mut Writer, issuer: &IssuerAddress) {
    writer.set("issuer.hosting", issuer.on_mcp_origin.then_some("mcp-origin"));
    writer.set("issuer.hosting", issuer.endpoints_elsewhere.then_some("split"));
    writer.set("issuer.path", &issuer.path);
}

fn server_metadata(writer: &mut Writer, metadata: &ServerMetadata, measurement: &Measurement) {
    let login = &measurement.login;
    if let Some(issuer) = &metadata.other_issuer {
        writer.amend("server-metadata", json!({"members": {"issuer": issuer}}));
        if matches!(login.iss, None | Some(IssParameter::Correct)) {
            writer.amend("authorize", json!({"members": {"iss": issuer}}));
        }
    }
    scopes(writer, "scopes.server", "server-metadata", metadata.scopes.as_deref());
    // What it does with a scope that it does not list is not known, and must not be held against a client.
    if metadata.scopes.as_ref() != Some(&Config::default().scopes.server) {
        writer.set("scopes.unknown", "granted");
    }
    let refreshes = measurement.refresh.successor.is_some() || metadata.grant_types.is_none();
    let used = [GrantType::AuthorizationCode].into_iter().chain(refreshes.then_some(GrantType::RefreshToken));
    offered(writer, "token.grant-types", "grant_types_supported", metadata.grant_types.as_deref(), used);
    let (member, methods) = ("token_endpoint_auth_methods_supported", metadata.auth_methods.as_deref());
    offered(writer, "token.auth-methods", member, methods, login.client_auth);
    writer.quirk_if(metadata.embeds_resource, "endpoint-embeds-wrong-resource");
    if !metadata.pkce {
        writer.amend("server-metadata", json!({"remove": ["code_challenge_methods_supported"]}));
    }
    writer.set("authorize.iss-advertised", metadata.iss);
    writer.set("registration.dynamic", metadata.registration);
    writer.set("registration.cimd", metadata.cimd);
    writer.set("issuer.paths.revoke", (!metadata.revocation).then_some(""));
}

/// A world offers just what it advertises, so whatever worked without that is offered, and hidden by a patch.
fn offered<T: Copy + PartialEq + Serialize>(
    writer: &mut Writer,
    key: &str,
    member: &str,
    advertised: Option<&[T]>,
    used: impl IntoIterator<Item = T>,
) {
    let Some(advertised) = advertised else { return writer.amend("server-metadata", json!({"remove": [member]})) };
    let hidden: Vec<_> = used.into_iter().filter(|item| !advertised.contains(item)).collect();
    writer.set(key, [advertised, &hidden].concat());
    if !hidden.is_empty() {
        writer.amend("server-metadata", json!({"members": {member: advertised}}));
    }
}

fn scopes(writer: &mut Writer, key: &str, endpoint: &str, advertised: Option<&[String]>) {
    writer.set(key, advertised.unwrap_or_default());
    if advertised.is_some_and(<[_]>::is_empty) {
        writer.amend(endpoint, json!({"members": {"scopes_supported": []}}));
    }
}

/// The usual places and those that had the document, without those that lacked it.
fn places<T: Clone + Ord>(mut usual: Vec<T>, seen: &BTreeMap<T, bool>) -> Vec<T> {
    usual.extend(seen.keys().filter(|place| !usual.contains(place)).cloned().collect::<Vec<_>>());
    usual.retain(|place| seen.get(place) != Some(&false));
    usual
}
