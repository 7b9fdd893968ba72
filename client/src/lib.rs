//! An MCP OAuth client that is safe to run twice.
//!
//! Any number of processes can share one login. A refresh token is never presented concurrently, never again after
//! a known outcome, and never to an issuer other than the one that granted it.
//!
//! ```no_run
//! use mcp_grant::{Connection, Home};
//!
//! # async fn example() -> mcp_grant::Result<()> {
//! let server = Home::locate(None)?.server("linear")?;
//! let connection = Connection::new(server);
//! for tool in connection.list_tools().await? {
//!     println!("{}", tool["name"]);
//! }
//! connection.close().await;
//! mcp_grant::settle().await;
//! # Ok(())
//! # }
//! ```
//!
//! The example uses the login that `mcp-grant login linear --url URL` stored, and shares it with every other process
//! of this [`Home`]. [`settle`] waits for a refresh that is under way, whose new token an exit would lose.
//!
//! | To | Use |
//! |---|---|
//! | find, add, enable and list servers | [`Home`] |
//! | log in | [`Server::begin_login`] and [`Server::finish_login`], with [`Server::listen`] for a loopback redirect; [`Server::begin_device_login`]; [`Server::login_as_client`] |
//! | speak MCP | [`Connection`], or [`proxy()`] for a host on stdio |
//! | bring your own MCP transport | [`Server::send`], or [`Server::access_token`] |
//! | see how a server is doing | [`Server::status`] (offline), [`Server::check`], [`Server::diagnose`] |
//! | keep checking, with a web page | `Dashboard`, with the feature `dashboard` |
//!
//! Nothing here opens a browser or reads a terminal. When a person has to act, the error's kind is
//! [`ErrorKind::LoginNeeded`]. Warnings and traces go to [`tracing`], without secrets.
//!
//! The features `cli` (the command) and `dashboard` are on by default. A library user can leave them out.
//!
//! # With rmcp
//!
//! With the feature `rmcp`, `Server::rmcp_transport` gives a client on the official Rust SDK the same guarantees.
//! It takes the place of rmcp's `auth` feature.
//!
#![doc = concat!("```ignore\n", include_str!("../examples/rmcp.rs"), "```")]

mod clock;
mod config;
#[cfg(feature = "dashboard")]
mod dashboard;
mod doctor;
mod error;
mod file;
mod grant;
mod home;
mod mcp;
mod net;
mod oauth;
mod proxy;
mod redact;
mod revision;
mod secret;
mod store;
mod text;

pub use config::{Auth, AuthMethod, Flow, OAuthSettings, Protocol, SendResource, Settings, Verification};
#[cfg(feature = "dashboard")]
pub use dashboard::{Dashboard, DashboardOptions};
pub use doctor::{Diagnosis, Step, Verdict};
pub use error::{Error, ErrorKind, LoginReason, Result};
pub use grant::{DeviceLogin, Listener, Logout, PendingLogin, State, Status, settle};
pub use home::{Helper, Home, Server, WatchedServer, serve_as_helper};
pub use mcp::{Connection, Health};
pub use oauth::Stray;
pub use proxy::proxy;
pub use secret::Secret;
pub use text::printable;

/// Seeded, so that every run tries the same inputs.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
