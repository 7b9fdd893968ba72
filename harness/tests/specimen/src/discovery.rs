//! Finding the resource's metadata and its issuer's.

use std::time::Duration;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::client::Client;
use crate::failure::{Outcome, fail};
use crate::flaws::Flaw::*;
use crate::scope::Scopes;
use crate::{http, transport};

/// What an MCP server says about itself (RFC 9728).
#[derive(Clone)]
pub struct Resource {
    /// The value for the `resource` parameter.
    pub id: String,
    /// Never empty.
    pub issuers: Vec<String>,
    pub scopes: Scopes,
    /// False for a server of 2025-03-26, which has no such metadata and is its own issuer.
    pub published: bool,
}

impl Resource {
    /// The metadata of one of its issuers.
    pub async fn issuer(&self, client: &Client, id: &str) -> Outcome<Issuer> {
        if self.published {
            return issuer(client, id).await;
        }
        let base = if LegacyKeepsPath.on() { client.url.as_str() } else { id };
        match claimed_issuer(client, base).await? {
            Some(claimant) => claimant.verified(id),
            None if NoLegacyDefaults.on() => fail("the server has no metadata"),
            None => Ok(serde_json::from_value(json!({
                "issuer": id, "code_challenge_methods_supported": ["S256"],
                "authorization_endpoint": format!("{id}/authorize"), "token_endpoint": format!("{id}/token"),
                "registration_endpoint": format!("{id}/register"),
            }))?),
        }
    }
}

/// What an authorization server says about itself (RFC 8414).
#[derive(Deserialize)]
pub struct Issuer {
    pub issuer: String,
    pub token_endpoint: String,
    pub authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub device_authorization_endpoint: Option<String>,
    pub scopes_supported: Option<Scopes>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

impl Issuer {
    fn verified(self, id: &str) -> Outcome<Self> {
        if self.issuer != id && !NoIssuerMatch.on() {
            return fail(format!("the metadata of {id} names another issuer, {}", self.issuer));
        }
        Ok(self)
    }
}

/// Fetches the resource metadata, from the URL that a challenge named if there is one.
pub async fn resource(client: &Client, named: Option<&str>) -> Outcome<Resource> {
    if let Some(first) = client.first_resource.borrow().clone().filter(|_| CachesResourceMetadata.on()) {
        return Ok(first);
    }
    let (origin, path) = split(&client.url);
    let root = format!("{origin}/.well-known/oauth-protected-resource");
    let mut urls = vec![format!("{root}{path}"), root];
    let named = named.filter(|_| !IgnoresMetadataUrl.on());
    match named {
        Some(named) => urls.insert(0, named.to_owned()),
        None if NeedsMetadataUrl.on() => return fail("the challenge names no resource metadata"),
        None if RootMetadataFirst.on() => urls.reverse(),
        None if NoRootMetadata.on() => urls.truncate(1),
        None => {}
    }
    let resource = match (first_found(client, urls).await?, named) {
        (Some(document), _) => read_resource(client, &document)?,
        (None, Some(named)) if !OutageIsAbsence.on() => return fail(format!("there is no metadata at {named}")),
        (None, _) => {
            let id = client.settings.url.split('#').next().unwrap_or_default().to_owned();
            Resource { id, issuers: vec![origin], scopes: Scopes::default(), published: false }
        }
    };
    client.first_resource.borrow_mut().get_or_insert_with(|| resource.clone());
    Ok(resource)
}

/// Fetches and verifies an issuer's metadata.
pub async fn issuer(client: &Client, id: &str) -> Outcome<Issuer> {
    match claimed_issuer(client, id).await? {
        Some(claimant) => claimant.verified(id),
        None if OutageIsAbsence.on() => {
            let guess = Resource { id: String::new(), issuers: vec![], scopes: Scopes::default(), published: false };
            Box::pin(guess.issuer(client, id)).await
        }
        None => fail(format!("{id} publishes no metadata")),
    }
}

/// Fetches an issuer's metadata, whoever it claims to be.
pub async fn claimed_issuer(client: &Client, id: &str) -> Outcome<Option<Issuer>> {
    let (origin, path) = split(&Url::parse(id)?);
    let mut urls = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    if NoOpenidDiscovery.on() {
        urls.truncate(1);
    }
    if OpenidFirst.on() {
        urls.reverse();
    }
    Ok(first_found(client, urls).await?.map(serde_json::from_value).transpose()?)
}

fn read_resource(client: &Client, document: &Value) -> Outcome<Resource> {
    #[derive(Deserialize)]
    struct Document {
        resource: String,
        authorization_servers: Vec<String>,
        scopes_supported: Option<Scopes>,
    }
    let mut members = document.as_object().into_iter().flat_map(|members| members.keys());
    if StrictResourceMetadata.on() && members.any(|member| !RESOURCE_MEMBERS.contains(&member.as_str())) {
        return fail("the resource metadata has an unknown member");
    }
    let Document { resource, authorization_servers, scopes_supported } = Document::deserialize(document)?;
    if !covers(&Url::parse(&resource)?, &client.url) && !AnyResource.on() {
        return fail(format!("the metadata of {} is for another resource, {resource}", client.url));
    }
    if authorization_servers.is_empty() {
        return fail("the resource metadata lists no authorization server");
    }
    let origin = client.url.origin().ascii_serialization();
    let id = match resource {
        _ if ResourceIsOrigin.on() => origin.clone(),
        id if ResourceWithFragment.on() => id + "#mcp",
        id if TrimsResource.on() => id.trim_end_matches('/').to_owned(),
        id => id,
    };
    let issuers = if IgnoresListedIssuers.on() { vec![origin] } else { authorization_servers };
    Ok(Resource { id, issuers, scopes: scopes_supported.unwrap_or_default(), published: true })
}

/// Whether a published resource is the called URL or a parent of it.
fn covers(resource: &Url, called: &Url) -> bool {
    let ((origin, parent), (called_origin, path)) = (split(resource), split(called));
    let rest = path.strip_prefix(&parent).filter(|_| origin == called_origin && resource.fragment().is_none());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || ResourceByPrefix.on())
}

fn split(url: &Url) -> (String, String) {
    (url.origin().ascii_serialization(), url.path().trim_end_matches('/').to_owned())
}

async fn first_found(client: &Client, mut urls: Vec<String>) -> Outcome<Option<Value>> {
    urls.dedup();
    let limit = Duration::from_secs(if UnboundedMetadata.on() { 3600 } else { 5 });
    for url in urls {
        let fetched = tokio::time::timeout(limit, fetch(client, Url::parse(&url)?)).await;
        match fetched.unwrap_or_else(|_| fail(format!("{url} did not answer in time"))) {
            Ok(None) => {}
            Err(_) if OutageIsAbsence.on() => {}
            found => return found,
        }
    }
    Ok(None)
}

/// A document, or none if the server says that it has none. An outage or a broken document is an error.
async fn fetch(client: &Client, mut url: Url) -> Outcome<Option<Value>> {
    let (most_redirects, most_bytes) = if UnboundedMetadata.on() { (200, 256 << 20) } else { (3, 256 << 10) };
    for _ in 0..=most_redirects {
        let mut request = client.http.to_oauth(Method::GET, &url)?;
        if !NoDiscoveryVersion.on() {
            request = request.header("mcp-protocol-version", transport::MODERN);
        }
        let mut response = request.send().await?;
        if let Some(next) = http::redirection(&response) {
            url = next;
            continue;
        }
        if http::is_outage(&response) {
            return fail(format!("{url} answered {}", response.status()));
        }
        // Single-page apps answer every unknown path with their page.
        if !response.status().is_success() || http::is_type(&response, "html") {
            return Ok(None);
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > most_bytes {
                return fail(format!("{url} is too large"));
            }
        }
        return Ok(Some(serde_json::from_slice(&body)?));
    }
    fail(format!("{url} redirects too often"))
}

const RESOURCE_MEMBERS: [&str; 5] =
    ["resource", "authorization_servers", "scopes_supported", "bearer_methods_supported", "resource_name"];
