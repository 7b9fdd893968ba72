//! The revisions of MCP that this client speaks.

/// Revisions are dates, so they sort as text.
pub(crate) fn is_stateless(revision: &str) -> bool {
    revision > NEWEST_WITH_HANDSHAKE
}

/// Newest first.
pub(crate) const REVISIONS: [&str; 4] = ["2026-07-28", NEWEST_WITH_HANDSHAKE, "2025-06-18", "2025-03-26"];
pub(crate) const NEWEST_WITH_HANDSHAKE: &str = "2025-11-25";
pub(crate) const VERSION_HEADER: &str = "mcp-protocol-version";
