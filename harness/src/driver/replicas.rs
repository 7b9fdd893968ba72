//! The replicas that one world's processes turn to, where the client is a service.

use super::Driver;
use crate::history::{Happening, Name, Outcome, Process, Sender};
use crate::net::Subject;
use crate::plan::Who;
use crate::platform::Tree;
use crate::target::{Lease, TargetError};

pub(super) struct Replicas {
    lease: Lease,
    lives: Vec<Life>,
}

/// The latest life of one replica.
#[derive(Clone, Copy)]
struct Life {
    process: Process,
    /// Its processes, if they are the harness's own.
    tree: Option<Tree>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    Paused,
    Dead,
}

impl Replicas {
    pub fn any_paused(&self) -> bool {
        self.lives.iter().any(|life| life.state == State::Paused)
    }

    pub fn trees(&self) -> impl Iterator<Item = Tree> {
        self.lives.iter().filter(|life| life.state == State::Running).filter_map(|life| life.tree)
    }

    /// Gives the deployment back. Returns what each replica has printed.
    pub async fn end(self) -> Result<Vec<(Process, String)>, TargetError> {
        Ok(self.lives.iter().map(|life| life.process).zip(self.lease.end().await?).collect())
    }
}

impl Driver<'_> {
    /// Waits for a deployment, if the client is a service.
    pub(super) async fn deploy(&mut self) -> Result<(), TargetError> {
        let is_shared = self.target.file.service.as_ref().is_some_and(|service| service.reset.is_some());
        let lease = self.launcher.lease(self.plan.signals_processes());
        // Starting a deployment of its own is this world's work.
        let lease = if is_shared { self.ticket.set_aside(lease).await } else { lease.await };
        let Some(lease) = lease? else { return Ok(()) };
        let mut lives = Vec::new();
        for index in 0..lease.replicas() {
            let tree = lease.start(index).await?;
            lives.push(self.enrol(index, tree));
        }
        self.replicas = Some(Replicas { lease, lives });
        Ok(())
    }

    /// Has the process of this name turn to its replica, which is started again if it has died.
    pub(super) async fn turn_to_replica(&mut self, name: Name) -> Result<Option<Process>, TargetError> {
        let Some((replicas, index)) = self.replicas.as_ref().zip(self.replica_of(name)) else { return Ok(None) };
        let mut life = replicas.lives[index];
        if life.state != State::Dead && replicas.lease.has_ended(index).await {
            self.note(Happening::Died(life.process, "the replica ended by itself".to_owned()));
            life.state = State::Dead;
        }
        if life.state == State::Dead {
            let tree = replicas.lease.start(index).await?;
            life = self.enrol(index, tree);
        }
        self.launcher.turn_to(replicas.lease.values_of(index).await);
        self.replicas.iter_mut().for_each(|replicas| replicas.lives[index] = life);
        Ok(Some(life.process))
    }

    /// Kills the replicas that a step means, and with each the processes that turn to it.
    pub(super) async fn kill_replicas(&mut self, who: Who) -> Result<(), TargetError> {
        for index in self.find_replicas(who) {
            let unattributed = self.unattributed();
            let Some(replicas) = &mut self.replicas else { break };
            let Life { process, tree, state } = replicas.lives[index];
            replicas.lives[index].state = State::Dead;
            if tree.is_some() && state == State::Running {
                // Frozen first, so that it cannot react to losing its connections.
                replicas.lease.suspend(index, true).await?;
            }
            self.handle.stage().roster.discharge(process);
            self.handle.stage().disown(process);
            replicas.lease.kill(index).await?;
            self.credit_to_dead(&unattributed, Sender::Replica(process)).await;
            for caller in self.find(Who::All) {
                if self.replica_of(caller.name) == Some(index) {
                    self.kill(caller, Outcome::Interrupted).await;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn suspend_replicas(&mut self, who: Who, paused: bool) -> Result<(), TargetError> {
        let state = if paused { State::Paused } else { State::Running };
        for index in self.find_replicas(who) {
            let Some(replicas) = self.replicas.as_mut().filter(|it| it.lives[index].state != state) else { continue };
            replicas.lives[index].state = state;
            replicas.lease.suspend(index, paused).await?;
            let process = replicas.lives[index].process;
            self.note(if paused { Happening::Paused(process) } else { Happening::Resumed(process) });
        }
        Ok(())
    }

    /// The living replicas that a step means. A waiter has none of its own if it shares the holder's.
    fn find_replicas(&self, who: Who) -> Vec<usize> {
        let Some(Replicas { lives, .. }) = &self.replicas else { return Vec::new() };
        let sender = self.handle.stage().held(Subject::Any).next().and_then(|(_, by)| by.process());
        let behind = |who| self.replica_of(self.find(who).first()?.name);
        let holder = lives.iter().position(|life| Some(life.process) == sender).or_else(|| behind(Who::Holder));
        let meant = match who {
            Who::Holder => Vec::from_iter(holder),
            Who::Waiter => Vec::from_iter(behind(who).filter(|index| Some(*index) != holder)),
            Who::All => (0..lives.len()).collect(),
            Who::Named(name) => Vec::from_iter(self.replica_of(name)),
        };
        meant.into_iter().filter(|index| lives[*index].state != State::Dead).collect()
    }

    /// The plan's processes take the replicas in turn, in the order of their first steps.
    fn replica_of(&self, name: Name) -> Option<usize> {
        let place = self.names.iter().position(|known| *known == name).unwrap_or(self.names.len());
        Some(place % self.replicas.as_ref()?.lives.len())
    }

    fn enrol(&self, index: usize, tree: Option<Tree>) -> Life {
        let mut stage = self.handle.stage();
        let process = Process { name: Name::replica(index), born: stage.now().seq };
        tree.into_iter().for_each(|tree| stage.roster.enrol(Sender::Replica(process), tree));
        Life { process, tree, state: State::Running }
    }
}
