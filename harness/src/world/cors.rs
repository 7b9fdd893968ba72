//! Lets a client that runs in a web page on this machine read the replies.

use url::Url;

use super::draft::{Draft, header_value};
use super::oauth::is_loopback;
use super::received::Received;

pub(super) fn is_local(origin: &str) -> bool {
    Url::parse(origin).is_ok_and(|url| is_loopback(&url))
}

pub(super) fn allow(request: &Received, draft: &mut Draft) {
    let Some(origin) = request.header("origin").filter(|origin| is_local(origin)) else { return };
    let headers = [
        ("access-control-allow-origin", origin),
        ("access-control-allow-methods", "GET, POST, DELETE"),
        ("access-control-allow-headers", request.header("access-control-request-headers").unwrap_or("*")),
        ("access-control-expose-headers", "www-authenticate, mcp-session-id"),
        ("vary", "origin"),
    ];
    for (name, value) in headers {
        draft.headers.insert(name, header_value(value));
    }
}
