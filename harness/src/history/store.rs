//! What a process did to the files of its store, one system call at a time.

use std::collections::BTreeSet;
use std::fmt;

use grantlab_reports::{Entry, EntryKind};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Exchange, Happening, History, Moment, Name, Process, Secret, SecretKind};

/// What happened at the gates on the store.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoreEvent {
    /// A step began to count the calls of this name's processes.
    Armed(Name),
    /// The traps that had stopped nothing were taken away.
    Disarmed,
    /// The call was let go on. Whether it then succeeded is not known.
    Made(StoreCall),
    /// The call was stopped, and has not happened.
    Stopped(StoreCall, Interference),
    /// The call that was held was let go on.
    Resumed(StoreCall),
    /// The process made more than [`StoreCall::LIMIT`] calls, and the plan ended there.
    Flooded(Process),
}

/// What a plan does to a store call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Interference {
    /// Its thread waits until the plan lets it go on.
    Hold,
    /// Its process is killed.
    Kill,
    /// It returns this error.
    Fail(StoreError),
}

/// An error that a call on a file can return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum StoreError {
    /// The disk failed.
    Eio,
    /// The disk is full.
    Enospc,
    /// The process has too many open files.
    Emfile,
    /// The system has no room for another lock.
    Enolck,
}

/// One system call on a file of the store.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoreCall {
    /// Who made it.
    pub process: Process,
    /// What it does.
    pub call: Call,
    /// The file, as `store/…` or `home/…`. It is absolute for a secret that is written anywhere else, or a sync there.
    pub file: String,
    /// The old name in a rename or a link, or the source of a copy. A rename of a missing file has none.
    pub from: Option<String>,
    /// Its flags.
    pub manner: Manner,
    /// The file's permissions just before, if it existed.
    pub access: Option<Access>,
    /// How many bytes it writes.
    pub length: usize,
    /// The secrets that can be read in them.
    pub secrets: Vec<Secret>,
}

/// What a system call does, whichever of its forms was used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Call {
    /// Opens a file, and perhaps creates or empties it.
    Open,
    /// Reads a file, or lists a directory.
    Read,
    /// Asks whether a file exists, or for its size, time or inode.
    Stat,
    /// Takes a `flock` or `fcntl` lock, or tries to.
    Lock,
    /// Frees such a lock, also by closing the descriptor that holds it.
    Unlock,
    /// Writes to a file, or copies into it.
    Write,
    /// Changes a file's length.
    Truncate,
    /// `fsync` or `fdatasync`.
    Sync,
    /// Renames another file onto this one.
    Rename,
    /// Makes a hard link with this name.
    Link,
    /// Makes a symbolic link with this name.
    Symlink,
    /// Reads a symbolic link.
    Readlink,
    /// Makes a directory.
    Mkdir,
    /// Changes a file's mode.
    Chmod,
    /// Changes a file's times.
    Touch,
    /// Removes a file or a directory.
    Remove,
    /// Closes a descriptor that holds no lock.
    Close,
}

/// The flags of a call that matter to a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Manner {
    /// An open makes the file if there is none.
    pub creates: bool,
    /// An open empties the file.
    pub truncates: bool,
    /// An open fails if the file exists, or a lock is not shared.
    pub exclusive: bool,
    /// A write is on the disk when it returns.
    pub synced: bool,
    /// The start and the end of an `fcntl` lock.
    pub bytes: Option<(u64, u64)>,
}

/// Who may reach a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Access {
    /// Its permission bits.
    pub mode: u32,
    /// The permission bits of each directory above it, outermost first. The harness made the first, as 0755.
    pub folders: Vec<u32>,
}

/// A file of the store in which secrets can be read, or which is known to be the token file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StoreFile {
    /// Its path, as `store/…` or `home/…`.
    pub path: String,
    /// Who may reach it.
    pub access: Access,
    /// The secrets that can be read in it.
    pub secrets: Vec<Secret>,
    /// Whether it is the token file, which may hold its tokens in any encoding.
    pub is_token_file: bool,
    /// A digest of its contents.
    pub digest: u64,
}

impl StoreFile {
    /// Whether it holds an access or refresh token.
    pub fn holds_token(&self) -> bool {
        self.is_token_file || self.secrets.iter().any(is_token)
    }
}

impl Access {
    /// Whether one class of other users can enter every directory, and read the file.
    pub fn is_public(&self) -> bool {
        let open_to = |class: u32| self.mode & (class * 4) != 0 && self.folders.iter().all(|mode| mode & class != 0);
        open_to(0o010) || open_to(0o001)
    }
}

impl StoreCall {
    /// The most calls that one process may make between the starts of two operations, unless the plan obstructs it.
    pub const LIMIT: usize = 100_000;

    /// Whether it leaves the files other than it found them.
    pub fn changes(&self) -> bool {
        let exists = self.access.is_some();
        match self.call {
            Call::Open if exists => self.manner.truncates && !self.manner.exclusive,
            Call::Open => self.manner.creates,
            Call::Mkdir | Call::Link | Call::Symlink => !exists,
            Call::Remove | Call::Chmod | Call::Touch => exists,
            Call::Rename => self.from.is_some(),
            Call::Write | Call::Truncate => true,
            Call::Read | Call::Stat | Call::Readlink | Call::Lock | Call::Unlock | Call::Sync | Call::Close => false,
        }
    }

    /// Whether it only looks.
    pub fn observes(&self) -> bool {
        match self.call {
            Call::Open => !self.manner.creates && !self.manner.truncates,
            call => matches!(call, Call::Read | Call::Stat | Call::Readlink),
        }
    }

    /// Its file, under the new name and the old.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        [&self.file].into_iter().chain(&self.from).map(String::as_str)
    }

    /// Whether it is to this file, under either name.
    pub fn touches(&self, file: &str) -> bool {
        self.files().any(|own| own == file)
    }

    /// Whether it writes an access or refresh token that can be read as such.
    pub fn shows_token(&self) -> bool {
        self.secrets.iter().any(is_token)
    }

    /// The error that it would most likely meet. A client can do nothing about a close or an unlock that fails.
    pub fn likely_error(&self) -> Option<StoreError> {
        Some(match self.call {
            Call::Close | Call::Unlock => return None,
            Call::Lock => StoreError::Enolck,
            Call::Open if !self.changes() => StoreError::Emfile,
            Call::Open | Call::Write | Call::Mkdir | Call::Link | Call::Symlink => StoreError::Enospc,
            _ => StoreError::Eio,
        })
    }
}

impl StoreEvent {
    /// Its line in a timeline, unless it shows nothing.
    fn entry(&self, at: Moment) -> Option<Entry> {
        let (process, kind, text) = match self {
            Self::Armed(_) | Self::Disarmed => return None,
            Self::Made(call) => (call.process, EntryKind::Request, call.to_string()),
            Self::Resumed(call) => (call.process, EntryKind::Note, format!("goes on: {call}")),
            Self::Stopped(call, Interference::Hold) => {
                (call.process, EntryKind::Note, format!("is held before: {call}"))
            }
            Self::Stopped(call, Interference::Kill) => {
                (call.process, EntryKind::Note, format!("is to die before: {call}"))
            }
            Self::Stopped(call, Interference::Fail(error)) => {
                (call.process, EntryKind::Loss, format!("{call}: {error}"))
            }
            Self::Flooded(process) => {
                (*process, EntryKind::Note, format!("makes over {} store calls", StoreCall::LIMIT))
            }
        };
        let (from, to) = (Some(process.to_string()), (kind != EntryKind::Note).then(|| Entry::STORE.to_owned()));
        Some(Entry { seq: at.seq, millis: at.at.as_millis() as u64, kind, from, to, text, request: None })
    }
}

impl History {
    /// The lines of a timeline for its store calls. A look at a file that nobody changes, or that its process has seen
    /// since the last change or lock, says nothing.
    pub(super) fn store_entries(&self) -> Vec<Entry> {
        let calls = self.store_calls(Moment::default(), Moment::NEVER).map(|(_, call)| call);
        let changed: BTreeSet<_> =
            calls.filter(|it| it.changes() && it.call != Call::Mkdir).map(|it| &it.file).collect();
        let mut seen = BTreeSet::new();
        let events = self.store_events(Moment::default(), Moment::NEVER).filter(|(_, event)| match event {
            StoreEvent::Made(call) if call.observes() => {
                changed.contains(&call.file) && seen.insert((call.process.born, &call.file, call.call == Call::Read))
            }
            StoreEvent::Made(StoreCall { call: Call::Close, .. }) | StoreEvent::Armed(_) | StoreEvent::Disarmed => {
                false
            }
            _ => {
                seen.clear();
                true
            }
        });
        events.filter_map(|(at, event)| event.entry(at)).collect()
    }

    /// What happened at the gates on the store between two moments.
    pub fn store_events(
        &self,
        from: Moment,
        to: Moment,
    ) -> impl DoubleEndedIterator<Item = (Moment, &StoreEvent)> + Clone {
        self.events_between(from, to).iter().filter_map(|event| match &event.what {
            Happening::Store(what) => Some((event.at, &**what)),
            _ => None,
        })
    }

    /// The store calls that were made between two moments.
    pub fn store_calls(
        &self,
        from: Moment,
        to: Moment,
    ) -> impl DoubleEndedIterator<Item = (Moment, &StoreCall)> + Clone {
        self.store_events(from, to).filter_map(|(at, event)| match event {
            StoreEvent::Made(call) | StoreEvent::Resumed(call) => Some((at, call)),
            _ => None,
        })
    }

    /// The process that made more store calls than are watched, if one did.
    pub fn flooder(&self) -> Option<Process> {
        self.store_events(Moment::default(), Moment::NEVER).find_map(|(_, event)| match event {
            StoreEvent::Flooded(process) => Some(*process),
            _ => None,
        })
    }

    /// When the plan first made a store call fail for the sender of this request, while it may have been saving the reply.
    /// That is over once it has used the new token and been given its next task.
    pub fn store_error_after(&self, exchange: &Exchange) -> Option<Moment> {
        let mut errors = self.interferences().filter(|(_, _, how)| matches!(how, Interference::Fail(_)));
        let (at, call, _) = errors.find(|(at, call, _)| *at > exchange.arrived && exchange.by.may_be(call.process))?;
        let token = exchange.issued(SecretKind::Access);
        let mut own = self.between(exchange.arrived, at).iter().filter(|it| it.by == exchange.by);
        let used = own.find(|it| token.is_some() && it.request.secret(SecretKind::Access) == token);
        let mut tasks = self.operations.iter().filter(|it| it.process == call.process && it.started < at);
        (!used.is_some_and(|used| tasks.any(|task| task.started > used.arrived))).then_some(at)
    }

    /// The store calls that the plan stopped.
    pub fn interferences(&self) -> impl DoubleEndedIterator<Item = (Moment, &StoreCall, Interference)> {
        self.store_events(Moment::default(), Moment::NEVER).filter_map(|(at, event)| match event {
            StoreEvent::Stopped(call, how) => Some((at, call, *how)),
            _ => None,
        })
    }
}

fn is_token(secret: &Secret) -> bool {
    matches!(secret.kind, SecretKind::Access | SecretKind::Refresh)
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

impl fmt::Display for StoreCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |file: &str| format!("{:.80}", file.rsplit('/').next().unwrap_or(file));
        write!(f, "{} ", self.call)?;
        if let Some(from) = &self.from {
            write!(f, "{} to ", name(from))?;
        }
        f.write_str(&name(&self.file))?;
        let exists = self.access.is_some();
        f.write_str(match self.call {
            Call::Open if self.manner.exclusive && exists => ", which exists",
            Call::Mkdir | Call::Link | Call::Symlink if exists => ", which exists",
            Call::Open if self.changes() && exists => ", emptying it",
            Call::Open if self.changes() => ", creating it",
            Call::Open | Call::Stat | Call::Readlink | Call::Remove if !exists => ", which is missing",
            Call::Rename if self.from.is_none() => ", from a file that is missing",
            Call::Lock if !self.manner.exclusive => ", shared",
            _ => "",
        })?;
        self.secrets.iter().filter(|it| it.kind != SecretKind::ClientId).take(4).try_for_each(|it| write!(f, " {it}"))
    }
}
