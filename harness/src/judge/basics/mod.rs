//! The short ladder that a run begins with: log in, call, refresh after a 401 and by the clock, measure the margin.
//!
//! Its results choose how the races are staged. A rung that fails is reported once, as the cause of what it blocks.

mod attachment;
mod hosting;
mod margin;
mod probe;
mod refreshing;
mod staging;
mod store;

use std::collections::BTreeSet;

use grantlab_reports::Case;

use super::{Doubt, Judge, Recorded, Recordings};
use crate::history::{Endpoint, Expiry, Operation, Outcome, Task};
use crate::plan::sweep::Learnt;
use crate::plan::{Plan, Staging};
use crate::rules::Run;
use crate::target::TargetFile;
use crate::world::Revision;
pub use attachment::adapter_start;
use probe::Prober;
use refreshing::Refreshing;

/// The case under which a client that cannot even log in and call is reported.
pub const PLAIN_LOGIN: &str = "transport/plain-login";
/// The case under which a crash in any other probe is.
pub const CRASH: &str = "basics/crash";

/// What a client was seen to manage. The default takes everything for granted.
#[derive(Clone, Debug, Default)]
pub struct Basics {
    /// Each rung, up to the first that leaves nothing to judge.
    pub rungs: Vec<Rung>,
    /// The failures that only the ladder saw: of the plain login, or a crash.
    pub failures: Vec<Case>,
    /// What a report must say of how its races were staged.
    pub notes: Vec<String>,
    /// What its store calls showed.
    pub learnt: Learnt,
    /// The most points that one sweep tries, if there is a limit.
    pub most_points: Option<usize>,
    watching: store::Watching,
    /// What the way in which it is hosted asks of every plan.
    staging: Staging,
    cannot_log_in: bool,
    /// Why it does not work through the proxy, if it does not.
    unproxied: Option<String>,
    refreshing: Option<Refreshing>,
    /// The features that its kind turned out not to have.
    unseen: Vec<&'static str>,
    /// The rules that it breaks in every plan alike.
    habits: BTreeSet<&'static str>,
}

/// Which rungs a run has use for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// The revision that the servers speak.
    pub revision: Revision,
    /// Whether tokens expire at the server.
    pub at_server: bool,
    /// Whether tokens expire by the clock.
    pub by_clock: bool,
    /// Whether any site goes by a name, which only the proxy answers for.
    pub names: bool,
    /// Whether any plan has to know the token file, the lock or the store calls.
    pub store: bool,
    /// Whether to try what no verdict depends on, for advice on the target file.
    pub advice: bool,
}

/// One step of the ladder.
#[derive(Clone, Debug)]
pub struct Rung {
    /// How it went.
    pub health: Health,
    /// What was checked, or found.
    pub summary: String,
    /// What happened instead, and what to do.
    pub details: Vec<String>,
}

/// How a [`Rung`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// As it should.
    Sound,
    /// A run works, but could be faster or say more.
    Doubtful,
    /// A run would say nothing about the client.
    Broken,
}

impl Scope {
    /// Widens the scope to what this plan needs.
    pub fn include(&mut self, plan: &Plan) {
        self.at_server |= plan.expiries_from(0).any(|how| how == Expiry::AtServer);
        self.by_clock |= plan.expiries_from(0).any(|how| how == Expiry::ByClock);
        self.names |= plan.uses_names();
        let needs_a_file = |feature| ["token-file", "lock-file", "issuer-member"].contains(&feature);
        self.store |= plan.watches_store() || plan.requirements().any(needs_a_file);
    }
}

impl Basics {
    /// Climbs the ladder. Each turn asks for all the probes that can run side by side.
    pub fn climb(target: &TargetFile, scope: Scope, recordings: &mut Recordings) -> Option<Self> {
        let mut prober = Prober { target, revision: scope.revision, staging: Staging::default(), recordings };
        prober.staging.has_daemon = hosting::shows_daemon(&prober.run(&prober.login_and_calls())?.history);
        let plan = prober.login_and_calls();
        let login = prober.run(&plan)?;
        let mut basics = Self { rungs: attachment::rungs(target, &login.history), ..Self::default() };
        if !login.history.operations.iter().all(Operation::worked) {
            basics.cannot_log_in = true;
            basics.failures.push(basics.failure(PLAIN_LOGIN, target, &plan, &login, |_| true));
            return Some(basics);
        }

        basics.find_host(&mut prober, &login.history)?;
        let unseen = basics.unseen.clone();
        let has = |feature| target.has(feature) && !unseen.contains(&feature);
        let tokenless = (scope.advice && !has("one-shot")).then(|| prober.call_without_login());
        let named = scope.names && has("https-proxy") && scope.revision != Revision::V20250326;
        let proxied = named.then(|| prober.login_through_proxy());
        let expires = (scope.at_server || scope.by_clock) && has("refresh");
        if expires {
            basics.refreshing = Some(Refreshing::find(&mut prober, scope)?);
        }
        if let Some(tokenless) = tokenless {
            basics.rungs.push(attachment::asks_for_login(&tokenless?.history));
        }
        if let Some(refreshing) = &basics.refreshing {
            basics.rungs.extend(refreshing.rungs(target));
            basics.notes.extend(refreshing.notes(target));
        }
        if let Some(proxied) = proxied {
            basics.unproxied = first_failure(&proxied?);
            basics.rungs.push(attachment::proxy(basics.unproxied.as_deref()));
        }
        if scope.store && has("store-calls") && has("shared-store") && !has("one-shot") {
            basics.learn_store(&mut prober)?;
        }
        basics.observe(target, &login, recordings);
        Some(basics)
    }

    pub(super) fn lacks(&self, feature: &str) -> bool {
        self.unseen.contains(&feature)
    }

    pub(super) fn has_habit(&self, rule: &str) -> bool {
        self.habits.contains(rule)
    }

    /// Takes from the probes what kind of client this is, and what no later case may be there to report.
    fn observe(&mut self, target: &TargetFile, login: &Recorded, recordings: &Recordings) {
        let history = &login.history;
        let calls = history.operations.iter().filter(|operation| operation.task == Task::Call);
        let runs_tool = |call| history.during(call).any(|it| it.reply().is_some_and(|reply| reply.ran_tool));
        self.unseen.extend((!calls.clone().all(runs_tool)).then_some("tool-call"));
        let mut requests = history.requests_to(Endpoint::Mcp).map(|exchange| &exchange.request);
        let listens = requests.any(|it| it.method == "GET" && it.headers.get("mcp-session-id").is_some());
        self.unseen.extend((!listens).then_some("event-stream"));

        for (plan, recorded) in recordings.all() {
            let breaches = Run::of(recorded).assess(|_| false).breaches;
            self.habits.extend(breaches.iter().filter(|breach| breach.text().habit).map(|breach| breach.rule));
            if probe::crashed(recorded) && self.failures.is_empty() {
                self.failures.push(self.failure(CRASH, target, plan, recorded, |_| false));
            }
            if let Some(hung) = recorded.history.operations.iter().find(|operation| operation.hung()) {
                self.notes.push(format!("A {} hung while the basics were tried.", hung.task));
            }
        }
        self.notes.dedup();
    }

    /// A probe as a case, with the rules that are judged everywhere and those that are `staged`.
    fn failure(
        &self,
        id: &str,
        target: &TargetFile,
        plan: &Plan,
        recorded: &Recorded,
        staged: fn(&str) -> bool,
    ) -> Case {
        let judge = Judge { target, basics: self };
        let mut ruling =
            judge.read(plan, recorded.clone(), &mut Recordings::default()).expect("a probe has no control");
        ruling.breaches = Run::of(recorded).assess(staged).breaches;
        ruling.doubt = first_failure(recorded).map(Doubt::firm);
        Case { reason: first_failure(recorded), ..ruling.case(id, plan, false) }
    }
}

impl Rung {
    fn sound(summary: impl Into<String>) -> Self {
        Self::new(Health::Sound, summary, [])
    }

    fn new(health: Health, summary: impl Into<String>, details: impl IntoIterator<Item = String>) -> Self {
        Self { health, summary: summary.into(), details: details.into_iter().collect() }
    }
}

fn first_failure(recorded: &Recorded) -> Option<String> {
    let failed = recorded.history.operations.iter().find(|operation| !operation.worked())?;
    let outcome = failed.outcome().map(Outcome::to_string).unwrap_or_default();
    Some(format!("{}'s {} {outcome}.", failed.process, failed.task))
}
