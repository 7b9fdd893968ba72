//! All that is particular to Unix, and what only Linux can tell about other processes. Elsewhere each of those answers is
//! "unknown", and the harness judges with less.

mod child;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod imp;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod seccomp;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod syscalls;
#[cfg(target_os = "linux")]
mod tree;
pub mod unix;
mod watch;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use child::{Child, Emission, MAX_LINE, MAX_OUTPUT, Signal, Streams};
pub use imp::{Tree, activity, arguments, listeners, scratch_folder, socket_at, sockets};
pub use watch::{Feed, FileCall, Stopped, Watch};

static PORTABLE: AtomicBool = AtomicBool::new(!cfg!(target_os = "linux"));

/// Makes this process do without what only Linux can tell. Call it before any client starts.
pub fn use_portable() {
    PORTABLE.store(true, Ordering::Relaxed);
}

/// Whether the harness can neither see who sent a request, nor what a process is doing, nor follow one that detaches.
pub fn is_portable() -> bool {
    PORTABLE.load(Ordering::Relaxed)
}

/// Whether a process has taken longer than `limit`. On a crowded machine, time spent waiting for a core is not its own.
pub fn is_overdue(tree: Tree, taken: Duration, limit: Duration) -> bool {
    taken.checked_sub(limit).is_some_and(|over| over > imp::starved(tree).min(4 * limit))
}

/// What a process and its children are doing at this instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Every thread sleeps, or the platform cannot tell.
    Idle,
    /// A thread waits for a file lock, and none runs.
    Blocked,
    /// A thread runs, or waits for a core or a disk.
    Running,
}

/// The client's end of a loopback connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Socket {
    /// It is open, with this inode.
    Open(u64),
    /// Every process that had it has closed it.
    Closed,
    /// The platform cannot tell.
    Unknown,
}
