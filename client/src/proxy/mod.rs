//! Serves a remote server to a host that speaks MCP on stdio.

mod pipes;

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use crate::error::{Error, Result, error};
use crate::grant::Credential;
use crate::mcp::{LARGEST_MESSAGE, Message};
use crate::{Connection, WatchedServer};

/// Relays lines of JSON-RPC between a host and a remote server, until the host's input ends and all is answered.
///
/// A request that fails gets a JSON-RPC error, and the proxy carries on. When a login is needed the message names
/// the command, and once someone has logged in the next request works.
pub async fn proxy(
    server: WatchedServer,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<()> {
    let no_thread = |cause| error!(Config, "cannot start the proxy: {cause}");
    let mut lines = pipes::read_lines(input).map_err(no_thread)?;
    let (host, written) = pipes::write_lines(output).map_err(no_thread)?;
    let mut proxy = Proxy {
        server,
        host,
        initialize: None,
        is_ready: false,
        link: None,
        tasks: JoinSet::new(),
        requests: HashMap::new(),
    };
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + CONFIG_POLL, CONFIG_POLL);
    loop {
        tokio::select! {
            line = lines.recv() => match line {
                Some(line) => proxy.take(line).await,
                None => break,
            },
            Some(_) = proxy.tasks.join_next() => proxy.requests.retain(|_, task| !task.is_finished()),
            // An idle proxy too must hang up on a server that was disabled.
            _ = ticks.tick() => drop(proxy.connection()),
            () = proxy.host.closed() => break,
        }
    }
    proxy.finish().await;
    let _ = written.await;
    Ok(())
}

struct Proxy {
    server: WatchedServer,
    host: mpsc::Sender<Bytes>,
    /// The host's latest, for opening a session after the settings have changed.
    initialize: Option<Message>,
    /// Whether the host has ended its handshake. Before that it is sent nothing unasked.
    is_ready: bool,
    link: Option<Link>,
    tasks: JoinSet<()>,
    /// The requests in flight, by their ids as JSON.
    requests: HashMap<String, AbortHandle>,
}

/// A connection, and the task that listens to its server.
struct Link {
    connection: Arc<Connection>,
    listener: JoinSet<()>,
}

impl Proxy {
    async fn take(&mut self, line: Option<Bytes>) {
        let Some(line) = line else {
            let complaint = format!("a message is larger than the limit of {} MiB", LARGEST_MESSAGE >> 20);
            return self.complain(INVALID_REQUEST, &complaint).await;
        };
        let is_batch = line.trim_ascii_start().starts_with(b"[");
        let Some(messages) = Message::parse_all(line).filter(|messages| (1..=MOST_REQUESTS).contains(&messages.len()))
        else {
            return self.complain(PARSE_ERROR, "that line is not a JSON-RPC message").await;
        };
        messages.iter().for_each(|message| self.observe(message));

        let id = messages[0].request_id().filter(|_| !is_batch).map(Value::to_string);
        let connection = match self.tasks.len() < MOST_REQUESTS || messages[0].method.is_none() {
            true => self.connection(),
            false => Err(error!(Unavailable, "more than {MOST_REQUESTS} requests are in flight")),
        };
        let host = self.host.clone();
        let task = self.tasks.spawn(async move {
            let answers = join_all(messages.iter().map(|message| answer(&connection, message))).await;
            let mut answers: Vec<_> = answers.into_iter().flatten().collect();
            if is_batch && !answers.is_empty() {
                answers = vec![[b"[", &answers.join(&b',')[..], b"]"].concat().into()];
            }
            if let Some(line) = answers.pop() {
                let _ = host.send(line).await;
            }
        });
        self.requests.extend(id.map(|id| (id, task)));
    }

    fn observe(&mut self, message: &Message) {
        if message.is("initialize") {
            (self.initialize, self.is_ready) = (Some(message.clone()), false);
            if let Some(Link { connection, .. }) = self.link.take() {
                self.tasks.spawn(async move { connection.close().await });
            }
        } else if message.is("notifications/initialized") {
            self.is_ready = true;
        } else if message.is("notifications/cancelled") {
            let id = message.params::<Value>().unwrap_or_default()["requestId"].to_string();
            // A refresh that the request began runs in a task of its own, and is still saved.
            self.requests.remove(&id).inspect(|task| task.abort());
        }
    }

    fn connection(&mut self) -> Result<Arc<Connection>> {
        let server = self.server.current().inspect_err(|_| self.link = None)?;
        self.link.take_if(|link| !link.connection.endpoint().is_same(server.endpoint()));
        let link = self.link.get_or_insert_with(|| {
            let connection = Connection::with(server.endpoint().clone(), Credential::Stored, Some(self.host.clone()));
            Link { connection: Arc::new(connection.greeting(self.initialize.as_ref())), listener: JoinSet::new() }
        });
        if self.is_ready && link.listener.is_empty() {
            let connection = link.connection.clone();
            link.listener.spawn(async move { connection.listen().await });
        }
        Ok(link.connection.clone())
    }

    async fn complain(&self, code: i64, complaint: &str) {
        let _ = self.host.send(Message::failure(&Value::Null, code, complaint).text).await;
    }

    async fn finish(mut self) {
        while self.tasks.join_next().await.is_some() {}
        if let Some(Link { connection, mut listener }) = self.link {
            listener.shutdown().await;
            connection.close().await;
        }
    }
}

async fn answer(connection: &Result<Arc<Connection>>, message: &Message) -> Option<Bytes> {
    let relayed = match connection {
        Ok(connection) => connection.relay(message).await,
        Err(error) => Err(Error::clone(error)),
    };
    let answer = relayed.unwrap_or_else(|error| {
        tracing::warn!("{error}");
        let code = if error.needs_login() { LOGIN_NEEDED } else { INTERNAL_ERROR };
        message.request_id().map(|id| Message::failure(id, code, &error.to_string()))
    });
    answer.map(|answer| answer.text)
}

const MOST_REQUESTS: usize = 512;
const CONFIG_POLL: Duration = Duration::from_secs(5);

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const INTERNAL_ERROR: i64 = -32603;
/// Outside the range that JSON-RPC and MCP keep for themselves.
const LOGIN_NEEDED: i64 = 401;
