//! One request to a real server, and its reply.

use std::ops::Range;

use base64::prelude::*;
use http::HeaderMap;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::{ErrorBody, ErrorShape, scrub};
use crate::history::Endpoint;

/// A request and its reply, with real secrets. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Exchange {
    /// When it was in flight, in seconds from any fixed moment.
    pub(super) span: Range<f64>,
    pub(super) endpoint: Endpoint,
    pub(crate) url: Url,
    authorization: Option<String>,
    /// The query, and the members of a form or a JSON body.
    pub(super) params: Value,
    pub(crate) status: u16,
    headers: HeaderMap,
    body: Option<String>,
    /// The members of a reply that is JSON or a form.
    pub(crate) members: Value,
}

/// What was sent.
pub struct Request {
    /// The HTTP method.
    pub method: String,
    /// Where it went.
    pub url: Url,
    /// Its `Authorization` header.
    pub authorization: Option<String>,
    /// A form or JSON.
    pub body: String,
}

/// What came back.
#[derive(Default)]
pub struct Reply {
    /// 0 if no reply was seen.
    pub status: u16,
    /// Its headers.
    pub headers: HeaderMap,
    /// None if it was not recorded.
    pub body: Option<String>,
}

impl Exchange {
    /// Parses both sides. `span` is when it was in flight, in seconds from any fixed moment.
    pub fn new(span: Range<f64>, request: Request, reply: Reply) -> Self {
        let Request { method, url, authorization, body } = request;
        let mut params = decode_form(url.query().unwrap_or_default());
        if let Value::Object(members) = serde_json::from_str(&body).unwrap_or_else(|_| decode_form(&body)) {
            members.into_iter().for_each(|(name, value)| params[name] = value);
        }
        let Reply { status, headers, body } = reply;
        let mut exchange = Self {
            span,
            endpoint: Endpoint::Other,
            url,
            authorization,
            params,
            status,
            headers,
            body,
            members: Value::Null,
        };
        let body = exchange.body.as_deref().unwrap_or_default();
        exchange.members = match exchange.is_form() {
            true => decode_form(body),
            false => serde_json::from_str(body).unwrap_or_default(),
        };
        exchange.endpoint = exchange.purpose(&method);
        exchange
    }

    /// Whether a measurement can draw on it.
    pub(super) fn is_relevant(&self) -> bool {
        self.endpoint != Endpoint::Other || self.callbacks().next().is_some()
    }

    pub(crate) fn succeeded(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the server was failing or limiting the rate, which says nothing of the request.
    pub(crate) fn is_transient(&self) -> bool {
        self.status >= 500 || self.status == 429
    }

    /// Some servers refuse a token request with 200.
    pub(crate) fn gave_tokens(&self) -> bool {
        self.succeeded() && (self.body.is_none() || self.members["access_token"].is_string())
    }

    /// Whether the MCP server wants another token than the request had, or sends it to a login page.
    pub(crate) fn is_denied(&self) -> bool {
        matches!(self.status, 401 | 403 | 302 | 303) && self.challenge("error").as_deref() != Some("insufficient_scope")
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn header_lines(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok())
    }

    pub(crate) fn location(&self) -> Option<Url> {
        self.url.join(self.header("location")?).ok()
    }

    pub(crate) fn member(&self, name: &str) -> Option<&str> {
        self.members[name].as_str().filter(|text| !text.is_empty())
    }

    /// A parameter of the `WWW-Authenticate` header. Servers spell it too loosely for a parser that keeps to RFC 9110.
    pub(crate) fn challenge(&self, name: &str) -> Option<String> {
        self.header_lines("www-authenticate").flat_map(|line| line.split(',')).find_map(|part| {
            let (key, value) = part.split_once('=')?;
            key.split_whitespace().last()?.eq_ignore_ascii_case(name).then(|| value.trim().trim_matches('"').to_owned())
        })
    }

    pub(super) fn param(&self, name: &str) -> Option<&str> {
        self.params[name].as_str().filter(|text| !text.is_empty())
    }

    pub(super) fn has_authorization(&self) -> bool {
        self.authorization.is_some()
    }

    pub(super) fn credentials(&self, scheme: &str) -> Option<&str> {
        let (given, rest) = self.authorization.as_deref()?.split_once(' ')?;
        given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
    }

    /// Whether it has an access token under a scheme that is spelt otherwise than `Bearer`.
    pub(super) fn misspells_bearer(&self) -> bool {
        self.credentials("Bearer").is_some() && self.authorization.as_ref().is_some_and(|it| !it.starts_with("Bearer"))
    }

    pub(super) fn client_id(&self) -> Option<String> {
        let basic = || {
            let pair = String::from_utf8(BASE64_STANDARD.decode(self.credentials("Basic")?).ok()?).ok()?;
            Some(pair.split_once(':')?.0.to_owned())
        };
        self.param("client_id").map(str::to_owned).or_else(basic)
    }

    pub(super) fn is_form(&self) -> bool {
        self.header("content-type").is_some_and(|it| it.starts_with("application/x-www-form-urlencoded"))
    }

    /// Whether it went to this URL, whatever the query.
    pub(super) fn went_to(&self, url: &Url) -> bool {
        self.url.origin() == url.origin() && self.url.path() == url.path()
    }

    /// Its own URL and the one that it redirects to, as far as they look like the answer to an authorization request.
    pub(super) fn callbacks(&self) -> impl Iterator<Item = Url> {
        let answers = |url: &Url| url.query_pairs().any(|(name, _)| name == "code" || name == "error");
        [Some(self.url.clone()), self.location()].into_iter().flatten().filter(answers)
    }

    pub(super) fn error_shape(&self) -> ErrorShape {
        let body = match (self.body.as_deref().map(str::trim), &self.members["error"]) {
            (None, _) => ErrorBody::NotCaptured,
            (Some(""), _) => ErrorBody::Empty,
            (_, Value::String(error)) => scrub::code(error).map_or(ErrorBody::OtherJson, ErrorBody::Oauth),
            _ if self.members.get("jsonrpc").is_some() && self.members["id"].is_null() => ErrorBody::JsonRpc,
            _ if self.members.get("jsonrpc").is_some() => ErrorBody::JsonRpcAnswer,
            _ if self.members.is_object() => ErrorBody::OtherJson,
            (Some(text), _) if text.starts_with('<') => ErrorBody::Html,
            _ => ErrorBody::Text,
        };
        ErrorShape { status: self.status, body }
    }

    /// The status, and the server's code for the error if it has one.
    pub(crate) fn refusal(&self) -> String {
        self.error_shape().to_string()
    }

    fn purpose(&self, method: &str) -> Endpoint {
        let (path, has) = (self.url.path(), |name| self.params.get(name).is_some());
        let well_known = |name| path.contains(&format!("/.well-known/{name}"));
        let is_post = method == "POST";
        match self.param("grant_type") {
            _ if method == "OPTIONS" => Endpoint::Other,
            Some("refresh_token") => Endpoint::Refresh,
            Some(_) => Endpoint::Token,
            None if has("jsonrpc") || self.challenge("resource_metadata").is_some() && is_post => Endpoint::Mcp,
            None if has("response_type") && has("client_id") => Endpoint::Authorize,
            None if is_post && has("redirect_uris") => Endpoint::Register,
            None if is_post && has("token") && (has("token_type_hint") || path.contains("revo")) => {
                if path.contains("introspect") { Endpoint::Introspect } else { Endpoint::Revoke }
            }
            None if well_known("oauth-protected-resource") || self.members.get("authorization_servers").is_some() => {
                Endpoint::ResourceMetadata
            }
            None if well_known("oauth-authorization-server") || well_known("openid-configuration") => {
                Endpoint::ServerMetadata
            }
            None => Endpoint::Other,
        }
    }
}

pub(super) fn decode_form(text: &str) -> Value {
    Value::Object(form_urlencoded::parse(text.as_bytes()).into_owned().map(|(name, it)| (name, it.into())).collect())
}
