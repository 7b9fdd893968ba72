//! The processes of one world and their operations: starting, ending and finding them.

use std::time::Instant;

use super::Driver;
use super::login::Browsing;
use super::streams::{CALM_TICKS, LIMIT, TICK};
use crate::history::{Exchange, Expect, Happening, Name, Operation, Outcome, Process, Sender, Task};
use crate::net::Subject;
use crate::plan::{Browser, Lifespan, Options, Who};
use crate::platform::{self, Activity};
use crate::target::{Ask, Session, Signal, TargetError};

/// A running process.
pub(super) struct Member {
    pub process: Process,
    pub session: Session,
    /// Whether later steps of its name go to it.
    pub long_lived: bool,
    pub paused: bool,
    /// Whether the plan has sent it a signal that may end it.
    pub signalled: bool,
}

/// An operation under way.
pub(super) struct Flight {
    /// Its index in the history.
    pub id: usize,
    pub process: Process,
    pub task: Task,
    /// What its step or its plan demands.
    pub expect: Option<Expect>,
    /// Since when nothing has stood in its way.
    pub free_since: Instant,
    /// How many of the world's requests are known not to be its own.
    pub foreign_requests: usize,
    pub browsing: Browsing,
    pub browser: Option<Browser>,
    pub seen_waiting: bool,
}

impl Driver<'_> {
    /// Asks the process of this name to do something, starting it if need be. Returns the operation's id.
    pub(super) async fn begin(&mut self, name: Name, task: Task, options: &Options) -> Result<usize, TargetError> {
        let (replica, server) = (self.turn_to_replica(name).await?, self.plan.server_of(name));
        let tool = options.tool.as_deref().unwrap_or("whoami");
        let live = match self.plan.processes {
            _ if !self.target.file.has("shared-store") => true,
            _ if name == Name::newcomer_at(server) || !self.target.file.has("long-lived") => false,
            Lifespan::Live => true,
            Lifespan::New => false,
            Lifespan::Mixed => self.names.iter().position(|known| *known == name).is_some_and(|index| index % 2 == 0),
        };
        let long_lived = self.launcher.is_long_lived(task, live);
        let running = self
            .members
            .iter()
            .position(|it| long_lived && it.long_lived && it.process.name == name && !it.session.has_ended());

        // A browser that an earlier call opened as it ended is not this operation's.
        if let Some(member) = running.map(|index| &mut self.members[index])
            && !self.flights.iter().any(|flight| flight.process == member.process)
        {
            let (process, mut stage) = (member.process, self.handle.stage());
            let offers = member.session.take_launches().into_iter();
            offers.for_each(|url| stage.note(Happening::Offered { process, url, launched: true }));
        }

        // Recorded first, so that no request of it can seem to come before it.
        let mut stage = self.handle.stage();
        let started = stage.now();
        let process = running.map_or(Process { name, born: started.seq }, |index| self.members[index].process);
        let id = stage.history.operations.len();
        let (finished, expect) = (None, options.expect);
        let operation = Operation { task, process, replica, server, started, finished, expect, closing: false };
        stage.history.operations.push(operation);
        self.flights.push(Flight {
            id,
            process,
            task,
            expect: options.expect.or(self.plan.expect),
            free_since: Instant::now(),
            foreign_requests: stage.history.exchanges.len(),
            browsing: Browsing::Awaited,
            browser: options.browser,
            seen_waiting: false,
        });
        if running.is_none() {
            // Started under the lock, so that it is enrolled before its first connection is looked up.
            let session = self.launcher.start(task, server, live, tool)?;
            self.members.push(Member { process, session, long_lived, paused: false, signalled: false });
        }
        let index = running.unwrap_or(self.members.len() - 1);
        stage.roster.enrol(Sender::Process(process), self.members[index].session.tree());
        drop(stage);

        self.members[index].session.ask(Ask { id, task, tool: tool.to_owned() });
        self.ticket.set_busy(true);
        Ok(id)
    }

    /// Acts on what a process did.
    pub(super) async fn react(&mut self, process: Process, signal: Signal) {
        match signal {
            Signal::Offer { url, launched } => self.offered(process, url, launched).await,
            Signal::Answer(id, outcome) => {
                let awaited = self.is_working(process);
                self.conclude(id, outcome);
                if awaited && self.member(process).is_some_and(|member| !member.long_lived) {
                    self.await_hang_up(process).await;
                    self.stop(process, true);
                }
            }
            Signal::Gone { how, crashed } => {
                if crashed && !self.is_working(process) && self.member(process).is_some_and(|it| !it.signalled) {
                    self.note(Happening::Died(process, how.clone()));
                }
                self.conclude_all(process, &Outcome::Crashed(how));
                let Some(member) = self.member(process) else { return };
                member.long_lived = false;
                // The helpers that it has left behind are still this process.
                if !(member.session.has_exited() && member.session.is_alive())
                    && let Some(member) = self.remove(process)
                {
                    self.logs.push((process, member.session.kill().await));
                }
            }
        }
    }

    /// Records how an operation ended.
    pub(super) fn conclude(&mut self, id: usize, outcome: Outcome) {
        let Some(index) = self.flights.iter().position(|flight| flight.id == id) else { return };
        self.flights.remove(index);
        let mut stage = self.handle.stage();
        stage.history.operations[id].finished = Some((stage.now(), outcome));
    }

    /// Kills a process. Its operations end as `outcome`.
    pub(super) async fn kill(&mut self, process: Process, outcome: Outcome) {
        let Some(member) = self.remove(process) else { return };
        // Frozen first, so that it cannot react to losing its connections.
        member.session.suspend(true);
        let unattributed = self.unattributed();
        self.handle.stage().disown(process);
        self.conclude_all(process, &outcome);
        self.inspect();
        self.logs.push((process, member.session.kill().await));
        if self.replicas.is_none() {
            self.credit_to_dead(&unattributed, Sender::Process(process)).await;
        }
    }

    /// Asks an idle process to exit, and leaves it to do so. With `may_reuse`, an adapter is kept for later instead.
    pub(super) fn stop(&mut self, process: Process, may_reuse: bool) {
        if self.would_cut_a_request(process) {
            self.note(Happening::Stopped(process));
        }
        let shareable = may_reuse && self.launcher.may_share_adapters();
        let Some(member) = self.member(process) else { return };
        member.long_lived = false;
        if !(shareable && member.session.is_reusable()) {
            member.session.close_input();
        } else if let Some(member) = self.remove(process) {
            self.logs.push((process, member.session.park(self.target)));
        }
    }

    /// Whether ending this process could be what ends a request. One that has exited has made its own choice.
    fn would_cut_a_request(&self, process: Process) -> bool {
        let is_own = |it: &Exchange| it.ended.is_none() && [Sender::Process(process), Sender::Unknown].contains(&it.by);
        self.replicas.is_none()
            && self.members.iter().any(|member| member.process == process && !member.session.has_exited())
            && self.handle.stage().history.exchanges.iter().rev().take(64).any(is_own)
    }

    /// A client that gives up on a request says so before the listener sees it hang up. If it were stopped in between,
    /// the loss would be put down to the harness.
    async fn await_hang_up(&mut self, process: Process) {
        let Some(tree) = self.member(process).map(|member| member.session.tree()) else { return };
        let (began, mut calm) = (Instant::now(), 0);
        while calm < CALM_TICKS
            && self.would_cut_a_request(process)
            && !platform::is_overdue(tree, began.elapsed(), LIMIT)
        {
            calm = if platform::activity(tree) == Activity::Running { 0 } else { calm + 1 };
            tokio::time::sleep(TICK).await;
        }
    }

    /// Ends a process that the plan has no more use for.
    pub(super) async fn dismiss(&mut self, member: Member) {
        let keep = member.long_lived && member.session.is_reusable() && self.launcher.may_share_adapters();
        let log = if keep { member.session.park(self.target) } else { member.session.kill().await };
        self.logs.push((member.process, log));
    }

    pub(super) fn member(&mut self, process: Process) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.process == process)
    }

    pub(super) fn is_working(&self, process: Process) -> bool {
        self.flights.iter().any(|flight| flight.process == process)
    }

    /// The running processes that a step means.
    pub(super) fn find(&self, who: Who) -> Vec<Process> {
        let held: Vec<_> = self.handle.stage().held(Subject::Any).map(|(_, by)| by).collect();
        let all = self.members.iter().map(|member| member.process);
        let callers: Vec<_> = held.iter().filter_map(|by| self.caller_behind(*by)).collect();
        match (who, held.first()) {
            (Who::Holder, Some(Sender::Daemon(process))) => vec![*process],
            (Who::Holder, _) => callers.into_iter().take(1).collect(),
            (Who::Waiter, _) => {
                self.flights.iter().map(|it| it.process).find(|it| !callers.contains(it)).into_iter().collect()
            }
            (Who::All, _) => all.collect(),
            (Who::Named(name), _) => all.filter(|process| process.name == name).collect(),
        }
    }

    /// Whose operation a sender is serving. Where it may serve several, that is most likely the one that began first.
    fn caller_behind(&self, by: Sender) -> Option<Process> {
        let stage = self.handle.stage();
        let mut operations = self.flights.iter().map(|flight| &stage.history.operations[flight.id]);
        match by {
            Sender::Process(process) => Some(process),
            Sender::Replica(replica) => operations.find(|it| it.replica == Some(replica)).map(|it| it.process),
            _ => operations.next().map(|operation| operation.process),
        }
    }

    pub(super) fn conclude_all(&mut self, process: Process, outcome: &Outcome) {
        let ids: Vec<_> = self.flights.iter().filter(|it| it.process == process).map(|it| it.id).collect();
        ids.into_iter().for_each(|id| self.conclude(id, outcome.clone()));
    }

    fn remove(&mut self, process: Process) -> Option<Member> {
        let index = self.members.iter().position(|member| member.process == process)?;
        self.handle.stage().roster.discharge(process);
        Some(self.members.remove(index))
    }
}
