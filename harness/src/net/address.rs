//! Where a world listens, and what its clients are told.

use std::net::{IpAddr, Ipv4Addr};

use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

/// Where the fake servers are, for a client that cannot reach this machine's loopback.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Address {
    /// The address of this machine that they listen on.
    pub bind: IpAddr,
    /// The scheme and host by which the client reaches that, such as `https://host.docker.internal`.
    #[schemars(with = "String")]
    advertise: Advertised,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Advertised {
    secure: bool,
    host: Host,
}

impl Default for Address {
    fn default() -> Self {
        let advertise = Advertised { secure: false, host: Host::Ipv4(Ipv4Addr::LOCALHOST) };
        Self { bind: Ipv4Addr::LOCALHOST.into(), advertise }
    }
}

impl Address {
    /// The advertised host.
    pub fn host(&self) -> String {
        self.advertise.host.to_string()
    }

    pub(super) fn origin(&self, port: u16) -> String {
        format!("{}://{}:{port}", if self.advertise.secure { "https" } else { "http" }, self.advertise.host)
    }
}

impl TryFrom<String> for Advertised {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_bare =
            |url: &Url| ["http", "https"].contains(&url.scheme()) && url.port().is_none() && url.path() == "/";
        let url = Url::parse(&text).ok().filter(is_bare);
        url.and_then(|url| Some(Self { secure: url.scheme() == "https", host: url.host()?.to_owned() }))
            .ok_or_else(|| format!("`{text}` is not a scheme and a host with no port, such as `https://172.17.0.1`"))
    }
}
