//! One step of a plan. Any step is valid anywhere: one that finds nothing to act on does nothing.

use std::fmt;

use schemars::JsonSchema;
use serde::de::{self, MapAccess, Visitor, value::MapAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use toml::Table;

use super::StorePoint;
use crate::history::{Expect, Expiry, Name, Tamper};
use crate::net::{Point, Subject};
use crate::world::{Migration, Revocation};

/// An action and how to do it, as in `{ hold = "refresh", at = "after-commit" }`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[schemars(extend("unevaluatedProperties" = false))]
pub struct Step {
    /// What to do.
    #[serde(flatten)]
    pub action: Action,
    /// How.
    #[serde(flatten)]
    pub options: Options,
}

/// What a step does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Log in, with the harness as the browser.
    Login(Name),
    /// Begin a login, and stop when the client has offered its URL.
    StartLogin(Name),
    /// Play the browser for a login that `start-login` began.
    FinishLogin(Name),
    /// Log in with the device flow.
    DeviceLogin(Name),
    /// Log out.
    Logout(Name),
    /// Run the client's diagnosis.
    Doctor(Name),
    /// Call the server, and wait for the answer unless the plan stands in its way.
    Call(Names),
    /// Begin a call, and go on once it has ended, reached a gate or is waiting.
    StartCall(Names),
    /// The caller of a call in flight gives up.
    Cancel(Who),
    /// Close a long-lived process's input, whatever it is doing, and leave it to exit.
    HangUp(Who),
    /// End every access token issued so far.
    Expire(Expiry),
    /// Close a gate.
    Hold(Subject),
    /// Let the earliest held request past its gate, which stays closed.
    Advance(Subject),
    /// Open a gate, and let its requests go on in the order of their arrival. `any` opens the gates on the store too.
    Release(Subject),
    /// Cut the connection of the earliest held request, or else of the next.
    Drop(Subject),
    /// Answer the earliest held request, or else the next, with a gateway's error.
    Fail(Subject),
    /// SIGKILL.
    Kill(Who),
    /// Signal the started process alone, as a host does when it quits. Its helpers go on.
    ShutDown(Who),
    /// SIGSTOP.
    Pause(Who),
    /// SIGCONT.
    Resume(Who),
    /// End a long-lived process. Its next step starts a new one.
    Restart(Who),
    /// Close the input of every process, reusable adapters too, and wait for them to exit.
    Quit(Everyone),
    /// Look at a process's arguments and listening sockets.
    Survey(Who),
    /// Let this many seconds pass.
    Wait(f64),
    /// Change what the MCP server says about its issuers.
    Migrate(Migration),
    /// Revoke the grant, the MCP sessions or the client's registration.
    Revoke(Revocation),
    /// Change the world's behaviours, with keys as under `world`.
    Set(#[schemars(with = "crate::world::Config")] Table),
    /// Interfere with the store.
    Tamper(Tamper),
    /// Stop a process's thread before a store call, until `proceed`.
    HoldAt(StorePoint),
    /// SIGKILL, before a store call.
    KillAt(StorePoint),
    /// Answer a store call once with an error.
    FailAt(StorePoint),
    /// Let the store calls go on that `hold-at` has stopped.
    Proceed(Who),
}

/// The keys that qualify an action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Options {
    /// For `hold`, `drop` and `fail`: where the gate stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Point>,
    /// For calls: how many at once in each process. For `drop` and `fail`: how many requests in a row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub times: Option<u16>,
    /// For `fail`: the status, 503 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// For calls: the tool, `whoami` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// For what a client is asked to do: how it must end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expect>,
    /// For `login` and `start-login`: what the browser does, if it does not simply follow the redirect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub browser: Option<Browser>,
    /// For `shut-down`: the signals in their order, `int` and `term` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signals: Option<Vec<Signal>>,
    /// For `revoke = "grant"`: the one MCP server whose grant it is, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<std::num::NonZeroU8>,
}

/// A signal that ends a process unless it is caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Signal {
    /// SIGINT.
    Int,
    /// SIGTERM.
    Term,
    /// SIGHUP.
    Hup,
    /// SIGKILL, which cannot be caught.
    Kill,
}

/// What the browser does with the redirect back to the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Browser {
    /// First asks the listener for `/favicon.ico`.
    FaviconFirst,
    /// First brings a forged code under another `state`.
    WrongStateFirst,
    /// First brings a forged error under another `state`.
    ForgedErrorFirst,
    /// First brings two forged codes under the right `state`.
    RepeatedParameterFirst,
    /// Brings it twice, as on a reload.
    Twice,
    /// Brings it to another path.
    OtherPath,
    /// Brings it, and then waits for the login to end. Otherwise a client that may refuse can also go on listening.
    Patient,
}

/// All processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Everyone {
    /// Every running process.
    All,
}

/// One process, or several that are woken together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a process name of up to 16 letters, digits, `-` or `_`, or a list of them")]
pub enum Names {
    /// One.
    One(Name),
    /// Several.
    Many(Vec<Name>),
}

/// A process, by its role at that moment or by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Who {
    /// The sender of the earliest held request.
    Holder,
    /// The process that has waited longest with no request held.
    Waiter,
    /// Every running process.
    All,
    /// By name.
    #[serde(untagged)]
    Named(Name),
}

impl Step {
    /// The most calls at once in one process, or requests spoilt in a row.
    pub const MAX_TIMES: u16 = 64;
    /// The longest `wait`, in seconds.
    pub const MAX_WAIT: f64 = 600.0;

    /// The same step at another gate.
    pub fn at(mut self, point: Point) -> Self {
        self.options.at = Some(point);
        self
    }

    /// The same step, several times.
    pub fn times(mut self, times: u16) -> Self {
        self.options.times = (times > 1).then_some(times);
        self
    }

    /// The processes that this step asks to do something.
    pub fn actors(&self) -> &[Name] {
        use Action::*;
        match &self.action {
            Login(name) | StartLogin(name) | FinishLogin(name) | DeviceLogin(name) | Logout(name) | Doctor(name) => {
                std::slice::from_ref(name)
            }
            Call(names) | StartCall(names) => names.as_slice(),
            _ => &[],
        }
    }

    /// The feature that a target must have for this step.
    pub fn requirement(&self) -> Option<&'static str> {
        match self.action {
            Action::Call(_) | Action::StartCall(_) if self.options.times.is_some() => Some("parallel"),
            _ if self.options.browser.is_some_and(|browser| browser != Browser::Patient) => Some("loopback"),
            Action::Quit(_) => Some("application"),
            Action::HoldAt(_) | Action::KillAt(_) | Action::FailAt(_) => Some("store-calls"),
            Action::Kill(_) | Action::Restart(_) => Some("kill"),
            Action::Pause(_) | Action::Resume(_) => Some("pause"),
            Action::ShutDown(_) => Some("signals"),
            Action::Survey(_) => Some("survey"),
            Action::Logout(_) => Some("logout"),
            Action::Doctor(_) => Some("doctor"),
            Action::DeviceLogin(_) => Some("device"),
            Action::Cancel(_) | Action::HangUp(_) => Some("cancel"),
            Action::Expire(_) => Some("refresh"),
            Action::Tamper(Tamper::FillDisk | Tamper::Corrupt | Tamper::Delete) => Some("token-file"),
            Action::Tamper(Tamper::StripIssuer) => Some("issuer-member"),
            Action::Tamper(Tamper::TakeLock | Tamper::ReplaceLock) => Some("lock-file"),
            Action::Tamper(Tamper::Repoint) => Some("repoint"),
            _ => None,
        }
    }

    /// Whether it starts several calls with nothing to order them.
    pub fn is_burst(&self) -> bool {
        self.actors().len() * usize::from(self.options.times.unwrap_or(1)) > 1
    }

    fn from_table(table: Table) -> Result<Self, String> {
        let is_option =
            |key: &str| ["at", "times", "status", "tool", "expect", "browser", "signals", "server"].contains(&key);
        let (options, action): (Table, Table) = table.into_iter().partition(|(key, _)| is_option(key));
        if action.len() != 1 {
            let keys: Vec<_> = action.keys().map(|key| format!("`{key}`")).collect();
            return Err(format!(
                "a step has one action, and may add `at`, `times`, `status`, `tool`, `browser`, `signals`, \
                 `server` or `expect`; this has {}",
                if keys.is_empty() { "no action".to_owned() } else { keys.join(" and ") }
            ));
        }
        let cause = |error: toml::de::Error| error.message().to_owned();
        let step = Self {
            action: toml::Value::Table(action).try_into().map_err(cause)?,
            options: options.try_into().map_err(cause)?,
        };
        step.check().map(|()| step)
    }

    fn check(&self) -> Result<(), String> {
        let Options { at, times, status, tool, expect, browser, signals, server } = &self.options;
        let calls = matches!(self.action, Action::Call(_) | Action::StartCall(_));
        let spoils = matches!(self.action, Action::Drop(_) | Action::Fail(_));
        let misplaced = [
            ("at", at.is_some() && !spoils && !matches!(self.action, Action::Hold(_))),
            ("times", times.is_some() && !calls && !spoils),
            ("status", status.is_some() && !matches!(self.action, Action::Fail(_))),
            ("tool", tool.is_some() && !calls),
            ("expect", expect.is_some() && self.actors().is_empty()),
            ("browser", browser.is_some() && !matches!(self.action, Action::Login(_) | Action::StartLogin(_))),
            ("server", server.is_some() && self.action != Action::Revoke(Revocation::Grant)),
            ("signals", signals.is_some() && !matches!(self.action, Action::ShutDown(_))),
        ];
        if let Some((key, _)) = misplaced.iter().find(|(_, misplaced)| *misplaced) {
            return Err(format!("`{key}` does not go with this action"));
        }
        if times.is_some_and(|times| !(1..=Self::MAX_TIMES).contains(&times)) {
            return Err(format!("`times` is from 1 to {}", Self::MAX_TIMES));
        }
        if status.is_some_and(|status| !matches!(status, 408 | 429 | 500..=599)) {
            return Err("`status` is a passing failure: 408, 429, or from 500 to 599".to_owned());
        }
        if let Some(point) = self.action.store_point() {
            point.check(matches!(self.action, Action::FailAt(_)))?;
        }
        match self.action {
            Action::Wait(seconds) if !(0.0..=Self::MAX_WAIT).contains(&seconds) => {
                Err(format!("`wait` is from 0 to {} seconds", Self::MAX_WAIT))
            }
            _ => Ok(()),
        }
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self { action, options: Options::default() }
    }
}

impl Names {
    /// The names.
    pub fn as_slice(&self) -> &[Name] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

// Checked inside the visitor, where toml still knows which line to blame.
impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StepVisitor;

        impl<'de> Visitor<'de> for StepVisitor {
            type Value = Step;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a step such as { call = \"a\" }")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Step, A::Error> {
                Step::from_table(Table::deserialize(MapAccessDeserializer::new(map))?).map_err(de::Error::custom)
            }
        }

        deserializer.deserialize_map(StepVisitor)
    }
}
