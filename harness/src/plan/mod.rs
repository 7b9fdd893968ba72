//! Plans: what a written case, a generated race and a shrunk counterexample all are.

mod conflicts;
mod control;
pub mod explore;
pub mod feature;
pub mod generate;
mod point;
pub mod preemptions;
mod servers;
mod simplify;
mod step;
pub mod suite;
pub mod sweep;
mod underlay;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toml::{Table, Value};

pub use point::StorePoint;
pub use servers::{Likeness, Server};
pub use step::{Action, Browser, Everyone, Names, Options, Signal, Step, Who};
pub use underlay::Underlay;

use crate::document::{self, DocumentError};
use crate::history::{Expect, Expiry, Name};
use crate::preset;
use crate::rules::catalog::{self, Rule};
use crate::world::{Config, Revision};

/// A world and the steps to take in it. This is the format of a case file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Plan {
    /// What the case stages.
    #[serde(default)]
    pub title: String,
    /// The rules for which the client must show evidence if the case is to pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub proves: Vec<String>,
    /// How the logins and the closing calls must end. Without it, calls must work unless a fault excuses them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expect>,
    /// Rules that this world leaves a client no way to keep, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub waive: BTreeMap<String, String>,
    /// Features or settings that the target must have. The settings among them are switched on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// With `expect = "either"`: features or settings with which a client that refused is tried again, and must work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub works_with: Vec<String>,
    /// The seconds that a correct client spends waiting of its own accord, as between polls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lasts: Option<u16>,
    /// Whether a target that is slow to start runs this case by default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub core: bool,
    /// Whether store calls are recorded, where the system allows it, though no step stops one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub watch: bool,
    /// The MCP revision that the server speaks and the client is judged by, if not the run's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// Whether processes live from call to call.
    #[serde(default, skip_serializing_if = "Lifespan::is_default")]
    pub processes: Lifespan,
    /// MCP servers beside the first, which share the client's store.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<Server>,
    /// Turns every `expire` step into this kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expiry: Option<Expiry>,
    /// Vendor presets and quirks, applied in order before `world`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vendors: Vec<String>,
    /// The servers' behaviours.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    #[schemars(with = "Config")]
    pub world: Table,
    /// The world without the flaw, where that is not the strict default.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    #[schemars(with = "Config")]
    pub control: Table,
    /// Built-in variants to run this case under as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<String>,
    /// Variants of its own: each is laid over the case, and runs as `ID+NAME`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, serde_json::Map<String, serde_json::Value>>")]
    pub variant: BTreeMap<String, Table>,
    /// The steps.
    pub steps: Vec<Step>,
    /// What the run has decided about it, which no file says.
    #[serde(skip)]
    pub staging: Staging,
}

/// How a plan is run on one client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Staging {
    /// The client's refresh margin in seconds, if it was measured.
    pub margin: Option<u32>,
    /// Whether it only probes the client's basics, and so has no closing calls.
    pub probe: bool,
    /// Whether it may pass without reaching its store points: a generated plan, or one that its sweep answers for.
    pub may_miss: bool,
    /// Whether it was generated, and so has no undisturbed run to compare with.
    pub is_generated: bool,
    /// Whether a process that one caller starts serves the others too.
    pub has_daemon: bool,
    /// What ends that daemon at a restart and before the last call, if the next call then starts another.
    pub ends_daemon: Option<Signal>,
    /// For how long the client may be at work where the harness cannot see it, and so only seem to wait.
    pub unseen_work: Duration,
}

/// Whether processes live from call to call, where the target has both forms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Lifespan {
    /// Each name is one long-lived process.
    #[default]
    Live,
    /// Each call starts a new process.
    New,
    /// The first name is long-lived, the second is not, and so on.
    Mixed,
}

impl Lifespan {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Plan {
    /// The most processes that a plan may name.
    pub const MAX_PROCESSES: usize = 256;
    /// The most steps that a plan may have.
    pub const MAX_STEPS: usize = 10_000;

    /// The same plan under a run's revision, unless it names its own.
    pub fn under(mut self, revision: Revision) -> Self {
        if revision != Revision::default() {
            self.revision.get_or_insert_with(|| revision.as_str().to_owned());
        }
        self
    }

    /// Whether it is there to test this rule.
    pub fn proves(&self, rule: &str) -> bool {
        self.proves.iter().any(|proved| proved == rule)
    }

    /// The rules that it proves.
    pub fn rules(&self) -> impl Iterator<Item = &'static Rule> {
        self.proves.iter().filter_map(|id| catalog::find(id).ok())
    }

    /// What it and its steps expect.
    pub fn expectations(&self) -> impl Iterator<Item = Expect> {
        self.steps.iter().filter_map(|step| step.options.expect).chain(self.expect)
    }

    /// Whether its world has a say in where the issuer and its metadata are.
    pub fn places_its_issuer(&self) -> bool {
        let moves_issuer = self.world.get("issuer").is_some_and(|it| it.get("hosting").or(it.get("path")).is_some());
        let is_varied = !self.vendors.is_empty() || !self.servers.is_empty();
        moves_issuer || is_varied || self.world.contains_key("server-metadata") || self.uses_names()
    }

    /// A short name for exactly this plan.
    pub fn digest(&self) -> String {
        Sha256::digest(self.to_toml())[..6].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Whether a site ever goes by a name, which only the proxy answers for.
    pub fn uses_names(&self) -> bool {
        let set = |step: &Step| matches!(&step.action, Action::Set(changes) if changes.contains_key("names"));
        let preset = || !self.vendors.is_empty() && self.config(&Table::new()).is_ok_and(|it| !it.names.is_empty());
        self.world.contains_key("names") || self.control.contains_key("names") || self.steps.iter().any(set) || preset()
    }

    /// Whether any step kills, suspends or restarts a process.
    pub fn signals_processes(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.requirement(), Some("kill" | "pause")))
    }

    /// The processes that act, in the order of their first steps.
    pub fn names(&self) -> Vec<Name> {
        let mut seen = std::collections::HashSet::new();
        self.steps.iter().flat_map(Step::actors).copied().filter(|name| seen.insert(*name)).collect()
    }

    /// The world's behaviours once `changes` from `set` steps have been laid over them.
    pub fn config(&self, changes: &Table) -> Result<Config, DocumentError> {
        let mut world = Table::new();
        if let Some(revision) = &self.revision {
            world.insert("mcp".into(), Table::from_iter([("revision".into(), revision.as_str().into())]).into());
        }
        // A client of that revision looks for its issuer nowhere else. A case that names the issuer's site means it.
        if self.revision.as_deref() == Some(Revision::V20250326.as_str()) && !self.world.contains_key("names") {
            world.insert("issuer".into(), Table::from_iter([("hosting".into(), "mcp-origin".into())]).into());
        }
        preset::lay(&mut world, &self.world);
        preset::lay(&mut world, changes);
        let further_servers = self.servers.iter().map(Server::in_world).collect();
        Ok(Config { further_servers, ..preset::resolve(&self.vendors, &world)? })
    }

    /// The seconds that its `wait` steps and its client's own waiting add up to.
    pub fn waits(&self) -> f64 {
        let steps = self.steps.iter().map(|step| if let Action::Wait(seconds) = step.action { seconds } else { 0.0 });
        steps.chain(self.lasts.map(f64::from)).sum()
    }

    /// Roughly how long it leaves the machine idle: its waits, and the running out of tokens that last `short_life`.
    pub fn idle_time(&self, short_life: Duration) -> Duration {
        let by_clock = self.expiries_from(0).chain(self.closing_expiry()).filter(|how| *how == Expiry::ByClock);
        Duration::from_secs_f64(self.waits()) + short_life * by_clock.count() as u32
    }

    /// How the expiry that ends every plan comes about: like the last one, so that a client is not tested on a path that
    /// the plan never took.
    pub fn closing_expiry(&self) -> Option<Expiry> {
        self.expiries_from(0).next_back()
    }

    /// How each `expire` step from this index on ends its tokens.
    pub fn expiries_from(&self, index: usize) -> impl DoubleEndedIterator<Item = Expiry> {
        self.steps.iter().skip(index).filter_map(|step| match step.action {
            Action::Expire(how) => Some(self.expiry.unwrap_or(how)),
            _ => None,
        })
    }

    /// What a target must have to run it: what it says that it needs, and what its steps use.
    pub fn requirements(&self) -> impl Iterator<Item = &str> {
        let implied = self.steps.iter().filter_map(|step| -> Option<&str> { step.requirement() });
        let shared = (self.names().len() > 1).then_some("shared-store");
        self.needs
            .iter()
            .map(String::as_str)
            .chain(implied)
            .chain(shared)
            .chain((!self.servers.is_empty()).then_some("several-servers"))
            .chain(self.uses_names().then_some("https-proxy"))
    }

    /// Whether it can judge a client that is its own browser, and keeps nothing from one run to the next.
    pub fn fits_one_run(&self) -> bool {
        let is_plain = |step: &Step| {
            let Options { tool, browser, expect, .. } = &step.options;
            matches!(step.action, Action::Login(_) | Action::Call(_) | Action::Set(_))
                && (tool.is_none() && browser.is_none() && *expect != Some(Expect::NeedsLogin))
        };
        let logins = self.steps.iter().filter(|step| matches!(step.action, Action::Login(_))).count();
        self.steps.iter().all(is_plain) && logins == 1 && self.expect != Some(Expect::NeedsLogin)
    }

    /// The plan as a case file, a step on each line.
    pub fn to_toml(&self) -> String {
        fn write_keys(text: &mut String, prefix: &str, table: &Table) {
            for (key, value) in table {
                let bare = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
                let key = if bare { format!("{prefix}{key}") } else { format!("{prefix}{key:?}") };
                match value {
                    Value::Table(inner) if !inner.is_empty() => write_keys(text, &format!("{key}."), inner),
                    Value::Array(steps) if key == "steps" => {
                        text.push_str("steps = [\n");
                        text.extend(steps.iter().map(|step| format!("  {step},\n")));
                        text.push_str("]\n");
                    }
                    _ => text.push_str(&format!("{key} = {value}\n")),
                }
            }
        }
        let mut text = String::new();
        write_keys(&mut text, "", &Table::try_from(self).expect("a plan is a TOML table"));
        text
    }

    /// Sets one key of the world, such as `token.rotation`.
    pub(crate) fn set_world(&mut self, section: &str, key: &str, value: impl Into<Value>) {
        set_key(&mut self.world, section, key, value.into());
    }

    /// The same for a key that is no flaw, and so holds in the control too.
    pub(crate) fn set_world_and_control(&mut self, section: &str, key: &str, value: Value) {
        set_key(&mut self.control, section, key, value.clone());
        self.set_world(section, key, value);
    }
}

fn set_key(world: &mut Table, section: &str, key: &str, value: Value) {
    let inner = Table::from_iter([(key.to_owned(), value)]);
    document::merge(world, &Table::from_iter([(section.to_owned(), inner.into())]));
}
