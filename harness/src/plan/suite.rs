//! Finds written cases, checks them, and multiplies them by their variants.

use std::path::Path;

use serde::Deserialize;
use toml::{Table, Value};

use super::{Action, Plan};
use crate::document::{self, Document, DocumentError, did_you_mean};
use crate::history::Expect;
use crate::preset;
use crate::rules::catalog;
use crate::world::Config;

/// A written plan and its id.
#[derive(Clone, Debug)]
pub struct Case {
    /// `area/name`, with `+variant` after it for a variant.
    pub id: String,
    /// What it stages.
    pub plan: Plan,
}

impl Case {
    /// The most seconds that a case of a default run waits for.
    pub const LONGEST_WAIT: f64 = 35.0;
    /// The same for a quick run.
    pub const LONGEST_QUICK_WAIT: f64 = 2.0;

    /// Whether it waits so long that it runs only with `--slow`.
    pub fn is_slow(&self) -> bool {
        self.plan.waits() > Self::LONGEST_WAIT
    }

    /// Whether it runs with `--quick`.
    pub fn is_quick(&self) -> bool {
        self.plan.waits() <= Self::LONGEST_QUICK_WAIT
    }
}

/// The cases and regressions that grantlab ships with.
pub fn built_in() -> Result<Vec<Case>, DocumentError> {
    let cases = grantlab_suites::CASES.documents().map(|(id, text)| (id.to_owned(), text));
    let regressions = grantlab_suites::REGRESSIONS.documents().map(|(id, text)| (format!("regressions/{id}"), text));
    let mut all = Vec::new();
    for (id, text) in cases.chain(regressions) {
        all.extend(parse(&id, &Document::new(format!("{id}.toml"), text))?);
    }
    Ok(all)
}

/// The cases in every TOML file below a folder. Each id is the file's path from there; a file at the top takes the
/// folder's name as its area.
pub fn in_folder(folder: &Path) -> Result<Vec<Case>, DocumentError> {
    let mut cases = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| DocumentError(format!("cannot read cases: {error}")))?;
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if hidden || entry.path().extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("toml")) {
            continue;
        }
        let id = match entry.path().strip_prefix(folder) {
            Ok(relative) if entry.depth() > 1 => relative.with_extension("").to_string_lossy().into_owned(),
            _ => id_of(entry.path()),
        };
        cases.extend(parse(&id, &Document::read(entry.path())?)?);
    }
    match cases.is_empty() {
        true => Err(DocumentError(format!("there is no case file (*.toml) in {}", folder.display()))),
        false => Ok(cases),
    }
}

/// The case in one file, and its variants.
pub fn in_file(path: &Path) -> Result<Vec<Case>, DocumentError> {
    parse(&id_of(path), &Document::read(path)?)
}

/// One case and its variants.
pub fn parse(id: &str, document: &Document) -> Result<Vec<Case>, DocumentError> {
    /// Parsed only so that a mistake in a world is blamed on its line.
    #[derive(Deserialize)]
    struct Worlds {
        #[serde(rename = "world")]
        _world: Option<Config>,
        #[serde(rename = "control")]
        _control: Option<Config>,
    }

    let mut base: Plan = document.parse()?;
    document.parse::<Worlds>()?;
    let mut overlays = std::mem::take(&mut base.variant);
    for name in std::mem::take(&mut base.variants) {
        let text = grantlab_suites::VARIANTS.document(&name).ok_or_else(|| {
            let hint = did_you_mean(&name, grantlab_suites::VARIANTS.documents().map(|(name, _)| name));
            document.error_at(&name, &format!("there is no variant `{name}`{hint}"))
        })?;
        overlays.insert(name.clone(), Document::new(format!("variants/{name}.toml"), text).parse()?);
    }
    preset::anchor(&mut base.vendors, document.folder());
    check(&base, document)?;

    let mut cases = vec![Case { id: id.to_owned(), plan: base }];
    for (name, overlay) in overlays {
        let mut table = Table::try_from(&cases[0].plan).expect("a plan is a TOML table");
        table.remove("core");
        document::merge(&mut table, &overlay);
        if let Some(Value::Table(changes)) = overlay.get("world") {
            let mut world = cases[0].plan.world.clone();
            preset::lay(&mut world, changes);
            table.insert("world".to_owned(), world.into());
        }
        let mut plan: Plan = document::from_table(table)
            .map_err(|error| document.error_at(&format!("variant.{name}"), &format!("in variant `{name}`: {error}")))?;
        preset::anchor(&mut plan.vendors, document.folder());
        check(&plan, document)?;
        cases.push(Case { id: format!("{id}+{name}"), plan });
    }
    Ok(cases)
}

fn check(plan: &Plan, document: &Document) -> Result<(), DocumentError> {
    for rule in plan.proves.iter().chain(plan.waive.keys()) {
        catalog::find(rule).map_err(|message| document.error_at(rule, &message))?;
    }
    let blame = |needle: &str, message: String| Err(document.error_at(needle, &message));
    if !(1..=Plan::MAX_STEPS).contains(&plan.steps.len()) {
        return blame("steps", format!("a plan has from 1 to {} steps", Plan::MAX_STEPS));
    }
    if plan.names().len() > Plan::MAX_PROCESSES {
        return blame("steps", format!("a plan names at most {} processes", Plan::MAX_PROCESSES));
    }
    if plan.store_points().count() - plan.stops() > Plan::MAX_OPEN_POINTS {
        return blame("steps", format!("at most {} steps may name no store call", Plan::MAX_OPEN_POINTS));
    }
    if let Some(message) = plan.mistake_in_servers() {
        return blame("server", message);
    }
    if !plan.works_with.is_empty() && plan.expect != Some(Expect::Either) {
        return blame("works-with", "`works-with` goes with `expect = \"either\"`".to_owned());
    }
    let mut changes = Table::new();
    let config = match plan.config(&changes) {
        Ok(config) => config,
        Err(error) => return blame(if plan.vendors.is_empty() { "revision" } else { "vendors" }, error.0),
    };
    let wants_client = plan.needs.iter().chain(&plan.works_with).any(|need| need == "pre-registered");
    if wants_client && config.registration.clients.is_empty() {
        return blame("pre-registered", "the world has no such client; add `registration.clients = [{}]`".to_owned());
    }
    for step in &plan.steps {
        if let Action::Set(table) = &step.action {
            document::merge(&mut changes, table);
            if let Err(error) = plan.config(&changes) {
                return blame("set", error.0);
            }
        }
    }
    Ok(())
}

fn id_of(path: &Path) -> String {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let area = absolute.parent().and_then(Path::file_name).unwrap_or("local".as_ref());
    format!("{}/{}", area.display(), path.file_stem().unwrap_or_default().display())
}
