//! Finds out where a server's endpoints are, and what it wants.

use std::collections::HashSet;

use http::Method;
use serde_json::{Value, json};
use url::Url;

use super::ProbeError;
use super::wire::{Outgoing, Wire, origin};
use crate::measure::{Exchange, NEVER_ISSUED, metadata_urls, resource_metadata_urls};
use crate::world::{AuthMethod, Revision, is_loopback};

/// What discovery found.
pub(super) struct Server {
    url: Url,
    /// The first JSON-RPC method that needs a token.
    guarded: &'static str,
    pub resource: String,
    /// The scopes that the MCP server names.
    pub scopes: Vec<String>,
    /// The issuer's metadata, or null.
    metadata: Value,
    pub authorize: Url,
    pub token: Url,
    pub register: Option<Url>,
    pub revoke: Option<Url>,
}

/// Some servers guard only the later ones. The tool that is called does not exist.
const METHODS: [&str; 3] = ["initialize", "tools/list", "tools/call"];

impl Server {
    pub async fn discover(wire: &Wire, url: &Url) -> Result<Self, ProbeError> {
        let (guarded, answer) = first_denial(wire, url).await?;
        let pointer = answer.challenge("resource_metadata").and_then(|pointer| Url::parse(&pointer).ok());
        let places =
            pointer.clone().into_iter().chain(resource_metadata_urls(url, None).into_iter().map(|(_, url)| url));
        let document = fetch_all(wire, places, "authorization_servers").await?;
        let issuer = document["authorization_servers"][0].as_str().map_or(origin(url), str::to_owned);
        let places = metadata_urls(&issuer, Some(url)).into_iter().map(|(_, url)| url);
        let metadata = fetch_all(wire, places, "token_endpoint").await?;
        if document.is_null() && metadata.is_null() && answer.status != 401 {
            return Err(ProbeError::NoOauth(origin(url), answer.status));
        }

        // Without metadata, the endpoints are those of revision 2025-03-26.
        let usual = |path| Url::parse(&issuer).unwrap_or(url.clone()).join(path).unwrap_or(url.clone());
        let named = |member: &str| Url::parse(metadata[member].as_str()?).ok();
        let resource = document["resource"].as_str().or(document["resource"][0].as_str());
        let challenged = answer.challenge("scope").map(|scope| scope.split_whitespace().map(str::to_owned).collect());
        let server = Self {
            url: url.clone(),
            guarded,
            resource: resource.unwrap_or(&url[..url::Position::AfterPath]).to_owned(),
            scopes: challenged.unwrap_or_else(|| strings(&document["scopes_supported"])),
            authorize: named("authorization_endpoint").unwrap_or_else(|| usual("/authorize")),
            token: named("token_endpoint").unwrap_or_else(|| usual("/token")),
            register: named("registration_endpoint").or_else(|| metadata.is_null().then(|| usual("/register"))),
            revoke: named("revocation_endpoint"),
            metadata,
        };
        server.call(wire, "Bearer", NEVER_ISSUED).await?;
        Ok(server)
    }

    /// Refuses a resource on another host. A name that is no web address, such as Entra's `api://…`, has no host to go by.
    pub fn check_resource(&self) -> Result<(), ProbeError> {
        let is_alias = |named: &Url| is_loopback(named) && is_loopback(&self.url) && named.port() == self.url.port();
        let named = Url::parse(&self.resource).ok().filter(|named| named.origin().is_tuple() && !is_alias(named));
        match named.filter(|named| (named.host(), named.port()) != (self.url.host(), self.url.port())) {
            Some(named) => Err(ProbeError::ForeignResource(origin(&self.url), origin(&named))),
            None => Ok(()),
        }
    }

    /// Shows the MCP server a token.
    pub async fn call(&self, wire: &Wire, scheme: &str, token: &str) -> Result<(), ProbeError> {
        let authorization = Some(format!("{scheme} {token}"));
        let answer = wire.send(rpc(&self.url, self.guarded).header("authorization", authorization.clone())).await?;
        end_session(wire, &self.url, answer.header("mcp-session-id"), authorization).await;
        Ok(())
    }

    /// The scopes that the issuer lists.
    pub fn issuer_scopes(&self) -> Vec<String> {
        strings(&self.metadata["scopes_supported"])
    }

    /// How to send a secret, if nothing else has said.
    pub fn secret_method(&self) -> AuthMethod {
        let listed = strings(&self.metadata["token_endpoint_auth_methods_supported"]);
        let lists = |method| listed.iter().any(|listed| listed == method);
        match lists("client_secret_post") && !lists("client_secret_basic") {
            true => AuthMethod::ClientSecretPost,
            false => AuthMethod::ClientSecretBasic,
        }
    }
}

/// The first method that is denied to a request with no token, and the answer. Failing that, the last.
async fn first_denial(wire: &Wire, url: &Url) -> Result<(&'static str, Exchange), ProbeError> {
    let mut last = (METHODS[0], wire.send(rpc(url, METHODS[0])).await?);
    let session = last.1.header("mcp-session-id").map(str::to_owned);
    for method in &METHODS[1..] {
        if !last.1.is_denied() {
            last = (method, wire.send(rpc(url, method).header("mcp-session-id", session.clone())).await?);
        }
    }
    end_session(wire, url, session.as_deref(), None).await;
    Ok(last)
}

fn rpc(url: &Url, method: &str) -> Outgoing {
    let client = json!({"name": "grantlab-probe", "version": env!("CARGO_PKG_VERSION")});
    let params = match method {
        "initialize" => json!({"protocolVersion": Revision::default(), "capabilities": {}, "clientInfo": client}),
        "tools/call" => json!({"name": "grantlab-probe-no-such-tool", "arguments": {}}),
        _ => json!({}),
    };
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string();
    Outgoing::post(url, "application/json", body).header("accept", Some("application/json, text/event-stream"))
}

/// A courtesy, whose outcome does not matter.
async fn end_session(wire: &Wire, url: &Url, session: Option<&str>, authorization: Option<String>) {
    if session.is_some() {
        let request = Outgoing::new(Method::DELETE, url).header("mcp-session-id", session);
        drop(wire.send(request.header("authorization", authorization)).await);
    }
}

/// Asks each place once. Returns the first document that has this member, or null.
async fn fetch_all(wire: &Wire, places: impl Iterator<Item = Url>, member: &str) -> Result<Value, ProbeError> {
    let (mut asked, mut found) = (HashSet::new(), Value::Null);
    for url in places.filter(|url| asked.insert(url.clone())) {
        let mut reply = wire.send(Outgoing::new(Method::GET, &url)).await?;
        if let Some(moved) = reply.location().filter(|moved| moved.path().contains("/.well-known/")) {
            reply = wire.send(Outgoing::new(Method::GET, &moved)).await?;
        }
        if found.is_null() && reply.succeeded() && reply.members.get(member).is_some() {
            found = reply.members;
        }
    }
    Ok(found)
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|item| Some(item.as_str()?.to_owned())).collect()
}
