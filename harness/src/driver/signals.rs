//! The steps that kill, suspend, restart and shut down processes, and the replicas behind them.

use std::time::{Duration, Instant};

use super::Driver;
use crate::history::{Happening, Outcome, Process, Sender};
use crate::net::Subject;
use crate::plan::{Signal, Who};
use crate::platform::Signal as Os;
use crate::target::TargetError;

/// How long after a process's death the end of its connections may reach the listener.
const LAST_CLOSE: Duration = Duration::from_millis(500);

impl Driver<'_> {
    pub(super) async fn kill_all(&mut self, who: Who) -> Result<(), TargetError> {
        let processes = self.find(who);
        self.kill_replicas(who).await?;
        self.interrupt(processes).await;
        Ok(())
    }

    /// Kills these processes, whose operations then count as interrupted.
    pub(super) async fn interrupt(&mut self, processes: Vec<Process>) {
        for process in processes {
            self.kill(process, Outcome::Interrupted).await;
        }
    }

    pub(super) async fn suspend(&mut self, who: Who, paused: bool) -> Result<(), TargetError> {
        if self.replicas.is_some() {
            return self.suspend_replicas(who, paused).await;
        }
        for process in self.find(who) {
            let Some(member) = self.member(process).filter(|member| member.paused != paused) else { continue };
            member.paused = paused;
            member.session.suspend(paused);
            self.note(if paused { Happening::Paused(process) } else { Happening::Resumed(process) });
        }
        Ok(())
    }

    /// The held requests whose senders are not known.
    pub(super) fn unattributed(&self) -> Vec<u64> {
        self.handle.stage().held(Subject::Any).filter(|(_, by)| *by == Sender::Unknown).map(|(seq, _)| seq).collect()
    }

    /// Those of these requests whose connections end with a process's death were that process's. Nothing else shows that
    /// a kill has hit the holder, so no other request is cut.
    pub(super) async fn credit_to_dead(&mut self, requests: &[u64], dead: Sender) {
        let began = Instant::now();
        while !requests.is_empty() && began.elapsed() < LAST_CLOSE {
            if self.handle.stage().credit_abandoned(requests, dead) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// Ends the daemons, so that the next call has to read the store.
    pub(super) async fn end_daemons(&mut self) {
        let processes = self.signal_daemons(&self.find(Who::All));
        self.await_exit(&processes).await;
        self.interrupt(processes).await;
    }

    /// The pauses are those of a host that is in a hurry to quit.
    pub(super) async fn shut_down(&mut self, who: Who, signals: &[Signal]) {
        let processes = self.find(who);
        for &process in &processes {
            self.note(Happening::Signalled(process));
            self.conclude_all(process, &Outcome::Interrupted);
            self.member(process).into_iter().for_each(|member| (member.long_lived, member.signalled) = (false, true));
        }
        for signal in signals {
            let (number, pause) = match signal {
                Signal::Int => (Os::INT, 100),
                Signal::Term => (Os::TERM, 400),
                Signal::Hup => (Os::HUP, 100),
                Signal::Kill => (Os::KILL, 100),
            };
            for &process in &processes {
                let Some(member) = self.member(process) else { continue };
                member.session.signal_started(number);
                if *signal == Signal::Kill {
                    self.note(Happening::Killed(process));
                }
            }
            self.idle(Duration::from_millis(pause)).await;
        }
    }

    /// An idle process gets the chance to exit by itself, as under a host that closes its input.
    pub(super) async fn restart(&mut self, who: Who) -> Result<(), TargetError> {
        let processes = self.find(who);
        let is_idle = |process: &&Process| {
            !self.is_working(**process) && !self.members.iter().any(|it| it.process == **process && it.paused)
        };
        let idle: Vec<Process> = processes.iter().filter(is_idle).copied().collect();
        self.kill_replicas(who).await?;
        idle.iter().for_each(|process| self.stop(*process, false));
        self.signal_daemons(&idle);
        self.await_exit(&idle).await;
        self.interrupt(processes).await;
        Ok(())
    }

    /// Signals the daemons that these processes have left behind. Returns the processes that had one.
    fn signal_daemons(&self, processes: &[Process]) -> Vec<Process> {
        let Some(signal) = self.plan.staging.ends_daemon else { return Vec::new() };
        let members = self.members.iter().filter(|it| processes.contains(&it.process) && it.session.has_exited());
        members.clone().for_each(|it| it.session.signal(if signal == Signal::Kill { Os::KILL } else { Os::TERM }));
        members.map(|member| member.process).collect()
    }

    async fn await_exit(&mut self, processes: &[Process]) {
        let end = Instant::now() + self.target.timeout() / 10;
        while self.members.iter().any(|member| processes.contains(&member.process))
            && let Some(left) = end.checked_duration_since(Instant::now())
        {
            self.pump(left).await;
        }
    }
}
