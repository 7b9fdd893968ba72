//! What a world remembers. There is a record for each login and none for a token, so refreshing costs no memory.

use std::collections::{BTreeMap, VecDeque};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::oauth::{Client, Code, DeviceRequest};
use crate::history::Issuer;

#[derive(Default)]
pub(super) struct Ledger {
    /// Dynamically registered clients, by id.
    pub clients: Table<Client>,
    pub pre_registered: Vec<Client>,
    /// Authorization requests, by the serial of their code.
    pub codes: Table<Code>,
    pub devices: Table<DeviceRequest>,
    pub grants: Table<Grant>,
    pub sessions: Table<Session>,
    /// Responses that wait for their stream to be resumed, each with its session.
    pub unsent: Table<(Option<u64>, Value)>,
    /// The `jti` of each client assertion seen.
    pub assertions: Table<(), String>,
    /// Access tokens up to this serial have expired.
    pub expired_through: u64,
    /// For each issuer that the MCP server no longer names, the last access token that it still accepts.
    pub trusted_through: [u64; 2],
    pub stated_lifetime: Option<u64>,
    pub revocations: u64,
    pub dead_refreshes: u64,
    pub tool_calls: u64,
}

impl Ledger {
    pub fn revoke_where(&mut self, doomed: impl Fn(&Grant) -> bool) {
        for grant in self.grants.0.values_mut().filter(|grant| !grant.revoked && doomed(grant)) {
            grant.revoked = true;
            self.revocations += 1;
        }
    }

    /// Revokes every grant, and with it the access tokens that would outlive it.
    pub fn withdraw(&mut self) {
        self.revoke_where(|_| true);
        self.grants.values_mut().for_each(|grant| grant.revoked_through = u64::MAX);
    }

    pub fn revoke(&mut self, grant: u64) {
        if let Some(grant) = self.grants.get_mut(&grant).filter(|grant| !grant.revoked) {
            grant.revoked = true;
            self.revocations += 1;
        }
    }
}

/// What a user, or a client on its own behalf, has agreed to.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub issuer: Issuer,
    pub client_id: String,
    pub audience: String,
    pub scopes: Vec<String>,
    pub refreshable: bool,
}

/// One login and its family of tokens.
pub(super) struct Grant {
    pub terms: Terms,
    pub revoked: bool,
    /// The serial of the refresh token that has not been spent.
    pub current: u64,
    /// The serial of the newest refresh token that has been honoured.
    pub presented: u64,
    /// The latest spent refresh tokens, oldest first.
    pub spent: VecDeque<Spent>,
    /// Its access tokens up to this serial have been revoked.
    pub revoked_through: u64,
}

/// A refresh token that has been exchanged.
pub(super) struct Spent {
    pub serial: u64,
    pub at: Instant,
    /// What it got, if the grace window repeats that.
    pub reply: Value,
}

pub(super) struct Session {
    /// The access token that opened it, if any.
    pub opener: Option<super::secrets::Claims>,
}

/// Records by key. Past [`Table::LIMIT`] the lowest key, which is the oldest serial, is forgotten.
pub(super) struct Table<T, K = u64>(BTreeMap<K, T>);

impl<T, K: Ord> Table<T, K> {
    pub const LIMIT: usize = 100_000;

    /// Returns whether the key is new.
    pub fn insert(&mut self, key: K, record: T) -> bool {
        if self.0.len() >= Self::LIMIT {
            self.0.pop_first();
        }
        self.0.insert(key, record).is_none()
    }
}

impl<T, K> Default for Table<T, K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T, K> std::ops::Deref for Table<T, K> {
    type Target = BTreeMap<K, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T, K> std::ops::DerefMut for Table<T, K> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Milliseconds since 1970, in the 48 bits that a token has for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Instant(pub u64);

impl Instant {
    pub const NEVER: Self = Self((1 << 48) - 1);

    pub fn after(self, seconds: u64) -> Self {
        Self(self.0.saturating_add(seconds.saturating_mul(1000))).min(Self::NEVER)
    }

    pub fn after_any(self, seconds: Option<u64>) -> Self {
        seconds.map_or(Self::NEVER, |seconds| self.after(seconds))
    }

    pub fn seconds(self) -> u64 {
        self.0 / 1000
    }
}

impl From<SystemTime> for Instant {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}
