//! A file that is rewritten in place, and is safe all the same because its next content is first put in a journal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::store::{absent_if_missing, remove_if_there};

/// The file's content, if there is one.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut content = None;
    // A writer may begin between the look at the journal and the look at the file. A damaged file stays damaged.
    for _ in 0..8 {
        content = pending(path)?.map_or_else(|| absent_if_missing(fs::read(path)), |whole| Ok(Some(whole)))?;
        if content.as_deref().is_none_or(is_whole) {
            break;
        }
    }
    Ok(content)
}

/// Changes the file's content. The caller holds the lock.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    // After a crash the journal may be the only whole copy.
    if let Some(unfinished) = pending(path)? {
        overwrite(path, &unfinished)?;
    }
    overwrite(&journal(path), content)?;
    overwrite(path, content)?;
    fs::remove_file(journal(path))
}

/// Removes the file. The caller holds the lock.
pub fn remove(path: &Path) -> io::Result<()> {
    remove_if_there(path).and_then(|()| remove_if_there(&journal(path)))
}

/// Empties a file, fills it and syncs it.
pub fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.sync_all()
}

fn pending(path: &Path) -> io::Result<Option<Vec<u8>>> {
    Ok(absent_if_missing(fs::read(journal(path)))?.filter(|content| is_whole(content)))
}

fn is_whole(content: &[u8]) -> bool {
    serde_json::from_slice::<serde::de::IgnoredAny>(content).is_ok()
}

fn journal(path: &Path) -> PathBuf {
    path.with_extension("journal")
}
