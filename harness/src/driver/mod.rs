//! Carries out a plan on real processes, and records everything in one order. It does not judge.

mod closing;
mod crew;
mod descriptors;
mod login;
mod pace;
mod provision;
mod replicas;
mod signals;
mod steps;
mod store;
mod streams;
mod wait;

use std::collections::HashSet;
use std::net::Ipv4Addr;

use tokio::task::JoinSet;

pub use pace::{Pace, Ticket};

use crate::history::{Endpoint, Happening, History, Name, Output, Process, Recording, Sender};
use crate::net::{Handle, Lab};
use crate::plan::Plan;
use crate::target::{Launcher, LoginTurn, Target, TargetError};
use crew::{Flight, Member};
use replicas::Replicas;

/// Runs one plan in a world and a store of its own. No process or file outlives it, even if it is cancelled.
pub async fn drive(plan: &Plan, target: &Target, mut ticket: Ticket) -> Result<Recording, TargetError> {
    let _descriptors = ticket.set_aside(descriptors::reserve(plan)).await;
    // Before the first step, since waiting for it later would stretch a hold.
    let login_turn = ticket.set_aside(target.login_turns.take()).await;
    let config = plan.config(&toml::Table::new())?;
    let mut lab =
        Lab::start_at(&target.file.network.clone().unwrap_or_default(), config.clone(), rand::random()).await?;
    lab.handle.stage().roster.has_daemons = plan.staging.has_daemon;
    let mcp_urls = lab.handle.stage().world.mcp_urls();
    let mut launcher = Launcher::new(target, mcp_urls.clone(), &plan.needs)?;
    if plan.uses_names() {
        launcher.route_through(&lab.start_proxy(Ipv4Addr::LOCALHOST.into()).await?)?;
    }
    if plan.watches_store() && target.file.has("store-calls") {
        launcher.feed = Some(lab.watch_store(launcher.store.root()));
    }
    let mut driver = Driver {
        plan,
        target,
        names: plan.names(),
        handle: lab.handle.clone(),
        ticket,
        members: Vec::new(),
        flights: Vec::new(),
        replicas: None,
        launcher,
        login_turn,
        browsers: JoinSet::new(),
        visited: HashSet::new(),
        logs: Vec::new(),
        changes: toml::Table::new(),
        short_since: None,
        streams_awaited: 0,
        hung: false,
    };
    driver.provide()?;
    driver.deploy().await?;
    for (index, step) in plan.steps.iter().enumerate() {
        driver.handle.stage().begin_step();
        driver.choose_lifetime(index);
        driver.take(step, index).await?;
        driver.pass_login_turn(index);
        // Only written cases judge the store, and a search at every step would slow generated ones.
        if !plan.proves.is_empty() || plan.staging.probe {
            driver.inspect();
        }
        if driver.hung {
            break;
        }
    }
    driver.close().await?;
    let history = driver.finish().await?;
    let origins = lab.handle.stage().world.origins();
    Ok(Recording { history, config, origins, mcp_urls })
}

struct Driver<'a> {
    plan: &'a Plan,
    target: &'a Target,
    names: Vec<Name>,
    handle: Handle,
    ticket: Ticket,
    /// The running processes. Dropped, and so killed, before the launcher removes their store.
    members: Vec<Member>,
    /// The operations under way, the earliest first.
    flights: Vec<Flight>,
    replicas: Option<Replicas>,
    launcher: Launcher<'a>,
    login_turn: Option<LoginTurn<'a>>,
    browsers: JoinSet<login::Progress>,
    visited: HashSet<String>,
    /// What each ended process printed, still with its secrets.
    logs: Vec<(Process, String)>,
    /// What `set` steps have laid over the world.
    changes: toml::Table,
    /// The `seq` since which tokens have been issued short, while they are.
    short_since: Option<u64>,
    /// How many exchanges there were when event streams were last waited for.
    streams_awaited: usize,
    /// Whether an operation has hung. More steps would then only add more waiting to the same verdict.
    hung: bool,
}

impl Driver<'_> {
    fn note(&self, what: Happening) {
        self.handle.stage().note(what);
    }

    fn inspect(&mut self) {
        let mut stage = self.handle.stage();
        let files = self.launcher.store.inspect(|text| stage.world.redact(text).secrets);
        stage.note(Happening::Inspected(files));
    }

    /// Ends every process, and takes the secrets out of all that they said. That comes last because a verifier is
    /// printed before the world can know it.
    async fn finish(mut self) -> Result<History, TargetError> {
        let mut history = std::mem::take(&mut self.handle.stage().history);
        while let Some(member) = self.members.pop() {
            self.dismiss(member).await;
        }
        if let Some(replicas) = self.replicas.take() {
            self.logs.extend(replicas.end().await?);
        }
        if self.target.file.has("one-shot") {
            // Such a client is its own user's browser.
            let visits = history.exchanges.iter_mut().filter(|it| it.request.endpoint == Endpoint::Authorize);
            visits.for_each(|visit| visit.by = Sender::Browser);
        }
        let stage = self.handle.stage();
        let redact = |text: &mut String| *text = stage.world.redact(text).text;
        let outcomes = history.operations.iter_mut().filter_map(|operation| operation.finished.as_mut());
        outcomes.filter_map(|(_, outcome)| outcome.message_mut()).for_each(redact);
        for event in &mut history.events {
            if let Happening::Offered { url: text, .. }
            | Happening::CalledBack { url: text, .. }
            | Happening::Died(_, text) = &mut event.what
            {
                redact(text);
            }
        }
        self.logs.sort_by_key(|(process, _)| process.born);
        let logs = self.logs.iter().filter(|(_, log)| !log.is_empty());
        history.outputs =
            logs.map(|(process, log)| Output { process: *process, log: stage.world.redact(log) }).collect();
        Ok(history)
    }
}
