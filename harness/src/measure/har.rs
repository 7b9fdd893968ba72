//! Reads the OAuth and MCP traffic out of a HAR 1.2 file.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;
use std::path::Path;

use base64::prelude::*;
use chrono::{DateTime, FixedOffset};
use http::{HeaderName, HeaderValue};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use url::{Url, form_urlencoded};

use super::{Exchange, Reply, Request};

/// The largest file that is read.
pub const MAX_BYTES: u64 = 1 << 30;
/// A longer body is no OAuth message.
const MAX_BODY: usize = 256 << 10;

/// What a HAR file holds.
#[derive(Default)]
pub struct Capture {
    /// The exchanges that have to do with OAuth or MCP.
    pub traffic: Vec<Exchange>,
    /// How many entries it has in all.
    pub entries: usize,
    /// How many of those lack a URL, a time or a method, or have a value of the wrong type.
    pub unreadable: usize,
    /// Whether the file ends too early, as when its writer was stopped.
    pub is_cut_short: bool,
    has_entries: bool,
}

/// Why a file cannot be read. No variant quotes it, since it holds secrets.
#[derive(Debug, thiserror::Error)]
pub enum HarError {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is past [`MAX_BYTES`].
    #[error("it is larger than {} GiB", MAX_BYTES >> 30)]
    TooLarge,
    /// It is not JSON, or has another shape.
    #[error("it is not a HAR file: its syntax, or the type of a value, is wrong at line {0}, column {1}")]
    Malformed(usize, usize),
    /// It is some other JSON.
    #[error("it is not a HAR file: it has no `log.entries`")]
    NoEntries,
}

impl Capture {
    /// Reads a file in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn read(path: &Path) -> Result<Self, HarError> {
        let (file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
        // A pipe has no length to go by.
        if file.metadata()?.len() > MAX_BYTES || file.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
            return Err(HarError::TooLarge);
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let mut capture = Self::default();
        let reader = Descent { keys: &["log", "entries"], capture: &mut capture };
        match reader.deserialize(&mut serde_json::Deserializer::from_str(&text)) {
            Err(error) if error.is_eof() => capture.is_cut_short = true,
            Err(error) => return Err(HarError::Malformed(error.line(), error.column())),
            Ok(()) => {}
        }
        if capture.has_entries { Ok(capture) } else { Err(HarError::NoEntries) }
    }
}

/// Goes down through `keys` to the entries and takes them one by one, so that those before a cut are kept.
struct Descent<'a> {
    keys: &'a [&'a str],
    capture: &'a mut Capture,
}

impl<'de> DeserializeSeed<'de> for Descent<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.keys.is_empty() { deserializer.deserialize_seq(self) } else { deserializer.deserialize_map(self) }
    }
}

impl<'de> Visitor<'de> for Descent<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a HAR log")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key == self.keys[0] {
                true => map.next_value_seed(Descent { keys: &self.keys[1..], capture: self.capture })?,
                false => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.capture.has_entries = true;
        while let Some(entry) = entries.next_element::<&RawValue>()? {
            self.capture.entries += 1;
            match serde_json::from_str(entry.get()).ok().and_then(Entry::exchange) {
                Some(exchange) => self.capture.traffic.extend(Some(exchange).filter(Exchange::is_relevant)),
                None => self.capture.unreadable += 1,
            }
        }
        Ok(())
    }
}

// Writers leave out, or set to null, nearly anything that the format requires.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    started_date_time: Option<String>,
    time: Option<f64>,
    #[serde(borrow)]
    request: Option<Message<'a>>,
    #[serde(borrow)]
    response: Option<Message<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    method: Option<String>,
    url: Option<String>,
    status: Option<f64>,
    #[serde(borrow)]
    headers: Option<Vec<Pair<'a>>>,
    #[serde(borrow, alias = "postData")]
    content: Option<Content<'a>>,
}

#[derive(Deserialize)]
struct Content<'a> {
    /// Left unparsed, since most of a large file is bodies that nobody needs.
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    encoding: Option<String>,
    size: Option<f64>,
    #[serde(borrow)]
    params: Option<Vec<Pair<'a>>>,
}

#[derive(Deserialize)]
struct Pair<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    value: Option<&'a RawValue>,
}

impl Entry<'_> {
    fn exchange(self) -> Option<Exchange> {
        let (request, response) = (self.request?, self.response.unwrap_or_default());
        let start = self.started_date_time?.parse::<DateTime<FixedOffset>>().ok()?.timestamp_micros() as f64 / 1e6;
        // Start times are cut to milliseconds, which must not make two requests in a row look simultaneous.
        let end = start + (self.time.unwrap_or_default() - 1.0).max(0.0) / 1e3;

        let authorization = request.headers().find(|(name, _)| name == "authorization");
        let sent = Request {
            authorization: authorization.and_then(|(_, value)| Some(value.to_str().ok()?.to_owned())),
            body: request.content.as_ref().and_then(|it| it.body().or_else(|| it.form())).unwrap_or_default(),
            method: request.method?,
            url: Url::parse(&request.url?).ok()?,
        };
        let status = response.status.map(|it| it as u16).filter(|it| (200..600).contains(it));
        let mut reply = Reply { status: status.unwrap_or(0), headers: response.headers().collect(), body: None };
        // Safari also gives the size 0 to a body whose size it does not know.
        let is_json =
            reply.headers.get("content-type").is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
        let has_no_size = status >= Some(300) && response.content.as_ref().is_some_and(|it| it.size == Some(0.0));
        let is_empty = reply.headers.get("content-length").map_or(has_no_size && !is_json, |length| length == "0");
        reply.body = response.content.as_ref().and_then(Content::body).or(is_empty.then(String::new));
        Some(Exchange::new(start..end, sent, reply))
    }
}

impl Message<'_> {
    /// Only those that a measurement reads, so no cookie gets any further.
    fn headers(&self) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        const READ: [&str; 5] = ["authorization", "content-length", "content-type", "location", "www-authenticate"];
        self.headers.iter().flatten().filter_map(|pair| {
            let name = READ.into_iter().find(|name| pair.name.eq_ignore_ascii_case(name))?;
            // Chromium joins a header's lines with line feeds.
            Some((HeaderName::from_static(name), string(pair.value?)?.replace('\n', ", ").try_into().ok()?))
        })
    }
}

impl Content<'_> {
    fn body(&self) -> Option<String> {
        let text = string(self.text?).filter(|text| !text.is_empty())?;
        match self.encoding.as_deref() {
            Some("base64") => String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok(),
            _ => Some(text),
        }
    }

    /// Charles gives a form only as its decoded fields.
    fn form(&self) -> Option<String> {
        let fields = self.params.as_ref()?.iter().filter_map(|pair| Some((&pair.name, string(pair.value?)?)));
        Some(form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish())
    }
}

fn string(json: &RawValue) -> Option<String> {
    serde_json::from_str(Some(json.get()).filter(|json| json.len() <= MAX_BODY)?).ok()
}
