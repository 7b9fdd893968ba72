//! Follows each grant's refresh tokens through the traffic.

use std::collections::HashMap;

use super::Server;
use crate::history::Endpoint;
use crate::measure::{Exchange, scrub};

/// The requests that open, refresh and revoke grants, in order.
pub(super) struct Grants<'a>(pub Vec<Step<'a>>);

pub(super) struct Step<'a> {
    pub index: usize,
    pub exchange: &'a Exchange,
    /// The index of the grant's first step.
    pub grant: usize,
    pub role: Role<'a>,
    /// The refresh token that it presents.
    pub token: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Login,
    /// A refresh with a token that was not seen to be spent.
    Refresh,
    /// A refresh with a token that `spender` has rotated. It is `older` once a later token has been honoured.
    Replay {
        spender: &'a Exchange,
        older: bool,
    },
    /// A refresh that was sent while `other`, with the same token, was unanswered.
    Overlap {
        other: &'a Exchange,
    },
    Revocation,
}

impl<'a> Grants<'a> {
    pub fn trace(server: &Server<'a>) -> Self {
        let logins = server.answered_at(Endpoint::Token).filter(|it| it.gave_tokens());
        let mut exchanges: Vec<_> =
            logins.chain(server.answered_at(Endpoint::Refresh)).chain(server.answered_at(Endpoint::Revoke)).collect();
        exchanges.sort_by(|a, b| a.span.start.total_cmp(&b.span.start));

        let mut grant_of = HashMap::new();
        let mut last_use = HashMap::<_, &Exchange>::new();
        let mut spenders = HashMap::new();
        let mut last_spent = HashMap::new();
        let mut steps = Vec::new();
        for (index, exchange) in exchanges.into_iter().enumerate() {
            let name = if exchange.endpoint == Endpoint::Revoke { "token" } else { "refresh_token" };
            let token = scrub::distinct(&exchange.params[name]);
            let grant = token.map_or(index, |token| *grant_of.entry(token).or_insert(index));
            let earlier = token.and_then(|token| last_use.insert(token, exchange));
            let role = match (exchange.endpoint, earlier, token.and_then(|token| spenders.get(token))) {
                (Endpoint::Token, ..) => Role::Login,
                (Endpoint::Revoke, ..) => Role::Revocation,
                // The server has not looked at the token.
                _ if exchange.status == 429 => Role::Refresh,
                (_, Some(other), _) if exchange.span.start < other.span.end => Role::Overlap { other },
                (_, _, Some(&spender)) => Role::Replay { spender, older: last_spent.get(&grant).copied() != token },
                _ => Role::Refresh,
            };
            if let Some(issued) = issued(exchange) {
                grant_of.entry(issued).or_insert(grant);
                if let Some(token) = token.filter(|token| *token != issued && !spenders.contains_key(token)) {
                    spenders.insert(token, exchange);
                    last_spent.insert(grant, token);
                }
            }
            steps.push(Step { index, exchange, grant, role, token });
        }
        Self(steps)
    }

    /// The refreshes that neither replay nor overlap.
    pub fn refreshes(&self) -> impl Iterator<Item = &Step<'a>> {
        self.0.iter().filter(|step| step.is_refresh())
    }

    /// The plain refreshes of a grant that follow a step, up to the next thing that could end it.
    pub fn following(&self, step: &Step, grant: usize) -> impl Iterator<Item = &Step<'a>> {
        // Bounded, so that a capture with very many refreshes is still read in linear time.
        const NEARBY: usize = 64;
        let later = self.0[step.index + 1..].iter().take(NEARBY);
        later.filter(move |it| it.grant == grant).take_while(|it| it.is_refresh())
    }

    /// Whether a grant could still be refreshed after a step.
    pub fn lives_after(&self, step: &Step, grant: usize) -> Option<bool> {
        self.following(step, grant).filter(|it| !it.exchange.is_transient()).map(Step::worked).max()
    }

    /// The last reply before a step that gave its grant tokens.
    pub fn issued_before(&self, step: &Step) -> Option<&'a Exchange> {
        let gave = |it: &&Step| it.grant == step.grant && it.exchange.member("access_token").is_some();
        self.0[step.grant..step.index].iter().rfind(gave).map(|it| it.exchange)
    }
}

impl Step<'_> {
    pub fn is_refresh(&self) -> bool {
        matches!(self.role, Role::Refresh)
    }

    pub fn worked(&self) -> bool {
        self.exchange.gave_tokens()
    }

    pub fn has(&self, parameter: &str) -> bool {
        self.exchange.param(parameter).is_some()
    }
}

/// The refresh token in a reply.
pub(super) fn issued(reply: &Exchange) -> Option<&str> {
    scrub::distinct(&reply.members["refresh_token"]).filter(|_| reply.gave_tokens())
}
