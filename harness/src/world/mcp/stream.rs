//! Server-sent events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// What an event stream looks like. All of them are legal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Stream {
    /// One event, on one line.
    #[default]
    Plain,
    /// The event has no `event` field, which means `message`.
    Unnamed,
    /// No space follows a field's colon, and `data` comes before `event`.
    Compact,
    /// First a comment, an event with an id and no data, and a notification. The response spans several `data` lines.
    Noisy,
    /// As `noisy`, with CRLF line ends.
    NoisyCrlf,
}

/// A stream with no message still has a comment, so that its headers are flushed.
pub(in crate::world) fn event_stream(message: &Value, stream: Stream) -> String {
    if message.is_null() {
        return ": open\n\n".to_owned();
    }
    match stream {
        Stream::Plain => return format!("event: message\ndata: {message}\n\n"),
        Stream::Unnamed => return format!("data: {message}\n\n"),
        Stream::Compact => return format!("data:{message}\nevent:message\n\n"),
        Stream::Noisy | Stream::NoisyCrlf => {}
    }
    let notice =
        json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "info", "data": "working"}});
    let lines = format!("{message:#}").replace('\n', "\ndata:");
    let text = format!(": keep-alive\n\nid: 1\ndata:\n\ndata: {notice}\n\nid: 2\nevent: message\ndata: {lines}\n\n");
    if stream == Stream::NoisyCrlf { text.replace('\n', "\r\n") } else { text }
}
