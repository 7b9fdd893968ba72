//! What only Linux can tell about other processes. Elsewhere each answer is "unknown", and the harness judges with less.

use std::net::SocketAddr;
use std::time::Duration;

pub use imp::{activity, arguments, descendants, listeners, scratch_folder, socket_at, sockets};

/// Whether this platform can say which process sent a request.
pub const ATTRIBUTES_CONNECTIONS: bool = cfg!(target_os = "linux");

/// Whether a process has taken longer than `limit`. On a crowded machine, time spent waiting for a core is not its own.
pub fn is_overdue(pid: u32, taken: Duration, limit: Duration) -> bool {
    taken.checked_sub(limit).is_some_and(|over| over > imp::starved(pid).min(4 * limit))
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
    pub fn activity(pid: u32) -> Activity {
        let of_thread = |thread: PathBuf| {
            let stat = fs::read_to_string(thread.join("stat")).unwrap_or_default();
            // The state follows the command's name, which may itself hold parentheses.
            if stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['R', 'D'])) {
                return Activity::Running;
            }
            // /proc/locks says the same, but reading it stalls every locker on the machine for a grace period.
            match fs::read_to_string(thread.join("wchan")).as_deref() {
                Ok("locks_lock_inode_wait" | "flock_lock_inode_wait" | "fcntl_setlk") => Activity::Blocked,
                _ => Activity::Idle,
            }
        };
        let own = threads(pid).map(of_thread).max().unwrap_or(Activity::Idle);
        if own == Activity::Running {
            return own;
        }
        children(pid).map(activity).fold(own, Activity::max)
    }

    /// The longest that any thread of this process tree has waited for a core, in all its life.
    pub fn starved(pid: u32) -> Duration {
        let of_thread = |thread: PathBuf| {
            let nanoseconds = fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').nth(1)?.parse().ok()?;
            Some(Duration::from_nanos(nanoseconds))
        };
        threads(pid).filter_map(of_thread).chain(children(pid).map(starved)).max().unwrap_or_default()
    }

    /// Every process below this one.
    pub fn descendants(pid: u32) -> Vec<u32> {
        children(pid).flat_map(|child| descendants(child).into_iter().chain([child])).collect()
    }

    /// The inode of each socket that this process or one below it has open, found only as they are asked for.
    pub fn sockets(pid: u32) -> impl Iterator<Item = u64> {
        let below = std::iter::once(pid).flat_map(descendants);
        let descriptors = std::iter::once(pid).chain(below).flat_map(|pid| entries(format!("/proc/{pid}/fd")));
        descriptors.flat_map(fs::metadata).filter(|found| found.file_type().is_socket()).map(|found| found.ino())
    }

    /// The arguments of this process and of those below it, as `ps` shows them.
    pub fn arguments(pid: u32) -> String {
        let of = |pid| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let bytes: Vec<u8> = descendants(pid).into_iter().chain([pid]).flat_map(of).collect();
        String::from_utf8_lossy(&bytes).replace('\0', " ")
    }

    /// Where this process and those below it listen for TCP connections.
    pub fn listeners(pid: u32) -> Vec<SocketAddr> {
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
            sockets(pid).any(|open| open == inode).then_some(address)
        };
        // Listeners come first in each table, and the rest of it is long.
        let rows = |table| BufReader::new(table).lines().map_while(Result::ok).skip(1);
        let listening = |row: &String| row.split_whitespace().nth(3) == Some(LISTEN);
        let tables = ["tcp", "tcp6"].into_iter().flat_map(|name| fs::File::open(format!("/proc/{pid}/net/{name}")));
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

    fn children(pid: u32) -> impl Iterator<Item = u32> {
        threads(pid).flat_map(|thread| {
            let listed = fs::read_to_string(thread.join("children")).unwrap_or_default();
            listed.split_whitespace().filter_map(|child| child.parse().ok()).collect::<Vec<u32>>()
        })
    }

    fn threads(pid: u32) -> impl Iterator<Item = PathBuf> {
        entries(format!("/proc/{pid}/task"))
    }

    fn entries(folder: String) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    }
}

#[cfg(not(target_os = "linux"))]
mod imp {
    use super::{Activity, Duration, Socket, SocketAddr};

    /// The usual place for temporary files.
    pub fn scratch_folder() -> std::path::PathBuf {
        std::env::temp_dir()
    }

    /// Always idle, so that only the quiet window decides.
    pub fn activity(_: u32) -> Activity {
        Activity::Idle
    }

    /// Not known, so a hang is judged by the clock alone.
    pub fn starved(_: u32) -> Duration {
        Duration::ZERO
    }

    /// None are known; the process group still covers most.
    pub fn descendants(_: u32) -> Vec<u32> {
        Vec::new()
    }

    /// Never known.
    pub fn arguments(_: u32) -> String {
        String::new()
    }

    /// None are known.
    pub fn listeners(_: u32) -> Vec<SocketAddr> {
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
}
