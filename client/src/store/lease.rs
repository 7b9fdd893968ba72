//! The only way to change a record, and the only way to its refresh token.

use tokio::time::Instant;

use super::{Lock, Record, Store, Version};
use crate::error::Result;
use crate::oauth::{RefreshToken, Revocable};

/// The lock, with the record as it was read under it.
pub(crate) struct Lease {
    lock: Box<dyn Lock>,
    record: Record,
    version: Version,
}

impl Lease {
    pub(crate) async fn take(store: &dyn Store, deadline: Instant) -> Result<Self> {
        let mut lock = store.lock(deadline).await?;
        let (record, version) = lock.load().await?;
        Ok(Self { lock, record, version })
    }

    pub(crate) fn record(&self) -> &Record {
        &self.record
    }

    /// The refresh token, tied to the stored endpoints of the issuer that granted it. It cannot outlive the lease.
    pub(crate) fn refresh_token(&self) -> Option<RefreshToken<'_>> {
        let token = self.record.grant.as_ref()?.tokens.refresh.as_ref()?;
        Some(RefreshToken::new(token, self.record.pinned_metadata()?))
    }

    /// Whether the lock still excludes others, and no writer that ignores it has replaced the tokens.
    pub(crate) async fn is_current(&self) -> Result<bool> {
        self.lock.guards(&self.version).await
    }

    pub(crate) async fn reserve(&mut self) -> Result<()> {
        self.lock.reserve().await
    }

    /// Says whether the record was saved. If not, the tokens had been replaced, and the lease now has what is stored.
    pub(crate) async fn commit(&mut self, record: &Record) -> Result<bool> {
        let committed = self.lock.commit(&self.version, record).await?;
        let is_saved = committed.is_some();
        (self.record, self.version) = match committed {
            Some(version) => (record.clone(), version),
            None => self.lock.load().await?,
        };
        Ok(is_saved)
    }

    /// Applies a change that holds whatever is stored.
    pub(crate) async fn update(&mut self, change: impl Fn(&Record) -> Record) -> Result<()> {
        while !self.commit(&change(&self.record)).await? {}
        Ok(())
    }

    /// Removes the grant, and returns the token whose revocation ends it, if its issuer's endpoints are on record.
    pub(crate) async fn surrender(mut self) -> Result<Option<Revocable>> {
        let revocable = self.record.grant.as_ref().zip(self.record.pinned_metadata()).map(|(grant, metadata)| {
            Revocable::new(grant.tokens.refresh.clone(), grant.tokens.access.token.clone(), metadata.clone())
        });
        self.update(Record::logged_out).await.map(|()| revocable)
    }

    pub(crate) async fn erase(mut self) -> Result<()> {
        self.lock.erase().await
    }
}
