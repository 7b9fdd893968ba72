//! Which of a process's store calls are worth stopping. A call is left out only where another point shows the same.

use std::collections::{BTreeMap, BTreeSet};

use wildmatch::WildMatch;

use crate::history::layout::is_within;
use crate::history::{Call, Endpoint, Exchange, History, Moment, Name, StoreCall, StoreEvent, StoreLayout};

/// How many like tries at a lock between two requests are points. Any more are a loop that waits for it.
const TRIES: usize = 8;

/// What is to happen at a point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Preempt,
    Crash,
    Fail,
}

/// A call that is worth stopping.
pub(super) struct Conflict {
    /// Its index in the trace.
    pub place: usize,
    /// Whether it changes the token file.
    pub is_vital: bool,
}

/// What one process did in a survey, from when a trap was set for it.
pub(super) struct Trace<'a> {
    /// The calls that the trap would count.
    pub calls: Vec<(Moment, &'a StoreCall)>,
    requests: Vec<&'a Exchange>,
    files: Files<'a>,
}

impl<'a> Trace<'a> {
    pub fn of(survey: &'a History, name: Name, armed: Moment, layout: &StoreLayout) -> Self {
        let is_own = |it: &&Exchange| it.end() > armed && it.by.process().is_some_and(|by| by.name == name);
        let requests = survey.exchanges.iter().filter(is_own).collect();
        Self { calls: calls_to_count(survey, name, armed), requests, files: Files::of(survey, layout) }
    }

    /// The most telling first. Unless the server `forgives` a lost reply, nothing can be asked of a process that dies or
    /// meets an error once its refresh is sent.
    pub fn conflicts(&self, purpose: Purpose, forgives: bool) -> Vec<Conflict> {
        let files = &self.files;
        let refresh = self.requests.iter().find(|it| it.request.endpoint == Endpoint::Refresh);
        let sent = refresh.map_or(Moment::NEVER, |refresh| refresh.arrived);
        // Of like calls, those nearest to the request for tokens tell most.
        let asked = self.requests.iter().rfind(|it| matches!(it.request.endpoint, Endpoint::Refresh | Endpoint::Token));
        let exchange = asked.map_or(0, |asked| self.calls.partition_point(|(at, _)| *at < asked.arrived));
        let setbacks = self.requests.iter().filter(|it| it.refusal().is_some() || it.held.is_some());
        let setbacks: Vec<Moment> = setbacks.map(|it| it.end()).collect();
        let calls = || self.calls.iter().enumerate().filter(|(_, (_, call))| files.matters(call));
        let last_change = calls().rfind(|(_, (_, call))| call.changes()).map(|(place, _)| place);
        let last_turn = calls().rfind(|(_, (_, call))| files.is_turn(call)).map_or(usize::MAX, |(place, _)| place);

        let (mut turns, mut is_locked, mut previous) = (0, false, None::<(usize, &StoreCall)>);
        let (mut looks, mut tries) = (BTreeSet::new(), BTreeMap::<_, usize>::new());
        let mut chosen = Vec::new();
        let mut rest = calls().peekable();
        while let Some((place, &(at, call))) = rest.next() {
            let before = previous.replace((place, call));
            if before.is_some_and(|(_, before)| files.continues(before, call, rest.peek().map(|(_, next)| next.1))) {
                continue;
            }
            let is_lock = call.files().any(|file| files.is_lock(file));
            // A look means something new only once the process has locked, unlocked, saved or been refused.
            let phase = (turns, setbacks.partition_point(|it| *it < at));
            let stretch = self.requests.partition_point(|it| it.arrived < at);
            let tried = tries.entry((stretch, call.call, &call.file, call.changes())).or_default();
            let is_new = match call.call {
                Call::Close => false,
                _ if call.changes() => true,
                Call::Lock | Call::Unlock => *tried < TRIES,
                _ => looks.insert((phase, call.call, &call.file)) && (*tried < TRIES || !is_lock),
            };
            *tried += usize::from(is_new);

            let opened = before.is_some_and(|(_, it)| it.call == Call::Open && it.file == call.file);
            let is_afterwork = place > last_turn;
            let is_worth = match purpose {
                Purpose::Preempt if !is_new || !files.is_shared(call) => false,
                Purpose::Preempt if call.changes() || files.is_turn(call) => true,
                // What is open stays as it is, unless someone writes into it.
                Purpose::Preempt if opened && (call.call == Call::Stat || !files.is_rewritten(call)) => false,
                // Under the lock a peer can only look, and sees the same until the next change.
                Purpose::Preempt if is_locked && !is_lock => false,
                Purpose::Preempt => !is_afterwork || before.is_some_and(|(place, _)| place == last_turn),
                _ if at > sent && !forgives => false,
                // A process that dies before a call that changes nothing leaves the same files as one call later.
                Purpose::Crash => call.changes() || last_change.is_some() && before.map(|it| it.0) == last_change,
                Purpose::Fail if !is_new || call.likely_error().is_none() || files.may_unlock(call, at > sent) => false,
                Purpose::Fail if call.changes() || files.token.matches(&call.file) => true,
                // Any other file is tried with one error for each time that it is opened.
                Purpose::Fail if opened && call.observes() => false,
                Purpose::Fail => !is_afterwork && (call.access.is_some() || is_lock),
            };
            if is_worth {
                let is_vital = call.changes() && files.token.matches(&call.file);
                chosen.push((
                    (*tried > 2, files.rank(call, at < sent), place.abs_diff(exchange)),
                    Conflict { place, is_vital },
                ));
            }
            if is_new && files.is_turn(call) {
                turns += 1;
            }
            if is_lock && files.is_turn(call) {
                is_locked = files.takes_lock(call);
            }
        }
        chosen.sort_by_key(|(key, _)| *key);
        chosen.into_iter().map(|(_, conflict)| conflict).collect()
    }
}

/// The calls that a trap would count, to the end of the operation that it is set for.
fn calls_to_count(survey: &History, name: Name, armed: Moment) -> Vec<(Moment, &StoreCall)> {
    let mut own = survey.operations.iter().filter(|it| it.process.name == name && it.end() > armed && !it.closing);
    let closing = survey.operations.iter().find(|operation| operation.closing);
    let end = own.nth(1).or(closing).map_or(Moment::NEVER, |next| next.started);
    let events = survey.store_events(armed, end).take_while(|(_, event)| **event != StoreEvent::Disarmed);
    let calls = events.filter_map(|(at, event)| match event {
        StoreEvent::Made(call) | StoreEvent::Stopped(call, _) => Some((at, call)),
        _ => None,
    });
    calls.filter(|(_, call)| call.process.name == name && !call.file.starts_with('/')).collect()
}

/// What each file of a survey is to the client.
struct Files<'a> {
    token: WildMatch,
    lock: WildMatch,
    taken_by: Option<Call>,
    /// The files that are written to under their own names.
    written: BTreeSet<&'a str>,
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
            |(file, calls): &(&&str, &Vec<_>)| token.matches(file) || is_within(&lock, file) || is_contested(calls);
        let mut mattering: BTreeSet<&str> = by_file.iter().filter(matters).map(|(file, _)| *file).collect();
        for call in calls().rev().filter(|call| matches!(call.call, Call::Rename | Call::Link)) {
            if call.files().any(|file| mattering.contains(file)) {
                mattering.extend(call.files());
            }
        }
        let shared = by_file.iter().filter(|(_, calls)| is_shared(calls)).map(|(file, _)| *file).collect();
        let written = calls().filter(|call| call.call == Call::Write).map(|call| &*call.file).collect();
        Self { token, lock, taken_by: layout.lock.as_ref().map(|lock| lock.taken_by), written, mattering, shared }
    }

    fn is_lock(&self, file: &str) -> bool {
        is_within(&self.lock, file)
    }

    /// Syncing a directory can fail too.
    fn matters(&self, call: &StoreCall) -> bool {
        let holds_one = || self.mattering.iter().any(|file| file.rsplit_once('/').is_some_and(|it| it.0 == call.file));
        self.mattering.contains(&*call.file) || call.call == Call::Sync && holds_one()
    }

    /// Whether it is only a part of what the call before it began: a write between two others, or one more byte range
    /// of a database's lock.
    fn continues(&self, before: &StoreCall, call: &StoreCall, next: Option<&StoreCall>) -> bool {
        let is_database = call.manner.bytes.is_some() && self.token.matches(call.file.trim_end_matches("-shm"));
        before.file == call.file
            && match (before.call, call.call) {
                (Call::Write, Call::Write) => next.is_some_and(|it| it.call == Call::Write && it.file == call.file),
                (Call::Lock, Call::Lock | Call::Unlock) | (Call::Unlock, Call::Unlock) => is_database,
                _ => false,
            }
    }

    fn is_shared(&self, call: &StoreCall) -> bool {
        let is_shared = |file: &str| self.shared.contains(file) || self.token.matches(file) || self.is_lock(file);
        call.files().any(is_shared)
    }

    /// Whether it locks, unlocks, or changes the token file or the lock's.
    fn is_turn(&self, call: &StoreCall) -> bool {
        let is_central = call.files().any(|file| self.token.matches(file) || self.is_lock(file));
        matches!(call.call, Call::Lock | Call::Unlock) || is_central && call.changes()
    }

    fn takes_lock(&self, call: &StoreCall) -> bool {
        Some(call.call) == self.taken_by
            && self.lock.matches(&call.file)
            && (call.manner.exclusive || call.call != Call::Lock)
    }

    fn is_rewritten(&self, call: &StoreCall) -> bool {
        self.written.contains(&*call.file)
    }

    /// Whether it may be part of letting go of a lock that is a file of its own.
    fn may_unlock(&self, call: &StoreCall, after_request: bool) -> bool {
        let is_lock = |file: &str| self.is_lock(file) && !self.token.matches(file);
        is_lock(&call.file) && (after_request || call.call == Call::Remove) || call.from.as_deref().is_some_and(is_lock)
    }

    /// The lower, the more telling.
    fn rank(&self, call: &StoreCall, before_refresh: bool) -> u8 {
        let (is_token, is_lock) =
            (call.files().any(|it| self.token.matches(it)), call.files().any(|it| self.is_lock(it)));
        match call.call {
            _ if is_token && call.changes() => 0,
            // It breaks a dead holder's lock.
            Call::Remove | Call::Rename if is_lock && before_refresh => 0,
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
