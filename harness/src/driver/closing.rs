//! How every plan ends: all obstacles go, each process calls, and a new one has to refresh with what was stored.

use std::time::{Duration, Instant};

use super::Driver;
use super::login::Browsing;
use crate::history::{Expect, Name, Tamper, Task};
use crate::net::Subject;
use crate::plan::{Options, Who};
use crate::target::TargetError;

impl Driver<'_> {
    pub(super) async fn close(&mut self) -> Result<(), TargetError> {
        let end = self.plan.steps.len();
        self.choose_lifetime(end);
        self.suspend(Who::All, false).await?;
        self.release(Subject::Any).await;
        if self.launcher.store.holds_lock() {
            self.tamper(Tamper::FreeLock).await?;
        }
        let abandoned = self.flights.iter().filter(|flight| matches!(flight.browsing, Browsing::Deferred(_)));
        self.interrupt(abandoned.map(|flight| flight.process).collect()).await;
        self.settle(&self.flights.iter().map(|flight| flight.id).collect::<Vec<_>>()).await;
        self.end_those_that_met_an_error().await?;
        if self.launcher.disk_full {
            self.tamper(Tamper::FreeDisk).await?;
        }

        if self.plan.staging.probe || self.plan.expect == Some(Expect::Refuses) {
            return Ok(());
        }
        let mut failing_since = None;
        let live = self.members.iter().filter(|member| member.long_lived).map(|member| member.process.name);
        for name in live.collect::<Vec<_>>() {
            self.call_patiently(name, &mut failing_since).await?;
        }
        // Only a later refresh proves that the stored refresh token is the live one.
        if let Some(how) = self.plan.closing_expiry().filter(|_| !self.hung) {
            self.expire(how, end).await;
        }
        self.end_daemons().await;
        let only_process = self.names.first().copied().filter(|_| !self.target.file.has("shared-store"));
        for server in self.plan.servers_in_use() {
            failing_since = failing_since.filter(|_| server == 0);
            self.call_patiently(only_process.unwrap_or(Name::newcomer_at(server)), &mut failing_since).await?;
        }
        if !self.plan.proves.is_empty() {
            self.inspect();
        }
        Ok(())
    }

    /// Calls, and again while it may yet work. The target's patience counts from the first of an unbroken run of
    /// failures, whichever process they are of: each has had that long to end its back-off.
    async fn call_patiently(&mut self, name: Name, failing_since: &mut Option<Instant>) -> Result<(), TargetError> {
        let (mut pause, mut refusals) = (Duration::from_millis(20), 0);
        while !self.hung {
            let began = *failing_since.get_or_insert_with(Instant::now);
            let is_last = began.elapsed() > self.target.patience();
            let id = self.begin(name, Task::Call, &Options::default()).await?;
            self.handle.stage().history.operations[id].closing = true;
            self.settle(&[id]).await;

            let (worked, asked_for_login, hopeless) = {
                let stage = self.handle.stage();
                let call = &stage.history.operations[id];
                (
                    call.worked() && stage.history.shows_success(call),
                    call.asked_for_login(),
                    !stage.world.has_grant(call.server),
                )
            };
            refusals += u32::from(asked_for_login);
            if worked {
                *failing_since = None;
            }
            if worked || is_last || hopeless || refusals == 2 || self.plan.expect.is_some_and(|it| it != Expect::Works)
            {
                break;
            }
            self.idle(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
        Ok(())
    }
}
