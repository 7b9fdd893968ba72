//! Private files that are never seen half written, and their locks.

mod lock;
mod name;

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
    let mut bytes = Vec::with_capacity(4096);
    match File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > limit => {
            Err(error!(Store, "{} is larger than the limit of {} MiB", path.display(), limit >> 20))
        }
        Ok(_) => Ok(Some(bytes)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cannot("read", path)(cause)),
    }
}

/// Replaces a file atomically, for writers that hold no fence. A new file is private; an old one keeps its mode.
pub(crate) fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let replace = || {
        let dir = path.parent().unwrap_or(path);
        create_dir(dir)?;
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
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

/// Opens a file for writing, and creates it, if need be, for its owner alone.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true);
    #[cfg(unix)]
    options.mode(0o600);
    match options.open(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            create_dir(path.parent().unwrap_or(path))?;
            options.open(path)
        }
        opened => opened,
    }
}

/// Whether the path still leads to this open file.
#[cfg(unix)]
pub(crate) fn is_at(file: &File, path: &Path) -> bool {
    let identity = |about: fs::Metadata| (about.dev(), about.ino());
    matches!((file.metadata().map(identity), fs::metadata(path).map(identity)), (Ok(open), Ok(named)) if open == named)
}

/// Whether the path still leads to this open file, as far as can be told without inode numbers.
#[cfg(not(unix))]
pub(crate) fn is_at(_: &File, path: &Path) -> bool {
    path.exists()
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
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(dir)
}
