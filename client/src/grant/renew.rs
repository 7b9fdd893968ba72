//! Gets a caller a token that is worth sending: the stored one, a peer's, or failing those a new one.

use std::sync::atomic::Ordering;
use std::sync::{LazyLock, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::Authorizer;
use super::refresh::Renewal;
use crate::error::{Error, LoginReason, Result, error};
use crate::file;
use crate::oauth::Challenge;
use crate::store::{Access, Glance};
use crate::{Flow, Secret};

/// Waits until no refresh or login of this process is between its request and its save.
///
/// Await it before the runtime ends. A rotating refresh token that is dropped at that point is lost for good.
pub async fn settle() {
    UNSAVED.closed().await;
}

/// Runs work that spends a token in a task of its own, which outlives a caller that gives up.
pub(crate) async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let unsaved = UNSAVED.subscribe();
    let task = tokio::spawn(async move { (work.await, unsaved).0 });
    task.await.map_err(|cause| error!(Store, "a token request was cut short: {cause}"))?
}

/// What one call has been through so far. It is what keeps a call from refreshing in a loop.
#[derive(Clone, Default)]
pub(crate) struct Attempt {
    /// The token of its latest request.
    pub(crate) token: Option<Secret>,
    /// The same, if it came from the store.
    pub(super) sent: Option<Access>,
    pub(super) refused: Option<Access>,
    pub(super) challenge: Option<Challenge>,
    complaint: String,
    /// The token that this very call got from the issuer.
    obtained: Option<Access>,
    was_overtaken: bool,
    /// Presents even a token that is marked dead, and keeps no pause. Only a diagnosis does.
    pub(super) insists: bool,
}

impl Attempt {
    /// Lets the token be tried again in a new session. The call still gets no second refresh.
    pub(crate) fn forget_refusal(&mut self) {
        self.refused = None;
    }

    pub(super) fn refuse(&mut self, access: Access, challenge: Challenge, complaint: String) {
        // A token that ran out while this process was stopped says nothing about the grant.
        if !self.was_overtaken && access.is_expired() && !access.has_no_lifetime() {
            self.was_overtaken = self.obtained.take_if(|obtained| *obtained == access).is_some();
        }
        (self.refused, self.challenge, self.complaint) = (Some(access), Some(challenge), complaint);
    }
}

impl Authorizer {
    /// Nothing means that nobody is logged in.
    pub(super) async fn access(&self, attempt: &mut Attempt) -> Result<Option<Access>> {
        if let Some(answer) = self.at_a_glance(attempt)? {
            return Ok(answer);
        }
        // Boxed, or every call would carry the state of a refresh.
        let renewed = Box::pin(self.renew(attempt)).await;
        // A refresh that failed ahead of time costs nothing yet.
        if let Err(error) = &renewed
            && let Some(access) = self.unexpired_access()
            && attempt.refused.as_ref() != Some(&access)
        {
            tracing::debug!("going on with the current token: {error}");
            return Ok(Some(access));
        }
        renewed
    }

    /// Whether a task of this process is refreshing, or waiting for a peer that is.
    pub(crate) fn is_refreshing(&self) -> bool {
        self.0.turn.try_lock().is_err()
    }

    /// The stored token, if it can be sent as it is.
    pub(crate) fn unexpired_token(&self) -> Option<Secret> {
        self.unexpired_access().filter(|_| self.settings().uses_oauth()).map(|access| access.token)
    }

    fn unexpired_access(&self) -> Option<Access> {
        let Ok(Glance::LoggedIn { access, url }) = self.store().glance() else { return None };
        let is_live = !access.is_expired() || self.is_brand_new(&access);
        (is_live && self.require_url(url.as_deref()).is_ok()).then_some(access)
    }

    /// Refreshes now, unless a peer has already replaced `stale`.
    pub(crate) async fn insist_on_refresh(&self, stale: Access, challenge: Option<Challenge>) -> Result<Secret> {
        let mut attempt = Attempt { refused: Some(stale), challenge, insists: true, ..Attempt::default() };
        self.renew(&mut attempt).await?.map(|access| access.token).ok_or_else(|| self.logged_out())
    }

    async fn renew(&self, attempt: &mut Attempt) -> Result<Option<Access>> {
        let deadline = file::lock_deadline();
        let _turn = timeout_at(deadline, self.0.turn.lock()).await.map_err(|_| file::lock_timeout())?;
        let mut has_paused = false;
        loop {
            // Whoever holds the lock is most likely fetching the very token that we need.
            self.store().await_writer(deadline).await?;
            if let Some(answer) = self.at_a_glance(attempt)? {
                return Ok(answer);
            }
            let fence = self.store().fence(deadline).await?;
            match self.clone().refresh(fence, attempt).await? {
                Renewal::LoggedOut => return Ok(None),
                Renewal::Adopted(access) => return Ok(Some(access)),
                Renewal::Obtained(access) => {
                    self.remember(&access);
                    attempt.obtained = Some(access.clone());
                    return Ok(Some(access));
                }
                Renewal::Pause { left, error } if has_paused || left > LONGEST_WAIT => return Err(error),
                Renewal::Pause { left, .. } => {
                    has_paused = true;
                    sleep(left).await;
                }
                Renewal::Again if Instant::now() < deadline => {}
                Renewal::Again => return Err(file::lock_timeout()),
            }
        }
    }

    /// The answer, if it can be given without the lock.
    fn at_a_glance(&self, attempt: &Attempt) -> Result<Option<Option<Access>>> {
        let can_log_itself_in = self.settings().oauth.flow == Flow::ClientCredentials;
        Ok(match self.store().glance()? {
            Glance::LoggedOut if !can_log_itself_in => Some(None),
            Glance::LoggedOut | Glance::Unsettled => None,
            Glance::LoggedIn { url, .. } if can_log_itself_in && self.require_url(url.as_deref()).is_err() => None,
            Glance::LoggedIn { access, url } => {
                self.require_url(url.as_deref())?;
                let is_pinned = url.is_some() || self.0.tried_pinning.load(Ordering::Relaxed);
                (self.serves(&access, attempt)? && is_pinned).then_some(Some(access))
            }
        })
    }

    /// Whether the token is worth sending. If not, and this call has had its one refresh, the call ends.
    pub(super) fn serves(&self, access: &Access, attempt: &Attempt) -> Result<bool> {
        let is_refused = attempt.refused.as_ref() == Some(access);
        match &attempt.obtained {
            Some(_) if is_refused => Err(self.fresh_token_refused(&attempt.complaint)),
            Some(_) => Ok(true),
            None => Ok(!is_refused && (!access.is_due() || self.is_brand_new(access))),
        }
    }

    pub(crate) fn require_url(&self, granted_for: Option<&str>) -> Result<()> {
        match granted_for {
            Some(url) if url != self.settings().url.as_str() => {
                Err(self
                    .login_needed(LoginReason::UrlChanged, "its URL has changed, and its tokens are for the old one"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn remember(&self, access: &Access) {
        *self.0.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((access.clone(), Instant::now()));
    }

    /// A token issued with no lifetime at all serves its process briefly, or each request would begin with a refresh.
    fn is_brand_new(&self, access: &Access) -> bool {
        let latest = self.0.latest.lock().unwrap_or_else(PoisonError::into_inner);
        access.has_no_lifetime()
            && latest.as_ref().is_some_and(|(own, since)| own == access && since.elapsed() < BRIEFLY)
    }

    fn fresh_token_refused(&self, complaint: &str) -> Error {
        let why = format!(
            "it answered even a new token with {complaint} (if a login does not help, \
             see `oauth.refresh_scope`, `oauth.resource`, and `audience` in `oauth.authorize_params`)"
        );
        self.login_needed(LoginReason::TokenRefused, why)
    }
}

/// Every task between spending a token and saving its successor holds a receiver.
static UNSAVED: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));

/// A caller sits out a pause up to this long, and fails at once on a longer one.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const BRIEFLY: Duration = Duration::from_secs(1);
