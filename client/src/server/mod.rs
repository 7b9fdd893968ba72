//! One configured server, and the authenticated requests to it.

mod backoff;
mod breaker;
mod locate;
mod refresh;
mod renew;
mod send;
mod status;

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use breaker::Breaker;
pub use renew::settle;
pub(crate) use renew::{Attempt, to_the_end};
pub(crate) use send::Credential;
pub use status::{State, Status};

use crate::error::{Error, LoginReason, Result, error};
use crate::net::Http;
use crate::oauth::{Caller, Client, Discovery, Metadata};
use crate::store::{Access, Store};
use crate::{Home, Settings};

/// A remote MCP server with its stored login. Clones share their connections.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    home: Home,
    name: String,
    settings: Settings,
    store: Store,
    http: Http,
    breaker: Breaker,
    /// Lets one task at a time wait for the kernel's lock, since each such wait takes a thread.
    turn: tokio::sync::Mutex<()>,
    /// The token that this process obtained last, and when.
    latest: Mutex<Option<(Access, Instant)>>,
    /// Whether this process has tried to pin a grant that another program left unpinned.
    tried_pinning: AtomicBool,
}

impl Server {
    pub(crate) fn new(home: Home, name: &str, settings: Settings) -> Self {
        Self(Arc::new(Shared {
            store: home.store(name),
            http: Http::new(&settings),
            home,
            name: name.to_owned(),
            settings,
            breaker: Breaker::default(),
            turn: tokio::sync::Mutex::default(),
            latest: Mutex::default(),
            tried_pinning: AtomicBool::default(),
        }))
    }

    /// Its key in `mcp_servers`.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its settings, as they were when it was loaded.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// The home that it belongs to.
    pub fn home(&self) -> &Home {
        &self.0.home
    }

    /// The command line `mcp-grant VERB NAME`, with the flags that select this home and profile.
    pub fn command(&self, verb: &str) -> String {
        self.home().command(verb, self.name())
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }

    pub(crate) fn http(&self) -> &Http {
        &self.0.http
    }

    pub(crate) fn discovery(&self) -> Discovery<'_> {
        Discovery { http: self.http(), settings: self.settings() }
    }

    pub(crate) fn caller<'a>(&'a self, metadata: &'a Metadata, client: &'a Client) -> Caller<'a> {
        Caller { http: self.http(), settings: &self.settings().oauth, metadata, client }
    }

    pub(crate) fn require_enabled(&self) -> Result<()> {
        match self.settings().enabled {
            true => Ok(()),
            false => Err(error!(Disabled, "{} is disabled. To use it, run: {}", self.name(), self.command("enable"))),
        }
    }

    pub(crate) fn login_needed(&self, reason: LoginReason, why: impl fmt::Display) -> Error {
        Error::login_needed(reason, self.name(), &why.to_string(), &self.command("login"))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.name()).finish_non_exhaustive()
    }
}
