//! A world, its gates and its history under one lock, so that everything has one order.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::gate::{Encounter, Gates, Point, Spoil, Subject};
use super::{Delivery, Roster, StoreGates};
use crate::history::{
    Ending, Endpoint, Event, Exchange, Happening, History, Moment, Process, Request, Secret, SecretKind, Sender,
};
use crate::world::{Answer, Change, Received, Site, World};

/// A world, its gates and its history.
pub struct Stage {
    /// The fake servers.
    pub world: World,
    /// What has happened so far.
    pub history: History,
    /// The clients' processes.
    pub roster: Roster,
    /// The gates on their store.
    pub store: StoreGates,
    began: Instant,
    seq: u64,
    gates: Gates,
    held: Vec<Pending>,
    /// The latest access tokens from refreshes that no request has carried yet.
    unused: VecDeque<Secret>,
}

/// A request that has not been answered.
struct Pending {
    seq: u64,
    by: Sender,
    subject: Subject,
    progress: Progress,
    release: oneshot::Sender<Passage>,
}

enum Progress {
    Arrived(Box<Received>),
    Committed(Delivery, Duration),
}

/// What a request's connection is to do once the gates are behind it.
pub(super) struct Passage {
    pub delivery: Option<Delivery>,
    pub delay: Duration,
    pub ending: Ending,
}

impl Stage {
    const UNUSED_KEPT: usize = 64;

    pub(super) fn new(world: World) -> Self {
        Self {
            world,
            history: History::default(),
            roster: Roster::default(),
            store: StoreGates::default(),
            began: Instant::now(),
            seq: 0,
            gates: Gates::default(),
            held: Vec::new(),
            unused: VecDeque::new(),
        }
    }

    /// The next place in the history's order.
    pub fn now(&mut self) -> Moment {
        self.seq += 1;
        Moment { seq: self.seq, at: self.elapsed() }
    }

    /// The time since the world began.
    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Records an event.
    pub fn note(&mut self, what: Happening) {
        let at = self.now();
        self.history.events.push(Event { at, what });
    }

    /// Records that the plan's next step begins.
    pub fn begin_step(&mut self) {
        let at = self.now();
        self.history.steps.push(at);
    }

    /// Changes the world, and records that as `what`.
    pub fn change(&mut self, change: Change, what: Happening) {
        self.world.change(change);
        self.note(what);
    }

    /// Holds every such request from now on.
    pub fn hold(&mut self, subject: Subject, point: Point) {
        self.gates.close(subject, point);
    }

    /// The gates that are closed, and the traps that are set, each with how it spoils.
    pub fn gates(&self) -> impl Iterator<Item = (Subject, Point, Option<Spoil>)> {
        self.gates.standing()
    }

    /// Opens these gates, forgets their traps, and lets their requests go on, the earliest first.
    pub fn release(&mut self, subject: Subject) {
        self.gates.open(subject);
        for seq in self.held(subject).map(|(seq, _)| seq).collect::<Vec<_>>() {
            self.advance(seq);
        }
    }

    /// Lets one held request go on to its next gate, or to its client.
    pub fn advance(&mut self, seq: u64) {
        if let Some(pending) = self.take(seq) {
            self.pass(pending);
        }
    }

    /// Spoils the earliest held request, or else sets a trap for the next one to reach `point`.
    pub fn spoil(&mut self, subject: Subject, point: Point, spoil: Spoil) {
        let earliest = self.held(subject).next();
        match earliest.and_then(|(seq, _)| self.take(seq)) {
            Some(pending) => pending.spoil(spoil),
            None => self.gates.trap(subject, point, spoil),
        }
    }

    /// The held requests, the earliest first, each with its sender.
    pub fn held(&self, subject: Subject) -> impl Iterator<Item = (u64, Sender)> {
        self.held.iter().filter(move |held| subject.covers(held.subject)).map(|held| (held.seq, held.by))
    }

    /// Records a kill. Nothing more of it may reach the world: once its lock is free, a request
    /// still in a buffer could land after a peer's, and make a correct client look like a careless one.
    pub fn disown(&mut self, process: Process) {
        self.note(Happening::Killed(process));
        self.roster.disown(process);
        self.store.abandon(process);
        let own = self.held(Subject::Any).filter(|(_, by)| by.process() == Some(process));
        for seq in own.map(|(seq, _)| seq).collect::<Vec<_>>() {
            self.end(seq, Ending::Abandoned);
        }
    }

    /// Names the sender of each of these requests whose connection the client has closed. Returns whether it has any.
    pub fn credit_abandoned(&mut self, requests: &[u64], sender: Sender) -> bool {
        let mut any = false;
        for seq in requests {
            if let Some(exchange) = self.exchange(*seq).filter(|it| it.ending() == Some(Ending::Abandoned)) {
                (exchange.by, any) = (sender, true);
            }
        }
        any
    }

    /// Records a request and takes it as far as the gates allow. Returns its `seq`.
    pub(super) fn arrive(
        &mut self,
        site: Site,
        by: Sender,
        request: http::Request<Bytes>,
        release: oneshot::Sender<Passage>,
    ) -> Option<u64> {
        let by = self.roster.sender(by)?;
        let (received, request) = self.world.receive(site, request);
        let (arrived, subject) = (self.now(), self.subject(&request));
        self.history.exchanges.push(Exchange { arrived, by, request, held: None, committed: None, ended: None });
        let progress = Progress::Arrived(Box::new(received));
        self.meet(Pending { seq: arrived.seq, by, subject, progress, release }, Point::BeforeCommit);
        Some(arrived.seq)
    }

    /// Records how an exchange ended, unless that is already known.
    pub(super) fn end(&mut self, seq: u64, ending: Ending) {
        self.take(seq);
        let now = self.now();
        if let Some(exchange) = self.exchange(seq) {
            exchange.ended.get_or_insert((now, ending));
        }
    }

    fn subject(&mut self, request: &Request) -> Subject {
        match request.endpoint {
            Endpoint::Refresh => Subject::Refresh,
            Endpoint::Token => Subject::Token,
            Endpoint::ResourceMetadata | Endpoint::ServerMetadata => Subject::Metadata,
            Endpoint::Mcp => {
                let token = request.secret(SecretKind::Access);
                let first = self.unused.iter().position(|unused| Some(*unused) == token);
                let usual = if request.rpc_method() == Some("tools/call") { Subject::ToolCall } else { Subject::Call };
                first.and_then(|index| self.unused.remove(index)).map_or(usual, |_| Subject::FirstUse)
            }
            _ => Subject::Any,
        }
    }

    fn meet(&mut self, pending: Pending, point: Point) {
        let encounter = match pending.subject {
            Subject::Any => Encounter::Pass,
            subject => self.gates.meet(subject, point),
        };
        match encounter {
            Encounter::Pass => self.pass(pending),
            Encounter::Spoil(spoil) => pending.spoil(spoil),
            Encounter::Hold => {
                let now = self.now();
                if let Some(exchange) = self.exchange(pending.seq) {
                    exchange.held.get_or_insert(now);
                }
                let place = self.held.partition_point(|held| held.seq < pending.seq);
                self.held.insert(place, pending);
            }
        }
    }

    fn pass(&mut self, pending: Pending) {
        match pending.progress {
            Progress::Arrived(received) => {
                let Answer { response, delay, keep_open, reply } = self.world.commit(*received, SystemTime::now());
                if pending.subject == Subject::Refresh {
                    self.unused.extend(reply.issued.iter().filter(|secret| secret.kind == SecretKind::Access));
                    self.unused.drain(..self.unused.len().saturating_sub(Self::UNUSED_KEPT));
                }
                let now = self.now();
                if let Some(exchange) = self.exchange(pending.seq) {
                    exchange.committed = Some((now, reply));
                }
                let progress = Progress::Committed(Delivery { response, keep_open }, delay);
                self.meet(Pending { progress, ..pending }, Point::AfterCommit);
            }
            Progress::Committed(delivery, delay) => {
                let _ = pending.release.send(Passage { delivery: Some(delivery), delay, ending: Ending::Delivered });
            }
        }
    }

    fn take(&mut self, seq: u64) -> Option<Pending> {
        let index = self.held.iter().position(|held| held.seq == seq)?;
        Some(self.held.remove(index))
    }

    /// None once a long-running server has trimmed it from the history.
    fn exchange(&mut self, seq: u64) -> Option<&mut Exchange> {
        let index = self.history.exchanges.binary_search_by_key(&seq, |exchange| exchange.arrived.seq).ok()?;
        self.history.exchanges.get_mut(index)
    }
}

impl Pending {
    fn spoil(self, spoil: Spoil) {
        let (delivery, ending) = match spoil {
            Spoil::Drop => (None, Ending::Dropped),
            Spoil::Fail(status) => {
                let page = Bytes::from_static(b"<html><body><h1>The gateway could not answer.</h1></body></html>");
                let response = http::Response::builder().status(status).header("content-type", "text/html").body(page);
                (response.ok().map(|response| Delivery { response, keep_open: false }), Ending::Failed(status))
            }
        };
        let _ = self.release.send(Passage { delivery, delay: Duration::ZERO, ending });
    }
}
