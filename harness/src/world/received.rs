//! A request, parsed, and its record with symbols in place of secrets.

use base64::prelude::*;
use bytes::Bytes;
use http::{HeaderMap, Method};
use serde_json::Value;
use url::form_urlencoded;

use super::draft::Refused;
use super::layout::{Layout, Route};
use super::secrets::Secrets;
use super::{Config, Site};
use crate::history::{self, Endpoint, Fields, Party, Place};

/// A parsed request, with real values. It has no `Debug`, so that it cannot reach a log.
pub struct Received {
    pub(super) origin: String,
    pub(super) route: Route,
    pub(super) method: Method,
    pub(super) path: String,
    pub(super) query: Fields,
    pub(super) headers: HeaderMap,
    pub(super) form: Fields,
    pub(super) json: Value,
    body: Bytes,
}

pub(super) const FORM: &str = "application/x-www-form-urlencoded";

impl Received {
    pub(super) fn parse(site: Site, request: http::Request<Bytes>, layout: &Layout, config: &Config) -> Self {
        let (parts, body) = request.into_parts();
        let path = parts.uri.path().to_owned();
        let query = decode_form(parts.uri.query().unwrap_or_default().as_bytes());
        // Going by the bytes lets the history show what a client meant even when it gave the wrong media type.
        let (form, json) = match body.trim_ascii_start().first() {
            Some(b'{' | b'[') => (Fields::default(), serde_json::from_slice(&body).unwrap_or_default()),
            _ => (decode_form(&body), Value::Null),
        };
        let param = |name: &str| form.get(name).or_else(|| query.get(name)).or_else(|| json.get(name)?.as_str());
        let guess = || guess(&path, &json, |name| param(name).is_some());
        let mut route = layout.route(config, site, &path, guess);
        if route.endpoint == Endpoint::Token && param("grant_type") == Some("refresh_token") {
            route.endpoint = Endpoint::Refresh;
        }
        let paths = &config.issuer.paths;
        if route.endpoint == Endpoint::Token
            && paths.revoke == paths.token
            && param("grant_type").is_none()
            && param("token").is_some()
        {
            route.endpoint = Endpoint::Revoke;
        }
        // A proxy gives the whole URL, since its stranger answers for any host.
        let named = parts.uri.scheme().zip(parts.uri.authority()).map(|(scheme, host)| format!("{scheme}://{host}"));
        let origin = named.unwrap_or_else(|| layout.origin(site).to_owned());
        Self { origin, route, method: parts.method, path, query, headers: parts.headers, form, json, body }
    }

    /// A parameter from where this method puts them. An empty one counts as absent (RFC 6749 §3.1).
    pub(super) fn param(&self, name: &str) -> Option<&str> {
        self.params().get(name).filter(|value| !value.is_empty())
    }

    pub(super) fn require(&self, name: &str) -> Result<&str, Refused> {
        self.param(name).ok_or_else(|| Refused::malformed(format!("{name} is missing")))
    }

    /// Refuses a POST that is not a form, and any request that repeats a parameter (RFC 6749 §3.1).
    pub(super) fn check_params(&self) -> Result<(), Refused> {
        if self.method == Method::POST && !self.has_media_type(FORM) {
            return Err(Refused::malformed(format!("the body must be {FORM}")));
        }
        let mut names: Vec<_> = self.params().0.iter().map(|(name, _)| name).collect();
        names.sort_unstable();
        match names.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Refused::malformed(format!("{} is repeated", pair[0]))),
            None => Ok(()),
        }
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn has_media_type(&self, expected: &str) -> bool {
        let given = self.header("content-type").and_then(|value| value.split(';').next());
        given.is_some_and(|given| given.trim().eq_ignore_ascii_case(expected))
    }

    /// What follows this scheme in `Authorization`.
    pub(super) fn credentials(&self, scheme: &str) -> Option<&str> {
        let (given, rest) = self.header("authorization")?.split_once(' ')?;
        given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
    }

    /// The decoded Basic credentials, whose two halves are still form-encoded.
    pub(super) fn basic(&self) -> Option<String> {
        String::from_utf8(BASE64_STANDARD.decode(self.credentials("Basic")?).ok()?).ok()
    }

    /// Lets `secrets` recognise the PKCE verifier that this request announces or shows.
    pub(super) fn teach(&self, secrets: &mut Secrets) {
        if let (Some(challenge), Party::Issuer(issuer)) = (self.param("code_challenge"), self.route.party) {
            secrets.learn_challenge(challenge, issuer);
        }
        if let Some(verifier) = self.param("code_verifier") {
            secrets.learn_verifier(verifier);
        }
    }

    pub(super) fn record(&self, secrets: &Secrets) -> history::Request {
        let (mut in_url, mut in_headers, mut in_body) = (Vec::new(), Vec::new(), Vec::new());
        let origin = secrets.redact(&self.origin, &mut in_url);
        let path = secrets.redact(&self.path, &mut in_url);
        let query = secrets.redact_fields(&self.query, &mut in_url);
        let headers = secrets.redact_headers(&self.headers, &mut in_headers);
        let mut json = self.json.clone();
        secrets.redact_json(&mut json, &mut in_body);
        let form = if self.has_media_type(FORM) || self.route.endpoint != Endpoint::Other { &self.form } else { &NONE };
        let form = secrets.redact_fields(form, &mut in_body);
        if json.is_null() && form.0.is_empty() {
            secrets.redact(&String::from_utf8_lossy(&self.body), &mut in_body);
        }
        let places = [(in_url, Place::Url), (in_headers, Place::Header), (in_body, Place::Body)];
        history::Request {
            party: self.route.party,
            server: self.route.server,
            endpoint: self.route.endpoint,
            method: secrets.redact(self.method.as_str(), &mut Vec::new()),
            origin,
            path,
            query,
            headers,
            form,
            json,
            secrets: places.into_iter().flat_map(|(found, at)| found.into_iter().map(move |one| (one, at))).collect(),
        }
    }

    fn params(&self) -> &Fields {
        if self.method == Method::POST { &self.form } else { &self.query }
    }
}

static NONE: Fields = Fields(Vec::new());

pub(super) fn decode_form(bytes: &[u8]) -> Fields {
    Fields(form_urlencoded::parse(bytes).into_owned().collect())
}

/// What a request at an unserved address was meant for.
fn guess(path: &str, json: &Value, has: impl Fn(&str) -> bool) -> Endpoint {
    let last = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    if path.contains("/.well-known/oauth-protected-resource") {
        Endpoint::ResourceMetadata
    } else if path.contains("/.well-known/oauth-authorization-server") || path.contains("/.well-known/openid-conf") {
        Endpoint::ServerMetadata
    } else if has("grant_type") || last == "token" {
        Endpoint::Token
    } else if has("response_type") || last == "authorize" {
        Endpoint::Authorize
    } else if json.get("redirect_uris").is_some() || last == "register" {
        Endpoint::Register
    } else if has("jsonrpc") {
        Endpoint::Mcp
    } else if last == "revoke" {
        Endpoint::Revoke
    } else {
        Endpoint::Other
    }
}
