//! A grantlab adapter for rmcp. With `--guarded`, its store takes a file lock around each refresh.

mod client;
mod store;

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;

use client::Client;
use store::FileStore;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let _ = rustls::crypto::ring::default_provider().install_default();
    let guarded = std::env::args().any(|argument| argument == "--guarded");
    let features = ["reusable", "parallel", "pre-registered", "step-up", "2026-07-28"];
    println!("{}", json!({"event": "hello", "protocol": 1, "name": "rmcp", "features": features}));

    let (mut client, mut login, mut calls) = (None, None, JoinSet::new());
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let request: Value = serde_json::from_str(&line)?;
        let (id, text) = (request["id"].clone(), |member: &str| request[member].as_str().unwrap_or_default());
        match text("op") {
            "open" => {
                calls.shutdown().await;
                let store = FileStore { folder: text("store").into(), guarded };
                client = Some(Arc::new(Client::new(serde_json::from_str(&line)?, store)));
                answer(id, Ok(()));
            }
            "login" => match client.as_ref().context("no `open` came first")?.begin_login().await {
                Ok(session) => {
                    println!("{}", json!({"event": "authorize", "url": session.get_authorization_url()}));
                    login = Some((id, session));
                }
                Err(error) => answer(id, Err(error)),
            },
            "callback" => {
                let (id, session) = login.take().context("no `login` came first")?;
                answer(id, session.handle_callback_url(text("url")).await.map(drop).map_err(Into::into));
            }
            "call" => {
                let (client, tool) = (client.clone().context("no `open` came first")?, text("tool").to_owned());
                calls.spawn(async move { answer(id, client.call(tool).await) });
            }
            _ => {}
        }
    }
    Ok(())
}

fn answer(id: Value, result: Result<()>) {
    let (event, message) = match result {
        Ok(()) => ("ok", String::new()),
        Err(error) => (if client::needs_login(&error) { "needs_login" } else { "error" }, error.to_string()),
    };
    println!("{}", json!({"event": event, "id": id, "message": message}));
}
