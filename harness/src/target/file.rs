//! The target file: how to start a client, and what the harness must know about it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Install, ServiceFile};
use crate::history::Expiry;
use crate::net::Address;
use crate::platform::{self, Watch};

/// A program and its arguments.
pub type Argv = Vec<String>;

/// How to start a client. In commands, `env` and `files`, `{url}`, `{store}`, `{home}` and `{dir}` are filled in.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct TargetFile {
    /// What reports call it.
    #[serde(default)]
    pub name: String,
    /// Its version.
    pub version: Option<String>,
    /// A command whose output ends with its version.
    pub version_command: Option<Argv>,
    /// What the target supplies in place of the client, for reports to say.
    pub note: Option<String>,
    /// How to install `version` of it into the cache, where `{install}` then points.
    pub install: Option<Install>,

    /// A long-lived process that speaks the adapter protocol. It stands in for all the commands below.
    pub adapter: Option<Argv>,
    /// More members for the adapter's `open`, in which slots are filled. They bring a case's slots to a reusable one.
    #[serde(default)]
    pub open: serde_json::Map<String, serde_json::Value>,
    /// Logs in, then exits. Without it, `proxy` or `call` is expected to log in as it starts.
    pub login: Option<Argv>,
    /// Makes one call, then exits.
    pub call: Option<Argv>,
    /// A long-lived process that speaks MCP on stdin and stdout.
    pub proxy: Option<Argv>,
    /// Logs out, then exits.
    pub logout: Option<Argv>,
    /// Diagnoses the grant, then exits.
    pub doctor: Option<Argv>,
    /// Logs in with the device flow, then exits.
    pub device_login: Option<Argv>,

    /// The service that those commands and that adapter turn to, if the client is one.
    pub service: Option<ServiceFile>,
    /// Where the fake servers are, if the client cannot reach this machine's loopback.
    pub network: Option<Address>,

    /// What to add to each process's clean environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Files to write before the first process starts, by their path from the store.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// Whether commands need a terminal on stdin.
    #[serde(default)]
    pub pty: bool,
    /// Whether the redirect is typed into the login's stdin, rather than fetched from its listener.
    #[serde(default)]
    pub paste: bool,
    /// How the client says that a person must log in.
    pub needs_login: Option<NeedsLogin>,
    /// Whether it is so slow to start that a default run should keep to the core cases.
    #[serde(default)]
    pub slow: bool,
    /// The most worlds at once. Each needs processes of its own, so a limit lets a reusable adapter be started less often.
    pub jobs: Option<NonZeroUsize>,

    /// What it can do beyond the code flow, dynamic registration, refresh and a shared store.
    #[serde(default)]
    pub features: Vec<String>,
    /// What it cannot do, of `refresh`, `shared-store` and what its commands imply.
    #[serde(default)]
    pub lacks: Vec<String>,
    /// How many seconds before a token's expiry it refreshes. A run checks this, and measures it if it is wrong.
    pub margin: Option<u32>,
    /// How tokens expire in every plan that does not test one way. A run finds that out for a client that knows only one.
    pub expiry: Option<Expiry>,
    /// How many seconds, beyond the margin, a token lasts that a plan will end by the clock.
    pub short_life: Option<u32>,
    /// For how many seconds a failing call is tried again at the end of a plan.
    pub patience: Option<u32>,
    /// After how many seconds with nothing in its way an operation counts as hung.
    pub timeout: Option<u32>,
    /// Its token file, from the store.
    pub token_file: Option<String>,
    /// The file that it locks with `flock` or `fcntl` to refresh, from the store.
    pub lock_file: Option<String>,
    /// The member of the token file's JSON that holds the issuer.
    pub issuer_member: Option<String>,
    /// Extra configuration, switched on for the cases that name it in `needs`.
    #[serde(default)]
    pub setting: BTreeMap<String, Setting>,
}

/// How a command or a proxy says that a person must log in.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NeedsLogin {
    /// A command exits with this status.
    pub exit: Option<i32>,
    /// A command's output, or a proxy's error, holds this text.
    pub text: Option<String>,
}

/// Extra configuration that some cases need.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Setting {
    /// Text for slots of your own: `add.oauth = "…"` goes where `{oauth}` stands. An argument that is just a slot
    /// becomes as many arguments as its text has words. The text of `several-servers` is added once for each further
    /// server.
    #[serde(default)]
    pub add: BTreeMap<String, String>,
    /// More for the environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// More members for an adapter's `open`.
    #[serde(default)]
    pub open: serde_json::Map<String, serde_json::Value>,
}

impl TargetFile {
    /// Every command that it has.
    pub(super) fn commands_mut(&mut self) -> impl Iterator<Item = &mut Argv> {
        let Self { adapter, login, call, proxy, logout, doctor, device_login, version_command, service, .. } = self;
        let own = [adapter, login, call, proxy, logout, doctor, device_login, version_command].into_iter().flatten();
        own.chain(service.iter_mut().flat_map(ServiceFile::commands_mut))
    }

    /// How long a token lasts, as this client sees it, when a plan will end it by the clock.
    pub fn short_life(&self) -> Duration {
        Duration::from_secs(self.short_life.unwrap_or(1).into())
    }

    /// Checks that a name is that of a feature or a setting.
    pub fn check_feature(&self, name: &str) -> Result<(), String> {
        crate::plan::feature::check(name, self.setting.keys())
    }

    /// Whether the target has a feature or a setting.
    pub fn has(&self, feature: &str) -> bool {
        let listed = |list: &[String]| list.iter().any(|listed| listed == feature);
        let implied = || match feature {
            // The basics show whether it has the last two.
            "refresh" | "shared-store" | "kill" | "pause" | "tool-call" | "event-stream" => true,
            "https-proxy" => self.network.is_none(),
            "long-lived" => self.adapter.is_some() || self.proxy.is_some(),
            "parallel" => self.adapter.is_none(),
            "cancel" => self.proxy.is_some(),
            "loopback" => (self.adapter.is_none() || self.login.is_some()) && !self.paste,
            "paste" => self.paste,
            "application" | "signals" => self.adapter.is_none(),
            "survey" => !platform::is_portable(),
            "store-calls" => Watch::refusal().is_none(),
            "logout" => self.logout.is_some(),
            "doctor" => self.doctor.is_some(),
            "device" => self.device_login.is_some(),
            "needs-login" => self.adapter.is_some() || self.needs_login.is_some(),
            "token-file" => self.token_file.is_some(),
            "lock-file" => self.lock_file.is_some(),
            "issuer-member" => self.issuer_member.is_some(),
            "repoint" => {
                let mut texts = self.files.values().chain(self.env.values()).chain(self.call.iter().flatten());
                self.adapter.is_some() || texts.any(|text| text.contains("{url}"))
            }
            _ => false,
        };
        let implied = self.service.as_ref().and_then(|service| service.has(feature)).unwrap_or_else(implied);
        !listed(&self.lacks) && (implied || listed(&self.features) || self.setting.contains_key(feature))
    }
}
