//! Which scopes to ask for, at first and in a step-up.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::challenge::Challenge;
use crate::client::Client;
use crate::discovery::{Issuer, Resource};
use crate::failure::{Outcome, fail, needs_login};
use crate::flaws::Flaw::*;
use crate::store::Grant;

/// A set of scopes, in the order in which they were named.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scopes(Vec<String>);

impl Scopes {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|scope| self.0.contains(scope))
    }

    fn union(&self, other: &Self) -> Self {
        Self(self.0.iter().chain(other.0.iter().filter(|scope| !self.0.contains(scope))).cloned().collect())
    }
}

impl From<&str> for Scopes {
    fn from(text: &str) -> Self {
        Self(text.split_whitespace().map(str::to_owned).collect())
    }
}

impl fmt::Display for Scopes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.join(" "))
    }
}

/// The scopes for a login.
pub fn select(client: &Client, challenge: &Challenge, resource: &Resource, issuer: &Issuer) -> Outcome<Scopes> {
    let offered = issuer.scopes_supported.clone().unwrap_or_default();
    let mut scopes = if IgnoresChallengedScope.on() { Scopes::default() } else { challenge.scope.clone() };
    if scopes.is_empty() {
        scopes = resource.scopes.clone();
        scopes.0.truncate(if FirstListedScope.on() { 1 } else { usize::MAX });
    }
    if scopes.is_empty() && InventsScope.on() {
        scopes = if offered.is_empty() { "default".into() } else { offered.clone() };
    }
    if let Some(wanted) = client.store.read::<Wanted>(WANTED)? {
        scopes = if StepUpReplacesScopes.on() { wanted.scopes } else { scopes.union(&wanted.scopes) };
    }
    if FiltersChallengedScope.on() {
        scopes.0.retain(|scope| resource.scopes.0.contains(scope));
    }
    // On its own it would replace the server's default scopes.
    let offline = "offline_access".into();
    let adds_offline = (offered.includes(&offline) && !scopes.is_empty()) || AlwaysOfflineAccess.on();
    Ok(if adds_offline { scopes.union(&offline) } else { scopes })
}

/// Notes the scopes that a call lacked for the next login, unless that login could not help.
pub fn step_up<T>(client: &Client, grant: &Grant, challenge: &Challenge) -> Outcome<T> {
    let lacking = &challenge.scope;
    let earlier = client.store.read::<Wanted>(WANTED)?.unwrap_or_default();
    let rounds = earlier.rounds + u32::from(!earlier.scopes.includes(lacking));
    let hopeless = grant.requested.includes(lacking) || rounds > MOST_ROUNDS;
    if NoStepUp.on() || (hopeless && !EndlessStepUp.on()) {
        return fail(format!("insufficient_scope: the server does not grant {lacking}"));
    }
    let kept = if StepUpReplacesScopes.on() { Scopes::default() } else { grant.requested.union(&earlier.scopes) };
    client.store.write(WANTED, &Wanted { scopes: kept.union(lacking), rounds })?;
    needs_login(format!("insufficient_scope: the call needs {lacking}"))
}

/// After a call has succeeded with the wanted scopes, the next step-up is a new one.
pub fn settle(client: &Client, grant: &Grant) -> Outcome<()> {
    match client.store.read::<Wanted>(WANTED)? {
        Some(wanted) if wanted.rounds > 0 && grant.requested.includes(&wanted.scopes) => {
            client.store.write(WANTED, &Wanted { rounds: 0, ..wanted })
        }
        _ => Ok(()),
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Wanted {
    scopes: Scopes,
    /// Step-ups since a call last succeeded.
    rounds: u32,
}

/// The file of scopes that calls have lacked.
pub const WANTED: &str = "wanted.json";
const MOST_ROUNDS: u32 = 2;
