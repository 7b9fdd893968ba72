//! The headers in which a stateless request repeats parts of its body, for gateways that read no JSON.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use super::Message;
use super::stateless::Params;
use crate::text::excerpt;

/// For each tool, the arguments that its schema marks with `x-mcp-header`.
#[derive(Default)]
pub(super) struct Tools(Mutex<HashMap<String, Vec<Mark>>>);

struct Mark {
    header: HeaderName,
    /// A JSON pointer into the arguments.
    pointer: String,
}

impl Tools {
    pub(super) fn mirror(&self, message: &Message) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut add = |name: HeaderName, value: &str| headers.extend(header_value(value).map(|value| (name, value)));
        let Some(method) = &message.method else { return headers };
        add(HeaderName::from_static("mcp-method"), method);
        let params: Params = message.params().unwrap_or_default();
        let name = match method.as_str() {
            "tools/call" | "prompts/get" => params.name,
            "resources/read" => params.uri,
            "tasks/get" | "tasks/update" | "tasks/cancel" => params.task_id,
            _ => None,
        };
        let Some(name) = name else { return headers };
        add(HeaderName::from_static("mcp-name"), &name);
        if let Some(marks) = self.known().get(&name).filter(|marks| message.is("tools/call") && !marks.is_empty()) {
            let params: Value = message.params().unwrap_or_default();
            for Mark { header, pointer } in marks {
                match params["arguments"].pointer(pointer) {
                    Some(Value::String(text)) => add(header.clone(), text),
                    Some(plain @ (Value::Number(_) | Value::Bool(_))) => add(header.clone(), &plain.to_string()),
                    _ => {}
                }
            }
        }
        headers
    }

    /// Takes in a page of `tools/list`. A tool whose marks break the rules is taken out of it, as the specification
    /// demands; the result says whether any was.
    pub(super) fn learn(&self, page: &mut Value) -> bool {
        let Some(tools) = page.get_mut("tools").and_then(Value::as_array_mut) else { return false };
        let listed = tools.len();
        tools.retain(|tool| {
            let name = tool["name"].as_str().unwrap_or_default();
            let marks = valid_marks(&tool["inputSchema"]);
            if marks.is_none() {
                tracing::warn!("leaving out the tool {}: its `x-mcp-header` is not valid", excerpt(name));
            }
            marks.map(|marks| self.known().insert(name.to_owned(), marks)).is_some()
        });
        tools.len() < listed
    }

    pub(super) fn knows(&self, tool: &str) -> bool {
        self.known().contains_key(tool)
    }

    pub(super) fn forget(&self, tool: &str) {
        self.known().remove(tool);
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Vec<Mark>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each mark in the schema must be a usable one, and name a header of its own.
fn valid_marks(schema: &Value) -> Option<Vec<Mark>> {
    let marks = usable_marks(schema, "");
    let headers: HashSet<_> = marks.iter().map(|mark| &mark.header).collect();
    (headers.len() == count_marks(schema)).then_some(marks)
}

/// Those with a header's name, on a string, an integer or a boolean that only `properties` lead to.
fn usable_marks(schema: &Value, at: &str) -> Vec<Mark> {
    let of_property = |(name, schema): (&String, &Value)| {
        let pointer = format!("{at}/{}", name.replace('~', "~0").replace('/', "~1"));
        let mut found = usable_marks(schema, &pointer);
        let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let mut types = types.iter().filter(|kind| *kind != "null").peekable();
        let is_plain =
            types.peek().is_some() && types.all(|kind| matches!(kind.as_str(), Some("string" | "integer" | "boolean")));
        let name = schema[MARK].as_str().filter(|name| is_plain && !name.is_empty());
        let header = name.and_then(|name| format!("mcp-param-{name}").try_into().ok());
        found.extend(header.map(|header| Mark { header, pointer }));
        found
    };
    schema["properties"].as_object().into_iter().flatten().flat_map(of_property).collect()
}

fn count_marks(schema: &Value) -> usize {
    match schema {
        // An object under that name is the schema of a property that happens to be called so.
        Value::Object(members) => members
            .iter()
            .map(|(name, value)| if name == MARK && !value.is_object() { 1 } else { count_marks(value) })
            .sum(),
        Value::Array(items) => items.iter().map(count_marks).sum(),
        _ => 0,
    }
}

fn header_value(text: &str) -> Option<HeaderValue> {
    let looks_wrapped = text.starts_with("=?base64?") && text.ends_with("?=");
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && !looks_wrapped;
    let value = if is_plain { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
    value.try_into().ok()
}

const MARK: &str = "x-mcp-header";
