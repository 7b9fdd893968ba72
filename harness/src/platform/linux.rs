//! What `/proc` and sock_diag(7) tell about other processes.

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
    const LOOKS: usize = 3;

    let of_thread = |thread: PathBuf| {
        if super::watch::held().iter().any(|held| thread.ends_with(held.to_string())) {
            return Activity::Idle;
        }
        for _ in 0..LOOKS {
            let stat = fs::read_to_string(thread.join("stat")).unwrap_or_default();
            // The state follows the command's name, which may itself hold parentheses.
            if stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['R', 'D'])) {
                return Activity::Running;
            }
            // /proc/locks says the same, but reading it stalls every locker on the machine for a grace period.
            match fs::read_to_string(thread.join("wchan")).as_deref() {
                Ok("locks_lock_inode_wait" | "flock_lock_inode_wait" | "fcntl_setlk") => return Activity::Blocked,
                // It waits only for the harness to look at its call.
                Ok(place) if place.contains("seccomp") => return Activity::Running,
                // It has woken since the first read, as a watched thread does at every call, or the kernel won't say.
                Ok("0") => {}
                _ => break,
            }
        }
        Activity::Idle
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

/// The inode of each socket that a process has open, found only as they are asked for.
pub fn sockets(pid: u32) -> impl Iterator<Item = u64> {
    let descriptors = entries(format!("/proc/{pid}/fd")).flat_map(fs::metadata);
    descriptors.filter(|found| found.file_type().is_socket()).map(|found| found.ino())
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
        tree.pids().flat_map(sockets).any(|open| open == inode).then_some(address)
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
    let (SocketAddr::V4(client), SocketAddr::V4(server), false) = (client, server, super::is_portable()) else {
        return Socket::Unknown;
    };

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
    let asked = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, Some(netlink::SOCK_DIAG))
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
