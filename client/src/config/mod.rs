//! `config.yaml`: the servers and their settings.

mod dotenv;
mod edit;
mod interpret;
mod keys;
mod layout;
mod node;
mod secrets;
mod settings;
mod transfer;
mod variables;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub(crate) use edit::{Edit, edit, rehearse};
use keys::IgnoredKey;
use node::Node;
pub use settings::{Auth, AuthMethod, Flow, OAuthSettings, Protocol, SendResource, Settings, Verification};
use variables::Variables;

use crate::error::{Result, error};
use crate::file;

/// The entries of `mcp_servers`. Each is checked only when it is asked for, so a bad one spoils no other server.
pub(crate) struct Config {
    path: PathBuf,
    entries: Vec<Entry>,
    /// The entries that would keep their tokens in the same files, on a file system that ignores case.
    by_stem: HashMap<String, Vec<usize>>,
    variables: Variables,
}

struct Entry {
    name: String,
    node: Node,
    is_repeated: bool,
}

impl Config {
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        Self::parse(dir, &read_text(&dir.join(FILE))?)
    }

    fn parse(dir: &Path, text: &str) -> Result<Self> {
        let path = dir.join(FILE);
        let servers = Node::servers(&path, text)?;
        let Some(pairs) = servers.pairs() else {
            return Err(error!(Config, "{}: {SERVERS_KEY} must be a mapping of names to entries", path.display()));
        };
        let mut config = Self { path, entries: Vec::new(), by_stem: HashMap::new(), variables: Variables::new(dir) };
        for (name, node) in pairs.iter().cloned() {
            let namesakes = config.by_stem.entry(folded_stem(&name)).or_default();
            match namesakes.iter().find(|index| config.entries[**index].name == name) {
                Some(&index) => config.entries[index] = Entry { name, node, is_repeated: true },
                None => {
                    namesakes.push(config.entries.len());
                    config.entries.push(Entry { name, node, is_repeated: false });
                }
            }
        }
        Ok(config)
    }

    /// The remote servers. Those that a host starts by a command are not ours.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|entry| !entry.is_stdio()).map(|entry| entry.name.as_str())
    }

    /// Warns of the keys that have no effect. An entry that is switched off is `Disabled` if it cannot be read.
    pub(crate) fn settings(&self, name: &str) -> Result<Settings> {
        let (entry, path) = (self.remote_entry(name)?, self.path.display());
        let settings = match self.rival(name) {
            Some(rival) => Err(format!("{name:?} and {rival:?} would share their token files; rename one")),
            None if !fits_a_file_name(name) => Err("the name is too long for its token files".to_owned()),
            None => interpret::settings(&entry.node, &self.variables),
        };
        let settings = settings.map_err(|cause| match interpret::is_disabled(&entry.node, &self.variables) {
            true => error!(Disabled, "{name} is disabled, and its entry in {path} has a fault: {cause}"),
            false => error!(Config, "{path}: server {name}: {cause}"),
        })?;
        let repeated = entry.is_repeated.then(|| IgnoredKey::Repeated(name.to_owned()));
        for key in repeated.iter().chain(&settings.provenance.ignored) {
            tracing::warn!("{path}: server {name}: {key}");
        }
        Ok(settings)
    }

    pub(crate) fn require(&self, name: &str) -> Result<()> {
        self.remote_entry(name).map(drop)
    }

    /// Whether the files under this name, if there can be any, belong to this server alone.
    pub(crate) fn owns_files(&self, name: &str) -> bool {
        self.rival(name).is_none() && fits_a_file_name(name)
    }

    fn remote_entry(&self, name: &str) -> Result<&Entry> {
        let path = self.path.display();
        match self.entry(name) {
            Some(entry) if entry.is_stdio() => Err(error!(Config, "{name} in {path} is a local command, with no URL")),
            Some(entry) => Ok(entry),
            None => Err(error!(Config, "{path} has no server named {name:?}; add it with: mcp-grant add NAME URL")),
        }
    }

    /// Another remote server whose files would have the same names.
    fn rival(&self, name: &str) -> Option<&str> {
        self.namesakes(name).find(|other| other.name != name && !other.is_stdio()).map(|other| other.name.as_str())
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.namesakes(name).find(|other| other.name == name)
    }

    fn namesakes(&self, name: &str) -> impl Iterator<Item = &Entry> + use<'_> {
        self.by_stem.get(&folded_stem(name)).into_iter().flatten().map(|index| &self.entries[*index])
    }
}

impl Entry {
    fn is_stdio(&self) -> bool {
        !self.node.get("command").is_null() && self.node.get("url").is_null()
    }
}

/// File systems allow 255 bytes, and the stem gets a suffix.
fn fits_a_file_name(name: &str) -> bool {
    file::file_stem(name).len() + ".client.json.damaged".len() <= 255
}

fn folded_stem(name: &str) -> String {
    file::file_stem(name).to_lowercase()
}

/// A missing file reads as an empty one.
fn read_text(path: &Path) -> Result<String> {
    let bytes = file::read_file(path, LARGEST_FILE).map_err(|cause| error!(Config, "{cause}"))?.unwrap_or_default();
    String::from_utf8(bytes).map_err(|_| error!(Config, "{} is not UTF-8 text; save it as UTF-8", path.display()))
}

pub(crate) const FILE: &str = "config.yaml";
pub(crate) const ENV_FILE: &str = ".env";
const SERVERS_KEY: &str = "mcp_servers";
const LARGEST_FILE: u64 = 8 << 20;
