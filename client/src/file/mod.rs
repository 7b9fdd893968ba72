//! Private files that are never seen half written, and their locks.

mod lock;
mod name;
mod owner;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub(crate) use lock::{Lock, await_release, lock_briefly, lock_deadline, lock_timeout};
pub(crate) use name::file_stem;

use crate::error::{Error, Result, error};

/// The file's bytes, or nothing if there is no such file.
pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    read_up_to(path, limit).map_err(cannot("read", path))
}

pub(crate) fn read_up_to(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(4096);
    match File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > limit => {
            Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is larger than the limit of {} MiB", limit >> 20)))
        }
        Ok(_) => Ok(Some(bytes)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// Replaces a file atomically, for writers that hold no lease. A new file is private; an old one keeps its mode
/// and its owner.
pub(crate) fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let replace = || {
        let dir = path.parent().unwrap_or(path);
        create_dir(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        owner::hand_over(file.as_file(), if path.exists() { path } else { dir })?;
        if let Ok(old) = fs::metadata(path) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    replace().map_err(cannot("write", path))
}

/// Says whether there was such a file.
pub(crate) fn remove(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(cannot("remove", path)(cause)),
    }
}

/// Opens a file for writing, and creates it if need be.
fn open_private(path: &Path) -> io::Result<File> {
    let open = || OpenOptions::new().read(true).write(true).open(path);
    match open() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => match create_private(path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => open(),
            created => created,
        },
        opened => opened,
    }
}

/// Creates a file for its owner alone, and its directory if need be.
pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create_new(true);
    #[cfg(unix)]
    options.mode(0o600);
    let dir = path.parent().unwrap_or(path);
    let file = match options.open(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => create_dir(dir).and_then(|()| options.open(path)),
        created => created,
    }?;
    owner::hand_over(&file, dir).map(|()| file)
}

/// Whether the path still leads to this open file.
#[cfg(unix)]
pub(crate) fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let identity = |about: fs::Metadata| (about.dev(), about.ino());
    match fs::metadata(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
        named => Ok(identity(named?) == identity(file.metadata()?)),
    }
}

/// Whether the path still leads to this open file, as far as can be told without inode numbers.
#[cfg(not(unix))]
pub(crate) fn is_at(_: &File, path: &Path) -> io::Result<bool> {
    path.try_exists()
}

/// Makes the renames in a directory last through a power cut, and shuts other users out of it.
pub(crate) fn seal_dir(dir: &Path) {
    #[cfg(unix)]
    let sealed = File::open(dir).and_then(|dir| {
        dir.sync_all()?;
        match dir.metadata()?.mode() & 0o077 {
            0 => Ok(()),
            _ => dir.set_permissions(fs::Permissions::from_mode(0o700)),
        }
    });
    // Some file systems can do neither, and the files are in place all the same.
    #[cfg(unix)]
    if let Err(cause) = sealed {
        tracing::debug!("cannot sync or close off {}: {cause}", dir.display());
    }
}

pub(crate) fn cannot(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| error!(Store, "cannot {verb} {}: {cause}", path.display())
}

fn create_dir(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.is_dir()) else { return Ok(()) };
    create_dir(parent)?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    match builder.create(dir) {
        Ok(()) => owner::hand_over_dir(dir, parent),
        Err(_) if dir.is_dir() => Ok(()),
        failed => failed,
    }
}
