//! Opens grants and issues their tokens.

use std::collections::VecDeque;

use jsonwebtoken::Algorithm;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::metadata::drop_nulls;
use crate::history::SecretKind;
use crate::world::World;
use crate::world::draft::Draft;
use crate::world::layout::HomeId;
use crate::world::ledger::{Grant, Instant, Terms};
use crate::world::scope::{has, selected};
use crate::world::secrets::Claims;

/// What an access token looks like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TokenFormat {
    /// Nothing that a client can parse.
    #[default]
    Opaque,
    /// A JWT (RFC 9068), signed by ES256 with a key from the issuer's JWKS.
    Jwt,
    /// The same, signed by RS256, as ID tokens then are.
    JwtRs256,
}

impl TokenFormat {
    pub(in crate::world) fn algorithm(self) -> Algorithm {
        if self == Self::JwtRs256 { Algorithm::RS256 } else { Algorithm::ES256 }
    }
}

/// Whether an access token's lifetime is stated and enforced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Expiry {
    /// Both.
    #[default]
    Stated,
    /// There is no `expires_in`, but the token expires.
    Unstated,
    /// There is no `expires_in`, and time does not end the token.
    Never,
}

/// Which logins get a refresh token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RefreshTokens {
    /// All.
    #[default]
    Always,
    /// None.
    Never,
    /// Those that were granted `offline_access`.
    OfflineAccess,
    /// Those that sent `access_type=offline`.
    AccessTypeOffline,
}

/// The one user of every world.
pub(super) const SUBJECT: &str = "lab-user";

impl World {
    /// Opens a grant that a user agreed to.
    pub(super) fn log_in(&mut self, home: HomeId, terms: Terms, nonce: Option<String>, now: Instant) -> (u64, Draft) {
        if self.config.token.login_revokes_others {
            self.ledger.revoke_where(|grant| grant.terms.client_id == terms.client_id);
        }
        let id_token = has(&terms.scopes, "openid").then(|| {
            let mut claims = json!({
                "iss": self.layout.claimed_id(home),
                "sub": SUBJECT,
                "aud": terms.client_id,
                "iat": now.seconds(),
                "exp": now.after(self.config.token.id_token_lifetime).seconds(),
                "nonce": nonce,
            });
            drop_nulls(&mut claims);
            self.secrets.sign(terms.issuer, self.config.token.format.algorithm(), "JWT", &claims)
        });
        let (grant, mut reply) = self.open_grant(home, terms, now);
        if let Some(id_token) = id_token {
            reply["id_token"] = id_token.into();
        }
        (grant, Draft::json(200, reply))
    }

    pub(super) fn open_grant(&mut self, home: HomeId, terms: Terms, now: Instant) -> (u64, Value) {
        let (number, refreshable) = (self.secrets.next_record(), terms.refreshable);
        let spent = VecDeque::new();
        let grant = Grant { terms, revoked: false, current: 0, presented: 0, spent, revoked_through: 0 };
        self.ledger.grants.insert(number, grant);
        let mut reply = self.issue_access(home, number, u64::MAX, false, now);
        if refreshable {
            reply["refresh_token"] = self.issue_refresh(number, now).into();
        }
        (number, reply)
    }

    /// A token response with a new access token for these bits of a grant's scopes.
    pub(super) fn issue_access(&mut self, home: HomeId, grant: u64, scopes: u64, void: bool, now: Instant) -> Value {
        let (config, terms) = (&self.config.token, &self.ledger.grants[&grant].terms);
        let secret = self.secrets.next(SecretKind::Access, terms.issuer);
        let stated = self.ledger.stated_lifetime.unwrap_or(config.lifetime);
        let enforced = self.ledger.stated_lifetime.is_none() && config.expiry != Expiry::Never;
        let turn = (secret.serial as usize - 1).checked_rem(config.padding.len());
        let padding = turn.map_or(0, |turn| config.padding[turn]);
        let claims =
            Claims { secret, grant, expires: now.after_any(enforced.then_some(stated)), scopes, void, padding };
        let scope = selected(&terms.scopes, scopes).join(" ");

        let token = match config.format {
            TokenFormat::Opaque => self.secrets.opaque(&claims),
            format => {
                let expires = now.after_any((config.expiry != Expiry::Never).then_some(stated));
                let public = json!({
                    "iss": self.layout.claimed_id(home),
                    "sub": SUBJECT,
                    "aud": terms.audience,
                    "client_id": terms.client_id,
                    "scope": scope,
                    "iat": now.seconds(),
                    "exp": expires.seconds(),
                });
                self.secrets.access_jwt(&claims, format.algorithm(), public)
            }
        };
        let mut reply = Value::Object(Map::with_capacity(7));
        (reply["access_token"], reply["token_type"]) = (token.into(), "Bearer".into());
        if config.expiry == Expiry::Stated {
            reply["expires_in"] = stated.into();
        }
        if !scope.is_empty() {
            reply["scope"] = scope.into();
        }
        reply
    }

    /// A refresh token that becomes the grant's current one.
    pub(super) fn issue_refresh(&mut self, grant: u64, now: Instant) -> String {
        let secret = self.secrets.next(SecretKind::Refresh, self.ledger.grants[&grant].terms.issuer);
        self.ledger.grants.entry(grant).and_modify(|grant| grant.current = secret.serial);
        let expires = now.after_any(self.config.token.refresh_lifetime);
        self.secrets.opaque(&Claims { grant, expires, scopes: u64::MAX, ..Claims::new(secret) })
    }
}
