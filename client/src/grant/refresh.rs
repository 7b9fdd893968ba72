//! The one place where a refresh token is presented.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::locate::Whereabouts;
use super::{Attempt, Authorizer, to_the_end};
use crate::clock::now;
use crate::error::{Error, LoginReason, Result};
use crate::oauth::{Client, Metadata, TokenReply};
use crate::secret::fingerprint;
use crate::store::{Access, Backoff, Binding, Fence, Grant, Login, Pin, Refusal, Reservation};
use crate::{Flow, Secret, SendResource};

/// What came of holding the fence.
pub(super) enum Renewal {
    LoggedOut,
    /// The store already had a token that serves.
    Adopted(Access),
    Obtained(Access),
    /// The issuer failed a moment ago.
    Pause {
        left: Duration,
        error: Error,
    },
    /// The lock file or the grant was replaced by someone who ignores the lock.
    Again,
}

impl Authorizer {
    pub(super) async fn refresh(self, fence: Fence, attempt: &Attempt) -> Result<Renewal> {
        let is_machine = self.settings().oauth.flow == Flow::ClientCredentials;
        let bound = |grant: &Grant| self.require_url(grant.sibling.binding.as_ref().map(|it| it.url.as_str()));
        let mut grant = match fence.grant()? {
            Some(grant) if bound(&grant).is_ok() => grant,
            _ if is_machine => return self.grant_to_client(&fence).await.map(Renewal::Obtained),
            Some(grant) => return bound(&grant).map(|()| Renewal::LoggedOut),
            None => return Ok(Renewal::LoggedOut),
        };
        if self.serves(&grant.access(), attempt)? {
            self.pin_once(&fence, &mut grant).await;
            return Ok(Renewal::Adopted(grant.access()));
        }
        if is_machine {
            return self.grant_to_client(&fence).await.map(Renewal::Obtained);
        }
        if grant.refresh_fingerprint().is_none() {
            return Err(self.login_needed(LoginReason::Expired, "its token has ended, and came with no refresh token"));
        }
        if !attempt.insists {
            if let Some(refusal) = grant.sibling.refusal.as_ref().filter(|refusal| self.is_final(refusal)) {
                return Err(self.login_needed(LoginReason::RefreshDead, &refusal.reason));
            }
            if let Some((left, error)) = grant.sibling.backoff.as_ref().and_then(Backoff::remainder) {
                return Ok(Renewal::Pause { left, error });
            }
        }

        let (binding, metadata) = match self.locate(&grant, attempt.challenge.as_ref()).await? {
            Whereabouts::Found(found) => *found,
            Whereabouts::Moved(how) => {
                if fence.still_guards(&grant) {
                    warn_if_failed(fence.set_aside(&grant, attempt.refused == Some(grant.access())));
                }
                return Err(self.login_needed(LoginReason::IssuerChanged, how));
            }
        };
        let Some(client) = self.client_of(&grant, &metadata) else {
            return Err(self.login_needed(LoginReason::ClientMissing, "the file with its client id is missing"));
        };
        if !fence.still_guards(&grant) {
            return Ok(Renewal::Again);
        }
        pin(&fence, &mut grant, &binding, &metadata)?;
        let room = fence.reserve(&grant)?;
        let login = Login { binding, client, metadata };
        to_the_end(async move { self.present(fence, grant, login, room).await }).await
    }

    /// Whether a refusal bars its token for good, under the settings as they are now.
    pub(crate) fn is_final(&self, refusal: &Refusal) -> bool {
        refusal.dead && refusal.settings_sha256.as_ref().is_none_or(|then| *then == self.settings_fingerprint())
    }

    /// The grant's own client. The configuration has the last word on a pre-registered one's secret.
    pub(crate) fn client_of(&self, grant: &Grant, metadata: &Metadata) -> Option<Client> {
        let owner = grant.sibling.owner.as_ref().map(|owner| &owner.client_id);
        let id = grant.client.as_ref().map(|client| &client.client_id).or(owner);
        let configured = Client::configured(&self.settings().oauth, metadata);
        configured.filter(|client| id.is_none_or(|id| *id == client.client_id)).or_else(|| grant.client.clone())
    }

    async fn present(&self, fence: Fence, grant: Grant, login: Login, room: Reservation) -> Result<Renewal> {
        let Login { binding, client, metadata } = &login;
        let Some(token) = grant.refresh_token_for(&binding.authority) else {
            return Err(self.login_needed(LoginReason::IssuerChanged, "its refresh token is another issuer's"));
        };
        let oauth = &self.settings().oauth;
        let scope = binding.requested_scope.parameter().or(oauth.scope.clone()).filter(|_| oauth.refresh_scope);
        let fields = [
            ("grant_type", Some("refresh_token")),
            ("refresh_token", Some(self.http().redactor().reveal(token))),
            ("resource", self.resource_of(binding).filter(|_| oauth.send_resource == SendResource::Always)),
            ("scope", scope.as_deref()),
        ];
        let caller = self.caller(metadata, client);
        let mut step = "the refresh";
        let reply = loop {
            if !fence.still_guards(&grant) {
                return Ok(Renewal::Again);
            }
            match caller.request_token(step, &fields).await {
                // If the token was spent, its successor is lost anyway, and a grace window may still be open.
                TokenReply::Unknown(error) if step != RETRY => tracing::debug!("{error}; trying once more"),
                reply => break reply,
            }
            step = RETRY;
        };
        if fence.is_superseded(&grant) {
            return Ok(Renewal::Again);
        }

        let (error, retry_after) = match reply {
            TokenReply::Issued(issued) => {
                let save = |room| fence.save_refresh(&grant, &binding.authority, &issued, room);
                return persist(room, save).await.map(Renewal::Obtained);
            }
            TokenReply::Unusable { error, refresh_token: Some(token) } => {
                return persist(room, |room| fence.save_refresh_token(&grant, &token, room)).await.and(Err(error));
            }
            TokenReply::Refused { code, error } => {
                // On a full disk, the mark takes the place that was kept for the tokens.
                drop(room);
                return Err(self.record_refusal(&fence, grant, code.as_deref(), &error));
            }
            TokenReply::Transient { error, retry_after } => (error, retry_after),
            TokenReply::Unknown(error) | TokenReply::Unusable { error, refresh_token: None } => (error, None),
        };
        drop(room);
        let mut sibling = grant.sibling;
        sibling.backoff = Some(Backoff::after(sibling.backoff.as_ref(), &error, retry_after));
        warn_if_failed(fence.save_sibling(&sibling));
        Err(error)
    }

    /// `invalid_grant` is final at once. Any other refusal may be a slip of the issuer's, so it takes two.
    fn record_refusal(&self, fence: &Fence, grant: Grant, code: Option<&str>, error: &Error) -> Error {
        let settings_sha256 = (code != Some("invalid_grant")).then(|| self.settings_fingerprint());
        let refresh_token_sha256 = grant.refresh_fingerprint().unwrap_or_default();
        let mut sibling = grant.sibling;
        let earlier = sibling.refusal.take();
        let dead =
            settings_sha256.is_none() || earlier.as_ref().is_some_and(|it| it.settings_sha256 == settings_sha256);
        let reason = match &earlier {
            // The first refusal may be what burnt the token.
            Some(earlier) if !earlier.reason.contains(&error.to_string()) && !earlier.dead => {
                format!("{}; then {error}", earlier.reason)
            }
            _ => error.to_string(),
        };
        if dead && earlier.is_none_or(|earlier| !earlier.dead) {
            sibling.losses.retain(|when| now() - (*when as f64) < LOSSES_COUNT_FOR_SECONDS);
            sibling.losses.push(now() as u64);
        }
        sibling.refusal = Some(Refusal { refresh_token_sha256, reason: reason.clone(), dead, settings_sha256 });
        sibling.backoff = None;
        warn_if_failed(fence.save_sibling(&sibling));
        self.login_needed(LoginReason::RefreshDead, reason)
    }

    /// Pins a grant that another program left, before a move of the issuer can mislead a later refresh.
    async fn pin_once(&self, fence: &Fence, grant: &mut Grant) {
        if grant.sibling.binding.is_none()
            && !self.0.tried_pinning.swap(true, Ordering::Relaxed)
            && let Ok(Whereabouts::Found(found)) = self.locate(grant, None).await
        {
            warn_if_failed(pin(fence, grant, &found.0, &found.1));
        }
    }

    /// Covers every setting that shapes a refresh request.
    fn settings_fingerprint(&self) -> String {
        let oauth = &self.settings().oauth;
        let secrets = [&oauth.client_secret, &oauth.private_key].map(|secret| secret.as_ref().map(Secret::fingerprint));
        let client = (&oauth.client_id, secrets, oauth.token_endpoint_auth_method, &oauth.signing_algorithm);
        let request =
            (oauth.basic_with_client_id, &oauth.resource, oauth.send_resource, oauth.refresh_scope, &oauth.scope);
        fingerprint(format!("{client:?}{request:?}{}", oauth.user_agent).as_bytes())
    }
}

/// Records the issuer and its current endpoints, which Hermes uses without looking.
fn pin(fence: &Fence, grant: &mut Grant, binding: &Binding, metadata: &Metadata) -> Result<()> {
    if grant.sibling.binding.is_none() && grant.pin.admits(&binding.authority) {
        grant.sibling.binding = Some(binding.clone());
        fence.save_sibling(&grant.sibling)?;
        grant.pin = Pin::Exact(binding.authority.clone());
    }
    if grant.metadata.as_ref() != Some(metadata) {
        fence.save_metadata(metadata)?;
    }
    Ok(())
}

/// The old token is spent and the new one is only in memory, so a store that fails now gets time to recover. The
/// lock stays held meanwhile, and keeps peers from presenting the spent token.
async fn persist(room: Reservation, save: impl Fn(Option<Reservation>) -> Result<Access>) -> Result<Access> {
    let deadline = Instant::now() + SAVE_PATIENCE;
    let mut saved = save(Some(room));
    if let Err(error) = &saved {
        tracing::warn!("{error}; the login is lost unless that is put right in {} s", SAVE_PATIENCE.as_secs());
    }
    while saved.is_err() && Instant::now() < deadline {
        sleep(SAVE_PAUSE).await;
        saved = save(None);
    }
    saved
}

fn warn_if_failed(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("{error}");
    }
}

const RETRY: &str = "the refresh, repeated after a lost answer,";
const SAVE_PATIENCE: Duration = Duration::from_secs(30);
const SAVE_PAUSE: Duration = Duration::from_millis(100);
const LOSSES_COUNT_FOR_SECONDS: f64 = 30.0 * 86_400.0;
