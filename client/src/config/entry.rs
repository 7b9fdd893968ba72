//! A server's entry as it was typed.
//!
//! Every value is read as text, whatever YAML would make of it: a client id such as `1234.5600` is no number.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

#[derive(Deserialize)]
pub(super) struct Document {
    mcp_servers: Option<Pairs<Option<Entry>>>,
}

impl Document {
    pub(super) fn entries(self) -> Vec<(String, Entry)> {
        let pairs = self.mcp_servers.unwrap_or_default().0;
        pairs.into_iter().map(|(name, entry)| (name, entry.unwrap_or_default())).collect()
    }
}

#[derive(Default, Deserialize)]
pub(crate) struct Entry {
    pub(super) url: Text,
    command: Option<IgnoredAny>,
    pub(super) auth: Text,
    pub(super) headers: Option<Pairs<Text>>,
    pub(super) enabled: Text,
    pub(super) timeout: Text,
    pub(super) connect_timeout: Text,
    pub(super) transport: Text,
    pub(super) protocol: Text,
    pub(super) ssl_verify: Text,
    pub(super) client_cert: Option<OneOrMore>,
    pub(super) client_key: Text,
    pub(super) allow_http: Text,
    pub(super) allow_private_network: Text,
    pub(super) oauth: Option<OAuthEntry>,
}

impl Entry {
    pub(super) fn is_stdio(&self) -> bool {
        self.command.is_some() && self.url.is_none()
    }
}

#[derive(Default, Deserialize)]
pub(super) struct OAuthEntry {
    pub(super) flow: Text,
    pub(super) client_id: Text,
    pub(super) client_secret: Text,
    pub(super) token_endpoint_auth_method: Text,
    pub(super) basic_with_client_id: Text,
    pub(super) private_key: Text,
    pub(super) signing_algorithm: Text,
    pub(super) client_metadata_url: Text,
    pub(super) cimd: Text,
    pub(super) client_name: Text,
    pub(super) application_type: Text,
    pub(super) registration_token: Text,
    pub(super) scope: Option<OneOrMore>,
    pub(super) offline_access: Text,
    pub(super) refresh_scope: Text,
    pub(super) redirect_host: Text,
    pub(super) redirect_port: Text,
    pub(super) redirect_uri: Text,
    pub(super) timeout: Text,
    pub(super) authorize_params: Option<Pairs<Text>>,
    pub(super) issuer: Text,
    pub(super) resource: Text,
    pub(super) send_resource: Text,
    pub(super) assume_pkce: Text,
    pub(super) token_type: Text,
    pub(super) user_agent: Text,
}

pub(super) type Text = Option<String>;

#[derive(Deserialize)]
#[serde(untagged, expecting = "text, or a list of texts")]
pub(super) enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl OneOrMore {
    pub(super) fn as_slice(&self) -> &[String] {
        match self {
            Self::One(one) => std::slice::from_ref(one),
            Self::More(more) => more,
        }
    }
}

/// A mapping in the order in which it was written.
#[derive(Default)]
pub(super) struct Pairs<V>(pub(super) Vec<(String, V)>);

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Pairs<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(PairsVisitor(PhantomData))
    }
}

struct PairsVisitor<V>(PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for PairsVisitor<V> {
    type Value = Pairs<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping of names to values")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Pairs)
    }
}
