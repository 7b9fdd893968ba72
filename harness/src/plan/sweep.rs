//! Turns a step that names no store call into one plan for each call that can conflict with a peer's.
//!
//! The plan is first run as it is, which stops nothing. That survey shows the calls.

use std::collections::BTreeSet;
use std::num::NonZeroU16;

use wildmatch::WildMatch;

use super::conflicts::{Conflict, Purpose, Trace};
use super::{Action, Plan, Staging, StorePoint, Who};
use crate::history::{History, Lock, Moment, StoreEvent, StoreLayout};

/// What two worlds have shown of a client's store.
#[derive(Clone, Debug, Default)]
pub struct Learnt {
    /// How it keeps its tokens. The files are patterns, which match in any world.
    pub layout: StoreLayout,
    /// The words in the names of one world's files. A word that another world has too is no accident.
    words: BTreeSet<String>,
}

/// One plan of a sweep.
#[derive(Clone, Debug)]
pub struct Probe {
    /// The plan, with its point filled in.
    pub plan: Plan,
    /// Whether the call there changes the token file, so that the sweep proves nothing without it.
    pub is_vital: bool,
}

impl Learnt {
    /// From two runs of one plan, in which a login is followed by other processes' refreshes.
    pub fn of(one: &History, other: &History) -> Self {
        let files = other.store_calls(Moment::default(), Moment::NEVER).map(|(_, call)| &call.file);
        let words = files.flat_map(|file| file.split(['/', '.']).chain(file.split(['/', '.', '-', '_'])));
        let mut learnt = Self { layout: StoreLayout::of(one), words: words.map(str::to_owned).collect() };
        let StoreLayout { token_file, lock, .. } = learnt.layout.clone();
        learnt.layout.token_file = token_file.map(|file| learnt.pattern(&file));
        learnt.layout.lock = lock.map(|lock| Lock { file: learnt.pattern(&lock.file), ..lock });
        learnt
    }

    /// A file's name with `*` for whatever may differ next time: a random word, a pid, a counter, the hash of a URL.
    fn pattern(&self, file: &str) -> String {
        let is_steady = |word: &str| !word.contains(char::is_numeric) && self.words.contains(word);
        // A shorter piece of a random word could recur by chance.
        let is_steady_piece = |piece: &&str| piece.len() >= 4 && is_steady(piece);
        let mut pattern = String::new();
        for part in file.split_inclusive(['/', '.']) {
            let word = part.trim_end_matches(['/', '.']);
            if word.is_empty() || is_steady(word) {
                pattern.push_str(part);
                continue;
            }
            let head = word.split(['-', '_']).next().filter(is_steady_piece).map_or(0, |piece| piece.len() + 1);
            let tail =
                word[head..].rsplit(['-', '_']).next().filter(is_steady_piece).map_or(0, |piece| piece.len() + 1);
            pattern.extend([&word[..head], "*", &part[(word.len() - tail).max(head)..]]);
        }
        pattern
    }
}

impl Plan {
    /// The most points that a plan may leave open.
    pub const MAX_OPEN_POINTS: usize = 2;

    /// Whether its processes' store calls are recorded.
    pub fn watches_store(&self) -> bool {
        self.watch || self.store_points().next().is_some()
    }

    /// Whether it stands for one plan at each store call.
    pub fn is_sweep(&self) -> bool {
        self.store_points().any(|point| point.call.is_none())
    }

    /// The point of each step that holds, kills or fails at a store call.
    pub fn store_points(&self) -> impl Iterator<Item = &StorePoint> {
        self.steps.iter().filter_map(|step| step.action.store_point())
    }

    /// The first run that it takes. A sweep's shows the calls, and proves nothing by itself.
    pub fn survey(&self) -> Self {
        match self.is_sweep() {
            true => Self { proves: Vec::new(), staging: Staging { may_miss: true, ..self.staging }, ..self.clone() },
            false => self.clone(),
        }
    }

    /// How many store calls it stops if it reaches all of its points.
    pub fn stops(&self) -> usize {
        self.store_points().filter(|point| point.call.is_some()).count()
    }

    /// Those points, for people.
    pub fn points(&self) -> String {
        let named = self.store_points().filter(|point| point.call.is_some());
        named.map(StorePoint::to_string).collect::<Vec<_>>().join(" and ")
    }

    /// One plan of a sweep as a case of its own, with no point left open.
    pub fn settled(&self) -> Self {
        let mut plan = Self { title: format!("{}: {}", self.title, self.points()), core: false, ..self.clone() };
        plan.steps.retain(|step| step.action.store_point().is_none_or(|point| point.call.is_some()));
        plan
    }

    /// A plan for each call that the survey shows at the first open point, the most telling first.
    pub fn probes(&self, survey: &History, learnt: &Learnt) -> Vec<Probe> {
        let stops = self.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.action.store_point()?)));
        let events = survey.store_events(Moment::default(), Moment::NEVER);
        let armings = events.filter(|(_, event)| matches!(event, StoreEvent::Armed(_))).map(|(at, _)| at);
        let Some(((index, open), armed)) = stops.zip(armings).find(|((_, point), _)| point.call.is_none()) else {
            return Vec::new();
        };
        // A hold that ends in a kill leaves what a kill there would.
        let dies = self.steps[index..].iter().any(|step| step.action == Action::Kill(Who::Named(open.process)));
        let purpose = match self.steps[index].action {
            Action::HoldAt(_) if !dies => Purpose::Preempt,
            Action::FailAt(_) => Purpose::Fail,
            _ => Purpose::Crash,
        };
        let forgives = self.config(&toml::Table::new()).is_ok_and(|it| it.token.rotation.forgives_a_lost_reply());
        let trace = Trace::of(survey, open.process, armed, &learnt.layout);

        let probe = |Conflict { place, is_vital }| {
            let call = trace.calls[place].1;
            let file = learnt.pattern(&call.file);
            let pattern = WildMatch::new(&file);
            let like = trace.calls[..=place].iter().filter(|(_, it)| it.call == call.call && pattern.matches(&it.file));
            let nth = NonZeroU16::new(like.count().try_into().ok()?).filter(|nth| nth.get() > 1);
            let mut plan = self.clone();
            *plan.steps[index].action.store_point_mut()? =
                StorePoint { call: Some(call.call), file: Some(file), nth, ..open.clone() };
            Some(Probe { plan, is_vital })
        };
        trace.conflicts(purpose, forgives).into_iter().filter_map(probe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_keeps_only_what_recurs() {
        let words = ["store", "lab", "json", "tmp", "tokens", "turn", "turn-1", "a", "mcp-auth"];
        let learnt = Learnt { words: words.map(str::to_owned).into(), ..Learnt::default() };
        for (file, pattern) in [
            ("store/lab.json", "store/lab.json"),
            ("store/.tmpQzXwVu", "store/.*"),
            ("store/lab.json.4711.tmp", "store/lab.json.*.tmp"),
            ("store/tmpqzx_a", "store/*"),
            ("store/turn-1", "store/turn-*"),
            ("store/.mcp-auth/9f86d0_tokens.json", "store/.mcp-auth/*_tokens.json"),
            ("store/turn-tokens", "store/turn-*tokens"),
        ] {
            assert_eq!(learnt.pattern(file), pattern);
            assert!(WildMatch::new(pattern).matches(file));
        }
    }
}
