//! Revision 2026-07-28 and later: no handshake, metadata in each request, and parts of the body repeated in headers.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::calls::MOST_PAGES;
use super::handshake::{NEWEST_WITH_HANDSHAKE, Session, is_stateless};
use super::{Connection, Message};
use crate::error::Result;
use crate::server::Attempt;

impl Connection {
    /// Lets a caller that shook hands with us talk to a server that does not.
    pub(super) async fn bridge(
        &self,
        session: &Session,
        message: &Message,
        attempt: &mut Attempt,
    ) -> Result<Option<Message>> {
        let Some(id) = message.request_id() else { return Ok(None) };
        if message.is("ping") || message.is("logging/setLevel") {
            return Ok(Some(Message::success(id, &json!({}))));
        }
        let answer = self.relay_statelessly(session, &session.stamp(message), attempt).await?;
        let kind = answer.as_ref().and_then(Message::result::<ResultKind>).and_then(|result| result.result_type);
        Ok(match kind.as_deref() {
            Some("input_required") => {
                Some(Message::failure(id, -32603, "the server wants more input, which takes a host of MCP 2026-07-28"))
            }
            _ => answer,
        })
    }

    pub(super) async fn relay_statelessly(
        &self,
        session: &Session,
        message: &Message,
        attempt: &mut Attempt,
    ) -> Result<Option<Message>> {
        if let Some(call) = message.params::<Params>().filter(|_| message.is("tools/call"))
            && let Some(tool) = call.name
        {
            self.look_up(&tool, session, &call.meta).await?;
        }
        let answer = self.post(session, message, attempt).await?.into_answer(message)?;
        match &answer {
            Some(answer) if message.is("tools/list") => self.tools.learn(&answer.result().unwrap_or_default()),
            // The headers did not match, so a tool's schema has changed.
            Some(answer) if answer.error().is_some_and(|error| error["code"] == -32020) => self.tools.known().clear(),
            _ => {}
        }
        Ok(answer)
    }

    /// Only a tool's schema tells which of its arguments go in headers.
    async fn look_up(&self, tool: &str, session: &Session, meta: &Map<String, Value>) -> Result<()> {
        let own_keys = meta.iter().filter(|(key, _)| key.starts_with(PREFIX)).map(|(k, v)| (k.clone(), v.clone()));
        let mut params = json!({ "_meta": own_keys.collect::<Map<_, _>>() });
        for _ in 0..MOST_PAGES {
            if self.tools.known().contains_key(tool) {
                break;
            }
            let request = Message::request(self.next_id(), "tools/list", &params);
            let answer = self.post(session, &request, &mut Attempt::default()).await?.into_answer(&request);
            let page: Value = answer.ok().flatten().and_then(|answer| answer.result()).unwrap_or_default();
            self.tools.learn(&page);
            match page["nextCursor"].as_str() {
                Some(cursor) => params["cursor"] = cursor.into(),
                None => break,
            }
        }
        Ok(())
    }
}

impl Session {
    /// Adds what `initialize` would have told the server. The other parameters keep their exact text.
    pub(super) fn stamp(&self, request: &Message) -> Message {
        let mut meta = request.params::<Params>().unwrap_or_default().meta;
        meta.insert(format!("{PREFIX}protocolVersion"), self.revision.as_str().into());
        // Requests from the server cannot reach a host through the bridge, so none of its capabilities are offered.
        meta.insert(format!("{PREFIX}clientCapabilities"), json!({}));
        meta.extend(self.hello.get("clientInfo").map(|info| (format!("{PREFIX}clientInfo"), info.clone())));

        let mut params: BTreeMap<String, Box<RawValue>> = request.params().unwrap_or_default();
        params.extend(to_raw_value(&meta).ok().map(|meta| ("_meta".to_owned(), meta)));
        let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_slice(&request.text).unwrap_or_default();
        members.extend(to_raw_value(&params).ok().map(|params| ("params".to_owned(), params)));
        Message::of(&members)
    }

    /// The result of `initialize` that says the same as this one of `server/discover`.
    pub(super) fn welcome_from_discovery(&self, found: &Value) -> Value {
        let asked = self.hello["protocolVersion"].as_str().filter(|asked| !is_stateless(asked));
        let info = found["_meta"].get(format!("{PREFIX}serverInfo")).or(found.get("serverInfo"));
        let mut welcome = json!({
            "protocolVersion": asked.unwrap_or(NEWEST_WITH_HANDSHAKE),
            "capabilities": found.get("capabilities").unwrap_or(&json!({})),
            "serverInfo": info.unwrap_or(&json!({ "name": "unnamed", "version": "" })),
        });
        if let Some(instructions) = found.get("instructions") {
            welcome["instructions"] = instructions.clone();
        }
        welcome
    }
}

impl Message {
    /// The revision that it names itself, if a stateless host sent it.
    pub(super) fn own_revision(&self) -> Option<String> {
        let meta = self.params::<Params>()?.meta;
        meta.get(&format!("{PREFIX}protocolVersion"))?.as_str().filter(|it| is_stateless(it)).map(str::to_owned)
    }
}

/// For each tool, the arguments that its schema marks with `x-mcp-header`.
#[derive(Default)]
pub(super) struct Tools(Mutex<HashMap<String, Vec<Mirrored>>>);

struct Mirrored {
    header: HeaderName,
    /// A JSON pointer into the arguments.
    pointer: String,
}

impl Tools {
    pub(super) fn mirror(&self, message: &Message) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut add = |name: HeaderName, value: &str| headers.extend(header_value(value).map(|value| (name, value)));
        let Some(method) = &message.method else { return headers };
        add(HeaderName::from_static("mcp-method"), method);
        let params: Params = message.params().unwrap_or_default();
        let name = match method.as_str() {
            "tools/call" | "prompts/get" => params.name,
            "resources/read" => params.uri,
            _ => None,
        };
        let Some(name) = name else { return headers };
        add(HeaderName::from_static("mcp-name"), &name);
        if let Some(marks) = self.known().get(&name).filter(|marks| message.is("tools/call") && !marks.is_empty()) {
            let params: Value = message.params().unwrap_or_default();
            for Mirrored { header, pointer } in marks {
                match params["arguments"].pointer(pointer) {
                    Some(Value::String(text)) => add(header.clone(), text),
                    Some(plain @ (Value::Number(_) | Value::Bool(_))) => add(header.clone(), &plain.to_string()),
                    _ => {}
                }
            }
        }
        headers
    }

    fn learn(&self, page: &Value) {
        let tools = page["tools"].as_array().into_iter().flatten();
        let marks = tools.filter_map(|tool| Some((tool["name"].as_str()?.to_owned(), marks(&tool["inputSchema"], ""))));
        self.known().extend(marks);
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Vec<Mirrored>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn marks(schema: &Value, at: &str) -> Vec<Mirrored> {
    let of_property = |(name, schema): (&String, &Value)| {
        let pointer = format!("{at}/{}", name.replace('~', "~0").replace('/', "~1"));
        let mut found = marks(schema, &pointer);
        let header = schema["x-mcp-header"].as_str().and_then(|name| format!("mcp-param-{name}").try_into().ok());
        found.extend(header.map(|header| Mirrored { header, pointer }));
        found
    };
    schema["properties"].as_object().into_iter().flatten().flat_map(of_property).collect()
}

fn header_value(text: &str) -> Option<HeaderValue> {
    let looks_wrapped = text.starts_with("=?base64?") && text.ends_with("?=");
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && !looks_wrapped;
    let value = if is_plain { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    value.try_into().ok()
}

#[derive(Default, Deserialize)]
struct Params {
    name: Option<String>,
    uri: Option<String>,
    #[serde(default, rename = "_meta")]
    meta: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultKind {
    result_type: Option<String>,
}

const PREFIX: &str = "io.modelcontextprotocol/";
