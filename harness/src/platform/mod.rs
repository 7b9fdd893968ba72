//! What only Linux can tell about other processes. Elsewhere each answer is "unknown", and the harness judges with less.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod seccomp;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod syscalls;
#[cfg(target_os = "linux")]
mod tree;
mod watch;

use std::net::SocketAddr;
use std::time::Duration;

pub use imp::{Tree, activity, arguments, listeners, scratch_folder, socket_at, sockets};
pub use watch::{Feed, FileCall, Stopped, Watch};

/// Whether this platform can say which process sent a request.
pub const ATTRIBUTES_CONNECTIONS: bool = cfg!(target_os = "linux");

/// Whether a [`Tree`] is more than its started process and that one's group.
pub const FOLLOWS_HELPERS: bool = cfg!(target_os = "linux");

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

#[cfg(target_os = "linux")]
mod imp {
    use std::io::{BufRead, BufReader};
    use std::net::IpAddr;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    use std::path::PathBuf;
    use std::{env, fs};

    use rustix::fs::{StatVfs, StatVfsMountFlags};
    use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

    pub use super::tree::Tree;
    use super::{Activity, Duration, Socket, SocketAddr};

    /// Where a run keeps its stores: in memory if there is room, since clients sync each file that they write.
    pub fn scratch_folder() -> PathBuf {
        const MEMORY: &str = "/dev/shm";
        const ROOM: u64 = 1 << 30;

        let barred = StatVfsMountFlags::NOEXEC | StatVfsMountFlags::RDONLY;
        let is_fit = |it: StatVfs| it.f_bavail * it.f_frsize >= ROOM && !it.f_flag.intersects(barred);
        let in_memory = env::var_os("TMPDIR").is_none() && rustix::fs::statvfs(MEMORY).is_ok_and(is_fit);
        if in_memory { MEMORY.into() } else { env::temp_dir() }
    }

    /// The busiest thing that any thread of this process tree is doing.
    pub fn activity(tree: Tree) -> Activity {
        let of_thread = |thread: PathBuf| {
            if super::watch::held().iter().any(|held| thread.ends_with(held.to_string())) {
                return Activity::Idle;
            }
            let stat = fs::read_to_string(thread.join("stat")).unwrap_or_default();
            // The state follows the command's name, which may itself hold parentheses.
            if stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['R', 'D'])) {
                return Activity::Running;
            }
            // /proc/locks says the same, but reading it stalls every locker on the machine for a grace period.
            match fs::read_to_string(thread.join("wchan")).as_deref() {
                Ok("locks_lock_inode_wait" | "flock_lock_inode_wait" | "fcntl_setlk") => Activity::Blocked,
                // It waits only for the harness to look at its call.
                Ok(place) if place.contains("seccomp") => Activity::Running,
                _ => Activity::Idle,
            }
        };
        let mut busiest = Activity::Idle;
        for activity in tree.pids().flat_map(threads).map(of_thread) {
            if activity == Activity::Running {
                return activity;
            }
            busiest = busiest.max(activity);
        }
        busiest
    }

    /// The longest that any thread of this process tree has waited for a core, in all its life.
    pub fn starved(tree: Tree) -> Duration {
        let of_thread = |thread: PathBuf| {
            let nanoseconds = fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').nth(1)?.parse().ok()?;
            Some(Duration::from_nanos(nanoseconds))
        };
        tree.pids().flat_map(threads).filter_map(of_thread).max().unwrap_or_default()
    }

    /// The inode of each socket that this tree has open, found only as they are asked for.
    pub fn sockets(tree: Tree) -> impl Iterator<Item = u64> {
        let descriptors = tree.pids().flat_map(|pid| entries(format!("/proc/{pid}/fd")));
        descriptors.flat_map(fs::metadata).filter(|found| found.file_type().is_socket()).map(|found| found.ino())
    }

    /// The arguments of each process of this tree, as `ps` shows them.
    pub fn arguments(tree: Tree) -> String {
        let bytes: Vec<u8> = tree.pids().flat_map(|pid| fs::read(format!("/proc/{pid}/cmdline"))).flatten().collect();
        String::from_utf8_lossy(&bytes).replace('\0', " ")
    }

    /// Where this tree listens for TCP connections.
    pub fn listeners(tree: Tree) -> Vec<SocketAddr> {
        const LISTEN: &str = "0A";
        let listener = |row: String| {
            let columns: Vec<_> = row.split_whitespace().collect();
            let (address, port) = columns.get(1)?.split_once(':')?;
            // The kernel prints an address as 32-bit words in its own byte order.
            let words = address.as_bytes().chunks(8).flat_map(str::from_utf8);
            let bytes: Vec<u8> = words.flat_map(|it| u32::from_str_radix(it, 16)).flat_map(u32::to_ne_bytes).collect();
            let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
            let ip = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
            let address = SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?);
            let inode: u64 = columns.get(9)?.parse().ok()?;
            sockets(tree).any(|open| open == inode).then_some(address)
        };
        // Listeners come first in each table, and the rest of it is long.
        let rows = |table| BufReader::new(table).lines().map_while(Result::ok).skip(1);
        let listening = |row: &String| row.split_whitespace().nth(3) == Some(LISTEN);
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::File::open);
        tables.flat_map(|table| rows(table).take_while(listening)).filter_map(listener).collect()
    }

    /// Asks sock_diag(7) for one socket. `/proc/net/tcp` would walk the kernel's whole table for each connection.
    pub fn socket_at(client: SocketAddr, server: SocketAddr) -> Socket {
        const SOCK_DIAG_BY_FAMILY: u16 = 20;
        const INODE: std::ops::Range<usize> = 84..88;
        let (SocketAddr::V4(client), SocketAddr::V4(server)) = (client, server) else { return Socket::Unknown };

        // An nlmsghdr and an inet_diag_req_v2.
        let mut query = [0u8; 72];
        query[0..4].copy_from_slice(&72u32.to_ne_bytes());
        query[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
        query[6..8].copy_from_slice(&1u16.to_ne_bytes()); // NLM_F_REQUEST
        query[16..18].copy_from_slice(&[2, 6]); // AF_INET, IPPROTO_TCP
        query[20..24].fill(0xff); // in any state
        query[24..26].copy_from_slice(&client.port().to_be_bytes());
        query[26..28].copy_from_slice(&server.port().to_be_bytes());
        query[28..32].copy_from_slice(&client.ip().octets());
        query[44..48].copy_from_slice(&server.ip().octets());
        query[64..72].fill(0xff); // INET_DIAG_NOCOOKIE

        let mut answer = [0u8; 512];
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let asked =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG))
                .and_then(|socket| {
                    rustix::net::send(&socket, &query, SendFlags::empty())?;
                    rustix::net::recv(&socket, &mut answer[..], RecvFlags::empty())
                });
        if asked.is_err() || answer[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
            return Socket::Unknown;
        }
        match u32::from_ne_bytes(answer[INODE].try_into().expect("four bytes")) {
            0 => Socket::Closed,
            inode => Socket::Open(inode.into()),
        }
    }

    pub fn threads(pid: u32) -> impl Iterator<Item = PathBuf> {
        entries(format!("/proc/{pid}/task"))
    }

    fn entries(folder: String) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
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
    pub fn sockets(_: Tree) -> impl Iterator<Item = u64> {
        std::iter::empty()
    }

    /// Never known.
    pub fn socket_at(_: SocketAddr, _: SocketAddr) -> Socket {
        Socket::Unknown
    }
}
