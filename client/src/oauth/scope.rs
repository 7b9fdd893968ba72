//! Sets of scopes.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::lenient;

/// Scopes in the order in which they were first named, each once.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scopes(Vec<String>);

impl Scopes {
    pub(crate) fn parse(text: &str) -> Self {
        let mut seen = HashSet::new();
        Self(text.split_whitespace().filter(|scope| seen.insert(*scope)).map(str::to_owned).collect())
    }

    pub(crate) fn union(&self, other: &Self) -> Self {
        Self::parse(&format!("{self} {other}"))
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.union(other).0.len() == self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of a `scope` parameter, which is left out when there is none.
    pub(crate) fn parameter(&self) -> Option<String> {
        (!self.is_empty()).then(|| self.to_string())
    }
}

impl fmt::Display for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(" "))
    }
}

impl Serialize for Scopes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parameter().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Scopes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::parse(&lenient::list(deserializer)?.join(" ")))
    }
}
