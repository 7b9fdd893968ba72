//! Changes to `config.yaml` that keep its comments, its line endings and every other key.

use std::fs;
use std::path::Path;
use std::str::FromStr;

use serde_json::{Map, Value, json};
use yaml_edit::{Mapping, YamlFile};

use super::interpret::header;
use super::settings::parse_server_url;
use super::{Config, FILE, SERVERS_KEY, parse_yaml, read_text};
use crate::Auth;
use crate::error::{Result, error};
use crate::file;
use crate::text::without_bom;

#[derive(Clone, Copy)]
pub(crate) enum Edit<'a> {
    Add { url: &'a str, auth: Auth, headers: &'a [(String, String)] },
    SetEnabled(bool),
    Remove,
}

/// Applies the edit atomically, and says whether there was anything to change.
pub(crate) fn edit(dir: &Path, name: &str, edit: Edit<'_>) -> Result<bool> {
    let path = dir.join(FILE);
    // An edit that changes nothing needs no lock, and so works in a read-only home.
    if !edit.is_due(&Config::read(dir)?, name)? {
        return Ok(false);
    }
    let _lock = file::lock_briefly(&dir.join(format!(".{FILE}.lock")))?;
    let before = read_text(&path)?;
    if !edit.is_due(&Config::parse(dir, &before)?, name)? {
        return Ok(false);
    }

    let mut expected = parse_yaml::<Value>(&path, &before)?.unwrap_or_default();
    edit.apply_to_data(&mut expected, name);
    // An alias can make one edit change several entries, so the result is read back and compared.
    let is_right = |after: &String| parse_yaml::<Value>(&path, after).ok().flatten().map(tidy) == Some(tidy(expected));
    let Some(after) = edit.apply_to_file(&before, name).filter(is_right) else {
        let path = path.display();
        return Err(error!(Config, "cannot change {name} alone in {path}, as it is laid out; edit the file by hand"));
    };
    // A dotfile manager's link has to stay a link.
    file::replace_file(&fs::canonicalize(&path).unwrap_or(path), after.as_bytes())?;
    Ok(true)
}

impl Edit<'_> {
    fn is_due(self, config: &Config, name: &str) -> Result<bool> {
        let Self::Add { url, headers, .. } = self else {
            return config.require(name).map(|_| true);
        };
        let expanded = config.variables.expand(url).map_err(|cause| error!(Config, "{cause}"))?;
        let parsed = parse_server_url(&expanded).map_err(|cause| error!(Config, "the server's URL {cause}"))?;
        if config.entry(name).is_some() {
            return match config.settings(name)?.url == parsed {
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
        if let Some(rival) = config.rival(name) {
            return Err(error!(Config, "{name:?} would share its token files with {rival:?}; use another name"));
        }
        for (key, value) in headers {
            header(key, value).map_err(|cause| error!(Config, "{cause}"))?;
        }
        Ok(true)
    }

    fn apply_to_data(self, data: &mut Value, name: &str) {
        let servers = &mut data[SERVERS_KEY];
        match self {
            Self::Add { url, auth, headers } => servers[name] = new_entry(url, auth, headers),
            Self::SetEnabled(enabled) => servers[name]["enabled"] = enabled.into(),
            Self::Remove => drop(servers.as_object_mut().map(|servers| servers.shift_remove(name))),
        }
    }

    fn apply_to_file(self, before: &str, name: &str) -> Option<String> {
        let body = without_bom(before);
        let (bom, newline) = (&before[..before.len() - body.len()], if body.contains("\r\n") { "\r\n" } else { "\n" });
        let dress = |text: String| format!("{bom}{}", text.replace('\n', newline));
        let mut text = body.replace("\r\n", "\n");
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        let file = YamlFile::from_str(&text).ok()?;
        let root = file.document().and_then(|document| document.as_mapping());
        let servers = root.as_ref().and_then(|root| root.get_mapping(SERVERS_KEY));
        match self {
            Self::Add { url, auth, headers } => {
                let entry = new_entry(url, auth, headers);
                match (root, servers.filter(|servers| !servers.is_empty())) {
                    (_, Some(servers)) => insert(&servers, name, &entry)?,
                    (Some(root), None) => insert(&root, SERVERS_KEY, &json!({ name: entry }))?,
                    // There is at most a comment to keep.
                    (None, None) => return Some(dress(text + &to_yaml(&json!({ SERVERS_KEY: { name: entry } }))?)),
                }
            }
            Self::SetEnabled(enabled) => servers?.get_mapping(name)?.set("enabled", enabled),
            Self::Remove => drop(servers?.remove(name)?),
        }
        Some(dress(file.to_string()))
    }
}

fn new_entry(url: &str, auth: Auth, headers: &[(String, String)]) -> Value {
    let mut entry = json!({ "url": url });
    match auth {
        Auth::OAuth => entry["auth"] = "oauth".into(),
        Auth::None => entry["auth"] = "none".into(),
        Auth::Unstated => {}
    }
    for (name, value) in headers {
        entry["headers"][name] = value.as_str().into();
    }
    entry
}

fn to_yaml(value: &Value) -> Option<String> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false }).ok()
}

/// Writes the value in the style of its parent.
fn insert(parent: &Mapping, key: &str, value: &Value) -> Option<()> {
    let yaml = if parent.is_flow_style() { value.to_string() } else { to_yaml(value)? };
    parent.set(key, yaml_edit::Document::from_str(&yaml).ok()?.as_mapping()?);
    Some(())
}

/// `mcp_servers:` with nothing under it means the same as an empty mapping.
fn tidy(mut data: Value) -> Value {
    if let Some(servers) = data.get_mut(SERVERS_KEY).filter(|servers| servers.is_null()) {
        *servers = Map::new().into();
    }
    data
}
