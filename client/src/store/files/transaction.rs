//! Every change to a grant's files, each under the lock and each safe to kill or fail at any point.
//!
//! A change of tokens is staged in `.next` files and then moved into place. The staged token file is written last and
//! names the file that it replaces, so it marks the change as whole: the next holder finishes such a change, and clears
//! away any other.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::PathBuf;

use async_trait::async_trait;

use super::format::{ExtFile, TokenFile, to_json};
use super::{Files, Loaded, Part, read, read_unless_damaged};
use crate::error::Result;
use crate::file::{self, cannot};
use crate::secret::fingerprint;
use crate::store::record::Tokens;
use crate::store::{Lock, Record, Version};

pub(super) struct Writer {
    files: Files,
    /// A file is rewritten only if it differs from this, which spares the members that only Hermes knows.
    stored: Record,
    damaged: Vec<Part>,
    /// Whether this holder or an earlier one may have left a commit half done.
    is_unsettled: bool,
    /// Declared before the lock, so that it is removed while the lock is still held.
    reserved: Option<Staged>,
    lock: file::Lock,
}

/// A file and its next content, or nothing if it is to be removed.
type Change = (Part, Option<Vec<u8>>);

#[async_trait]
impl Lock for Writer {
    async fn load(&mut self) -> Result<(Record, Version)> {
        self.settle()?;
        let Loaded { record, version, damaged } = self.files.load(false)?;
        (self.stored, self.damaged) = (record.clone(), damaged);
        Ok((record, version))
    }

    async fn guards(&self, version: &Version) -> Result<bool> {
        Ok(self.lock.is_held()? && self.files.version()? == *version)
    }

    async fn reserve(&mut self) -> Result<()> {
        self.settle()?;
        let size = self.stored.grant.as_ref().map_or(0, |grant| to_json(&TokenFile::of(&grant.tokens, None)).len());
        let mut staged = Staged::create(self.files.staged(Part::Tokens))?;
        // Real bytes, since a file that is only extended takes no space. Spaces, since JSON may end in any number.
        staged.file.write_all(&vec![b' '; RESERVED_BYTES.max(2 * size)]).map_err(cannot("write", &staged.path))?;
        self.reserved = Some(staged);
        Ok(())
    }

    async fn commit(&mut self, replaces: &Version, record: &Record) -> Result<Option<Version>> {
        self.settle()?;
        if self.files.version()? != *replaces {
            return Ok(None);
        }
        let reserved = self.reserved.take().filter(Staged::is_in_place);
        let stored = self.stored.grant.as_ref().map(|grant| &grant.tokens);
        self.is_unsettled = true;
        let version = match (record.grant.as_ref().map(|grant| &grant.tokens), reserved) {
            (None, _) => self.remove_tokens(record)?,
            (tokens, reserved) if tokens == stored => {
                // On a full disk, a refusal takes the place that was kept for the tokens.
                drop(reserved);
                self.replace_singly(self.changes(record)?)?;
                replaces.clone()
            }
            // The reserved space is for a refresh's tokens alone. What the other files say of the old ones lapses.
            (Some(tokens), Some(reserved)) => {
                let version = self.replace_tokens(tokens, replaces, reserved)?;
                if let Err(error) = self.changes(record).and_then(|changes| self.replace_singly(changes)) {
                    tracing::warn!("{error}");
                    self.stored = record.clone();
                    return Ok(Some(version));
                }
                version
            }
            (Some(tokens), None) => {
                self.rescue_damaged()?;
                for (part, bytes) in self.changes(record)? {
                    bytes.map_or(Ok(()), |bytes| Staged::create(self.files.staged(part))?.fill(&bytes))?;
                }
                self.replace_tokens(tokens, replaces, Staged::create(self.files.staged(Part::Tokens))?)?
            }
        };
        (self.stored, self.damaged, self.is_unsettled) = (record.clone(), Vec::new(), false);
        Ok(Some(version))
    }

    /// Leaves the lock file, which others may be waiting on.
    async fn erase(&mut self) -> Result<()> {
        self.settle()?;
        self.remove_tokens(&Record::default())?;
        let rest = [Part::Client, Part::Metadata, Part::Notes, Part::Pending];
        rest.into_iter().try_for_each(|part| file::remove(&self.files.path(part)).map(drop))
    }
}

impl Writer {
    pub(super) fn new(files: Files, lock: file::Lock) -> Self {
        Self { files, stored: Record::default(), damaged: Vec::new(), is_unsettled: true, reserved: None, lock }
    }

    /// Finishes or undoes a commit that was cut short. A file that cannot be read is an error, and is left alone:
    /// it may hold the only copy of a refresh token.
    fn settle(&mut self) -> Result<()> {
        if !self.is_unsettled {
            return Ok(());
        }
        if self.files.is_staged()? {
            tracing::debug!("finishing a save that was cut short");
            let path = self.files.staged(Part::Tokens);
            File::options().write(true).open(&path).and_then(|file| file.sync_all()).map_err(cannot("sync", &path))?;
            self.publish()?;
        } else {
            for part in Part::GRANT.into_iter().rev() {
                file::remove(&self.files.staged(part))?;
            }
        }
        self.is_unsettled = false;
        Ok(())
    }

    /// The files beside the token file that have to change. The binding comes before the endpoints that it vouches for.
    fn changes(&self, record: &Record) -> Result<Vec<Change>> {
        let documents = |record: &Record| {
            [
                (Part::Client, record.client.as_ref().map(to_json)),
                (Part::Metadata, record.metadata.as_ref().map(to_json)),
            ]
        };
        let before = documents(&self.stored);
        let documents = documents(record).into_iter().filter(|new| new.1.is_some() && !before.contains(new));
        // It is compared with the file itself, which may hold parts that have lapsed.
        let ext = ExtFile::of(record).as_ref().map(to_json);
        let is_current = read_unless_damaged(&self.files.path(Part::Ext))?.is_ok_and(|stored| stored == ext);
        Ok((!is_current).then_some((Part::Ext, ext)).into_iter().chain(documents).collect())
    }

    fn replace_tokens(&self, tokens: &Tokens, replaces: &Version, staged: Staged) -> Result<Version> {
        let bytes = to_json(&TokenFile::of(tokens, replaces.0.clone()));
        staged.fill(&bytes)?;
        self.publish().map(|()| Version(Some(fingerprint(&bytes))))
    }

    fn remove_tokens(&self, record: &Record) -> Result<Version> {
        let had_tokens = file::remove(&self.files.path(Part::Tokens))?;
        if had_tokens {
            file::seal_dir(&self.files.dir);
        }
        for part in Part::GRANT {
            file::remove(&self.files.rescued(part))?;
        }
        if let Err(error) = self.changes(record).and_then(|changes| self.replace_singly(changes)) {
            // It says whose the client is, so it goes only to take a refresh token with it.
            match self.stored.grant.as_ref().is_some_and(|grant| grant.is_set_aside()) {
                true => self.replace_singly(vec![(Part::Ext, None)])?,
                false => tracing::warn!("{error}"),
            }
        }
        Ok(Version(None))
    }

    /// For changes of which each makes sense without the others.
    fn replace_singly(&self, changes: Vec<Change>) -> Result<()> {
        for (part, bytes) in changes {
            match bytes {
                Some(bytes) => {
                    Staged::create(self.files.staged(part))?.fill(&bytes)?;
                    self.move_into_place(part)?;
                }
                None => drop(file::remove(&self.files.path(part))?),
            }
            file::seal_dir(&self.files.dir);
        }
        Ok(())
    }

    fn publish(&self) -> Result<()> {
        Part::GRANT.into_iter().try_for_each(|part| self.move_into_place(part))?;
        file::seal_dir(&self.files.dir);
        Ok(())
    }

    fn move_into_place(&self, part: Part) -> Result<()> {
        let path = self.files.path(part);
        match fs::rename(self.files.staged(part), &path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && part != Part::Tokens => Ok(()),
            moved => moved.map_err(cannot("replace", &path)),
        }
    }

    /// Keeps a copy of each damaged file, which may be one typing slip away from a working grant.
    fn rescue_damaged(&self) -> Result<()> {
        for part in self.damaged.iter().copied() {
            let (path, copy) = (self.files.path(part), self.files.rescued(part));
            if let Ok(Some(bytes)) = read(&path) {
                file::replace_file(&copy, &bytes)?;
                tracing::warn!("{} was damaged; a copy is in {}", path.display(), copy.display());
            }
        }
        Ok(())
    }
}

/// A `.next` file, which is removed unless it gets filled.
struct Staged {
    file: File,
    path: PathBuf,
    is_filled: bool,
}

impl Staged {
    fn create(path: PathBuf) -> Result<Self> {
        file::remove(&path)?;
        Ok(Self { file: file::create_private(&path).map_err(cannot("write", &path))?, path, is_filled: false })
    }

    fn is_in_place(&self) -> bool {
        file::is_at(&self.file, &self.path).unwrap_or(false)
    }

    fn fill(mut self, bytes: &[u8]) -> Result<()> {
        let file = &mut self.file;
        file.rewind().and_then(|()| file.write_all(bytes)).map_err(cannot("write", &self.path))?;
        // From here on the next holder can finish the job, so the file stays whatever happens.
        self.is_filled = true;
        file.set_len(bytes.len() as u64).and_then(|()| file.sync_all()).map_err(cannot("write", &self.path))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.is_filled && self.is_in_place() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

const RESERVED_BYTES: usize = 32 << 10;
