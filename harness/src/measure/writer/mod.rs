//! Writes the preset under which a world gives the same measurement.

mod discovery;
mod login;
mod refresh;

use serde::Serialize;
use serde_json::{Value, json};

use super::{ErrorBody, ErrorShape, Measurement};
use crate::document::dotted;
use crate::world::Config;

impl Measurement {
    /// The text of a preset file. What was not measured keeps the strict default, and is listed in a comment.
    pub fn preset(&self, description: &str) -> String {
        let defaults = json!(Config::default());
        let mut writer = Writer { defaults, quirks: Vec::new(), keys: Vec::new(), patches: Vec::new() };
        discovery::write(&mut writer, self);
        login::write(&mut writer, self);
        refresh::write(&mut writer, &self.refresh);

        let mut text = format!("description = {}\n", toml_value(description));
        if !writer.quirks.is_empty() {
            let lines: String = writer.quirks.iter().map(|quirk| format!("  \"{quirk}\",\n")).collect();
            text += &format!("include = [\n{lines}]\n");
        }
        let unmeasured = self.facts().into_iter().filter(|(_, finding)| finding.is_none());
        let unmeasured: String = unmeasured.map(|(subject, _)| format!("#   {subject}\n")).collect();
        if !unmeasured.is_empty() {
            text += &format!("\n# Not measured, and so as in the default world:\n{unmeasured}");
        }
        text += "\n[world]\n";
        writer.keys.sort_by(|a, b| a.0.cmp(&b.0));
        text.extend(writer.keys.iter().map(|(key, value)| format!("{key} = {}\n", toml_value(value))));
        for patch in &writer.patches {
            text += "\n[[world.patches]]\n";
            let patch = toml::Table::try_from(patch).expect("a patch has no null");
            text.extend(dotted(&patch).into_iter().map(|(key, value)| format!("{key} = {value}\n")));
        }
        text
    }
}

struct Writer {
    defaults: Value,
    quirks: Vec<&'static str>,
    keys: Vec<(String, Value)>,
    patches: Vec<Value>,
}

/// The world's reasons for refusing an access token.
const BAD_ACCESS: [&str; 4] = ["unknown-token", "expired", "revoked", "wrong-audience"];
const TOKEN_ENDPOINT: [&str; 2] = ["token", "refresh"];

impl Writer {
    fn quirk(&mut self, name: &'static str) {
        self.quirks.push(name);
    }

    fn quirk_if(&mut self, holds: bool, name: &'static str) {
        self.quirks.extend(holds.then_some(name));
    }

    /// Sets a key, unless the value is unknown or the default.
    fn set(&mut self, key: &str, value: impl Serialize) {
        let value = json!(value);
        if !value.is_null() && Some(&value) != self.defaults.pointer(&format!("/{}", key.replace('.', "/"))) {
            self.set_over_quirk(key, value);
        }
    }

    /// Sets a key that a quirk may have moved from its default.
    fn set_over_quirk(&mut self, key: &str, value: impl Serialize) {
        self.keys.push((key.to_owned(), json!(value)));
    }

    /// Alters the replies to the requests that an endpoint accepts.
    fn amend(&mut self, endpoint: impl Serialize, change: Value) {
        self.patch(json!({"endpoint": endpoint, "when": {"outcome": "accepted"}}), change);
    }

    /// Gives the refusals that `selector` picks the shape that was seen, where the world's own is `usual`.
    fn reshape(&mut self, selector: Value, usual: &ErrorShape, seen: &ErrorShape) {
        let mut change = if seen.body == usual.body { json!({}) } else { seen.body.as_change() };
        if seen.status != usual.status {
            change["status"] = seen.status.into();
        }
        if change != json!({}) {
            self.patch(selector, change);
        }
    }

    /// Refuses the requests that `selector` picks before the server sees them.
    fn refuse(&mut self, mut selector: Value, seen: &ErrorShape) {
        (selector["instead"], selector["status"]) = (true.into(), seen.status.into());
        self.patch(selector, seen.body.as_change());
    }

    fn patch(&mut self, mut selector: Value, change: Value) {
        for (key, value) in change.as_object().into_iter().flatten() {
            selector[key] = value.clone();
        }
        self.patches.push(selector);
    }
}

impl ErrorBody {
    fn as_change(&self) -> Value {
        match self {
            Self::Oauth(error) => json!({"members": {"error": error}}),
            Self::JsonRpc => {
                json!({"json": {"jsonrpc": "2.0", "error": {"code": -32000, "message": "Refused"}}, "nulls": ["id"]})
            }
            Self::JsonRpcAnswer => {
                json!({"json": {"jsonrpc": "2.0", "id": "{param:id}", "error": {"code": -32000, "message": "Refused"}}})
            }
            Self::OtherJson => json!({"json": {"message": "Refused"}}),
            Self::Html => {
                json!({"headers": {"content-type": "text/html"}, "body": "<!doctype html><title>Refused</title>"})
            }
            Self::Text => json!({"body": "Refused"}),
            Self::Empty => json!({"body": ""}),
            Self::NotCaptured => json!({}),
        }
    }
}

fn toml_value(value: impl Serialize) -> toml::Value {
    toml::Value::try_from(value).expect("a measurement has no null and no huge number")
}
