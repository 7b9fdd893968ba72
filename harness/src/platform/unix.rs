//! The small things that every Unix does alike, and that the standard library has no portable word for.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, Rlimit};
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};

/// A file's permission bits.
pub fn mode(about: &fs::Metadata) -> u32 {
    about.permissions().mode() & 0o777
}

/// The permissions with these bits.
pub fn permissions(mode: u32) -> fs::Permissions {
    fs::Permissions::from_mode(mode)
}

/// Opens or creates a private file and takes both kinds of lock on it, since on Linux neither excludes the other.
pub fn locked(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
    file.try_lock()?;
    let _ = rustix::fs::fcntl_lock(&file, rustix::fs::FlockOperation::NonBlockingLockExclusive);
    Ok(file)
}

/// How many files this process may have open.
pub fn open_files_limit() -> u64 {
    rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Each world holds a few dozen descriptors, and clients get the umask under which careless modes show.
pub fn prepare_for_clients() {
    let limit = rustix::process::getrlimit(Resource::Nofile);
    let raised = limit.maximum.unwrap_or(u64::MAX).min(65_536).max(limit.current.unwrap_or(0));
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(raised), ..limit });
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
}

/// Catches the signals that ask a process to stop. The future ends at the first.
pub fn interruption() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

/// Whether closing this connection resets it, and so leaves no TIME_WAIT behind.
pub fn reset_on_close(stream: &TcpStream, resets: bool) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_linger(stream, resets.then_some(Duration::ZERO))?)
}

/// Whether the other end has closed this connection. It asks the system, where tokio would answer from memory.
pub fn is_closed(stream: &TcpStream) -> bool {
    matches!(rustix::io::read(stream, &mut [0u8; 1][..]), Ok(0))
}
