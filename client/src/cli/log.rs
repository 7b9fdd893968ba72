//! Warnings and traces, on stderr.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

#[derive(Debug)]
pub(super) struct Log {
    pub(super) is_verbose: bool,
    queue: Option<SyncSender<Entry>>,
}

enum Entry {
    Line(Vec<u8>),
    /// It is dropped once all before it have been written.
    Mark(#[expect(dead_code)] mpsc::Sender<()>),
}

impl Log {
    /// Where stderr `may_go_unread`, a thread writes the lines, and those that it cannot keep up with are dropped.
    pub(super) fn start(is_verbose: bool, may_go_unread: bool) -> Arc<Self> {
        let log = Arc::new(Self { is_verbose, queue: may_go_unread.then(write_in_background).flatten() });
        // Only our own events are shown: a dependency's may hold a header.
        let ours = Targets::new().with_target("mcp_grant", if is_verbose { Level::DEBUG } else { Level::INFO });
        let lines = tracing_subscriber::fmt::layer().event_format(Line).log_internal_errors(false);
        tracing_subscriber::registry().with(ours).with(lines.with_writer(log.clone())).init();
        log
    }

    pub(super) fn write_line(&self, line: &[u8]) {
        match &self.queue {
            Some(queue) => drop(queue.try_send(Entry::Line(line.to_vec()))),
            None => drop(io::stderr().write_all(line)),
        }
    }

    /// Gives the lines that are queued a moment to be written.
    pub(super) fn finish(&self) {
        let (mark, reached) = mpsc::channel();
        if self.queue.as_ref().is_some_and(|queue| queue.try_send(Entry::Mark(mark)).is_ok()) {
            let _ = reached.recv_timeout(LAST_WORDS);
        }
    }
}

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.write_line(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_in_background() -> Option<SyncSender<Entry>> {
    let (queue, entries) = mpsc::sync_channel(QUEUED_LINES);
    let write = move || {
        for entry in entries {
            if let Entry::Line(line) = entry {
                let _ = io::stderr().write_all(&line);
            }
        }
    };
    thread::Builder::new().spawn(write).ok().map(|_| queue)
}

struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        let label = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "trace: ",
        };
        writeln!(out, "{label}{}", mcp_grant::printable(&message))
    }
}

const QUEUED_LINES: usize = 1024;
const LAST_WORDS: Duration = Duration::from_millis(500);
