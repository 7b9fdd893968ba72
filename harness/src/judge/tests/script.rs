//! Builds a recording from a short script, such as `login a; expire; a calls; a uses AT1 401; a asks`.
//!
//! Each word after a request's own is its answer: a status, the secrets that it issues, or one of the words in
//! [`Script::answer`]. `; `-separated items happen in order, a millisecond apart.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::history::*;
use crate::judge::Recorded;
use crate::plan::Plan;
use crate::world::{Migration, Origins, Revocation};

#[derive(Default)]
struct Script {
    history: History,
    now: Moment,
    /// The process that each name stands for, until it ends.
    running: HashMap<Name, Process>,
    logins: u64,
    plan: Plan,
}

pub(super) fn record(plan: &Plan, text: &str) -> Recorded {
    let mut script = Script { plan: plan.clone(), ..Script::default() };
    text.split(';').for_each(|item| script.play(&item.split_whitespace().collect::<Vec<_>>()));
    let [mcp, a, b, stranger] = ["mcp", "a", "b", "stranger"].map(|site| format!("https://{site}"));
    let (config, mcp_urls) =
        (plan.config(&toml::Table::new()).unwrap(), vec![format!("{mcp}/mcp"); plan.servers.len() + 1]);
    Recording { history: script.history, config, origins: Origins { mcp, a, b, stranger }, mcp_urls }.into()
}

impl Script {
    fn play(&mut self, words: &[&str]) {
        match *words {
            [] => {}
            ["login", name, ref tokens @ ..] => {
                self.logins += 1;
                let usual = [format!("AT{}", self.logins), format!("RT{}", self.logins)];
                let tokens = if tokens.is_empty() { usual.join(" ") } else { tokens.join(" ") };
                for item in [format!("{name} logs-in"), format!("{name} redeems {tokens}"), format!("{name} works")] {
                    self.play(&item.split(' ').collect::<Vec<_>>());
                }
            }
            ["step"] => {
                let at = self.tick();
                self.history.steps.push(at);
            }
            ["wait", seconds] => self.now.at += Duration::from_secs_f64(seconds.parse().unwrap()),
            ["expire"] => self.note(Happening::Expired(Expiry::AtServer)),
            ["run-out"] => self.note(Happening::Expired(Expiry::ByClock)),
            ["revoke"] => self.note(Happening::Revoked(Revocation::Grant)),
            ["revoke-at", server] => self.note(Happening::RevokedAt(server.parse::<usize>().unwrap() - 1)),
            ["arm", name] => self.note_store(StoreEvent::Armed(name.parse().unwrap())),
            ["inspect", path, token] => {
                let (access, secrets) = (Access { mode: 0o600, folders: Vec::new() }, Vec::from_iter(secret(token)));
                let file = StoreFile { path: path.to_owned(), access, secrets, is_token_file: false, digest: 0 };
                self.note(Happening::Inspected(vec![file]));
            }
            ["set"] => self.note(Happening::Configured),
            ["migrate", how] => self.note(Happening::Migrated(named::<Migration>(how))),
            ["tamper", how] => self.note(Happening::Tampered(named(how))),
            ["release", ref answer @ ..] => {
                let held = self.history.exchanges.iter().position(|it| it.ended.is_none()).unwrap();
                self.answer(held, answer);
            }
            [name, verb, ref rest @ ..] => self.act(name.parse().unwrap(), verb, rest),
            _ => panic!("no such item: {words:?}"),
        }
    }

    fn act(&mut self, name: Name, verb: &str, rest: &[&str]) {
        let born = self.now.seq + 1;
        let process = *self.running.entry(name).or_insert(Process { name, born });
        let own = |token: &str| Party::Issuer(secret(token).unwrap().issuer);
        match (verb, rest) {
            ("logs-in", _) => self.begin(process, Task::Login, false),
            ("logs-out", _) => self.begin(process, Task::Logout, false),
            ("calls", _) => self.begin(process, Task::Call, false),
            ("closes", _) => self.begin(process, Task::Call, true),
            ("must", [expect]) => self.history.operations.last_mut().unwrap().expect = Some(named(expect)),
            ("works", _) => self.end(process, Outcome::Worked),
            ("asks", _) => self.end(process, Outcome::NeedsLogin(String::new())),
            ("fails", _) => self.end(process, Outcome::Error(String::new())),
            ("hangs", _) => self.end(process, Outcome::Hung(String::new())),
            ("crashes", _) => self.end(process, Outcome::Crashed("SIGSEGV".into())),
            ("dies", _) => self.note(Happening::Died(process, "SIGSEGV".into())),
            ("cancelled", _) => self.interrupt(process, Happening::Cancelled(process)),
            ("signalled", _) => self.interrupt(process, Happening::Signalled(process)),
            ("killed", _) => {
                self.interrupt(process, Happening::Killed(process));
                self.running.remove(&name);
            }
            ("does", [call, file, words @ ..]) => self.store_call(process, named(call), file, words),
            ("floods", _) => self.note_store(StoreEvent::Flooded(process)),
            ("prints", [token]) => {
                let log = Redacted { text: (*token).to_owned(), secrets: Vec::from_iter(secret(token)) };
                self.history.outputs.push(Output { process, log });
            }
            ("redeems", [first, ..]) => self.send(process, (own(first), Endpoint::Token), "/oauth/token", None, rest),
            ("uses", [token, answer @ ..]) => {
                self.send(process, (Party::Mcp, Endpoint::Mcp), "/mcp", secret(token), answer)
            }
            ("authorizes", _) => {
                self.send(process, (Party::Issuer(Issuer::A), Endpoint::Authorize), "/authorize", None, &[]);
            }
            ("listens", _) => {
                self.send(process, (Party::Mcp, Endpoint::Mcp), "/mcp", None, &["405"]);
                let request = &mut self.history.exchanges.last_mut().unwrap().request;
                (request.method, request.json) = ("GET".into(), Value::Null);
            }
            ("refreshes", [token, answer @ ..]) => {
                self.send(process, (own(token), Endpoint::Refresh), "/oauth/token", secret(token), answer);
            }
            ("discovers", [member, value]) => {
                self.send(process, (Party::Issuer(Issuer::A), Endpoint::ServerMetadata), "/.well-known", None, &[]);
                self.history.exchanges.last_mut().unwrap().committed.as_mut().unwrap().1.json = json!({*member: value});
            }
            ("sends", [token, party, path, answer @ ..]) => {
                let parties = [("a", Party::Issuer(Issuer::A)), ("b", Party::Issuer(Issuer::B)), ("mcp", Party::Mcp)];
                let party = parties.iter().find(|(site, _)| site == party).map_or(Party::Stranger, |it| it.1);
                self.send(process, (party, Endpoint::Other), path, secret(token), answer);
            }
            _ => panic!("no such verb: {verb} {rest:?}"),
        }
    }

    fn send(&mut self, by: Process, to: (Party, Endpoint), path: &str, secret: Option<Secret>, answer: &[&str]) {
        let fields =
            |pairs: &[(&str, &str)]| Fields(pairs.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect());
        let site = match to.0 {
            Party::Issuer(issuer) => format!("{issuer:?}").to_lowercase(),
            party => party.to_string(),
        };
        let client = answer.iter().find_map(|word| self::secret(word.strip_prefix("as-")?));
        let call = json!({"id": 1, "method": "tools/call", "params": {"name": "whoami"}});
        let request = Request {
            party: to.0,
            server: self.plan.server_of(by.name),
            endpoint: to.1,
            method: "POST".into(),
            origin: format!("https://{site}"),
            path: path.into(),
            query: Fields::default(),
            headers: fields(&[("accept", "*/*"), ("mcp-session-id", "1")]),
            form: fields(&[("client_id", "x"), ("refresh_token", "x")]),
            json: if to.1 == Endpoint::Mcp { call } else { Value::Null },
            secrets: secret.into_iter().chain(client).map(|secret| (secret, Place::Body)).collect(),
        };
        let by = match () {
            () if answer.contains(&"anonymously") => Sender::Unknown,
            () if answer.contains(&"as-daemon") => Sender::Daemon(by),
            () => Sender::Process(by),
        };
        let arrived = self.tick();
        self.history.exchanges.push(Exchange { arrived, by, request, held: None, committed: None, ended: None });
        let index = self.history.exchanges.len() - 1;
        if answer.contains(&"held") {
            self.history.exchanges[index].held = Some(self.tick());
        } else {
            self.answer(index, answer);
        }
    }

    fn answer(&mut self, index: usize, words: &[&str]) {
        let (committed, ended) = (self.tick(), self.tick());
        let exchange = &mut self.history.exchanges[index];
        let is_call = exchange.request.rpc_method().is_some();
        let issued: Vec<_> = words.iter().filter_map(|word| secret(word)).collect();
        let mut reply = Reply { status: 200, served: is_call, ran_tool: is_call, issued, ..Reply::default() };
        reply.json = json!({"id": 1, "result": {}});
        let mut ending = Ending::Delivered;
        for word in words {
            let mut refuse = |status, refusal| reply = Reply { status, refusal: Some(refusal), ..Reply::default() };
            match *word {
                "401" => refuse(401, Refusal::Expired),
                "404" => refuse(404, Refusal::NotFound),
                "405" => refuse(405, Refusal::Malformed),
                "no-session" => refuse(404, Refusal::Session),
                "other-session" => refuse(403, Refusal::Session),
                "no-scope" => refuse(403, Refusal::InsufficientScope),
                "wrong-audience" => refuse(401, Refusal::WrongAudience),
                "wrong-client" => refuse(400, Refusal::UnknownClient),
                "spent" => refuse(400, Refusal::Spent),
                "revoked" => refuse(400, Refusal::Revoked),
                "cut" => ending = Ending::Dropped,
                "503" => ending = Ending::Failed(503),
                "abandoned" => ending = Ending::Abandoned,
                "rotated" => reply.rotated = exchange.request.secret(SecretKind::Refresh),
                "invalid_grant" => reply.json = json!({"error": "invalid_grant"}),
                "answered" => reply.json = json!({"id": 1, "error": {}}),
                _ => {
                    if let Some(status) = word.strip_prefix("patched-") {
                        (reply.status, reply.patched, reply.served) = (status.parse().unwrap(), true, false);
                        reply.json = Value::Null;
                    }
                }
            }
        }
        let acted = ending == Ending::Delivered || !reply.issued.is_empty() || words.contains(&"ran");
        (exchange.committed, exchange.ended) = (acted.then_some((committed, reply)), Some((ended, ending)));
    }

    /// A call on a file of the store, which exists unless it is `missing`. A rename has `from-FILE`.
    fn store_call(&mut self, process: Process, call: Call, file: &str, words: &[&str]) {
        let has = |word| words.contains(&word);
        let call = StoreCall {
            process,
            call,
            file: format!("store/{file}"),
            from: words.iter().find_map(|word| Some(format!("store/{}", word.strip_prefix("from-")?))),
            manner: Manner { creates: has("creating"), exclusive: has("exclusive"), ..Manner::default() },
            access: (!has("missing")).then(|| Access { mode: 0o600, folders: Vec::new() }),
            length: 100,
            secrets: words.iter().filter_map(|word| secret(word)).collect(),
        };
        self.note_store(match words.last().copied() {
            Some("held") => StoreEvent::Stopped(call, Interference::Hold),
            Some("killed") => StoreEvent::Stopped(call, Interference::Kill),
            Some("failed") => StoreEvent::Stopped(call, Interference::Fail(StoreError::Eio)),
            Some("resumed") => StoreEvent::Resumed(call),
            _ => StoreEvent::Made(call),
        });
    }

    fn note_store(&mut self, event: StoreEvent) {
        self.note(Happening::Store(Box::new(event)));
    }

    fn begin(&mut self, process: Process, task: Task, closing: bool) {
        let started = self.tick();
        let (replica, server, finished, expect) = (None, self.plan.server_of(process.name), None, None);
        self.history.operations.push(Operation { task, process, replica, server, started, finished, expect, closing });
    }

    fn end(&mut self, process: Process, outcome: Outcome) {
        let at = self.tick();
        let mut open = self.history.operations.iter_mut().filter(|it| it.process == process && it.finished.is_none());
        open.next().into_iter().for_each(|operation| operation.finished = Some((at, outcome.clone())));
    }

    fn interrupt(&mut self, process: Process, what: Happening) {
        self.note(what);
        self.end(process, Outcome::Interrupted);
    }

    fn note(&mut self, what: Happening) {
        let at = self.tick();
        self.history.events.push(Event { at, what });
    }

    fn tick(&mut self) -> Moment {
        self.now = Moment { seq: self.now.seq + 1, at: self.now.at + Duration::from_millis(1) };
        self.now
    }
}

/// `RT2`, or `RT2@B`.
fn secret(word: &str) -> Option<Secret> {
    use SecretKind::*;
    let (word, issuer) = word.strip_suffix("@B").map_or((word, Issuer::A), |word| (word, Issuer::B));
    let kinds = [("AT", Access), ("RT", Refresh), ("CODE", Code), ("SECRET", ClientSecret), ("CLIENT", ClientId)];
    kinds
        .into_iter()
        .find_map(|(start, kind)| Some(Secret { kind, serial: word.strip_prefix(start)?.parse().ok()?, issuer }))
}

fn named<T: serde::de::DeserializeOwned>(word: &str) -> T {
    serde_json::from_value(word.into()).unwrap()
}
