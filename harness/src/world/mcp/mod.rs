//! The MCP server, over Streamable HTTP.

mod guard;
mod resumption;
mod session;
mod stateless;
mod stream;
mod tools;

use http::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use guard::Challenge;
pub use session::Sessions;
pub use stream::Stream;
pub(super) use stream::event_stream;

use super::draft::{Draft, Shape};
use super::layout::UrlPath;
use super::ledger::Instant;
use super::secrets::Claims;
use super::{Audience, Received, World};
use crate::history::Refusal;

/// The MCP server.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct McpConfig {
    /// The path of its URL, which may be empty or have a query.
    pub path: UrlPath,
    /// The newest revision that it speaks. This does not move the metadata.
    pub revision: Revision,
    /// The oldest revision that it speaks. If left out, a 2026-07-28 server speaks only that, and any other all before it.
    pub oldest_revision: Option<Revision>,
    /// How it answers a request.
    pub answer: AnswerFormat,
    /// What an event stream looks like.
    pub stream: Stream,
    /// Whether a GET opens an event stream. If not, it gets 405.
    pub get_stream: bool,
    /// How it keeps sessions, before 2026-07-28.
    pub sessions: Sessions,
    /// What a 401 says.
    pub challenge: Challenge,
    /// Whether the scheme in `Authorization` must be spelt `Bearer`, although HTTP lets its case vary.
    pub case_strict_bearer: bool,
    /// Which audiences it accepts in a token.
    pub audience: Audience,
    /// The JSON-RPC methods that need no token, or `"*"` for all. Notifications need none if `initialize` needs none.
    pub open: Vec<String>,
}

impl Default for McpConfig {
    fn default() -> Self {
        Self {
            path: UrlPath::new("/mcp"),
            revision: Revision::default(),
            oldest_revision: None,
            answer: AnswerFormat::default(),
            stream: Stream::default(),
            get_stream: false,
            sessions: Sessions::default(),
            challenge: Challenge::default(),
            case_strict_bearer: false,
            audience: Audience::default(),
            open: Vec::new(),
        }
    }
}

/// A revision of MCP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Revision {
    /// The first with Streamable HTTP, and the only one with batches.
    #[serde(rename = "2025-03-26")]
    V20250326,
    /// The first with resource metadata.
    #[serde(rename = "2025-06-18")]
    V20250618,
    /// The last with a handshake.
    #[default]
    #[serde(rename = "2025-11-25")]
    V20251125,
    /// The stateless one.
    #[serde(rename = "2026-07-28")]
    V20260728,
}

impl Revision {
    /// Every revision, oldest first.
    pub const ALL: [Self; 4] = [Self::V20250326, Self::V20250618, Self::V20251125, Self::V20260728];

    /// Its date.
    pub fn as_str(self) -> &'static str {
        ["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"][self as usize]
    }
}

/// How the MCP server answers a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AnswerFormat {
    /// With a JSON body.
    #[default]
    Json,
    /// With an event stream that then ends.
    Sse,
    /// With an event stream that stays open after the response.
    SseLeftOpen,
    /// As `sse`, but a tool call's stream ends after an event id, and the response comes on a GET with that
    /// `Last-Event-ID`. Revision 2026-07-28 has no such GET, so there it is `sse`.
    SseResumed,
}

impl McpConfig {
    /// Newest first.
    fn revisions(&self) -> impl Iterator<Item = Revision> {
        let stateless = self.revision == Revision::V20260728;
        let oldest = self.oldest_revision.unwrap_or(if stateless { self.revision } else { Revision::V20250326 });
        Revision::ALL.into_iter().rev().filter(move |it| (oldest.min(self.revision)..=self.revision).contains(it))
    }
}

/// A refusal with a JSON-RPC error for its body.
struct Fault {
    refusal: Refusal,
    status: u16,
    code: i32,
    message: String,
    data: Option<Box<Value>>,
}

impl Fault {
    fn new(refusal: Refusal, status: u16, code: i32, message: impl Into<String>) -> Self {
        Self { refusal, status, code, message: message.into(), data: None }
    }

    fn malformed(status: u16, message: impl Into<String>) -> Self {
        Self::new(Refusal::Malformed, status, -32600, message)
    }

    fn response(&self, id: &Value) -> Value {
        let mut response = json!({"jsonrpc": "2.0", "id": id, "error": {"code": self.code, "message": self.message}});
        if let Some(data) = &self.data {
            response["error"]["data"] = (**data).clone();
        }
        response
    }
}

impl World {
    pub(super) fn mcp(&mut self, request: &Received, now: Instant) -> Draft {
        if self.has_foreign_origin(request) {
            let fault = Fault::new(Refusal::Blocked, 403, -32000, "a page of this Origin may not call this server");
            return Draft::json(fault.status, fault.response(&Value::Null)).refusing(fault.refusal, fault.message);
        }
        let token = match self.admit(request, now) {
            Ok(token) => token,
            Err(denial) => return self.challenge(request, denial),
        };
        let handled = match request.method {
            Method::POST => self.post(request, token, now),
            Method::GET if self.is_resumption(request) => self.resume(request, token, now),
            Method::GET if self.config.mcp.get_stream => self.open_stream(request, token, now),
            Method::DELETE => self.end_session(request, token, now),
            _ => Err(Fault::malformed(405, "use POST")),
        };
        handled.unwrap_or_else(|fault| {
            // The transport refuses a session before any handler sees the request, so this is no answer to it.
            let id = if fault.refusal == Refusal::Session { &Value::Null } else { &request.json["id"] };
            let draft = Draft::json(fault.status, fault.response(id));
            let draft = draft.refusing(fault.refusal, fault.message);
            if fault.status == 405 { draft.header("allow", "POST") } else { draft }
        })
    }

    fn post(&mut self, request: &Received, token: Option<Claims>, now: Instant) -> Result<Draft, Fault> {
        if !accepts(request, "application/json") || !accepts(request, "text/event-stream") {
            return Err(Fault::malformed(406, "Accept must list application/json and text/event-stream"));
        }
        if !request.has_media_type("application/json") {
            return Err(Fault::malformed(415, "the body must be application/json"));
        }
        if request.json.is_null() {
            return Err(Fault::new(Refusal::Malformed, 400, -32700, "the body is not JSON-RPC"));
        }
        if messages(request).is_empty() || messages(request).iter().any(|message| message["jsonrpc"] != "2.0") {
            return Err(Fault::malformed(400, "the body is not JSON-RPC 2.0"));
        }
        let mut draft = match self.is_stateless(request) {
            true => self.stateless(request, token)?,
            false => self.in_session(request, token, now)?,
        };
        if draft.status == 200 && self.breaks_off(request) {
            return self.break_off(request, token, now, draft.members);
        }
        draft.reply.served = serves(token, &draft.members);
        if draft.status == 200 && self.config.mcp.answer != AnswerFormat::Json {
            draft.shape = Shape::Events(self.config.mcp.stream);
            draft.keep_open = self.config.mcp.answer == AnswerFormat::SseLeftOpen;
        }
        Ok(draft)
    }
}

fn serves(token: Option<Claims>, responses: &Value) -> bool {
    token.is_some() && one_or_batch(responses).iter().any(|response| response.get("result").is_some())
}

fn messages(request: &Received) -> &[Value] {
    one_or_batch(&request.json)
}

fn one_or_batch(json: &Value) -> &[Value] {
    json.as_array().map_or(std::slice::from_ref(json), Vec::as_slice)
}

/// Whether a message is owed a response.
fn is_request(message: &Value) -> bool {
    message.get("id").is_some() && message.get("method").is_some()
}

fn response(message: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": message["id"], "result": result})
}

fn server_info() -> Value {
    json!({"name": "grantlab", "version": env!("CARGO_PKG_VERSION")})
}

fn accepts(request: &Received, media_type: &str) -> bool {
    let lines = request.headers.get_all("accept").into_iter().filter_map(|line| line.to_str().ok());
    let mut listed = lines.flat_map(|line| line.split(',')).filter_map(|item| item.split(';').next()).map(str::trim);
    listed.any(|listed| listed == "*/*" || listed.eq_ignore_ascii_case(media_type))
}
