//! What becomes of the client's processes themselves.

use super::{Check, Judgement, Run, last_moments};
use crate::history::{Happening, Outcome};

pub(super) const CHECKS: &[Check] = &[Check::everywhere("process.no-crash", no_crash)];

fn no_crash(run: &Run, judgement: &mut Judgement) {
    for operation in &run.history.operations {
        judgement.exercised_if(true);
        if let Some(crash @ Outcome::Crashed(_)) = operation.outcome() {
            let message = format!("{}'s {} {crash}.", operation.process, operation.task);
            judgement.broken(message, last_moments(run.history, operation));
        }
    }
    for event in &run.history.events {
        if let Happening::Died(process, how) = &event.what {
            judgement.broken(format!("{process} crashed with nothing to do ({how:.240})."), [event.at]);
        }
    }
}
