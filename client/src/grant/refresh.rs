//! The one place where a refresh token is presented.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::locate::{Issuer, Located, locate};
use super::save::{PATIENCE, Unsaved, persist, to_the_end};
use super::{Account, Attempt, backoff};
use crate::SendResource;
use crate::error::{Error, ErrorKind, LoginReason, Result};
use crate::oauth::{Challenge, Client, TOKEN_PATIENCE, TokenReply};
use crate::store::{Access, Backoff, Grant, Lease, Record, Refusal};

/// A caller's wish for another token than the stored one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Refresh {
    refused: Option<Access>,
    challenge: Option<Challenge>,
    insists: bool,
    /// How long to wait for the lock.
    patience: Duration,
}

/// What came of taking the lease.
#[derive(Serialize, Deserialize)]
pub(super) enum Renewal {
    /// The store already had a token that serves.
    Adopted(Access),
    Obtained(Access),
    /// The token is not to be presented for this long.
    Pause {
        left: Duration,
        error: Error,
    },
    /// A peer has the lock, or has replaced the grant, so the caller has to look again.
    Again,
}

impl Renewal {
    /// The stored token, if a peer has renewed it while the caller waited for the lock.
    pub(super) fn adopting(grant: &Grant, refused: Option<&Access>, now: f64) -> Option<Self> {
        let access = grant.access();
        (refused != Some(access) && !access.is_due(now)).then(|| Self::Adopted(access.clone()))
    }
}

impl Refresh {
    pub(super) fn new(attempt: &Attempt, deadline: Instant) -> Self {
        let patience = deadline.saturating_duration_since(Instant::now());
        Self {
            refused: attempt.refused.clone(),
            challenge: attempt.challenge.clone(),
            insists: attempt.insists,
            patience,
        }
    }

    /// It may be cancelled: nothing is spent before the part that runs to its end.
    pub(super) async fn run(self, account: &Account) -> Result<Renewal> {
        // A peer was quicker. Its result is better awaited by the callers, who all wake at once, than by their helpers.
        if account.store.await_release(Instant::now()).await.is_err() {
            return Ok(Renewal::Again);
        }
        let mut lease = Lease::take(&*account.store, Instant::now() + self.patience).await?;
        let Some(grant) = lease.record().grant()?.cloned() else { return Ok(Renewal::Again) };
        account.require_url(grant.url())?;
        if let Some(adopted) = Renewal::adopting(&grant, self.refused.as_ref(), account.now()) {
            return Ok(adopted);
        }
        if grant.refresh_fingerprint().is_none() {
            let why = "its token has expired, and came with no refresh token";
            return Err(account.login_needed(LoginReason::Expired, why));
        }
        if let Some((left, error)) = backoff::bar(account, &grant).filter(|_| !self.insists) {
            return Ok(Renewal::Pause { left, error });
        }

        let Issuer { binding, metadata } =
            match locate(account, lease.record(), grant.pin(), self.challenge.as_ref()).await? {
                Located::Found(issuer) => *issuer,
                Located::Moved(how) => {
                    // Of a grant that we have not pinned, we cannot be sure that its issuer is gone.
                    if grant.pin().binding().is_some() && lease.is_current().await? {
                        let is_refused = self.refused.as_ref() == Some(grant.access());
                        let record = lease.record().set_aside(is_refused, account.now());
                        commit_or_warn(&mut lease, &record).await;
                    }
                    return Err(account.login_needed(LoginReason::IssuerChanged, how));
                }
            };
        let alias = binding.as_ref().map(|binding| binding.authority.listed_as.as_str());
        let Some(client) = account.client_of(lease.record(), alias, &metadata) else {
            return Err(account.login_needed(LoginReason::ClientMissing, "the file with its client id is missing"));
        };
        // Hermes uses the stored endpoints without looking, so it gains from this too.
        let record = lease.record().confirmed(binding.as_ref(), &metadata).ok_or_else(|| foreign_token(account))?;
        if !(lease.is_current().await? && lease.commit(&record).await?) {
            return Ok(Renewal::Again);
        }
        lease.reserve().await?;
        to_the_end(Exchange { account: account.clone(), lease, grant, client }.run()).await
    }
}

/// From presenting the token to recording what came of it.
struct Exchange {
    account: Account,
    lease: Lease,
    grant: Grant,
    client: Client,
}

impl Exchange {
    async fn run(self) -> Result<Renewal> {
        let began = Instant::now();
        let mut reply = self.present("the refresh").await?;
        // If the token was spent, its successor is lost anyway, and a grace window may still be open. But an issuer
        // that was too slow may still be at work on the first request.
        if let Some(TokenReply::Unknown(error)) = reply.as_ref().filter(|_| began.elapsed() < TOKEN_PATIENCE) {
            tracing::debug!("{error}; trying once more");
            reply = self.present("the refresh, repeated after a lost answer,").await?;
        }
        let (record, now) = (self.lease.record(), self.account.now());
        match reply {
            None => Ok(Renewal::Again),
            Some(TokenReply::Issued(issued)) => {
                let successor = record.refreshed(&issued, now);
                self.rotate(successor).await
            }
            Some(TokenReply::Unusable { error, refresh_token: Some(token) }) => {
                let successor = record.rotated(&token);
                self.rotate(successor).await.and(Err(error))
            }
            Some(TokenReply::Refused { code, error }) => self.record_refusal(code.as_deref(), &error).await,
            Some(TokenReply::Transient { error, retry_after, .. }) => self.back_off(error, retry_after).await,
            Some(TokenReply::Unknown(error) | TokenReply::Unusable { error, .. }) => self.back_off(error, None).await,
        }
    }

    /// Nothing is sent, or returned, if the lease has been overtaken.
    async fn present(&self, step: &str) -> Result<Option<TokenReply>> {
        if !self.lease.is_current().await? {
            return Ok(None);
        }
        let (account, oauth) = (&self.account, &self.account.settings.oauth);
        let token = self.lease.refresh_token().ok_or_else(|| foreign_token(account))?;
        let binding = self.lease.record().grant()?.and_then(|grant| grant.pin().binding());
        let scope = binding.and_then(|binding| binding.requested_scope.parameter()).or(oauth.scope.clone());
        let resource = account.resource(binding).filter(|_| oauth.send_resource == SendResource::Always);
        let fields = [("resource", resource.as_deref()), ("scope", scope.as_deref().filter(|_| oauth.refresh_scope))];
        Ok(Some(account.caller(&self.client).refresh(token, step, &fields).await))
    }

    async fn rotate(self, successor: Record) -> Result<Renewal> {
        persist(Rotation { lease: self.lease, spent: self.grant.refresh_fingerprint(), successor }, PATIENCE).await
    }

    async fn back_off(mut self, error: Error, retry_after: Option<u64>) -> Result<Renewal> {
        let retry_after = retry_after.filter(|_| error.kind() == ErrorKind::Unavailable);
        let error = match error.kind() {
            ErrorKind::Refused => Error::new(ErrorKind::Unavailable, error.to_string()),
            _ => error,
        };
        let backoff = Backoff::after(self.grant.backoff.as_ref(), error.to_string(), retry_after, self.account.now());
        let record = self.lease.record().with_grant(|grant| {
            grant.refusal.take_if(|refusal| !refusal.is_final());
            grant.backoff = Some(backoff);
        });
        if commit_or_warn(&mut self.lease, &record).await { Err(error) } else { Ok(Renewal::Again) }
    }

    async fn record_refusal(mut self, code: Option<&str>, error: &Error) -> Result<Renewal> {
        let now = self.account.now();
        let refusal = Refusal::after(&self.grant, code, error.to_string(), &self.account.settings.oauth);
        let error = backoff::refused(&self.account, &refusal);
        let is_loss = refusal.dead && self.grant.refusal.as_ref().is_none_or(|earlier| !earlier.dead);
        let backoff = (!refusal.is_final()).then(|| Backoff::after_refusal(self.grant.backoff.as_ref(), &refusal, now));
        let mut record =
            self.lease.record().with_grant(|grant| (grant.refusal, grant.backoff) = (Some(refusal), backoff));
        if is_loss {
            record.losses.retain(|when| now - (*when as f64) < LOSSES_COUNT_FOR_SECONDS);
            record.losses.push(now as u64);
        }
        if commit_or_warn(&mut self.lease, &record).await { Err(error) } else { Ok(Renewal::Again) }
    }
}

/// A refresh's result on its way to the store. The lease keeps peers from presenting the spent token meanwhile.
struct Rotation {
    lease: Lease,
    spent: Option<String>,
    successor: Record,
}

impl Unsaved for Rotation {
    type Saved = Renewal;

    /// People reset a login by deleting its token file, and some programs write without the lock. A refresh undoes
    /// neither.
    async fn save(&mut self) -> Result<Renewal> {
        while !self.lease.commit(&self.successor).await? {
            let is_superseded = |grant: &Grant| grant.refresh_fingerprint().is_some_and(|it| Some(it) != self.spent);
            if self.lease.record().grant().is_ok_and(|grant| grant.is_none_or(is_superseded)) {
                break;
            }
        }
        // An earlier try may have got further than it seemed to.
        let access = |record: &Record| Some(record.grant().ok()??.access().clone());
        let saved = access(self.lease.record()).filter(|stored| Some(stored) == access(&self.successor).as_ref());
        Ok(saved.map_or(Renewal::Again, Renewal::Obtained))
    }

    /// The spent token must not be presented again, and removing it takes no space.
    async fn abandon(mut self) {
        if self.successor.grant().ok().flatten().and_then(Grant::refresh_fingerprint) != self.spent {
            commit_or_warn(&mut self.lease, &self.successor.logged_out()).await;
        }
    }
}

/// For a change that is not worth failing over. It is false only if the tokens have been replaced.
async fn commit_or_warn(lease: &mut Lease, record: &Record) -> bool {
    lease.commit(record).await.inspect_err(|error| tracing::warn!("{error}")).unwrap_or(true)
}

fn foreign_token(account: &Account) -> Error {
    account.login_needed(LoginReason::IssuerChanged, "its refresh token is another issuer's")
}

const LOSSES_COUNT_FOR_SECONDS: f64 = 30.0 * 86_400.0;
