//! Texts with placeholders for what is only known once a world runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::condition::param;
use crate::document::did_you_mean;
use crate::history::Issuer;
use crate::world::draft::{Draft, plain};
use crate::world::{Received, Site, World};

/// A text that may hold placeholders, such as `{mcp-url}` or `{param:state}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Template(String);

/// JSON whose strings may hold placeholders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
pub struct JsonTemplate(Value);

impl Template {
    /// Each placeholder, with what it stands for.
    pub const PLACEHOLDERS: [(&str, &str); 17] = [
        ("mcp", "the MCP server's origin"),
        ("a", "the origin of A's listener"),
        ("b", "the origin of B's listener"),
        ("stranger", "the third party's origin"),
        ("mcp-url", "the MCP endpoint"),
        ("issuer", "the identifier of the issuer that the MCP server names first"),
        ("issuer-a", "A's identifier"),
        ("issuer-b", "B's identifier"),
        ("resource", "the `resource` that the MCP server publishes"),
        ("resource-metadata", "the URL that the challenge points at"),
        ("origin", "the origin that the request went to"),
        ("path", "the request's path"),
        ("param:NAME", "a parameter or JSON member of the request"),
        ("request-header:NAME", "a header of the request"),
        ("member:NAME", "a member of the reply, before this patch"),
        ("header:NAME", "a header of the reply, before this patch"),
        ("fill:N", "N filler characters, at most 64 MiB"),
    ];
    const MOST_FILL: usize = 64 << 20;

    pub(in crate::world) fn new(text: &str) -> Self {
        Self(text.to_owned())
    }

    /// Fills in only the world's fixed addresses. The resource is itself such a template, so it cannot be one of them.
    pub(in crate::world) fn fill_addresses(&self, world: &World) -> String {
        expand(&self.0, &mut |name, _| address(world, name))
    }

    pub(super) fn fill(&self, world: &World, request: &Received, draft: &Draft) -> String {
        expand(&self.0, &mut |name, argument| lookup(world, request, draft, name, argument))
    }
}

impl JsonTemplate {
    /// A string that is one `{member:…}` or `{param:…}` and names a JSON value keeps that value's type.
    pub(super) fn fill(&self, world: &World, request: &Received, draft: &Draft) -> Value {
        let mut filled = self.0.clone();
        for_each_string(&mut filled, &mut |value, text| {
            let whole = |prefix, source| at(source, text.strip_prefix(prefix)?.strip_suffix('}')?).cloned();
            let typed = whole("{member:", &draft.members).or_else(|| whole("{param:", &request.json));
            *value = typed.unwrap_or_else(|| Template::new(text).fill(world, request, draft).into());
        });
        filled
    }
}

fn address(world: &World, name: &str) -> Option<String> {
    let layout = &world.layout;
    let address = match name {
        "mcp" => layout.origin(Site::Mcp),
        "a" => layout.origin(Site::A),
        "b" => layout.origin(Site::B),
        "stranger" => layout.origin(Site::Stranger),
        "mcp-url" => return Some(world.mcp_url()),
        "issuer" => &layout.home(layout.first_listed()).id,
        "issuer-a" => world.issuer_url(Issuer::A),
        "issuer-b" => world.issuer_url(Issuer::B),
        _ => return None,
    };
    Some(address.to_owned())
}

fn lookup(world: &World, request: &Received, draft: &Draft, name: &str, argument: &str) -> Option<String> {
    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    match name {
        "resource" => Some(world.resource()),
        "resource-metadata" => world.resource_metadata_url(0),
        "origin" => Some(request.origin.clone()),
        "path" => Some(request.path.clone()),
        "param" => param(request, argument),
        "request-header" => request.headers.get(argument).map(text),
        "member" => at(&draft.members, argument).map(plain),
        "header" => draft.headers.get(argument).map(text),
        "fill" => Some("x ".repeat(argument.parse::<usize>().ok()?.div_ceil(2))),
        _ => address(world, name),
    }
}

fn at<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    name.split('.').try_fold(value, |value, key| value.get(key))
}

/// Braces that do not hold a lower-case word, as in JSON, are ordinary text. What has no value is left empty.
fn expand(text: &str, lookup: &mut dyn FnMut(&str, &str) -> Option<String>) -> String {
    let mut pieces = text.split('{');
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let placeholder =
            piece.split_once('}').map(|(inner, rest)| (inner.split_once(':').unwrap_or((inner, "")), rest));
        let is_word =
            |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_lowercase() || b"-_".contains(&b));
        match placeholder {
            Some(((name, argument), rest)) if is_word(name) => {
                expanded.extend([&lookup(name, argument).unwrap_or_default(), rest]);
            }
            _ => expanded.extend(["{", piece]),
        }
    }
    expanded
}

fn for_each_string(value: &mut Value, visit: &mut dyn FnMut(&mut Value, &str)) {
    match value {
        Value::String(text) => {
            let text = text.clone();
            visit(value, &text);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| for_each_string(item, visit)),
        Value::Object(members) => members.values_mut().for_each(|member| for_each_string(member, visit)),
        _ => {}
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names = Self::PLACEHOLDERS.map(|(name, _)| name.split(':').next().unwrap_or(name));
        let mut fault = None;
        expand(&text, &mut |name, argument| {
            if !names.contains(&name) {
                fault = Some(format!("unknown placeholder `{name}`{}", did_you_mean(name, names)));
            } else if name == "fill" && !argument.parse().is_ok_and(|length: usize| length <= Self::MOST_FILL) {
                fault = Some(format!("`fill` takes a length of at most {}, not `{argument}`", Self::MOST_FILL));
            }
            None
        });
        fault.map_or(Ok(Self(text)), Err)
    }
}

impl TryFrom<Value> for JsonTemplate {
    type Error = String;

    fn try_from(mut value: Value) -> Result<Self, String> {
        let mut fault = None;
        for_each_string(&mut value, &mut |_, text| fault = fault.take().or(Template::try_from(text.to_owned()).err()));
        fault.map_or(Ok(Self(value)), Err)
    }
}
