//! The answers that keep a host connected while its server cannot be used.
//!
//! Hosts do not restart a server whose `initialize` has failed, so that must not fail.

use serde_json::{Value, json};

use super::login_tool;
use crate::error::Error;
use crate::mcp::Message;
use crate::revision::{NEWEST_WITH_HANDSHAKE, REVISIONS, is_stateless};

/// The result for a request that needs no server. With no obstacle, there is no tool to offer.
pub(super) fn result(request: &Message, name: &str, obstacle: Option<&Error>) -> Option<Value> {
    let result = match request.method.as_deref()? {
        "tools/list" => json!({ "tools": Vec::from_iter(obstacle.map(|error| login_tool::definition(name, error))) }),
        "prompts/list" => json!({ "prompts": [] }),
        "resources/list" => json!({ "resources": [] }),
        "resources/templates/list" => json!({ "resourceTemplates": [] }),
        _ if request.is("ping") || request.is_subscription() => json!({}),
        _ => return None,
    };
    Some(in_revision_of(request, result))
}

/// The result of `initialize` or `server/discover`. Capabilities cannot be added later, so it promises all that the
/// server may turn out to have.
pub(super) fn handshake(request: &Message, name: &str) -> Value {
    let capabilities = json!({
        "tools": { "listChanged": true },
        "prompts": { "listChanged": true },
        "resources": { "listChanged": true, "subscribe": true },
        "logging": {},
    });
    let info = json!({ "name": name, "version": concat!("mcp-grant/", env!("CARGO_PKG_VERSION")) });
    if request.is("server/discover") {
        let revisions: Vec<_> = REVISIONS.into_iter().filter(|revision| is_stateless(revision)).collect();
        let meta = json!({ "io.modelcontextprotocol/serverInfo": info });
        let found = json!({ "supportedVersions": revisions, "capabilities": capabilities, "_meta": meta });
        return in_revision_of(request, found);
    }
    let init_params: Value = request.params().unwrap_or_default();
    let asked =
        REVISIONS.into_iter().find(|revision| init_params["protocolVersion"] == *revision && !is_stateless(revision));
    json!({ "protocolVersion": asked.unwrap_or(NEWEST_WITH_HANDSHAKE), "capabilities": capabilities, "serverInfo": info })
}

fn in_revision_of(request: &Message, mut result: Value) -> Value {
    if request.own_revision().is_some() {
        result["resultType"] = "complete".into();
        (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
    }
    result
}
