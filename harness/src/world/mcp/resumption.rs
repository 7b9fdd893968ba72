//! Event streams that the server ends early and the client resumes (revision 2025-11-25).

use serde_json::Value;

use super::{AnswerFormat, Fault, serves};
use crate::history::Refusal;
use crate::world::draft::{Draft, Shape};
use crate::world::ledger::Instant;
use crate::world::secrets::Claims;
use crate::world::{Received, World};

const RETRY_MS: u32 = 100;
const ID_PREFIX: &str = "stream-";

impl World {
    pub(super) fn breaks_off(&self, request: &Received) -> bool {
        self.config.mcp.answer == AnswerFormat::SseResumed
            && request.json["method"] == "tools/call"
            && !self.is_stateless(request)
    }

    pub(super) fn is_resumption(&self, request: &Received) -> bool {
        self.config.mcp.answer == AnswerFormat::SseResumed && event_id(request).is_some()
    }

    /// Keeps the response, and sends only the id to come back with.
    pub(super) fn break_off(
        &mut self,
        request: &Received,
        token: Option<Claims>,
        now: Instant,
        response: Value,
    ) -> Result<Draft, Fault> {
        let (number, session) = (self.secrets.next_record(), self.session_of(request, token, now)?);
        self.ledger.unsent.insert(number, (session, response));
        let shape = Shape::Text(format!("id: {ID_PREFIX}{number}\nretry: {RETRY_MS}\ndata:\n\n"));
        Ok(Draft { shape, ..Draft::empty(200) }.header("content-type", "text/event-stream"))
    }

    pub(super) fn resume(&mut self, request: &Received, token: Option<Claims>, now: Instant) -> Result<Draft, Fault> {
        let session = self.session_of(request, token, now)?;
        let is_own = |number: &u64| self.ledger.unsent.get(number).is_some_and(|(owner, _)| *owner == session);
        let kept = event_id(request).filter(is_own).and_then(|number| self.ledger.unsent.remove(&number));
        // A client that polls on is told what it would be told without an id.
        let (_, response) = kept.ok_or_else(|| Fault::new(Refusal::NotFound, 405, -32000, "that stream has ended"))?;
        let mut draft = Draft { shape: Shape::Events(self.config.mcp.stream), ..Draft::json(200, response) };
        draft.reply.served = serves(token, &draft.members);
        Ok(draft)
    }
}

fn event_id(request: &Received) -> Option<u64> {
    request.header("last-event-id")?.strip_prefix(ID_PREFIX)?.parse().ok()
}
