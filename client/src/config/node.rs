//! `mcp_servers` as it was typed, in whatever shape, so that a wrong shape spoils only its own entry.
//!
//! Every scalar is kept as text, whatever YAML would make of it: a client id such as `1234.5600` is no number.

use std::fmt;
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned};

use crate::error::{Result, error};
use crate::text::{excerpt, without_bom};

#[derive(Clone)]
pub(super) enum Node {
    Null,
    Text(String),
    List(Vec<Node>),
    /// In the file's order, with any key that is repeated.
    Mapping(Vec<(String, Node)>),
}

impl Node {
    /// The value of `mcp_servers` in the text of the file at this path.
    pub(super) fn servers(path: &Path, text: &str) -> Result<Self> {
        let servers = parse_yaml::<Document>(path, text)?.and_then(|document| document.mcp_servers);
        Ok(servers.map_or(Self::Null, |servers| Self::of(servers, without_bom(text))))
    }

    /// Of a repeated key the last counts, as it does for Hermes.
    pub(super) fn get(&self, key: &str) -> &Self {
        let pairs = self.pairs().unwrap_or_default();
        pairs.iter().rfind(|(name, _)| name == key).map_or(&Self::Null, |(_, value)| value)
    }

    /// Nothing if it is no mapping. An empty value of any kind counts as an empty one.
    pub(super) fn pairs(&self) -> Option<&[(String, Self)]> {
        match self {
            Self::Mapping(pairs) => Some(pairs),
            Self::Null => Some(&[]),
            Self::List(items) => items.is_empty().then_some(&[]),
            Self::Text(text) => text.is_empty().then_some(&[]),
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    fn of(parsed: Spanned<Parsed>, source: &str) -> Self {
        match parsed.value {
            Parsed::Null => Self::Null,
            Parsed::Text(text) => Self::Text(text),
            Parsed::Typed(value) => {
                let span = parsed.defined.span();
                let range = span.byte_offset().zip(span.byte_len()).map(|(at, len)| at as usize..(at + len) as usize);
                Self::Text(range.and_then(|range| source.get(range)).map_or(value, str::to_owned))
            }
            Parsed::List(items) => Self::List(items.into_iter().map(|item| Self::of(item, source)).collect()),
            Parsed::Mapping(pairs) => {
                Self::Mapping(pairs.into_iter().map(|(key, value)| (key, Self::of(value, source))).collect())
            }
        }
    }
}

pub(super) fn parse_yaml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<Option<T>> {
    let options = serde_saphyr::options! {
        // A snippet would quote the lines around the fault, and these may hold a secret.
        with_snippet: false,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        null_as_string: true,
        // Many entries may share one anchor. The limit on what aliases expand to still holds.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_str_with_options(without_bom(text), options)
        .map_err(|cause| error!(Config, "{}: {}", path.display(), excerpt(&cause.to_string())))
}

#[derive(Deserialize)]
#[serde(expecting = "a mapping with the key `mcp_servers`")]
struct Document {
    mcp_servers: Option<Spanned<Parsed>>,
}

enum Parsed {
    Null,
    Text(String),
    /// A number or a boolean, whose spelling only the file still has.
    Typed(String),
    List(Vec<Spanned<Parsed>>),
    Mapping(Vec<(String, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyShape)
    }
}

struct AnyShape;

macro_rules! visit_typed {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Parsed, E> {
            Ok(Parsed::Typed(value.to_string()))
        })*
    };
}

impl<'de> Visitor<'de> for AnyShape {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or a mapping")
    }

    visit_typed!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Parsed, E> {
        Ok(Parsed::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| pairs.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Mapping)
    }
}
