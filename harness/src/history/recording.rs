//! All that one run of a plan leaves behind.

use super::{Endpoint, History, Operation, SecretKind, Task};
use crate::world::{Config, Origins};

/// What a plan's run left behind.
#[derive(Clone, Debug)]
pub struct Recording {
    /// What happened.
    pub history: History,
    /// The world's behaviours at the start.
    pub config: Config,
    /// Where its sites were.
    pub origins: Origins,
    /// The URL of each MCP server.
    pub mcp_urls: Vec<String>,
}

impl History {
    /// Whether the server's log shows what a success of this operation takes, whatever the client said.
    pub fn shows_success(&self, operation: &Operation) -> bool {
        let served = || self.during(operation).any(|exchange| exchange.reply().is_some_and(|reply| reply.served));
        match operation.task {
            Task::Call => served(),
            Task::Login | Task::DeviceLogin => self.shows_token(operation) || served(),
            Task::Logout | Task::Doctor => true,
        }
    }

    /// Whether a login was issued an access token.
    pub fn shows_token(&self, login: &Operation) -> bool {
        self.during(login).any(|it| it.request.endpoint == Endpoint::Token && it.issued(SecretKind::Access).is_some())
    }
}
