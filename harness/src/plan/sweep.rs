//! Turns a step that names no store call into one plan for each call that can conflict with a peer's.
//!
//! The plan is first run as it is, which stops nothing. That survey shows the calls.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use wildmatch::WildMatch;

use super::{Action, Plan, Step, StorePoint};
use crate::history::{Call, Endpoint, History, Lock, Moment, Name, StoreCall, StoreEvent, StoreLayout};

/// How many like calls that change nothing are tried. Any more are a loop that waits for something.
const REPEATS_TRIED: usize = 4;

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
    /// The point.
    pub point: StorePoint,
    /// Whether the call there changes the token file, so that the sweep proves nothing without it.
    pub is_vital: bool,
}

impl Learnt {
    /// The plan that shows how a client keeps its tokens.
    pub fn plan() -> Plan {
        let steps = [Action::Login(Name::nth(0)), Action::Expire(crate::history::Expiry::AtServer)];
        let steps = steps.into_iter().map(Step::from).chain([super::generate::call(Name::nth(1))]).collect();
        let title = "A login and two refreshes, with every store call recorded".to_owned();
        Plan { title, watch: true, processes: super::Lifespan::New, steps, ..Plan::default() }
    }

    /// From two runs of [`Learnt::plan`].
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

    /// A plan for each call that the survey shows at the first open point, the most telling first.
    pub fn probes(&self, survey: &History, learnt: &Learnt) -> Vec<Probe> {
        let stops = self.steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.action.store_point()?)));
        let events = survey.store_events(Moment::default(), Moment::NEVER);
        let armings = events.filter(|(_, event)| matches!(event, StoreEvent::Armed(_))).map(|(at, _)| at);
        let Some(((index, open), armed)) = stops.zip(armings).find(|((_, point), _)| point.call.is_none()) else {
            return Vec::new();
        };
        let action = &self.steps[index].action;
        let (calls, files) = (calls_to_count(survey, open.process, armed), Files::of(survey, &learnt.layout));
        let is_own = |process: Option<crate::history::Process>| process.is_some_and(|it| it.name == open.process);
        let mut refreshes =
            survey.requests_to(Endpoint::Refresh).filter(|it| it.arrived > armed && is_own(it.by.process()));
        let sent = refreshes.next().map_or(Moment::NEVER, |refresh| refresh.arrived);
        let forgives = self.config(&toml::Table::new()).is_ok_and(|it| it.token.rotation.forgives_a_lost_reply());

        let mut chosen = Vec::new();
        let mut seen = BTreeMap::<_, usize>::new();
        let mut previous: Option<&StoreCall> = None;
        for (place, (at, call)) in calls.iter().enumerate().filter(|(_, (_, call))| files.matters(call)) {
            let before = previous.replace(call);
            let is_worth = match action {
                Action::HoldAt(_) => files.is_shared(call) && is_news(call, before),
                // No client can save a reply in no time.
                _ if *at > sent && !forgives => false,
                // A process that dies before a call that changes nothing leaves the same files as one call later.
                Action::KillAt(_) => {
                    call.changes() || before.is_some_and(StoreCall::changes) && files.is_last_change(&calls[place..])
                }
                _ => call.likely_error().is_some() && !is_repeat(call, before) && !files.may_unlock(call, *at > sent),
            };
            let pattern = learnt.pattern(&call.file);
            let repeats = seen.entry((call.call.to_string(), pattern.clone(), call.changes())).or_default();
            *repeats += usize::from(is_worth);
            if !is_worth || *repeats > REPEATS_TRIED && !call.changes() {
                continue;
            }
            let matcher = WildMatch::new(&pattern);
            let nth =
                calls[..=place].iter().filter(|(_, it)| it.call == call.call && matcher.matches(&it.file)).count();
            let Ok(nth) = u16::try_from(nth) else { continue };
            let nth = NonZeroU16::new(nth).filter(|nth| nth.get() > 1);
            let point = StorePoint { call: Some(call.call), file: Some(pattern), nth, ..open.clone() };
            let mut plan = self.clone();
            *plan.steps[index].action.store_point_mut().expect("it has one") = point.clone();
            let is_vital = call.changes() && files.token.matches(&call.file);
            chosen.push(((*repeats > 2, files.rank(call)), Probe { plan, point, is_vital }));
        }
        chosen.sort_by_key(|(key, _)| *key);
        chosen.into_iter().map(|(_, probe)| probe).collect()
    }
}

/// The calls that a trap would count, to the end of the operation that it is set for.
fn calls_to_count(survey: &History, name: Name, armed: Moment) -> Vec<(Moment, &StoreCall)> {
    let mut own = survey.operations.iter().filter(|it| it.process.name == name && it.end() > armed && !it.closing);
    let closing = survey.operations.iter().find(|operation| operation.closing);
    let end = own.nth(1).or(closing).map_or(Moment::NEVER, |next| next.started);
    let calls = survey.store_events(armed, end).filter_map(|(at, event)| match event {
        StoreEvent::Made(call) | StoreEvent::Stopped(call, _) => Some((at, call)),
        _ => None,
    });
    calls.filter(|(_, call)| call.process.name == name && !call.file.starts_with('/')).collect()
}

/// Whether a peer that runs just before this call could do more harm than one that runs before the call ahead of it.
fn is_news(call: &StoreCall, before: Option<&StoreCall>) -> bool {
    let follows_open = before.is_some_and(|it| it.call == Call::Open && it.file == call.file);
    let is_idle = matches!(call.call, Call::Close | Call::Sync | Call::Stat)
        && follows_open
        && !before.is_some_and(StoreCall::changes);
    call.call != Call::Close && !is_idle && !is_repeat(call, before)
}

fn is_repeat(call: &StoreCall, before: Option<&StoreCall>) -> bool {
    call.observes() && before.is_some_and(|it| it.call == call.call && it.file == call.file)
}

/// What each file of a survey is to the client.
struct Files<'a> {
    token: WildMatch,
    lock: WildMatch,
    /// The files that one process changes or locks and another looks at, and those that take their names.
    mattering: BTreeSet<&'a str>,
    /// The files that more than one process touches.
    shared: BTreeSet<&'a str>,
}

impl<'a> Files<'a> {
    fn of(survey: &'a History, layout: &StoreLayout) -> Self {
        let token = WildMatch::new(layout.token_file.as_deref().unwrap_or_default());
        let lock = WildMatch::new(layout.lock.as_ref().map_or("", |lock| &lock.file));
        let calls = || survey.store_calls(Moment::default(), Moment::NEVER).map(|(_, call)| call);
        let mut by_file = BTreeMap::<&str, Vec<&StoreCall>>::new();
        calls().for_each(|call| by_file.entry(&call.file).or_default().push(call));
        let is_shared = |calls: &[&StoreCall]| calls.iter().any(|call| call.process != calls[0].process);
        let is_contested = |calls: &[&StoreCall]| {
            // A log is only ever written.
            let depends = |call: &&StoreCall| match call.call {
                Call::Stat => call.access.is_none(),
                Call::Lock | Call::Mkdir | Call::Link | Call::Symlink => true,
                _ => call.observes() || call.manner.exclusive,
            };
            let is_folder =
                calls.iter().any(|it| it.call == Call::Mkdir) && calls.iter().all(|it| it.call != Call::Remove);
            let is_changed = calls.iter().any(|call| call.changes() || call.call == Call::Lock);
            is_shared(calls) && is_changed && !is_folder && calls.iter().any(depends)
        };
        let matters =
            |(file, calls): &(&&str, &Vec<_>)| token.matches(file) || lock.matches(file) || is_contested(calls);
        let mut mattering: BTreeSet<&str> = by_file.iter().filter(matters).map(|(file, _)| *file).collect();
        for call in calls().rev().filter(|call| matches!(call.call, Call::Rename | Call::Link)) {
            let names = [Some(&*call.file), call.from.as_deref()];
            if names.into_iter().flatten().any(|name| mattering.contains(name)) {
                mattering.extend(names.into_iter().flatten());
            }
        }
        let shared = by_file.iter().filter(|(_, calls)| is_shared(calls)).map(|(file, _)| *file).collect();
        Self { token, lock, mattering, shared }
    }

    /// Syncing a directory can fail too.
    fn matters(&self, call: &StoreCall) -> bool {
        let holds_one = || self.mattering.iter().any(|file| file.rsplit_once('/').is_some_and(|it| it.0 == call.file));
        self.mattering.contains(&*call.file) || call.call == Call::Sync && holds_one()
    }

    fn is_shared(&self, call: &StoreCall) -> bool {
        let is_shared = |file: &str| self.shared.contains(file) || self.token.matches(file) || self.lock.matches(file);
        is_shared(&call.file) || call.from.as_deref().is_some_and(is_shared)
    }

    fn is_last_change(&self, rest: &[(Moment, &StoreCall)]) -> bool {
        !rest.iter().any(|(_, call)| call.changes() && self.matters(call))
    }

    /// Whether it may be part of letting go of a lock that is a file of its own.
    fn may_unlock(&self, call: &StoreCall, after_request: bool) -> bool {
        let is_lock = |file: &str| self.lock.matches(file) && !self.token.matches(file);
        is_lock(&call.file) && (after_request || call.call == Call::Remove) || call.from.as_deref().is_some_and(is_lock)
    }

    /// The lower, the more telling.
    fn rank(&self, call: &StoreCall) -> u8 {
        let names = || [Some(&*call.file), call.from.as_deref()].into_iter().flatten();
        let (is_token, is_lock) = (names().any(|it| self.token.matches(it)), names().any(|it| self.lock.matches(it)));
        match call.call {
            _ if is_token && call.changes() => 0,
            Call::Lock if is_lock => 1,
            _ if is_lock && call.changes() => 1,
            Call::Rename | Call::Remove => 2,
            Call::Read if is_token => 3,
            _ if is_token || is_lock => 4,
            _ if call.changes() => 5,
            _ => 6,
        }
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
