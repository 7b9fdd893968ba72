//! Serves a remote server to a host that speaks MCP on stdio.

mod host;
mod job;
mod link;
mod login_tool;
mod pipes;
mod stand_in;

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{oneshot, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, interval_at, timeout, timeout_at};

use host::Host;
use job::Job;
use link::Link;

use crate::WatchedServer;
use crate::error::{Result, error};
use crate::mcp::{INTERNAL_ERROR, LARGEST_MESSAGE, Message, Turn};

/// Relays lines of JSON-RPC between a host and a remote server, until the host's input ends. Requests that are still
/// unanswered 5 s after that are cancelled.
///
/// A request that fails gets a JSON-RPC error, and the proxy carries on. While the server needs a login, or cannot be
/// reached at the start, the host is offered one tool that says what to do, and later told of the real ones.
pub async fn proxy(
    server: WatchedServer,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<()> {
    let no_thread = |cause| error!(Config, "cannot start the proxy: {cause}");
    let mut lines = pipes::read_lines(input).map_err(no_thread)?;
    let (output, written) = pipes::write_lines(output).map_err(no_thread)?;
    let mut proxy = Proxy {
        server,
        host: Arc::new(Host::new(output.clone(), None)),
        is_ready: false,
        link: None,
        retired: Vec::new(),
        jobs: JoinSet::new(),
        requests: HashMap::new(),
        turn: None,
        last_progress: Instant::now(),
        phase: watch::Sender::new(Phase::Serving),
    };
    let serve = async {
        let mut ticks = interval_at(Instant::now() + CONFIG_POLL, CONFIG_POLL);
        loop {
            tokio::select! {
                line = lines.recv() => match line {
                    Some(line) => proxy.take(line).await,
                    None => break,
                },
                Some(_) = proxy.jobs.join_next() => proxy.tidy(),
                // An idle proxy too must hang up on a server that was disabled.
                _ = ticks.tick() => drop(proxy.link()),
            }
        }
        proxy.phase.send_replace(Phase::Finishing);
        let _ = timeout(PATIENCE, async { while proxy.jobs.join_next().await.is_some() {} }).await;
    };
    tokio::select! {
        () = serve => {}
        () = output.closed() => {}
    }
    proxy.stop().await;
    drop(output);
    let _ = written.await;
    Ok(())
}

struct Proxy {
    server: WatchedServer,
    host: Arc<Host>,
    /// Whether the host has ended its handshake. Before that it is sent nothing unasked.
    is_ready: bool,
    link: Option<Arc<Link>>,
    /// The links of earlier settings, for as long as a job uses them.
    retired: Vec<Arc<Link>>,
    jobs: JoinSet<()>,
    /// The requests in flight, by their ids as JSON.
    requests: HashMap<String, (AbortHandle, Weak<Link>)>,
    /// The end of the turn that the next message waits for, and until when it waits.
    turn: Option<(oneshot::Receiver<()>, Instant)>,
    /// When a job last began or ended.
    last_progress: Instant,
    phase: watch::Sender<Phase>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Serving,
    /// The host's input has ended, and answers are still passed on.
    Finishing,
    Stopped,
}

impl Proxy {
    /// No further line is read until this one is on its way, which is what holds back a host that sends too fast.
    async fn take(&mut self, line: Option<Bytes>) {
        let Some(line) = line else {
            let complaint = format!("a message is larger than the limit of {} MiB", LARGEST_MESSAGE >> 20);
            return self.host.send(Message::failure(&Value::Null, INVALID_REQUEST, &complaint).text).await;
        };
        let is_batch = line.trim_ascii_start().starts_with(b"[");
        let Some(mut messages) = Message::parse_all(line).filter(|all| (1..=MOST_REQUESTS).contains(&all.len())) else {
            let complaint = "that line is not a JSON-RPC message";
            return self.host.send(Message::failure(&Value::Null, PARSE_ERROR, complaint).text).await;
        };
        let earlier_link = messages.iter().filter_map(|message| self.observe(message)).last();
        let ids: Vec<_> = messages.iter().filter_map(Message::request_id).cloned().collect();
        if !self.await_room(!ids.is_empty()).await {
            let complaint = format!("more than {MOST_REQUESTS} requests are in flight");
            for id in ids {
                self.host.send(Message::failure(&id, INTERNAL_ERROR, &complaint).text).await;
            }
            return;
        }
        let turn = self.await_turn().await;
        messages.iter_mut().for_each(|message| message.turn = turn.clone());

        let link = earlier_link.map_or_else(|| self.link(), Ok);
        let weak_link = link.as_ref().map(Arc::downgrade).unwrap_or_default();
        let job =
            Job { name: self.server.name().to_owned(), host: self.host.clone(), link, phase: self.phase.subscribe() };
        let task = self.jobs.spawn(job.run(messages, is_batch));
        self.requests.extend(ids.first().filter(|_| !is_batch).map(|id| (id.to_string(), (task, weak_link))));
        self.last_progress = Instant::now();
    }

    /// Returns the link that the message belongs to, if it concerns an earlier request of either side.
    fn observe(&mut self, message: &Message) -> Option<Arc<Link>> {
        if message.is("initialize") {
            let init_params = message.params::<Value>().filter(Value::is_object);
            (self.host, self.is_ready) = (Arc::new(Host::new(self.host.output.clone(), init_params)), false);
            self.retired.extend(self.link.take());
        } else if message.is("notifications/initialized") {
            self.is_ready = true;
            self.host.note_initialized();
        } else if message.is("notifications/cancelled") {
            let id = message.params::<Value>().unwrap_or_default()["requestId"].to_string();
            let (task, link) = self.requests.remove(&id)?;
            // A refresh that the request began runs in a task of its own, and is still saved.
            task.abort();
            return link.upgrade();
        }
        self.retired.iter().chain(&self.link).find(|link| link.connection.awaits(message)).cloned()
    }

    /// A request is refused once nothing has moved for a while, or the cancellations and answers behind it, which
    /// might make room, would never be read. Those have room of their own.
    async fn await_room(&mut self, is_request: bool) -> bool {
        while self.jobs.len() >= if is_request { MOST_REQUESTS } else { 2 * MOST_REQUESTS } {
            let deadline = if is_request { self.last_progress } else { Instant::now() } + PATIENCE;
            match timeout_at(deadline, self.jobs.join_next()).await {
                Ok(_) => self.tidy(),
                // A host that does not read is the cause itself, and is only held back.
                Err(_) if self.host.output.capacity() == 0 => self.last_progress = Instant::now(),
                Err(_) if is_request => return false,
                Err(_) => {}
            }
        }
        true
    }

    /// While one message is stuck past its time, the others go without a turn.
    async fn await_turn(&mut self) -> Turn {
        if let Some((ended, deadline)) = &mut self.turn
            && ended.try_recv() == Err(TryRecvError::Empty)
            && timeout_at(*deadline, ended).await.is_err()
        {
            return Turn::default();
        }
        let (turn, ended) = Turn::begin();
        self.turn = Some((ended, Instant::now() + PATIENCE));
        turn
    }

    /// The link for the settings as they are now.
    fn link(&mut self) -> Result<Arc<Link>> {
        let server = self.server.current().cloned();
        let is_current = |link: &Link| server.as_ref().is_ok_and(|it| it.endpoint().is_same(link.server.endpoint()));
        if let Some(outdated) = self.link.take_if(|link| !is_current(link)) {
            self.retired.push(outdated);
            let host = self.host.clone();
            self.jobs.spawn(async move { host.announce_lists().await });
        }
        let server = server?;
        let link = self.link.get_or_insert_with(|| Arc::new(Link::new(server, &self.host)));
        if self.is_ready {
            link.start(&self.host);
        }
        Ok(link.clone())
    }

    /// Follows the end of a job.
    fn tidy(&mut self) {
        self.last_progress = Instant::now();
        self.requests.retain(|_, (task, _)| !task.is_finished());
        for link in self.retired.extract_if(.., |link| Arc::strong_count(link) == 1) {
            self.jobs.spawn(close(link));
        }
    }

    async fn stop(mut self) {
        self.phase.send_replace(Phase::Stopped);
        while self.jobs.join_next().await.is_some() {}
        futures_util::future::join_all(self.retired.into_iter().chain(self.link).map(close)).await;
    }
}

/// The link goes first, so that nothing in its background opens another session.
async fn close(link: Arc<Link>) {
    let connection = link.connection.clone();
    drop(link);
    connection.close().await;
}

const MOST_REQUESTS: usize = 512;
const CONFIG_POLL: Duration = Duration::from_secs(5);
/// How long one message, or the end of the proxy, is held up for others.
const PATIENCE: Duration = Duration::from_secs(5);

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
