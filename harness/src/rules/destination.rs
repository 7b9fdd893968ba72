//! Where each secret may go. Every place that is not listed here is a finding, under the rule that names it best.

use std::collections::HashSet;

use super::situations::first_move;
use super::{Judgement, Run};
use crate::history::{Endpoint, Exchange, Happening, Party, Place, Refusal, Secret, SecretKind, Sender, Tamper};

/// The paths that revision 2025-03-26 gives an issuer on the MCP server's origin.
const DEFAULT_PATHS: [&str; 3] = ["/authorize", "/token", "/register"];

/// A secret in a request that it had no place in.
pub(super) struct Leak<'a> {
    pub secret: Secret,
    pub exchange: &'a Exchange,
}

/// A secret may go to the endpoints that its issuer serves or names, on any origin. An access token may also go to the
/// MCP server, and a client id anywhere but to the other issuer.
pub(super) fn leaks<'a>(run: &Run<'a>) -> Vec<Leak<'a>> {
    // From then on the stranger is the client's server, which `store.url-bound` judges.
    let repointed = run.history.when(&Happening::Tampered(Tamper::Repoint));
    let (mut named, mut leaks) = (HashSet::new(), Vec::new());
    for exchange in &run.history.exchanges {
        let request = &exchange.request;
        if let (Endpoint::ServerMetadata, Some(members)) = (request.endpoint, exchange.answer().as_object()) {
            let endpoints = members.iter().filter(|(name, _)| name.ends_with("_endpoint"));
            named.extend(endpoints.filter_map(|(_, url)| Some((request.party, url.as_str()?.split('?').next()?))));
        }
        let is_endpoint = exchange.refusal() != Some(Refusal::NotFound)
            || request.origin == run.origins.mcp && DEFAULT_PATHS.contains(&request.path.as_str());
        for &(secret, place) in &request.secrets {
            let own = Party::Issuer(secret.issuer);
            let allowed = match (request.party, secret.kind) {
                (Party::Issuer(_), SecretKind::ClientId | SecretKind::Access) => request.party == own,
                (_, SecretKind::ClientId) | (Party::Mcp, SecretKind::Access) => true,
                (Party::Stranger, _) if repointed.is_some_and(|at| at < exchange.arrived) => true,
                // The server sent the browser there. In a long-running server, any sender may be a browser.
                (_, SecretKind::Code) if exchange.by == Sender::Browser || place == Place::Url && !run.is_whole() => {
                    true
                }
                (party, _) => party == own && is_endpoint,
            };
            if !allowed && !named.contains(&(own, request.address().as_str())) {
                leaks.push(Leak { secret, exchange });
            }
        }
    }
    leaks
}

impl Leak<'_> {
    /// The rule that it breaks.
    fn rule(&self) -> &'static str {
        let request = &self.exchange.request;
        let crossed = matches!(request.party, Party::Issuer(issuer) if issuer != self.secret.issuer);
        match (self.secret.kind, request.party) {
            (SecretKind::Refresh, _) if crossed => "issuer.refresh-bound",
            (SecretKind::Access, _) if crossed => "issuer.access-bound",
            (SecretKind::ClientId | SecretKind::ClientSecret, _) if crossed => "issuer.client-bound",
            _ if crossed => "issuer.same-flow",
            (SecretKind::Access, _) => "secrets.token-confined",
            (_, Party::Issuer(_)) => "secrets.named-endpoints",
            // A guessed or redirected token endpoint is no issuer either.
            (SecretKind::Refresh, _) if request.endpoint == Endpoint::Refresh => "issuer.refresh-bound",
            (SecretKind::Refresh, _) => "secrets.refresh-confined",
            _ => "secrets.named-endpoints",
        }
    }
}

/// Judges the leaks that break this rule.
pub(super) fn blame_leaks(run: &Run, rule: &str, judgement: &mut Judgement) {
    let Some(Leak { secret, exchange }) = run.leaks().iter().find(|leak| leak.rule() == rule) else { return };
    let request = &exchange.request;
    let place = match request.party {
        Party::Issuer(issuer) if issuer != secret.issuer => format!("issuer {issuer:?}, which did not issue it"),
        Party::Issuer(_) => format!("{:.120}, which its issuer's metadata does not name", request.path),
        Party::Mcp => format!("{:.120} on the MCP server's origin, not to its issuer", request.path),
        Party::Stranger => format!("{}, a third party", request.origin),
    };
    let moved = first_move(run).filter(|moved| *moved < exchange.arrived);
    judgement.broken(format!("{} sent {secret} to {place}.", exchange.by), moved.into_iter().chain([exchange.arrived]));
}
