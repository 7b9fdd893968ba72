//! Whether a request that was refused may be sent again. A tool that runs twice cannot be undone.

use http::StatusCode;

use super::Message;
use crate::net::Reply;

impl Message {
    /// Whether sending it again after this reply cannot carry anything out twice.
    ///
    /// A challenge, or a 404 to a session id, comes from in front of the tool, unless it answers the request's own id.
    /// A body that could not be read may have done so. No other status proves anything, and no wording does.
    pub(crate) fn may_repeat_after(&self, reply: &Reply, refusal: RefusalKind) -> bool {
        let Some(id) = self.request_id().filter(|_| !IDEMPOTENT.iter().any(|method| self.is(method))) else {
            return true;
        };
        let is_conclusive = refusal == RefusalKind::Challenge || reply.status == StatusCode::NOT_FOUND;
        is_conclusive && reply.is_whole && !Message::all_in(&reply.body).any(|answer| answer.is_answer_to(id))
    }
}

/// What a reply seems to refuse.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RefusalKind {
    /// The token: a 401, or a 403 that names a missing scope.
    Challenge,
    Session,
}

const IDEMPOTENT: [&str; 11] = [
    "initialize",
    "server/discover",
    "ping",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "logging/setLevel",
];
