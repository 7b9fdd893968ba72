//! The serialized forms of the settings that have none of their own.

pub(super) mod auth {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::Auth;

    pub(crate) fn serialize<S: Serializer>(auth: &Auth, serializer: S) -> Result<S::Ok, S::Error> {
        Some(auth).filter(|auth| **auth != Auth::Unstated).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Auth, D::Error> {
        Ok(Option::deserialize(deserializer)?.unwrap_or(Auth::Unstated))
    }
}

pub(super) mod headers {
    use http::{HeaderMap, HeaderName, HeaderValue};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(headers: &HeaderMap, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderMap, D::Error> {
        let header = |(name, value): (String, Vec<u8>)| {
            let mut value = HeaderValue::try_from(value).map_err(D::Error::custom)?;
            value.set_sensitive(true);
            Ok((HeaderName::try_from(name).map_err(D::Error::custom)?, value))
        };
        Vec::deserialize(deserializer)?.into_iter().map(header).collect()
    }
}
