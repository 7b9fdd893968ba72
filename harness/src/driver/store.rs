//! The steps that hold, kill and fail a process at its store calls.

use std::time::{Duration, Instant};

use super::Driver;
use super::crew::Member;
use super::streams::{CALM_TICKS, TICK};
use crate::history::{Interference, Outcome};
use crate::net::{Trap, TrapAction};
use crate::plan::{StorePoint, Who};
use crate::platform::{self, Activity};
use crate::target::TargetError;

/// How long a process that has answered may go on working, and so still reach a trap.
const AFTERWORK: Duration = Duration::from_millis(500);

impl Driver<'_> {
    pub(super) fn arm(&mut self, point: &StorePoint, action: TrapAction) {
        // A process that has met an error may have left a lock to be freed by its exit.
        self.launcher.keeps_no_adapter |= matches!(action, TrapAction::Fail(_));
        let file = match point.file.as_deref() {
            Some(StorePoint::TOKEN_FILE) => self.target.token_file(),
            Some(StorePoint::LOCK_FILE) => self.target.lock_file(),
            other => Some(other.unwrap_or("*").to_owned()),
        };
        let (process, call, skip) = (point.process, point.call, point.nth.map_or(0, |nth| nth.get() - 1));
        self.handle.stage().arm(Trap {
            process,
            call,
            file: wildmatch::WildMatch::new(&file.unwrap_or_default()),
            skip,
            action,
        });
    }

    pub(super) fn proceed(&mut self, who: Who) {
        for process in self.find(who) {
            self.handle.stage().proceed(process);
        }
    }

    /// Forgets every trap, and lets every held call go on.
    pub(super) async fn open_store_gates(&mut self) {
        self.handle.stage().disarm();
        self.kill_doomed().await;
        if self.handle.stage().store.held().next().is_some() {
            self.proceed(Who::All);
            self.settle(&[]).await;
        }
    }

    /// Only a new process must work after a store call has failed, and the one that met it may still have the lock.
    pub(super) async fn end_those_that_met_an_error(&mut self) -> Result<(), TargetError> {
        let struck: Vec<_> = {
            let history = &self.handle.stage().history;
            let errors = history.interferences().filter(|(_, _, how)| matches!(how, Interference::Fail(_)));
            errors.map(|(_, call, _)| call.process.name).collect()
        };
        for name in struck {
            self.restart(Who::Named(name)).await?;
        }
        Ok(())
    }

    /// Kills the processes that have reached the call before which they are to die.
    pub(super) async fn kill_doomed(&mut self) {
        loop {
            let Some(process) = self.handle.stage().store.next_doomed() else { return };
            self.hung |= self.handle.stage().history.flooder().is_some();
            self.kill(process, Outcome::Interrupted).await;
        }
    }

    /// Waits while a process is at work that has a trap set, as on a save that it makes after its answer, or that has one
    /// thread held, whose others may go on to use a token.
    pub(super) async fn await_traps(&mut self) {
        let (began, mut calm) = (Instant::now(), 0);
        while calm < CALM_TICKS {
            self.kill_doomed().await;
            let trees: Vec<_> = {
                let gates = &self.handle.stage().store;
                let is_due =
                    |it: &&Member| gates.awaits(it.process.name) || gates.held().any(|held| held == it.process);
                let trees = self.members.iter().filter(is_due).map(|member| member.session.tree());
                trees.filter(|tree| !platform::is_overdue(*tree, began.elapsed(), AFTERWORK)).collect()
            };
            if trees.is_empty() {
                return;
            }
            let running = trees.into_iter().any(|tree| platform::activity(tree) == Activity::Running);
            calm = if self.pump(TICK).await || running { 0 } else { calm + 1 };
        }
    }
}
