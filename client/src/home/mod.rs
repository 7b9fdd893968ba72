//! The directory that holds the configuration and the tokens.

mod helper;
#[cfg(feature = "rmcp")]
mod rmcp;
mod server;
mod watched;

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use helper::{Helper, serve_as_helper};
pub use server::Server;
pub use watched::WatchedServer;

use crate::config::{self, Config, Edit};
use crate::error::{Result, error};
use crate::file;
use crate::store::{Files, Lease};
use crate::text::without_bom;
use crate::{Auth, Logout, Settings, Status};

/// One profile's `config.yaml`, `.env` and `mcp-tokens/`. The layout is that of the Hermes agent.
#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
    profile: Option<String>,
    helper: Option<Arc<dyn Helper>>,
}

impl Home {
    /// The home named by `MCP_GRANT_HOME`, or else the one in the platform's usual place.
    pub fn locate(profile: Option<&str>) -> Result<Self> {
        let root = variable("MCP_GRANT_HOME").or_else(usual_root);
        Self::at(root.ok_or_else(|| error!(Config, "cannot tell where your home is; set MCP_GRANT_HOME"))?, profile)
    }

    /// The Hermes agent's home, so that one login serves both programs.
    pub fn hermes(profile: Option<&str>) -> Result<Self> {
        let root = variable("HERMES_HOME").or_else(|| match cfg!(windows) {
            true => Some(variable("LOCALAPPDATA")?.join("hermes")),
            false => Some(env::home_dir()?.join(".hermes")),
        });
        Self::at(root.ok_or_else(|| error!(Config, "cannot tell where Hermes' home is; set HERMES_HOME"))?, profile)
    }

    /// The home in this directory. With no profile given, a file `active_profile` there may name one.
    pub fn at(root: impl Into<PathBuf>, profile: Option<&str>) -> Result<Self> {
        let given: PathBuf = root.into();
        let root = std::path::absolute(&given).unwrap_or(given);
        // A home that is itself a profile has the other profiles beside it.
        let outer =
            root.parent().filter(|parent| profile.is_some() && parent.ends_with("profiles")).and_then(Path::parent);
        let root = outer.map_or_else(|| root.clone(), Path::to_owned);
        let active = profile.map(str::to_owned).or_else(|| {
            let text = fs::read_to_string(root.join("active_profile")).ok()?;
            Some(without_bom(&text).trim().to_owned()).filter(|name| !name.is_empty())
        });
        match active {
            Some(name) if !is_profile_name(&name) => Err(error!(
                Config,
                "{name:?} is not a profile name: use up to 64 of a-z, 0-9, _ and -, starting with a letter or digit"
            )),
            profile => Ok(Self { root, profile, helper: None }),
        }
    }

    /// The profile's own directory.
    pub fn dir(&self) -> PathBuf {
        match self.profile() {
            DEFAULT_PROFILE => self.root.clone(),
            name => self.root.join("profiles").join(name),
        }
    }

    /// The directory that holds all the profiles.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The profile's name, which is `default` for the root itself.
    pub fn profile(&self) -> &str {
        self.profile.as_deref().unwrap_or(DEFAULT_PROFILE)
    }

    /// The server configured under this name.
    pub fn server(&self, name: &str) -> Result<Server> {
        Ok(self.server_with(name, Config::read(&self.dir())?.settings(name)?))
    }

    /// A server with settings made in code. Its tokens are kept here under this name, like any other's.
    pub fn server_with(&self, name: &str, settings: Settings) -> Server {
        Server::new(self.clone(), name, settings)
    }

    /// Every configured remote server in the file's order, or what is wrong with its entry.
    pub fn servers(&self) -> Result<Vec<(String, Result<Server>)>> {
        let config = Config::read(&self.dir())?;
        let server = |name: &str| config.settings(name).map(|settings| self.server_with(name, settings));
        Ok(config.names().map(|name| (name.to_owned(), server(name))).collect())
    }

    /// The state of every configured server, from the files alone.
    pub fn statuses(&self) -> Result<Vec<Status>> {
        let status = |(name, server): (String, Result<Server>)| match server {
            Ok(server) => server.status(),
            Err(error) => Status::broken(name, &error),
        };
        Ok(self.servers()?.into_iter().map(status).collect())
    }

    /// Adds a server to `config.yaml`, unless it is there with this URL already, and says whether it was new.
    /// Header values are written as given, so name a secret as `${VARIABLE}`.
    pub fn add(&self, name: &str, url: &str, auth: Auth, headers: &[(String, String)]) -> Result<bool> {
        let auth = match auth {
            Auth::OAuth => Some("oauth"),
            Auth::None => Some("none"),
            Auth::Unstated => None,
        };
        let auth = auth.map(|auth| ("auth".to_owned(), auth.to_owned()));
        let headers = headers.iter().map(|(name, value)| (format!("headers.{name}"), value.clone()));
        self.add_with(name, url, &auth.into_iter().chain(headers).collect::<Vec<_>>())
    }

    /// Like [`Home::add`], with any settings, given as for [`Home::set`].
    pub fn add_with(&self, name: &str, url: &str, settings: &[(String, String)]) -> Result<bool> {
        config::edit(&self.dir(), name, Edit::Add { url, settings })
    }

    /// Writes settings into a server's entry, each a key such as `oauth.scope` with its value, and says whether any
    /// was new. If one is a secret, other users can no longer read the file.
    pub fn set(&self, name: &str, settings: &[(String, String)]) -> Result<bool> {
        config::edit(&self.dir(), name, Edit::Set(settings))
    }

    /// Logs out of a server, and removes its entry and its files.
    pub async fn remove(&self, name: &str) -> Result<Logout> {
        let config = Config::read(&self.dir())?;
        // A login is not ended for an entry that has to stay.
        config::rehearse(&self.dir(), name, Edit::Remove)?;
        // Another entry that shares the files still needs them, and a broken entry gives no way to revoke.
        let logout = match config.settings(name) {
            Ok(settings) => self.server_with(name, settings).logout().await?,
            Err(_) if !config.owns_files(name) => Logout::NotLoggedIn,
            Err(error) => Logout::NotRevoked(error),
        };
        if config.owns_files(name) {
            Lease::take(&self.store(name), file::lock_deadline()).await?.erase().await?;
        }
        config::edit(&self.dir(), name, Edit::Remove)?;
        Ok(logout)
    }

    /// Sets `enabled` in a server's entry. Its tokens stay.
    pub fn set_enabled(&self, name: &str, enabled: bool) -> Result<()> {
        self.set(name, &[("enabled".to_owned(), enabled.to_string())]).map(drop)
    }

    pub(crate) fn store(&self, name: &str) -> Files {
        Files::new(self.tokens_dir(), name)
    }

    pub(crate) fn tokens_dir(&self) -> PathBuf {
        self.dir().join("mcp-tokens")
    }

    /// A command line that acts on this server in this home, from any shell.
    pub fn command(&self, verb: &str, name: &str) -> String {
        let root = self.root.to_string_lossy();
        let mut words = vec!["mcp-grant", verb, name];
        if let Some(profile) = &self.profile {
            words.extend(["--profile", profile]);
        }
        if Some(&self.root) != usual_root().as_ref() {
            words.extend(["--home", &root]);
        }
        shlex::try_join(words.iter().copied()).unwrap_or_else(|_| words.join(" "))
    }

    /// An editor may move the file away while it saves.
    pub(crate) fn require_config(&self) -> Result<()> {
        let file = self.dir().join(config::FILE);
        file.exists().then_some(()).ok_or_else(|| error!(Config, "{} is missing", file.display()))
    }

    pub(crate) fn stamp(&self) -> Stamp {
        let of = |file: &Path| fs::metadata(file).ok().map(|about| (about.modified().ok(), about.len()));
        let dir = self.dir();
        [config::FILE, config::ENV_FILE].map(|file| of(&dir.join(file)))
    }
}

pub(crate) type Stamp = [Option<(Option<SystemTime>, u64)>; 2];

fn usual_root() -> Option<PathBuf> {
    let parent = if cfg!(windows) {
        variable("LOCALAPPDATA")?
    } else if cfg!(target_os = "macos") {
        env::home_dir()?.join("Library/Application Support")
    } else {
        variable("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")))?
    };
    Some(parent.join("mcp-grant"))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn is_profile_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 64 && name.starts_with(plain) && name.chars().all(|c| plain(c) || c == '_' || c == '-')
}

const DEFAULT_PROFILE: &str = "default";
