//! MCP over Streamable HTTP, in every revision from 2025-03-26 on. Messages are relayed as raw JSON.

mod breaker;
mod bridge;
mod calls;
mod connection;
mod endpoint;
mod events;
mod handshake;
mod interests;
mod message;
mod mirror;
mod pages;
mod post;
mod repeat;
mod session;
mod sse;
mod stateless;
mod turn;

pub use calls::Health;
pub(crate) use calls::{check, probe};
pub use connection::Connection;
pub(crate) use endpoint::{Endpoint, Request};
pub(crate) use interests::Interests;
pub(crate) use message::{INTERNAL_ERROR, LARGEST_MESSAGE, METHOD_NOT_FOUND, Message};
pub(crate) use repeat::RefusalKind;
pub(crate) use sse::events;
pub(crate) use turn::Turn;

pub(crate) const SESSION_HEADER: &str = "mcp-session-id";
