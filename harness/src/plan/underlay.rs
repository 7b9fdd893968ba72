//! A vendor that a whole run takes place at: `--vendor` and `--set`.

use std::collections::BTreeSet;
use std::path::Path;

use toml::{Table, Value};

use super::{Action, Plan, suite};
use crate::document::{DocumentError, dotted};
use crate::history::Expiry;
use crate::preset::{self, BuiltIn};
use crate::world::{self, Config, GrantType, RefreshTokens, ResourceParameter};

/// Presets and keys that lie under every plan of a run, its probes and controls included. The default is none.
#[derive(Clone, Debug, Default)]
pub struct Underlay {
    presets: Vec<String>,
    keys: Table,
    /// All that the two set.
    world: Table,
    config: Config,
    /// What the client is given, as its user would have to give it.
    settings: Vec<String>,
}

impl Underlay {
    /// Reads the presets.
    pub fn new(presets: Vec<String>, keys: Table) -> Result<Self, DocumentError> {
        let (config, mut world) = (preset::resolve(&presets, &keys)?, preset::keys(&presets)?);
        preset::lay(&mut world, &keys);
        // A case with names runs only once the client has been seen to use the proxy. Here nothing would come first.
        if !config.names.is_empty() {
            return Err(DocumentError("`names` cannot be set for a whole run; set it in a case".to_owned()));
        }
        let mut settings = BTreeSet::new();
        let cases = if presets.is_empty() { Vec::new() } else { suite::built_in()? };
        for case in cases.into_iter().filter(|case| presets.iter().any(|name| case.id == format!("vendor/{name}"))) {
            settings.extend(case.plan.needs.into_iter().chain(case.plan.works_with));
        }
        if !config.registration.dynamic && !config.registration.clients.is_empty() {
            settings.insert("pre-registered".to_owned());
        }
        Ok(Self { presets, keys, world, config, settings: settings.into_iter().collect() })
    }

    /// Whether it sets nothing.
    pub fn is_empty(&self) -> bool {
        self.world.is_empty()
    }

    /// The same without the settings that a client lacks.
    pub fn fitted(mut self, has: impl Fn(&str) -> bool) -> Self {
        self.settings.retain(|setting| has(setting));
        self
    }

    /// The plan as it is carried out.
    pub fn beneath(&self, plan: &Plan) -> Plan {
        let mut world = self.keys.clone();
        preset::lay(&mut world, &plan.world);
        let settings = self.settings.iter().filter(|setting| !plan.needs.contains(setting));
        let needs = plan.needs.iter().chain(settings).cloned().collect();
        Plan { vendors: [&self.presets[..], &plan.vendors].concat(), world, needs, ..plan.clone() }
    }

    /// A generated plan without its own choice of server, and with only what can be staged here.
    pub fn adapt(&self, mut plan: Plan) -> Plan {
        if !self.presets.is_empty() {
            plan.world.clear();
        }
        preset::remove_all(&mut plan.world, &self.world);
        if self.bars_second_server() {
            plan.remove_server();
        }
        if self.bars_migration(&plan).is_some() {
            plan.steps.retain(|step| !matches!(step.action, Action::Migrate(_)));
        }
        plan.expiry = plan.expiry.or((!self.states_lifetime()).then_some(Expiry::AtServer));
        plan
    }

    /// Whether tokens can be made to expire by the clock.
    pub fn states_lifetime(&self) -> bool {
        self.config.token.expiry == world::Expiry::Stated
    }

    /// Why no client can refresh here, if none can.
    pub fn bars_refreshing(&self) -> Option<&'static str> {
        let token = &self.config.token;
        let never = (token.refresh_tokens == RefreshTokens::Never).then_some("the preset gives no refresh token");
        never.or(token.refresh_gives_dead_access.then_some("the preset refuses every refreshed token"))
    }

    /// A written case without the keys that only state the strict default, where the preset has its own value.
    pub fn prevail(&self, mut plan: Plan) -> Plan {
        if self.is_empty() {
            return plan;
        }
        let defaults = serde_json::json!(Config::default());
        // A default that undoes one of the case's own presets is a choice.
        let own = preset::keys(&plan.vendors).unwrap_or_default();
        let sets = |world: &Table, key: &str| dotted(world).iter().any(|it| it.0 == key);
        for world in [&mut plan.world, &mut plan.control] {
            for (key, value) in dotted(&world.clone()) {
                let default = defaults.pointer(&format!("/{}", key.replace('.', "/")));
                if default == Some(&serde_json::json!(value)) && sets(&self.world, &key) && !sets(&own, &key) {
                    preset::remove(world, &key);
                }
            }
            drop_empty_sections(world);
        }
        plan
    }

    /// Why a written case cannot be staged here.
    pub fn contradiction(&self, plan: &Plan) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let mut presets = self.presets.clone();
        preset::anchor(&mut presets, Path::new(""));
        let is_other = |name: &&String| !presets.contains(name);
        let mut vendors = plan.vendors.iter().filter(is_other).filter(|_| !self.presets.is_empty());
        if let Some(vendor) = vendors.find(|name| BuiltIn::find(name).is_some_and(|it| it.area.is_none())) {
            return Some(format!("the case is about `{vendor}`"));
        }
        if let Some(reason) = self.lack(plan) {
            return Some(reason);
        }
        let own = preset::keys(&plan.vendors.iter().filter(is_other).cloned().collect::<Vec<_>>()).unwrap_or_default();
        let revision = plan.revision.as_deref().map(|date| toml::toml! { mcp.revision = date });
        let steps =
            plan.steps.iter().filter_map(|step| if let Action::Set(keys) = &step.action { Some(keys) } else { None });
        // A saved plan has the layout that its client needed, in its control too. The run that found it had that here.
        let mut world = plan.world.clone();
        for (key, _) in dotted(&plan.control).into_iter().filter(|it| dotted(&plan.world).contains(it)) {
            if ["issuer.hosting", "server-metadata.at"].contains(&key.as_str()) {
                preset::remove(&mut world, &key);
            }
        }
        drop_empty_sections(&mut world);
        [&own, &world].into_iter().chain(&revision).chain(steps).find_map(|world| self.clash(world))
    }

    /// Says what the run took place at, and what each preset rests on.
    pub fn note(&self) -> Option<String> {
        let basis = |name: &String| {
            let kind = match (preset::read(name).ok().and_then(|preset| preset.measured), BuiltIn::find(name)) {
                (Some(software), _) => format!("measured at {software}"),
                (None, Some(_)) => "modelled on public reports".to_owned(),
                (None, None) => "a file".to_owned(),
            };
            format!("{name} ({kind})")
        };
        let keys = dotted(&self.keys).into_iter().map(|(key, _)| key);
        let parts: Vec<_> = self.presets.iter().map(basis).chain(keys).collect();
        let settings: Vec<_> = self.settings.iter().filter(|it| *it != "lenient").map(String::as_str).collect();
        let given =
            if settings.is_empty() { String::new() } else { format!(" The client had {}.", settings.join(", ")) };
        (!parts.is_empty()).then(|| format!("Every world had {}.{given}", parts.join(", ")))
    }

    /// What the case needs, and the preset has not.
    fn lack(&self, plan: &Plan) -> Option<String> {
        let Config { authorize, token, scopes, .. } = &self.config;
        // A patch can cut a token's life short.
        let refreshes = plan.closing_expiry().is_some() || plan.world.contains_key("patches");
        let pinned = plan.rules().filter_map(|rule| rule.expiry).filter(|_| plan.expiry.is_none());
        let mut expiries = plan.expiries_from(0).chain(pinned);
        let runs_out = expiries.any(|how| how == Expiry::ByClock);
        let uses_device = plan.steps.iter().any(|step| matches!(step.action, Action::DeviceLogin(_)));
        let has_device = token.grant_types.contains(&GrantType::DeviceCode);
        let is_about_resource = plan.proves.iter().any(|rule| rule.split('.').any(|part| part == "resource"));
        let refuses_resource =
            [authorize.resource, token.resource, token.refresh_resource].contains(&ResourceParameter::Rejected);
        let steps_up = plan.steps.iter().any(|step| step.options.tool.is_some());
        let lacks = [
            ("may need a refresh", self.bars_refreshing().filter(|_| refreshes)),
            ("moves the issuer", self.bars_migration(plan)),
            (
                "has several servers",
                (!plan.servers.is_empty() && self.bars_second_server()).then_some("the preset is about one"),
            ),
            ("lets a token run out", (runs_out && !self.states_lifetime()).then_some("the preset states no lifetime")),
            ("logs in a device", (uses_device && !has_device).then_some("the preset has no device flow")),
            ("is about `resource`", (is_about_resource && refuses_resource).then_some("the preset refuses it")),
            ("asks for more scopes", (steps_up && !scopes.refused.is_empty()).then_some("the preset refuses some")),
        ];
        lacks.into_iter().find_map(|(need, lack)| Some(format!("the case {need}, and {}", lack?)))
    }

    fn bars_second_server(&self) -> bool {
        topics(&self.world).contains("discovery")
            || !self.config.registration.dynamic
            || self.config.mcp.path != Config::default().mcp.path
    }

    fn bars_migration(&self, plan: &Plan) -> Option<&'static str> {
        let moved = plan.steps.iter().position(|step| matches!(step.action, Action::Migrate(_)))?;
        let logs_in_there =
            plan.steps[moved..].iter().any(|step| matches!(step.action, Action::Login(_) | Action::StartLogin(_)));
        let mut members = patches(&self.world).filter_map(|patch| patch.get("members"));
        let spells_issuer = members.any(|set| set.get("issuer").or(set.get("authorization_servers")).is_some());
        match () {
            () if spells_issuer => Some("the preset spells out one issuer's name"),
            () if self.config.resource_metadata.at.is_empty() => Some("the preset has no resource metadata to say so"),
            () if logs_in_there && !self.config.registration.dynamic => Some("the preset's client is unknown there"),
            () => None,
        }
    }

    fn clash(&self, world: &Table) -> Option<String> {
        let ours = dotted(&self.world);
        let differs =
            |(key, value): &(String, &Value)| key != "patches" && ours.iter().any(|it| it.0 == *key && it.1 != *value);
        if let Some((key, _)) = dotted(world).into_iter().find(differs) {
            return Some(format!("the case and the preset differ on `{key}`"));
        }
        let topic = topics(world).intersection(&topics(&self.world)).next().copied()?;
        Some(format!("the case and the preset both shape {topic}"))
    }
}

/// The parts of a world that it shapes, among those whose keys and patches only make sense together.
fn topics(world: &Table) -> BTreeSet<&'static str> {
    let endpoints = patches(world).filter_map(|patch| patch.get("endpoint"));
    let endpoints = endpoints.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    let topic = |name| match name {
        "resource-metadata" | "server-metadata" | "issuer" | "names" => Some("discovery"),
        "registration" | "register" => Some("registration"),
        "authorize" => Some("the callback"),
        "scopes" | "refresh-scope" | "refresh-tokens" => Some("scopes"),
        _ => None,
    };
    let token_keys = world.get("token").and_then(Value::as_table).into_iter().flat_map(Table::keys);
    let keys = world.keys().chain(token_keys).map(String::as_str);
    keys.chain(endpoints.filter_map(Value::as_str)).filter_map(topic).collect()
}

fn patches(world: &Table) -> impl Iterator<Item = &Value> {
    world.get("patches").and_then(Value::as_array).into_iter().flatten()
}

fn drop_empty_sections(world: &mut Table) {
    world.retain(|_, section| section.as_table().is_none_or(|keys| !keys.is_empty()));
}
