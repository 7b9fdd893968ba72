//! The helper: a copy of this program, in a session of its own, that makes one token request and saves the result.
//!
//! Hosts stop a server with SIGKILL within half a second, and a rotated token that is on its way then would be lost.
//! The helper shares no pipe with the host. Its request and its answer, which hold secrets, cross pipes of its own.

use std::env;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::Exit;
use super::log::Log;
use super::process::{Signals, block_on};

/// Starts the helpers of one command.
#[derive(Debug)]
pub(super) struct Helpers {
    log: Arc<Log>,
    /// Each helper that has not answered yet has a receiver.
    working: watch::Sender<()>,
}

impl Helpers {
    pub(super) fn new(log: Arc<Log>) -> Arc<Self> {
        Arc::new(Self { log, working: watch::Sender::new(()) })
    }

    pub(super) async fn settle(&self) {
        self.working.closed().await;
    }

    fn spawn(&self) -> io::Result<Child> {
        let mut command = Command::new(own_program()?);
        command.arg(FLAG).args(self.log.is_verbose.then_some("--verbose"));
        #[cfg(unix)]
        command.arg0(env!("CARGO_BIN_NAME"));
        #[cfg(windows)]
        command.creation_flags(DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    }
}

impl mcp_grant::Helper for Helpers {
    fn ask(&self, request: Vec<u8>) -> BoxFuture<'static, Option<Vec<u8>>> {
        let (child, log, working) = (self.spawn(), self.log.clone(), self.working.subscribe());
        Box::pin(async move {
            let mut child = child.inspect_err(|cause| tracing::debug!("going on without a helper: {cause}")).ok()?;
            // A caller that gives up closes the helper's input by dropping it here.
            let (mut input, mut output) = (child.stdin.take()?, BufReader::new(child.stdout.take()?));
            let relay = tokio::spawn(relay(child.stderr.take()?, log));
            if read_line(&mut output).await != READY {
                tracing::debug!("going on without a helper, which did not start");
                return None;
            }
            // It acts on a whole line only.
            input.write_all(&[&request[..], b"\n"].concat()).await.ok()?;
            let answer = tokio::spawn(async move {
                let answer = read_line(&mut output).await;
                // One that is still trying to save goes on by itself.
                let _ = tokio::time::timeout(EXIT, async { tokio::join!(child.wait(), relay) }).await;
                (answer, working).0
            });
            Some(answer.await.unwrap_or_default()).filter(|answer| answer != DECLINED)
        })
    }
}

pub(super) fn is_wanted() -> bool {
    env::args_os().nth(1).is_some_and(|argument| argument == FLAG)
}

/// The helper's own `main`. When its input ends it gives up, unless it has sent its request already.
pub(super) fn serve() -> anyhow::Result<Exit> {
    let log = Log::start(env::args_os().len() > 2, true);
    let outcome = block_on(async {
        #[cfg(unix)]
        rustix::process::setsid()?;
        // Caught and never acted on: a service manager sends these to every process, and then waits.
        let _signals = Signals::all()?;
        say(READY)?;
        let mut request = Vec::new();
        io::stdin().lock().read_until(b'\n', &mut request)?;
        let hung_up = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
        tokio::select! {
            biased;
            answer = mcp_grant::serve_as_helper(&request), if request.ends_with(b"\n") => {
                // If the caller is gone, the result is in the store.
                let _ = say(&answer.map_or(DECLINED.to_vec(), |answer| [&answer[..], b"\n"].concat()));
            }
            _ = hung_up => {}
        }
        mcp_grant::settle().await;
        Ok(Exit::Done)
    });
    log.finish();
    outcome
}

fn say(line: &[u8]) -> io::Result<()> {
    io::stdout().write_all(line)
}

async fn relay(lines: impl AsyncRead + Unpin, log: Arc<Log>) {
    let mut lines = BufReader::new(lines);
    while let line @ [_, ..] = &read_line(&mut lines).await[..] {
        log.write_line(line);
    }
}

/// Empty at the end.
async fn read_line(input: &mut BufReader<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut line = Vec::new();
    let _ = input.read_until(b'\n', &mut line).await;
    line
}

/// On Linux this very program, even if an upgrade has replaced its file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { env::current_exe() }
}

const FLAG: &str = "--token-helper";
/// The helper is out of reach of the signals to its caller. Another version would not understand the request.
const READY: &[u8] = concat!("ready ", env!("CARGO_PKG_VERSION"), "\n").as_bytes();
const DECLINED: &[u8] = b"declined\n";
const EXIT: Duration = Duration::from_secs(1);
#[cfg(windows)]
const DETACHED_PROCESS: u32 = 0x8;
#[cfg(windows)]
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
