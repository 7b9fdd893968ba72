//! Keeps messages in order although each travels on a connection of its own.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use http_body_util::Full;
use tokio::sync::oneshot;

/// A message's right to go before the next one. It ends at the latest when its last clone is dropped.
#[derive(Clone, Default)]
pub(crate) struct Turn(Option<Arc<Mutex<Option<oneshot::Sender<()>>>>>);

impl Turn {
    /// The receiver wakes when the turn has ended.
    pub(crate) fn begin() -> (Self, oneshot::Receiver<()>) {
        let (sender, ended) = oneshot::channel();
        (Self(Some(Arc::new(Mutex::new(Some(sender))))), ended)
    }

    pub(crate) fn end(&self) {
        if let Some(sender) = &self.0 {
            sender.lock().unwrap_or_else(PoisonError::into_inner).take();
        }
    }

    /// A body that ends the turn once it is written. An answer's headers would come too late: a server may send
    /// them only when its tool has finished.
    pub(super) fn body(&self, bytes: Bytes) -> reqwest::Body {
        reqwest::Body::wrap(Full::new(Bytes::from_owner(Unwritten(bytes, self.clone()))))
    }
}

struct Unwritten(Bytes, Turn);

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unwritten {
    fn drop(&mut self) {
        self.1.end();
    }
}
