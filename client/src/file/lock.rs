//! The kernel's lock on a file. It dies with its holder, so nothing is ever stale.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::{cannot, is_at, open_private};
use crate::error::{Error, Result, error};

pub(crate) struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    pub(crate) async fn acquire(path: &Path, deadline: Instant) -> Result<Self> {
        loop {
            let lock = Self::open(path)?;
            let lock = match lock.file.try_lock() {
                Ok(()) => lock,
                Err(TryLockError::WouldBlock) => lock.wait(File::lock, deadline).await?,
                Err(TryLockError::Error(cause)) => return Err(cannot("lock", path)(cause)),
            };
            if lock.is_held()? {
                return Ok(lock);
            }
            if Instant::now() >= deadline {
                return Err(lock_timeout());
            }
        }
    }

    /// A lock on a file that has been deleted excludes nobody.
    pub(crate) fn is_held(&self) -> Result<bool> {
        is_at(&self.file, &self.path).map_err(cannot("check", &self.path))
    }

    fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: open_private(path).map_err(cannot("open", path))?, path: path.to_owned() })
    }

    /// The call cannot time out, so it gets a thread of its own, which does not hold up the runtime's shutdown.
    /// If the caller has gone by the time the lock comes, the thread lets go of it at once.
    async fn wait(self, block: fn(&File) -> io::Result<()>, deadline: Instant) -> Result<Self> {
        tracing::debug!("waiting for {}", self.path.display());
        let path = self.path.clone();
        let (sender, receiver) = oneshot::channel();
        let waiter = move || {
            let outcome = loop {
                match block(&self.file) {
                    Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                    outcome => break outcome,
                }
            };
            drop(sender.send(outcome.map(|()| self)));
        };
        thread::Builder::new().stack_size(128 << 10).spawn(waiter).map_err(cannot("wait for", &path))?;
        match timeout_at(deadline, receiver).await {
            Ok(Ok(outcome)) => outcome.map_err(cannot("lock", &path)),
            _ => Err(lock_timeout()),
        }
    }
}

impl Drop for Lock {
    /// Closing alone would leave the lock with a child that has been forked and has not yet started its program.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

pub(crate) async fn await_release(path: &Path, deadline: Instant) -> Result<()> {
    let lock = Lock::open(path)?;
    match lock.file.try_lock_shared() {
        Ok(()) => Ok(()),
        Err(TryLockError::WouldBlock) if Instant::now() >= deadline => Err(lock_timeout()),
        Err(TryLockError::WouldBlock) => {
            lock.wait(|file| file.lock_shared().and_then(|()| file.unlock()), deadline).await.map(drop)
        }
        Err(TryLockError::Error(cause)) => Err(cannot("lock", path)(cause)),
    }
}

/// Blocks the thread, so it suits only a lock that nobody holds across a request.
pub(crate) fn lock_briefly(path: &Path) -> Result<Lock> {
    let lock = Lock::open(path)?;
    lock.file.lock().map_err(cannot("lock", path))?;
    Ok(lock)
}

/// When to give up on a lock that is wanted from now.
pub(crate) fn lock_deadline() -> Instant {
    Instant::now() + PATIENCE
}

pub(crate) fn lock_timeout() -> Error {
    error!(Store, "another refresh has held the lock for {} s, so nothing was sent; try again", PATIENCE.as_secs())
}

const PATIENCE: Duration = Duration::from_secs(60);
