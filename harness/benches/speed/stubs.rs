//! Servers that do as little as they can.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use anyhow::Result;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::login::RUNTIME;

/// The argument that turns this program into [`bare_axum`].
pub const BARE_AXUM: &str = "--bare-axum";

/// The floor for an issuer: it reads a form and writes JSON, on one thread as `serve` does.
pub fn bare_axum(port: u16) -> Result<()> {
    let token = async |Form(form): Form<HashMap<String, String>>| {
        let token = form.get("refresh_token");
        Json(json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600, "refresh_token": token}))
    };
    let routes = Router::new().route("/token", post(token)).fallback(get("{}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(async { axum::serve(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, routes).await })?)
}

/// The URL of an MCP server with no login, whose methods `json` and `event` give a result of `params.bytes`.
pub fn bulky_server() -> Result<String> {
    let listener = RUNTIME.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    RUNTIME.spawn(axum::serve(listener, Router::new().route("/mcp", post(answer))).into_future());
    Ok(url)
}

async fn answer(Json(request): Json<Value>) -> Response {
    let id = &request["id"];
    let text = "x".repeat(request["params"]["bytes"].as_u64().unwrap_or_default() as usize);
    let welcome = r#""protocolVersion":"2025-11-25","capabilities":{}"#;
    let message = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{{welcome},"text":"{text}"}}}}"#);
    match request["method"].as_str() {
        _ if id.is_null() => http::StatusCode::ACCEPTED.into_response(),
        Some("event") => ([("content-type", "text/event-stream")], format!("data: {message}\n\n")).into_response(),
        _ => ([("content-type", "application/json")], message).into_response(),
    }
}
