//! What every process of a target starts with, and the `{name}` slots of its templates.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::browser;

/// What each `{name}` stands for.
pub(super) type Values = BTreeMap<String, String>;

pub(super) struct Environment {
    /// What leads to a proxy that refuses everything.
    pub confinement: Vec<(&'static str, OsString)>,
    /// The target's own.
    pub variables: BTreeMap<String, String>,
    /// Holds every store, home and script of the run.
    pub scratch: PathBuf,
    /// Where the processes run. None for their own home.
    pub dir: Option<PathBuf>,
    /// The slots that are the same throughout the run.
    pub places: Values,
}

impl Environment {
    /// Gives a command a clean environment. Its browser notes each URL in `launches`.
    pub fn apply(&self, command: &mut Command, home: &Path, launches: &Path, values: &Values) {
        command.env_clear().env("HOME", home).current_dir(self.dir.as_deref().unwrap_or(home));
        command.envs(browser::environment(&self.scratch.join("bin"), launches));
        command.envs(self.confinement.iter().cloned());
        command.envs(self.variables.iter().map(|(name, value)| (name, fill(value, values))));
    }
}

/// Braces around anything but a known name stay, since JSON and YAML have their own.
pub(super) fn fill(template: &str, values: &Values) -> String {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((values.get(name)?, rest))) {
            Some((value, rest)) => text.extend([value, rest]),
            None => text.extend(["{", piece]),
        }
    }
    text
}
