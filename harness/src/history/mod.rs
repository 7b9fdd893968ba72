//! What happened in one world, in one order, with symbols in place of secrets.

mod process;
mod secret;
mod wire;

use std::time::Duration;

use serde::Serialize;

pub use process::*;
pub use secret::*;
pub use wire::*;

/// Everything recorded about one world. Each list is in the order in which its items began.
#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    /// Each request to the world, and what became of it.
    pub exchanges: Vec<Exchange>,
    /// Each thing that a client was asked to do, and how it answered.
    pub operations: Vec<Operation>,
    /// Everything else.
    pub events: Vec<Event>,
}

/// A place in the one order of a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Moment {
    /// Unique and increasing.
    pub seq: u64,
    /// The time since the world began.
    pub at: Duration,
}

/// One HTTP request and what became of it.
#[derive(Clone, Debug, Serialize)]
pub struct Exchange {
    /// When the request had fully arrived.
    pub arrived: Moment,
    /// Who sent it.
    pub by: Sender,
    /// What it said.
    pub request: Request,
    /// When a gate began to hold it.
    pub held: Option<Moment>,
    /// When the world acted on it, and what it answered. None if it never got that far.
    pub committed: Option<(Moment, Reply)>,
    /// When and how it ended. None while it is in flight.
    pub ended: Option<(Moment, Ending)>,
}

impl Exchange {
    /// What the world answered, whether or not the client got it.
    pub fn reply(&self) -> Option<&Reply> {
        self.committed.as_ref().map(|(_, reply)| reply)
    }

    /// The world's answer and when it was sent, if it was.
    pub fn delivered(&self) -> Option<(Moment, &Reply)> {
        match self.ended {
            Some((at, Ending::Delivered)) => Some((at, self.reply()?)),
            _ => None,
        }
    }
}

/// Who sent a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sender {
    /// A client process, or a child of one.
    Process(Process),
    /// The browser that the harness plays.
    Browser,
    /// The platform could not tell, or the harness did not start the client.
    Unknown,
}

/// How an exchange ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// The world's answer was sent.
    Delivered,
    /// A gate closed the connection.
    Dropped,
    /// A gate answered with this status in place of the world.
    Failed(u16),
    /// The client closed the connection first.
    Abandoned,
}
