//! MCP over Streamable HTTP, in every revision from 2025-03-26 on. Messages are relayed as raw JSON.

mod calls;
mod connection;
mod events;
mod handshake;
mod message;
mod mirror;
#[cfg(feature = "rmcp")]
mod rmcp;
mod stateless;

pub use calls::Health;
pub use connection::Connection;
pub(crate) use handshake::{REVISIONS, first_revision};
pub(crate) use message::{LARGEST_MESSAGE, Message};

pub(crate) const VERSION_HEADER: &str = "mcp-protocol-version";
const SESSION_HEADER: &str = "mcp-session-id";
