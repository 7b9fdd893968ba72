//! What root creates in a user's home belongs to that user, who would otherwise be locked out of it.
//!
//! Only what was just created is handed over, and by its descriptor: a path could be a link to a file of root's.

use std::fs::File;
use std::io;
use std::path::Path;

/// Gives a new file the owner of `model`.
#[cfg(unix)]
pub(super) fn hand_over(file: &File, model: &Path) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};

    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let model = model.metadata()?;
    // In a container or on a network share root may lack the right, and the file is still good for root.
    if model.uid() != 0
        && let Err(cause) = fchown(file, Some(model.uid()), Some(model.gid()))
    {
        tracing::debug!("cannot give a new file to the user {}: {cause}", model.uid());
    }
    Ok(())
}

#[cfg(unix)]
pub(super) fn hand_over_dir(dir: &Path, model: &Path) -> io::Result<()> {
    use rustix::fs::{Mode, OFlags, open};

    hand_over(&open(dir, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into(), model)
}

#[cfg(not(unix))]
pub(super) fn hand_over(_: &File, _: &Path) -> io::Result<()> {
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn hand_over_dir(_: &Path, _: &Path) -> io::Result<()> {
    Ok(())
}
