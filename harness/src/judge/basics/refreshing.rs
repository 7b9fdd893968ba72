//! Finds out what makes a client refresh: a 401, the clock, or either only where its issuer is on the MCP server's origin.

use super::margin::{self, Margin};
use super::probe::{Prober, call};
use super::{Health, Rung, Scope};
use crate::history::{Endpoint, Expiry, Name, Operation};
use crate::plan::{Action, Lifespan, Plan};
use crate::target::TargetFile;
use crate::world::Revision;

/// The cases that report each way of failing to refresh.
pub(super) const ON_401: &str = "refresh/on-401";
pub(super) const BY_CLOCK: &str = "refresh/run-out";

/// What makes a client refresh. Whatever was not tried is taken to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Refreshing {
    /// Where the issuer must be for any of it.
    pub layout: Layout,
    /// A 401, in a process that has called before.
    pub on_401: bool,
    /// A 401, in a new process.
    pub on_401_when_new: bool,
    pub by_clock: bool,
    pub margin: Option<Margin>,
}

/// Where a client can find its issuer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    /// Only where the resource metadata says.
    Usual,
    /// The MCP server's origin has a copy of its metadata.
    Mirrored,
    /// It is on the MCP server's origin.
    SameOrigin,
}

impl Layout {
    /// The plan, and its control, with the issuer there.
    pub fn apply(self, mut plan: Plan) -> Plan {
        let (section, key, value): (_, _, toml::Value) = match self {
            Self::Usual => return plan,
            Self::Mirrored => ("server-metadata", "at", vec!["oauth", "openid", "mcp-origin"].into()),
            Self::SameOrigin => ("issuer", "hosting", "mcp-origin".into()),
        };
        plan.set_world_and_control(section, key, value);
        plan
    }
}

impl Refreshing {
    pub fn find(prober: &mut Prober, scope: Scope) -> Option<Self> {
        let usual = Self::try_in(prober, scope, Layout::Usual)?;
        if usual.works() || scope.revision == Revision::V20250326 {
            return Some(usual);
        }
        let others = [Layout::Mirrored, Layout::SameOrigin].map(|layout| Self::try_in(prober, scope, layout));
        let others: Vec<_> = others.into_iter().collect::<Option<_>>()?;
        Some(others.into_iter().find(|other| other.works()).unwrap_or(usual))
    }

    /// Whether anything makes it refresh.
    pub fn works(self) -> bool {
        self.on_401 || self.on_401_when_new || self.by_clock
    }

    pub fn refreshes_on(self, expiry: Expiry) -> bool {
        match expiry {
            Expiry::AtServer => self.on_401 && self.on_401_when_new,
            Expiry::ByClock => self.by_clock,
        }
    }

    /// The margin to stage with, if it was measured.
    pub fn seconds(self) -> Option<u32> {
        if let Some(Margin::Seconds(seconds)) = self.margin { Some(seconds) } else { None }
    }

    pub fn rungs(self, target: &TargetFile) -> Vec<Rung> {
        let rung = |works: bool, summary: &str, case: &str, other: bool, way: &str| {
            let then = match (self.works(), other) {
                (false, _) => "No race can be staged. If it never refreshes, set `lacks = [\"refresh\"]`.".to_owned(),
                (true, true) => format!("A run lets its tokens expire {way} instead."),
                (true, false) => "The races that this spoils are inconclusive.".to_owned(),
            };
            let details = [format!("It does not, so it fails {case}. {then}")];
            if works { Rung::sound(summary) } else { Rung::new(Health::Doubtful, summary, details) }
        };
        let on_401 = self.refreshes_on(Expiry::AtServer);
        let mut rungs = vec![
            rung(self.on_401, "it refreshes after a 401", ON_401, self.by_clock, "by the clock"),
            rung(self.on_401_when_new, "a new process refreshes after a 401", ON_401, self.by_clock, "by the clock"),
            rung(self.by_clock, "it refreshes a token whose time has run out", BY_CLOCK, on_401, "at the server"),
        ];
        if self.layout != Layout::Usual {
            rungs.push(Rung::new(Health::Doubtful, "it refreshes at an issuer on another origin", [ELSEWHERE.into()]));
        }
        let declared = target.margin.unwrap_or(0);
        let summary = format!("a refresh margin of {declared} s fits");
        let advice = match self.margin.filter(|_| self.works()) {
            None => return rungs,
            Some(Margin::Seconds(seconds)) if seconds == declared => None,
            Some(Margin::Seconds(seconds)) => {
                Some(format!("It is {seconds} s. Each run measures that again unless you set `margin = {seconds}`."))
            }
            Some(Margin::Unbounded) => Some("It refreshes even a token with a quarter of an hour left.".to_owned()),
            Some(Margin::Unknown) => Some("It could not be measured, since a call failed.".to_owned()),
        };
        rungs.push(advice.map_or(Rung::sound(&summary), |advice| Rung::new(Health::Doubtful, &summary, [advice])));
        rungs
    }

    pub fn notes(self, target: &TargetFile) -> Vec<String> {
        let declared = target.margin.unwrap_or(0);
        let margin = self.seconds().filter(|seconds| *seconds != declared && self.works()).map(|seconds| {
            format!(
                "The client refreshes {seconds} s before a token expires, not {declared} s. The races allow for that."
            )
        });
        let expiry = self.only_expiry().map(|expiry| match expiry {
            Expiry::ByClock => {
                format!("Tokens expired by the clock where a case allows it, since the client fails {ON_401}.")
            }
            Expiry::AtServer => {
                format!("Tokens expired at the server where a case allows it, since the client fails {BY_CLOCK}.")
            }
        });
        margin.into_iter().chain(expiry).chain((self.layout != Layout::Usual).then(|| ELSEWHERE.to_owned())).collect()
    }

    /// The way to expire tokens, if just one makes it refresh.
    pub fn only_expiry(self) -> Option<Expiry> {
        let mut working = [Expiry::AtServer, Expiry::ByClock].into_iter().filter(|expiry| self.refreshes_on(*expiry));
        working.next().filter(|_| working.next().is_none())
    }

    fn try_in(prober: &mut Prober, scope: Scope, layout: Layout) -> Option<Self> {
        let (target, mut clock) = (prober.target, None);
        let wants_clock = scope.by_clock || target.expiry == Some(Expiry::ByClock);
        if wants_clock {
            clock = Some(try_clock(prober, layout));
        }
        let kinds = [(Lifespan::Live, "long-lived"), (Lifespan::New, "shared-store")];
        let [live, new] = kinds.map(|(kind, feature)| target.has(feature).then(|| try_401(prober, layout, kind)));
        let (on_401, on_401_when_new) = (live.or(new).unwrap_or(Some(true))?, new.or(live).unwrap_or(Some(true))?);
        if !(wants_clock || on_401 && on_401_when_new) {
            clock = Some(try_clock(prober, layout));
        }
        let (by_clock, margin) = match clock {
            Some(clock) => clock.map(|(works, margin)| (works, Some(margin)))?,
            None => (true, None),
        };
        Some(Self { layout, on_401, on_401_when_new, by_clock, margin })
    }
}

const ELSEWHERE: &str = "The client refreshes only where the MCP server's origin has its issuer's metadata. The races \
                         were staged so, and the cases that cannot be are inconclusive.";

fn try_401(prober: &mut Prober, layout: Layout, processes: Lifespan) -> Option<bool> {
    let mut plan = Plan { processes, ..expiring(prober, Expiry::AtServer) };
    if processes == Lifespan::Live {
        plan.steps.insert(1, call(Name::nth(0)));
    }
    recovers(prober, layout.apply(plan))
}

/// The declared margin is most often right, so its token runs out while the margin is being measured.
fn try_clock(prober: &mut Prober, layout: Layout) -> Option<(bool, Margin)> {
    let mut plan = layout.apply(Plan { processes: Lifespan::New, ..expiring(prober, Expiry::ByClock) });
    let as_declared = recovers(prober, plan.clone());
    let margin = margin::measure(prober, layout)?;
    match margin {
        Margin::Seconds(seconds) if seconds != prober.target.margin.unwrap_or(0) => {
            plan.staging.margin = Some(seconds);
            Some((recovers(prober, plan)?, margin))
        }
        _ => Some((as_declared?, margin)),
    }
}

/// Two calls follow, since a client may fail the one that learns of the expiry.
fn expiring(prober: &Prober, expiry: Expiry) -> Plan {
    prober.after_login([Action::Expire(expiry).into(), call(Name::nth(0)), call(Name::nth(0))])
}

fn recovers(prober: &mut Prober, plan: Plan) -> Option<bool> {
    let history = &prober.run(&plan)?.history;
    let mut after_expiry = history.operations.iter().skip(plan.steps.len() - 3);
    Some(after_expiry.any(Operation::worked) && history.requests_to(Endpoint::Refresh).next().is_some())
}
