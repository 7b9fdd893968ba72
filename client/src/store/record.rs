//! All that is kept of one server's login, whatever the backend. Each change makes a new record, to be committed.

use serde::{Deserialize, Serialize};

use super::{Binding, Owner, Pin};
use crate::Secret;
use crate::error::{Error, Result};
use crate::oauth::{Client, Issued, Metadata, Scopes, same_but_for_slashes};

#[derive(Clone, Default)]
pub(crate) struct Record {
    pub(super) grant: Option<Grant>,
    /// The latest registration and metadata. They outlive a logout, and another program may have replaced them.
    pub(super) client: Option<Client>,
    pub(super) metadata: Option<Metadata>,
    /// Outlives a logout, so that a client's credentials are never offered to another issuer.
    pub(crate) owner: Option<Owner>,
    /// When this server's grants have died lately.
    pub(crate) losses: Vec<u64>,
    /// Why a part could not be understood. That part is left out, so that a login or a logout can replace it.
    pub(super) damage: Option<Error>,
}

impl Record {
    /// Nothing means that nobody is logged in.
    pub(crate) fn grant(&self) -> Result<Option<&Grant>> {
        self.damage.clone().map_or(Ok(self.grant.as_ref()), Err)
    }

    /// The latest registration, with the issuer that it seems to belong to.
    pub(crate) fn registration(&self) -> Option<(&Client, Option<&str>)> {
        let client = self.client.as_ref()?;
        Some((client, client.issuer.as_deref().or(self.metadata.as_ref().map(|metadata| metadata.issuer.as_str()))))
    }

    /// The registration, unless it is another issuer's than the grant's, which the server may list as `alias`.
    pub(crate) fn pinned_client(&self, alias: Option<&str>) -> Option<&Client> {
        let ((client, issuer), pin) = (self.registration()?, &self.grant.as_ref()?.pin);
        let fits = |issuer| pin.is_called(issuer) || alias.is_some_and(|alias| same_but_for_slashes(alias, issuer));
        issuer.is_none_or(fits).then_some(client)
    }

    /// The metadata as last seen, unless it is another issuer's than the grant's.
    pub(crate) fn pinned_metadata(&self) -> Option<&Metadata> {
        let pin = &self.grant.as_ref()?.pin;
        self.metadata.as_ref().filter(|metadata| pin.is_called(&metadata.issuer))
    }

    /// With the issuer's current endpoints, and with the binding if there was none. Nothing is returned if either is
    /// another issuer's. Apart from a login, this is the only way to change where the refresh token goes.
    pub(crate) fn confirmed(&self, binding: Option<&Binding>, metadata: &Metadata) -> Option<Self> {
        let mut grant = self.grant.clone()?;
        let is_unmoved = self.pinned_metadata() == Some(metadata);
        let is_allowed = match binding.or(grant.pin.binding()) {
            Some(binding) if binding.keeps_endpoints => is_unmoved && grant.pin.is_called(&binding.authority.issuer),
            Some(binding) => grant.pin.admits(&binding.authority),
            None => true,
        };
        if let (None, Some(binding)) = (grant.pin.binding(), binding) {
            grant.pin = Pin::Exact(binding.clone());
        }
        (is_allowed && grant.pin.is_called(&metadata.issuer)).then(|| Self {
            grant: Some(grant),
            metadata: Some(metadata.clone()),
            ..self.clone()
        })
    }

    pub(crate) fn logged_in(&self, login: &Login, issued: &Issued, now: f64) -> Self {
        let Login { binding, client, metadata } = login.clone();
        let owner = Owner { client_id: client.client_id.clone(), authority: binding.authority.clone() };
        let tokens = Tokens::new(issued, &binding.requested_scope, Some(&binding.authority.issuer), now);
        Self {
            grant: Some(Grant { tokens, pin: Pin::Exact(binding), refusal: None, backoff: None }),
            client: Some(client),
            metadata: Some(metadata),
            owner: Some(owner),
            losses: self.losses.clone(),
            damage: None,
        }
    }

    pub(crate) fn logged_out(&self) -> Self {
        Self { grant: None, damage: None, ..self.clone() }
    }

    /// With what a refresh returned. What the reply leaves out is carried over.
    pub(crate) fn refreshed(&self, issued: &Issued, now: f64) -> Self {
        self.with_grant(|grant| {
            let issuer = grant.pin.authority().map(|pinned| pinned.issuer);
            let mut tokens = Tokens::new(issued, &grant.tokens.scope, issuer.as_deref(), now);
            tokens.refresh = tokens.refresh.or(grant.tokens.refresh.take());
            grant.renew(tokens);
        })
    }

    /// With a refresh token that came in an otherwise useless reply.
    pub(crate) fn rotated(&self, token: &Secret) -> Self {
        let refresh = Some(token.clone());
        self.with_grant(|grant| grant.renew(Tokens { refresh, is_set_aside: false, ..grant.tokens.clone() }))
    }

    /// With the refresh token out of Hermes' reach, which would send it to the new issuer. An access token that the
    /// server has refused is ended too, so that no process shows it to that server again.
    pub(crate) fn set_aside(&self, is_refused: bool, now: f64) -> Self {
        self.with_grant(|Grant { tokens, .. }| {
            tokens.is_set_aside = tokens.refresh.is_some();
            if is_refused && !tokens.access.is_expired(now) {
                tokens.access.expires_at = Some(now as i64 * 1000);
            }
        })
    }

    pub(crate) fn with_grant(&self, change: impl FnOnce(&mut Grant)) -> Self {
        let mut record = self.clone();
        record.grant.as_mut().map(change);
        record
    }
}

#[derive(Clone)]
pub(crate) struct Grant {
    pub(super) tokens: Tokens,
    pub(super) pin: Pin,
    pub(crate) refusal: Option<Refusal>,
    pub(crate) backoff: Option<Backoff>,
}

impl Grant {
    pub(crate) fn access(&self) -> &Access {
        &self.tokens.access
    }

    pub(crate) fn scope(&self) -> &Scopes {
        &self.tokens.scope
    }

    pub(crate) fn pin(&self) -> &Pin {
        &self.pin
    }

    /// The server that it is for, unless another program obtained it.
    pub(crate) fn url(&self) -> Option<&str> {
        self.pin.binding().map(|binding| binding.url.as_str())
    }

    /// Names the refresh token, if there is one.
    pub(crate) fn refresh_fingerprint(&self) -> Option<String> {
        self.tokens.refresh.as_ref().map(Secret::fingerprint)
    }

    pub(crate) fn is_set_aside(&self) -> bool {
        self.tokens.is_set_aside
    }

    fn renew(&mut self, tokens: Tokens) {
        (self.tokens, self.refusal, self.backoff) = (tokens, None, None);
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Tokens {
    pub(super) access: Access,
    pub(super) refresh: Option<Secret>,
    /// The MCP server has stopped naming the refresh token's issuer.
    pub(super) is_set_aside: bool,
    pub(super) scope: Scopes,
    pub(super) issued_by: Option<String>,
}

impl Tokens {
    fn new(issued: &Issued, scope_if_unstated: &Scopes, issuer: Option<&str>, now: f64) -> Self {
        let expires_at = issued.expires_in.map(|lifetime| ((now + lifetime as f64) * 1000.0) as i64);
        Self {
            access: Access { token: issued.access_token.clone(), expires_at, lifetime: issued.expires_in },
            refresh: issued.refresh_token.clone(),
            is_set_aside: false,
            scope: if issued.scope.is_empty() { scope_if_unstated } else { &issued.scope }.clone(),
            issued_by: issuer.map(str::to_owned),
        }
    }
}

/// An access token and its term. Two differ even if an issuer renews a token by extending it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Access {
    pub(crate) token: Secret,
    /// Unix time in milliseconds, a form that comes back from a file unchanged.
    pub(super) expires_at: Option<i64>,
    pub(super) lifetime: Option<u64>,
}

impl Access {
    pub(crate) fn expires_at(&self) -> Option<f64> {
        self.expires_at.map(|milliseconds| milliseconds as f64 / 1000.0)
    }

    pub(crate) fn is_expired(&self, now: f64) -> bool {
        self.expires_at().is_some_and(|end| now >= end)
    }

    /// Whether it is time to refresh. The margin shrinks with the lifetime, so that no token is born stale.
    pub(crate) fn is_due(&self, now: f64) -> bool {
        let margin = self.lifetime.map_or(MARGIN_SECONDS, |lifetime| MARGIN_SECONDS.min(lifetime as f64 / 2.0));
        self.is_expired(now + margin)
    }

    pub(crate) fn has_no_lifetime(&self) -> bool {
        self.lifetime == Some(0)
    }
}

/// All that a login leaves behind, but for the tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Login {
    pub(crate) binding: Binding,
    pub(crate) client: Client,
    pub(crate) metadata: Metadata,
}

/// The answer to a refresh token that was not taken.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) refresh_token_sha256: String,
    pub(crate) reason: String,
    /// Whether the token counts as lost, be it only until the back-off is over.
    pub(crate) dead: bool,
    /// The settings that the request was made with, if the refusal may be due to them, to the client's registration
    /// or to a gateway. Absent if it is final.
    pub(crate) settings_sha256: Option<String>,
    /// How many there have been in a row.
    #[serde(default)]
    pub(crate) count: u32,
}

/// A pause that all processes keep after a refresh has failed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backoff {
    pub(crate) failures: u32,
    pub(crate) since: f64,
    pub(crate) until: f64,
    pub(crate) reason: String,
}

/// What calls and earlier attempts have learnt for the next login. It is kept apart, and needs no lock.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoginNotes {
    /// The scopes that the server has asked for beyond the grant.
    #[serde(default)]
    pub(crate) wanted_scope: Scopes,
    /// A stored client with which a login began and did not succeed. The issuer may have forgotten it.
    pub(crate) doubted_client: Option<String>,
}

const MARGIN_SECONDS: f64 = 30.0;
