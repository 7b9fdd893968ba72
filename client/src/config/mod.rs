//! `config.yaml`: the servers and their settings.

mod edit;
mod entry;
mod interpret;
mod settings;
mod variables;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_saphyr::NonFiniteFloatPolicy;

pub(crate) use edit::{Edit, edit};
use entry::{Document, Entry};
pub use settings::{Auth, AuthMethod, Flow, OAuthSettings, Protocol, SendResource, Settings, Verification};
use variables::Variables;

use crate::error::{Result, error};
use crate::file;
use crate::text::{excerpt, without_bom};

/// The entries of `mcp_servers`. Each is checked only when it is asked for, so a bad value spoils no other server.
pub(crate) struct Config {
    path: PathBuf,
    entries: Vec<(String, Entry)>,
    /// The entries that would keep their tokens in the same files, on a file system that ignores case.
    by_stem: HashMap<String, Vec<usize>>,
    variables: Variables,
}

impl Config {
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        Self::parse(dir, &read_text(&dir.join(FILE))?)
    }

    fn parse(dir: &Path, text: &str) -> Result<Self> {
        let path = dir.join(FILE);
        let entries = parse_yaml::<Document>(&path, text)?.map(Document::entries).unwrap_or_default();
        let mut by_stem = HashMap::<_, Vec<_>>::new();
        for (index, (name, _)) in entries.iter().enumerate() {
            by_stem.entry(folded_stem(name)).or_default().push(index);
        }
        Ok(Self { path, entries, by_stem, variables: Variables::new(dir) })
    }

    /// The remote servers. Those that a host starts by a command are not ours.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(|(_, entry)| !entry.is_stdio()).map(|(name, _)| name.as_str())
    }

    pub(crate) fn settings(&self, name: &str) -> Result<Settings> {
        let entry = self.require(name)?;
        let path = self.path.display();
        if let Some(rival) = self.rival(name) {
            return Err(error!(Config, "{path}: {name:?} and {rival:?} would share their token files; rename one"));
        }
        interpret::settings(entry, &self.variables).map_err(|cause| error!(Config, "{path}: server {name}: {cause}"))
    }

    pub(crate) fn require(&self, name: &str) -> Result<&Entry> {
        let path = self.path.display();
        match self.entry(name) {
            Some(entry) if entry.is_stdio() => Err(error!(Config, "{name} in {path} is a local command, with no URL")),
            Some(entry) => Ok(entry),
            None => Err(error!(Config, "{path} has no server named {name:?}; add it with: mcp-grant add NAME URL")),
        }
    }

    /// Another remote server whose files would have the same names.
    pub(crate) fn rival(&self, name: &str) -> Option<&str> {
        self.namesakes(name).find(|(other, entry)| other != name && !entry.is_stdio()).map(|(other, _)| other.as_str())
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.namesakes(name).find(|(other, _)| other == name).map(|(_, entry)| entry)
    }

    fn namesakes(&self, name: &str) -> impl Iterator<Item = &(String, Entry)> + use<'_> {
        self.by_stem.get(&folded_stem(name)).into_iter().flatten().map(|index| &self.entries[*index])
    }
}

fn folded_stem(name: &str) -> String {
    file::file_stem(name).to_lowercase()
}

/// A missing file reads as an empty one.
fn read_text(path: &Path) -> Result<String> {
    let bytes = file::read_file(path, LARGEST_FILE).map_err(|cause| error!(Config, "{cause}"))?.unwrap_or_default();
    String::from_utf8(bytes).map_err(|_| error!(Config, "{} is not UTF-8 text; save it as UTF-8", path.display()))
}

fn parse_yaml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<Option<T>> {
    // A snippet would quote the lines around the fault, and these may hold a secret.
    let options =
        serde_saphyr::options! { with_snippet: false, non_finite_float_policy: NonFiniteFloatPolicy::AsString };
    serde_saphyr::from_str_with_options(without_bom(text), options)
        .map_err(|cause| error!(Config, "{}: {}", path.display(), excerpt(&cause.to_string())))
}

pub(crate) const FILE: &str = "config.yaml";
pub(crate) const ENV_FILE: &str = ".env";
const SERVERS_KEY: &str = "mcp_servers";
const LARGEST_FILE: u64 = 8 << 20;
