//! A fake OAuth and MCP server that races real client processes and judges what they did.

pub mod document;
pub mod history;
pub mod preset;
pub mod world;
