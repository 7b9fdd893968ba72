//! Worlds run side by side, so the logins of a client with a fixed callback port would collide. They go in turn until the
//! client is seen to use a port of its world's own, or two that lie far apart.

use std::sync::Mutex;

use tokio::sync::{Semaphore, SemaphorePermit};
use url::Url;

/// A client that takes the first free port from some number on stays within this distance.
const NEAR: u16 = 16;

/// The turns of one client's logins.
pub struct LoginTurns {
    /// Closed once logins need no turn.
    turn: Semaphore,
    first_port: Mutex<Option<u16>>,
}

/// One world's right to log in.
pub type LoginTurn<'a> = SemaphorePermit<'a>;

impl LoginTurns {
    pub(super) fn new(listens: bool) -> Self {
        let turn = Semaphore::new(1);
        if !listens {
            turn.close();
        }
        Self { turn, first_port: Mutex::default() }
    }

    /// Waits for a turn. None if logins go side by side.
    pub async fn take(&self) -> Option<LoginTurn<'_>> {
        self.turn.acquire().await.ok()
    }

    /// Learns from a redirect to the client, in a world whose `{port}` is `own`.
    pub fn observe(&self, redirect: &Url, own: u16) {
        let port = redirect.port().unwrap_or(own);
        let first = *self.first_port.lock().expect("no panic under this lock").get_or_insert(port);
        if port == own || first.abs_diff(port) > NEAR {
            self.turn.close();
        }
    }
}
