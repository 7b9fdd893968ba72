//! The adapter protocol: operations on stdin and events on stdout, a JSON object a line.

use std::collections::HashMap;
use std::io::Write;
use std::rc::Rc;

use futures_util::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};

use crate::client::{Client, Settings};
use crate::failure::{Failure, Outcome, fail};
use crate::flaws::Flaw::*;
use crate::{device, login, store};

/// Answers operations until the input ends.
pub async fn serve(loopback: bool) -> std::io::Result<()> {
    // With a handler, a limit on file size fails the write, as a full disk does, and does not end the process.
    let _handler = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    Asker::default().tell(hello(loopback));
    let mut adapter = Adapter { loopback, client: None, running: HashMap::new() };
    let mut lines = input();
    let mut told_to_end = std::pin::pin!(told_to_end()?);
    while let Some(line) = tokio::select! { line = lines.recv() => line, () = &mut told_to_end => None } {
        match serde_json::from_str::<Request>(&line) {
            Ok(request) => adapter.handle(Asker(request.id), request.operation),
            Err(error) => Asker::default().answer(Err(error.into())),
        }
    }
    adapter.running.values().for_each(JoinHandle::abort);
    if let Some(client) = adapter.client {
        client.close().await;
    }
    Ok(())
}

/// Whoever asked for an operation. Every event of the operation repeats its id.
#[derive(Clone, Default)]
pub struct Asker(Value);

impl Asker {
    /// Sends an event.
    pub fn tell(&self, mut event: Value) {
        if !self.0.is_null() {
            event["id"] = self.0.clone();
        }
        // A harness that has gone is no reason to drop a refresh in flight.
        let _ = std::io::stdout().write_all(format!("{event}\n").as_bytes());
    }

    fn answer(&self, outcome: Outcome<Value>) {
        self.tell(match outcome {
            Ok(Value::Null) => json!({"event": "ok"}),
            Ok(result) => json!({"event": "ok", "result": result}),
            Err(Failure::NeedsLogin(message)) => json!({"event": "needs_login", "message": message}),
            Err(Failure::Error(message)) => json!({"event": "error", "message": message}),
        });
    }
}

struct Adapter {
    loopback: bool,
    client: Option<Rc<Client>>,
    running: HashMap<Value, JoinHandle<()>>,
}

impl Adapter {
    fn handle(&mut self, asker: Asker, operation: Operation) {
        self.running.retain(|_, task| !task.is_finished());
        match (operation, self.client.clone()) {
            (Operation::Open(settings), _) => {
                self.running.drain().for_each(|(_, task)| task.abort());
                let opened = Client::open(settings, self.loopback).map(Rc::new);
                self.client = opened.as_ref().ok().cloned();
                asker.answer(opened.map(|_| Value::Null));
            }
            (_, None) => asker.answer(fail("no server is open")),
            (Operation::Callback { url }, Some(client)) => client.relay.hand_over(url),
            (Operation::Cancel { call }, _) => {
                if let Some(task) = self.running.remove(&call) {
                    task.abort();
                    Asker(call).answer(fail("cancelled"));
                }
            }
            (Operation::Job(job), Some(client)) => {
                let id = asker.0.clone();
                let task = spawn_local(async move {
                    let outcome = job.run(&client, &asker).await;
                    asker.answer(outcome.map_err(|failure| client.secrets.clean(failure)));
                });
                self.running.insert(id, task);
            }
        }
    }
}

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    id: Value,
    #[serde(flatten)]
    operation: Operation,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Operation {
    Open(Settings),
    Callback {
        url: String,
    },
    Cancel {
        #[serde(default)]
        call: Value,
    },
    #[serde(untagged)]
    Job(Job),
}

/// An operation that takes time, and so runs beside the others.
#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Job {
    Login { flow: Option<String> },
    Call { tool: Option<String> },
    Logout,
    Doctor,
}

impl Job {
    async fn run(self, client: &Rc<Client>, asker: &Asker) -> Outcome<Value> {
        match self {
            Self::Call { tool } => match client.call(tool.as_deref().unwrap_or("whoami")).await {
                Err(Failure::NeedsLogin(_)) if CallOpensBrowser.on() => login::in_browser(client, asker).await?,
                outcome => return outcome,
            },
            Self::Login { flow } if flow.as_deref() == Some("device") => device::log_in(client, asker).await?,
            Self::Login { .. } if EndlessStepUp.on() => {
                for _ in 0..6 {
                    login::in_browser(client, asker).await?;
                    if !matches!(client.call("whoami").await, Err(Failure::NeedsLogin(_))) {
                        break;
                    }
                }
            }
            Self::Login { .. } => login::in_browser(client, asker).await?,
            Self::Logout => login::log_out(client).await?,
            Self::Doctor => client.diagnose().await?,
        }
        Ok(Value::Null)
    }
}

/// The handlers stay for good, so a second signal does not end the process either.
fn told_to_end() -> std::io::Result<impl Future<Output = ()>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let kinds = kinds.into_iter().filter(|_| !SignalAbandonsRefresh.on());
    let streams = kinds.map(|kind| signal(kind).map(|mut signal| stream::poll_fn(move |it| signal.poll_recv(it))));
    let signals = stream::select_all(streams.collect::<Result<Vec<_>, _>>()?);
    Ok(signals.chain(stream::pending()).into_future().map(drop))
}

fn hello(loopback: bool) -> Value {
    let mut features = FEATURES.to_vec();
    features.extend(loopback.then_some("loopback"));
    // It names neither its token file nor its lock, so that the harness has to learn them.
    let mut hello = json!({"event": "hello", "protocol": 1, "name": "specimen", "features": features});
    if crate::design::Design::OneCall.on() {
        hello["lacks"] = json!(["long-lived", "cancel", "parallel"]);
    }
    if store::is_one_json_file() {
        hello["issuer_member"] = "issuer".into();
    }
    hello
}

fn input() -> mpsc::UnboundedReceiver<String> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    receiver
}

const FEATURES: &[&str] = &[
    "parallel",
    "reusable",
    "logout",
    "cancel",
    "pre-registered",
    "cimd",
    "device",
    "step-up",
    "headers",
    "doctor",
    "figma-exception",
    "paste",
    "application",
    "signals",
    "several-servers",
    "2025-03-26",
    "2025-06-18",
    "2026-07-28",
];
