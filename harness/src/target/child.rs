//! One operating-system process, in a process group of its own, that does not outlive its handle.

use std::io;
use std::os::fd::OwnedFd;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};
use rustix::pty::OpenptFlags;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdout, Command};

use crate::platform;

/// The longest line that a client may print.
pub const MAX_LINE: usize = 1 << 20;
/// The most that a client's process may print in one world.
pub const MAX_OUTPUT: usize = 16 << 20;

pub struct Child {
    inner: tokio::process::Child,
    pid: Pid,
    stdin: Option<OwnedFd>,
    stdout: Lines<ChildStdout>,
    stderr: Lines<ChildStderr>,
    status: Option<ExitStatus>,
}

/// What a process did next.
pub enum Emission {
    Stdout(String),
    Stderr(String),
    /// Comes after all of its output.
    Exited(ExitStatus),
}

impl Child {
    pub fn spawn(mut command: Command, pty: bool) -> io::Result<Self> {
        let (theirs, ours) =
            if pty { terminal()? } else { io::pipe().map(|(read, write)| (read.into(), write.into()))? };
        rustix::io::ioctl_fionbio(&ours, true)?;
        let mut inner = command.stdin(theirs).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
        Ok(Self {
            pid: inner.id().and_then(|id| Pid::from_raw(id as i32)).expect("a new child has a pid"),
            stdin: Some(ours),
            stdout: Lines::new(inner.stdout.take()),
            stderr: Lines::new(inner.stderr.take()),
            inner,
            status: None,
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    pub fn is_running(&mut self) -> bool {
        self.status = self.status.or(self.inner.try_wait().ok().flatten());
        self.status.is_none()
    }

    /// Never blocks: a process that has stopped reading shows as a hang.
    pub fn send(&self, line: &str) {
        if let Some(stdin) = &self.stdin {
            let _ = rustix::io::write(stdin, format!("{line}\n").as_bytes());
        }
    }

    pub fn close_input(&mut self) {
        self.stdin = None;
    }

    /// Signals the process, its group, and any descendant that has left the group.
    pub fn signal(&self, signal: Signal) {
        if self.status.is_some() {
            return;
        }
        let strays = platform::descendants(self.pid());
        let _ = rustix::process::kill_process_group(self.pid, signal);
        for pid in strays.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Emission {
        loop {
            let drained = self.stdout.is_closed() && self.stderr.is_closed();
            match self.status {
                Some(status) if drained => return Emission::Exited(status),
                _ => {}
            }
            tokio::select! {
                line = self.stdout.next(), if !self.stdout.is_closed() => {
                    if let Some(line) = line { return Emission::Stdout(line) }
                }
                line = self.stderr.next(), if !self.stderr.is_closed() => {
                    if let Some(line) = line { return Emission::Stderr(line) }
                }
                status = self.inner.wait(), if self.status.is_none() => {
                    // Now, while the pid cannot yet have been given to another group.
                    let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
                    self.status = Some(status.unwrap_or_default());
                }
                // A daemon that it left behind may keep the pipes open for good.
                () = tokio::time::sleep(Duration::from_millis(250)), if self.status.is_some() => {
                    (self.stdout.reader, self.stderr.reader) = (None, None);
                }
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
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
