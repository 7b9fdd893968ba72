//! Keeps a checker for each configured server, and sums up how each one stands.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::task::JoinSet;

use super::checker::Checker;
use super::reminders::{Reminders, Standing};
use super::sign_in::{Progress, SignIn};
use crate::error::{Error, Result, error};
use crate::home::Stamp;
use crate::{Health, Home, Server, State, Status};

pub(super) struct Monitor {
    home: Home,
    interval: Duration,
    stamp: Stamp,
    /// In the order of `config.yaml`.
    entries: Vec<(String, Result<Watch>)>,
    /// Why the entries are those of an earlier `config.yaml`.
    config_problem: Option<Error>,
    reminders: Reminders,
}

/// What runs for one server. It ends when the server's settings change.
pub(super) struct Watch {
    pub(super) checker: Arc<Checker>,
    pub(super) sign_in: Option<SignIn>,
    _checking: JoinSet<()>,
}

/// All that the page is told. Nothing in it can hold a token.
#[derive(Serialize)]
pub(super) struct Overview {
    profile: String,
    now: i64,
    problem: Option<String>,
    servers: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    status: Status,
    condition: Condition,
    checked_at: Option<i64>,
    health: Option<Health>,
    can_sign_in: bool,
    sign_in: Option<Progress>,
    reminder: bool,
    #[serde(skip)]
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Condition {
    Checking,
    Healthy,
    NeedsLogin,
    Failing,
    Disabled,
}

impl Monitor {
    pub(super) fn start(home: Home, interval: Duration) -> Result<Self> {
        let (stamp, reminders) = (home.stamp(), Reminders::of(&home));
        let mut monitor = Self { home, interval, stamp, entries: Vec::new(), config_problem: None, reminders };
        monitor.load().map(|()| monitor)
    }

    /// While the file cannot be understood, as in the middle of an edit, the last good entries hold.
    pub(super) fn follow_config(&mut self) {
        let stamp = self.home.stamp();
        if stamp != self.stamp {
            self.stamp = stamp;
            let loaded = self.home.require_config().and_then(|()| self.load());
            self.config_problem = loaded.inspect_err(|error| tracing::warn!("{error}")).err();
        }
    }

    /// Gives the reminders that are due at this Unix time.
    pub(super) fn review(&mut self, now: f64) -> Overview {
        let mut rows: Vec<_> = self.entries.iter().map(|(name, watch)| Row::of(name, watch.as_ref())).collect();
        let standings = rows.iter().map(|row| (row.status.name.as_str(), row.standing)).collect();
        let due = self.reminders.review(now as i64, &standings);
        for Row { status, .. } in rows.iter().filter(|row| due.contains(&row.status.name.as_str())) {
            tracing::warn!("reminder for {}: {}", status.name, status.problem.as_deref().unwrap_or_default());
        }
        for row in &mut rows {
            row.reminder = row.status.problem.is_some() && self.reminders.is_open(&row.status.name);
        }
        let problem = self.config_problem.as_ref().map(Error::to_string);
        Overview { profile: self.home.profile().to_owned(), now: now as i64, problem, servers: rows }
    }

    pub(super) fn dismiss(&mut self, name: &str) {
        self.reminders.dismiss(name);
    }

    pub(super) fn watch(&mut self, name: &str) -> Result<&mut Watch> {
        match self.entries.iter_mut().find(|(key, _)| key == name) {
            Some((_, watch)) => watch.as_mut().map_err(|error| error.clone()),
            None => Err(error!(Config, "there is no server {name:?}")),
        }
    }

    pub(super) fn sign_ins(&self) -> impl Iterator<Item = &SignIn> {
        self.entries.iter().filter_map(|(_, watch)| watch.as_ref().ok()?.sign_in.as_ref())
    }

    fn load(&mut self) -> Result<()> {
        let servers = self.home.servers()?;
        let mut earlier: HashMap<_, _> = self.entries.drain(..).collect();
        for (name, server) in servers {
            let watch = server.map(|server| match earlier.remove(&name) {
                Some(Ok(watch)) if watch.checker.server.settings() == server.settings() => watch,
                _ => Watch::start(server, self.interval),
            });
            self.entries.push((name, watch));
        }
        Ok(())
    }
}

impl Watch {
    fn start(server: Server, interval: Duration) -> Self {
        let (checker, mut checking) = (Checker::new(server), JoinSet::new());
        if checker.server.settings().enabled {
            checking.spawn(checker.clone().keep_checking(interval));
        }
        Self { checker, sign_in: None, _checking: checking }
    }
}

impl Row {
    fn of(name: &str, watch: Result<&Watch, &Error>) -> Self {
        let mut status = match watch {
            Ok(watch) => watch.checker.server.status(),
            Err(error) => Status::broken(name.to_owned(), error),
        };
        let watch = watch.ok().filter(|_| status.state != State::Disabled);
        let check = watch.and_then(|watch| watch.checker.latest());
        // The files come first: they show a dead grant even while its last access token still works.
        let (condition, standing) = match (status.state, check.as_ref().map(|check| (check, &check.outcome))) {
            (State::Disabled, _) => (Condition::Disabled, Standing::Healthy),
            (State::NeedsLogin, _) => (Condition::NeedsLogin, Standing::NeedsLogin),
            (State::Broken, _) => (Condition::Failing, Standing::Failing),
            (_, None) => (Condition::Checking, Standing::Unknown),
            (_, Some((_, Ok(_)))) => (Condition::Healthy, Standing::Healthy),
            (_, Some((check, Err(error)))) => {
                status.problem = Some(error.to_string());
                match error.needs_login() {
                    true => (Condition::NeedsLogin, Standing::NeedsLogin),
                    false if check.is_first_outage() => (Condition::Failing, Standing::Unknown),
                    false => (Condition::Failing, Standing::Failing),
                }
            }
        };
        // A token that the server no longer takes has no lifetime left, whatever it came with.
        status.expires_at.take_if(|_| condition == Condition::NeedsLogin);
        Self {
            status,
            condition,
            checked_at: check.as_ref().map(|check| check.at as i64),
            health: check.and_then(|check| check.outcome.ok()).filter(|_| condition == Condition::Healthy),
            can_sign_in: watch.is_some_and(|watch| watch.checker.server.settings().uses_oauth()),
            sign_in: watch.and_then(|watch| watch.sign_in.as_ref()?.progress(&watch.checker)),
            reminder: false,
            standing,
        }
    }
}
