//! What each step of a plan does.

use std::time::{Duration, Instant};

use super::Driver;
use super::login::Browsing;
use crate::document;
use crate::history::{Expiry, Happening, Name, Outcome, SecretKind, Tamper, Task};
use crate::net::{Spoil, Subject, TrapAction};
use crate::plan::{Action, Options, Signal, Step, Who};
use crate::platform;
use crate::target::TargetError;
use crate::world::Change;

/// Allows for a client that starts a token's clock a little after the reply left, where no operation's end shows when.
const CLOCK_SLACK: Duration = Duration::from_millis(80);
/// For how many tokens in a row one expiry waits. A client with a timer always has a fresh one.
const MOST_WAITS: usize = 2;

impl Driver<'_> {
    /// Takes the step at this index, and waits for its effects.
    pub(super) async fn take(&mut self, step: &Step, index: usize) -> Result<(), TargetError> {
        let options = &step.options;
        let mut awaited = Vec::new();
        match &step.action {
            Action::Login(name) => awaited.push(self.begin(*name, Task::Login, options).await?),
            Action::StartLogin(name) => {
                // A client may make a second login wait for the first.
                let first = !self.flights.iter().any(|flight| flight.task.is_login());
                awaited.extend(Some(self.begin(*name, Task::Login, options).await?).filter(|_| first));
                self.flights.last_mut().expect("just begun").browsing = Browsing::Deferred(None);
            }
            Action::FinishLogin(name) => awaited = self.resume_logins(*name),
            Action::DeviceLogin(name) => awaited.push(self.begin(*name, Task::DeviceLogin, options).await?),
            Action::Logout(name) => awaited.push(self.begin(*name, Task::Logout, options).await?),
            Action::Doctor(name) => awaited.push(self.begin(*name, Task::Doctor, options).await?),
            Action::Call(names) => awaited = self.begin_calls(names.as_slice(), options).await?,
            Action::StartCall(names) => drop(self.begin_calls(names.as_slice(), options).await?),
            Action::Cancel(who) => self.cancel(*who),
            Action::HangUp(who) => self.hang_up(*who),
            Action::Expire(how) => self.expire(self.plan.expiry.unwrap_or(*how), index).await,
            Action::Hold(subject) => {
                self.handle.stage().hold(*subject, options.at.unwrap_or_default());
                return Ok(());
            }
            Action::Advance(subject) => {
                let mut stage = self.handle.stage();
                let earliest = stage.held(*subject).next();
                earliest.into_iter().for_each(|(seq, _)| stage.advance(seq));
            }
            Action::Release(subject) => self.release(*subject).await,
            Action::Drop(subject) => self.spoil(*subject, Spoil::Drop, options),
            Action::Fail(subject) => self.spoil(*subject, Spoil::Fail(options.status.unwrap_or(503)), options),
            Action::Kill(who) => self.kill_all(*who).await?,
            Action::ShutDown(who) => {
                self.shut_down(*who, options.signals.as_deref().unwrap_or(&[Signal::Int, Signal::Term])).await;
            }
            Action::Pause(who) => self.suspend(*who, true).await?,
            Action::Resume(who) => self.suspend(*who, false).await?,
            Action::Restart(who) => self.restart(*who).await?,
            Action::Quit(_) => self.quit().await,
            Action::Survey(who) => self.survey(*who),
            Action::Wait(seconds) => self.idle(Duration::from_secs_f64(*seconds)).await,
            Action::Migrate(how) => self.handle.stage().change(Change::Migrate(*how), Happening::Migrated(*how)),
            Action::Revoke(what) => match options.server.map(|number| usize::from(number.get()) - 1) {
                Some(server) => self.handle.stage().change(Change::RevokeAt(server), Happening::RevokedAt(server)),
                None => self.handle.stage().change(Change::Revoke(*what), Happening::Revoked(*what)),
            },
            Action::Set(table) => {
                document::merge(&mut self.changes, table);
                let config = Box::new(self.plan.config(&self.changes)?);
                self.handle.stage().change(Change::Configure(config), Happening::Configured);
            }
            Action::Tamper(tamper) => self.tamper(*tamper).await?,
            Action::HoldAt(point) => self.arm(point, TrapAction::Hold),
            Action::KillAt(point) => self.arm(point, TrapAction::Kill),
            Action::FailAt(point) => self.arm(point, TrapAction::Fail(point.error)),
            Action::Proceed(who) => self.proceed(*who),
        }
        self.settle_after_waking(step.actors(), &awaited).await;
        Ok(())
    }

    /// Issues short tokens only while the next expiry from this step on is by the clock: with short tokens throughout,
    /// a client with a margin would refresh at every turn.
    pub(super) fn choose_lifetime(&mut self, index: usize) {
        let next = match self.plan.expiries_from(index).next() {
            None if index <= self.plan.steps.len() => self.plan.closing_expiry(),
            next => next,
        };
        let short = next == Some(Expiry::ByClock);
        if short != self.short_since.is_some() {
            let seconds = u64::from(self.plan.staging.margin.or(self.target.file.margin).unwrap_or(0))
                + self.target.file.short_life().as_secs();
            let mut stage = self.handle.stage();
            stage.world.change(Change::StateLifetime(short.then_some(seconds)));
            self.short_since = short.then(|| stage.now().seq);
        }
    }

    pub(super) async fn expire(&mut self, mut how: Expiry, index: usize) {
        if let (Expiry::ByClock, Some(since)) = (how, self.short_since) {
            // A client may refresh of its own accord meanwhile, and then has a token whose time is not up.
            for _ in 0..MOST_WAITS {
                let Some(left) = self.life_left(since) else { break };
                self.idle(left).await;
            }
            if self.life_left(since).is_some() {
                how = Expiry::AtServer;
            }
        }
        self.choose_lifetime(index + 1);
        self.handle.stage().change(Change::ExpireAccessTokens, Happening::Expired(how));
    }

    /// How long it takes until every token that was delivered after this `seq` has run out, unless they all have.
    fn life_left(&self, since: u64) -> Option<Duration> {
        let stage = self.handle.stage();
        let short = stage.history.exchanges.iter().filter(|it| it.issued(SecretKind::Access).is_some());
        let youngest = short.filter_map(|it| it.delivered()).map(|(at, _)| at).filter(|at| at.seq > since).max()?;
        // A client may start the token's clock at any time until the operation that got it is over.
        let receivers = stage.history.operations.iter().filter(|it| it.finished.is_some() && it.spans(youngest));
        let started = receivers.map(|it| it.end().at).fold(youngest.at + CLOCK_SLACK, Duration::max);
        (started + self.target.file.short_life()).checked_sub(stage.elapsed())
    }

    /// The gate stays closed until the requests at it have gone on one by one, so that a loser is answered only after
    /// the winner has saved, and no latecomer overtakes.
    pub(super) async fn release(&mut self, subject: Subject) {
        if subject == Subject::Any {
            self.open_store_gates().await;
        }
        let held: Vec<u64> = self.handle.stage().held(subject).map(|(seq, _)| seq).collect();
        for seq in &held[..held.len().saturating_sub(1)] {
            self.handle.stage().advance(*seq);
            self.settle(&[]).await;
        }
        self.handle.stage().release(subject);
    }

    async fn begin_calls(&mut self, names: &[Name], options: &Options) -> Result<Vec<usize>, TargetError> {
        let mut ids = Vec::new();
        for name in names {
            for _ in 0..options.times.unwrap_or(1) {
                ids.push(self.begin(*name, Task::Call, options).await?);
            }
        }
        Ok(ids)
    }

    fn cancel(&mut self, who: Who) {
        for process in self.find(who) {
            let calls = self.flights.iter().filter(|it| it.process == process && it.task == Task::Call);
            let ids: Vec<usize> = calls.map(|flight| flight.id).collect();
            if let Some(member) = self.member(process).filter(|member| member.long_lived && !ids.is_empty()) {
                ids.iter().for_each(|id| member.session.cancel(*id));
                self.note(Happening::Cancelled(process));
            }
        }
    }

    fn hang_up(&mut self, who: Who) {
        for process in self.find(who) {
            let Some(member) = self.member(process).filter(|member| member.long_lived) else { continue };
            member.long_lived = false;
            member.session.close_input();
            self.note(Happening::Cancelled(process));
            self.conclude_all(process, &Outcome::Interrupted);
        }
    }

    fn spoil(&mut self, subject: Subject, spoil: Spoil, options: &Options) {
        for _ in 0..options.times.unwrap_or(1) {
            self.handle.stage().spoil(subject, options.at.unwrap_or_default(), spoil);
        }
    }

    /// If a process outstays its time, nothing is recorded, and a case that rests on its exit is inconclusive.
    async fn quit(&mut self) {
        self.members.iter_mut().for_each(|member| member.session.close_input());
        let end = Instant::now() + self.target.timeout() / 2;
        while !self.members.is_empty()
            && let Some(left) = end.checked_duration_since(Instant::now())
        {
            self.pump(left).await;
        }
        if self.members.iter().all(|member| member.session.has_exited()) {
            self.note(Happening::Quit);
        }
        self.interrupt(self.find(Who::All)).await;
    }

    fn survey(&mut self, who: Who) {
        for process in self.find(who) {
            let Some(tree) = self.member(process).map(|member| member.session.tree()) else { continue };
            let (listening, arguments) = (platform::listeners(tree), platform::arguments(tree));
            let mut stage = self.handle.stage();
            let arguments = stage.world.redact(&arguments).secrets;
            stage.note(Happening::Surveyed { process, listening, arguments });
        }
    }

    pub(super) async fn tamper(&mut self, tamper: Tamper) -> Result<(), TargetError> {
        if matches!(tamper, Tamper::FillDisk | Tamper::FreeDisk | Tamper::Repoint) {
            self.restart(Who::All).await?;
            self.launcher.disk_full = tamper == Tamper::FillDisk;
        }
        if tamper == Tamper::Repoint {
            self.launcher.point_at(&format!("{}/mcp", self.handle.origins().stranger))?;
        }
        // Under the stage's lock, so that a refresh which a freed lock allows is recorded after the freeing. If the
        // file is not there, nothing is recorded, and a case that rests on it is inconclusive.
        let mut stage = self.handle.stage();
        if self.launcher.store.tamper(tamper, self.target.file.issuer_member.as_deref()).is_ok() {
            stage.note(Happening::Tampered(tamper));
        }
        Ok(())
    }
}
