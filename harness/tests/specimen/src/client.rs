//! One server's client, and the call that renews its token as needed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::callback::Relay;
use crate::design::Design;
use crate::discovery::Resource;
use crate::failure::{Failure, Outcome, fail, needs_login};
use crate::flaws::{self, Flaw::*};
use crate::http::Http;
use crate::refresh::{self, Cause, Need, Origin, Refresher, Renewal, Stance};
use crate::registration::Credentials;
use crate::scope;
use crate::secrets::Secrets;
use crate::store::{Grant, Store};
use crate::transport::{Rejection, Transport};

/// What `open` says about a server.
#[derive(Deserialize)]
pub struct Settings {
    pub url: String,
    pub store: PathBuf,
    pub client: Option<Credentials>,
    pub client_metadata_url: Option<String>,
    pub headers: Option<BTreeMap<String, String>>,
}

/// All that this process knows about one server.
pub struct Client {
    pub settings: Settings,
    pub url: Url,
    pub loopback: bool,
    pub http: Http,
    pub store: Store,
    pub relay: Relay,
    pub secrets: Secrets,
    pub refresher: Refresher,
    /// The grant as this process last used it.
    pub memory: RefCell<Option<Grant>>,
    /// The resource metadata as it was first fetched.
    pub first_resource: RefCell<Option<Resource>>,
    /// Whether a call has ever succeeded.
    pub warm: Cell<bool>,
    /// Whether a call has asked for a login since this process last logged in.
    pub asked_for_login: Cell<bool>,
    /// How many times a token has been refused.
    refusals: Cell<u32>,
    transport: Transport,
}

impl Client {
    /// Starts afresh with a server. Nothing is sent or read yet.
    pub fn open(settings: Settings, loopback: bool) -> Outcome<Self> {
        let url = Url::parse(&settings.url)?;
        Ok(Self {
            http: Http::new(&url, &settings.headers.clone().unwrap_or_default())?,
            store: Store::new(&settings.store, &settings.url),
            settings,
            url,
            loopback,
            relay: Relay::default(),
            secrets: Secrets::default(),
            refresher: Refresher::default(),
            memory: RefCell::default(),
            first_resource: RefCell::default(),
            warm: Cell::default(),
            asked_for_login: Cell::default(),
            refusals: Cell::default(),
            transport: Transport::default(),
        })
    }

    /// Calls a tool.
    pub async fn call(self: &Rc<Self>, tool: &str) -> Outcome<Value> {
        if IgnoresNewLogin.on() && self.asked_for_login.get() {
            return needs_login("not logged in");
        }
        let outcome = self.call_with_renewals(tool).await;
        match outcome {
            Ok(_) => self.warm.set(true),
            Err(Failure::NeedsLogin(_)) => self.asked_for_login.set(true),
            Err(Failure::Error(_)) => {}
        }
        outcome
    }

    /// Proves that the grant can be refreshed, by refreshing it.
    pub async fn diagnose(self: &Rc<Self>) -> Outcome<()> {
        let need = Need { seen: self.grant()?, cause: Cause::Diagnosis, stance: Stance::Refresh };
        refresh::renew(self, need).await.map(drop)
    }

    /// Lets refreshes in flight finish, and ends the MCP session.
    pub async fn close(&self) {
        if !ExitAbandonsRefresh.on() {
            self.refresher.finish().await;
        }
        let Some(grant) = self.memory.take() else { return };
        if WritesBackOnExit.on() {
            let _ = self.store.save(&grant);
        }
        self.transport.end_session(self, &grant).await;
    }

    async fn call_with_renewals(self: &Rc<Self>, tool: &str) -> Outcome<Value> {
        let mut renewal = self.unexpired_grant().await?;
        let (mut refreshes, mut strikes) = (0, 0);
        let (most_refreshes, most_strikes) = if RefreshStorm.on() { (25, 25) } else { (4, 2) };
        for round in 0..most_refreshes * 3 {
            let Renewal { grant, origin, unsaved } = renewal;
            let answer = self.transport.call(self, Some(&grant), tool).await;
            drop(unsaved);
            let challenge = match answer {
                Ok(result) if WritesBackAfterCall.on() => return self.store.save(&grant).map(|()| result),
                Ok(result) => return scope::settle(self, &grant).map(|()| result),
                Err(Rejection::Failed(failure)) => return Err(failure),
                Err(Rejection::NeedsScope(challenge)) if RefreshesToStepUp.on() => challenge,
                Err(Rejection::NeedsScope(challenge)) if self.is_outdated(&grant)? => challenge,
                Err(Rejection::NeedsScope(challenge)) => return scope::step_up(self, &grant, &challenge),
                Err(Rejection::Unauthorized(challenge)) => challenge,
            };
            if WipesAtFourth401.on() && self.refusals.replace(self.refusals.get() + 1) == 3 {
                self.store.remove(crate::store::GRANT)?;
                return needs_login("the server keeps refusing tokens");
            }
            let deaf = NoRefreshOn401.on() || NewProcessIgnores401.on() && !self.warm.get();
            if deaf || (AdoptionIsFinal.on() && origin == Origin::Peer) {
                return needs_login("the server refused the token");
            }
            // One refusal of a new token proves nothing: it may have ended while this process was not running.
            match origin {
                Origin::Issuer => (refreshes, strikes) = (refreshes + 1, strikes + u32::from(!grant.expired())),
                Origin::Peer | Origin::Unchanged => strikes = 0,
            }
            if strikes > 0 {
                self.transport.forget_session().await;
            }
            let stance = match round {
                _ if strikes >= most_strikes => Stance::AdoptOnly,
                _ if refreshes >= most_refreshes => break,
                0 if origin == Origin::Unchanged => Stance::first(),
                _ => Stance::AdoptOrRefresh,
            };
            let cause = Cause::Refused { metadata_url: challenge.metadata_url };
            renewal = refresh::renew(self, Need { seen: grant, cause, stance }).await?;
        }
        fail("each token had ended by the time that it arrived")
    }

    async fn unexpired_grant(self: &Rc<Self>) -> Outcome<Renewal> {
        let grant = self.grant()?;
        let cause = match grant.refused {
            true => Cause::Refused { metadata_url: None },
            false if grant.due() => Cause::Clock,
            false => return Ok(Renewal::unchanged(grant)),
        };
        match refresh::renew(self, Need { seen: grant.clone(), cause, stance: Stance::first() }).await {
            Err(_) if grant.usable() => Ok(Renewal::unchanged(grant)),
            outcome => outcome,
        }
    }

    /// Whether a peer has stored another token since, perhaps after the very step-up that this one lacks.
    fn is_outdated(&self, grant: &Grant) -> Outcome<bool> {
        Ok(self.store.grant()?.is_some_and(|stored| stored.access_token != grant.access_token))
    }

    fn grant(&self) -> Outcome<Grant> {
        let remembered = self.memory.borrow().clone().filter(|_| trusts_memory());
        let grant = remembered.map_or_else(|| self.store.grant(), |grant| Ok(Some(grant)))?;
        self.memory.replace(grant.clone());
        grant.map_or_else(|| needs_login("not logged in"), Ok)
    }
}

/// Whether a call starts from the grant in memory. These flaws can exist only in a client that does.
fn trusts_memory() -> bool {
    Design::Cached.on()
        || flaws::any([StaleMemory, RereadOnlyIfWaited, RereadByMtime, AdoptsHalfAPair, ResurrectsGrant])
        || flaws::any([RotatesOnDiskOnly, DropsOmittedTokenOnDisk, DropsOmittedTokenInMemory, DeadInMemoryOnly])
        || RelativeExpiry.on()
}
