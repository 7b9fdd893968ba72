//! The fence: lock, read again, adopt or refresh, save, unlock.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use tokio::sync::RwLock;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use crate::client::Client;
use crate::design::Design;
use crate::failure::{Outcome, fail, needs_login};
use crate::flaws::{self, Flaw::*};
use crate::lock::{self, Guard};
use crate::store::{self, Grant, Health, Store};
use crate::token::{self, Form, Setback, Tokens};
use crate::{pin, registration};

/// A caller's wish for a better access token than the one it has seen.
pub struct Need {
    pub seen: Grant,
    pub cause: Cause,
    pub stance: Stance,
}

/// What prompted a renewal.
#[derive(PartialEq, Eq)]
pub enum Cause {
    Clock,
    Refused { metadata_url: Option<String> },
    Diagnosis,
}

impl Cause {
    /// Whether a flaw of this one path is on.
    pub fn has(&self, by_clock: flaws::Flaw, by_401: flaws::Flaw) -> bool {
        match self {
            Self::Clock => by_clock.on(),
            Self::Refused { .. } => by_401.on(),
            Self::Diagnosis => false,
        }
    }
}

/// Where the caller will take a token from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stance {
    AdoptOrRefresh,
    AdoptOnly,
    /// From a peer only if there is nothing to refresh with.
    Refresh,
}

impl Stance {
    /// The stance of a call's first renewal. Later ones adopt, or peers could end each other's tokens for ever.
    pub fn first() -> Self {
        if Design::InTurn.on() { Self::Refresh } else { Self::AdoptOrRefresh }
    }
}

/// A grant to call with.
pub struct Renewal {
    pub grant: Grant,
    pub origin: Origin,
    pub unsaved: Option<Unsaved>,
}

impl Renewal {
    /// The grant that the caller already had.
    pub fn unchanged(grant: Grant) -> Self {
        Self { grant, origin: Origin::Unchanged, unsaved: None }
    }
}

/// Where a grant's access token came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Unchanged,
    Peer,
    Issuer,
}

/// A save that a flaw has put off. It happens, and the lock is released, when this is dropped.
pub struct Unsaved {
    store: Store,
    grant: Grant,
    _guard: Guard,
}

impl Drop for Unsaved {
    fn drop(&mut self) {
        let _ = self.store.save(&self.grant);
    }
}

/// What one process remembers between refreshes.
#[derive(Default)]
pub struct Refresher {
    in_flight: Arc<RwLock<()>>,
    not_before: Cell<Option<Instant>>,
    has_locked: Cell<bool>,
}

impl Refresher {
    /// Waits until no refresh is in flight.
    pub async fn finish(&self) {
        drop(self.in_flight.write().await);
    }
}

/// Adopts a peer's access token or gets a new one. Once it has the lock it runs to its end, even if it is dropped.
pub async fn renew(client: &Rc<Client>, need: Need) -> Outcome<Renewal> {
    if NeverRefreshes.on() || NoRefreshByClock.on() && need.cause == Cause::Clock {
        return needs_login("the access token has ended");
    }
    if let Some(instant) = client.refresher.not_before.get() {
        if Design::BacksOff.on() && Instant::now() < instant {
            return fail("the last refresh failed less than a second ago");
        }
        sleep_until(instant).await;
    }
    if PinBeforeLock.on() {
        pin::check(client, &need.seen, &need.cause).await?;
    }
    let early_read = if RereadBeforeLock.on() { client.store.grant()? } else { None };
    let unlocked = need.cause.has(LockOnlyOn401, LockOnlyOnClock)
        || (DoctorWithoutLock.on() && need.cause == Cause::Diagnosis)
        || (LockOnlyOnce.on() && client.refresher.has_locked.replace(true));
    let guard = if unlocked { Guard::default() } else { lock::for_refreshing(&client.store).await? };
    let Some(stored) = early_read.map_or_else(|| read_again(client, &need, &guard), |grant| Ok(Some(grant)))? else {
        client.memory.take();
        return needs_login("not logged in");
    };
    client.memory.replace(Some(stored.clone()));
    if let Some(grant) = adoptable(&need, &stored)? {
        client.memory.replace(Some(grant.clone()));
        return Ok(Renewal { grant, origin: Origin::Peer, unsaved: None });
    }
    let (guard, _callers) = if CancelUnlocks.on() { (Guard::default(), guard) } else { (guard, Guard::default()) };
    let in_flight = client.refresher.in_flight.clone().read_owned().await;
    let refresh = Refresh { client: client.clone(), grant: stored, need, guard };
    let work = async move { (refresh.run().await, in_flight).0 };
    if CancelAbandonsRefresh.on() { work.await } else { spawn_local(work).await? }
}

fn read_again(client: &Client, need: &Need, guard: &Guard) -> Outcome<Option<Grant>> {
    let seen = &need.seen;
    let stored = client.store.grant()?;
    let Some(stored) = stored else {
        return Ok(flaws::any([ResurrectsGrant, ReadErrorTrustsMemory]).then(|| seen.clone()));
    };
    let same = stored.access_token == seen.access_token;
    let trusts_seen = flaws::any([NoReread, StaleMemory])
        || need.cause.has(RereadOnlyOn401, RereadOnlyOnClock)
        || (RereadOnlyIfLive.on() && !stored.usable())
        || (RereadOnlyIfWaited.on() && !guard.waited)
        || (RereadByMtime.on() && stored.modified == seen.modified)
        || (same && flaws::any([AdoptsHalfAPair, RotatesOnDiskOnly, DeadInMemoryOnly]))
        || (same && flaws::any([DropsOmittedTokenOnDisk, DropsOmittedTokenInMemory]));
    Ok(Some(if trusts_seen { seen.clone() } else { stored }))
}

/// The access token tells whether a peer has been here. The refresh token does not, since a server may echo it.
fn adoptable(need: &Need, stored: &Grant) -> Outcome<Option<Grant>> {
    let is_peers = stored.access_token != need.seen.access_token;
    let in_turn = need.stance == Stance::Refresh && stored.refresh_token.is_some() && stored.health == Health::Good;
    match (is_peers, stored.usable()) {
        (true, true) if AdoptsHalfAPair.on() => {
            Ok(Some(Grant { refresh_token: need.seen.refresh_token.clone(), ..stored.clone() }))
        }
        (true, true) if !in_turn => Ok(Some(stored.clone())),
        (true, false) if ExpiredPeerNeedsLogin.on() => needs_login("the stored token has expired"),
        (false, _) if need.stance == Stance::AdoptOnly => needs_login("the server refuses even new tokens"),
        _ => Ok(None),
    }
}

/// One refresh of the stored grant, under the lock.
struct Refresh {
    client: Rc<Client>,
    grant: Grant,
    need: Need,
    guard: Guard,
}

impl Refresh {
    async fn run(mut self) -> Outcome<Renewal> {
        let outcome = self.exchange().await;
        let leak = if outcome.is_ok() { LockNeverReleased } else { LockLeakedOnError };
        if leak.on() {
            std::mem::forget(self.guard);
        }
        outcome
    }

    async fn exchange(&mut self) -> Outcome<Renewal> {
        let client = self.client.clone();
        let token = match &self.grant.refresh_token {
            None => return needs_login("the access token has ended, and there is no refresh token"),
            Some(_) if self.grant.health == Health::Dead => return needs_login("the grant has ended"),
            Some(token) => token.clone(),
        };
        pin::locate(&client, &mut self.grant, &self.need).await?;
        if !NoStoreCheck.on() {
            client.store.rehearse(&self.grant)?;
        }
        if ChecksOutToken.on() {
            client.store.save(&Grant { refresh_token: None, ..self.grant.clone() })?;
        }
        if UnlockBeforePost.on() {
            self.guard = Guard::default();
        }
        let others = if SavesEveryServer.on() { client.store.of_other_servers()? } else { Vec::new() };
        let answer = self.present(&token).await?;
        others.into_iter().try_for_each(|(path, content)| std::fs::write(path, content))?;
        if DeadGrantClearsEveryServer.on() && answer.is_err() {
            client.store.clear_other_servers()?;
        }
        if UnlockBeforePost.on() {
            self.guard = lock::for_writing(&client.store).await?;
        }
        if ChecksOutToken.on() {
            client.store.save(&self.grant)?;
        }
        match answer {
            Ok(tokens) => self.keep(tokens).await,
            Err(setback) => self.suffer(setback),
        }
    }

    /// Sends the token, and again only while it is unknown whether the server has spent it, or certain that it has not.
    async fn present(&mut self, token: &str) -> Outcome<Result<Tokens, Setback>> {
        let client = self.client.clone();
        let limit = Duration::from_secs(if ShortTimeout.on() {
            1
        } else if NoRefreshTimeout.on() {
            3600
        } else {
            55
        });
        let mut tries = 0;
        loop {
            tries += 1;
            let (endpoint, registration) = (&self.grant.token_endpoint, &self.grant.client);
            let answer = token::request(&client, endpoint, registration, self.form(token), limit).await;
            match answer {
                Err(Setback::Lost(_)) if tries == 1 && RetrySkipsPin.on() => {
                    self.grant.token_endpoint = pin::current_issuer(&client, &self.grant).await?.token_endpoint;
                }
                // A grace window may still be open, and if the token was spent its successor is lost anyway.
                Err(Setback::Lost(_)) if tries == 1 && !flaws::any([NoRetryAfterLoss, WipesOnCut]) => {}
                Err(Setback::Lost(_)) if tries < 20 && RetryStormAfterLoss.on() => {}
                Err(Setback::Unavailable { .. }) if tries < 20 && NoBackoff.on() => {}
                Err(Setback::Unavailable { .. }) if tries == 1 && RetryWithoutReread.on() => {
                    self.guard = Guard::default();
                    self.guard = lock::for_writing(&client.store).await?;
                }
                Err(Setback::Gone(_)) if tries == 1 && Design::StoredEndpoint.on() => {
                    pin::follow_endpoint(&client, &mut self.grant).await?;
                }
                answer => return Ok(answer),
            }
        }
    }

    fn form(&self, token: &str) -> Form {
        let grant = &self.grant;
        let resource = if ResourceNotStored.on() { &grant.server } else { &grant.resource };
        let parsed = url::Url::parse(resource).ok().filter(|_| SlashOnRefresh.on());
        let resource = parsed.as_ref().map_or(resource.as_str(), url::Url::as_str);
        Form::default()
            .with("grant_type", "refresh_token")
            .with("refresh_token", token)
            .with_if(!NoResourceInRefresh.on(), "resource", resource)
            .with_if(RefreshWidensScope.on(), "scope", format!("{} admin", grant.scope).trim())
            .with_if(AssumesRequestedScope.on() && !grant.scope.is_empty(), "scope", &grant.scope.to_string())
    }

    async fn keep(&mut self, tokens: Tokens) -> Outcome<Renewal> {
        let (client, old) = (self.client.clone(), self.grant.refresh_token.clone());
        let issued = tokens.refresh_token.clone();
        let mut grant = self.grant.clone();
        tokens.merge_into(&mut grant);
        if PinLostOnRefresh.on() {
            grant.issuer = None;
        }
        let version = |drops_omitted, keeps_old| match (&issued, drops_omitted, keeps_old) {
            (None, true, _) => Grant { refresh_token: None, ..grant.clone() },
            (_, _, true) => Grant { refresh_token: old.clone(), ..grant.clone() },
            _ => grant.clone(),
        };
        let on_disk = version(flaws::any([DropsOmittedToken, DropsOmittedTokenOnDisk]), IgnoresRotatedToken.on());
        let mut grant = version(
            flaws::any([DropsOmittedToken, DropsOmittedTokenInMemory]),
            flaws::any([IgnoresRotatedToken, RotatesOnDiskOnly]),
        );
        grant.modified = store::now() as i64;
        client.memory.replace(Some(grant.clone()));
        if UnlockBeforeSave.on() {
            self.guard = Guard::default();
        }
        let mut unsaved = None;
        if flaws::any([UseBeforeSave, SavesInBackground]) {
            let guard = std::mem::take(&mut self.guard);
            unsaved = Some(Unsaved { store: client.store.clone(), grant: on_disk, _guard: guard });
        } else if !(DoctorDiscardsTokens.on() && self.need.cause == Cause::Diagnosis) {
            client.store.save(&on_disk)?;
        }
        if let Some(unsaved) = unsaved.take_if(|_| SavesInBackground.on()) {
            std::thread::spawn(move || drop(unsaved));
        }
        Ok(Renewal { grant, origin: Origin::Issuer, unsaved })
    }

    fn suffer(&mut self, setback: Setback) -> Outcome<Renewal> {
        let (client, message) = (self.client.clone(), format!("the refresh failed: {setback}"));
        let wipes = match &setback {
            Setback::Refused { .. } => LoserDeletesWinner.on(),
            Setback::Unavailable { status: StatusCode::TOO_MANY_REQUESTS, .. } if WipesOn429.on() => true,
            Setback::Unavailable { .. } => WipesOn503.on(),
            Setback::Lost(_) => WipesOnCut.on(),
            Setback::Gone(_) => false,
        };
        if wipes {
            return client.store.remove(store::GRANT).and(needs_login(message));
        }
        let pause = match setback {
            Setback::Refused { code, .. } => return self.record_refusal(&code).and(needs_login(message)),
            Setback::Unavailable { .. } if OutageNeedsLogin.on() => return needs_login(message),
            Setback::Unavailable { retry_after: Some(pause), .. } => pause.min(LONGEST_PAUSE),
            _ if Design::BacksOff.on() => Duration::from_secs(1),
            _ => PAUSE,
        };
        client.refresher.not_before.set(Some(Instant::now() + pause));
        fail(message)
    }

    /// Only `invalid_grant` is believed at once. Any other refusal may be a passing fault, until it is repeated.
    fn record_refusal(&mut self, code: &str) -> Outcome<()> {
        let client = &self.client;
        registration::forget_if_rejected(client, &self.grant.client, code)?;
        if ReplaysDeadToken.on() {
            return Ok(());
        }
        let certain = code == "invalid_grant" || self.grant.health == Health::RefusedOnce;
        self.grant.health = if certain { Health::Dead } else { Health::RefusedOnce };
        client.memory.replace(Some(self.grant.clone()));
        match client.store.grant()? {
            Some(_) if DeadInMemoryOnly.on() => Ok(()),
            Some(stored) if stored.refresh_token == self.grant.refresh_token => client.store.save(&self.grant),
            Some(_) => fail("a writer without the lock replaced the grant during the refresh"),
            None => Ok(()),
        }
    }
}

const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
