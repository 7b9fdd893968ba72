//! What a server is started with.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use toml::{Table, Value};

use crate::document::{DocumentError, dotted};
use crate::preset::{self, BuiltIn};
use crate::world::Config;

/// How to start a [`Server`](super::Server). The default is a spec-abiding world on free loopback ports.
#[derive(Clone, Debug)]
pub struct Setup {
    /// How it behaves.
    pub behaviour: Behaviour,
    /// The address to listen on.
    pub host: IpAddr,
    /// The MCP server's port, or 0 for a free one.
    pub mcp_port: u16,
    /// Issuer A's port, or 0 for a free one.
    pub issuer_port: u16,
    /// The control API's port, or 0 for a free one.
    pub control_port: u16,
    /// Whether the sites speak HTTPS, under a throwaway CA.
    pub tls: bool,
    /// Whether to start a proxy that answers for any host name.
    pub proxy: bool,
}

impl Default for Setup {
    fn default() -> Self {
        let (behaviour, host) = (Behaviour::default(), Ipv4Addr::LOCALHOST.into());
        Self { behaviour, host, mcp_port: 0, issuer_port: 0, control_port: 0, tls: false, proxy: false }
    }
}

/// Presets, and keys set on top of them.
#[derive(Clone, Debug, Default)]
pub struct Behaviour {
    /// Names of vendors and quirks, or paths of preset files.
    pub presets: Vec<String>,
    /// The keys of the `world` table.
    pub keys: Table,
}

impl Behaviour {
    /// Sets a dotted key. The value is TOML, or else taken as a string, so that a shell needs no inner quotes.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), DocumentError> {
        let parsed = value.parse().ok().filter(|parsed| !matches!(parsed, Value::Datetime(_)));
        self.set_value(key, parsed.unwrap_or_else(|| value.into()))
    }

    /// Sets a dotted key.
    pub fn set_value(&mut self, key: &str, value: Value) -> Result<(), DocumentError> {
        let setting = format!("{} = {value}", key.trim().trim_start_matches("world.")).parse::<Table>();
        let setting = setting.map_err(|_| DocumentError(format!("`{key}` is not a key such as `token.rotation`")))?;
        preset::resolve(&[], &setting).map_err(|error| DocumentError(format!("{key}: {error}")))?;
        preset::lay(&mut self.keys, &setting);
        Ok(())
    }

    /// Puts a preset on top, so that it beats the keys that it sets. A quirk joins the other presets, and anything else
    /// takes their place.
    pub fn choose(&mut self, preset: BuiltIn) -> Result<(), DocumentError> {
        let name = preset.name.to_owned();
        preset::remove_all(&mut self.keys, &preset::keys(std::slice::from_ref(&name))?);
        self.presets.retain(|earlier| preset.area.is_some() && *earlier != name);
        self.presets.push(name);
        Ok(())
    }

    /// Takes away a preset or a key.
    pub fn unset(&mut self, name: &str) -> Result<(), DocumentError> {
        let presets = self.presets.extract_if(.., |preset| preset == name).count();
        match presets > 0 || preset::remove(&mut self.keys, name) {
            true => Ok(()),
            false => Err(DocumentError(format!("`{name}` is neither a preset nor a key that is set"))),
        }
    }

    /// Each key that is set, as `KEY=VALUE`, with clients' secrets masked.
    pub fn settings(&self) -> Vec<String> {
        let setting = |(key, value): (String, &Value)| {
            let mut value = value.clone();
            let clients = value.as_array_mut().filter(|_| key == "registration.clients").into_iter().flatten();
            clients.filter_map(|client| client.get_mut("secret")).for_each(|secret| *secret = "***".into());
            format!("{key}={value}")
        };
        dotted(&self.keys).into_iter().map(setting).collect()
    }

    /// The world that it gives.
    pub fn config(&self) -> Result<Config, DocumentError> {
        preset::resolve(&self.presets, &self.keys)
    }
}

impl fmt::Display for Behaviour {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [self.presets.clone(), self.settings()].concat();
        f.write_str(&if parts.is_empty() { "the default".to_owned() } else { parts.join(", ") })
    }
}
