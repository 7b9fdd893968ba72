//! A library wrapped in a long-lived process that speaks JSON lines.

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::{Value, json};

use super::TargetFile;
use super::session::{Ask, Dialect, Signal, Talk, json_line};
use crate::history::{Outcome, Task};

/// An adapter's first line. Beyond `protocol`, each member has the meaning of the target file's key.
#[derive(Debug, Deserialize)]
pub(super) struct Hello {
    protocol: u32,
    name: Option<String>,
    version: Option<String>,
    note: Option<String>,
    #[serde(default)]
    features: Vec<String>,
    #[serde(default)]
    lacks: Vec<String>,
    #[serde(default)]
    slow: bool,
    margin: Option<u32>,
    patience: Option<u32>,
    timeout: Option<u32>,
    token_file: Option<String>,
    lock_file: Option<String>,
    issuer_member: Option<String>,
}

impl Hello {
    const PROTOCOL: u32 = 1;

    pub fn parse(message: Value) -> Result<Self, String> {
        if message["event"] != "hello" {
            return Err(format!("began with {message} in place of a `hello` event"));
        }
        match serde_json::from_value::<Self>(message) {
            Ok(hello) if hello.protocol == Self::PROTOCOL => Ok(hello),
            Ok(hello) => {
                Err(format!("speaks protocol {}, and this grantlab speaks {}", hello.protocol, Self::PROTOCOL))
            }
            Err(error) => Err(format!("sent a `hello` that cannot be read: {error}")),
        }
    }

    /// Fills in what the target file leaves open.
    pub fn describe(self, file: &mut TargetFile) {
        fn fill<T>(slot: &mut Option<T>, value: Option<T>) {
            *slot = slot.take().or(value);
        }
        if file.name.is_empty() {
            file.name = self.name.unwrap_or_else(|| "adapter".to_owned());
        }
        file.features.extend(self.features);
        file.lacks.extend(self.lacks);
        file.slow |= self.slow;
        fill(&mut file.version, self.version);
        fill(&mut file.note, self.note);
        fill(&mut file.margin, self.margin);
        fill(&mut file.patience, self.patience);
        fill(&mut file.timeout, self.timeout);
        fill(&mut file.token_file, self.token_file);
        fill(&mut file.lock_file, self.lock_file);
        fill(&mut file.issuer_member, self.issuer_member);
    }
}

pub(super) struct Adapter {
    phase: Phase,
    parallel: bool,
    reusable: bool,
    queued: VecDeque<Ask>,
    asked: VecDeque<Ask>,
}

enum Phase {
    /// `hello` is to come; this is the `open` to send then.
    Starting(Value),
    /// The answer to the `open` that parked it is to come, and may be any.
    Parked(Value),
    Opening,
    Open,
}

impl Adapter {
    /// `reused` is for a process that has been parked.
    pub fn new(file: &TargetFile, open: Value, reused: bool) -> Self {
        let phase = if reused { Phase::Parked(open) } else { Phase::Starting(open) };
        let (parallel, reusable) = (file.has("parallel"), file.has("reusable"));
        Self { phase, parallel, reusable, queued: VecDeque::new(), asked: VecDeque::new() }
    }

    /// Only calls go side by side, since a `callback` does not say which login it is for.
    fn dispatch(&mut self, talk: &mut Talk) {
        let side_by_side = |ask: &Ask| self.parallel && ask.task == Task::Call;
        while matches!(self.phase, Phase::Open)
            && let Some(next) = self.queued.front()
            && self.asked.iter().all(|asked| side_by_side(asked) && side_by_side(next))
        {
            talk.send(match next.task {
                Task::Login => json!({"op": "login", "id": next.id}),
                Task::DeviceLogin => json!({"op": "login", "id": next.id, "flow": "device"}),
                Task::Logout => json!({"op": "logout", "id": next.id}),
                Task::Call => json!({"op": "call", "id": next.id, "tool": next.tool}),
                Task::Doctor => json!({"op": "doctor", "id": next.id}),
            });
            self.asked.extend(self.queued.pop_front());
        }
    }

    fn conclude(&mut self, message: &Value, outcome: Outcome, talk: &mut Talk) -> Result<(), String> {
        if let Phase::Opening = self.phase {
            self.phase = Phase::Open;
            return if outcome == Outcome::Worked { Ok(()) } else { Err(format!("`open` {outcome}")) };
        }
        let index = match message["id"].as_u64() {
            Some(id) => self.asked.iter().position(|asked| asked.id as u64 == id),
            None => Some(0),
        };
        if let Some(ask) = index.and_then(|index| self.asked.remove(index)) {
            talk.answer(ask.id, outcome);
        }
        Ok(())
    }
}

impl Dialect for Adapter {
    fn ask(&mut self, ask: Ask, talk: &mut Talk) {
        self.queued.push_back(ask);
        self.dispatch(talk);
    }

    fn hear(&mut self, line: &str, talk: &mut Talk) -> Result<(), String> {
        let Some(message) = json_line(line)? else { return Ok(()) };
        if let Phase::Starting(open) = &mut self.phase {
            Hello::parse(message)?;
            talk.send(open.take());
            self.phase = Phase::Opening;
            return Ok(());
        }
        let text = |member: &str| message[member].as_str().unwrap_or_default().to_owned();
        if let Phase::Parked(open) = &mut self.phase {
            if matches!(text("event").as_str(), "ok" | "needs_login" | "error") {
                // What it has logged so far is about another world.
                talk.log.clear();
                talk.send(open.take());
                self.phase = Phase::Opening;
            }
            return Ok(());
        }
        if !text("message").is_empty() {
            talk.record(&text("message"));
        }
        match text("event").as_str() {
            "ok" => self.conclude(&message, Outcome::Worked, talk)?,
            "needs_login" => self.conclude(&message, Outcome::NeedsLogin(text("message")), talk)?,
            "error" => self.conclude(&message, Outcome::Error(text("message")), talk)?,
            "authorize" => talk.signals.push_back(Signal::Offer { url: text("url"), launched: true }),
            "device" => talk.record(&format!("visit {} and enter {}", text("url"), text("user_code"))),
            "" => return Err(format!("printed a line with no `event`: {message}")),
            _ => {}
        }
        self.dispatch(talk);
        Ok(())
    }

    fn cancel(&mut self, id: usize, talk: &mut Talk) {
        if self.asked.iter().any(|asked| asked.id == id) {
            talk.send(json!({"op": "cancel", "call": id}));
        }
    }

    fn callback(&mut self, url: &str, talk: &mut Talk) {
        talk.send(json!({"op": "callback", "url": url}));
    }

    fn prints_urls(&self) -> bool {
        false
    }

    fn is_reusable(&self) -> bool {
        self.reusable && matches!(self.phase, Phase::Open) && self.asked.is_empty() && self.queued.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn line() -> impl Strategy<Value = String> {
        let event = prop::sample::select(&["ok", "error", "needs_login", "authorize", "hello", "news", ""][..]);
        let id = prop_oneof![(0..6u64).prop_map(Value::from), Just(Value::Null), ".{0,3}".prop_map(Value::from)];
        let message =
            (event, id, ".{0,8}").prop_map(|(event, id, text)| json!({"event": event, "id": id, "message": text}));
        prop_oneof![9 => message.prop_map(|message| message.to_string()), 1 => ".{0,20}"]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn whatever_an_adapter_prints_no_ask_is_answered_twice_or_unsent(parallel: bool, lines in prop::collection::vec(line(), 0..24)) {
            let file = TargetFile { adapter: Some(Vec::new()), features: parallel.then(|| "parallel".to_owned()).into_iter().collect(), ..TargetFile::default() };
            let mut talk = Talk::default();
            let mut adapter = Adapter::new(&file, json!({"op": "open"}), true);
            adapter.hear(r#"{"event": "ok"}"#, &mut talk).unwrap();
            (0..4).for_each(|id| adapter.ask(Ask { id, task: Task::Call, tool: "whoami".into() }, &mut talk));
            let mut answered = Vec::new();
            for line in lines {
                let sent = talk.outbox.len() - 1;
                if adapter.hear(&line, &mut talk).is_err() {
                    break;
                }
                for signal in talk.signals.drain(..) {
                    if let Signal::Answer(id, _) = signal {
                        prop_assert!(id < sent && !answered.contains(&id));
                        answered.push(id);
                    }
                }
                prop_assert!(parallel || talk.outbox.len() - 1 <= answered.len() + 1);
            }
        }
    }
}
