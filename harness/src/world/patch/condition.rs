//! When a patch applies.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::Header;
use crate::history::{Issuer, Party, Refusal};
use crate::world::draft::plain;
use crate::world::{Received, Site};

/// What must hold for a patch to apply: all of the keys that are given. In a pattern `*` stands for any text, case does
/// not count, and a leading `!` inverts it, so `"!*"` means absent. A list of patterns needs one of them to match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Condition {
    /// Whom the request is addressed to: `mcp`, `a`, `b` or `stranger`.
    pub party: OneOrMany<Site>,
    /// Whether the server accepted the request.
    pub outcome: Option<Outcome>,
    /// Why the server refused it.
    pub refusal: OneOrMany<Refusal>,
    /// A pattern for the HTTP method.
    pub method: OneOrMany<String>,
    /// A pattern for the path.
    pub path: OneOrMany<String>,
    /// A pattern for the JSON-RPC method.
    pub rpc: OneOrMany<String>,
    /// Patterns for headers.
    pub header: BTreeMap<Header, OneOrMany<String>>,
    /// Patterns for parameters in the query or the form, or for members of a JSON body.
    pub param: BTreeMap<String, OneOrMany<String>>,
}

/// Whether the server accepted a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// It did.
    Accepted,
    /// It refused, for any reason.
    Refused,
}

impl Condition {
    pub(super) fn looks_at_reply(&self) -> bool {
        self.outcome.is_some() || !self.refusal.0.is_empty()
    }

    pub(super) fn holds(&self, request: &Received, refusal: Option<Refusal>) -> bool {
        let party = match request.route.party {
            Party::Mcp => Site::Mcp,
            Party::Issuer(Issuer::A) => Site::A,
            Party::Issuer(Issuer::B) => Site::B,
            Party::Stranger => Site::Stranger,
        };
        self.party.admits(|site| *site == party)
            && self.outcome.is_none_or(|outcome| (outcome == Outcome::Refused) == refusal.is_some())
            && self.refusal.admits(|listed| Some(*listed) == refusal)
            && self.method.matches(Some(request.method.as_str()))
            && self.path.matches(Some(&request.path))
            && self.rpc.matches(request.json["method"].as_str())
            && self.header.iter().all(|(name, patterns)| patterns.matches(request.header(&name.0)))
            && self.param.iter().all(|(name, patterns)| patterns.matches(param(request, name).as_deref()))
    }
}

/// A parameter, wherever the request has it.
pub(super) fn param(request: &Received, name: &str) -> Option<String> {
    let member = || name.split('.').try_fold(&request.json, |value, key| value.get(key)).map(plain);
    request.form.get(name).or_else(|| request.query.get(name)).map(str::to_owned).or_else(member)
}

/// One value, or a list of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<T> OneOrMany<T> {
    /// An empty list admits everything.
    pub(super) fn admits(&self, test: impl FnMut(&T) -> bool) -> bool {
        self.0.is_empty() || self.0.iter().any(test)
    }
}

impl OneOrMany<String> {
    fn matches(&self, text: Option<&str>) -> bool {
        self.admits(|pattern| {
            let (inverted, pattern) = pattern.strip_prefix('!').map_or((false, pattern.as_str()), |rest| (true, rest));
            inverted != text.is_some_and(|text| glob(&pattern.to_ascii_lowercase(), &text.to_ascii_lowercase()))
        })
    }
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// An untagged enum would hide why a value is wrong.
impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            Value::Array(items) => items,
            one => vec![one],
        };
        items.into_iter().map(serde_json::from_value).collect::<Result<_, _>>().map(Self).map_err(D::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({"anyOf": [one, {"type": "array", "items": one}]})
    }
}
