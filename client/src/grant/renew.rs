//! Gets a caller a token that is worth sending: the stored one, a peer's, or failing those a new one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::refresh::{Refresh, Renewal};
use super::{Account, Attempt, job, locate, login};
use crate::Flow;
use crate::error::{Error, LoginReason, Result};
use crate::file::{lock_deadline, lock_timeout};
use crate::store::{Access, Lease, Look};

pub(super) struct Renewer {
    pub(super) account: Account,
    /// Lets one task at a time wait for the store's lock, since each such wait takes a thread or a connection.
    turn: Mutex<()>,
    /// Whether this process has tried to pin a grant that another program left unpinned.
    tried_pinning: AtomicBool,
}

/// What a look at the store calls for.
enum Next {
    /// Nothing means that nobody is logged in.
    Answer(Option<Access>),
    Settle,
    Pin,
    Renew,
}

impl Renewer {
    pub(super) fn new(account: Account) -> Self {
        Self { account, turn: Mutex::default(), tried_pinning: AtomicBool::default() }
    }

    /// Nothing means that nobody is logged in.
    pub(super) async fn access(&self, attempt: &mut Attempt) -> Result<Option<Access>> {
        if let Next::Answer(answer) = self.next(attempt).await? {
            return Ok(answer);
        }
        // Boxed, or every call would carry the state of a refresh.
        let renewed = Box::pin(self.renew(attempt)).await;
        // A refresh that failed ahead of time costs nothing yet.
        if let Err(error) = &renewed
            && let Some(access) = self.unexpired_access().await
            && attempt.refused.as_ref() != Some(&access)
        {
            tracing::debug!("going on with the current token: {}", self.account.http.redactor().error(error.clone()));
            return Ok(Some(access));
        }
        renewed
    }

    pub(super) async fn unexpired_access(&self) -> Option<Access> {
        let account = &self.account;
        let Ok(Look::LoggedIn { access, url }) = account.store.look().await else { return None };
        let is_live = !access.is_expired(account.now()) || account.is_brand_new(&access);
        (is_live && account.require_url(url.as_deref()).is_ok()).then_some(access)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.turn.try_lock().is_err()
    }

    pub(super) async fn renew(&self, attempt: &mut Attempt) -> Result<Option<Access>> {
        let (account, deadline) = (&self.account, lock_deadline());
        let _turn = timeout_at(deadline, self.turn.lock()).await.map_err(|_| lock_timeout())?;
        let mut has_paused = false;
        loop {
            // Whoever holds the lock is most likely fetching the very token that we need.
            account.store.await_release(deadline).await?;
            let renewal = match self.next(attempt).await? {
                Next::Answer(answer) => return Ok(answer),
                Next::Settle => Lease::take(&*account.store, deadline).await.map(|_| Renewal::Again)?,
                Next::Pin => {
                    self.tried_pinning.store(true, Ordering::Relaxed);
                    locate::pin(account).await;
                    continue;
                }
                Next::Renew if self.is_machine() => login::renew_as_client(account, attempt.refused.as_ref()).await?,
                Next::Renew => job::refresh(account, Refresh::new(attempt, deadline)).await?,
            };
            match renewal {
                Renewal::Adopted(access) => return Ok(Some(access)),
                Renewal::Obtained(access) => {
                    account.remember(&access);
                    attempt.obtained = Some(access.clone());
                    return Ok(Some(access));
                }
                Renewal::Pause { left, error } if has_paused || left > LONGEST_WAIT => return Err(error),
                Renewal::Pause { left, .. } => {
                    has_paused = true;
                    sleep(left).await;
                }
                Renewal::Again if Instant::now() < deadline => {}
                Renewal::Again => return Err(lock_timeout()),
            }
        }
    }

    /// It fails if the server has refused the token of this call's one refresh.
    async fn next(&self, attempt: &Attempt) -> Result<Next> {
        let account = &self.account;
        let (access, url) = match account.store.look().await? {
            Look::Unsettled => return Ok(Next::Settle),
            Look::LoggedOut if self.is_machine() => return Ok(Next::Renew),
            Look::LoggedOut => return Ok(Next::Answer(None)),
            Look::LoggedIn { access, url } => (access, url),
        };
        match account.require_url(url.as_deref()) {
            Err(_) if self.is_machine() => return Ok(Next::Renew),
            outcome => outcome?,
        }
        let is_refused = attempt.refused.as_ref() == Some(&access);
        let serves = match &attempt.obtained {
            Some(_) if is_refused => return Err(self.new_token_refused(&attempt.complaint)),
            Some(_) => true,
            None => !is_refused && (!access.is_due(account.now()) || account.is_brand_new(&access)),
        };
        Ok(match serves {
            true if url.is_none() && !self.tried_pinning.load(Ordering::Relaxed) => Next::Pin,
            true => Next::Answer(Some(access)),
            false => Next::Renew,
        })
    }

    fn is_machine(&self) -> bool {
        self.account.settings.oauth.flow == Flow::ClientCredentials
    }

    fn new_token_refused(&self, complaint: &str) -> Error {
        let why = format!(
            "it answered even a new token with {complaint} (if a login does not help, \
             see `oauth.refresh_scope`, `oauth.resource`, and `audience` in `oauth.authorize_params`)"
        );
        self.account.login_needed(LoginReason::TokenRefused, why)
    }
}

/// A caller sits out a pause up to this long, and fails at once on a longer one.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
