//! Gets a token that is worth sending, and authorizes requests with it.

mod authorize;
mod backoff;
mod locate;
mod login;
mod refresh;
mod renew;
mod status;

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::time::Instant;

pub(crate) use authorize::Credential;
pub use login::{DeviceLogin, Listener, Logout, PendingLogin};
pub(crate) use renew::Attempt;
pub use renew::settle;
use renew::to_the_end;
pub use status::{State, Status};

use crate::Settings;
use crate::error::{Error, LoginReason, Result, error};
use crate::net::Http;
use crate::oauth::{Caller, Challenge, Client, Discovery, Metadata};
use crate::store::{Access, Store};

/// Holds one server's grant. Clones share their state.
#[derive(Clone)]
pub(crate) struct Authorizer(Arc<Shared>);

/// Gets the server's challenge to a stranger, unless it lets strangers in. That takes MCP, which is not spoken here.
pub(crate) type Probe = fn(Authorizer) -> BoxFuture<'static, Result<Option<Challenge>>>;

/// From a verb to the command line that applies it to this server.
pub(crate) type CommandLine = Box<dyn Fn(&str) -> String + Send + Sync>;

struct Shared {
    name: String,
    settings: Settings,
    store: Store,
    http: Http,
    command: CommandLine,
    probe: Probe,
    /// Lets one task at a time wait for the kernel's lock, since each such wait takes a thread.
    turn: tokio::sync::Mutex<()>,
    /// The token that this process obtained last, and when.
    latest: Mutex<Option<(Access, Instant)>>,
    /// Whether this process has tried to pin a grant that another program left unpinned.
    tried_pinning: AtomicBool,
}

impl Authorizer {
    pub(crate) fn new(name: &str, settings: Settings, store: Store, command: CommandLine, probe: Probe) -> Self {
        Self(Arc::new(Shared {
            store,
            http: Http::new(&settings),
            command,
            probe,
            name: name.to_owned(),
            settings,
            turn: tokio::sync::Mutex::default(),
            latest: Mutex::default(),
            tried_pinning: AtomicBool::default(),
        }))
    }

    /// Its key in `mcp_servers`.
    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    /// Its settings, as they were when it was loaded.
    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn command(&self, verb: &str) -> String {
        (self.0.command)(verb)
    }

    async fn probe(&self) -> Result<Option<Challenge>> {
        (self.0.probe)(self.clone()).await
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
