//! Servers that do as little as they can.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;

use anyhow::Result;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use bytes::Bytes;
use futures_util::stream;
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

static PIECE: [u8; 100_000] = [b'x'; 100_000];

async fn answer(Json(request): Json<Value>) -> Response {
    let id = &request["id"];
    let (media_type, before, after) = match request["method"].as_str() {
        _ if id.is_null() => return http::StatusCode::ACCEPTED.into_response(),
        Some("event") => ("text/event-stream", "data: ", "\n\n"),
        _ => ("application/json", "", ""),
    };
    let welcome = r#""protocolVersion":"2025-11-25","capabilities":{}"#;
    let head = Bytes::from(format!(r#"{before}{{"jsonrpc":"2.0","id":{id},"result":{{{welcome},"text":""#));
    // One piece many times over, so that making the result costs next to nothing.
    let pieces = request["params"]["bytes"].as_u64().unwrap_or_default() as usize / PIECE.len();
    let text = std::iter::repeat_n(Bytes::from_static(&PIECE), pieces);
    let body = [head].into_iter().chain(text).chain([format!("\"}}}}{after}").into()]);
    ([("content-type", media_type)], Body::from_stream(stream::iter(body.map(Ok::<_, Infallible>)))).into_response()
}
