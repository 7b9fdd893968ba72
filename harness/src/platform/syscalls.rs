//! Reads a stopped system call's arguments out of `/proc`, and says what it does to which file.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use libc::c_long;

use super::FileCall;
use crate::history::{Call, Manner};

/// How much of one write is read.
const MAX_DATA: u64 = 1 << 20;
/// libc does not name it on every architecture, though its number is the same on all.
const SYS_FCHMODAT2: c_long = 452;

/// Where a call names a file, by the positions of its arguments.
#[derive(Clone, Copy)]
enum Place {
    Descriptor(usize),
    /// A path from the working directory.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only old architectures have such calls"))]
    Path(usize),
    /// A directory's descriptor, and then a path from there.
    At(usize),
}

/// What else its arguments say.
#[derive(Clone, Copy)]
enum Detail {
    Nothing,
    From(Place),
    OpenFlags(usize),
    OpenHow,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only old architectures have such calls"))]
    Creat,
    Buffer,
    Buffers,
    Flock,
    Fcntl,
}

const CALLS: &[(c_long, Call, Place, Detail)] = {
    use Detail::*;
    use Place::*;
    use libc::*;
    &[
        (SYS_read, Call::Read, Descriptor(0), Nothing),
        (SYS_write, Call::Write, Descriptor(0), Buffer),
        (SYS_close, Call::Close, Descriptor(0), Nothing),
        (SYS_openat, Call::Open, At(0), OpenFlags(2)),
        (SYS_openat2, Call::Open, At(0), OpenHow),
        (SYS_pread64, Call::Read, Descriptor(0), Nothing),
        (SYS_readv, Call::Read, Descriptor(0), Nothing),
        (SYS_preadv, Call::Read, Descriptor(0), Nothing),
        (SYS_preadv2, Call::Read, Descriptor(0), Nothing),
        (SYS_getdents64, Call::Read, Descriptor(0), Nothing),
        (SYS_pwrite64, Call::Write, Descriptor(0), Buffer),
        (SYS_writev, Call::Write, Descriptor(0), Buffers),
        (SYS_pwritev, Call::Write, Descriptor(0), Buffers),
        (SYS_pwritev2, Call::Write, Descriptor(0), Buffers),
        (SYS_copy_file_range, Call::Write, Descriptor(2), From(Descriptor(0))),
        (SYS_splice, Call::Write, Descriptor(2), From(Descriptor(0))),
        (SYS_ftruncate, Call::Truncate, Descriptor(0), Nothing),
        (SYS_fallocate, Call::Truncate, Descriptor(0), Nothing),
        (SYS_newfstatat, Call::Stat, At(0), Nothing),
        (SYS_statx, Call::Stat, At(0), Nothing),
        (SYS_fstat, Call::Stat, Descriptor(0), Nothing),
        (SYS_faccessat, Call::Stat, At(0), Nothing),
        (SYS_faccessat2, Call::Stat, At(0), Nothing),
        (SYS_flock, Call::Lock, Descriptor(0), Flock),
        (SYS_fcntl, Call::Lock, Descriptor(0), Fcntl),
        (SYS_fsync, Call::Sync, Descriptor(0), Nothing),
        (SYS_fdatasync, Call::Sync, Descriptor(0), Nothing),
        (SYS_syncfs, Call::Sync, Descriptor(0), Nothing),
        (SYS_renameat, Call::Rename, At(2), From(At(0))),
        (SYS_renameat2, Call::Rename, At(2), From(At(0))),
        (SYS_linkat, Call::Link, At(2), From(At(0))),
        (SYS_symlinkat, Call::Symlink, At(1), Nothing),
        (SYS_readlinkat, Call::Readlink, At(0), Nothing),
        (SYS_mkdirat, Call::Mkdir, At(0), Nothing),
        (SYS_fchmod, Call::Chmod, Descriptor(0), Nothing),
        (SYS_fchmodat, Call::Chmod, At(0), Nothing),
        (SYS_FCHMODAT2, Call::Chmod, At(0), Nothing),
        (SYS_utimensat, Call::Touch, At(0), Nothing),
        (SYS_unlinkat, Call::Remove, At(0), Nothing),
    ]
};

#[cfg(target_arch = "x86_64")]
const OLD_CALLS: &[(c_long, Call, Place, Detail)] = {
    use Detail::*;
    use Place::*;
    use libc::*;
    &[
        (SYS_open, Call::Open, Path(0), OpenFlags(1)),
        (SYS_creat, Call::Open, Path(0), Creat),
        (SYS_sendfile, Call::Write, Descriptor(0), From(Descriptor(1))),
        (SYS_truncate, Call::Truncate, Path(0), Nothing),
        (SYS_stat, Call::Stat, Path(0), Nothing),
        (SYS_lstat, Call::Stat, Path(0), Nothing),
        (SYS_access, Call::Stat, Path(0), Nothing),
        (SYS_rename, Call::Rename, Path(1), From(Path(0))),
        (SYS_link, Call::Link, Path(1), From(Path(0))),
        (SYS_symlink, Call::Symlink, Path(1), Nothing),
        (SYS_readlink, Call::Readlink, Path(0), Nothing),
        (SYS_mkdir, Call::Mkdir, Path(0), Nothing),
        (SYS_chmod, Call::Chmod, Path(0), Nothing),
        (SYS_unlink, Call::Remove, Path(0), Nothing),
        (SYS_rmdir, Call::Remove, Path(0), Nothing),
    ]
};
#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: &[(c_long, Call, Place, Detail)] = &[];

/// The number of every call that [`decode`] knows.
pub fn numbers() -> Vec<c_long> {
    CALLS.iter().chain(OLD_CALLS).map(|(number, ..)| *number).collect()
}

/// What a call does, if it is to a file below `root`, or is a write or a sync of any other file.
pub fn decode(notice: &libc::seccomp_notif, root: &Path) -> Option<FileCall> {
    let (_, call, place, detail) = *CALLS.iter().chain(OLD_CALLS).find(|it| it.0 == c_long::from(notice.data.nr))?;
    let caller = Caller { thread: notice.pid, arguments: notice.data.args };
    let path = caller.path(place)?;
    if !path.starts_with(root) && (!matches!(call, Call::Write | Call::Sync) || !path.is_file()) {
        return None;
    }
    let mut decoded = FileCall { call, path, from: None, manner: Manner::default(), data: Vec::new() };
    let [_, second, third, ..] = caller.arguments;
    match detail {
        Detail::Nothing => {}
        Detail::From(place) => {
            decoded.from = caller.path(place);
            // What the kernel copies is never in the caller's memory.
            if let Some(source) = decoded.from.as_ref().filter(|source| call == Call::Write && source.is_file()) {
                let _ = File::open(source).and_then(|it| it.take(MAX_DATA).read_to_end(&mut decoded.data));
            }
        }
        Detail::OpenFlags(index) => decoded.manner = opening(caller.arguments[index] as i32),
        Detail::OpenHow => decoded.manner = opening(word(&caller.read(third, 8), 0)? as i32),
        Detail::Creat => decoded.manner = opening(libc::O_CREAT | libc::O_TRUNC),
        Detail::Buffer => decoded.data = caller.read(second, third.min(MAX_DATA)),
        Detail::Buffers => {
            for buffer in caller.read(second, 16 * third.min(libc::UIO_MAXIOV as u64)).chunks(16) {
                let room = MAX_DATA - decoded.data.len() as u64;
                decoded.data.extend(caller.read(word(buffer, 0)?, word(buffer, 8)?.min(room)));
            }
        }
        Detail::Flock if second as i32 & libc::LOCK_UN != 0 => decoded.call = Call::Unlock,
        Detail::Flock => decoded.manner.exclusive = second as i32 & libc::LOCK_EX != 0,
        Detail::Fcntl => {
            let locking = [libc::F_SETLK, libc::F_SETLKW, libc::F_OFD_SETLK, libc::F_OFD_SETLKW];
            // A `struct flock`: the type, whence, the start and the length.
            let lock = locking.contains(&(second as i32)).then(|| caller.read(third, 24))?;
            let (start, length) = (word(&lock, 8)?, word(&lock, 16)?);
            decoded.manner.bytes = Some((start, if length == 0 { u64::MAX } else { start.saturating_add(length) }));
            match i32::from(i16::from_ne_bytes([lock[0], lock[1]])) {
                libc::F_UNLCK => decoded.call = Call::Unlock,
                kind => decoded.manner.exclusive = kind == libc::F_WRLCK,
            }
        }
    }
    match (call, place) {
        (Call::Close, Place::Descriptor(index)) if caller.about(index).contains("\nlock:") => {
            decoded.call = Call::Unlock
        }
        (Call::Write, Place::Descriptor(index)) => {
            let about = caller.about(index);
            let flags = about.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
            decoded.manner.synced = flags.is_some_and(|flags| flags & libc::O_DSYNC != 0);
        }
        _ => {}
    }
    Some(decoded)
}

fn opening(flags: i32) -> Manner {
    let has = |flag| flags & flag != 0;
    let (creates, truncates) = (has(libc::O_CREAT), has(libc::O_TRUNC));
    Manner { creates, truncates, exclusive: creates && has(libc::O_EXCL), ..Manner::default() }
}

fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_ne_bytes(bytes.get(at..at + 8)?.try_into().ok()?))
}

/// The thread that made a call.
struct Caller {
    thread: u32,
    arguments: [u64; 6],
}

impl Caller {
    fn path(&self, place: Place) -> Option<PathBuf> {
        let (base, address) = match place {
            Place::Descriptor(index) => return self.opened(self.arguments[index] as i32),
            Place::Path(index) => (libc::AT_FDCWD, self.arguments[index]),
            Place::At(index) => (self.arguments[index] as i32, self.arguments[index + 1]),
        };
        // With no path at all, the call is about the descriptor itself.
        let bytes = self.read(address, libc::PATH_MAX as u64);
        let named = Path::new(OsStr::from_bytes(bytes.split(|byte| *byte == 0).next()?));
        // That is how a file which was created with no name is given one.
        if let Some(descriptor) = named.strip_prefix("/proc/self/fd").ok().and_then(|it| it.to_str()?.parse().ok()) {
            return self.opened(descriptor);
        }
        let mut path = if named.is_absolute() { PathBuf::new() } else { self.opened(base)? };
        for component in named.components() {
            match component {
                Component::ParentDir => drop(path.pop()),
                Component::CurDir => {}
                other => path.push(other),
            }
        }
        Some(path)
    }

    /// None for a socket or a pipe.
    fn opened(&self, descriptor: i32) -> Option<PathBuf> {
        let link = if descriptor == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{descriptor}") };
        let path = fs::read_link(format!("/proc/{}/{link}", self.thread)).ok().filter(|path| path.is_absolute())?;
        let bytes = path.as_os_str().as_bytes();
        Some(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into())
    }

    /// The flags of a descriptor, and the locks that it holds.
    fn about(&self, index: usize) -> String {
        fs::read_to_string(format!("/proc/{}/fdinfo/{}", self.thread, self.arguments[index] as i32)).unwrap_or_default()
    }

    /// As much as is mapped there.
    fn read(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        let read = File::open(format!("/proc/{}/mem", self.thread)).and_then(|it| it.read_at(&mut bytes, address));
        bytes.truncate(read.unwrap_or(0));
        bytes
    }
}
