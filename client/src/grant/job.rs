//! The requests that spend a token or a code. A helper process can make them, so that they outlive their caller.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Account;
use super::login::{Redeemed, Redemption};
use super::refresh::{Refresh, Renewal};
use crate::error::{Result, error};

/// Has a job [run](Job::run) elsewhere, and returns what it gave. Nothing means that the job was never handed over.
pub(crate) type Delegate = Arc<dyn Fn(&Account, Job) -> BoxFuture<'static, Option<Vec<u8>>> + Send + Sync>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Job(Kind);

#[derive(Serialize, Deserialize)]
enum Kind {
    Refresh(Box<Refresh>),
    Redeem(Box<Redemption>),
}

impl Job {
    /// Returns the outcome as one line of JSON.
    pub(crate) async fn run(self, account: &Account) -> Vec<u8> {
        // Only this process knows which secrets it has sent.
        let redact = |error| account.http.redactor().error(error);
        let outcome = match self.0 {
            Kind::Refresh(refresh) => serde_json::to_vec(&refresh.run(account).await.map_err(redact)),
            Kind::Redeem(redemption) => serde_json::to_vec(&redemption.run(account).await.map_err(redact)),
        };
        outcome.expect("an outcome has only string keys")
    }
}

pub(super) async fn refresh(account: &Account, refresh: Refresh) -> Result<Renewal> {
    match delegate(account, Kind::Refresh(Box::new(refresh.clone()))).await {
        Some(outcome) => outcome,
        None => refresh.run(account).await,
    }
}

pub(super) async fn redeem(account: &Account, redemption: Redemption) -> Result<Redeemed> {
    match delegate(account, Kind::Redeem(Box::new(redemption.clone()))).await {
        Some(outcome) => outcome,
        None => redemption.run(account).await,
    }
}

async fn delegate<T: DeserializeOwned>(account: &Account, kind: Kind) -> Option<Result<T>> {
    let outcome = account.delegate.as_ref()?(account, Job(kind)).await?;
    let lost = |_| Err(error!(Unavailable, "the process that makes token requests ended without an answer"));
    Some(serde_json::from_slice(&outcome).unwrap_or_else(lost))
}
