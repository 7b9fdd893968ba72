//! Follows a server's entry as it is edited.

use super::{Home, Server, Stamp};
use crate::config::Config;
use crate::error::{ErrorKind, Result, error};

/// A server whose settings follow `config.yaml` and `.env`.
#[derive(Debug)]
pub struct WatchedServer {
    home: Home,
    name: String,
    stamp: Stamp,
    current: Result<Server>,
}

impl Home {
    /// The server configured under this name, following later changes to the configuration. Its entry must be there,
    /// but may have a fault that is yet to be mended.
    pub fn watch(&self, name: &str) -> Result<WatchedServer> {
        let (stamp, config) = (self.stamp(), Config::read(&self.dir())?);
        config.require(name)?;
        let current = config.settings(name).map(|settings| self.server_with(name, settings));
        Ok(WatchedServer { home: self.clone(), name: name.to_owned(), stamp, current })
    }
}

impl WatchedServer {
    /// Its key in `mcp_servers`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server as it is configured now. While the files cannot be understood, as in the middle of an edit, the
    /// last good settings hold.
    pub fn current(&mut self) -> Result<&Server> {
        let stamp = self.home.stamp();
        if stamp != self.stamp {
            self.stamp = stamp;
            self.reload().unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        self.current.as_ref().map_err(Clone::clone)
    }

    /// On an error nothing changes.
    fn reload(&mut self) -> Result<()> {
        let (home, name) = (&self.home, &self.name);
        home.require_config()?;
        let config = Config::read(&home.dir())?;
        self.current = match (config.settings(name), &self.current) {
            _ if config.require(name).is_err() => Err(error!(Config, "{name} has been removed from the configuration")),
            (Ok(settings), Ok(server)) if settings == *server.settings() => return Ok(()),
            (Err(error), Ok(_)) if error.kind() != ErrorKind::Disabled => return Err(error),
            (settings, _) => settings.map(|settings| home.server_with(name, settings)),
        };
        Ok(())
    }
}
