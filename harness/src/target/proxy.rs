//! A long-lived client that relays MCP from its stdin. The harness plays its host.

use std::process::ExitStatus;

use serde_json::json;

use super::NeedsLogin;
use super::command::outcome_of_exit;
use super::session::{Ask, Dialect, Talk, is_crash, json_line};
use crate::history::Outcome;

pub(super) struct Proxy {
    needs_login: NeedsLogin,
    initialized: bool,
    /// Calls that wait for the answer to `initialize`.
    queued: Vec<Ask>,
}

impl Proxy {
    pub fn new(needs_login: NeedsLogin) -> Self {
        Self { needs_login, initialized: false, queued: Vec::new() }
    }
}

// The JSON-RPC ids of one ask. Some clients mistake 0 for no id.
fn initialize_id(ask: usize) -> usize {
    2 * ask + 1
}

fn call_id(ask: usize) -> usize {
    2 * ask + 2
}

impl Dialect for Proxy {
    fn ask(&mut self, ask: Ask, talk: &mut Talk) {
        if self.initialized {
            let params = json!({"name": ask.tool, "arguments": {}});
            return talk
                .send(json!({"jsonrpc": "2.0", "id": call_id(ask.id), "method": "tools/call", "params": params}));
        }
        if self.queued.is_empty() {
            let host = json!({"name": "grantlab", "version": env!("CARGO_PKG_VERSION")});
            let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": host});
            talk.send(json!({"jsonrpc": "2.0", "id": initialize_id(ask.id), "method": "initialize", "params": params}));
        }
        self.queued.push(ask);
    }

    fn hear(&mut self, line: &str, talk: &mut Talk) -> Result<(), String> {
        let Some(message) = json_line(line)?.filter(|message| message.get("method").is_none()) else { return Ok(()) };
        let Some(id) = message["id"].as_u64().filter(|id| *id > 0).map(|id| id as usize) else { return Ok(()) };
        let failure = match (message.get("error"), &message["result"]) {
            (Some(error), _) => Some(error["message"].as_str().unwrap_or("an error with no message").to_owned()),
            (None, result) if result["isError"] == true => Some(result["content"].to_string()),
            (None, _) => None,
        };
        let outcome = failure.inspect(|text| talk.record(text)).map(|text| match &self.needs_login.text {
            Some(sign) if text.contains(sign) => Outcome::NeedsLogin(text),
            _ => Outcome::Error(text),
        });

        let ask = (id - 1) / 2;
        match outcome {
            _ if id == call_id(ask) => talk.answer(ask, outcome.unwrap_or(Outcome::Worked)),
            Some(outcome) => self.queued.drain(..).for_each(|queued| talk.answer(queued.id, outcome.clone())),
            None => {
                self.initialized = true;
                talk.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
                std::mem::take(&mut self.queued).into_iter().for_each(|queued| self.ask(queued, talk));
            }
        }
        Ok(())
    }

    /// Until it has answered `initialize`, a failing exit is how a proxy may refuse a server.
    fn exited(&mut self, status: ExitStatus, talk: &mut Talk) {
        let Some(code) = status.code().filter(|code| *code != 0 && !is_crash(status)) else { return };
        let outcome = outcome_of_exit(code, &self.needs_login, talk);
        self.queued.drain(..).for_each(|queued| talk.answer(queued.id, outcome.clone()));
    }

    fn cancel(&mut self, id: usize, talk: &mut Talk) {
        // MCP forbids cancelling `initialize`.
        if self.initialized {
            talk.send(
                json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": call_id(id)}}),
            );
            talk.answer(id, Outcome::Interrupted);
        }
    }
}
