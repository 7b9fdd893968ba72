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
    let mut result = match request.method.as_deref()? {
        "initialize" => welcome(request, name),
        "tools/list" => json!({ "tools": Vec::from_iter(obstacle.map(|error| login_tool::definition(name, error))) }),
        "prompts/list" => json!({ "prompts": [] }),
        "resources/list" => json!({ "resources": [] }),
        "resources/templates/list" => json!({ "resourceTemplates": [] }),
        _ if request.is("ping") || request.is_subscription() => json!({}),
        _ => return None,
    };
    if request.own_revision().is_some() {
        result["resultType"] = "complete".into();
        (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
    }
    Some(result)
}

/// Capabilities cannot be added later, so it promises all that the server may turn out to have.
fn welcome(initialize: &Message, name: &str) -> Value {
    let hello: Value = initialize.params().unwrap_or_default();
    let asked = REVISIONS.into_iter().find(|revision| hello["protocolVersion"] == *revision && !is_stateless(revision));
    json!({
        "protocolVersion": asked.unwrap_or(NEWEST_WITH_HANDSHAKE),
        "capabilities": {
            "tools": { "listChanged": true },
            "prompts": { "listChanged": true },
            "resources": { "listChanged": true, "subscribe": true },
            "logging": {},
        },
        "serverInfo": { "name": name, "version": concat!("mcp-grant/", env!("CARGO_PKG_VERSION")) },
    })
}
