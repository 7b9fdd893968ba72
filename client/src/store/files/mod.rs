//! One server's files in `mcp-tokens/`, in the formats of the Hermes agent.

mod format;
mod transaction;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::error::Category;
use tokio::time::Instant;

use format::{ExtFile, TokenFile, to_json};
use transaction::Writer;

use super::{Lock, LoginNotes, Look, Record, Store, Version};
use crate::clock::seconds;
use crate::error::{Error, Result, error};
use crate::file::{self, cannot, file_stem, replace_file};
use crate::secret::fingerprint;

#[derive(Clone)]
pub(crate) struct Files {
    dir: PathBuf,
    stem: String,
}

#[async_trait]
impl Store for Files {
    async fn look(&self) -> Result<Look> {
        let path = self.path(Part::Tokens);
        let bytes = read(&path)?;
        let ext = read(&self.path(Part::Ext))?;
        // A login stages its token file before it touches the others, and moves it into place last. So if none is
        // staged and the token file is still the same, the file that was read in between belongs to it.
        if self.is_staged()? || read(&path)? != bytes {
            return Ok(Look::Unsettled);
        }
        let Some(bytes) = bytes else { return Ok(Look::LoggedOut) };
        let tokens = parse_tokens(&path, &bytes)?;
        let ext = ext.map(|bytes| parse_ext(&self.path(Part::Ext), &bytes)).transpose()?.unwrap_or_default();
        Ok(Look::LoggedIn { access: tokens.access(), url: ext.binding_of(&tokens).map(|it| it.url.clone()) })
    }

    async fn read(&self) -> Result<Record> {
        Ok(self.load(self.is_staged()?)?.record)
    }

    async fn lock(&self, deadline: Instant) -> Result<Box<dyn Lock>> {
        let lock = file::Lock::acquire(&self.path(Part::Lock), deadline).await?;
        Ok(Box::new(Writer::new(self.clone(), lock)))
    }

    async fn await_release(&self, deadline: Instant) -> Result<()> {
        file::await_release(&self.path(Part::Lock), deadline).await
    }

    async fn notes(&self) -> Result<LoginNotes> {
        Ok(self.read_whole(Part::Notes)?.unwrap_or_default())
    }

    async fn save_notes(&self, notes: &LoginNotes) -> Result<()> {
        match *notes == LoginNotes::default() {
            true => file::remove(&self.path(Part::Notes)).map(drop),
            false => replace_file(&self.path(Part::Notes), &to_json(notes)),
        }
    }

    async fn pending(&self) -> Result<Option<Value>> {
        self.read_whole(Part::Pending)
    }

    async fn save_pending(&self, pending: &Value) -> Result<()> {
        replace_file(&self.path(Part::Pending), &to_json(pending))
    }

    async fn remove_pending(&self) -> Result<bool> {
        file::remove(&self.path(Part::Pending))
    }
}

impl Files {
    pub(crate) fn new(dir: PathBuf, name: &str) -> Self {
        Self { dir, stem: file_stem(name) }
    }

    /// With `as_staged`, as they will be when the commit that is under way has been finished.
    fn load(&self, as_staged: bool) -> Result<Loaded> {
        let mut reader = Reader { files: self, as_staged, damaged: Vec::new() };
        let mut version = Version(None);
        let tokens = reader.part(Part::Tokens, |path, bytes| {
            version = Version(Some(fingerprint(bytes)));
            parse_tokens(path, bytes)
        })?;
        let (client, metadata) = (reader.part(Part::Client, parse)?, reader.part(Part::Metadata, parse)?);
        let ext = reader.part(Part::Ext, parse_ext)?.unwrap_or_default();
        let (damaged, errors): (Vec<_>, Vec<_>) = reader.damaged.into_iter().unzip();
        // Without a token file nobody is logged in, whatever state the others are in.
        let damage = errors.into_iter().next().filter(|_| tokens.is_some() || damaged.contains(&Part::Tokens));
        Ok(Loaded { record: Record { damage, ..format::record(tokens, client, metadata, ext) }, version, damaged })
    }

    /// Whether a whole successor to the current token file is waiting beside it.
    fn is_staged(&self) -> Result<bool> {
        let staged = read(&self.staged(Part::Tokens))?;
        match staged.and_then(|bytes| serde_json::from_slice::<TokenFile>(&bytes).ok()) {
            Some(staged) => Ok(staged.replaces == read(&self.path(Part::Tokens))?.as_deref().map(fingerprint)),
            None => Ok(false),
        }
    }

    fn version(&self) -> Result<Version> {
        let bytes = read_unless_damaged(&self.path(Part::Tokens))?.unwrap_or_default();
        Ok(Version(bytes.as_deref().map(fingerprint)))
    }

    fn read_whole<T: DeserializeOwned>(&self, part: Part) -> Result<Option<T>> {
        let path = self.path(part);
        read(&path)?.map(|bytes| parse(&path, &bytes)).transpose()
    }

    fn path(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{}{}", self.stem, part.suffix()))
    }

    /// Where the next version of a file is written before it is moved into place.
    fn staged(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{}{}.next", self.stem, part.suffix()))
    }

    /// Where a login puts a file that could not be understood.
    fn rescued(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{}{}.damaged", self.stem, part.suffix()))
    }
}

struct Loaded {
    record: Record,
    version: Version,
    damaged: Vec<Part>,
}

/// Reads the files of a grant, and notes those that are damaged.
struct Reader<'a> {
    files: &'a Files,
    as_staged: bool,
    damaged: Vec<(Part, Error)>,
}

impl Reader<'_> {
    fn part<T>(&mut self, part: Part, parse: impl FnOnce(&Path, &[u8]) -> Result<T>) -> Result<Option<T>> {
        let path = self.files.path(part);
        let bytes = match self.as_staged.then(|| read(&self.files.staged(part))).transpose()?.flatten() {
            Some(staged) => Ok(Some(staged)),
            None => read_unless_damaged(&path)?,
        };
        let parsed = bytes.and_then(|bytes| bytes.map(|bytes| parse(&path, &bytes)).transpose());
        Ok(parsed.map_err(|error| self.damaged.push((part, error))).unwrap_or_default())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Tokens,
    Client,
    Metadata,
    Ext,
    Lock,
    Notes,
    Pending,
}

impl Part {
    /// The files of a grant, in the order in which they are moved into place.
    const GRANT: [Self; 4] = [Self::Client, Self::Metadata, Self::Ext, Self::Tokens];

    fn suffix(self) -> &'static str {
        match self {
            Self::Tokens => ".json",
            Self::Client => ".client.json",
            Self::Metadata => ".meta.json",
            Self::Ext => ".ext.json",
            Self::Lock => ".json.refresh.lock",
            Self::Notes => ".notes.json",
            Self::Pending => ".pending.json",
        }
    }
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    file::read_file(path, LARGEST_FILE)
}

/// The inner error is the file's own fault, and a login may replace such a file. The outer one may pass.
fn read_unless_damaged(path: &Path) -> Result<Result<Option<Vec<u8>>>> {
    let is_lasting = |cause: &io::Error| matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::FileTooLarge);
    match file::read_up_to(path, LARGEST_FILE) {
        Err(cause) if !is_lasting(&cause) => Err(cannot("read", path)(cause)),
        outcome => Ok(outcome.map_err(cannot("read", path))),
    }
}

fn parse_tokens(path: &Path, bytes: &[u8]) -> Result<TokenFile> {
    let mut tokens: TokenFile = parse(path, bytes)?;
    if let Some(flaw) = tokens.flaw() {
        return Err(damaged(path, flaw));
    }
    if let (None, Some(lifetime)) = (tokens.expires_at, tokens.expires_in) {
        let written = path.metadata().and_then(|about| about.modified()).map_or(0.0, seconds);
        tokens.expires_at = Some(written + lifetime as f64);
    }
    Ok(tokens)
}

fn parse_ext(path: &Path, bytes: &[u8]) -> Result<ExtFile> {
    match parse::<ExtFile>(path, bytes)? {
        ext if ext.is_too_new() => Err(error!(Store, "{} is from a newer mcp-grant", path.display())),
        ext => Ok(ext),
    }
}

fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    // The parser's own message may quote a token.
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).map_err(|cause| {
        let flaw = match cause.classify() {
            Category::Data => "a member is missing or of the wrong type",
            Category::Eof => "it ends too early",
            Category::Syntax | Category::Io => "it is not JSON in UTF-8",
        };
        damaged(path, &format!("{flaw}, at line {}", cause.line()))
    })
}

fn damaged(path: &Path, flaw: &str) -> Error {
    error!(Store, "{} is damaged ({flaw}) and was left alone; mend it, or log in again", path.display())
}

const LARGEST_FILE: u64 = 4 << 20;
