//! How every plan ends: all obstacles go, each process calls, and a new one has to refresh with what was stored.

use std::time::{Duration, Instant};

use super::Driver;
use super::login::Browsing;
use crate::history::{Expect, Name, Outcome, SecretKind, Tamper, Task};
use crate::net::Subject;
use crate::plan::{Options, Who};
use crate::rules;
use crate::target::TargetError;

impl Driver<'_> {
    pub(super) async fn close(&mut self) -> Result<(), TargetError> {
        let end = self.plan.steps.len();
        self.choose_lifetime(end);
        self.suspend(Who::All, false);
        self.open_store_gates().await;
        self.release(Subject::Any).await;
        if self.launcher.store.holds_lock() {
            self.tamper(Tamper::FreeLock).await?;
        }
        let abandoned = self.flights.iter().filter(|flight| matches!(flight.browsing, Browsing::Deferred(_)));
        for process in abandoned.map(|flight| flight.process).collect::<Vec<_>>() {
            self.kill(process, Outcome::Interrupted).await;
        }
        self.settle(&self.flights.iter().map(|flight| flight.id).collect::<Vec<_>>()).await;
        if self.launcher.disk_full {
            self.tamper(Tamper::FreeDisk).await?;
        }

        if self.hung || self.plan.expect == Some(Expect::Refuses) {
            return Ok(());
        }
        let live = self.members.iter().filter(|member| member.long_lived).map(|member| member.process.name);
        for name in live.collect::<Vec<_>>() {
            if !self.call_patiently(name).await? {
                return Ok(());
            }
        }
        // Only a later refresh proves that the stored refresh token is the live one.
        if let Some(how) = self.plan.closing_expiry() {
            self.expire(how, end).await;
        }
        let shared = self.target.file.has("shared-store");
        self.call_patiently(self.names.first().copied().filter(|_| !shared).unwrap_or(Name::newcomer())).await?;
        if !self.plan.proves.is_empty() {
            self.inspect();
        }
        Ok(())
    }

    /// Calls, and again while a success is owed and may yet come. Returns whether it is worth going on.
    async fn call_patiently(&mut self, name: Name) -> Result<bool, TargetError> {
        let began = Instant::now();
        let mut pause = Duration::from_millis(20);
        let mut refusals = 0;
        loop {
            let id = self.begin(name, Task::Call, &Options::default())?;
            self.handle.stage().history.operations[id].closing = true;
            self.settle(&[id]).await;

            match self.outcome_if_owed(id) {
                None | Some(Outcome::Worked) => return Ok(true),
                Some(Outcome::Hung(_)) => return Ok(false),
                Some(Outcome::NeedsLogin(_)) => refusals += 1,
                Some(_) => {}
            }
            if refusals == 2 || self.is_grant_revoked() {
                return Ok(true);
            }
            if began.elapsed() > self.target.patience() {
                return Ok(false);
            }
            self.idle(pause).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    fn outcome_if_owed(&self, id: usize) -> Option<Outcome> {
        let history = &self.handle.stage().history;
        let call = &history.operations[id];
        let owed = || self.plan.expect.map_or_else(|| rules::is_owed(history, call), |it| it == Expect::Works);
        call.outcome().filter(|_| call.worked() || owed()).cloned()
    }

    fn is_grant_revoked(&self) -> bool {
        let history = &self.handle.stage().history;
        let mut since_issue = history.exchanges.iter().rev().take_while(|it| it.issued(SecretKind::Access).is_none());
        since_issue.any(|exchange| exchange.reply().is_some_and(|reply| reply.revoked_grant))
    }
}
