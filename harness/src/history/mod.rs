//! What happened in one world, in one order, with symbols in place of secrets.

mod event;
pub mod layout;
mod process;
mod recording;
mod secret;
mod store;
mod timeline;
mod wire;

use std::time::Duration;

use serde::Serialize;

pub use event::*;
pub use layout::{Lock, Save, StoreLayout};
pub use process::*;
pub use recording::Recording;
pub use secret::*;
pub use store::*;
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
    /// When each step of the plan began.
    pub steps: Vec<Moment>,
    /// What each process printed.
    pub outputs: Vec<Output>,
}

impl History {
    /// The requests for one endpoint, at any party.
    pub fn requests_to(&self, endpoint: Endpoint) -> impl DoubleEndedIterator<Item = &Exchange> {
        self.exchanges.iter().filter(move |exchange| exchange.request.endpoint == endpoint)
    }

    /// The requests that arrived between two moments.
    pub fn between(&self, from: Moment, to: Moment) -> &[Exchange] {
        let later = &self.exchanges[self.exchanges.partition_point(|exchange| exchange.arrived <= from)..];
        &later[..later.partition_point(|exchange| exchange.arrived < to)]
    }

    /// The requests that an operation's process may have sent for it.
    pub fn during<'a>(&'a self, operation: &Operation) -> impl DoubleEndedIterator<Item = &'a Exchange> + use<'a> {
        let process = operation.process;
        self.between(operation.started, operation.end()).iter().filter(move |exchange| exchange.by.may_serve(process))
    }

    /// The events between two moments.
    pub fn events_between(&self, from: Moment, to: Moment) -> &[Event] {
        let later = &self.events[self.events.partition_point(|event| event.at <= from)..];
        &later[..later.partition_point(|event| event.at < to)]
    }

    /// Whether any process that was at work after `since` has printed one of these phrases, in any case.
    pub fn has_said(&self, since: Moment, phrases: &[&str]) -> bool {
        let at_work =
            |output: &&Output| self.operations.iter().any(|it| it.process == output.process && it.end() > since);
        let mut logs = self.outputs.iter().filter(at_work).map(|output| output.log.text.to_lowercase());
        logs.any(|log| phrases.iter().any(|phrase| log.contains(&phrase.to_lowercase())))
    }

    /// Whether any operation hung.
    pub fn has_hang(&self) -> bool {
        self.operations.iter().any(Operation::hung)
    }

    /// When this first happened.
    pub fn when(&self, what: &Happening) -> Option<Moment> {
        self.events.iter().find(|event| event.what == *what).map(|event| event.at)
    }
}

/// A place in the one order of a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Moment {
    /// Unique and increasing.
    pub seq: u64,
    /// The time since the world began.
    pub at: Duration,
}

impl Moment {
    /// Later than anything that happens.
    pub const NEVER: Self = Self { seq: u64::MAX, at: Duration::MAX };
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

    /// Why the world refused it, if it did.
    pub fn refusal(&self) -> Option<Refusal> {
        self.reply()?.refusal
    }

    /// The first secret of this kind that the world's answer carries.
    pub fn issued(&self, kind: SecretKind) -> Option<Secret> {
        self.reply()?.issued.iter().copied().find(|secret| secret.kind == kind)
    }

    /// When it ended, or the end of time if it has not.
    pub fn end(&self) -> Moment {
        self.ended.map_or(Moment::NEVER, |(at, _)| at)
    }

    /// How it ended.
    pub fn ending(&self) -> Option<Ending> {
        self.ended.map(|(_, ending)| ending)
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
    /// A process that this one started, and that serves other callers too.
    Daemon(Process),
    /// A replica of a service.
    Replica(Process),
    /// The browser that the harness plays.
    Browser,
    /// The platform could not tell, or the harness did not start the client.
    Unknown,
}

impl Sender {
    /// The process, if it is known.
    pub fn process(self) -> Option<Process> {
        match self {
            Self::Process(process) | Self::Daemon(process) | Self::Replica(process) => Some(process),
            Self::Browser | Self::Unknown => None,
        }
    }

    /// Whether nothing rules out that this is `process`, and so shares its fate.
    pub fn may_be(self, process: Process) -> bool {
        self == Self::Unknown || self.process() == Some(process)
    }

    /// Whether nothing rules out that this acts for an operation of `process`.
    pub fn may_serve(self, process: Process) -> bool {
        match self {
            Self::Process(own) => own == process,
            Self::Daemon(_) | Self::Replica(_) | Self::Unknown => true,
            Self::Browser => false,
        }
    }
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
