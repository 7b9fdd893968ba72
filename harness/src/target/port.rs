//! A port of its own for each world's clients to listen on.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Below those that the system hands out, one of which some world's connection could take at any moment.
const PORTS: Range<u16> = 20_000..32_000;

/// A free loopback port that no recent world was given.
pub(super) fn spare() -> io::Result<u16> {
    // Runs that share a machine start at different places.
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| rand::random_range(0..PORTS.len()).into());

    let mut ports = PORTS.map(|_| PORTS.start + (NEXT.fetch_add(1, Ordering::Relaxed) % PORTS.len()) as u16);
    let port = ports.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
    port.ok_or_else(|| io::Error::other(format!("no port from {} to {} is free", PORTS.start, PORTS.end - 1)))
}
