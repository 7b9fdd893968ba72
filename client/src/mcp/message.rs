//! A JSON-RPC message that is passed on byte for byte, with only its envelope parsed.

use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::redact::Redactor;

#[derive(Clone)]
pub(crate) struct Message {
    /// On one line.
    pub(crate) text: Bytes,
    pub(crate) id: Option<Value>,
    pub(crate) method: Option<String>,
    pub(super) params: Option<Bytes>,
    result: Option<Bytes>,
    error: Option<Bytes>,
}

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

    pub(crate) fn request(id: Value, method: &str, params: &Value) -> Self {
        Self::of(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }))
    }

    pub(crate) fn success(id: &Value, result: &Value) -> Self {
        Self::of(&json!({ "jsonrpc": "2.0", "id": id, "result": result }))
    }

    pub(crate) fn failure(id: &Value, code: i64, message: &str) -> Self {
        Self::of(&json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }))
    }

    pub(super) fn of(object: &impl serde::Serialize) -> Self {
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

    /// A server that could not read a request gives its error no id.
    pub(super) fn answers(&self, id: &Value) -> bool {
        self.method.is_none() && self.id.as_ref().map_or(self.error.is_some(), |own| own == id)
    }

    pub(crate) fn params<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(self.params.as_ref()?).ok()
    }

    pub(super) fn result<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(self.result.as_ref()?).ok()
    }

    pub(super) fn error(&self) -> Option<Value> {
        serde_json::from_slice(self.error.as_ref()?).ok()
    }

    /// An error gets the request's id, and loses any token that it echoes. A result is left exactly as it is.
    pub(super) fn as_answer_to(&self, id: &Value, redactor: &Redactor) -> Self {
        let Some(error) = &self.error else { return self.clone() };
        let error = serde_json::from_str(&redactor.redact(&String::from_utf8_lossy(error)));
        let error = error.unwrap_or_else(|_| json!({ "code": -32603, "message": "the server's error is unreadable" }));
        Self::of(&json!({ "jsonrpc": "2.0", "id": id, "error": error }))
    }

    fn parse(mut text: Bytes) -> Option<Self> {
        let mut envelope: Envelope<'_> = serde_json::from_slice(&text).ok().filter(|_| text.starts_with(b"{"))?;
        // In valid JSON a line break can only be white space.
        if text.contains(&b'\n') || text.contains(&b'\r') {
            text = text.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }).collect();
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

pub(crate) const LARGEST_MESSAGE: usize = 128 << 20;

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
