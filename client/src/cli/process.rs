//! The runtime and the signals.

use std::io;

use super::Exit;
use super::helper::Helpers;

/// Runs a command to its end or to a signal. Either way it then waits for a token request that is under way, since
/// the end of a container's first process is the end of its helpers too. After a second signal they go on alone.
pub(super) fn run(command: impl Future<Output = anyhow::Result<Exit>>, helpers: &Helpers) -> anyhow::Result<Exit> {
    // A helper or a browser outlives this process, and would keep open a pipe or a lock that its parent leaked.
    #[cfg(unix)]
    close_fds::set_fds_cloexec(3, &[]);
    block_on(async {
        let mut signals = Signals::ending()?;
        let outcome = tokio::select! {
            outcome = Box::pin(command) => outcome,
            () = signals.next() => Ok(Exit::Interrupted),
        };
        tokio::select! {
            () = helpers.settle() => {}
            () = signals.next() => {}
        }
        // Only where no helper could be started is there anything to wait for, and then no signal may cut it short.
        mcp_grant::settle().await;
        outcome
    })
}

pub(super) fn block_on(work: impl Future<Output = anyhow::Result<Exit>>) -> anyhow::Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    outcome
}

#[cfg(unix)]
pub(super) struct Signals(Vec<tokio::signal::unix::Signal>);

#[cfg(unix)]
impl Signals {
    pub(super) fn all() -> io::Result<Self> {
        Self::catch(true)
    }

    /// Away from a terminal, a handler for the hang-up would undo `nohup`.
    fn ending() -> io::Result<Self> {
        Self::catch(io::IsTerminal::is_terminal(&io::stderr()))
    }

    fn catch(hangup: bool) -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let kinds =
            [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup.then(SignalKind::hangup));
        kinds.map(signal).collect::<io::Result<_>>().map(Self)
    }

    async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

#[cfg(not(unix))]
pub(super) struct Signals;

#[cfg(not(unix))]
impl Signals {
    pub(super) fn all() -> io::Result<Self> {
        Ok(Self)
    }

    fn ending() -> io::Result<Self> {
        Ok(Self)
    }

    async fn next(&mut self) {
        let _ = tokio::signal::ctrl_c().await;
    }
}
