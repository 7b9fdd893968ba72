//! The directories that one world's processes share, and what the harness can see or do there from outside.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use walkdir::WalkDir;
use wildmatch::WildMatch;

use crate::history::{Secret, StoreFile, Tamper};
use crate::net;
use crate::platform::unix::{self, locked};

/// Files beyond these bounds are not searched for secrets.
const MAX_FILE: u64 = 1 << 20;
const MAX_FILES: usize = 2_000;

/// A store and a home, removed when this is dropped.
pub struct Store {
    root: TempDir,
    /// Patterns for the client's token file and its lock file, where they are known.
    token_file: Option<String>,
    lock_file: Option<String>,
    lock: Option<File>,
}

impl Store {
    pub(super) fn create(parent: &Path, token_file: Option<String>, lock_file: Option<String>) -> io::Result<Self> {
        let store = Self { root: tempfile::tempdir_in(parent.canonicalize()?)?, token_file, lock_file, lock: None };
        // As open as a home directory often is, so that the client's own modes decide who can read its tokens.
        for folder in [store.path(), store.home()] {
            fs::create_dir(&folder)?;
            fs::set_permissions(folder, unix::permissions(0o755))?;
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

    /// The token file, and the files in which `secrets_in` finds something.
    pub fn inspect(&self, secrets_in: impl Fn(&str) -> Vec<Secret>) -> Vec<StoreFile> {
        let token_file = self.find(self.token_file.as_deref()).ok();
        let describe = |path: PathBuf| {
            let text = text_of(&File::open(&path).ok()?);
            let (secrets, is_token_file) = (secrets_in(&text), !text.is_empty() && Some(&path) == token_file.as_ref());
            let mut digest = DefaultHasher::new();
            text.hash(&mut digest);
            let access = (is_token_file || !secrets.is_empty()).then(|| net::access(self.root(), &path))??;
            Some(StoreFile { path: self.name(&path), access, secrets, is_token_file, digest: digest.finish() })
        };
        self.files().filter_map(describe).collect()
    }

    /// Does to the token file or the lock file what `tamper` says. Other kinds of tampering do nothing here.
    pub fn tamper(&mut self, tamper: Tamper, issuer_member: Option<&str>) -> io::Result<()> {
        let (tokens, lock) = (|| self.find(self.token_file.as_deref()), || self.find(self.lock_file.as_deref()));
        match tamper {
            Tamper::Corrupt => {
                // Of a text only the very end goes, so that it still holds tokens which an error could quote. The end
                // of a database may be unused.
                let bytes = fs::read(tokens()?)?;
                let length =
                    if bytes.contains(&0) { bytes.len() / 2 } else { bytes.trim_ascii_end().len().saturating_sub(2) };
                File::options().write(true).open(tokens()?)?.set_len(length as u64)?;
            }
            Tamper::Delete => {
                let tokens = tokens()?;
                fs::remove_file(&tokens)?;
                // SQLite must not find the log of a database that is gone.
                for suffix in ["-wal", "-shm"] {
                    let _ = fs::remove_file(format!("{}{suffix}", tokens.display()));
                }
            }
            Tamper::StripIssuer => {
                let mut record: serde_json::Map<_, _> = serde_json::from_slice(&fs::read(tokens()?)?)?;
                record.remove(issuer_member.unwrap_or_default());
                fs::write(tokens()?, serde_json::to_vec_pretty(&record)?)?;
            }
            Tamper::TakeLock if self.lock.is_none() => self.lock = Some(locked(&lock()?)?),
            Tamper::ReplaceLock => {
                let lock = lock()?;
                let new = lock.with_extension("new");
                let held = locked(&new)?;
                fs::rename(new, lock)?;
                self.lock = Some(held);
            }
            Tamper::FreeLock => self.lock = None,
            Tamper::TakeLock | Tamper::FillDisk | Tamper::FreeDisk | Tamper::Repoint => {}
        }
        Ok(())
    }

    /// The file that a pattern means. Of several that match, that is the one written last.
    fn find(&self, pattern: Option<&str>) -> io::Result<PathBuf> {
        let pattern = pattern.ok_or(io::ErrorKind::NotFound)?;
        if !pattern.contains('*') {
            return Ok(self.root().join(pattern));
        }
        let pattern = WildMatch::new(pattern);
        let matching = self.files().filter(|path| pattern.matches(&self.name(path)));
        Ok(matching
            .max_by_key(|path| fs::metadata(path).and_then(|it| it.modified()).ok())
            .ok_or(io::ErrorKind::NotFound)?)
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let entries = WalkDir::new(self.root()).min_depth(2).sort_by_file_name().into_iter().flatten().take(MAX_FILES);
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path)
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(self.root()).unwrap_or(path).display().to_string()
    }
}

/// A target's name for a file of its store or its home, as a path from the directory that holds both.
pub(super) fn from_root(name: &str) -> String {
    match name.strip_prefix("{home}/") {
        Some(rest) => format!("home/{rest}"),
        None => format!("store/{}", name.trim_start_matches("{store}/").trim_start_matches("./")),
    }
}

fn text_of(mut file: &File) -> String {
    let size = file.metadata().map_or(0, |it| it.len());
    let mut bytes = vec![0; if size <= MAX_FILE { size as usize } else { 0 }];
    let read = file.read(&mut bytes).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..read]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Issuer, SecretKind};

    #[test]
    fn the_search_stops_at_its_limits() {
        let token = Secret { kind: SecretKind::Access, serial: 1, issuer: Issuer::A };
        let store = Store::create(&std::env::temp_dir(), None, None).unwrap();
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
