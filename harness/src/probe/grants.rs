//! The experiments on the probe's own grants, in an order that needs few logins.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::browser::Browser;
use super::login::{Client, Terms};
use super::{Probe, ProbeError, User, text};
use crate::measure::{Exchange, NEVER_ISSUED, ROUND_SECONDS};

/// A resource that no server can have (RFC 2606). Nothing is sent to it.
const FOREIGN_RESOURCE: &str = "https://grantlab-probe.invalid/mcp";

pub(super) struct Grant {
    access: String,
    /// The refresh tokens that may still work, the newest last. A race can leave two.
    unspent: Vec<String>,
    /// Every refresh token that it has had.
    issued: Vec<String>,
    /// Whether the probe has revoked it.
    is_revoked: bool,
}

impl Grant {
    pub fn opened_by(reply: &Exchange) -> Option<Self> {
        let access = text(reply, "access_token").filter(|_| reply.succeeded())?;
        let unspent = Vec::from_iter(text(reply, "refresh_token"));
        Some(Self { access, issued: unspent.clone(), unspent, is_revoked: false })
    }

    /// Whether it can be refreshed, as far as is known.
    pub fn is_alive(&self) -> bool {
        !self.unspent.is_empty()
    }

    fn newest(&self) -> String {
        self.unspent.last().cloned().unwrap_or_default()
    }

    /// Takes in the reply to a refresh with `token`.
    fn learn(&mut self, token: &str, reply: &Exchange) {
        let Some(access) = text(reply, "access_token") else { return };
        self.access = access;
        if let Some(new) = text(reply, "refresh_token").filter(|new| !self.issued.contains(new)) {
            self.unspent.retain(|unspent| unspent != token);
            self.unspent.push(new.clone());
            self.issued.push(new);
        }
    }
}

impl<U: User> Probe<U> {
    pub(super) async fn try_grants(&mut self, browser: &Browser, may_replay: bool) -> Result<(), ProbeError> {
        let first = self.grants.len() - 1;
        self.call(first, "Bearer").await?;
        self.call(first, "bearer").await?;
        let refreshes = self.grants[first].is_alive() && self.find_terms(first).await?;
        for client in [self.client().clone(), self.client().with_id(NEVER_ISSUED)] {
            self.send_refresh(&client, NEVER_ISSUED, &self.terms, None).await?;
        }
        if !refreshes {
            return Ok(());
        }
        let rotates = self.grants[first].issued.len() > 1;
        self.vary_resource(first).await?;
        if self.log_in_again(browser).await?.is_some() {
            self.lives(first).await?;
        }
        if rotates && may_replay {
            self.try_replays(browser).await?;
        }
        self.try_revocation(browser).await
    }

    /// Whether nothing of it is left.
    pub(super) async fn revoke_all_of(&self, grant: &Grant) -> bool {
        if grant.is_revoked {
            return true;
        }
        // A grant that can no longer be refreshed may still have an access token that works.
        let access = (!grant.is_alive()).then_some((&grant.access, "access_token"));
        let mut is_gone = true;
        for (token, hint) in grant.unspent.iter().map(|token| (token, "refresh_token")).chain(access) {
            is_gone &= self.revoke(token, hint).await.unwrap_or(false);
        }
        is_gone || (!grant.is_alive() && !grant.issued.is_empty())
    }

    /// Makes the first refresh, in one way after another until it works, and sees what it did to the access tokens.
    async fn find_terms(&mut self, grant: usize) -> Result<bool, ProbeError> {
        let (old, token, usual) = (self.grants[grant].access.clone(), self.grants[grant].newest(), self.terms.clone());
        let mut reply = self.refresh(grant, &token, &usual, None).await?;
        let blames_request =
            matches!(reply.member("error"), Some("invalid_target" | "invalid_request" | "invalid_scope"));
        let others = [
            (!blames_request).then(|| usual.clone()),
            Some(Terms { resource_at_refresh: !usual.resource_at_refresh, ..usual.clone() }),
            usual.scope().map(|_| Terms { scope_at_refresh: true, ..usual.clone() }),
        ];
        for terms in others.into_iter().flatten() {
            if !reply.gave_tokens() && reply.status != 429 {
                reply = self.refresh(grant, &token, &terms, None).await?;
                self.terms = terms;
            }
        }
        if reply.gave_tokens() {
            self.server.call(&self.wire, "Bearer", &old).await?;
            self.call(grant, "Bearer").await?;
        }
        Ok(reply.gave_tokens())
    }

    /// Refreshes with `resource` the other way round, and for a foreign one.
    async fn vary_resource(&mut self, grant: usize) -> Result<(), ProbeError> {
        let usual = self.terms.clone();
        let turned = Terms { resource_at_refresh: !usual.resource_at_refresh, ..usual.clone() };
        let worked = self.refresh(grant, &self.grants[grant].newest(), &turned, None).await?.gave_tokens();
        if worked || usual.resource_at_refresh {
            self.refresh(grant, &self.grants[grant].newest(), &usual, Some(FOREIGN_RESOURCE)).await?;
        }
        self.lives(grant).await.map(drop)
    }

    async fn try_replays(&mut self, browser: &Browser) -> Result<(), ProbeError> {
        let Some((grant, spent)) = self.spend_one(browser).await? else { return Ok(()) };
        let since = Instant::now();
        if self.replay(grant, &spent).await? {
            let wait = self.setup.wait;
            let ages = ROUND_SECONDS.map(|round| Duration::from_secs(round + 1));
            for age in ages.into_iter().take_while(|age| *age <= wait) {
                self.user
                    .tell(&format!("A spent token still works. Trying it again when it is {} s old.", age.as_secs()));
                sleep_until(since + age).await;
                if !self.replay(grant, &spent).await? {
                    break;
                }
            }
            if let Some((grant, older)) = self.spend_one(browser).await?
                && self.lives(grant).await?
            {
                self.replay(grant, &older).await?;
            }
        }
        let Some(grant) = self.live_grant(browser).await? else { return Ok(()) };
        let token = self.grants[grant].newest();
        let send = || self.send_refresh(self.client(), &token, &self.terms, None);
        let (first, second) = tokio::join!(send(), send());
        for reply in [&first, &second].into_iter().flatten() {
            self.grants[grant].learn(&token, reply);
        }
        first.and(second)?;
        self.lives(grant).await.map(drop)
    }

    /// Refreshes a live grant. Returns its place, and the token that is now spent.
    async fn spend_one(&mut self, browser: &Browser) -> Result<Option<(usize, String)>, ProbeError> {
        let Some(grant) = self.live_grant(browser).await? else { return Ok(None) };
        let token = self.grants[grant].newest();
        Ok(self.lives(grant).await?.then_some((grant, token)))
    }

    /// Whether a spent token is honoured. If not, it finds out which grants that has ended.
    async fn replay(&mut self, grant: usize, spent: &str) -> Result<bool, ProbeError> {
        let is_honoured = self.refresh(grant, spent, &self.terms.clone(), None).await?.gave_tokens();
        if !is_honoured && !self.lives(grant).await? {
            for other in 0..self.grants.len() {
                self.lives(other).await?;
            }
        }
        Ok(is_honoured)
    }

    async fn try_revocation(&mut self, browser: &Browser) -> Result<(), ProbeError> {
        if self.server.revoke.is_none() {
            return Ok(());
        }
        let Some(grant) = self.live_grant(browser).await? else { return Ok(()) };
        self.call(grant, "Bearer").await?;
        self.revoke(&self.grants[grant].newest(), "refresh_token").await?;
        self.call(grant, "Bearer").await?;
        self.grants[grant].is_revoked = !self.lives(grant).await?;
        Ok(())
    }

    /// The newest grant that lives, or else a new one.
    async fn live_grant(&mut self, browser: &Browser) -> Result<Option<usize>, ProbeError> {
        match self.grants.iter().rposition(Grant::is_alive) {
            Some(grant) => Ok(Some(grant)),
            None => self.log_in_again(browser).await,
        }
    }

    /// Refreshes with each token that may work, the newest first, until one does.
    async fn lives(&mut self, grant: usize) -> Result<bool, ProbeError> {
        while let Some(token) = self.grants[grant].unspent.last().cloned() {
            let reply = self.refresh(grant, &token, &self.terms.clone(), None).await?;
            if reply.is_transient() {
                return Err(ProbeError::Overloaded(reply.refusal()));
            }
            if reply.gave_tokens() {
                // The others were of the same grant, and go when it is revoked.
                let unspent = &mut self.grants[grant].unspent;
                unspent.drain(..unspent.len() - 1);
                return Ok(true);
            }
            self.grants[grant].unspent.pop();
        }
        Ok(false)
    }

    async fn call(&self, grant: usize, scheme: &str) -> Result<(), ProbeError> {
        self.server.call(&self.wire, scheme, &self.grants[grant].access).await
    }

    async fn refresh(
        &mut self,
        grant: usize,
        token: &str,
        terms: &Terms,
        foreign: Option<&str>,
    ) -> Result<Exchange, ProbeError> {
        let reply = self.send_refresh(self.client(), token, terms, foreign).await?;
        self.grants[grant].learn(token, &reply);
        Ok(reply)
    }

    async fn send_refresh(
        &self,
        client: &Client,
        token: &str,
        terms: &Terms,
        foreign: Option<&str>,
    ) -> Result<Exchange, ProbeError> {
        let scope = terms.scope().filter(|_| terms.scope_at_refresh);
        let fields = [
            ("grant_type", Some("refresh_token")),
            ("refresh_token", Some(token)),
            ("resource", foreign.or(terms.resource_at_refresh.then_some(&*self.server.resource))),
            ("scope", scope.as_deref()),
        ];
        self.wire.send(client.form(&self.server.token, &fields)).await
    }

    /// Whether the server accepted the request.
    async fn revoke(&self, token: &str, hint: &str) -> Result<bool, ProbeError> {
        let Some(endpoint) = &self.server.revoke else { return Ok(false) };
        let form = self.client().form(endpoint, &[("token", Some(token)), ("token_type_hint", Some(hint))]);
        Ok(self.wire.send(form).await?.succeeded())
    }
}
