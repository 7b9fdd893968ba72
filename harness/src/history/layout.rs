//! What a client's store calls show of how it keeps its tokens, whatever their encoding.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use wildmatch::WildMatch;

use super::{Call, Endpoint, Exchange, History, Moment, Process, SecretKind, StoreCall};

/// No token takes fewer bytes than this, however it is packed.
const SHORTEST_TOKEN: usize = 32;

/// How a client keeps its tokens. Files are named as in a [`StoreCall`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoreLayout {
    /// The file that holds the refresh token, or else the access token.
    pub token_file: Option<String>,
    /// What it holds while a refresh is in flight.
    pub lock: Option<Lock>,
    /// How new tokens get into the token file.
    pub save: Option<Save>,
}

/// A lock on the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    /// Its file.
    pub file: String,
    /// The call that takes it: [`Call::Lock`] for the kernel's lock, or else the one that creates the file.
    pub taken_by: Call,
}

/// How a save is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Save {
    /// Another file is written, and takes the token file's name.
    Replace,
    /// Another file, which a reader looks for, is written before the token file or in its stead.
    Journal,
    /// The token file is written under its own name, perhaps as a copy of another.
    InPlace,
}

/// A write of the tokens that a reply had just brought.
#[derive(Clone, Copy)]
pub struct TokenWrite<'a> {
    /// When.
    pub at: Moment,
    /// The write.
    pub call: &'a StoreCall,
    /// The name that its file was given in the end.
    pub destination: &'a str,
}

impl StoreLayout {
    /// What one history shows. That takes a login, and then refreshes by two other processes.
    pub fn of(history: &History) -> Self {
        let token_file = token_file(history);
        let lock = token_file.as_deref().and_then(|token_file| lock(history, token_file));
        let mut layout = Self { token_file, lock, save: None };
        layout.save = grants(history).rev().find_map(|grant| layout.save_after(history, grant));
        layout
    }

    fn save_after(&self, history: &History, grant: &Exchange) -> Option<Save> {
        let (token_file, writes) = (self.token_file.as_deref()?, self.token_writes(history, grant));
        let own = writes.iter().rfind(|write| write.destination == token_file);
        let before = calls_of(history, grant.by.process(), Moment::default(), grant.arrived);
        let is_looked_for = |file: &str| before.clone().any(|(_, call)| call.observes() && call.file == file);
        let is_beside = |write: &&TokenWrite| {
            is_journal(write.destination, token_file) || write.destination != token_file && write.call.shows_token()
        };
        let has_journal = writes_after(history, grant).iter().filter(is_beside).any(|it| is_looked_for(it.destination));
        match own {
            Some(write) if write.call.file != token_file => Some(Save::Replace),
            _ if has_journal && !writes.is_empty() => Some(Save::Journal),
            own => own.map(|_| Save::InPlace),
        }
    }

    /// The writes that save the tokens of this reply: to the token file, to a file that becomes it, or to its journal.
    pub fn token_writes<'a>(&self, history: &'a History, grant: &Exchange) -> Vec<TokenWrite<'a>> {
        let mut writes = writes_after(history, grant);
        let new = grant.issued(SecretKind::Refresh).or(grant.issued(SecretKind::Access));
        let shows = |write: &TokenWrite| new.is_some_and(|new| write.call.secrets.contains(&new));
        let is_plain = writes.iter().any(shows);
        let is_kept = |write: &TokenWrite| {
            let is_lock = self.lock.as_ref().is_some_and(|lock| lock.file == write.destination);
            let is_it = |file: &String| {
                write.destination == file
                    || !is_lock && write.call.length >= SHORTEST_TOKEN && is_journal(write.destination, file)
            };
            self.token_file.as_ref().is_some_and(is_it)
        };
        writes.retain(|write| if is_plain { shows(write) } else { is_kept(write) });
        writes
    }
}

impl Lock {
    /// Whether this call lets go of it.
    pub fn is_freed_by(&self, call: &StoreCall) -> bool {
        match (self.taken_by, call.call) {
            (Call::Lock, Call::Unlock) => call.file == self.file,
            (Call::Lock, _) => false,
            // A directory can be renamed onto an empty one.
            (Call::Rename, Call::Remove) => Path::new(&call.file).starts_with(&self.file),
            (_, Call::Remove | Call::Truncate) => call.file == self.file,
            (_, Call::Rename) => call.from.as_ref() == Some(&self.file),
            _ => false,
        }
    }
}

/// A lock that is a directory includes what is in it, such as a file that names its owner.
pub fn is_within(lock: &WildMatch, file: &str) -> bool {
    file.match_indices('/').any(|(end, _)| end > 0 && lock.matches(&file[..end])) || lock.matches(file)
}

/// The exchanges in which a known process was given tokens.
pub fn grants(history: &History) -> impl DoubleEndedIterator<Item = &Exchange> {
    let is_grant = |it: &&Exchange| it.delivered().is_some() && it.issued(SecretKind::Access).is_some();
    history.exchanges.iter().filter(is_grant).filter(|it| it.by.process().is_some())
}

/// The calls of a reply's receiver, until anyone is given other tokens.
pub fn calls_after<'a>(
    history: &'a History,
    grant: &Exchange,
) -> impl Iterator<Item = (Moment, &'a StoreCall)> + use<'a> {
    // The reply may be read before its delivery is recorded, but not before its commit.
    let from = grant.committed.as_ref().map_or(Moment::NEVER, |(at, _)| *at);
    let to = grants(history).map(|next| next.arrived).find(|next| *next > from).unwrap_or(Moment::NEVER);
    calls_of(history, grant.by.process(), from, to)
}

fn calls_of(
    history: &History,
    process: Option<Process>,
    from: Moment,
    to: Moment,
) -> impl DoubleEndedIterator<Item = (Moment, &StoreCall)> + Clone {
    history.store_calls(from, to).filter(move |(_, call)| Some(call.process) == process)
}

fn writes_after<'a>(history: &'a History, grant: &Exchange) -> Vec<TokenWrite<'a>> {
    let mut writes: Vec<TokenWrite> = Vec::new();
    for (at, call) in calls_after(history, grant) {
        match (call.call, &call.from) {
            (Call::Write, _) => writes.push(TokenWrite { at, call, destination: &call.file }),
            (Call::Rename | Call::Link, Some(from)) => {
                writes.iter_mut().filter(|it| it.destination == from).for_each(|it| it.destination = &call.file);
            }
            _ => {}
        }
    }
    writes
}

/// A database names its journal after itself. SQLite's `-shm` is only an index.
fn is_journal(name: &str, token_file: &str) -> bool {
    name.strip_prefix(token_file).is_some_and(|rest| !rest.is_empty() && rest != "-shm")
}

/// Of the files that are written after a token reply and read by another process, the one in which the tokens show.
/// If they show in none, the one that most replies lead to, and that takes the most bytes.
fn token_file(history: &History) -> Option<String> {
    #[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
    struct Evidence {
        refresh_token: bool,
        access_token: bool,
        replies: BTreeSet<Moment>,
        bytes: usize,
    }

    let all = || history.store_calls(Moment::default(), Moment::NEVER).map(|(_, call)| call);
    let reads: BTreeSet<_> = all().filter(|it| it.call == Call::Read).map(|it| (&*it.file, it.process.born)).collect();
    let opened: BTreeSet<_> =
        all().filter(|it| it.call == Call::Open && it.access.is_some()).map(|it| &*it.file).collect();
    let mut candidates = BTreeMap::<&str, Evidence>::new();
    for grant in grants(history) {
        for TokenWrite { call, destination, .. } in writes_after(history, grant) {
            // A write-ahead log stands for its database.
            let file = destination.strip_suffix("-wal").filter(|it| opened.contains(it)).unwrap_or(destination);
            let shows = |kind| grant.issued(kind).is_some_and(|token| call.secrets.contains(&token));
            let mut readers = reads.range((file, 0)..=(file, u64::MAX));
            if readers.any(|(_, born)| *born != call.process.born) || call.shows_token() && opened.contains(file) {
                let evidence = candidates.entry(file).or_default();
                evidence.refresh_token |= shows(SecretKind::Refresh);
                evidence.access_token |= shows(SecretKind::Access);
                evidence.replies.insert(grant.arrived);
                evidence.bytes += call.length;
            }
        }
    }
    let removed =
        |file: &str| all().rfind(|it| it.touches(file) && it.changes()).is_some_and(|it| it.call == Call::Remove);
    let rank = |(file, it): &(&str, Evidence)| {
        // Of a file and its backup, the file has the shorter name.
        (!removed(file), it.refresh_token, it.access_token, it.replies.len(), it.bytes / 64, usize::MAX - file.len())
    };
    let holds_token = |(_, it): &(&str, Evidence)| it.bytes >= SHORTEST_TOKEN * it.replies.len();
    candidates.into_iter().filter(holds_token).max_by_key(rank).map(|(file, _)| file.to_owned())
}

/// The lock that keeps refreshers apart. A client may hold others: on a file of each process's own, or for all its life.
fn lock(history: &History, token_file: &str) -> Option<Lock> {
    let refreshes = history.requests_to(Endpoint::Refresh).filter(|refresh| refresh.delivered().is_some());
    let held: Vec<_> = refreshes.map(|refresh| (refresh, locks_around(history, refresh, token_file))).collect();
    held.iter().find_map(|(refresh, locks)| {
        let peers = || held.iter().filter(|(other, _)| other.by != refresh.by);
        let is_own = |lock: &Lock| peers().count() > 0 && peers().all(|(_, theirs)| !theirs.contains(lock));
        let is_freed = |lock: &Lock| calls_after(history, refresh).any(|(_, call)| lock.is_freed_by(call));
        // A lock that is a file may be a new one for each turn.
        let common = locks.iter().filter(|lock| lock.taken_by != Call::Lock || !is_own(lock));
        common.min_by_key(|lock| (is_own(lock), !is_freed(lock), lock.taken_by != Call::Lock)).cloned()
    })
}

/// The locks that a refresher took before it sent its request, and still held when the reply came.
fn locks_around(history: &History, refresh: &Exchange, token_file: &str) -> Vec<Lock> {
    let process = refresh.by.process();
    let began = history.operations.iter().rfind(|it| Some(it.process) == process && it.started < refresh.arrived);
    let before = calls_of(history, process, began.map_or(refresh.arrived, |it| it.started), refresh.arrived);
    let written: Vec<_> = writes_after(history, refresh);
    let held = before.filter_map(|(at, taken)| {
        let lock = Lock { file: taken.file.clone(), taken_by: taken.call };
        // A database shares a lock that it has had alone for a moment, and keeps it while it is open.
        let shares = |call: &StoreCall| call.call == Call::Lock && !call.manner.exclusive && call.file == taken.file;
        let frees = |call: &StoreCall| {
            (lock.is_freed_by(call) || taken.call == Call::Lock && shares(call))
                && overlap(call.manner.bytes, taken.manner.bytes)
        };
        let is_lock = match taken.call {
            Call::Lock => taken.manner.exclusive,
            // A file that is made ready for the new tokens is no lock.
            Call::Open | Call::Mkdir | Call::Link | Call::Symlink | Call::Rename => {
                let is_filled = written.iter().any(|write| write.call.file == taken.file);
                let is_freed = calls_after(history, refresh).any(|(_, call)| frees(call));
                taken.changes() && is_freed && !is_filled && taken.file != token_file
            }
            _ => false,
        };
        let kept = || !calls_of(history, process, at, refresh.arrived).any(|(_, call)| frees(call));
        (is_lock && kept()).then_some(lock)
    });
    held.collect()
}

fn overlap(one: Option<(u64, u64)>, other: Option<(u64, u64)>) -> bool {
    one.zip(other).is_none_or(|(one, other)| one.0 < other.1 && other.0 < one.1)
}

impl fmt::Display for StoreLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(token_file) = &self.token_file else {
            return f.write_str("No file of the store or the home was seen to hold the tokens.");
        };
        write!(f, "The tokens are in {token_file}")?;
        f.write_str(match self.save {
            Some(Save::Replace) => ", which a save replaces with a new file. ",
            Some(Save::Journal) => ", which a save rewrites with a journal. ",
            Some(Save::InPlace) => ", which a save rewrites in place. ",
            None => ". ",
        })?;
        match &self.lock {
            Some(Lock { file, taken_by: Call::Lock }) => write!(f, "A refresh holds the kernel's lock on {file}."),
            Some(Lock { file, taken_by }) => {
                write!(f, "A refresh holds a lock that it makes with `{taken_by}`: {file}.")
            }
            None => f.write_str("A refresh holds no lock that shows in the store."),
        }
    }
}
