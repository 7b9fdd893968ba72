//! Revision 2026-07-28, in which each request stands alone.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Fault, Revision, is_request, response, server_info, tools};
use crate::history::Refusal;
use crate::world::draft::{Draft, plain};
use crate::world::secrets::Claims;
use crate::world::{Received, World};

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";

impl World {
    pub(super) fn is_stateless(&self, request: &Received) -> bool {
        let looks_it = request.json["params"]["_meta"].get(VERSION).is_some()
            || request.header("mcp-protocol-version") == Some(Revision::V20260728.as_str());
        self.config.mcp.revision == Revision::V20260728 && (looks_it || self.handshake_revisions().next().is_none())
    }

    pub(super) fn stateless(&mut self, request: &Received, token: Option<Claims>) -> Result<Draft, Fault> {
        let message = &request.json;
        if message.is_array() {
            return Err(Fault::malformed(400, "batches ended with revision 2025-03-26"));
        }
        if !is_request(message) {
            return Ok(Draft::empty(202));
        }
        let supported: Vec<_> = self.config.mcp.revisions().collect();
        check_envelope(request, &supported)?;
        let result = match message["method"].as_str() {
            Some("server/discover") => Ok(json!({"supportedVersions": supported, "capabilities": {"tools": {}}})),
            Some("ping") => Err(tools::no_such_method()),
            _ => self.dispatch(message, token),
        };
        let mut result = match result {
            Ok(result) => result,
            Err(fault) if fault.code == tools::NO_SUCH_METHOD => return Err(Fault { status: 404, ..fault }),
            Err(fault) => return Ok(Draft::json(200, fault.response(&message["id"]))),
        };
        result["resultType"] = "complete".into();
        result["_meta"] = json!({SERVER_INFO: server_info()});
        if message["method"] == "server/discover" || message["method"] == "tools/list" {
            (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
        }
        Ok(Draft::json(200, response(message, result)))
    }
}

fn check_envelope(request: &Received, supported: &[Revision]) -> Result<(), Fault> {
    let (method, params) = (&request.json["method"], &request.json["params"]);
    let meta = &params["_meta"];
    // An older client's handshake is told which revisions there are. With the envelope, it is an unknown method.
    let is_handshake = method == "initialize" && meta[VERSION].is_null();
    let version = if is_handshake { &params["protocolVersion"] } else { &meta[VERSION] };
    if meta[VERSION].is_string() {
        check_mirror(request, "mcp-protocol-version", version)?;
    }
    if version.as_str().is_some_and(|version| version != Revision::V20260728.as_str()) {
        let data = Some(Box::new(json!({"supported": supported, "requested": version})));
        return Err(Fault { data, ..Fault::new(Refusal::Version, 400, -32022, "Unsupported protocol version") });
    }
    if !meta[VERSION].is_string() || !meta[CAPABILITIES].is_object() {
        return Err(Fault::new(Refusal::Malformed, 400, -32602, format!("_meta needs {VERSION} and {CAPABILITIES}")));
    }
    check_mirror(request, "mcp-method", method)?;
    match method.as_str() {
        Some("tools/call" | "prompts/get") => check_mirror(request, "mcp-name", &params["name"])?,
        Some("resources/read") => check_mirror(request, "mcp-name", &params["uri"])?,
        _ => {}
    }
    match &params["arguments"]["region"] {
        region if params["name"] == "echo" && !region.is_null() => check_mirror(request, "mcp-param-region", region),
        _ => Ok(()),
    }
}

fn check_mirror(request: &Received, header: &str, expected: &Value) -> Result<(), Fault> {
    let sent = request.header(header).and_then(|sent| {
        match sent.strip_prefix("=?base64?").and_then(|s| s.strip_suffix("?=")) {
            Some(wrapped) => BASE64_STANDARD.decode(wrapped).ok(),
            None => Some(sent.into()),
        }
    });
    match sent == Some(plain(expected).into_bytes()) {
        true => Ok(()),
        false => {
            Err(Fault::new(Refusal::Malformed, 400, -32020, format!("{header} is missing or differs from the body")))
        }
    }
}
