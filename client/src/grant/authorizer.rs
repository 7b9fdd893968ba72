//! Authorizes one request at a time, and acts on the server's challenge.

use std::sync::Arc;

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::Response;
use url::Url;

use super::Account;
use super::renew::Renewer;
use crate::error::{Error, LoginReason, Result, error};
use crate::net::{Http, Reply};
use crate::oauth::Challenge;
use crate::store::Access;
use crate::text::origin;
use crate::{Auth, Secret, Settings};

/// All that the transport sees of a grant. Clones share their state.
#[derive(Clone)]
pub(crate) struct Authorizer(Arc<Renewer>);

impl Authorizer {
    pub(crate) fn new(account: Account) -> Self {
        Self(Arc::new(Renewer::new(account)))
    }

    pub(crate) fn account(&self) -> &Account {
        &self.0.account
    }

    pub(crate) fn name(&self) -> &str {
        &self.account().name
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.account().settings
    }

    pub(crate) fn http(&self) -> &Http {
        &self.account().http
    }

    /// The headers that authorize this one request. There are none if no token is to be sent.
    pub(crate) async fn authorize(
        &self,
        credential: &Credential,
        attempt: &mut Attempt,
        method: &Method,
        url: &Url,
    ) -> Result<HeaderMap> {
        self.account().require_enabled()?;
        if url.origin() != self.settings().url.origin() {
            return Err(error!(Untrusted, "a {method} to {} gets no token of {}", origin(url), self.name()));
        }
        let is_renewable = matches!(credential, Credential::Stored) && self.settings().uses_oauth();
        attempt.sent = if is_renewable { self.0.access(attempt).await? } else { None };
        attempt.token = match credential {
            Credential::Fixed(token) => token.clone(),
            Credential::Stored => attempt.sent.as_ref().map(|access| access.token.clone()),
        };
        let Some(token) = &attempt.token else {
            let is_required = is_renewable && self.settings().auth == Auth::OAuth;
            return if is_required { Err(self.account().logged_out()) } else { Ok(HeaderMap::new()) };
        };
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.http().redactor().reveal(token)))
            .map_err(|_| error!(Protocol, "the access token does not fit in a header"))?;
        value.set_sensitive(true);
        Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
    }

    /// Acts on a reply that [challenges](Attempt::is_challenged_by) the request. Unless this fails, the next request
    /// of the attempt gets another token.
    pub(crate) async fn take_challenge(
        &self,
        credential: &Credential,
        attempt: &mut Attempt,
        reply: &Reply,
    ) -> Result<()> {
        let challenge = Challenge::of(&reply.headers);
        let complaint = challenge.complaint(reply);
        match attempt.sent.clone() {
            Some(sent) if challenge.wants_more_scope() => self.ask_for_scope(&challenge, &sent).await,
            Some(sent) => {
                attempt.refuse(sent, challenge, complaint, self.account().now());
                Ok(())
            }
            None => {
                let lines = reply.headers.get_all(WWW_AUTHENTICATE).iter().cloned().collect();
                Err(self.unauthorized(credential, &complaint).with_challenge(lines))
            }
        }
    }

    pub(crate) async fn access_token(&self) -> Result<Secret> {
        self.account().require_enabled()?;
        if !self.settings().uses_oauth() {
            return Err(error!(Config, "{} is not set up for OAuth, so it has no token", self.name()));
        }
        let access = self.0.access(&mut Attempt::default()).await?;
        access.map(|access| access.token).ok_or_else(|| self.account().logged_out())
    }

    /// Refreshes now, whatever the issuer said last time, unless a peer has already replaced `stale`.
    pub(crate) async fn insist_on_refresh(&self, stale: Access, challenge: Option<Challenge>) -> Result<Secret> {
        let mut attempt = Attempt { refused: Some(stale), challenge, insists: true, ..Attempt::default() };
        self.0.renew(&mut attempt).await?.map(|access| access.token).ok_or_else(|| self.account().logged_out())
    }

    /// The stored token, if it can be sent as it is.
    pub(crate) async fn unexpired_token(&self) -> Option<Secret> {
        self.0.unexpired_access().await.filter(|_| self.settings().uses_oauth()).map(|access| access.token)
    }

    /// The stored access token, live or not. It changes with each login, refresh and logout of any process.
    #[cfg(feature = "dashboard")]
    pub(crate) fn stored_access(&self) -> Option<Access> {
        use crate::store::Look;

        let store = &self.account().store;
        match pollster::block_on(store.look()).ok()? {
            Look::LoggedIn { access, .. } => Some(access),
            Look::LoggedOut => None,
            Look::Unsettled => Some(pollster::block_on(store.read()).ok()?.grant().ok()??.access().clone()),
        }
    }

    /// Whether the latest refresh was refused in a way that may pass, as by a gateway.
    pub(crate) async fn refusal_may_pass(&self) -> bool {
        let record = self.account().store.read().await.unwrap_or_default();
        record.grant().ok().flatten().and_then(|grant| grant.refusal.as_ref()).is_some_and(|it| !it.is_final())
    }

    /// Whether a task of this process is refreshing, or waiting for a peer that is.
    pub(crate) fn is_refreshing(&self) -> bool {
        self.0.is_busy()
    }

    /// A refresh cannot widen a grant, so the scopes are noted for the next login. That is no failure if a login has
    /// replaced the token meanwhile.
    async fn ask_for_scope(&self, challenge: &Challenge, sent: &Access) -> Result<()> {
        let account = self.account();
        let record = account.store.read().await?;
        let Some(grant) = record.grant()?.filter(|grant| grant.access() == sent) else { return Ok(()) };
        let scope = self.http().redactor().excerpt(&challenge.scope.to_string());
        if grant.pin().binding().is_some_and(|binding| binding.requested_scope.covers(&challenge.scope)) {
            let name = self.name();
            return Err(error!(Refused, "{name} wants the scope {scope:?}, which the last login already asked for"));
        }
        account.note(|notes| notes.wanted_scope = notes.wanted_scope.union(&challenge.scope)).await;
        Err(account.login_needed(LoginReason::MoreScope, format_args!("this request takes the scope {scope:?}")))
    }

    /// A 401 that no refresh can answer.
    fn unauthorized(&self, credential: &Credential, complaint: &str) -> Error {
        let account = self.account();
        match credential {
            _ if !self.settings().uses_oauth() => {
                error!(Refused, "{} answered {complaint}; check its `headers`, or set `auth: oauth`", self.name())
            }
            Credential::Fixed(Some(_)) => {
                account.login_needed(LoginReason::TokenRefused, format_args!("it answered the token with {complaint}"))
            }
            _ => account.logged_out(),
        }
    }
}

/// Which token a request carries.
#[derive(Clone)]
pub(crate) enum Credential {
    /// The stored one, renewed as needed.
    Stored,
    /// This one or none, whatever the server says to it.
    Fixed(Option<Secret>),
}

/// What one call has been through so far. It is what keeps a call from refreshing in a loop.
#[derive(Clone, Default)]
pub(crate) struct Attempt {
    /// The token of its latest request.
    pub(crate) token: Option<Secret>,
    /// The same, if it came from the store.
    sent: Option<Access>,
    pub(super) refused: Option<Access>,
    pub(super) challenge: Option<Challenge>,
    pub(super) complaint: String,
    /// The token that this very call got from the issuer.
    pub(super) obtained: Option<Access>,
    was_overtaken: bool,
    /// Presents even a token that is marked dead, and keeps no pause. Only a diagnosis does.
    pub(super) insists: bool,
}

impl Attempt {
    /// Whether this answer to the latest request is a 401, or a 403 that names the scope which the token lacks.
    pub(crate) fn is_challenged_by(&self, response: &Response) -> bool {
        match response.status() {
            StatusCode::UNAUTHORIZED => true,
            StatusCode::FORBIDDEN => self.sent.is_some() && Challenge::of(response.headers()).wants_more_scope(),
            _ => false,
        }
    }

    /// Whether the server has refused this token, and the latest request carried another.
    pub(crate) fn has_replaced(&self, token: &Option<Secret>) -> bool {
        self.token != *token && self.refused.as_ref().is_some_and(|refused| Some(&refused.token) == token.as_ref())
    }

    /// Lets the token be tried again in a new session. The call still gets no second refresh.
    pub(crate) fn forget_refusal(&mut self) {
        self.refused = None;
    }

    fn refuse(&mut self, access: Access, challenge: Challenge, complaint: String, now: f64) {
        // A token that ran out while this process was stopped says nothing about the grant.
        if !self.was_overtaken && access.is_expired(now) && !access.has_no_lifetime() {
            self.was_overtaken = self.obtained.take_if(|obtained| *obtained == access).is_some();
        }
        (self.refused, self.challenge, self.complaint) = (Some(access), Some(challenge), complaint);
    }
}
