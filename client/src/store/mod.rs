//! One server's files in `mcp-tokens/`, in the formats of the Hermes agent.
//!
//! Anyone may read the access token. The refresh token is read, and the files are changed, only through a [`Fence`].

mod fence;
mod grant;
mod records;

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;
use tokio::time::Instant;

pub(crate) use fence::{Fence, Login, Reservation};
pub(crate) use grant::{Access, Grant, Pin, Summary};
use records::TokenFile;
pub(crate) use records::{Backoff, Binding, LoginNotes, Refusal, Sibling};

use crate::clock::seconds;
use crate::error::{Result, error};
use crate::file::{self, file_stem, read_file, replace_file};
use crate::oauth::{Client, Metadata};
use crate::secret::fingerprint;

#[derive(Clone, Debug)]
pub(crate) struct Store {
    dir: PathBuf,
    stem: String,
}

/// What can be seen without the lock.
pub(crate) enum Glance {
    LoggedOut,
    /// A writer is at work, or died at it. Only the lock's holder can tell which files belong together.
    Unsettled,
    LoggedIn {
        access: Access,
        /// The server that the token is for, unless another program obtained it.
        url: Option<String>,
    },
}

impl Store {
    pub(crate) fn new(dir: PathBuf, name: &str) -> Self {
        Self { dir, stem: file_stem(name) }
    }

    /// The access token with the URL that it is bound to.
    pub(crate) fn glance(&self) -> Result<Glance> {
        let bytes = self.bytes(Part::Tokens)?;
        let sibling = self.sibling();
        // A login stages its token file before it touches the others, and moves it into place last. So if none is
        // staged and the token file is still the same, the sibling file that was read in between belongs to it.
        if self.is_staged(bytes.as_deref()) || self.bytes(Part::Tokens)? != bytes {
            return Ok(Glance::Unsettled);
        }
        let Some(bytes) = bytes else { return Ok(Glance::LoggedOut) };
        let tokens = self.parse_tokens(&bytes)?;
        let url = sibling?.binding_of(&tokens).map(|binding| binding.url.clone());
        Ok(Glance::LoggedIn { access: Access::of(&tokens), url })
    }

    /// What is known of the grant, for showing. It may be a moment out of date.
    pub(crate) fn summary(&self) -> Result<Option<Summary>> {
        Ok(self.load()?.map(Grant::into_summary))
    }

    /// Waits for the exclusive right to spend and replace the refresh token.
    pub(crate) async fn fence(&self, deadline: Instant) -> Result<Fence> {
        Fence::new(self.clone(), file::Lock::acquire(&self.path(Part::Lock), deadline).await?)
    }

    /// Waits until the lock is free, without taking it. All who wait like this wake together.
    pub(crate) async fn await_writer(&self, deadline: Instant) -> Result<()> {
        file::await_release(&self.path(Part::Lock), deadline).await
    }

    pub(crate) fn client(&self) -> Result<Option<Client>> {
        self.read(Part::Client)
    }

    pub(crate) fn metadata(&self) -> Result<Option<Metadata>> {
        self.read(Part::Metadata)
    }

    pub(crate) fn sibling(&self) -> Result<Sibling> {
        let sibling: Sibling = self.read(Part::Sibling)?.unwrap_or_default();
        match sibling.is_readable() {
            true => Ok(sibling),
            false => Err(error!(Store, "{} is from a newer mcp-grant", self.path(Part::Sibling).display())),
        }
    }

    pub(crate) fn login_notes(&self) -> LoginNotes {
        self.read(Part::LoginNotes).ok().flatten().unwrap_or_default()
    }

    /// Losing a note costs one more login at worst, so this takes no lock and cannot fail.
    pub(crate) fn note(&self, change: impl FnOnce(&mut LoginNotes)) {
        let before = self.login_notes();
        let mut notes = before.clone();
        change(&mut notes);
        let path = self.path(Part::LoginNotes);
        let written = match notes {
            _ if notes == before => Ok(()),
            _ if notes == LoginNotes::default() => file::remove(&path).map(drop),
            _ => replace_file(&path, &to_json(&notes)),
        };
        if let Err(error) = written {
            tracing::warn!("{error}");
        }
    }

    pub(crate) fn pending<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.read(Part::Pending)
    }

    pub(crate) fn save_pending(&self, pending: &impl Serialize) -> Result<()> {
        replace_file(&self.path(Part::Pending), &to_json(pending))
    }

    /// Says whether this caller was the one who removed it.
    pub(crate) fn remove_pending(&self) -> Result<bool> {
        file::remove(&self.path(Part::Pending))
    }

    fn load(&self) -> Result<Option<Grant>> {
        let Some(bytes) = self.bytes(Part::Tokens)? else { return Ok(None) };
        let tokens = self.parse_tokens(&bytes)?;
        Ok(Some(Grant::new(tokens, fingerprint(&bytes), self.client()?, self.metadata()?, self.sibling()?)))
    }

    /// Whether a whole successor to the current token file is waiting beside it.
    fn is_staged(&self, current: Option<&[u8]>) -> bool {
        let staged = read_file(&self.staged(Part::Tokens), LARGEST_FILE).ok().flatten();
        let staged = staged.and_then(|bytes| serde_json::from_slice::<TokenFile>(&bytes).ok());
        staged.is_some_and(|staged| staged.replaces == current.map(fingerprint))
    }

    fn parse_tokens(&self, bytes: &[u8]) -> Result<TokenFile> {
        let mut tokens: TokenFile = self.parse(Part::Tokens, bytes)?;
        if let Some(flaw) = tokens.flaw() {
            return Err(self.damaged(Part::Tokens, flaw));
        }
        // A script that writes milliseconds would otherwise make the token last for thousands of years.
        tokens.expires_at = tokens.expires_at.map(|end| if end > 1e12 { end / 1000.0 } else { end });
        if tokens.expires_at.is_none() && tokens.expires_in.is_some() {
            let written = self.path(Part::Tokens).metadata().and_then(|about| about.modified()).map_or(0.0, seconds);
            tokens.expires_at = tokens.expires_in.map(|lifetime| written + lifetime as f64);
        }
        Ok(tokens)
    }

    fn read<T: DeserializeOwned>(&self, part: Part) -> Result<Option<T>> {
        self.bytes(part)?.map(|bytes| self.parse(part, &bytes)).transpose()
    }

    fn parse<T: DeserializeOwned>(&self, part: Part, bytes: &[u8]) -> Result<T> {
        // The parser's own message may quote a token.
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).map_err(|cause| {
            let flaw = match cause.classify() {
                Category::Data => "a member is missing or of the wrong type",
                Category::Eof => "it ends too early",
                Category::Syntax | Category::Io => "it is not JSON in UTF-8",
            };
            self.damaged(part, &format!("{flaw}, at line {}", cause.line()))
        })
    }

    fn damaged(&self, part: Part, flaw: &str) -> crate::Error {
        let path = self.path(part);
        error!(Store, "{} is damaged ({flaw}) and was left alone; mend it, or log in again", path.display())
    }

    fn bytes(&self, part: Part) -> Result<Option<Vec<u8>>> {
        read_file(&self.path(part), LARGEST_FILE)
    }

    fn path(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{}{}", self.stem, part.suffix()))
    }

    /// Where the next version of a file is written before it is moved into place.
    fn staged(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{}{}.next", self.stem, part.suffix()))
    }

    /// Where a login puts a file that could not be read.
    fn rescued(&self, part: Part) -> PathBuf {
        self.dir.join(format!("{}{}.damaged", self.stem, part.suffix()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Tokens,
    Client,
    Metadata,
    Sibling,
    Lock,
    LoginNotes,
    Pending,
}

impl Part {
    /// The files of a grant, in the order in which they are moved into place.
    const GRANT: [Self; 4] = [Self::Client, Self::Metadata, Self::Sibling, Self::Tokens];

    fn suffix(self) -> &'static str {
        match self {
            Self::Tokens => ".json",
            Self::Client => ".client.json",
            Self::Metadata => ".meta.json",
            Self::Sibling => ".ext.json",
            Self::Lock => ".json.refresh.lock",
            Self::LoginNotes => ".notes.json",
            Self::Pending => ".pending.json",
        }
    }
}

/// Indented by two, with empty members left out, as Hermes writes them.
fn to_json(record: &impl Serialize) -> Vec<u8> {
    let mut value = serde_json::to_value(record).expect("a record has only string keys");
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null() && member.as_array().is_none_or(|items| !items.is_empty()));
    }
    format!("{value:#}\n").into_bytes()
}

const LARGEST_FILE: u64 = 4 << 20;
