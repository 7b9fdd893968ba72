//! The revisions with a handshake and sessions: 2025-03-26 to 2025-11-25.

use base64::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Fault, Revision, accepts, is_request, messages, response, server_info};
use crate::history::Refusal;
use crate::world::draft::{Draft, Shape};
use crate::world::ledger::{Instant, Session};
use crate::world::secrets::Claims;
use crate::world::{Received, World};

/// How the MCP server keeps sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Sessions {
    /// `initialize` opens one. A later request without its id gets 400, and one for an ended session 404.
    #[default]
    Required,
    /// It keeps none.
    None,
    /// A request under another token than the one that opened the session gets 403.
    BoundToToken,
    /// A refresh ends the grant's sessions.
    EndedByRefresh,
    /// A session goes on using the token that opened it, and gets 401 once that has died.
    PinnedToFirstToken,
}

impl World {
    pub(super) fn in_session(
        &mut self,
        request: &Received,
        token: Option<Claims>,
        now: Instant,
    ) -> Result<Draft, Fault> {
        if request.json["method"] == "initialize" {
            return self.initialize(&request.json, token);
        }
        let revision = self.revision_of(request)?;
        self.session_of(request, token, now)?;
        if request.json.is_array() && revision.is_some_and(|revision| revision != Revision::V20250326) {
            return Err(Fault::malformed(400, "batches ended with revision 2025-03-26"));
        }
        let mut responses = Vec::new();
        for message in messages(request).iter().filter(|message| is_request(message)) {
            let result = self.dispatch(message, token);
            responses
                .push(result.map_or_else(|fault| fault.response(&message["id"]), |result| response(message, result)));
        }
        Ok(match responses.len() {
            0 => Draft::empty(202),
            _ if request.json.is_array() => Draft::json(200, responses.into()),
            _ => Draft::json(200, responses.remove(0)),
        })
    }

    pub(super) fn open_stream(
        &mut self,
        request: &Received,
        token: Option<Claims>,
        now: Instant,
    ) -> Result<Draft, Fault> {
        self.check_has_handshake()?;
        if !accepts(request, "text/event-stream") {
            return Err(Fault::malformed(406, "Accept must list text/event-stream"));
        }
        self.revision_of(request)?;
        self.session_of(request, token, now)?;
        Ok(Draft { shape: Shape::Events(self.config.mcp.stream), keep_open: true, ..Draft::empty(200) })
    }

    pub(super) fn end_session(
        &mut self,
        request: &Received,
        token: Option<Claims>,
        now: Instant,
    ) -> Result<Draft, Fault> {
        self.check_has_handshake()?;
        let number =
            self.session_of(request, token, now)?.ok_or_else(|| Fault::malformed(405, "there are no sessions"))?;
        self.ledger.sessions.remove(&number);
        Ok(Draft::empty(200))
    }

    pub(super) fn handshake_revisions(&self) -> impl Iterator<Item = Revision> {
        self.config.mcp.revisions().filter(|revision| *revision != Revision::V20260728)
    }

    fn check_has_handshake(&self) -> Result<(), Fault> {
        self.handshake_revisions().next().map(drop).ok_or_else(|| Fault::malformed(405, "use POST"))
    }

    fn initialize(&mut self, message: &Value, token: Option<Claims>) -> Result<Draft, Fault> {
        let params = &message["params"];
        if !params["protocolVersion"].is_string()
            || !params["capabilities"].is_object()
            || !params["clientInfo"].is_object()
        {
            return Err(Fault::new(
                Refusal::Malformed,
                400,
                -32602,
                "protocolVersion, capabilities and clientInfo are needed",
            ));
        }
        let asked = self.handshake_revisions().find(|revision| params["protocolVersion"] == revision.as_str());
        let revision = asked.or_else(|| self.handshake_revisions().next());
        let result = json!({"protocolVersion": revision, "capabilities": {"tools": {}}, "serverInfo": server_info()});
        let draft = Draft::json(200, response(message, result));
        if self.config.mcp.sessions == Sessions::None {
            return Ok(draft);
        }
        let number = self.secrets.next_record();
        self.ledger.sessions.insert(number, Session { opener: token });
        Ok(draft.header("mcp-session-id", &self.session_id(number)))
    }

    /// A request without the header is let through, as the specification asks for the sake of older clients.
    fn revision_of(&self, request: &Received) -> Result<Option<Revision>, Fault> {
        let Some(named) = request.header("mcp-protocol-version") else { return Ok(None) };
        let spoken = self.handshake_revisions().find(|revision| revision.as_str() == named);
        spoken
            .map(Some)
            .ok_or_else(|| Fault::new(Refusal::Version, 400, -32000, format!("revision {named} is not spoken here")))
    }

    pub(super) fn session_of(
        &self,
        request: &Received,
        token: Option<Claims>,
        now: Instant,
    ) -> Result<Option<u64>, Fault> {
        let policy = self.config.mcp.sessions;
        if policy == Sessions::None {
            return Ok(None);
        }
        let fault = |status, message| Fault::new(Refusal::Session, status, -32000, message);
        let id = request.header("mcp-session-id").ok_or_else(|| fault(400, "Mcp-Session-Id is missing"))?;
        let number = id.split('-').next().and_then(|number| number.parse().ok()).filter(|n| self.session_id(*n) == id);
        let session = number.and_then(|number| self.ledger.sessions.get(&number));
        match (policy, session.ok_or_else(|| fault(404, "the session has ended"))?.opener) {
            (Sessions::BoundToToken, Some(opener)) if token != Some(opener) => {
                Err(fault(403, "the session belongs to another token"))
            }
            (Sessions::PinnedToFirstToken, Some(opener)) if self.live_terms(&opener, now).is_err() => {
                Err(fault(401, "the token that opened this session is no longer valid"))
            }
            _ => Ok(number),
        }
    }

    fn session_id(&self, number: u64) -> String {
        format!("{number}-{}", BASE64_URL_SAFE_NO_PAD.encode(&self.secrets.derive(&format!("session {number}"))[..9]))
    }
}
