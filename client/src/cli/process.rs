//! The runtime, the log and the signals.

use std::fmt;
use std::io;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use super::Exit;

/// Runs a command to its end or to a signal. Either way, a refresh under way is saved before the process ends,
/// unless a second signal insists.
pub(super) fn run(command: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut signals = Signals::new()?;
        let outcome = tokio::select! {
            outcome = Box::pin(command) => outcome,
            () = signals.next() => Ok(Exit::Interrupted),
        };
        tokio::select! {
            () = mcp_grant::settle() => {}
            () = signals.next() => {}
        }
        outcome
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

/// Only our own events are shown: a dependency's may hold a header.
pub(super) fn log_to_stderr(is_verbose: bool) {
    let ours = Targets::new().with_target("mcp_grant", if is_verbose { Level::DEBUG } else { Level::INFO });
    let lines = tracing_subscriber::fmt::layer().event_format(Line).log_internal_errors(false).with_writer(io::stderr);
    tracing_subscriber::registry().with(ours).with(lines).init();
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

#[cfg(unix)]
struct Signals(Vec<tokio::signal::unix::Signal>);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        // Away from a terminal, a handler for the hang-up would undo `nohup`.
        let hangup = io::IsTerminal::is_terminal(&io::stderr()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(signal).collect::<io::Result<_>>().map(Self)
    }

    async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

#[cfg(not(unix))]
struct Signals;

#[cfg(not(unix))]
impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self)
    }

    async fn next(&mut self) {
        let _ = tokio::signal::ctrl_c().await;
    }
}
