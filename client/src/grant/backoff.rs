//! When a refresh token may be presented again after a failure. All processes keep to it.

use std::time::Duration;

use crate::error::{Error, LoginReason, error};
use crate::secret::fingerprint;
use crate::store::{Backoff, Grant, Refusal};
use crate::{OAuthSettings, Secret};

use super::Account;

/// How long the grant's refresh token is still barred, and the error for a caller that does not wait.
pub(super) fn bar(account: &Account, grant: &Grant) -> Option<(Duration, Error)> {
    let left = grant.backoff.as_ref().and_then(|backoff| Some((backoff.left(account.now())?, &backoff.reason)));
    match &grant.refusal {
        Some(refusal) if refusal.is_final() => Some((Duration::MAX, refused(account, refusal))),
        Some(refusal) if refusal.settings_sha256 != Some(settings_fingerprint(&account.settings.oauth)) => None,
        Some(refusal) => Some((left?.0, refused(account, refusal))),
        None => left.map(|(left, reason)| {
            (left, error!(Unavailable, "{reason}; the next try is in {:.1} s", left.as_secs_f64()))
        }),
    }
}

pub(super) fn refused(account: &Account, refusal: &Refusal) -> Error {
    let reason = &refusal.reason;
    let why = match refusal.dead {
        true => format!("{reason} (if the issuer may have erred, `{}` asks it again)", (account.command)("doctor")),
        false => reason.clone(),
    };
    account.login_needed(LoginReason::RefreshDead, why)
}

impl Backoff {
    /// After a failure that says nothing about the token.
    pub(super) fn after(last: Option<&Self>, reason: String, retry_after: Option<u64>, now: f64) -> Self {
        let failures = last.map_or(0, |last| last.failures).saturating_add(1);
        let own = doubled(FIRST_PAUSE_SECONDS, failures - 1).min(LONGEST_PAUSE_SECONDS);
        let asked = retry_after.unwrap_or(0).min(LONGEST_RETRY_AFTER);
        Self { failures, since: now, until: now + own.max(asked as f64), reason }
    }

    /// One refusal may be a slip. Further ones bar the token for longer and longer, but never for good.
    pub(super) fn after_refusal(last: Option<&Self>, refusal: &Refusal, now: f64) -> Self {
        let usual = Self::after(last, refusal.reason.clone(), None, now);
        match refusal.count {
            0 => usual,
            1 => Self { until: now + AFTER_ONE_REFUSAL_SECONDS, ..usual },
            count => Self { until: now + doubled(FIRST_BAR_SECONDS, count - 2).min(LONGEST_BAR_SECONDS), ..usual },
        }
    }

    fn left(&self, now: f64) -> Option<Duration> {
        // A clock that was set back must not stretch the pause.
        Duration::try_from_secs_f64(self.until - now).ok().filter(|_| now >= self.since)
    }
}

impl Refusal {
    /// `invalid_grant` is final. Only an answer with an OAuth error `code` counts: any other may be a gateway's.
    pub(super) fn after(grant: &Grant, code: Option<&str>, reason: String, settings: &OAuthSettings) -> Self {
        let is_final = code == Some("invalid_grant") || grant.refusal.as_ref().is_some_and(Self::is_final);
        let settings_sha256 = (!is_final).then(|| settings_fingerprint(settings));
        let earlier = grant.refusal.as_ref();
        let so_far = earlier.filter(|it| it.settings_sha256 == settings_sha256).map_or(0, |it| it.count);
        let count = if code.is_some() { so_far.saturating_add(1) } else { 0 };
        let reason = match earlier {
            // The first refusal may be what burnt the token.
            Some(earlier) if is_final && !earlier.is_final() => format!("{}; then {reason}", earlier.reason),
            _ => reason,
        };
        let refresh_token_sha256 = grant.refresh_fingerprint().unwrap_or_default();
        Self { refresh_token_sha256, reason, dead: is_final || count > 1, settings_sha256, count }
    }

    pub(super) fn is_final(&self) -> bool {
        self.settings_sha256.is_none()
    }
}

/// Covers every setting that shapes a refresh request.
fn settings_fingerprint(oauth: &OAuthSettings) -> String {
    let secrets = [&oauth.client_secret, &oauth.private_key].map(|secret| secret.as_ref().map(Secret::fingerprint));
    let client = (&oauth.client_id, secrets, oauth.token_endpoint_auth_method, &oauth.signing_algorithm);
    let assertion = (&oauth.key_id, &oauth.assertion_audience);
    let request = (oauth.basic_with_client_id, &oauth.resource, oauth.send_resource, oauth.refresh_scope, &oauth.scope);
    fingerprint(format!("{client:?}{assertion:?}{request:?}{}", oauth.user_agent).as_bytes())
}

fn doubled(seconds: f64, times: u32) -> f64 {
    seconds * 2f64.powf(times.into())
}

const FIRST_PAUSE_SECONDS: f64 = 0.1;
const LONGEST_PAUSE_SECONDS: f64 = 2.0;
const LONGEST_RETRY_AFTER: u64 = 60;
const AFTER_ONE_REFUSAL_SECONDS: f64 = 1.0;
const FIRST_BAR_SECONDS: f64 = 30.0;
const LONGEST_BAR_SECONDS: f64 = 3600.0;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_to_a_limit_and_heeds_retry_after_to_a_limit() {
        let after = |last: &Backoff| Some(Backoff::after(Some(last), String::new(), None, 0.0));
        let first = |retry_after| Backoff::after(None, String::new(), retry_after, 0.0);
        let pauses: Vec<_> = std::iter::successors(Some(first(None)), after).take(7).map(|it| it.until).collect();
        assert_eq!(pauses, [0.1, 0.2, 0.4, 0.8, 1.6, 2.0, 2.0]);
        assert_eq!([first(Some(37)).until, first(Some(86_400)).until], [37.0, 60.0]);
    }

    #[test]
    fn refusals_bar_a_token_for_an_hour_at_most() {
        let pause = |count| {
            let (refresh_token_sha256, reason) = Default::default();
            let refusal = Refusal { refresh_token_sha256, reason, dead: false, settings_sha256: None, count };
            Backoff::after_refusal(None, &refusal, 0.0).until
        };
        assert_eq!([0, 1, 2, 3, 9, u32::MAX].map(pause), [0.1, 1.0, 30.0, 60.0, 3600.0, 3600.0]);
    }

    #[test]
    fn a_pause_ends_on_time_or_when_the_clock_is_set_back() {
        let backoff = Backoff::after(None, String::new(), Some(10), 100.0);
        assert_eq!([104.0, 111.0, 99.0].map(|now| backoff.left(now)), [Some(Duration::from_secs(6)), None, None]);
    }
}
