//! Lets a caller that shook hands with us talk to a server that does not.

use std::future::pending;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::events::{Cursor, accept_stream, may_pass};
use super::message::{INTERNAL_ERROR, Members};
use super::session::Session;
use super::{Connection, Message};
use crate::error::Result;
use crate::grant::Attempt;

impl Connection {
    pub(super) async fn bridge(&self, session: &Session, request: &Message) -> Result<Option<Message>> {
        let Some(id) = request.request_id() else { return Ok(None) };
        // A subscription takes effect in `follow_changes`.
        if request.is("ping") || request.is_subscription() {
            return Ok(Some(Message::success(id, &json!({}))));
        }
        let (mut round, mut pause) = (session.stamp(request), FIRST_PAUSE);
        loop {
            let Some(answer) = self.relay_statelessly(session, &round).await? else { return Ok(None) };
            let progress: Progress = answer.result().unwrap_or_default();
            if progress.result_type.as_deref() != Some("input_required") {
                let answer = answer.as_answer_to(id, self.endpoint.redactor());
                return Ok(Some(if self.host.is_some() { for_older_host(request, answer) } else { answer }));
            }
            let Some(state) = progress.request_state.filter(|_| progress.input_requests.is_none_or(|it| it.is_empty()))
            else {
                let complaint = "the server asks for input, which only a host of MCP 2026-07-28 can give it";
                return Ok(Some(Message::failure(id, INTERNAL_ERROR, complaint)));
            };
            // The server asks to be called again with its state, under a new id.
            round = round.with_param("requestState", &state).with("id", &self.next_id());
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Subscribes to the changes that the server's capabilities promise, as the older revisions send them unasked.
    pub(super) async fn follow_changes(&self, session: &Session, cursor: &mut Cursor) {
        let (capabilities, mut resources) =
            (&session.init_result["capabilities"], self.interests.resources.subscribe());
        loop {
            let lists =
                ["tools", "prompts", "resources"].into_iter().filter(|it| capabilities[it]["listChanged"] == true);
            let mut filter: serde_json::Map<_, _> = lists.map(|it| (format!("{it}ListChanged"), true.into())).collect();
            let uris = Some(resources.borrow_and_update().clone()).filter(|uris| !uris.is_empty());
            filter.extend(uris.map(|uris| ("resourceSubscriptions".to_owned(), json!(uris))));
            let follow = async {
                while !filter.is_empty() {
                    match self.subscribe(session, json!({ "notifications": filter }), cursor).await {
                        Ok(false) => break,
                        outcome => self.back_off(outcome.map(drop), cursor).await,
                    }
                }
                pending().await
            };
            tokio::select! {
                () = follow => {}
                _ = resources.changed() => {}
            }
        }
    }

    /// Reads one subscription to its end, and says whether another is worth trying.
    async fn subscribe(&self, session: &Session, params: Value, cursor: &mut Cursor) -> Result<bool> {
        let request = session.stamp(&Message::request(self.next_id(), "subscriptions/listen", &params));
        match accept_stream(self.submit(session, &request, &mut Attempt::default()).await?, cursor).await? {
            Ok(stream) => {
                let end = self.read_events(stream, session, request.request_id(), cursor).await?;
                Ok(end.is_none_or(|answer| answer.is_success()))
            }
            Err(refusal) => Ok(may_pass(&refusal)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Progress {
    result_type: Option<String>,
    request_state: Option<Box<RawValue>>,
    input_requests: Option<Members>,
}

/// Before 2026-07-28 structured output had to be an object, and hosts refuse a whole answer that has any other.
fn for_older_host(request: &Message, answer: Message) -> Message {
    if request.is("tools/list")
        && let Some(mut page) = answer.result::<Value>()
    {
        let tools = page.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten();
        let unfit = tools.filter(|tool| tool["outputSchema"]["type"] != "object").filter_map(Value::as_object_mut);
        if unfit.filter_map(|tool| tool.shift_remove("outputSchema")).count() > 0 {
            return answer.with("result", &page);
        }
    } else if request.is("tools/call")
        && let Some(mut result) = answer.result::<Members>()
        && let Some(output) = result.remove("structuredContent").filter(|output| !output.get().starts_with('{'))
    {
        let is_empty = |content: &RawValue| serde_json::from_str::<[(); 0]>(content.get()).is_ok();
        let has_content = result.get("content").is_some_and(|content| !is_empty(content));
        let as_text = json!([{ "type": "text", "text": output.get() }]);
        result.extend(
            serde_json::value::to_raw_value(&as_text).ok().filter(|_| !has_content).map(|it| ("content".into(), it)),
        );
        return answer.with("result", &result);
    }
    answer
}

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
