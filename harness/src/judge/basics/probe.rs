//! The small plans of the ladder. They expect nothing and have no closing calls, so no failure is waited out.

use crate::history::{Expect, Happening, Name, Outcome};
use crate::judge::{Recorded, Recordings};
use crate::plan::{Action, Names, Plan, Staging, Step};
use crate::target::TargetFile;
use crate::world::Revision;

pub(super) struct Prober<'a> {
    pub target: &'a TargetFile,
    pub revision: Revision,
    /// What the probes so far have shown about how the client is hosted.
    pub staging: Staging,
    pub recordings: &'a mut Recordings,
}

impl Prober<'_> {
    /// Process `a` logs in, and then these steps are taken.
    pub fn after_login(&self, steps: impl IntoIterator<Item = Step>) -> Plan {
        self.plan([Action::Login(Name::nth(0)).into()].into_iter().chain(steps).collect())
    }

    /// The run of a probe that counts. A hang may be the machine's fault, and a crash is reported but blocks nothing
    /// unless it repeats.
    pub fn run(&mut self, plan: &Plan) -> Option<Recorded> {
        self.recordings.of_control(plan, |it| crashed(it) || it.history.has_hang())
    }

    /// The least that a client must manage before anything else can be judged.
    pub fn login_and_calls(&self) -> Plan {
        let newcomer = self.target.has("shared-store").then(|| call(Name::newcomer()));
        let title = "A plain login and a call".to_owned();
        Plan { title, ..self.after_login([call(Name::nth(0))].into_iter().chain(newcomer)) }
    }

    pub fn call_without_login(&mut self) -> Option<Recorded> {
        self.run(&self.plan(vec![call(Name::nth(0))]))
    }

    /// A client that ignores the proxy would take a real name to the real host. These names can resolve to none.
    pub fn login_through_proxy(&mut self) -> Option<Recorded> {
        let mut plan = self.after_login([call(Name::nth(0))]);
        plan.set_world("names", "mcp", "https://mcp.grantlab.test");
        plan.set_world("names", "a", "https://auth.grantlab.test");
        self.run(&plan)
    }

    fn plan(&self, steps: Vec<Step>) -> Plan {
        let (title, staging) = ("One of the basics".to_owned(), Staging { probe: true, ..self.staging });
        Plan { title, expect: Some(Expect::Either), staging, steps, ..Plan::default() }.under(self.revision)
    }
}

pub(super) fn call(name: Name) -> Step {
    Action::Call(Names::One(name)).into()
}

pub(super) fn crashed(recorded: &Recorded) -> bool {
    let history = &recorded.history;
    history.operations.iter().any(|operation| matches!(operation.outcome(), Some(Outcome::Crashed(_))))
        || history.events.iter().any(|event| matches!(event.what, Happening::Died(..)))
}
