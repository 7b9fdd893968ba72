//! Which processes do a client's work: those that were started for it, a daemon that they share, or some that the harness
//! cannot see.

use std::time::Duration;

use super::probe::{Prober, call};
use super::{Basics, Health, Rung};
use crate::history::{Exchange, History, Name, Operation, Sender, Task};
use crate::plan::{Action, Signal, Who};
use crate::platform;

/// What only a process that is started for each caller can show.
const OF_THE_CALLER: [&str; 3] = ["signals", "cancel", "store-calls"];

/// Whether a call was served under the request of a process that had nothing to do.
pub(super) fn shows_daemon(history: &History) -> bool {
    let is_idle = |process, at| !history.operations.iter().any(|it| it.process == process && it.spans(at));
    let unproven = history.operations.iter().filter(|operation| operation.task == Task::Call && !operation.worked());
    let mut meanwhile = unproven.flat_map(|call| history.between(call.started, call.end())).filter(|it| is_served(it));
    meanwhile.any(|it| matches!(it.by, Sender::Process(process) if is_idle(process, it.arrived)))
}

impl Basics {
    /// Takes from a login and its calls what later plans must be staged with.
    pub(super) fn find_host(&mut self, prober: &mut Prober, history: &History) -> Option<()> {
        if history.exchanges.iter().filter(|it| is_served(it)).any(|it| it.by == Sender::Unknown) {
            // Twice the slowest call, since a call that has to refresh does more, and on a busier machine.
            let calls = history.operations.iter().filter(|operation| operation.task == Task::Call);
            let slowest = calls.map(|call| call.end().at - call.started.at).max().unwrap_or_default();
            prober.staging.unseen_work = (2 * slowest).max(Duration::from_millis(50));
            if !platform::is_portable() {
                self.unseen.extend(OF_THE_CALLER);
                self.rungs.extend(prober.target.service.is_none().then(out_of_reach));
            }
        }
        let can_kill = prober.target.has("kill");
        if prober.staging.has_daemon || prober.target.service.is_some() && can_kill {
            let (subject, advice) = match prober.staging.has_daemon {
                true => ("its daemon", "If no call starts it, describe it as a `[service]`; crash cases need that."),
                false => ("every replica", "It must keep its tokens outside its replicas, and `kill` must end them."),
            };
            let recovers = recovers_from(prober, Action::Kill(Who::All))?;
            let summary = format!("a call works after {subject} has been killed");
            self.rungs.push(match recovers {
                true => Rung::sound(summary),
                false => Rung::new(Health::Doubtful, summary, [advice.to_owned()]),
            });
            if prober.staging.has_daemon {
                self.notes
                    .push("A daemon serves its calls, so its store calls and a host's signals are not tried.".into());
                self.unseen.extend(OF_THE_CALLER.into_iter().chain((!recovers).then_some("kill")));
                if recovers && can_kill {
                    self.choose_ending(prober)?;
                }
            }
        }
        self.staging = prober.staging;
        Some(())
    }

    /// SIGTERM lets a daemon finish its work. If it comes back from that unfit, every plan would end in that one failure.
    fn choose_ending(&mut self, prober: &mut Prober) -> Option<()> {
        const SUMMARY: &str = "a call works after its daemon has had SIGTERM";
        const NOTE: &str = "A call fails after its daemon has had SIGTERM, so plans end the daemon with SIGKILL.";
        prober.staging.ends_daemon = Some(Signal::Term);
        if recovers_from(prober, Action::Restart(Who::All))? {
            self.rungs.push(Rung::sound(SUMMARY));
        } else {
            prober.staging.ends_daemon = Some(Signal::Kill);
            self.rungs.push(Rung::new(Health::Doubtful, SUMMARY, [NOTE.to_owned()]));
            self.notes.push(NOTE.to_owned());
        }
        Some(())
    }
}

fn recovers_from(prober: &mut Prober, ending: Action) -> Option<bool> {
    let plan = prober.after_login([call(Name::nth(0)), ending.into(), call(Name::nth(1))]);
    Some(prober.run(&plan)?.history.operations.iter().all(Operation::worked))
}

fn is_served(exchange: &Exchange) -> bool {
    exchange.reply().is_some_and(|reply| reply.served)
}

fn out_of_reach() -> Rung {
    const ADVICE: &str = "A crash case is inconclusive unless killing that process ends its connection. Describe what \
                          sends them as a `[service]`, or add `kill` and `pause` to `lacks`.";
    Rung::new(Health::Doubtful, "its requests come from the process that grantlab started", [ADVICE.to_owned()])
}
