//! The schedules in which processes are stopped at their store calls, as sweeps with one or two open points.

use super::generate::{call, hold, start_call};
use super::suite::Case;
use super::{Action, Lifespan, Plan, Step, StorePoint, Who};
use crate::history::{Expiry, Name};
use crate::net::{Point, Subject};

/// Every sweep with at most this many preemptions.
pub fn sweeps(preemptions: usize) -> Vec<Case> {
    let [a, b, c, d] = [0, 1, 2, 3].map(Name::nth);
    let stop = |name| Step::from(Action::HoldAt(StorePoint::each(name)));
    let go_on = |name| Step::from(Action::Proceed(Who::Named(name)));
    let open = || Step::from(Action::Release(Subject::Refresh));

    let killed = [hold(Subject::Refresh, Point::BeforeCommit), start_call(a), Action::Kill(Who::Holder).into(), open()];
    let starts = [("clean", Vec::new()), ("after-kill", killed.to_vec())];
    let gates = [
        ("no-gate", None),
        ("before-commit", Some(hold(Subject::Refresh, Point::BeforeCommit))),
        ("after-commit", Some(hold(Subject::Refresh, Point::AfterCommit))),
    ];
    // What follows once `b` is held.
    let orders = [
        ("one", 1, vec![start_call(c), go_on(b), start_call(d)]),
        ("each-once", 2, vec![stop(c), start_call(c), go_on(b), go_on(c), start_call(d)]),
        ("first-twice", 2, vec![start_call(c), stop(b), go_on(b), open(), start_call(d), go_on(b)]),
    ];

    let mut cases = Vec::new();
    for (order, _, rest) in orders.iter().filter(|(_, count, _)| *count <= preemptions) {
        for ((start, prelude), (place, gate)) in
            starts.iter().flat_map(|start| gates.iter().map(move |gate| (start, gate)))
        {
            let mut steps: Vec<Step> = vec![Action::Login(a).into(), Action::Expire(Expiry::AtServer).into()];
            steps.extend(prelude.iter().cloned().chain([stop(b), call(b)]).chain(gate.clone()));
            steps.extend(rest.iter().cloned().chain([open()]));
            let title = format!("Preemptions at store calls: {order}, {start}, {place}");
            let plan = Plan { title, processes: Lifespan::New, steps, ..Plan::default() };
            cases.push(Case { id: format!("explored/{order}-{start}-{place}"), plan });
        }
    }
    cases
}

/// What [`sweeps`] covers, for a report.
pub fn scope(preemptions: usize) -> String {
    let second = match preemptions {
        2.. => {
            " A second preemption falls at each conflicting store call of the second process, or at each later one of the first."
        }
        _ => "",
    };
    format!(
        "At the store: three new processes meet one expiry, on a clean store and on what a killed holder left. The first \
         is held before each of its conflicting store calls while the second runs, with refreshes passing freely, held \
         before commit, and held after it.{second} No other fault falls in these schedules."
    )
}
