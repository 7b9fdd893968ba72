//! The refresh grant: rotation, grace windows and reuse detection.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AuthMethod, Client};
use crate::history::{Endpoint, Refusal, SecretKind};
use crate::world::draft::{Draft, Refused};
use crate::world::ledger::{Grant, Instant, Spent};
use crate::world::secrets::Claims;
use crate::world::{Received, Sessions, World};

/// What a refresh does to the refresh token, and what becomes of a spent one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Rotation {
    /// It rotates. A spent one is refused and revokes the grant.
    #[default]
    RevokeFamily,
    /// It rotates. A spent one is refused and revokes every grant of that client.
    RevokeClient,
    /// It rotates. A spent one is refused, and the grant lives on.
    Refuse,
    /// It stays, and the reply has no refresh token.
    None,
    /// It stays, and the reply repeats it.
    Echo,
    /// It rotates. The one last used still works, with no timer, and displaces its successor. Older ones are refused.
    GraceOneGeneration,
    /// It rotates. Within `grace-seconds` a spent one gets a new pair; later it revokes the grant.
    GraceTimed,
    /// It rotates. Within `grace-seconds` a spent one gets an access token alone; later it revokes the grant.
    GraceAccessOnly,
    /// It rotates. Within `grace-seconds` the last spent one gets the same reply again; otherwise it revokes the grant.
    GraceSameResponse,
    /// It rotates. Within `grace-seconds` a spent one gets an access token and itself; later it revokes the grant.
    GraceSpentToken,
}

impl Rotation {
    /// Whether a refresh token still works, however much later, when the reply to its last use was lost.
    pub fn forgives_a_lost_reply(self) -> bool {
        matches!(self, Self::None | Self::Echo | Self::GraceOneGeneration)
    }

    /// What reuse does, unless `token.reuse` says otherwise.
    pub fn reuse(self) -> Reuse {
        match self {
            Self::Refuse | Self::GraceOneGeneration | Self::None | Self::Echo => Reuse::Refuse,
            Self::RevokeClient => Reuse::RevokeClient,
            _ => Reuse::RevokeFamily,
        }
    }

    /// How many spent tokens its grace window covers, unless `token.grace-generations` says otherwise.
    pub fn grace_generations(self) -> usize {
        if self == Self::GraceSameResponse { 1 } else { REMEMBERED }
    }
}

/// What a spent refresh token does besides, when it is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reuse {
    /// Nothing: the grant lives on.
    Refuse,
    /// It revokes the grant.
    RevokeFamily,
    /// It revokes every grant of that client.
    RevokeClient,
}

/// What a refresh makes of `scope`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RefreshScope {
    /// It may narrow the access token, or be left out.
    #[default]
    Optional,
    /// Leaving it out gets `invalid_request`.
    Required,
    /// Leaving it out gets an access token that the MCP server refuses.
    NeededSilently,
}

/// What a refresh token that is honoured gets beside an access token.
#[derive(Clone, Copy, PartialEq)]
enum Successor {
    New,
    Nothing,
    Itself,
    /// No new access token either, but the reply that is at this place among the grant's spent tokens.
    SameReply(usize),
}

/// How many spent tokens of a grant a grace window can cover.
const REMEMBERED: usize = 64;

impl World {
    pub(super) fn refresh(&mut self, request: &Received, client: &Client, now: Instant) -> Result<Draft, Refused> {
        let (claims, successor) = self.honour(request, client, now).inspect_err(|refused| {
            self.ledger.dead_refreshes += u64::from(refused.error == "invalid_grant");
        })?;
        let scopes = match self.check_terms(request, &self.ledger.grants[&claims.grant]) {
            Err(refused) if self.config.token.failed_refresh_spends && successor == Successor::New => {
                self.rotate(claims, now);
                return Err(refused);
            }
            checked => checked?,
        };
        if let Successor::SameReply(at) = successor {
            return Ok(Draft::json(200, self.ledger.grants[&claims.grant].spent[at].reply.clone()));
        }

        let config = &self.config.token;
        if config.refresh_revokes_access {
            let last = self.secrets.last(SecretKind::Access);
            self.ledger.grants.entry(claims.grant).and_modify(|grant| grant.revoked_through = last);
        }
        if self.config.mcp.sessions == Sessions::EndedByRefresh {
            self.ledger.sessions.retain(|_, session| session.opener.is_none_or(|opener| opener.grant != claims.grant));
        }
        let unscoped = config.refresh_scope == RefreshScope::NeededSilently && request.param("scope").is_none();
        let void = config.refresh_gives_dead_access || unscoped;
        let mut draft = Draft::json(200, self.issue_access(request.route.home, claims.grant, scopes, void, now));
        if successor == Successor::Itself {
            draft.members["refresh_token"] = self.secrets.opaque(&claims).into();
        }
        if successor == Successor::New {
            draft.members["refresh_token"] = self.rotate(claims, now).into();
            draft.reply.rotated = Some(claims.secret);
            let spent = self.ledger.grants.get_mut(&claims.grant).and_then(|grant| grant.spent.back_mut());
            if let Some(spent) = spent.filter(|_| self.config.token.rotation == Rotation::GraceSameResponse) {
                spent.reply = draft.members.clone();
            }
        }
        Ok(draft)
    }

    /// Whether a request presents a refresh token of a grant that has since been refreshed with a newer one.
    pub(in crate::world) fn is_superseded(&self, request: &Received) -> bool {
        let claims = self.open_for(request, SecretKind::Refresh, "refresh_token");
        claims.is_ok_and(|it| self.ledger.grants.get(&it.grant).is_some_and(|grant| it.secret.serial < grant.presented))
    }

    /// The public client that a refresh without `client_id` is taken to come from, where that is allowed.
    pub(super) fn assumed_client(&self, request: &Received, now: Instant) -> Option<Client> {
        let allowed = request.route.endpoint == Endpoint::Refresh && !self.config.token.refresh_needs_client_id;
        if !allowed || request.param("client_id").is_some() || request.header("authorization").is_some() {
            return None;
        }
        let claims = self.open_for(request, SecretKind::Refresh, "refresh_token").ok()?;
        let terms = &self.ledger.grants.get(&claims.grant)?.terms;
        self.client(terms.issuer, &terms.client_id, now).ok().filter(|it| it.auth_method == Some(AuthMethod::None))
    }

    fn honour(&mut self, request: &Received, client: &Client, now: Instant) -> Result<(Claims, Successor), Refused> {
        let claims = self.open_for(request, SecretKind::Refresh, "refresh_token")?;
        let grant = self.ledger.grants.get(&claims.grant).filter(|grant| grant.terms.client_id == client.id);
        let grant =
            grant.ok_or_else(|| Refused::invalid_grant(Refusal::UnknownToken, "not this client's refresh token"))?;
        if grant.revoked {
            return Err(Refused::invalid_grant(Refusal::Revoked, "the grant has been revoked"));
        }
        if now >= claims.expires {
            return Err(Refused::invalid_grant(Refusal::Expired, "the refresh token has expired"));
        }
        if let Some(successor) = self.successor(grant, claims.secret.serial, now) {
            return Ok((claims, successor));
        }
        match self.config.token.reuse.unwrap_or(self.config.token.rotation.reuse()) {
            Reuse::Refuse => {
                return Err(Refused::invalid_grant(Refusal::Spent, "the refresh token has been used before"));
            }
            Reuse::RevokeClient => self.ledger.revoke_where(|grant| grant.terms.client_id == client.id),
            Reuse::RevokeFamily => self.ledger.revoke(claims.grant),
        }
        Err(Refused::invalid_grant(Refusal::Spent, "the refresh token has been used before, so the grant is revoked"))
    }

    fn successor(&self, grant: &Grant, serial: u64, now: Instant) -> Option<Successor> {
        let config = &self.config.token;
        let is_last = || grant.spent.back().is_some_and(|last| last.serial == serial);
        let in_window = || {
            let generations = config.grace_generations.unwrap_or(config.rotation.grace_generations());
            let mut covered = grant.spent.iter().enumerate().rev().take(generations);
            covered.find(|(_, spent)| spent.serial == serial && now < spent.at.after(config.grace_seconds))
        };
        match config.rotation {
            Rotation::None if serial == grant.current => Some(Successor::Nothing),
            Rotation::Echo if serial == grant.current => Some(Successor::Itself),
            _ if serial == grant.current => Some(Successor::New),
            Rotation::GraceOneGeneration if is_last() => Some(Successor::New),
            Rotation::GraceTimed => in_window().and(Some(Successor::New)),
            Rotation::GraceAccessOnly => in_window().and(Some(Successor::Nothing)),
            Rotation::GraceSpentToken => in_window().and(Some(Successor::Itself)),
            Rotation::GraceSameResponse => {
                in_window().filter(|(_, spent)| !spent.reply.is_null()).map(|(at, _)| Successor::SameReply(at))
            }
            _ => None,
        }
    }

    /// The scopes of the new access token, if the request keeps within the grant.
    fn check_terms(&self, request: &Received, grant: &Grant) -> Result<u64, Refused> {
        self.config.token.refresh_resource.check(request, &grant.terms.audience)?;
        if self.config.token.refresh_scope == RefreshScope::Required && request.param("scope").is_none() {
            return Err(Refused::new(Refusal::Scope, "invalid_request", "scope is missing"));
        }
        self.config.scopes.narrow(&grant.terms.scopes, request.param("scope"))
    }

    fn rotate(&mut self, presented: Claims, now: Instant) -> String {
        let config = &self.config.token;
        let one_generation = config.rotation == Rotation::GraceOneGeneration || config.grace_generations == Some(1);
        self.ledger.grants.entry(presented.grant).and_modify(|grant| {
            grant.presented = grant.presented.max(presented.secret.serial);
            // Under one generation of grace, reusing the previous token kills its successor outright.
            if presented.secret.serial == grant.current || !one_generation {
                if grant.spent.len() == REMEMBERED {
                    grant.spent.pop_front();
                }
                grant.spent.push_back(Spent { serial: grant.current, at: now, reply: Default::default() });
            }
        });
        self.issue_refresh(presented.grant, now)
    }
}
