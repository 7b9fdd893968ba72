//! Every schedule of a small scope.
//!
//! After one expiry, every gate is closed, so that nothing moves unless the schedule says so. A schedule is then a
//! sequence of moves: wake the next process, advance the earliest held request by one gate, or inject a fault.

use std::fmt;

use super::generate::{hold, start_call};
use super::{Action, Lifespan, Names, Plan, Step, Who};
use crate::history::{Expiry, Name};
use crate::net::{Point, Subject};
use crate::world::{Migration, Revocation};

/// The bounds of an exploration.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    /// How many processes wake, each once.
    pub processes: usize,
    /// The most faults in a schedule.
    pub faults: usize,
    /// The most moves in a schedule.
    pub depth: usize,
}

/// The schedules of a scope.
#[derive(Clone, Debug)]
pub struct Schedules {
    scope: Scope,
    all: Vec<Vec<Move>>,
}

impl Schedules {
    /// How many there are.
    pub fn count(&self) -> u64 {
        (self.all.len() * Scope::SETTINGS.len()) as u64
    }

    /// The one with this number, which is below the count.
    pub fn plan(&self, number: u64) -> Plan {
        let (number, orders) = (number as usize, self.all.len());
        self.scope.plan(number, &self.all[number % orders], Scope::SETTINGS[number / orders])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Move {
    Wake,
    Advance,
    Fault(u8),
}

/// Each fault, as people call it and as a step.
fn faults(expiry: Expiry) -> [(&'static str, Action); 8] {
    [
        ("cut the connection", Action::Drop(Subject::Any)),
        ("answer 503", Action::Fail(Subject::Any)),
        ("kill the holder", Action::Kill(Who::Holder)),
        ("kill a waiter", Action::Kill(Who::Waiter)),
        ("suspend the holder", Action::Pause(Who::Holder)),
        ("expire again", Action::Expire(expiry)),
        ("revoke the grant", Action::Revoke(Revocation::Grant)),
        ("migrate the issuer", Action::Migrate(Migration::OtherOrigin)),
    ]
}

impl Scope {
    /// The most schedules that an exploration will list.
    pub const MAX_SCHEDULES: usize = 1_000_000;
    /// A refresh meets a gate before its commit, after it, and at its token's first use.
    const GATES: usize = 3;
    const SETTINGS: [(Expiry, Lifespan); 4] = [
        (Expiry::AtServer, Lifespan::Live),
        (Expiry::AtServer, Lifespan::New),
        (Expiry::ByClock, Lifespan::Live),
        (Expiry::ByClock, Lifespan::New),
    ];

    /// The depth at which a wake or a fault can fall at every stage of one whole refresh.
    pub fn natural_depth(processes: usize, faults: usize) -> usize {
        processes + faults + Self::GATES
    }

    /// All of its schedules, in a fixed order.
    pub fn schedules(self) -> Result<Schedules, String> {
        if self.depth < self.processes {
            return Err(format!("a depth of {} cannot wake {} processes", self.depth, self.processes));
        }
        let mut all = Vec::new();
        self.extend(&mut vec![Move::Wake], &mut all)?;
        Ok(Schedules { scope: self, all })
    }

    /// Processes are alike, so they wake in the order of their names. Advances at the end are left out too, since
    /// every plan ends by opening its gates.
    fn extend(self, moves: &mut Vec<Move>, all: &mut Vec<Vec<Move>>) -> Result<(), String> {
        let asleep = self.processes - moves.iter().filter(|it| **it == Move::Wake).count();
        let spare = self.faults - moves.iter().filter(|it| matches!(it, Move::Fault(_))).count();
        if asleep == 0 && moves.last() != Some(&Move::Advance) {
            all.push(moves.clone());
        }
        if all.len() * Self::SETTINGS.len() > Self::MAX_SCHEDULES {
            return Err(format!("this scope has more than {} schedules; lower one of its bounds", Self::MAX_SCHEDULES));
        }
        let room = self.depth - moves.len();
        let mut next = Vec::new();
        if asleep > 0 {
            next.push(Move::Wake);
        }
        if room > asleep && asleep + spare > 0 {
            next.push(Move::Advance);
        }
        if room > asleep && spare > 0 {
            next.extend((0..faults(Expiry::AtServer).len() as u8).map(Move::Fault));
        }
        for one in next {
            moves.push(one);
            self.extend(moves, all)?;
            moves.pop();
        }
        Ok(())
    }

    fn plan(self, number: usize, moves: &[Move], (expiry, processes): (Expiry, Lifespan)) -> Plan {
        let names: Vec<Name> = (0..self.processes).map(Name::nth).collect();
        let mut steps: Vec<Step> = vec![Action::Login(names[0]).into()];
        if processes == Lifespan::Live {
            steps.push(Action::Call(Names::Many(names.clone())).into());
        }
        steps.extend([
            Action::Expire(expiry).into(),
            hold(Subject::Refresh, Point::BeforeCommit),
            hold(Subject::Refresh, Point::AfterCommit),
            hold(Subject::FirstUse, Point::BeforeCommit),
        ]);
        let mut asleep = names.into_iter();
        steps.extend(moves.iter().filter_map(|one| match one {
            Move::Wake => asleep.next().map(start_call),
            Move::Advance => Some(Action::Advance(Subject::Any).into()),
            Move::Fault(kind) => Some(faults(expiry)[usize::from(*kind)].1.clone().into()),
        }));
        steps.push(Action::Release(Subject::Any).into());
        Plan { title: format!("Schedule {number}"), processes, steps, ..Plan::default() }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { processes, faults: most, depth } = self;
        let kinds = faults(Expiry::AtServer).map(|(name, _)| name).join(", ");
        write!(
            f,
            "every order of up to {depth} moves in which {processes} processes meet one expiry, held requests advance \
             earliest first (before commit, after commit, first use), and at most {most} of these faults falls: \
             {kinds}. Each runs with both kinds of expiry and with both live and new processes, under rotation that \
             revokes the family. Schedules that differ only in the processes' names run once"
        )
    }
}
