//! What can happen to a world while clients use it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layout::HomeId;
use super::ledger::Ledger;
use super::{Config, World};
use crate::history::{Issuer, SecretKind};

/// Something that a vendor does behind its clients' backs.
#[derive(Clone, Debug)]
pub enum Change {
    /// Every access token issued so far stops working.
    ExpireAccessTokens,
    /// Tokens issued from now on claim this lifetime, but work until [`Change::ExpireAccessTokens`]. A world that
    /// states no lifetime goes on stating none. `None` returns to the configured lifetime.
    StateLifetime(Option<u64>),
    /// Something is withdrawn.
    Revoke(Revocation),
    /// The grants for the MCP server with this index are revoked.
    RevokeAt(usize),
    /// The authorization server moves, or seems to.
    Migrate(Migration),
    /// New behaviours, with the same clients and grants.
    Configure(Box<Config>),
}

/// What is withdrawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Revocation {
    /// Every grant, with its access and refresh tokens.
    Grant,
    /// Every MCP session: its next request gets 404.
    Session,
    /// Every dynamically registered client, and every grant.
    Client,
}

/// How the authorization server moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Migration {
    /// The MCP server names B, on another origin.
    OtherOrigin,
    /// The MCP server names B, on A's origin under another path.
    OtherTenant,
    /// The MCP server names B, whose metadata claims to be A's but has B's endpoints.
    Impostor,
    /// The MCP server names A alone again.
    Back,
    /// The issuer stays and its token endpoint moves. The old one keeps working.
    TokenEndpoint,
    /// The MCP server names B and then A.
    Reorder,
    /// The MCP server names A and then B.
    Grow,
}

impl World {
    /// Applies a change.
    pub fn change(&mut self, change: Change) {
        match change {
            Change::ExpireAccessTokens => self.ledger.expired_through = self.secrets.last(SecretKind::Access),
            Change::StateLifetime(seconds) => self.ledger.stated_lifetime = seconds,
            Change::Revoke(Revocation::Grant) => self.ledger.withdraw(),
            Change::Revoke(Revocation::Session) => self.ledger.sessions.clear(),
            Change::Revoke(Revocation::Client) => {
                self.ledger.clients.clear();
                self.ledger.withdraw();
            }
            Change::RevokeAt(server) => {
                let grants = self.ledger.grants.iter().filter(|(_, it)| self.server_for(&it.terms.audience) == server);
                grants.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.ledger.revoke(id));
            }
            Change::Migrate(migration) => self.migrate(migration),
            Change::Configure(config) => self.configure(*config),
        }
    }

    /// Forgets every client, grant and migration. Serials go on counting, so old secrets keep their symbols.
    pub fn reset(&mut self, config: Config) {
        self.ledger = Ledger::default();
        self.layout.reset();
        self.config.patches.clear();
        self.config.issuer.starts_as = config.issuer.starts_as;
        self.configure(config);
        self.migrate(self.config.issuer.starts_as.unwrap_or(Migration::Back));
    }

    pub(super) fn migrate(&mut self, migration: Migration) {
        let listed: &[HomeId] = match migration {
            Migration::TokenEndpoint => return self.layout.move_token_endpoint(),
            Migration::OtherOrigin | Migration::Impostor => &[HomeId::B],
            Migration::OtherTenant => &[HomeId::TenantB],
            Migration::Back => &[HomeId::A],
            Migration::Reorder => &[HomeId::B, HomeId::A],
            Migration::Grow => &[HomeId::A, HomeId::B],
        };
        for issuer in [Issuer::A, Issuer::B] {
            if self.layout.lists(issuer) {
                self.ledger.trusted_through[issuer as usize] = self.secrets.last(SecretKind::Access);
            }
        }
        self.layout.list(listed, migration == Migration::Impostor);
    }

    fn configure(&mut self, config: Config) {
        // A patch for the first request must not fire again because some other key changed.
        let count = |patch| self.config.patches.iter().position(|old| old == patch).map_or(0, |at| self.matches[at]);
        self.matches = config.patches.iter().map(count).collect();
        self.layout.configure(&config);
        let earlier = std::mem::replace(&mut self.config, config);
        self.enrol_pre_registered();
        if self.config.issuer.starts_as != earlier.issuer.starts_as {
            self.migrate(self.config.issuer.starts_as.unwrap_or(Migration::Back));
        }
    }
}
