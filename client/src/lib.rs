//! An MCP OAuth client that is safe to run twice.
