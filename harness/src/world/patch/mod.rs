//! Quirks of mere shape, as data: alterations to an endpoint's reply.

mod condition;
mod template;

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use flate2::bufread::{GzEncoder, ZlibEncoder};
use http::{HeaderName, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use condition::{Condition, OneOrMany, Outcome};
pub use template::{JsonTemplate, Template};

use super::draft::{Draft, Shape, header_value, plain};
use super::{Received, Stream, World};
use crate::history::{Endpoint, Refusal};

/// An alteration to replies. Members are those of a JSON or form body, or the parameters of the redirect from the
/// authorization endpoint. A name with dots reaches into nested objects. Texts may hold placeholders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Patch {
    /// The endpoints whose replies it alters; all of them if left out. `token` does not include `refresh`.
    pub endpoint: OneOrMany<Endpoint>,
    /// What else must hold.
    pub when: Condition,
    /// Only for these among the matching requests, counted from 1.
    pub nth: OneOrMany<u64>,
    /// Only from this matching request on.
    pub from: u64,
    /// The server never sees the request, so nothing is spent or issued. The patch starts from an empty 200.
    pub instead: bool,
    /// What the history records as the reason for refusing, such as `blocked` for a firewall.
    pub refusal: Option<Refusal>,
    /// The HTTP status.
    pub status: Option<Status>,
    /// Redirects to this URL, by default with 307. It implies `instead` unless `when` looks at the reply.
    pub redirect: Option<Template>,
    /// Sends the browser here, with the same parameters, in place of the client's redirect URI.
    pub callback: Option<Template>,
    /// Headers to set. A list gives several lines, and an empty list removes the header.
    pub headers: BTreeMap<Header, OneOrMany<Template>>,
    /// Replaces the body by this text.
    pub body: Option<Template>,
    /// Replaces the body by this JSON.
    pub json: Option<JsonTemplate>,
    /// Members to rename or move, as `old = "new"`.
    pub rename: BTreeMap<String, String>,
    /// Members to set. Tables merge. In a form or a redirect, a list repeats the parameter.
    pub members: Option<JsonTemplate>,
    /// Members to remove.
    pub remove: Vec<String>,
    /// Members to set to null.
    pub nulls: Vec<String>,
    /// Members to turn into strings.
    pub strings: Vec<String>,
    /// How the members are sent.
    pub encoding: Option<Encoding>,
    /// Compresses the body, whatever the request accepts. `when.header.accept-encoding` can look at that.
    pub compress: Option<Compression>,
    /// How long the reply is held back, after the server has acted.
    pub delay_ms: u32,
    /// The body is sent, but never ends.
    pub keep_open: bool,
}

/// How members are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Encoding {
    /// As JSON, even from the authorization endpoint.
    Json,
    /// As a form.
    Form,
    /// As one server-sent event.
    Sse,
}

/// A content coding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Compression {
    /// RFC 1952.
    Gzip,
    /// RFC 1950.
    Deflate,
}

impl Compression {
    /// Its name in `Content-Encoding`, and the body under it.
    pub(super) fn apply(self, body: &[u8]) -> (&'static str, Vec<u8>) {
        let (level, mut packed) = (flate2::Compression::fast(), Vec::new());
        let (name, read) = match self {
            Self::Gzip => ("gzip", GzEncoder::new(body, level).read_to_end(&mut packed)),
            Self::Deflate => ("deflate", ZlibEncoder::new(body, level).read_to_end(&mut packed)),
        };
        read.expect("a slice can be read");
        (name, packed)
    }
}

/// An HTTP status that can end an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "u16")]
pub struct Status(u16);

impl TryFrom<u16> for Status {
    type Error = String;

    fn try_from(status: u16) -> Result<Self, String> {
        (200..600).contains(&status).then_some(Self(status)).ok_or(format!("{status} is not a status from 200 to 599"))
    }
}

/// A header's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Header(String);

impl TryFrom<String> for Header {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let parsed = HeaderName::try_from(&name).map_err(|_| format!("`{name}` is not a header name"))?;
        Ok(Self(parsed.as_str().to_owned()))
    }
}

impl World {
    /// The reply of the first patch that answers in place of the server.
    pub(super) fn intercept(&mut self, request: &Received) -> Option<Draft> {
        let at = (0..self.matches.len())
            .find(|at| self.config.patches[*at].intercepts() && self.fires(*at, request, None))?;
        let mut draft = Draft::empty(200);
        self.config.patches[at].apply(self, request, &mut draft);
        Some(draft)
    }

    /// Applies the other patches to the server's reply. Conditions see the reply as it was before any of them.
    pub(super) fn amend(&mut self, request: &Received, draft: &mut Draft) {
        let refusal = draft.reply.refusal;
        for at in 0..self.matches.len() {
            if !self.config.patches[at].intercepts() && self.fires(at, request, refusal) {
                self.config.patches[at].apply(self, request, draft);
            }
        }
    }

    fn fires(&mut self, at: usize, request: &Received, refusal: Option<Refusal>) -> bool {
        let patch = &self.config.patches[at];
        // With the consent page on, the redirect that authorization patches are meant for comes from there.
        let endpoint =
            if request.route.endpoint == Endpoint::Consent { Endpoint::Authorize } else { request.route.endpoint };
        let redirected_here = patch.redirect.is_some() && request.route.aliased;
        if redirected_here || !patch.endpoint.admits(|e| *e == endpoint) || !patch.when.holds(request, refusal) {
            return false;
        }
        self.matches[at] += 1;
        self.matches[at] >= patch.from && patch.nth.admits(|nth| *nth == self.matches[at])
    }
}

impl Patch {
    /// Why this patch could never fire, if so.
    pub(crate) fn contradiction(&self) -> Option<&'static str> {
        if self.instead && self.when.looks_at_reply() {
            return Some("a patch with `instead` has no reply for `when.outcome` or `when.refusal` to look at");
        }
        self.nth.0.contains(&0).then_some("a patch's `nth` counts from 1")
    }

    fn intercepts(&self) -> bool {
        self.instead || (self.redirect.is_some() && !self.when.looks_at_reply())
    }

    fn apply(&self, world: &World, request: &Received, draft: &mut Draft) {
        if draft.unpatched.is_none() {
            draft.unpatched = Some(world.redact(&draft.members.to_string()).secrets);
        }
        let fill = |template: &Template| template.fill(world, request, draft);
        let (redirect, callback) = (self.redirect.as_ref().map(fill), self.callback.as_ref().map(fill));
        let body = self.body.as_ref().map(fill);
        let json = self.json.as_ref().map(|json| json.fill(world, request, draft));
        let members = self.members.as_ref().map(|members| members.fill(world, request, draft));
        let headers: Vec<(_, Vec<_>)> = self.headers.iter().map(|(n, v)| (n, v.0.iter().map(fill).collect())).collect();

        if redirect.is_some() || body.is_some() || json.is_some() {
            draft.headers.remove("content-type");
            (draft.shape, draft.members) = match json {
                Some(json) => (Shape::Json, json),
                None => (Shape::Text(body.unwrap_or_default()), Value::Null),
            };
        }
        if let Some(location) = redirect {
            draft.status = StatusCode::TEMPORARY_REDIRECT;
            draft.headers.insert("location", header_value(&location));
        }
        if let (Some(callback), Shape::Callback { uri, .. }) = (callback, &mut draft.shape) {
            *uri = callback;
        }
        if members.is_some() && matches!(&draft.shape, Shape::Text(text) if text.is_empty()) {
            draft.shape = Shape::Json;
        }
        self.edit(&mut draft.members, members);
        match self.encoding {
            Some(Encoding::Json) => draft.shape = Shape::Json,
            Some(Encoding::Form) => draft.shape = Shape::Form,
            Some(Encoding::Sse) => draft.shape = Shape::Events(Stream::Plain),
            None => {}
        }
        for (name, values) in headers {
            let Ok(name) = HeaderName::try_from(&name.0) else { continue };
            draft.headers.remove(&name);
            draft.headers.extend(values.iter().map(|value| (name.clone(), header_value(value))));
        }
        draft.status = self.status.and_then(|status| StatusCode::from_u16(status.0).ok()).unwrap_or(draft.status);
        draft.delay += Duration::from_millis(self.delay_ms.into());
        draft.compression = self.compress.or(draft.compression);
        draft.keep_open |= self.keep_open;
        draft.reply.refusal = self.refusal.or(draft.reply.refusal);
        draft.reply.served &= draft.status.is_success() && draft.has_result();
    }

    fn edit(&self, target: &mut Value, members: Option<Value>) {
        for (old, new) in &self.rename {
            if let Some(value) = take(target, old) {
                merge(target, nested(new, value));
            }
        }
        members.into_iter().for_each(|members| merge(target, members));
        self.remove.iter().for_each(|name| drop(take(target, name)));
        self.nulls.iter().for_each(|name| merge(target, nested(name, Value::Null)));
        for name in &self.strings {
            if let Some(value) = take(target, name) {
                merge(target, nested(name, plain(&value).into()));
            }
        }
    }
}

fn take(target: &mut Value, name: &str) -> Option<Value> {
    match name.split_once('.') {
        Some((outer, inner)) => take(target.get_mut(outer)?, inner),
        None => target.as_object_mut()?.shift_remove(name),
    }
}

fn nested(name: &str, value: Value) -> Value {
    name.rsplit('.').fold(value, |value, key| json!({key: value}))
}

fn merge(target: &mut Value, overlay: Value) {
    match (target, overlay) {
        (Value::Object(below), Value::Object(above)) => {
            above.into_iter().for_each(|(name, value)| merge(below.entry(name).or_insert(Value::Null), value));
        }
        (target, overlay) => *target = overlay,
    }
}
