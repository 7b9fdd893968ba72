//! What work costs, by the kernel's accounts.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, wait, waitpid};

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub wall: Duration,
    /// Of every process that the work started.
    pub cpu: Duration,
    /// Of the first process alone, where that was measured.
    pub own_cpu: Duration,
    /// The first process's peak resident size in bytes, if it lived long enough to be sampled.
    pub memory: Option<u64>,
}

/// The kernel gives CPU time in steps of this.
const TICK: Duration = Duration::from_millis(10);

/// Makes this the parent of any process whose own has exited, or its CPU time would be counted nowhere.
pub fn adopt_orphans() -> Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Does short work often enough to outlast the ticks, for its median wall time and its mean CPU time. Long work is done
/// once. No child process may outlive the work.
pub fn typical(mut work: impl FnMut() -> Result<Cost>) -> Result<Cost> {
    const ENOUGH: Duration = Duration::from_secs(1);

    while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    // The watchdog over the clients that have logged in stays for good.
    let staying = children()?;
    let (before, began, mut costs) = (children_cpu(&staying)?, Instant::now(), Vec::new());
    while began.elapsed() < ENOUGH {
        costs.push(work()?);
    }
    let cpu = (children_cpu(&staying)? - before) / costs.len() as u32;
    costs.sort_by_key(|cost| cost.wall);
    Ok(Cost { cpu, ..costs[costs.len() / 2] })
}

/// For work whose memory is of no interest.
pub fn since(began: Instant) -> Cost {
    Cost { wall: began.elapsed(), ..Cost::default() }
}

/// The CPU time of a process's threads.
pub fn cpu(pid: u32) -> Result<Duration> {
    user_and_system(pid, 14)
}

/// The same for the threads that still run, to the nanosecond.
pub fn exact_cpu(pid: u32) -> Result<Duration> {
    let of_thread = |thread: std::io::Result<fs::DirEntry>| {
        let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(figures.split(' ').next().unwrap_or_default().parse()?))
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}

/// In bytes: `VmRSS` is the resident size, and `VmHWM` its peak.
pub fn memory(pid: u32, key: &str) -> Result<u64> {
    Ok(value(&format!("/proc/{pid}/status"), key)?.trim_end_matches(" kB").parse::<u64>()? << 10)
}

pub fn machine() -> Result<String> {
    let (model, cores) = (value("/proc/cpuinfo", "model name")?, std::thread::available_parallelism()?);
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(format!("{model}, {cores} cores. The load was {}.", load.split(' ').next().unwrap_or_default()))
}

fn children() -> Result<Vec<Pid>> {
    let of_thread =
        |thread: std::io::Result<fs::DirEntry>| fs::read_to_string(thread.ok()?.path().join("children")).ok();
    let ids: String = fs::read_dir("/proc/self/task")?.filter_map(of_thread).collect();
    Ok(ids.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect())
}

/// It waits for all others than those that are `staying`.
fn children_cpu(staying: &[Pid]) -> Result<Duration> {
    while let Some(child) = children()?.into_iter().find(|child| !staying.contains(child)) {
        let _ = waitpid(Some(child), WaitOptions::empty());
    }
    user_and_system(std::process::id(), 16)
}

/// Two fields of `stat`, numbered as in proc(5).
fn user_and_system(pid: u32, first: usize) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let from_third = stat.rsplit_once(") ").context("stat has no name")?.1.split(' ');
    Ok(TICK * from_third.skip(first - 3).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

fn value(file: &str, key: &str) -> Result<String> {
    let text = fs::read_to_string(file)?;
    let found = text.lines().find_map(|line| Some(line.strip_prefix(key)?.split_once(':')?.1.trim().to_owned()));
    found.with_context(|| format!("{file} has no {key}"))
}
