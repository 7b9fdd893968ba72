//! Revision 2026-07-28 and later: no handshake, and in each request what a handshake would have said.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::calls::MOST_PAGES;
use super::handshake::Session;
use super::{Connection, Message};
use crate::error::Result;
use crate::grant::Attempt;
use crate::revision::{NEWEST_WITH_HANDSHAKE, is_stateless};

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
        let call = message.params::<Params>().filter(|_| message.is("tools/call"));
        let call = call.and_then(|call| Some((call.name?, call.meta)));
        if let Some((tool, meta)) = &call {
            self.look_up(tool, session, meta).await?;
        }
        let Some(answer) = self.post(session, message, attempt).await?.into_answer(message)? else { return Ok(None) };
        if let (Some((tool, meta)), Some(HEADER_MISMATCH)) = (&call, answer.error().and_then(|it| it["code"].as_i64()))
        {
            // The tool's schema has changed.
            self.tools.forget(tool);
            self.look_up(tool, session, meta).await?;
            return self.post(session, message, attempt).await?.into_answer(message);
        }
        if message.is("tools/list")
            && let (Some(id), Some(mut page)) = (message.request_id(), answer.result())
            && self.tools.learn(&mut page)
        {
            return Ok(Some(Message::success(id, &page)));
        }
        Ok(Some(answer))
    }

    /// Only a tool's schema tells which of its arguments go in headers.
    async fn look_up(&self, tool: &str, session: &Session, meta: &Map<String, Value>) -> Result<()> {
        let own_keys = meta.iter().filter(|(key, _)| key.starts_with(PREFIX)).map(|(k, v)| (k.clone(), v.clone()));
        let mut params = json!({ "_meta": own_keys.collect::<Map<_, _>>() });
        for _ in 0..MOST_PAGES {
            if self.tools.knows(tool) {
                break;
            }
            let request = Message::request(self.next_id(), "tools/list", &params);
            let answer = self.post(session, &request, &mut Attempt::default()).await?.into_answer(&request);
            let mut page: Value = answer.ok().flatten().and_then(|answer| answer.result()).unwrap_or_default();
            self.tools.learn(&mut page);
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

#[derive(Default, Deserialize)]
pub(super) struct Params {
    pub(super) name: Option<String>,
    pub(super) uri: Option<String>,
    #[serde(default, rename = "_meta")]
    meta: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResultKind {
    result_type: Option<String>,
}

const PREFIX: &str = "io.modelcontextprotocol/";
const HEADER_MISMATCH: i64 = -32020;
