//! Starts the programs that are measured.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::meter::{self, Cost};

/// Where the peers on Node.js are installed.
pub const INTEROP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../client/tests/interop");

/// A command line with a clean environment and no output, whose home and folder are `home`.
pub fn command(line: &str, home: &Path) -> Command {
    let argv = shlex::split(line).expect("the line is quoted rightly");
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(home).env_clear();
    command.envs(env::vars_os().filter(|(name, _)| name == "PATH" || name == "GRANTLAB_CACHE"));
    command.envs(["HOME", "MCP_GRANT_HOME", "MCP_REMOTE_CONFIG_DIR", "CODEX_HOME"].map(|name| (name, home)));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Runs a command to its end, which must be one of these exit statuses.
pub fn run(command: &mut Command, statuses: &[i32]) -> Result<Cost> {
    const SAMPLING: Duration = Duration::from_millis(5);

    let began = Instant::now();
    let mut process = Process::start(command.stderr(Stdio::piped()))?;
    let (pid, (running, ended)) = (process.0.id(), mpsc::channel::<()>());
    let sampler = thread::spawn(move || {
        let ticks = (0..).take_while(|_| ended.recv_timeout(SAMPLING) == Err(RecvTimeoutError::Timeout));
        ticks.filter_map(|_: u32| meter::memory(pid, "VmHWM").ok()).skip(2).max()
    });
    let complaints = io::read_to_string(process.0.stderr.take().context("no stderr")?)?;
    // Until it is reaped, its own CPU time can be told from its children's.
    waitid(WaitId::Pid(Pid::from_child(&process.0)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)?;
    let (wall, own_cpu) = (began.elapsed(), process.cpu()?);
    drop(running);
    let (memory, status) = (sampler.join().ok().flatten(), process.0.wait()?);
    let is_expected = status.code().is_some_and(|code| statuses.contains(&code));
    ensure!(is_expected, "{:?} ended with {status}: {complaints:.2000}", command.get_args().collect::<Vec<_>>());
    Ok(Cost { wall, own_cpu, memory, ..Cost::default() })
}

/// The typical cost of a command line that must succeed.
pub fn cost(line: &str, home: &Path) -> Result<Cost> {
    meter::typical(|| run(&mut command(line, home), &[0]))
}

/// A child that ends with its handle.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        command.spawn().map(Self).with_context(|| format!("cannot start {:?}", command.get_program()))
    }

    pub fn cpu(&self) -> Result<Duration> {
        meter::cpu(self.0.id())
    }

    pub fn resident(&self) -> Result<u64> {
        meter::memory(self.0.id(), "VmRSS")
    }

    pub fn peak(&self) -> Result<u64> {
        meter::memory(self.0.id(), "VmHWM")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
