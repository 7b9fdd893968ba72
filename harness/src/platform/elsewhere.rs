//! The same questions as in `linux.rs`, on a system that answers none of them.

use super::{Activity, Duration, Socket, SocketAddr};

/// A started process. What it starts is not known, though its process group covers most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tree(u32);

impl Tree {
    pub fn start<T>(spawn: impl FnOnce(Self) -> std::io::Result<(u32, T)>) -> std::io::Result<(T, Self)> {
        spawn(Self(0)).map(|(pid, child)| (child, Self(pid)))
    }

    pub fn lose_root(self) {}

    pub fn forget(self) {}

    pub fn root(self) -> Option<u32> {
        None
    }

    pub fn pids(self) -> impl Iterator<Item = u32> {
        std::iter::empty()
    }
}

/// The usual place for temporary files.
pub fn scratch_folder() -> std::path::PathBuf {
    std::env::temp_dir()
}

/// Always idle, so that only the quiet window decides.
pub fn activity(_: Tree) -> Activity {
    Activity::Idle
}

/// Not known, so a hang is judged by the clock alone.
pub fn starved(_: Tree) -> Duration {
    Duration::ZERO
}

/// Never known.
pub fn arguments(_: Tree) -> String {
    String::new()
}

/// None are known.
pub fn listeners(_: Tree) -> Vec<SocketAddr> {
    Vec::new()
}

/// None are known.
pub fn sockets(_: u32) -> impl Iterator<Item = u64> {
    std::iter::empty()
}

/// Never known.
pub fn socket_at(_: SocketAddr, _: SocketAddr) -> Socket {
    Socket::Unknown
}
