//! A started process, in a process group of its own, and all that it ever starts. None of them outlives its handle.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
pub use rustix::process::Signal;
use rustix::pty::OpenptFlags;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio::time::Instant;

use super::{Tree, Watch};

/// The longest line that a client may print.
pub const MAX_LINE: usize = 1 << 20;
/// The most that a client's process may print in one world.
pub const MAX_OUTPUT: usize = 16 << 20;
/// For how long output is read after an exit. A helper that is left behind may keep the pipes open for good.
const LAST_OUTPUT: Duration = Duration::from_millis(250);
/// How long killed helpers are waited for.
const LONGEST_DEATH: Duration = Duration::from_secs(10);
/// How often one signal searches a tree that keeps growing.
const MOST_SEARCHES: usize = 16;

/// A started process.
pub struct Child {
    inner: tokio::process::Child,
    pid: Pid,
    tree: Tree,
    /// What stops it at its store calls, if anything does.
    pub watch: Option<Watch>,
    stdin: Option<OwnedFd>,
    stdout: Lines<ChildStdout>,
    stderr: Lines<ChildStderr>,
    /// How and when the started process ended.
    status: Option<(ExitStatus, Instant)>,
}

/// What a process did next.
pub enum Emission {
    /// It printed a line.
    Stdout(String),
    /// It logged one.
    Stderr(String),
    /// Comes after all of its output.
    Exited(ExitStatus),
}

/// Where a process reads and writes.
pub enum Streams {
    /// Pipes.
    Pipes,
    /// A terminal for its input, and pipes for its output.
    Terminal,
    /// A pipe for its input, and this file for all its output, which nobody then has to read.
    Log(File),
}

impl Child {
    /// Starts a process, under `watch` if there is one.
    pub fn spawn(mut command: Command, streams: Streams, watch: Option<Watch>) -> io::Result<Self> {
        let (theirs, ours) = match streams {
            Streams::Terminal => terminal()?,
            _ => io::pipe().map(|(read, write)| (read.into(), write.into()))?,
        };
        rustix::io::ioctl_fionbio(&ours, true)?;
        match streams {
            Streams::Log(file) => command.stdout(file.try_clone()?).stderr(file),
            _ => command.stdout(Stdio::piped()).stderr(Stdio::piped()),
        };
        command.stdin(theirs).process_group(0);
        let pid_of = |child: &tokio::process::Child| child.id().expect("a new child has a pid");
        let runtime = tokio::runtime::Handle::current();
        let mut spawn = || {
            let _entered = runtime.enter();
            command.spawn().map(|child| (pid_of(&child), child))
        };
        let (mut inner, tree) = Tree::start(|tree| match &watch {
            Some(watch) => watch.around(Some(tree), spawn),
            None => spawn(),
        })?;
        Ok(Self {
            pid: Pid::from_raw(pid_of(&inner) as i32).expect("a pid is positive"),
            tree,
            watch,
            stdin: Some(ours),
            stdout: Lines::new(inner.stdout.take()),
            stderr: Lines::new(inner.stderr.take()),
            inner,
            status: None,
        })
    }

    /// The process and all that it ever starts.
    pub fn tree(&self) -> Tree {
        self.tree
    }

    /// Whether the started process is.
    pub fn is_running(&mut self) -> bool {
        if let (None, Ok(Some(status))) = (self.status, self.inner.try_wait()) {
            self.reaped(status);
        }
        self.status.is_none()
    }

    /// Whether the started process is, or any that it has ever started.
    pub fn is_alive(&self) -> bool {
        self.status.is_none() || self.tree.pids().next().is_some()
    }

    /// Never blocks: a process that has stopped reading shows as a hang.
    pub fn send(&self, line: &str) {
        if let Some(stdin) = &self.stdin {
            let _ = rustix::io::write(stdin, format!("{line}\n").as_bytes());
        }
    }

    /// Closes its stdin.
    pub fn close_input(&mut self) {
        self.stdin = None;
    }

    /// Signals the started process alone, as a host does.
    pub fn signal_started(&self, signal: Signal) {
        if self.status.is_none() {
            let _ = rustix::process::kill_process(self.pid, signal);
        }
    }

    /// Signals the process and all that it has ever started.
    pub fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            let others = if super::is_portable() { listed_descendants(self.pid) } else { Vec::new() };
            let _ = rustix::process::kill_process_group(self.pid, signal);
            for pid in others {
                let _ = rustix::process::kill_process(pid, signal);
            }
        }
        // A process may start another between being found and being signalled.
        let mut signalled = HashSet::from([self.pid.as_raw_pid() as u32]);
        for _ in 0..MOST_SEARCHES {
            let found: Vec<u32> = self.tree.pids().filter(|pid| signalled.insert(*pid)).collect();
            if found.is_empty() {
                break;
            }
            for pid in found.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
                let _ = rustix::process::kill_process(pid, signal);
            }
        }
    }

    /// Kills the process and all that it has ever started, and waits until they are dead. Returns what they still logged.
    pub async fn kill(&mut self) -> Vec<String> {
        if self.is_alive() {
            self.signal(Signal::KILL);
        }
        let mut logged = Vec::new();
        loop {
            match self.next().await {
                Emission::Stderr(line) => logged.push(line),
                Emission::Stdout(_) => {}
                Emission::Exited(_) => break,
            }
        }
        // A helper's lock is free only once it is dead. One that we may not signal never will be.
        let began = Instant::now();
        while self.is_alive() && began.elapsed() < LONGEST_DEATH {
            self.signal(Signal::KILL);
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        logged
    }

    /// The next thing that the started process does. Cancel-safe.
    pub async fn next(&mut self) -> Emission {
        loop {
            let drained = self.stdout.is_closed() && self.stderr.is_closed();
            match self.status {
                Some((status, _)) if drained => return Emission::Exited(status),
                _ => {}
            }
            let last_output = self.status.map_or_else(Instant::now, |(_, exited)| exited + LAST_OUTPUT);
            tokio::select! {
                biased;
                status = self.inner.wait(), if self.status.is_none() => self.reaped(status.unwrap_or_default()),
                line = self.stderr.next(), if !self.stderr.is_closed() => {
                    if let Some(line) = line { return Emission::Stderr(line) }
                }
                line = self.stdout.next(), if !self.stdout.is_closed() => {
                    if let Some(line) = line { return Emission::Stdout(line) }
                }
                () = tokio::time::sleep_until(last_output), if self.status.is_some() => {
                    (self.stdout.reader, self.stderr.reader) = (None, None);
                }
            }
        }
    }

    fn reaped(&mut self, status: ExitStatus) {
        if super::is_portable() {
            // Now, while the pid cannot yet have been given to another group.
            let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
        }
        self.tree.lose_root();
        self.status = Some((status, Instant::now()));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.tree.forget();
    }
}

/// The descendants that `ps` shows. They may have left the process's group, but not yet lost their parents.
fn listed_descendants(root: Pid) -> Vec<Pid> {
    let table = std::process::Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output();
    let table = String::from_utf8(table.map(|it| it.stdout).unwrap_or_default()).unwrap_or_default();
    let numbers: Vec<_> = table.split_whitespace().map(|word| word.parse().ok().and_then(Pid::from_raw)).collect();
    let (mut found, mut next) = (vec![root], 0);
    while let Some(parent) = found.get(next).copied() {
        found.extend(numbers.chunks_exact(2).filter(|row| row[1] == Some(parent)).filter_map(|row| row[0]));
        next += 1;
    }
    found.split_off(1)
}

/// A pseudo-terminal's two ends: the client's, then ours.
fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&ours, rustix::io::FdFlags::CLOEXEC)?;
    rustix::pty::grantpt(&ours)?;
    rustix::pty::unlockpt(&ours)?;
    let name = rustix::pty::ptsname(&ours, Vec::new())?;
    Ok((rustix::fs::open(name.as_c_str(), OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?, ours))
}

/// Lines of a pipe. One longer than [`MAX_LINE`] comes in pieces.
struct Lines<R> {
    reader: Option<BufReader<R>>,
    partial: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    fn new(pipe: Option<R>) -> Self {
        Self { reader: pipe.map(BufReader::new), partial: Vec::new() }
    }

    fn is_closed(&self) -> bool {
        self.reader.is_none()
    }

    async fn next(&mut self) -> Option<String> {
        let room = (MAX_LINE - self.partial.len()) as u64;
        let read = self.reader.as_mut()?.take(room).read_until(b'\n', &mut self.partial).await;
        if read.is_err() || self.partial.is_empty() {
            self.reader = None;
            return None;
        }
        Some(String::from_utf8_lossy(&std::mem::take(&mut self.partial)).into_owned())
    }
}
