//! What each rule makes of a history: whether its situation occurred, and whether it was broken. Each is one function, in
//! the file of its area. The judge draws the verdicts.

mod authorize;
mod callback;
pub mod catalog;
mod challenge;
mod destination;
mod device;
mod discovery;
mod durability;
mod evidence;
mod exposure;
mod fence;
mod flow;
mod issuer;
pub(crate) mod ledger;
mod network;
mod process;
mod refresh;
mod registration;
mod repetition;
mod resource;
mod scope;
mod secrets;
mod servers;
pub mod situations;
mod store;
mod token;
mod transport;

use std::cell::OnceCell;
use std::collections::BTreeSet;

use crate::history::{Exchange, History, Moment, Operation, Recording};
use crate::world::{Config, Origins};
use destination::Leak;
use ledger::Ledger;

/// Every area's checks. A rule with no check is judged by its cases' `expect` alone.
const AREAS: &[&[Check]] = &[
    fence::CHECKS,
    issuer::CHECKS,
    network::CHECKS,
    refresh::CHECKS,
    store::CHECKS,
    challenge::CHECKS,
    discovery::CHECKS,
    registration::CHECKS,
    authorize::CHECKS,
    callback::CHECKS,
    token::CHECKS,
    resource::CHECKS,
    scope::CHECKS,
    device::CHECKS,
    transport::CHECKS,
    repetition::CHECKS,
    secrets::CHECKS,
    process::CHECKS,
    servers::CHECKS,
];

/// A history, and what a rule may know besides.
pub struct Run<'a> {
    /// What happened.
    pub history: &'a History,
    /// The world's behaviours at the start.
    pub config: &'a Config,
    /// Where its sites were.
    pub origins: &'a Origins,
    /// The URL that clients were given.
    pub mcp_url: &'a str,
    pub(crate) ledger: Ledger<'a>,
    leaks: OnceCell<Vec<Leak<'a>>>,
}

/// What the rules made of one history.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    /// The first breach of each broken rule.
    pub breaches: Vec<Breach>,
    /// The rules whose situations occurred.
    pub exercised: BTreeSet<&'static str>,
}

/// A broken rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breach {
    /// Its id.
    pub rule: &'static str,
    /// What happened, and to whom.
    pub message: String,
    /// The moments that show it. The last is the offence.
    pub witnesses: Vec<Moment>,
    /// Whether it rests on a deadline, and so counts only if it repeats on a quiet machine.
    pub timed: bool,
}

/// How one rule is judged.
struct Check {
    rule: &'static str,
    reach: Reach,
    judge: fn(&Run, &mut Judgement),
}

/// Which histories a check reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Everywhere,
    WhereStaged,
    AcrossServers,
}

/// What one check has to say.
#[derive(Default)]
struct Judgement {
    exercised: bool,
    breach: Option<(String, Vec<Moment>)>,
}

impl<'a> Run<'a> {
    /// A history that may still be growing, or may have lost its beginning.
    pub fn new(history: &'a History, config: &'a Config, origins: &'a Origins, mcp_url: &'a str) -> Self {
        Self { history, config, origins, mcp_url, ledger: Ledger::new(history), leaks: OnceCell::new() }
    }

    /// A finished plan.
    pub fn of(recording: &'a Recording) -> Self {
        Self::new(&recording.history, &recording.config, &recording.origins, &recording.mcp_urls[0])
    }

    /// The MCP revision that the server speaks, which is the one that the client is judged by.
    pub fn revision(&self) -> &'static str {
        self.config.mcp.revision.as_str()
    }

    /// Applies the revision's rules: those that hold everywhere, and those for which `staged` is true.
    pub fn assess(&self, staged: impl Fn(&str) -> bool) -> Assessment {
        self.apply(|check| check.reach == Reach::Everywhere || check.reach == Reach::WhereStaged && staged(check.rule))
    }

    /// Applies the rules about several MCP servers in one history.
    pub fn assess_across_servers(&self) -> Assessment {
        self.apply(|check| check.reach == Reach::AcrossServers)
    }

    /// The first breach of one rule.
    pub fn breach_of(&self, rule: &str) -> Option<Breach> {
        self.apply(|check| check.rule == rule).breaches.pop()
    }

    fn apply(&self, chosen: impl Fn(&Check) -> bool) -> Assessment {
        let mut assessment = Assessment::default();
        let applies = |rule| catalog::find(rule).is_ok_and(|rule| rule.level_in(self.revision()).is_some());
        for check in checks().filter(|check| chosen(check) && applies(check.rule)) {
            let mut judgement = Judgement::default();
            (check.judge)(self, &mut judgement);
            if judgement.exercised {
                assessment.exercised.insert(check.rule);
            }
            if let Some((message, witnesses)) = judgement.breach {
                assessment.add(Breach { rule: check.rule, message, witnesses, timed: false });
            }
        }
        assessment
    }

    fn leaks(&self) -> &[Leak<'a>] {
        self.leaks.get_or_init(|| destination::leaks(self))
    }
}

impl Breach {
    /// The rule's text and attributes.
    pub fn text(&self) -> &'static catalog::Rule {
        catalog::find(self.rule).expect("every rule that can be broken has a text")
    }
}

impl Assessment {
    /// Adds a breach, unless its rule is already known to be broken.
    pub fn add(&mut self, breach: Breach) {
        self.exercised.insert(breach.rule);
        if self.breaches.iter().all(|known| known.rule != breach.rule) {
            self.breaches.push(breach);
        }
    }
}

impl Check {
    /// A rule whose breach is an accident: a replay, a leak, a request that the server had to refuse.
    const fn everywhere(rule: &'static str, judge: fn(&Run, &mut Judgement)) -> Self {
        Self { rule, reach: Reach::Everywhere, judge }
    }

    /// A rule whose breach is a habit, such as a missing header. It is judged only in the cases that prove it, or one
    /// habit would fail every case.
    const fn where_staged(rule: &'static str, judge: fn(&Run, &mut Judgement)) -> Self {
        Self { rule, reach: Reach::WhereStaged, judge }
    }

    /// A rule about what one MCP server's login does to another's.
    const fn across_servers(rule: &'static str, judge: fn(&Run, &mut Judgement)) -> Self {
        Self { rule, reach: Reach::AcrossServers, judge }
    }
}

impl Judgement {
    /// Says whether the rule's situation occurred.
    fn exercised_if(&mut self, occurred: bool) {
        self.exercised |= occurred;
    }

    /// Says that the rule was broken. Only the first breach is kept.
    fn broken(&mut self, message: String, witnesses: impl IntoIterator<Item = Moment>) {
        self.breach.get_or_insert_with(|| (message, witnesses.into_iter().collect()));
    }
}

/// Whether a rule has a check of its own, and so can say whether its situation occurred.
pub fn has_check(rule: &str) -> bool {
    checks().any(|check| check.rule == rule)
}

fn checks() -> impl Iterator<Item = &'static Check> {
    AREAS.iter().copied().flatten()
}

/// The last few requests of an operation, then its end.
pub(crate) fn last_moments(history: &History, operation: &Operation) -> Vec<Moment> {
    let mut last: Vec<&Exchange> = history.during(operation).rev().take(3).collect();
    last.reverse();
    last.iter().map(|exchange| exchange.arrived).chain(operation.finished.as_ref().map(|(at, _)| *at)).collect()
}
