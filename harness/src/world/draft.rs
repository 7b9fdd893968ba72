//! A reply that patches can still alter, and its final form on the wire and in the history.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::mcp::{Stream, event_stream};
use super::received::{FORM, Received};
use super::secrets::Secrets;
use super::{Answer, Compression};
use crate::history::{Endpoint, Refusal, Reply, Secret};

pub(super) struct Draft {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The members of the body, or the parameters of a callback.
    pub members: Value,
    pub shape: Shape,
    pub compression: Option<Compression>,
    pub delay: Duration,
    pub keep_open: bool,
    /// The secrets that it carried before any patch, once one has touched it.
    pub unpatched: Option<Vec<Secret>>,
    /// What the world did. The rest is filled in at the end.
    pub reply: Reply,
}

/// How the members go on the wire.
pub(super) enum Shape {
    Json,
    Form,
    Events(Stream),
    /// As the query of a redirect to this URI. `escape_all` percent-encodes even what needs no encoding.
    Callback {
        uri: String,
        escape_all: bool,
    },
    /// Not at all: this is the body.
    Text(String),
}

/// An OAuth error (RFC 6749 §5.2).
#[derive(Debug)]
pub(super) struct Refused {
    pub refusal: Refusal,
    pub status: u16,
    pub error: &'static str,
    pub description: String,
}

impl Refused {
    pub fn new(refusal: Refusal, error: &'static str, description: impl Into<String>) -> Self {
        Self { refusal, status: 400, error, description: description.into() }
    }

    pub fn malformed(description: impl Into<String>) -> Self {
        Self::new(Refusal::Malformed, "invalid_request", description)
    }

    pub fn invalid_grant(refusal: Refusal, description: impl Into<String>) -> Self {
        Self::new(refusal, "invalid_grant", description)
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }
}

impl From<Refused> for Draft {
    fn from(Refused { refusal, status, error, description }: Refused) -> Self {
        // RFC 6749 §5.2 allows only printable ASCII, without quote and backslash, and this may quote a client.
        let allowed = |c: char| matches!(c, ' '..='~') && !matches!(c, '"' | '\\');
        let description = description.replace(|c| !allowed(c), "?");
        Self::json(status, json!({"error": error, "error_description": description})).refusing(refusal, description)
    }
}

impl Draft {
    pub fn json(status: u16, members: Value) -> Self {
        Self {
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            headers: HeaderMap::new(),
            members,
            shape: Shape::Json,
            compression: None,
            delay: Duration::ZERO,
            keep_open: false,
            unpatched: None,
            reply: Reply::default(),
        }
    }

    pub fn empty(status: u16) -> Self {
        Self { shape: Shape::Text(String::new()), ..Self::json(status, Value::Null) }
    }

    pub fn html(status: u16, page: String) -> Self {
        Self { shape: Shape::Text(page), ..Self::empty(status) }.header("content-type", "text/html; charset=utf-8")
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, header_value(value));
        self
    }

    pub fn refusing(mut self, refusal: Refusal, reason: String) -> Self {
        (self.reply.refusal, self.reply.reason) = (Some(refusal), Some(reason));
        self
    }

    /// Whether its body holds a JSON-RPC result. A patch's own text may frame one in any way.
    pub fn has_result(&self) -> bool {
        self.members.get("result").is_some() || matches!(&self.shape, Shape::Text(text) if text.contains("\"result\""))
    }

    pub fn finish(self, request: &Received, secrets: &Secrets) -> Answer {
        let Self { status, mut headers, mut members, shape, compression, delay, keep_open, unpatched, mut reply } =
            self;
        let mut carried = Vec::new();
        let (media_type, body) = match shape {
            Shape::Json => (Some("application/json"), serde_json::to_string(&members).unwrap_or_default()),
            Shape::Form => (Some(FORM), encode_form(&members, false)),
            Shape::Events(stream) => (Some("text/event-stream"), event_stream(&members, stream)),
            Shape::Callback { uri, escape_all } => {
                let joint = if uri.contains('?') { '&' } else { '?' };
                let location = format!("{uri}{joint}{}", encode_form(&members, escape_all));
                headers.entry("location").or_insert_with(|| header_value(&location));
                (None, String::new())
            }
            Shape::Text(text) => {
                members = serde_json::from_str(&text).unwrap_or_default();
                secrets.redact(&text, &mut carried);
                ((!text.is_empty()).then_some("text/plain"), text)
            }
        };
        if let Some(media_type) = media_type {
            headers.entry("content-type").or_insert(HeaderValue::from_static(media_type));
        }
        let mut body = body.into_bytes();
        if let Some((name, packed)) = compression.filter(|_| !body.is_empty()).map(|it| it.apply(&body)) {
            headers.insert("content-encoding", HeaderValue::from_static(name));
            body = packed;
        }
        headers.entry("cache-control").or_insert(HeaderValue::from_static("no-store"));

        secrets.redact_json(&mut members, &mut carried);
        use Endpoint::*;
        let issues = matches!(request.route.endpoint, Register | Authorize | Consent | Token | Refresh | Device);
        if issues && reply.refusal.is_none() {
            // A secret that a patch merely echoes was not issued.
            carried.retain(|secret| unpatched.as_ref().is_none_or(|before| before.contains(secret)));
            carried.dedup();
            reply.issued = carried;
        }
        reply.status = status.as_u16();
        reply.headers = secrets.redact_headers(&headers, &mut Vec::new());
        reply.json = members;
        reply.size = body.len();
        reply.patched = unpatched.is_some();
        reply.reason = reply.reason.map(|reason| secrets.redact(&reason, &mut Vec::new()));

        let mut response = http::Response::new(Bytes::from(body));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Answer { response, delay, keep_open, reply }
    }
}

/// Control characters, which could end the header, become spaces.
pub(super) fn header_value(text: &str) -> HeaderValue {
    HeaderValue::from_bytes(text.replace(char::is_control, " ").as_bytes()).unwrap_or(HeaderValue::from_static(""))
}

/// A member's value as it appears in a form or a placeholder.
pub(super) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// An array repeats its name.
fn encode_form(members: &Value, escape_all: bool) -> String {
    let encode = |text: &str| match escape_all {
        true => text.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>(),
        false => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
    };
    let mut pairs = Vec::new();
    for (name, value) in members.as_object().into_iter().flatten() {
        let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        pairs.extend(values.iter().map(|value| format!("{name}={}", encode(&plain(value)))));
    }
    pairs.join("&")
}
