//! A client that runs as a service: replicas that share a database, and that the target's commands or adapter turn to.

mod deployment;
mod pool;

use std::num::NonZeroU8;

use schemars::JsonSchema;
use serde::Deserialize;

pub use pool::Lease;
pub(super) use pool::Pool;

use super::Argv;

/// How to run a service. Its commands may use `{service}`, `{service-port}`, `{replica}` and `{replica-port}`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ServiceFile {
    /// Prepares what the replicas need, then exits. It may leave a database running.
    pub set_up: Option<Argv>,
    /// Is one replica, which grantlab kills and suspends itself.
    pub replica: Option<Argv>,
    /// Starts one replica that is out of grantlab's reach, such as a container, then exits.
    pub start: Option<Argv>,
    /// With `start`: ends a replica at once.
    pub kill: Option<Argv>,
    /// With `start`: suspends a replica.
    pub pause: Option<Argv>,
    /// With `start`: lets a replica go on.
    pub resume: Option<Argv>,
    /// Succeeds once a replica takes calls. Without it, a replica is ready when `{replica-port}` accepts a connection.
    pub ready: Option<Argv>,
    /// Removes what one case has left. With it, a deployment serves many cases; without, each case gets a new one.
    pub reset: Option<Argv>,
    /// Undoes `set-up`, after the replicas have ended.
    pub tear_down: Option<Argv>,
    /// How many replicas a deployment has; 2 by default.
    pub replicas: Option<NonZeroU8>,
    /// With `reset`: how many deployments may run at once; 1 by default.
    pub deployments: Option<NonZeroU8>,
    /// With `reset`: how many cases one deployment serves at once; 1 by default. A case that signals a replica has its
    /// deployment to itself.
    pub cases: Option<NonZeroU8>,
    /// The most seconds that one of these commands, or a replica's start, may take; 60 by default.
    pub timeout: Option<u32>,
}

impl ServiceFile {
    /// How many replicas a deployment has.
    pub fn replicas(&self) -> usize {
        self.replicas.map_or(2, |count| count.get().into())
    }

    pub(super) fn commands_mut(&mut self) -> impl Iterator<Item = &mut Argv> {
        let Self { set_up, replica, start, kill, pause, resume, ready, reset, tear_down, .. } = self;
        [set_up, replica, start, kill, pause, resume, ready, reset, tear_down].into_iter().flatten()
    }

    /// Whether a service has this feature, where that differs from a client that is its own process.
    pub(super) fn has(&self, feature: &str) -> Option<bool> {
        match feature {
            "kill" => Some(self.replica.is_some() || self.kill.is_some()),
            "pause" => Some(self.replica.is_some() || self.pause.is_some()),
            "long-lived" => Some(self.replicas() > 1),
            // What grantlab starts for an operation is only a caller, and the store is not in the case's folder.
            "application" | "signals" | "survey" | "cancel" | "store-calls" | "repoint" | "https-proxy" => Some(false),
            _ => None,
        }
    }

    /// A key that does not go with the others, and why.
    pub(super) fn mistake(&self) -> Option<(&'static str, &'static str)> {
        let signals = self.kill.is_some() || self.pause.is_some();
        let is_shared = self.cases.is_some() || self.deployments.is_some();
        let mistakes = [
            (self.replica.is_some() && self.start.is_some(), "start", "a service has `replica` or `start`, not both"),
            (signals && self.start.is_none(), "service", "`kill`, `pause` and `resume` go with `start`"),
            (self.pause.is_some() != self.resume.is_some(), "service", "`pause` and `resume` go together"),
            (is_shared && self.reset.is_none(), "service", "`cases` and `deployments` go with `reset`"),
        ];
        mistakes.into_iter().find_map(|(made, key, message)| made.then_some((key, message)))
    }
}
