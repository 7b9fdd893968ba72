//! Revision 2026-07-28 and later: no handshake, and in each request what a handshake would have said.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::pages::{MOST_PAGES, Pages};
use super::post::Posted;
use super::session::Session;
use super::{Connection, Message};
use crate::error::Result;
use crate::grant::Attempt;
use crate::revision::{NEWEST_WITH_HANDSHAKE, is_stateless};

impl Connection {
    pub(super) async fn relay_statelessly(&self, session: &Session, message: &Message) -> Result<Option<Message>> {
        let attempt = &mut Attempt::default();
        let call = message.params::<Params>().filter(|_| message.is("tools/call"));
        let call = call.and_then(|call| Some((call.name?, call.meta)));
        if let Some((tool, meta)) = &call {
            self.look_up(tool, session, meta).await?;
        }
        let posted = self.post(session, message, attempt).await?;
        let is_bad_request = matches!(&posted, Posted::Rejected(reply) if reply.status == 400);
        let Some(answer) = posted.into_answer(message)? else { return Ok(None) };
        // By the specification this refusal comes before the tool runs. It is believed if the schema has indeed changed.
        if let Some((tool, meta)) = call.filter(|_| is_bad_request && answer.error_code() == Some(HEADER_MISMATCH)) {
            let refused = self.tools.mirror(message);
            self.tools.forget(&tool);
            self.look_up(&tool, session, &meta).await?;
            if self.tools.mirror(message) != refused {
                return self.post(session, message, attempt).await?.into_answer(message);
            }
        }
        if message.is("tools/list")
            && let Some(mut page) = answer.result()
            && self.tools.learn(&mut page)
        {
            return Ok(Some(answer.with("result", &page)));
        }
        Ok(Some(answer))
    }

    /// Only a tool's schema tells which of its arguments go in headers.
    async fn look_up(&self, tool: &str, session: &Session, meta: &Map<String, Value>) -> Result<()> {
        let own_keys = meta.iter().filter(|(key, _)| key.starts_with(PREFIX)).map(|(k, v)| (k.clone(), v.clone()));
        let (params, mut pages) = (json!({ "_meta": own_keys.collect::<Map<_, _>>() }), Pages::default());
        for _ in 0..MOST_PAGES {
            if self.tools.knows(tool) {
                break;
            }
            let request = Message::request(self.next_id(), "tools/list", &pages.params(params.clone()));
            let answer = self.post(session, &request, &mut Attempt::default()).await?.into_answer(&request);
            let mut page: Value = answer.ok().flatten().and_then(|answer| answer.result()).unwrap_or_default();
            self.tools.learn(&mut page);
            if !pages.turn(&mut page["tools"].as_array().cloned().unwrap_or_default(), &page["nextCursor"]) {
                break;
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
        meta.extend(self.init_params.get("clientInfo").map(|info| (format!("{PREFIX}clientInfo"), info.clone())));
        request.with_param("_meta", &meta)
    }

    /// The result of `initialize` that says the same as this one of `server/discover`.
    pub(super) fn init_result_from_discovery(&self, found: &Value) -> Value {
        let asked = self.init_params["protocolVersion"].as_str().filter(|asked| !is_stateless(asked));
        let info = found["_meta"].get(format!("{PREFIX}serverInfo")).or(found.get("serverInfo"));
        let mut init_result = json!({
            "protocolVersion": asked.unwrap_or(NEWEST_WITH_HANDSHAKE),
            "capabilities": found.get("capabilities").unwrap_or(&json!({})),
            "serverInfo": info.unwrap_or(&json!({ "name": "unnamed", "version": "" })),
        });
        if let Some(instructions) = found.get("instructions") {
            init_result["instructions"] = instructions.clone();
        }
        init_result
    }
}

impl Message {
    /// The revision that it names itself, if a stateless host sent it.
    pub(crate) fn own_revision(&self) -> Option<String> {
        let meta = self.params::<Params>()?.meta;
        meta.get(&format!("{PREFIX}protocolVersion"))?.as_str().filter(|it| is_stateless(it)).map(str::to_owned)
    }
}

#[derive(Default, Deserialize)]
pub(super) struct Params {
    pub(super) name: Option<String>,
    pub(super) uri: Option<String>,
    #[serde(rename = "taskId")]
    pub(super) task_id: Option<String>,
    #[serde(default, rename = "_meta")]
    meta: Map<String, Value>,
}

const PREFIX: &str = "io.modelcontextprotocol/";
const HEADER_MISMATCH: i64 = -32020;
