//! Each authorization request, with what the client had been told before it and what it did with the answer.
//!
//! Anything that a window of a history has lost is simply absent here, so a rule that needs it stays silent.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::Run;
use crate::history::{Endpoint, Exchange, Refusal, Secret, SecretKind, Sender};

/// One authorization request.
pub(super) struct Flow<'a> {
    pub authorize: &'a Exchange,
    /// The latest 401 to a request without a token.
    pub challenge: Option<&'a Exchange>,
    /// The latest 403 for want of a scope, since the flow before.
    pub step_up: Option<&'a Exchange>,
    /// The latest resource metadata.
    pub resource: Option<&'a Exchange>,
    /// The latest metadata of the issuer that it went to.
    pub metadata: Option<&'a Exchange>,
    /// The registration that made its client.
    pub registration: Option<&'a Exchange>,
    /// The first request to carry its code.
    pub redemption: Option<&'a Exchange>,
}

impl<'a> Flow<'a> {
    /// A parameter of the request. An empty one counts as absent (RFC 6749 §3.1).
    pub fn asked(&self, name: &str) -> Option<&'a str> {
        self.authorize.request.query.get(name).filter(|value| !value.is_empty())
    }

    /// The parameters of the redirect back to the client.
    pub fn response(&self) -> &'a Value {
        self.authorize.answer()
    }

    /// A member of the issuer's metadata, if that is known. It is null if the metadata lacks it.
    pub fn advertised(&self, name: &str) -> Option<&'a Value> {
        Some(&self.metadata?.answer()[name])
    }

    pub fn scopes(&self) -> Vec<&'a str> {
        self.asked("scope").unwrap_or_default().split_whitespace().collect()
    }
}

impl<'a> Run<'a> {
    /// The authorization requests that a browser made. A client may also probe the endpoint by itself, in any shape,
    /// and a user may reload the page; neither is a flow.
    pub(super) fn flows(&self) -> Vec<Flow<'a>> {
        let (mut challenge, mut step_up, mut resource) = (None, None, None);
        let mut metadata = HashMap::new();
        let mut registrations = HashMap::<Secret, &Exchange>::new();
        let mut unredeemed = HashMap::<Secret, usize>::new();
        let mut seen = HashSet::new();
        let mut flows = Vec::<Flow>::new();
        for exchange in &self.history.exchanges {
            let request = &exchange.request;
            let by_user = exchange.by == Sender::Browser || !self.is_whole();
            match request.endpoint {
                Endpoint::Mcp if exchange.refusal() == Some(Refusal::NoToken) => challenge = Some(exchange),
                Endpoint::Mcp if exchange.refusal() == Some(Refusal::InsufficientScope) => step_up = Some(exchange),
                Endpoint::ResourceMetadata if exchange.document().is_some() => resource = Some(exchange),
                Endpoint::ServerMetadata if exchange.document().is_some() => {
                    metadata.insert(request.party, exchange);
                }
                Endpoint::Register => {
                    registrations.extend(exchange.issued(SecretKind::ClientId).map(|id| (id, exchange)));
                }
                Endpoint::Authorize if by_user && request.method == "GET" && !request.query.0.is_empty() => {
                    let login =
                        self.history.operations.iter().rfind(|it| it.task.is_login() && it.spans(exchange.arrived));
                    if !seen.insert((login.map(|login| login.started.seq), &request.query.0)) {
                        continue;
                    }
                    unredeemed.extend(exchange.issued(SecretKind::Code).map(|code| (code, flows.len())));
                    flows.push(Flow {
                        authorize: exchange,
                        challenge,
                        step_up: step_up.take(),
                        resource,
                        metadata: metadata.get(&request.party).copied(),
                        registration: request
                            .secret(SecretKind::ClientId)
                            .and_then(|id| registrations.get(&id))
                            .copied(),
                        redemption: None,
                    });
                }
                Endpoint::Token => {
                    if let Some(index) = request.secret(SecretKind::Code).and_then(|code| unredeemed.remove(&code)) {
                        flows[index].redemption = Some(exchange);
                    }
                }
                _ => {}
            }
        }
        flows
    }
}
