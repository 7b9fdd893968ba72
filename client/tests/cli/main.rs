//! The `mcp-grant` binary on its own: configuration, the proxy, and servers that misbehave.
//!
//! What needs an authorization server is tested with the harness, in `harness/tests/client/`.

mod config;
mod descriptors;
mod limits;
mod network;
mod once;
mod proxy;
mod secrets;
mod sessions;
mod sloppy;
mod standing_in;
mod stateless;
mod stub;
mod user;
