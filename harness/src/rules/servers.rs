//! One store, several MCP servers. These checks read the whole history; all others read one server's part of it.

use super::{Check, Judgement, Run};
use crate::history::{Endpoint, Exchange, Party, Secret, SecretKind, Task};

pub(super) const CHECKS: &[Check] = &[
    Check::across_servers("servers.token-confined", token_confined),
    Check::across_servers("servers.separate-grants", separate_grants),
];

impl Run<'_> {
    /// The index of the MCP server that a request is about, unless it may be about any.
    pub(crate) fn server_of(&self, exchange: &Exchange) -> Option<usize> {
        let request = &exchange.request;
        if request.party == Party::Mcp && matches!(request.endpoint, Endpoint::Mcp | Endpoint::ResourceMetadata) {
            return Some(request.server);
        }
        tokens(exchange).find_map(|token| self.server_behind(token)).or_else(|| self.server_at_work(exchange))
    }

    /// The server that the user logged in at to get this token's grant.
    fn server_behind(&self, token: Secret) -> Option<usize> {
        self.server_at_work(self.ledger.grant_of(token)?)
    }

    /// The one server whose operations a request can have been for.
    fn server_at_work(&self, exchange: &Exchange) -> Option<usize> {
        let is_login_request = exchange.request.endpoint == Endpoint::Token;
        let behind = self.ledger.operations_behind(exchange).filter(|it| it.task.is_login() || !is_login_request);
        let mut servers = behind.map(|operation| operation.server);
        servers.next().filter(|first| servers.all(|other| other == *first))
    }
}

fn token_confined(run: &Run, judgement: &mut Judgement) {
    let mut calls = run.history.requests_to(Endpoint::Mcp).filter(|it| it.reply().is_some_and(|reply| reply.served));
    let first = calls.next().map(|call| call.request.server);
    judgement.exercised_if(calls.any(|call| Some(call.request.server) != first));
    for exchange in &run.history.exchanges {
        let (Party::Mcp, Some(to)) = (exchange.request.party, run.server_of(exchange)) else { continue };
        let foreign = |token| Some((token, run.server_behind(token).filter(|own| *own != to)?));
        if let Some((token, own)) = tokens(exchange).find_map(foreign) {
            let (by, own, to) = (exchange.by, own + 1, to + 1);
            let login = run.ledger.grant_of(token).map(|grant| grant.arrived);
            let message = format!("{by} sent {token}, which is for MCP server {own}, to MCP server {to}.");
            return judgement.broken(message, login.into_iter().chain([exchange.arrived]));
        }
    }
}

/// The situation is a call that worked after the store was changed for another server. A loss is for the judge.
fn separate_grants(run: &Run, judgement: &mut Judgement) {
    let changes = run.history.operations.iter().filter(|operation| {
        operation.task != Task::Call || run.history.during(operation).any(|it| it.request.endpoint == Endpoint::Refresh)
    });
    let mut changes = changes.map(|operation| (operation.server, operation.end()));
    let survived = |(server, at)| run.tasks(Task::Call).any(|it| it.server != server && it.started > at && it.worked());
    judgement.exercised_if(changes.any(survived));
}

fn tokens(exchange: &Exchange) -> impl Iterator<Item = Secret> {
    let secrets = exchange.request.secrets.iter().map(|(secret, _)| *secret);
    secrets.filter(|secret| matches!(secret.kind, SecretKind::Access | SecretKind::Refresh))
}
