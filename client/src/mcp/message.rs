//! A JSON-RPC message that is passed on byte for byte, with only its envelope parsed.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Turn;
use crate::redact::Redactor;

#[derive(Clone)]
pub(crate) struct Message {
    /// On one line.
    pub(crate) text: Bytes,
    pub(crate) id: Option<Value>,
    pub(crate) method: Option<String>,
    params: Option<Bytes>,
    result: Option<Bytes>,
    error: Option<Bytes>,
    pub(crate) turn: Turn,
}

/// An object whose values keep their exact text.
pub(super) type Members = BTreeMap<String, Box<RawValue>>;

impl Message {
    /// One message, or the messages of a batch.
    pub(crate) fn parse_all(text: Bytes) -> Option<Vec<Self>> {
        let json = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii();
        if !json.starts_with(b"[") {
            return Some(vec![Self::parse(text.slice_ref(json))?]);
        }
        let items: Vec<&RawValue> = serde_json::from_slice(json).ok()?;
        items.iter().map(|item| Self::parse(text.slice_ref(item.get().as_bytes()))).collect()
    }

    /// The messages in a whole body, which a server may have framed as events whatever it calls them.
    pub(crate) fn all_in(body: &Bytes) -> impl Iterator<Item = Self> + use<> {
        let as_events = || {
            let data = body.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"data:"));
            data.filter_map(|data| Self::parse_all(body.slice_ref(data))).flatten().collect()
        };
        Self::parse_all(body.clone()).unwrap_or_else(as_events).into_iter()
    }

    pub(crate) fn request(id: Value, method: &str, params: &impl Serialize) -> Self {
        Self::of(&json!({ "jsonrpc": "2.0", "id": id, "method": method })).with("params", params)
    }

    pub(crate) fn notification(method: &str, params: Option<Value>) -> Self {
        let bare = Self::of(&json!({ "jsonrpc": "2.0", "method": method }));
        params.map_or_else(|| bare.clone(), |params| bare.with("params", &params))
    }

    pub(crate) fn success(id: &Value, result: &Value) -> Self {
        Self::of(&json!({ "jsonrpc": "2.0", "id": id, "result": result }))
    }

    pub(crate) fn failure(id: &Value, code: i64, message: &str) -> Self {
        Self::of(&json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }))
    }

    /// The same with this member. The others keep their exact text.
    pub(crate) fn with(&self, name: &str, value: &impl Serialize) -> Self {
        Self { turn: self.turn.clone(), ..Self::of(&insert(Some(&self.text), name, value)) }
    }

    pub(super) fn with_param(&self, name: &str, value: &impl Serialize) -> Self {
        self.with("params", &insert(self.params.as_ref(), name, value))
    }

    fn of(object: &impl Serialize) -> Self {
        let text = serde_json::to_vec(object).ok().map(Bytes::from);
        text.and_then(Self::parse).expect("our own messages are well-formed")
    }

    /// The id, if the message awaits an answer.
    pub(crate) fn request_id(&self) -> Option<&Value> {
        self.id.as_ref().filter(|_| self.method.is_some())
    }

    pub(crate) fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    /// Whether it answers this id. Some servers send a number back as text, or with a fraction.
    pub(super) fn is_answer_to(&self, id: &Value) -> bool {
        let as_number = |own: &Value| own.as_f64().filter(|_| own.is_f64()).or_else(|| own.as_str()?.parse().ok());
        let is_same = |own: &Value| own == id || id.is_number() && as_number(own) == id.as_f64();
        self.method.is_none() && self.id.as_ref().is_some_and(is_same)
    }

    /// Whether it ends the request with this id. A server that could not read a request gives its error no id.
    pub(super) fn answers(&self, id: &Value) -> bool {
        self.is_answer_to(id) || self.method.is_none() && self.id.is_none() && self.error.is_some()
    }

    pub(crate) fn is_success(&self) -> bool {
        self.method.is_none() && self.error.is_none()
    }

    pub(crate) fn params<T: DeserializeOwned>(&self) -> Option<T> {
        interpret(self.params.as_ref()?)
    }

    pub(crate) fn result<T: DeserializeOwned>(&self) -> Option<T> {
        interpret(self.result.as_ref()?)
    }

    pub(super) fn error(&self) -> Option<Value> {
        interpret(self.error.as_ref()?)
    }

    pub(crate) fn error_code(&self) -> Option<i64> {
        self.error()?["code"].as_i64()
    }

    /// It gets the request's id. An error, or a tool's failure, loses any secret that it echoes; any other result is
    /// left exactly as it is.
    pub(super) fn as_answer_to(&self, id: &Value, redactor: &Redactor) -> Self {
        let unreadable = || Self::failure(id, INTERNAL_ERROR, "the server's error is unreadable");
        let own = || if self.id.as_ref() == Some(id) { self.clone() } else { self.with("id", id) };
        let answer = match (&self.error, &self.result) {
            (Some(error), _) => redacted(error, redactor).map(|error| unreadable().with("error", &error)),
            (_, Some(result)) if self.is_tool_failure() => {
                redacted(result, redactor).map(|it| own().with("result", &it))
            }
            _ => Some(own()),
        };
        answer.unwrap_or_else(unreadable)
    }

    /// A log message loses any secret that it echoes, and is dropped if that leaves no JSON.
    pub(super) fn for_host(self, redactor: &Redactor) -> Option<Self> {
        match self.params.as_ref().filter(|_| self.is("notifications/message")) {
            Some(params) => redacted(params, redactor).map(|params| self.with("params", &params)),
            None => Some(self),
        }
    }

    fn is_tool_failure(&self) -> bool {
        #[derive(Deserialize)]
        struct ToolResult {
            #[serde(default, rename = "isError")]
            is_error: bool,
        }
        self.result().is_some_and(|ToolResult { is_error }| is_error)
    }

    fn parse(mut text: Bytes) -> Option<Self> {
        let mut envelope: Envelope<'_> = serde_json::from_slice(&text).ok().filter(|_| text.starts_with(b"{"))?;
        if text.contains(&b'\n') || text.contains(&b'\r') {
            text = on_one_line(&text);
            envelope = serde_json::from_slice(&text).ok()?;
        }
        let part = |raw: Option<&RawValue>| raw.map(|raw| text.slice_ref(raw.get().as_bytes()));
        let (params, result, error) = (part(envelope.params), part(envelope.result), part(envelope.error));
        let (id, method) = (envelope.id, envelope.method);
        (id.is_some() || method.is_some() || error.is_some()).then_some(Self {
            text,
            id,
            method,
            params,
            result,
            error,
            turn: Turn::default(),
        })
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// In valid JSON a line break can only be white space.
pub(super) fn on_one_line(json: &[u8]) -> Bytes {
    json.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect()
}

fn redacted(json: &[u8], redactor: &Redactor) -> Option<Box<RawValue>> {
    RawValue::from_string(redactor.redact(&String::from_utf8_lossy(json))).ok()
}

fn insert(object: Option<&Bytes>, name: &str, value: &impl Serialize) -> Members {
    let mut members: Members = object.and_then(|object| interpret(object)).unwrap_or_default();
    members.extend(to_raw_value(value).ok().map(|value| (name.to_owned(), value)));
    members
}

fn interpret<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json).or_else(|_| serde_json::from_slice(&without_lone_surrogates(json))).ok()
}

/// JavaScript leaves half a pair when it cuts a string. JSON allows that and Rust does not, so it becomes U+FFFD.
fn without_lone_surrogates(json: &[u8]) -> Vec<u8> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (json.to_vec(), 0);
    while at < json.len() {
        at += match (json[at], unit(at)) {
            (_, Some(0xd800..=0xdbff)) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => 12,
            (_, Some(0xd800..=0xdfff)) => {
                mended[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            (b'\\', _) => 2,
            _ => 1,
        };
    }
    mended
}

pub(crate) const LARGEST_MESSAGE: usize = 128 << 20;

pub(crate) const METHOD_NOT_FOUND: i64 = -32601;
pub(super) const INVALID_PARAMS: i64 = -32602;
pub(crate) const INTERNAL_ERROR: i64 = -32603;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_message_is_put_on_one_line_and_otherwise_kept(text in any::<String>(), digits in "[1-9][0-9]{0,40}", gap in "[ \r\n]{0,3}") {
            let wire = format!(r#"{{{gap}"id":7,{gap}"result":{{"n":{digits}.0,{gap}"t":{}}},"new":1}}"#, json!(text));
            let messages = Message::parse_all(format!("[{gap}{wire},{wire}]").into()).unwrap();
            prop_assert_eq!(messages.len(), 2);
            prop_assert!(messages[1].answers(&json!(7)));
            prop_assert_eq!(&messages[1].text, &wire.replace(['\r', '\n'], " "));
        }

        #[test]
        fn whatever_is_accepted_is_a_json_object(noise in r#"("id"|"method"|"error"|null|[\[\]{}:,1 ])*"#) {
            for message in Message::parse_all(noise.into()).into_iter().flatten() {
                prop_assert!(serde_json::from_slice::<Value>(&message.text).unwrap().is_object());
            }
        }
    }
}
