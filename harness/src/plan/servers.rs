//! Plans whose processes use several MCP servers with one store.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Action, Names, Plan, Step};
use crate::history::{Issuer, Name};
use crate::world::FurtherServer;

/// One more MCP server, and the processes that are opened on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Server {
    /// The processes that use it. All others use the first server.
    pub processes: Vec<Name>,
    /// Whether it names the issuer that the first server starts with.
    #[serde(default)]
    pub issuer: Likeness,
    /// Whether it is on the first server's origin.
    #[serde(default)]
    pub origin: Likeness,
}

/// How something of a further server compares with the first server's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Likeness {
    /// They share it.
    Same,
    /// It has its own.
    #[default]
    Other,
}

impl Server {
    pub(super) fn in_world(&self) -> FurtherServer {
        let issuer = if self.issuer == Likeness::Same { Issuer::A } else { Issuer::B };
        FurtherServer { issuer, same_origin: self.origin == Likeness::Same }
    }
}

impl Plan {
    /// The most MCP servers that a plan may add.
    pub const MAX_SERVERS: usize = 64;

    /// The index of the MCP server that a process uses.
    pub fn server_of(&self, name: Name) -> usize {
        let mut servers = self.servers.iter().zip(1..);
        let own = servers.find(|(it, index)| it.processes.contains(&name) || name == Name::newcomer_at(*index));
        own.map_or(0, |(_, index)| index)
    }

    /// The servers at which any process acts, or else the first.
    pub fn servers_in_use(&self) -> Vec<usize> {
        let mut servers: Vec<_> = self.names().into_iter().map(|name| self.server_of(name)).collect();
        servers.extend(servers.is_empty().then_some(0));
        servers.sort_unstable();
        servers.dedup();
        servers
    }

    /// The same plan without what the processes of the other servers do.
    pub fn only_at(&self, server: usize) -> Self {
        let own = |step: &Step| {
            let names: Vec<_> = step.actors().iter().copied().filter(|name| self.server_of(*name) == server).collect();
            let action = match &step.action {
                _ if names.len() == step.actors().len() => step.action.clone(),
                _ if names.is_empty() => return None,
                Action::Call(_) => Action::Call(Names::Many(names)),
                _ => Action::StartCall(Names::Many(names)),
            };
            Some(Step { action, options: step.options.clone() })
        };
        Self { steps: self.steps.iter().filter_map(own).collect(), ..self.anonymous() }
    }

    /// Moves a generated plan's second process to a server of its own, at which it first logs in.
    pub(super) fn add_server(&mut self, issuer: Likeness, origin: Likeness) {
        self.servers.push(Server { processes: vec![Name::nth(1)], issuer, origin });
        self.steps.insert(1, Action::Login(Name::nth(1)).into());
    }

    /// Undoes that.
    pub fn remove_server(&mut self) {
        if self.servers.pop().is_some() {
            self.steps.remove(1);
        }
    }

    /// What is wrong with its `servers`, if anything is.
    pub(super) fn mistake_in_servers(&self) -> Option<String> {
        let mut names =
            self.servers.iter().zip(1..).flat_map(|(it, index)| it.processes.iter().zip([index].into_iter().cycle()));
        let mut numbers = self.steps.iter().filter_map(|step| step.options.server);
        if self.servers.len() > Self::MAX_SERVERS {
            Some(format!("a plan adds at most {} servers", Self::MAX_SERVERS))
        } else if let Some((name, _)) = names.find(|(name, index)| self.server_of(**name) != *index) {
            Some(format!("`{name}` is listed for two servers, and a process uses one"))
        } else {
            let number = numbers.find(|number| usize::from(number.get()) > self.servers.len() + 1)?;
            Some(format!("a step names server {number}, and the plan has {}", self.servers.len() + 1))
        }
    }
}
