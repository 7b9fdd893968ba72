//! The keys of an entry that nothing reads, and what they were probably meant to be.

use std::fmt;

use super::node::Node;
use crate::text::excerpt;

/// A key that has no effect.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum IgnoredKey {
    Unknown { key: String, nearest: Option<String> },
    Repeated(String),
}

impl IgnoredKey {
    /// Those of an entry, given the keys that were looked for, such as `oauth.scope`.
    pub(super) fn find(entry: &Node, known: &[String]) -> Vec<Self> {
        let keys = |prefix: &str, node: &Node| -> Vec<_> {
            node.pairs().unwrap_or_default().iter().take(MOST_KEYS).map(|(key, _)| format!("{prefix}{key}")).collect()
        };
        let (top, oauth) = (keys("", entry), keys("oauth.", entry.get("oauth")));
        let written = [&top[..], &oauth].concat();
        let judge = |(at, key): (usize, &String)| {
            // `oauth.scope: x` at the top is a key with a dot in it.
            let is_known = known.contains(key) && (at >= top.len() || !key.contains('.'));
            match is_known {
                _ if HERMES_KEYS.contains(&key.as_str()) => None,
                true => written[..at].contains(key).then(|| Self::Repeated(key.clone())),
                false => Some(Self::unknown(key, known)),
            }
        };
        written.iter().enumerate().filter_map(judge).collect()
    }

    /// In `{client_secret:abc}`, with no space, YAML takes the value for a part of the key.
    fn unknown(written: &str, known: &[String]) -> Self {
        let name = written.split([':', '=']).next().unwrap_or(written);
        let shown = if name == written { name.to_owned() } else { format!("{}…", &written[..=name.len()]) };
        Self::Unknown { key: excerpt(&shown), nearest: nearest(name, known) }
    }

    /// Whether a login without it may get more than the user meant to give, or go somewhere else.
    pub(super) fn restricts_login(&self) -> bool {
        RESTRICTIONS.iter().any(|key| self.stands_for(key))
    }

    pub(super) fn stands_for(&self, right: &str) -> bool {
        matches!(self, Self::Unknown { nearest: Some(meant), .. } if meant == right)
    }
}

impl fmt::Display for IgnoredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown { key, nearest: None } => write!(f, "`{key}` is not a setting"),
            Self::Unknown { key, nearest: Some(meant) } => match meant.split_once('.') {
                Some((parent, child)) if key == meant => write!(f, "`{key}` must be `{child}` under `{parent}:`"),
                _ => write!(f, "`{key}` is not a setting (did you mean `{meant}`?)"),
            },
            Self::Repeated(key) => write!(f, "`{key}` is there more than once, and only the last counts"),
        }
    }
}

/// Case and separators are free, and a key may be at the wrong level. Of two that are as near, its own level wins.
fn nearest(key: &str, known: &[String]) -> Option<String> {
    let letters = |key: &str| key.rsplit('.').next().unwrap_or(key).replace(['_', '-', ' '], "").to_lowercase();
    let typed = Some(letters(key)).filter(|typed| typed.len() <= LONGEST_KEY)?;
    let spellings = known.iter().map(String::as_str).chain(HERMES_KEYS).map(|right| (letters(right), right));
    let synonyms = SYNONYMS.map(|(spelling, right)| (spelling.to_owned(), right));
    let near = spellings.chain(synonyms).filter_map(|(spelling, right)| {
        let distance = strsim::osa_distance(&typed, &spelling);
        (distance <= spelling.len().div_ceil(4)).then_some((distance, right.contains('.') != key.contains('.'), right))
    });
    near.min().map(|(_, _, right)| right.to_owned())
}

/// What other MCP hosts call our keys.
const SYNONYMS: [(&str, &str); 7] = [
    ("disabled", "enabled"),
    ("type", "transport"),
    ("serverurl", "url"),
    ("callbackport", "oauth.redirect_port"),
    ("callbackurl", "oauth.redirect_uri"),
    ("issuerurl", "oauth.issuer"),
    ("authorizationserver", "oauth.issuer"),
];

const RESTRICTIONS: [&str; 9] = [
    "enabled",
    "auth",
    "oauth",
    "oauth.issuer",
    "oauth.resource",
    "oauth.scope",
    "oauth.client_id",
    "oauth.offline_access",
    "oauth.authorize_params",
];

/// Hermes reads these from the same file.
const HERMES_KEYS: [&str; 18] = [
    "args",
    "command",
    "cwd",
    "description",
    "elicitation",
    "env",
    "identity_header",
    "idle_timeout_seconds",
    "keepalive_interval",
    "lazy",
    "lifecycle",
    "max_lifetime_seconds",
    "sampling",
    "skip_preflight",
    "strict_redirect_headers",
    "supports_parallel_tool_calls",
    "tools",
    "trust",
];

/// They bound the work on a file that is no configuration at all.
const MOST_KEYS: usize = 200;
const LONGEST_KEY: usize = 64;
