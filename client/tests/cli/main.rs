//! The `mcp-grant` binary on its own: configuration, the proxy, and servers that misbehave.
//!
//! What needs an authorization server is tested with the harness, in `harness/tests/client/`.

mod config;
mod limits;
mod proxy;
mod stub;
mod user;
