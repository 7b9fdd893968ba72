//! The directories that one world's processes share, and what the harness can see or do there from outside.

use std::collections::HashMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FlockOperation;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::TargetFile;
use crate::history::{Secret, StoreFile, Tamper};

/// Files beyond these bounds are not searched for secrets.
const MAX_FILE: u64 = 1 << 20;
const MAX_FILES: usize = 2_000;

/// A store and a home, removed when this is dropped.
pub struct Store {
    root: TempDir,
    /// Each file that held a secret at the last look, kept open so that a rename cannot pass for a rewrite.
    seen: HashMap<PathBuf, (File, String)>,
    lock: Option<File>,
}

impl Store {
    pub(super) fn create(parent: &Path) -> io::Result<Self> {
        let store = Self { root: tempfile::tempdir_in(parent.canonicalize()?)?, seen: HashMap::new(), lock: None };
        // As open as a home directory often is, so that the client's own modes decide who can read its tokens.
        for folder in [store.path(), store.home()] {
            fs::DirBuilder::new().mode(0o755).create(folder)?;
        }
        Ok(store)
    }

    /// The directory that holds the store and the home.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    /// The directory that `{store}` stands for.
    pub fn path(&self) -> PathBuf {
        self.root().join("store")
    }

    /// The processes' `HOME`.
    pub fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    /// Whether the harness holds the client's lock file.
    pub fn holds_lock(&self) -> bool {
        self.lock.is_some()
    }

    /// The files in which `secrets_in` finds something.
    pub fn inspect(&mut self, secrets_in: impl Fn(&str) -> Vec<Secret>) -> Vec<StoreFile> {
        let mode = |path: &Path| fs::metadata(path).map_or(0, |it| it.permissions().mode() & 0o777);
        let mut seen = HashMap::new();
        let mut found = Vec::new();
        for entry in WalkDir::new(self.root()).min_depth(2).sort_by_file_name().into_iter().flatten().take(MAX_FILES) {
            let file = Some(&entry).filter(|it| it.file_type().is_file()).and_then(|it| File::open(it.path()).ok());
            let Some((text, file)) = file.map(|file| (text_of(&file), file)) else { continue };
            let secrets = secrets_in(&text);
            if secrets.is_empty() {
                continue;
            }
            // A database rewrites its pages in place, but has a journal for that.
            let rewritten = self.seen.get(entry.path()).is_some_and(|(file, before)| {
                let now = text_of(file);
                !before.contains('\0') && !secrets_in(&now).is_empty() && !now.starts_with(before.as_str())
            });
            let mut folders: Vec<u32> = entry.path().ancestors().skip(1).take(entry.depth() - 1).map(mode).collect();
            folders.reverse();
            let mut digest = DefaultHasher::new();
            text.hash(&mut digest);
            let path = entry.path().strip_prefix(self.root()).unwrap_or(entry.path()).display().to_string();
            found.push(StoreFile {
                path,
                mode: mode(entry.path()),
                folders,
                secrets,
                digest: digest.finish(),
                rewritten,
            });
            seen.insert(entry.into_path(), (file, text));
        }
        self.seen = seen;
        found
    }

    /// Does to the target's token file or lock file what `tamper` says. Other kinds of tampering do nothing here.
    pub fn tamper(&mut self, tamper: Tamper, target: &TargetFile) -> io::Result<()> {
        let named = |name: &Option<String>| {
            let name = name.as_deref().unwrap_or_default().replace("{home}", "../home").replace("{store}", ".");
            self.path().join(name)
        };
        let (tokens, lock) = (named(&target.token_file), named(&target.lock_file));
        match tamper {
            Tamper::Corrupt => {
                // Only the very end goes, so that the file still holds tokens which an error could quote.
                let length = fs::read(&tokens)?.trim_ascii_end().len().saturating_sub(2);
                File::options().write(true).open(&tokens)?.set_len(length as u64)?;
            }
            Tamper::Delete => fs::remove_file(tokens)?,
            Tamper::StripIssuer => {
                let mut record: serde_json::Map<_, _> = serde_json::from_slice(&fs::read(&tokens)?)?;
                record.remove(target.issuer_member.as_deref().unwrap_or_default());
                fs::write(tokens, serde_json::to_vec_pretty(&record)?)?;
            }
            Tamper::TakeLock if self.lock.is_none() => self.lock = Some(locked(&lock)?),
            Tamper::ReplaceLock => {
                let new = lock.with_extension("new");
                let held = locked(&new)?;
                fs::rename(new, lock)?;
                self.lock = Some(held);
            }
            Tamper::FreeLock => self.lock = None,
            Tamper::TakeLock | Tamper::FillDisk | Tamper::FreeDisk | Tamper::Repoint => {}
        }
        self.seen.clear();
        Ok(())
    }
}

/// A target's name for a file of its store or its home, as a path from the directory that holds both.
pub(super) fn from_root(name: &str) -> String {
    match name.strip_prefix("{home}/") {
        Some(rest) => format!("home/{rest}"),
        None => format!("store/{}", name.trim_start_matches("{store}/").trim_start_matches("./")),
    }
}

/// Takes both kinds of lock, since on Linux neither excludes the other.
fn locked(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
    file.try_lock()?;
    let _ = rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
    Ok(file)
}

fn text_of(file: &File) -> String {
    let size = file.metadata().map_or(0, |it| it.len());
    let mut bytes = vec![0; if size <= MAX_FILE { size as usize } else { 0 }];
    let read = file.read_at(&mut bytes, 0).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..read]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Issuer, SecretKind};

    #[test]
    fn the_search_stops_at_its_limits() {
        let token = Secret { kind: SecretKind::Access, serial: 1, issuer: Issuer::A };
        let mut store = Store::create(&std::env::temp_dir()).unwrap();
        let padded = |size: u64| "token".to_owned() + &" ".repeat(size as usize - 5);
        fs::write(store.path().join("a-largest"), padded(MAX_FILE)).unwrap();
        fs::write(store.path().join("b-too-large"), padded(MAX_FILE + 1)).unwrap();
        for number in 2..MAX_FILES - 1 {
            fs::write(store.path().join(format!("c-{number}")), "").unwrap();
        }
        for name in ["d-last", "e-too-late"] {
            fs::write(store.path().join(name), "token").unwrap();
        }
        let found = store.inspect(|text| text.starts_with("token").then_some(token).into_iter().collect());
        assert_eq!(found.iter().map(|file| &file.path).collect::<Vec<_>>(), ["store/a-largest", "store/d-last"]);
    }
}
