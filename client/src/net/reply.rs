//! A small answer, read whole.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use reqwest::Response;
use serde_json::{Map, Value};
use url::{Url, form_urlencoded};

use super::{location, read_body};
use crate::error::{Error, Result, error};
use crate::redact::Redactor;
use crate::text::without_bom;

pub(crate) struct Reply {
    pub(crate) url: Url,
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    /// If not, the body was cut short, too slow or too large, and counts as empty.
    pub(crate) is_whole: bool,
    /// The body's members, if it is a JSON object or a form.
    pub(crate) members: Option<Map<String, Value>>,
    pub(crate) redactor: Redactor,
}

impl Reply {
    pub(crate) async fn read(response: Response) -> Result<Self> {
        let head = Self::head_of(&response);
        match read_body(response, LARGEST_REPLY).await {
            Ok(body) => Ok(head.with_body(body)),
            Err(error) if head.status.is_success() => Err(error),
            // The status alone says enough.
            Err(_) => Ok(head),
        }
    }

    /// For a refusal that is clear enough without its body, so that a slow one is not waited for.
    pub(crate) async fn read_within(response: Response, patience: Duration) -> Self {
        let head = Self::head_of(&response);
        match tokio::time::timeout(patience, read_body(response, LARGEST_REPLY)).await {
            Ok(Ok(body)) => head.with_body(body),
            _ => head,
        }
    }

    /// All but the body.
    pub(crate) fn head_of(response: &Response) -> Self {
        Self {
            url: response.url().clone(),
            status: response.status(),
            headers: response.headers().clone(),
            body: Bytes::new(),
            is_whole: false,
            members: None,
            redactor: response.extensions().get().cloned().unwrap_or_default(),
        }
    }

    pub(crate) fn with_body(self, body: Bytes) -> Self {
        let text = String::from_utf8_lossy(&body);
        let text = without_bom(&text).trim();
        // Servers mislabel both, so the body's own shape decides.
        let is_form = text.contains('=') && !text.contains(['<', '{', ' ', '\n']);
        let members = match is_form {
            true => Some(form_urlencoded::parse(text.as_bytes()).map(|(k, v)| (k.into_owned(), v.into())).collect()),
            false => serde_json::from_str(text).ok(),
        };
        Self { body, is_whole: true, members, ..self }
    }

    /// Its URL, fit to show.
    pub(crate) fn place(&self) -> String {
        self.redactor.place(&self.url)
    }

    /// A member, unless it is empty or no string.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.members.as_ref()?.get(name)?.as_str().filter(|text| !text.is_empty())
    }

    pub(crate) fn is_html(&self) -> bool {
        self.members.is_none()
            && !self.body.is_empty()
            && (has_media_type(&self.headers, "text/html") || self.body.trim_ascii_start().starts_with(b"<"))
    }

    /// Whether the status says that the same request may work later.
    pub(crate) fn is_transient(&self) -> bool {
        self.status.is_server_error() || matches!(self.status.as_u16(), 408 | 425 | 429)
    }

    pub(crate) fn retry_after(&self) -> Option<u64> {
        self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok()
    }

    /// The status and the server's own explanation, wherever it put one.
    pub(crate) fn complaint(&self) -> String {
        let status = self.status.as_u16();
        let words = match &self.members {
            _ if self.status.is_redirection() => match location(&self.headers, &self.url) {
                Some(target) => format!("a redirect to {}", self.redactor.place(&target)),
                None => String::new(),
            },
            Some(members) => explanation(members).join(": "),
            None if self.is_html() => "an HTML page".to_owned(),
            // A success that cannot be parsed may still hold tokens.
            None if self.status.is_success() => "a body that is not a JSON object".to_owned(),
            None => String::from_utf8_lossy(&self.body).into_owned(),
        };
        match self.redactor.excerpt(&words) {
            words if words.is_empty() => format!("HTTP {status}"),
            words => format!("HTTP {status}, {words}"),
        }
    }

    /// The error for an answer that is not the one hoped for.
    pub(crate) fn failure(&self, step: &str) -> Error {
        let what = format!("{step} at {} got {}", self.place(), self.complaint());
        if self.is_transient() {
            error!(Unavailable, "{what}")
        } else if self.is_firewall() {
            error!(
                Blocked,
                "{what}; a firewall or login wall may stand before the server \
                 (some refuse a client by `oauth.user_agent`, some want `oauth.redirect_host: localhost`)"
            )
        } else if self.status.is_client_error() || self.text("error").is_some() {
            error!(Refused, "{what}")
        } else {
            error!(Protocol, "{what}")
        }
    }

    /// Whether something in front of the server seems to have answered.
    pub(crate) fn is_firewall(&self) -> bool {
        let is_bare_refusal = || self.members.as_ref().is_some_and(|members| members.keys().eq(["message"]));
        match self.status.as_u16() {
            403 => self.is_html() || is_bare_refusal(),
            200 | 401 => self.is_html(),
            _ => false,
        }
    }
}

pub(crate) fn has_media_type(headers: &HeaderMap, wanted: &str) -> bool {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().is_some_and(|kind| kind.trim().eq_ignore_ascii_case(wanted))
}

fn explanation(members: &Map<String, Value>) -> Vec<String> {
    fn words(value: &Value) -> Vec<String> {
        match value {
            Value::String(text) if !text.is_empty() => vec![text.clone()],
            Value::Array(items) => items.iter().flat_map(words).collect(),
            Value::Object(members) => explanation(members),
            _ => Vec::new(),
        }
    }
    let keys = ["error", "error_code", "error_description", "message", "msg", "detail", "errors", "field", "code"];
    keys.iter().filter_map(|key| members.get(*key)).flat_map(words).collect()
}

const LARGEST_REPLY: usize = 1 << 20;
