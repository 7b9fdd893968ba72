//! `${VARIABLE}` in a setting, filled from the home's `.env` or else the environment.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::env;
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};

use super::settings::Provenance;
use super::{ENV_FILE, LARGEST_FILE, dotenv, read_text};
use crate::Secret;
use crate::error::Result;

pub(super) struct Variables {
    dir: PathBuf,
    file: OnceCell<Result<Definitions>>,
}

/// Each value with the variables that the environment gave for it, or why it has none.
type Definitions = HashMap<String, Result<(String, Vec<String>), String>>;

impl Variables {
    pub(super) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), file: OnceCell::new() }
    }

    /// An unset variable is an error: sent as literal text, it would pass for a wrong secret.
    pub(super) fn expand(&self, text: &str, provenance: &mut Provenance) -> Result<String, String> {
        self.substitute(text, |name| {
            if let Some(value) = built_in(name) {
                return Ok(Some(value));
            }
            let file = self.file.get_or_init(|| self.read_file()).as_ref().map_err(ToString::to_string)?;
            let value = look_up(file, name, &mut provenance.environment)?;
            provenance.secrets.extend(value.iter().map(|value| Secret::new(value.trim())));
            Ok(value)
        })
    }

    /// A file named in a setting: `~` is the user's home, and a relative path starts beside `config.yaml`.
    pub(super) fn path(&self, text: &str) -> PathBuf {
        match (text.strip_prefix("~/"), env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.dir.join(text),
        }
    }

    /// A value may use the variables above it.
    fn read_file(&self) -> Result<Definitions> {
        let (mut file, mut room) = (Definitions::new(), 2 * LARGEST_FILE as usize);
        for (name, raw) in dotenv::parse(&read_text(&self.dir.join(ENV_FILE))?) {
            let mut environment = Vec::new();
            let value = raw.ok_or_else(|| format!("the quote around {name} in {ENV_FILE} is never closed"));
            let value = value.and_then(|raw| {
                self.substitute(&raw, |name| {
                    let value = look_up(&file, name, &mut environment)?;
                    room = room.saturating_sub(value.as_ref().map_or(0, String::len));
                    (room > 0).then_some(value).ok_or_else(|| format!("the values in {ENV_FILE} multiply without end"))
                })
            });
            file.insert(name, value.map(|value| (value, environment)));
        }
        Ok(file)
    }

    fn substitute(
        &self,
        text: &str,
        mut value_of: impl FnMut(&str) -> Result<Option<String>, String>,
    ) -> Result<String, String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, (reference, after))) =
            rest.split_once("${").and_then(|(before, after)| Some((before, after.split_once('}')?)))
        {
            let (name, default) = reference.split_once(":-").map_or((reference, None), |(name, it)| (name, Some(it)));
            let name = name.strip_prefix("env:").unwrap_or(name).trim();
            let value = value_of(name)?.filter(|value| !value.is_empty() || default.is_none());
            expanded.push_str(before);
            expanded.push_str(value.as_deref().or(default).ok_or_else(|| {
                let file = self.dir.join(ENV_FILE);
                format!("the variable {name} is set neither in the environment nor in {}", file.display())
            })?);
            rest = after;
        }
        Ok(expanded + rest)
    }
}

fn look_up(file: &Definitions, name: &str, environment: &mut Vec<String>) -> Result<Option<String>, String> {
    let found = file.get(name).cloned().transpose()?.or_else(|| Some((env::var(name).ok()?, vec![name.to_owned()])));
    Ok(found.map(|(value, sources)| {
        environment.extend(sources);
        environment.sort();
        environment.dedup();
        value
    }))
}

fn built_in(name: &str) -> Option<String> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    match name {
        "userHome" => env::home_dir().as_deref().map(text),
        "workspaceFolder" => env::current_dir().ok().as_deref().map(text),
        "workspaceFolderBasename" => Some(text(env::current_dir().ok()?.file_name()?.as_ref())),
        "pathSeparator" | "/" => Some(MAIN_SEPARATOR_STR.to_owned()),
        _ => None,
    }
}
