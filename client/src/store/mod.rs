//! Where one server's grant is kept, for all the processes that share it.
//!
//! Anyone may look at the access token. Only a [`Lease`] changes the record or reaches its refresh token.

mod files;
mod lease;
mod pin;
mod record;

use async_trait::async_trait;
use serde_json::Value;
use tokio::time::Instant;

pub(crate) use files::Files;
pub(crate) use lease::Lease;
pub(crate) use pin::{Binding, Owner, Pin};
pub(crate) use record::{Access, Backoff, Grant, Login, LoginNotes, Record, Refusal};

use crate::error::Result;

/// A backend. `Server::status` and `Server::detach_login` are not async and block on the methods that take no
/// deadline, so those must not depend on the caller's runtime.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// All that a request needs. It takes no lock, and runs for every request.
    async fn look(&self) -> Result<Look>;

    /// The whole record, without the lock, so it may be a moment out of date.
    async fn read(&self) -> Result<Record>;

    /// Waits for the exclusive right to change the record.
    async fn lock(&self, deadline: Instant) -> Result<Box<dyn Lock>>;

    /// Waits until the lock is free, without taking it. All who wait like this wake together. With a deadline
    /// that has passed, it only checks.
    async fn await_release(&self, deadline: Instant) -> Result<()>;

    async fn notes(&self) -> Result<LoginNotes>;

    async fn save_notes(&self, notes: &LoginNotes) -> Result<()>;

    /// The login that one process began for another to finish.
    async fn pending(&self) -> Result<Option<Value>>;

    async fn save_pending(&self, pending: &Value) -> Result<()>;

    /// Says whether this caller was the one who removed it.
    async fn remove_pending(&self) -> Result<bool>;
}

/// A backend's lock, held until this is dropped. It can be lost, and another program may ignore it.
#[async_trait]
pub(crate) trait Lock: Send + Sync {
    async fn load(&mut self) -> Result<(Record, Version)>;

    /// Whether the lock still excludes others, and this version is still the stored one.
    async fn guards(&self, version: &Version) -> Result<bool>;

    /// Makes as sure as it can that the next commit will work, before a token is spent.
    async fn reserve(&mut self) -> Result<()>;

    /// Durably replaces this version and returns the new one, or nothing if another is stored by now. A crash or an
    /// error leaves the old grant or the new one, and after an error the commit may be repeated.
    async fn commit(&mut self, replaces: &Version, record: &Record) -> Result<Option<Version>>;

    /// Removes all that is kept of the server.
    async fn erase(&mut self) -> Result<()>;
}

/// Names one state of the stored tokens.
#[derive(Clone, PartialEq)]
pub(crate) struct Version(Option<String>);

/// What can be seen without the lock.
pub(crate) enum Look {
    LoggedOut,
    /// A writer is at work, or died at it. Taking the lock settles that.
    Unsettled,
    LoggedIn {
        access: Access,
        /// The server that the token is for, unless another program obtained it.
        url: Option<String>,
    },
}
