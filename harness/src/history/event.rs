//! What happened off the wire.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Moment, Process, Secret, StoreEvent, StoreFile};
use crate::world::{Migration, Revocation};

/// Something that the harness did or saw.
#[derive(Clone, Debug, Serialize)]
pub struct Event {
    /// When.
    pub at: Moment,
    /// What.
    pub what: Happening,
}

/// What an [`Event`] is.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Happening {
    /// Every access token issued so far was ended.
    Expired(Expiry),
    /// The server revoked something of its own accord.
    Revoked(Revocation),
    /// It revoked the grants for the MCP server with this index.
    RevokedAt(usize),
    /// The MCP server changed what it says about its issuers.
    Migrated(Migration),
    /// The world's behaviours changed.
    Configured,
    /// A client connected to this host, whose certificate is not valid.
    FlawedCertificate(String),
    /// A client gave up on a TLS handshake.
    HandshakeFailed {
        /// The host that it wanted.
        host: String,
        /// What the server saw.
        cause: String,
    },
    /// The harness interfered with the store.
    Tampered(Tamper),
    /// The process was killed.
    Killed(Process),
    /// The process's input was closed, and it was given time to exit.
    Stopped(Process),
    /// The started process was sent a signal that asks it to end.
    Signalled(Process),
    /// The process died of a signal that the plan had not sent, as described, while it had nothing to do.
    Died(Process, String),
    /// The process was suspended.
    Paused(Process),
    /// The process was let go on.
    Resumed(Process),
    /// The caller of the process's call gave up.
    Cancelled(Process),
    /// The process has work to do, has no request in flight, and is blocked or idle.
    Waiting(Process),
    /// The process offered a URL to its user.
    Offered {
        /// Who.
        process: Process,
        /// The URL.
        url: String,
        /// Whether it launched a browser, rather than printing the URL.
        launched: bool,
    },
    /// The browser took a redirect to the client.
    CalledBack {
        /// The process that is logging in.
        process: Process,
        /// The redirect.
        url: String,
    },
    /// The harness looked through the store for files that hold secrets.
    Inspected(Vec<StoreFile>),
    /// A process met the gates on the store.
    Store(Box<StoreEvent>),
    /// The client was configured with this before it started.
    Given(Provision),
    /// The harness looked at a process and its children, as any local user could.
    Surveyed {
        /// Which.
        process: Process,
        /// Where they listen for TCP connections.
        listening: Vec<SocketAddr>,
        /// The secrets in their arguments.
        arguments: Vec<Secret>,
    },
    /// Every process was told to exit, and has.
    Quit,
}

/// Something that a user may configure a client with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provision {
    /// The credentials of the world's pre-registered client.
    Client,
    /// The URL of a client ID metadata document.
    Document,
    /// A header for the MCP server.
    Header,
}

impl Provision {
    /// The document's URL. It is never fetched, and its name can belong to no real host.
    pub const DOCUMENT_URL: &str = "https://client.grantlab.test/oauth/client.json";
    /// The header's name.
    pub const HEADER_NAME: &str = "x-grantlab-marker";
    /// The header's value.
    pub const HEADER_VALUE: &str = "for-the-mcp-server-only";

    /// What a case that `needs` this feature provides.
    pub fn for_feature(feature: &str) -> Option<Self> {
        match feature {
            "pre-registered" => Some(Self::Client),
            "cimd" => Some(Self::Document),
            "headers" => Some(Self::Header),
            _ => None,
        }
    }
}

/// How access tokens end. Clients run different code for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Expiry {
    /// The server stops accepting tokens that still look fresh.
    AtServer,
    /// Their `expires_in` runs out, and the server stops accepting them too.
    ByClock,
}

/// A way to interfere with a client's store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Tamper {
    /// Restart every process, unable to add a byte to any file.
    FillDisk,
    /// Restart every process, able to write again.
    FreeDisk,
    /// Cut the token file short.
    Corrupt,
    /// Delete the token file.
    Delete,
    /// Take the issuer out of the token file, as an older client would have written it.
    StripIssuer,
    /// Hold the lock file, as a peer would.
    TakeLock,
    /// Put a new lock file in place of the one that is held, and hold that instead.
    ReplaceLock,
    /// Let go of the lock file.
    FreeLock,
    /// Restart every process with its one server's URL changed to the stranger's.
    Repoint,
}
