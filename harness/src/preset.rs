//! Named server behaviours: quirks, vendors that combine them, and users' own files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use grantlab_suites::{QUIRKS, VENDORS};
use schemars::JsonSchema;
use serde::Deserialize;
use toml::{Table, Value};

use crate::document::{Document, DocumentError, did_you_mean, dotted, from_table, merge};
use crate::world::Config;

/// A preset file.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Preset {
    /// What the server does.
    pub description: String,
    /// The software and version at which `grantlab probe` measured it. Without this, it models reports.
    pub measured: Option<String>,
    /// What a good client does about it.
    pub advice: String,
    /// Whom it was reported of.
    pub seen_at: Vec<String>,
    /// The reports, as URLs.
    pub sources: Vec<String>,
    /// Other presets that it builds on, in order: names, or paths from this file's folder.
    pub include: Vec<String>,
    /// What it sets on top of those.
    pub world: Config,
}

/// A preset that grantlab ships with.
#[derive(Clone, Copy, Debug)]
pub struct BuiltIn {
    /// What it is called.
    pub name: &'static str,
    /// The area of a quirk; none for a vendor.
    pub area: Option<&'static str>,
    /// Its file.
    pub text: &'static str,
}

impl BuiltIn {
    /// Every vendor and quirk, by name.
    pub fn all() -> impl Iterator<Item = Self> {
        BUILT_IN.values().copied()
    }

    /// The vendor or quirk of this name.
    pub fn find(name: &str) -> Option<Self> {
        BUILT_IN.get(name).copied()
    }

    /// Parses it.
    pub fn preset(self) -> Result<Preset, DocumentError> {
        Document::new(self.name, self.text).parse()
    }

    /// The quirks that it is made of. A quirk is made of itself.
    pub fn quirks(self) -> Vec<Self> {
        if self.area.is_some() {
            return vec![self];
        }
        let included = self.preset().unwrap_or_default().include;
        included.iter().filter_map(|name| Self::find(name)).flat_map(Self::quirks).collect()
    }
}

/// Lays presets over each other in order, and then `overlay`. Patches add up; any other value replaces the one below.
///
/// A preset is the name of a vendor or a quirk, or the path of a file, which has a slash or ends in `.toml`.
pub fn resolve(presets: &[String], overlay: &Table) -> Result<Config, DocumentError> {
    let mut world = keys(presets)?;
    lay(&mut world, overlay);
    let config: Config = from_table(world)?;
    match config.patches.iter().find_map(|patch| patch.contradiction()) {
        Some(contradiction) => Err(DocumentError(contradiction.to_owned())),
        None => Ok(config),
    }
}

/// What presets set, as one `world` table.
pub fn keys(presets: &[String]) -> Result<Table, DocumentError> {
    let mut layers = Layers::default();
    presets.iter().try_for_each(|preset| layers.include(preset, Path::new("")))?;
    Ok(layers.world)
}

/// Lays one `world` table over another, as [`resolve`] does.
pub fn lay(world: &mut Table, overlay: &Table) {
    let earlier = world.remove("patches");
    merge(world, overlay);
    match (earlier, world.get_mut("patches")) {
        (Some(Value::Array(earlier)), Some(Value::Array(later))) => drop(later.splice(..0, earlier)),
        (Some(earlier), None) => drop(world.insert("patches".to_owned(), earlier)),
        _ => {}
    }
}

/// Takes a dotted key out of a `world` table. Returns whether it was there.
pub fn remove(world: &mut Table, key: &str) -> bool {
    match key.split_once('.') {
        Some((outer, inner)) => world.get_mut(outer).and_then(Value::as_table_mut).is_some_and(|it| remove(it, inner)),
        None => world.remove(key).is_some(),
    }
}

/// Takes out each key that `other` sets. Patches stay, since they add up.
pub fn remove_all(world: &mut Table, other: &Table) {
    for (key, _) in dotted(other).into_iter().filter(|(key, _)| key != "patches") {
        remove(world, &key);
    }
}

/// One preset, by its name or its path, without what it includes.
pub fn read(name: &str) -> Result<Preset, DocumentError> {
    document(name, Path::new(""))?.parse()
}

fn document(name: &str, folder: &Path) -> Result<Document, DocumentError> {
    if is_path(name) {
        return Document::read(&folder.join(name));
    }
    let hint = || did_you_mean(name, BUILT_IN.keys().copied());
    let unknown = || DocumentError(format!("there is no vendor or quirk `{name}`{}", hint()));
    Ok(Document::new(name, BuiltIn::find(name).ok_or_else(unknown)?.text))
}

/// Makes the paths among `presets` absolute, starting from the folder of the file that names them.
pub fn anchor(presets: &mut [String], folder: &Path) {
    for preset in presets.iter_mut().filter(|preset| is_path(preset)) {
        let path = folder.join(&preset);
        *preset = std::path::absolute(&path).unwrap_or(path).display().to_string();
    }
}

fn is_path(preset: &str) -> bool {
    preset.ends_with(".toml") || preset.contains(std::path::is_separator)
}

#[derive(Default)]
struct Layers {
    world: Table,
    /// Each preset counts once, so that shared quirks do not patch twice and a cycle ends.
    seen: Vec<String>,
}

const MOST_PRESETS: usize = 256;

impl Layers {
    fn include(&mut self, name: &str, folder: &Path) -> Result<(), DocumentError> {
        let document = document(name, folder)?;
        let file = is_path(name).then(|| folder.join(name).canonicalize().ok()).flatten();
        let key = file.map_or(name.to_owned(), |path| path.display().to_string());
        if self.seen.contains(&key) {
            return Ok(());
        }
        if self.seen.len() == MOST_PRESETS {
            return Err(DocumentError(format!("a world has at most {MOST_PRESETS} presets")));
        }
        self.seen.push(key);
        // The typed parse blames a line; the untyped one says which keys are set.
        for included in document.parse::<Preset>()?.include {
            let within = |error: DocumentError| DocumentError(format!("{name}: {error}"));
            self.include(&included, document.folder()).map_err(within)?;
        }
        if let Some(Value::Table(world)) = document.parse::<Table>()?.get("world") {
            lay(&mut self.world, world);
        }
        Ok(())
    }
}

static BUILT_IN: LazyLock<BTreeMap<&str, BuiltIn>> = LazyLock::new(|| {
    let preset = |(path, text): (&'static str, &'static str)| {
        let (area, name) = path.split_once('/').map_or((None, path), |(area, name)| (Some(area), name));
        (name, BuiltIn { name, area, text })
    };
    QUIRKS.documents().chain(VENDORS.documents()).map(preset).collect()
});
