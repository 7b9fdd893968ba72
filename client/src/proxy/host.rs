//! What the host has said and been told since its `initialize`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use crate::error::{Error, Result};
use crate::grant::Credential;
use crate::mcp::{self, Endpoint, Interests};
use crate::{Connection, Secret};

pub(super) struct Host {
    pub(super) output: mpsc::Sender<Bytes>,
    /// The parameters of its `initialize`.
    pub(super) init_params: Option<Value>,
    pub(super) interests: Interests,
    /// Whether the proxy answered `initialize` itself, and so promised capabilities that the server may lack.
    pub(super) has_local_handshake: AtomicBool,
    obstacle: watch::Sender<Option<Obstacle>>,
}

/// Why the proxy stands in for the server.
#[derive(Clone)]
pub(super) struct Obstacle {
    pub(super) error: Error,
    /// The token that was stored then.
    pub(super) token: Option<Secret>,
}

impl Host {
    pub(super) fn new(output: mpsc::Sender<Bytes>, init_params: Option<Value>) -> Self {
        let (interests, obstacle) = (Interests::default(), watch::Sender::new(None));
        Self { output, init_params, interests, has_local_handshake: AtomicBool::new(false), obstacle }
    }

    pub(super) fn connect(&self, endpoint: Endpoint) -> Connection {
        Connection::for_host(endpoint, self.output.clone(), self.init_params.clone(), self.interests.clone())
    }

    /// Waits while the host does not read. A host that has gone is noticed by the proxy's main loop.
    pub(super) async fn send(&self, line: Bytes) {
        let _ = self.output.send(line).await;
    }

    pub(super) fn obstacle(&self) -> Option<Error> {
        self.obstacle.borrow().as_ref().map(|obstacle| obstacle.error.clone())
    }

    /// Takes note of whether the server can be used, and says whether that changes the tools on offer.
    pub(super) fn note(&self, obstacle: Option<Obstacle>) -> bool {
        let kind = |obstacle: &Option<Obstacle>| obstacle.as_ref().map(|it| it.error.needs_login());
        let mut has_changed = false;
        self.obstacle.send_if_modified(|earlier| {
            has_changed = kind(earlier) != kind(&obstacle);
            *earlier = obstacle;
            has_changed
        });
        has_changed
    }

    /// Ends the handshake. If the proxy answered it, the host is told of the real tools even if it never listed any.
    pub(super) fn note_initialized(&self) {
        if self.has_local_handshake.load(Ordering::Relaxed) {
            self.interests.hold("tools");
        }
    }

    pub(super) async fn announce_lists(&self) {
        for notification in self.interests.outdate_lists(&[]) {
            self.send(notification.text).await;
        }
    }

    /// Tells the host each time that an obstacle has gone. It never returns.
    pub(super) async fn await_recoveries(&self, endpoint: &Endpoint) {
        let (mut obstacles, mut pause) = (self.obstacle.subscribe(), FIRST_PAUSE);
        loop {
            let obstacle = obstacles.borrow_and_update().clone();
            let Some(obstacle) = obstacle else {
                pause = FIRST_PAUSE;
                let _ = obstacles.changed().await;
                continue;
            };
            pause = pause.min(if obstacle.error.needs_login() { LONGEST_PAUSE_AFTER_REFUSAL } else { LONGEST_PAUSE });
            let outcome = tokio::select! {
                outcome = self.try_again(endpoint, obstacle, pause) => outcome,
                _ = obstacles.changed() => continue,
            };
            pause *= 2;
            let token = endpoint.authorizer().unexpired_token().await;
            if self.note(outcome.err().map(|error| Obstacle { error, token })) {
                self.announce_lists().await;
            }
        }
    }

    /// A new token is tried as it is. Otherwise two proxies would each take the other's refresh for a login.
    async fn try_again(&self, endpoint: &Endpoint, obstacle: Obstacle, pause: Duration) -> Result<()> {
        while !self.interests.holds_a_list() {
            sleep(FIRST_PAUSE).await;
        }
        let needs_login = obstacle.error.needs_login();
        // A host that has only the login tool makes no call that would present the refresh token again.
        let may_pass = !needs_login || endpoint.authorizer().refusal_may_pass().await;
        let credential = tokio::select! {
            token = endpoint.token_other_than(obstacle.token), if needs_login => Credential::Fixed(Some(token)),
            () = sleep(pause), if may_pass => Credential::Stored,
        };
        mcp::check(endpoint, credential).await.map(drop)
    }
}

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Some issuers ban a client that keeps presenting a dead token.
const LONGEST_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(3600);
