//! Waits for the request with which a client opens its event stream.
//!
//! Clients send it in the background once a session is open, so it may still be on its way when their call is answered.
//! Chance would then decide whether it meets the next step's expiry, and starts a refresh beside the planned one.

use std::time::{Duration, Instant};

use super::Driver;
use crate::history::{Endpoint, Sender};
use crate::platform::{self, Activity, Tree};

pub(super) const TICK: Duration = Duration::from_millis(1);
/// A request that has left an idle process takes the listener two turns: one to accept it, and one to read it.
pub(super) const CALM_TICKS: u32 = 3;
/// How long a process that never comes to rest is waited for.
pub(super) const LIMIT: Duration = Duration::from_secs(1);

impl Driver<'_> {
    /// Returns when each long-lived process with a new session has asked for its stream, or is at rest without one.
    pub(super) async fn await_streams(&mut self) {
        let (began, mut calm) = (Instant::now(), 0);
        while calm < CALM_TICKS {
            let mut trees = self.trees_without_stream();
            trees.retain(|tree| !platform::is_overdue(*tree, began.elapsed(), LIMIT));
            if trees.is_empty() {
                break;
            }
            let running = trees.into_iter().any(|tree| platform::activity(tree) == Activity::Running);
            self.ticket.set_busy(running);
            calm = if self.pump(TICK).await || running { 0 } else { calm + 1 };
        }
        self.streams_awaited = self.handle.stage().history.exchanges.len();
    }

    fn trees_without_stream(&self) -> Vec<Tree> {
        let mut senders: Vec<Sender> = Vec::new();
        for exchange in &self.handle.stage().history.exchanges[self.streams_awaited..] {
            if exchange.request.rpc_method() == Some("notifications/initialized") {
                senders.push(exchange.by);
            } else if exchange.request.endpoint == Endpoint::Mcp && exchange.request.method == "GET" {
                senders.retain(|sender| *sender != exchange.by);
            }
        }
        let due = self.members.iter().filter(|it| it.long_lived && senders.iter().any(|by| by.may_serve(it.process)));
        due.map(|member| member.session.tree()).collect()
    }
}
