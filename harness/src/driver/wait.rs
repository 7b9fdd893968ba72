//! Decides when the processes have done all that they can, so that the next step may be taken.
//!
//! How long the driver waits changes which situations occur, never what a history means.

use std::future::pending;
use std::time::{Duration, Instant};

use futures_util::future::select_all;

use super::Driver;
use super::crew::{Flight, Member};
use super::login::Browsing;
use super::replicas::Replicas;
use crate::history::{Expect, Happening, Name, Outcome, Process, Sender, Task};
use crate::net::Subject;
use crate::platform::{self, Activity, Tree};
use crate::target::Signal;
use crate::world::Migration;

/// How long processes must be idle to count as waiting. One that sleeps for less before it acts is not missed.
const QUIET: Duration = Duration::from_millis(150);
/// How long a login may be idle once the browser is done, where a client would be right to drop the response.
const LOGIN_QUIET: Duration = Duration::from_millis(1500);
const SHORTEST_TICK: Duration = Duration::from_millis(3);
const LONGEST_TICK: Duration = Duration::from_millis(25);
/// More requests than this for one operation are a loop.
const MAX_REQUESTS: usize = 400;

impl Driver<'_> {
    /// Waits until these operations have ended, unless the plan stands in their way, and until all others are at rest.
    pub(super) async fn settle(&mut self, awaited: &[usize]) {
        self.settle_after_waking(&[], awaited).await;
    }

    /// The same, where all was at rest until the processes of these names were asked to do something.
    pub(super) async fn settle_after_waking(&mut self, woken: &[Name], awaited: &[usize]) {
        let began = Instant::now();
        let (mut quiet, mut tick, unseen_work) = (Duration::ZERO, SHORTEST_TICK, self.plan.staging.unseen_work);
        loop {
            let obstructed = self.enforce_limits().await;
            let active = self.active_processes();
            let may_go_on = obstructed || !self.flights.iter().any(|it| awaited.contains(&it.id) && !is_deferred(it));
            // A client that spins while it waits is never quiet.
            if active.is_empty() || may_go_on && self.are_overdue(&active, began.elapsed()) {
                break;
            }
            let slept = if may_go_on { tick } else { LONGEST_TICK };
            if self.pump(slept).await {
                self.ticket.set_busy(true);
                (quiet, tick) = (Duration::ZERO, SHORTEST_TICK);
                continue;
            }
            tick = (tick * 2).min(LONGEST_TICK);

            let activity = self.joint_activity(woken, &active);
            self.ticket.set_busy(activity == Activity::Running || quiet < unseen_work);
            if activity == Activity::Running {
                // A busy process seems idle now and then, which must not add up. One that polls is idle far more often.
                quiet = quiet.saturating_sub(slept / 4);
                continue;
            }
            quiet += slept;
            if may_go_on && (quiet >= QUIET + unseen_work || activity == Activity::Blocked) {
                self.note_waiting(&active);
                break;
            }
            if quiet >= LOGIN_QUIET + unseen_work {
                self.end_stuck_logins().await;
            }
        }
        self.await_streams().await;
        self.await_helpers().await;
        self.await_traps().await;
    }

    /// Waits while a helper is at work that an exited process has left behind.
    async fn await_helpers(&mut self) {
        let began = Instant::now();
        let is_at_work = |member: &Member| {
            let tree = member.session.tree();
            member.session.has_exited()
                && platform::activity(tree) == Activity::Running
                && !platform::is_overdue(tree, began.elapsed(), QUIET)
        };
        while self.members.iter().any(is_at_work) {
            self.pump(Duration::from_millis(1)).await;
        }
    }

    /// Lets time pass, still answering the processes.
    pub(super) async fn idle(&mut self, time: Duration) {
        let end = Instant::now() + time;
        self.ticket.set_busy(false);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.pump(if self.flights.is_empty() { left } else { left.min(QUIET) }).await;
            self.enforce_limits().await;
        }
        self.ticket.set_busy(true);
    }

    /// Handles the next thing that happens within `limit`. Returns whether anything did.
    pub(super) async fn pump(&mut self, limit: Duration) -> bool {
        tokio::select! {
            biased;
            (process, signal) = next_signal(&mut self.members) => self.react(process, signal).await,
            Some(progress) = self.browsers.join_next() => progress.into_iter().for_each(|it| self.browsed(it)),
            () = self.handle.stirred() => self.approve_devices(),
            () = tokio::time::sleep(limit) => {
                let Self { members, flights, .. } = self;
                let working = members.iter_mut().filter(|member| flights.iter().any(|it| it.process == member.process));
                return working.map(|member| member.session.look_for_launches()).fold(false, |any, found| any | found);
            }
        }
        true
    }

    /// Ends the operations that hang or loop. Returns whether the plan obstructs anything, which stops their clocks.
    async fn enforce_limits(&mut self) -> bool {
        self.kill_doomed().await;
        let (held, requests) = {
            let stage = self.handle.stage();
            (
                stage.held(Subject::Any).next().is_some() || stage.store.held().next().is_some(),
                stage.history.exchanges.len(),
            )
        };
        let paused = self.members.iter().any(|it| it.paused) || self.replicas.iter().any(Replicas::any_paused);
        let obstructed = held || paused || self.launcher.store.holds_lock();
        let limit = self.target.timeout();
        let (shared, mut offenders) = (Vec::from_iter(self.shared_trees()), Vec::new());
        for flight in &mut self.flights {
            if obstructed || is_deferred(flight) {
                flight.free_since = Instant::now();
            }
            let tree = self.members.iter().find(|it| it.process == flight.process).map(|it| it.session.tree());
            // A caller is idle while the daemon or the replica that works for it waits for a core.
            let is_overdue = |tree: &Tree| platform::is_overdue(*tree, flight.free_since.elapsed(), limit);
            if tree.as_ref().is_some_and(is_overdue) && shared.iter().all(is_overdue) {
                offenders.push((flight.process, format!("no answer in {} s", limit.as_secs())));
            } else if requests - flight.foreign_requests > MAX_REQUESTS {
                let history = &self.handle.stage().history;
                let own = history.during(&history.operations[flight.id]).count();
                flight.foreign_requests = requests - own;
                if own > MAX_REQUESTS {
                    offenders.push((flight.process, format!("over {MAX_REQUESTS} requests for one {}", flight.task)));
                }
            }
        }
        for (process, why) in offenders {
            self.hung = true;
            self.kill(process, Outcome::Hung(why)).await;
        }
        obstructed
    }

    /// The processes with an operation that is not simply waiting for the plan.
    fn active_processes(&self) -> Vec<Process> {
        let stage = self.handle.stage();
        let is_active = |member: &&Member| {
            let work = self.flights.iter().filter(|it| it.process == member.process && !is_deferred(it)).count();
            let at_store = stage.store.held().filter(|held| *held == member.process).count();
            work > at_store + stage.held(Subject::Any).filter(|(_, by)| *by == Sender::Process(member.process)).count()
        };
        // A replica may be busy with other cases. Each call through it is at rest once it has a held request for each.
        let replica_of = |flight: &Flight| stage.history.operations[flight.id].replica;
        let is_held_up = |replica| {
            let calls = self.flights.iter().filter(|flight| replica_of(flight) == Some(replica)).count();
            calls <= stage.held(Subject::Any).filter(|(_, by)| *by == Sender::Replica(replica)).count()
        };
        let waits_for_replica = |member: &&Member| {
            self.flights.iter().filter(|it| it.process == member.process).filter_map(replica_of).any(is_held_up)
        };
        let members = self.members.iter().filter(|member| !member.paused && !waits_for_replica(member));
        members.filter(is_active).map(|member| member.process).collect()
    }

    /// A process that is only short of a core is waited for, or its race would be missed.
    fn are_overdue(&self, active: &[Process], taken: Duration) -> bool {
        let members = self.members.iter().filter(|member| active.contains(&member.process));
        let mut trees = members.map(|member| member.session.tree()).chain(self.shared_trees());
        trees.all(|tree| platform::is_overdue(tree, taken, self.target.timeout() / 4 + self.plan.staging.unseen_work))
    }

    /// Running if any process is, and blocked if all are. While each woken one is still at work it has freed nothing for
    /// the rest, who are then not looked at: that would cost every step as much as there are processes.
    fn joint_activity(&self, woken: &[Name], active: &[Process]) -> Activity {
        let only_woken = !woken.is_empty() && woken.iter().all(|name| active.iter().any(|it| it.name == *name));
        if self.shared_trees().any(|tree| platform::activity(tree) == Activity::Running) {
            return Activity::Running;
        }
        let mut joint = Activity::Blocked;
        for process in active.iter().filter(|process| !only_woken || woken.contains(&process.name)) {
            match self.activity(*process) {
                Activity::Running => return Activity::Running,
                activity => joint = joint.min(activity),
            }
        }
        joint
    }

    /// The daemons and the replicas, which work for any process.
    fn shared_trees(&self) -> impl Iterator<Item = Tree> {
        let daemons = self.members.iter().filter(|member| self.plan.staging.has_daemon && member.session.has_exited());
        daemons.map(|member| member.session.tree()).chain(self.replicas.iter().flat_map(Replicas::trees))
    }

    /// A thread that is blocked says nothing about the process's other operations.
    fn activity(&self, process: Process) -> Activity {
        let tree = self.members.iter().find(|member| member.process == process).map(|member| member.session.tree());
        let operations = self.flights.iter().filter(|flight| flight.process == process).count();
        match tree.map_or(Activity::Idle, platform::activity) {
            Activity::Blocked if operations > 1 => Activity::Idle,
            activity => activity,
        }
    }

    fn note_waiting(&mut self, active: &[Process]) {
        let mut stage = self.handle.stage();
        for process in active {
            let flights = self.flights.iter_mut().filter(|flight| flight.process == *process);
            let news = flights.fold(false, |news, flight| news | !std::mem::replace(&mut flight.seen_waiting, true));
            if news && !stage.held(Subject::Any).any(|(_, by)| by.may_serve(*process)) {
                stage.note(Happening::Waiting(*process));
            }
        }
    }

    /// A client that drops a bad response is right to go on listening for a good one, which will never come.
    async fn end_stuck_logins(&mut self) {
        let impostor = self.handle.stage().history.when(&Happening::Migrated(Migration::Impostor)).is_some();
        let has_token = |flight: &Flight| {
            let history = &self.handle.stage().history;
            history.shows_token(&history.operations[flight.id])
        };
        let is_stuck = |flight: &&Flight| {
            let may_refuse = impostor || flight.expect.is_some_and(|expect| expect != Expect::Works);
            let over = flight.browsing == Browsing::DeadEnd || flight.browsing == Browsing::CalledBack && may_refuse;
            flight.task == Task::Login && over && !has_token(flight)
        };
        for process in self.flights.iter().filter(is_stuck).map(|flight| flight.process).collect::<Vec<_>>() {
            self.kill(process, Outcome::Stuck).await;
        }
    }
}

fn is_deferred(flight: &Flight) -> bool {
    matches!(flight.browsing, Browsing::Deferred(Some(_)))
}

async fn next_signal(members: &mut [Member]) -> (Process, Signal) {
    if members.is_empty() {
        return pending().await;
    }
    let signals = members.iter_mut().map(|member| Box::pin(async { (member.process, member.session.next().await) }));
    select_all(signals).await.0
}
