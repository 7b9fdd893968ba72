//! Different ways to keep the refresh promise. The harness must find no fault with the fence or the pin of any.

use std::sync::OnceLock;

use clap::ValueEnum;
use serde_json::{Value, json};

/// One correct design. Each differs from `Blocking` only as it says.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Design {
    /// Waits in `flock`, reads the store for each call, and refreshes by the clock and on a 401.
    #[default]
    Blocking,
    /// Tries `flock` every 20 ms, so the kernel never lists it as waiting.
    Polling,
    /// Takes a mutex within the process and an `fcntl` record lock across processes.
    Fcntl,
    /// Uses no kernel lock: takes numbered turns in files that name their owner, and passes over a dead owner.
    PidFile,
    /// Creates its lock with `O_EXCL`, and takes a dead owner's over under a brief `flock`, so that only one can.
    ExclusiveFile,
    /// Also locks a file of each process's own, which keeps nobody out.
    OwnLockToo,
    /// Rewrites the token file in place, under a journal.
    Journal,
    /// Keeps the grant in SQLite.
    Sqlite,
    /// Keeps the grant in base64, so that no token can be seen in the file.
    Encoded,
    /// Refreshes when half of a token's lifetime has passed.
    Eager,
    /// Ignores the clock and refreshes only on a 401.
    Lazy,
    /// Keeps the grant in memory, and reads the store again only under the lock.
    Cached,
    /// Does not adopt a peer's access token at first, but refreshes in its turn with the peer's refresh token.
    InTurn,
    /// Sleeps for 150 ms before it asks for the lock.
    Sleepy,
    /// Fails the call after 300 ms without the lock.
    Impatient,
    /// Fails every renewal at once for a second after one has failed.
    BacksOff,
    /// Serves one call and exits, as a command does.
    OneCall,
    /// Refreshes at the stored endpoint, and asks the pinned issuer for another only when that one is gone.
    StoredEndpoint,
}

impl Design {
    /// Makes this the design of the process.
    pub fn choose(self) {
        CHOSEN.get_or_init(|| self);
    }

    /// Whether this is the design of the process.
    pub fn on(self) -> bool {
        CHOSEN.get() == Some(&self)
    }
}

/// Every design, for `--list`.
pub fn list() -> Vec<Value> {
    let values = Design::value_variants().iter().filter_map(Design::to_possible_value);
    values.map(|value| json!({"name": value.get_name(), "does": value.get_help().map(ToString::to_string)})).collect()
}

static CHOSEN: OnceLock<Design> = OnceLock::new();
