//! MCP over Streamable HTTP, in every revision from 2025-03-26 on. Messages are relayed as raw JSON.

mod breaker;
mod calls;
mod connection;
mod endpoint;
mod events;
mod handshake;
mod message;
mod mirror;
mod stateless;

pub use calls::Health;
pub(crate) use calls::{check, probe};
pub use connection::Connection;
pub(crate) use endpoint::Endpoint;
#[cfg(feature = "rmcp")]
pub(crate) use events::events;
pub(crate) use message::{LARGEST_MESSAGE, Message};

pub(crate) const SESSION_HEADER: &str = "mcp-session-id";
