//! A grantlab adapter for rmcp. With `--guarded`, its store takes a file lock around each refresh.

mod client;
mod store;

use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tracing_subscriber::filter::LevelFilter;

use client::Client;
use store::FileStore;

fn main() -> Result<()> {
    #[allow(deprecated, reason = "ring builds several times faster than the default provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(std::io::stderr).without_time().init();
    let features = ["reusable", "parallel", "pre-registered", "cimd", "step-up", "2026-07-28"];
    println!("{}", json!({"event": "hello", "protocol": 1, "name": "rmcp", "features": features}));

    let (sender, mut requests) = unbounded_channel();
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).try_for_each(|request| sender.send(request))
    });
    let mut next = requests.blocking_recv();
    while let Some(open) = next {
        // A runtime for each server, so that no task of rmcp's outlives the next `open`.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        next = runtime.block_on(serve(open, &mut requests))?;
        runtime.shutdown_background();
    }
    Ok(())
}

/// Answers the requests for one server. Returns the next `open`, or None at the end of input.
async fn serve(open: Value, requests: &mut UnboundedReceiver<Value>) -> Result<Option<Value>> {
    let guarded = std::env::args().any(|argument| argument == "--guarded");
    let store = FileStore { folder: open["store"].as_str().context("`open` names no store")?.into(), guarded };
    let client = Arc::new(Client::new(serde_json::from_value(open)?, store));
    answer(Value::Null, Ok(()));

    let mut login = None;
    while let Some(request) = requests.recv().await {
        let (id, text) = (request["id"].clone(), |member: &str| request[member].as_str().unwrap_or_default());
        match text("op") {
            "open" => return Ok(Some(request)),
            "login" => match client.begin_login().await {
                Ok((url, auth)) => {
                    println!("{}", json!({"event": "authorize", "url": url}));
                    login = Some((id, auth));
                }
                Err(error) => answer(id, Err(error)),
            },
            "callback" => {
                let (id, auth) = login.take().context("no `login` came first")?;
                answer(id, client.finish_login(auth, text("url")).await);
            }
            "call" => {
                let (client, tool) = (client.clone(), text("tool").to_owned());
                tokio::spawn(async move { answer(id, client.call(tool).await) });
            }
            _ => {}
        }
    }
    client.close().await;
    Ok(None)
}

fn answer(id: Value, result: Result<()>) {
    let (event, message) = match result {
        Ok(()) => ("ok", String::new()),
        Err(error) => (if client::needs_login(&error) { "needs_login" } else { "error" }, describe(&error)),
    };
    println!("{}", json!({"event": event, "id": id, "message": message}));
}

/// A transport error starts with the transport's type, which takes several lines.
fn describe(error: &anyhow::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(">] error: ").map_or(text.as_str(), |(_, cause)| cause).to_owned()
}
