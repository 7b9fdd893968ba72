//! Changes to `config.yaml`: whether they are right, and their safe way to the disk.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::node::{Node, parse_yaml};
use super::secrets::{names_a_variable, spells_a_key};
use super::settings::{Provenance, parse_server_url};
use super::{Config, FILE, SERVERS_KEY, fits_a_file_name, interpret, layout, read_text};
use crate::error::{Result, error};
use crate::file;

/// A setting is a key such as `oauth.scope`, and its value as text.
#[derive(Clone, Copy)]
pub(crate) enum Edit<'a> {
    Add { url: &'a str, settings: &'a [(String, String)] },
    Set(&'a [(String, String)]),
    Remove,
}

/// Applies the edit atomically, and says whether there was anything to change.
pub(crate) fn edit(dir: &Path, name: &str, edit: Edit<'_>) -> Result<bool> {
    // An edit that changes nothing needs no lock, and so works in a read-only home.
    if edit.edited_text(dir, name)?.is_none() {
        return Ok(false);
    }
    let _lock = file::lock_briefly(&dir.join(format!(".{FILE}.lock")))?;
    let Some(text) = edit.edited_text(dir, name)? else { return Ok(false) };
    let path = real_file(dir);
    if edit.writes_a_secret() {
        make_private(&path)?;
    }
    file::replace_file(&path, text.as_bytes())?;
    Ok(true)
}

/// Fails where the edit would, and changes nothing.
pub(crate) fn rehearse(dir: &Path, name: &str, edit: Edit<'_>) -> Result<()> {
    edit.edited_text(dir, name)?;
    let path = real_file(dir);
    let trial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(dir));
    trial.map(drop).map_err(|cause| error!(Store, "cannot write {}: {}", path.display(), cause.kind()))
}

impl Edit<'_> {
    /// Nothing if the file is already as it should be.
    fn edited_text(self, dir: &Path, name: &str) -> Result<Option<String>> {
        let path = dir.join(FILE);
        let before = read_text(&path)?;
        if !self.is_due(&Config::parse(dir, &before)?, name)? {
            return Ok(None);
        }
        let data = |text: &str| parse_yaml::<Value>(&path, text).map(|data| tidy(data.unwrap_or_default()));
        let (old, mut after) = (data(&before)?, Some(before));
        let mut expected = old.clone();
        for (keys, value) in self.changes(name) {
            change(&mut expected, &keys, value.as_ref());
            after = after.and_then(|text| layout::change(&text, &keys, value.as_ref()));
        }
        // An alias can make one edit change several entries, so the result is read back and compared.
        match after.filter(|after| data(after).is_ok_and(|data| data == expected)) {
            _ if expected == old => Ok(None),
            Some(after) => Ok(Some(after)),
            None => {
                let path = path.display();
                Err(error!(Config, "cannot change {name} alone in {path}, as it is laid out; edit the file by hand"))
            }
        }
    }

    fn is_due(self, config: &Config, name: &str) -> Result<bool> {
        self.settings().iter().try_for_each(|(key, value)| check(config, key, value))?;
        let Self::Add { url, .. } = self else {
            return config.require(name).map(|()| true);
        };
        let expanded = config.variables.expand(url, &mut Provenance::default());
        let expanded = expanded.map_err(|cause| error!(Config, "{cause}"))?;
        let parsed = parse_server_url(&expanded).map_err(|cause| error!(Config, "the server's URL {cause}"))?;
        if config.entry(name).is_some() {
            return match interpret::url(&config.remote_entry(name)?.node, &config.variables) == Some(parsed) {
                true => Ok(false),
                false => {
                    let path = config.path.display();
                    Err(error!(Config, "{name} is in {path} with another URL; edit it there, or use another name"))
                }
            };
        }
        if name.trim().is_empty() || name.contains(char::is_control) {
            return Err(error!(Config, "{name:?} cannot be the name of a server"));
        }
        if !fits_a_file_name(name) {
            return Err(error!(Config, "that name is too long for its token files; use a shorter one"));
        }
        match config.rival(name) {
            Some(rival) => Err(error!(Config, "{name:?} would share its token files with {rival:?}; use another name")),
            None => Ok(true),
        }
    }

    fn settings(&self) -> &[(String, String)] {
        match self {
            Self::Add { settings, .. } | Self::Set(settings) => settings,
            Self::Remove => &[],
        }
    }

    /// Each place in the file with its new value, or with none if it is to go.
    fn changes<'a>(&'a self, name: &'a str) -> Vec<(Vec<&'a str>, Option<Value>)> {
        let entry = vec![SERVERS_KEY, name];
        let settings = self.settings().iter().map(|(key, value)| (split(key), typed(key, value)));
        match self {
            Self::Add { url, .. } => {
                let mut added = serde_json::json!({ "url": url });
                settings.for_each(|(keys, value)| change(&mut added, &keys, Some(&value)));
                vec![(entry, Some(added))]
            }
            Self::Set(_) => settings.map(|(keys, value)| ([&entry[..], &keys].concat(), Some(value))).collect(),
            Self::Remove => vec![(entry, None)],
        }
    }

    fn writes_a_secret(self) -> bool {
        let is_secret = |key: &str, value: &str| match key {
            "url" => spells_a_key(value),
            _ => (key.starts_with("headers.") || SECRET_KEYS.contains(&key)) && !names_a_variable(value),
        };
        matches!(self, Self::Add { url, .. } if is_secret("url", url))
            || self.settings().iter().any(|(key, value)| is_secret(key, value))
    }
}

/// Reads one setting in an entry that is otherwise sound. A variable may be set later, so it is not looked up.
fn check(config: &Config, key: &str, value: &str) -> Result<()> {
    let url = ("url".to_owned(), Node::Text("https://example.com".to_owned()));
    let value = match value.contains("${") {
        true if key == "url" => return Ok(()),
        true => Node::Null,
        false => Node::Text(value.to_owned()),
    };
    let setting = split(key).iter().rfold(value, |inner, key| Node::Mapping(vec![((*key).to_owned(), inner)]));
    let others = (key != "url").then_some(url);
    let entry = Node::Mapping(others.into_iter().chain(setting.pairs().unwrap_or_default().to_vec()).collect());
    let settings = interpret::settings(&entry, &config.variables).map_err(|cause| error!(Config, "{cause}"))?;
    settings.provenance.ignored.first().map_or(Ok(()), |unknown| Err(error!(Config, "{unknown}")))
}

/// The name of a header or of a parameter may have dots of its own.
fn split(key: &str) -> Vec<&str> {
    key.splitn(if key.starts_with("oauth.") { 3 } else { 2 }, '.').collect()
}

/// Hermes takes YAML's types at their word, so for it the text `false` would be true.
fn typed(key: &str, value: &str) -> Value {
    let is_text = key.starts_with("headers.") || key.starts_with("oauth.authorize_params.");
    let is_numeric = key.ends_with("timeout") || key.ends_with("_port");
    match serde_json::from_str(value) {
        Ok(flag @ Value::Bool(_)) if !is_text => flag,
        Ok(number @ Value::Number(_)) if !is_text && is_numeric => number,
        _ => value.into(),
    }
}

fn change(data: &mut Value, keys: &[&str], value: Option<&Value>) {
    if !data.is_object() {
        *data = Map::new().into();
    }
    match (keys, value) {
        ([key], Some(value)) => data[key] = value.clone(),
        ([key], None) => drop(data.as_object_mut().map(|members| members.shift_remove(*key))),
        ([key, inner @ ..], _) => change(&mut data[key], inner, value),
        ([], _) => {}
    }
}

/// `mcp_servers:` with nothing under it means the same as an empty mapping.
fn tidy(mut data: Value) -> Value {
    if let Some(servers) = data.get_mut(SERVERS_KEY).filter(|servers| servers.is_null()) {
        *servers = Map::new().into();
    }
    data
}

/// A dotfile manager's link has to stay a link, even while it leads nowhere.
fn real_file(dir: &Path) -> PathBuf {
    let follow = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    std::iter::successors(Some(dir.join(FILE)), follow).take(MOST_LINKS).last().unwrap_or_default()
}

/// The file that replaces it gets its mode.
#[cfg(unix)]
fn make_private(path: &Path) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let Some(mode) = fs::metadata(path).ok().map(|about| about.permissions().mode()).filter(|mode| mode & 0o077 != 0)
    else {
        return Ok(());
    };
    fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o700))
        .map_err(|cause| error!(Store, "others can read {}, and that cannot be changed: {cause}", path.display()))?;
    tracing::warn!("{} now holds a secret, so other users can no longer read it", path.display());
    Ok(())
}

#[cfg(not(unix))]
fn make_private(_: &Path) -> Result<()> {
    Ok(())
}

const SECRET_KEYS: [&str; 3] = ["oauth.client_secret", "oauth.private_key", "oauth.registration_token"];
const MOST_LINKS: usize = 40;
