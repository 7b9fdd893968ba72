//! Sees to it that what a spent token or code has bought is saved.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Result, error};

/// Waits until no refresh or login of this process is between its request and its save.
///
/// Await it before the runtime ends. A rotating refresh token that is dropped at that point is lost for good. If the
/// store is failing, this takes up to ten minutes.
pub async fn settle() {
    UNSAVED.closed().await;
}

/// Runs work that spends a token in a task of its own, which outlives a caller that gives up.
pub(super) async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let unsaved = UNSAVED.subscribe();
    let task = tokio::spawn(async move { (work.await, unsaved).0 });
    task.await.map_err(|cause| error!(Store, "a token request was cut short: {cause}"))?
}

/// Tokens that are only in memory.
pub(super) trait Unsaved: Send + 'static {
    type Saved: Send;

    fn save(&mut self) -> impl Future<Output = Result<Self::Saved>> + Send;

    fn abandon(self) -> impl Future<Output = ()> + Send;
}

/// How long a store that fails is given to recover.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    /// After this the caller gets an error, and the tries go on without it.
    of_caller: Duration,
    pub(super) in_all: Duration,
}

pub(super) const PATIENCE: Patience = Patience { of_caller: Duration::from_secs(30), in_all: Duration::from_secs(600) };

pub(super) async fn persist<U: Unsaved>(mut tokens: U, patience: Patience) -> Result<U::Saved> {
    let deadline = Instant::now() + patience.in_all;
    let cause = match tokens.save().await {
        Ok(saved) => return Ok(saved),
        Err(cause) => cause,
    };
    let minutes = patience.in_all.as_secs() / 60;
    let warning = error!(Store, "{cause}; the new tokens are saved as soon as that is put right, within {minutes} min");
    tracing::warn!("{warning}");
    let retries = to_the_end(retry(tokens, deadline));
    timeout(patience.of_caller, retries).await.unwrap_or(Err(warning))
}

async fn retry<U: Unsaved>(mut tokens: U, deadline: Instant) -> Result<U::Saved> {
    loop {
        sleep(PAUSE).await;
        match tokens.save().await {
            Err(_) if Instant::now() < deadline => {}
            Err(cause) => {
                tokens.abandon().await;
                tracing::warn!("the new tokens are lost: {cause}");
                return Err(cause);
            }
            saved => return saved,
        }
    }
}

/// Every task between spending a token and saving its successor holds a receiver. It is the library's only static,
/// and is one because `settle` speaks for the whole process.
static UNSAVED: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));

const PAUSE: Duration = Duration::from_millis(100);

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    /// Fails so many times, and then says how it ended.
    struct Flaky(u32, Option<oneshot::Sender<&'static str>>);

    impl Unsaved for Flaky {
        type Saved = ();

        async fn save(&mut self) -> Result<()> {
            match self.0.checked_sub(1) {
                Some(left) => self.0 = left,
                None => return self.1.take().unwrap().send("saved").map_err(|_| unreachable!()),
            }
            Err(error!(Store, "the disk is full"))
        }

        async fn abandon(self) {
            self.1.unwrap().send("abandoned").unwrap();
        }
    }

    #[tokio::test]
    async fn tries_go_on_after_the_caller_was_told_and_end_at_the_limit() {
        for (failures, in_all, end) in [(3, PATIENCE.in_all, "saved"), (u32::MAX, PAUSE * 3, "abandoned")] {
            let (sender, ended) = oneshot::channel();
            let told = persist(Flaky(failures, Some(sender)), Patience { of_caller: Duration::ZERO, in_all }).await;
            assert!(told.unwrap_err().to_string().starts_with("the disk is full; the new tokens are saved as soon"));
            assert_eq!(ended.await, Ok(end));
        }
    }
}
