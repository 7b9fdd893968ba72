//! The gates on the store: records each store call in the world's one order, and stops those that a plan names.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use super::{Lab, Stage, Subject};
use crate::history::{Access, Call, Happening, Interference, Name, Process, StoreCall, StoreError, StoreEvent};
use crate::platform::{Feed, FileCall, Stopped};

/// How often a call that changes nothing is recorded for one operation. Any more are a loop that waits for something.
const REPEATS_RECORDED: usize = 200;

/// Stops one store call.
pub struct Trap {
    /// Whose.
    pub process: Name,
    /// What it does. With none, the trap only marks where counting would begin.
    pub call: Option<Call>,
    /// To which file.
    pub file: WildMatch,
    /// How many such calls are still to be let by.
    pub skip: u16,
    /// What then happens.
    pub action: TrapAction,
}

/// What a [`Trap`] does.
#[derive(Clone, Copy)]
pub enum TrapAction {
    /// Holds the call.
    Hold,
    /// Holds the call for the driver to kill its process.
    Kill,
    /// Fails the call, with its most likely error unless one is given.
    Fail(Option<StoreError>),
}

/// The traps of one world, and the calls that they have stopped.
#[derive(Default)]
pub struct StoreGates {
    /// The directory that holds the store and the home.
    root: PathBuf,
    traps: Vec<Trap>,
    held: Vec<(Process, Stopped)>,
    /// The processes that are to be killed.
    doomed: Vec<Process>,
    /// Calls that must not go on before their killed processes are dead.
    abandoned: Vec<Stopped>,
    counts: Counts,
}

/// What has been seen since the last operation began.
#[derive(Default)]
struct Counts {
    operations: usize,
    calls: HashMap<Process, usize>,
    repeats: HashMap<(Process, Call, String), usize>,
}

impl StoreGates {
    /// The processes that have a call held.
    pub fn held(&self) -> impl Iterator<Item = Process> {
        self.held.iter().map(|(process, _)| *process)
    }

    /// Whether a trap waits for a call of this name's.
    pub fn awaits(&self, name: Name) -> bool {
        self.traps.iter().any(|trap| trap.process == name)
    }

    /// The next process that has reached the call before which it is to be killed, or has made too many.
    pub fn next_doomed(&mut self) -> Option<Process> {
        self.doomed.pop()
    }

    pub(super) fn abandon(&mut self, process: Process) {
        self.abandoned.extend(self.held.extract_if(.., |(held, _)| *held == process).map(|(_, stopped)| stopped));
    }

    /// Every trap counts the call, and the first whose count is reached stops it.
    fn meet(&mut self, call: &StoreCall) -> Option<TrapAction> {
        let matches = |trap: &mut Trap| {
            let is_it =
                trap.process == call.process.name && trap.call == Some(call.call) && trap.file.matches(&call.file);
            let is_due = is_it && trap.skip == 0;
            trap.skip = trap.skip.saturating_sub(is_it.into());
            is_due
        };
        self.traps.extract_if(.., matches).collect::<Vec<_>>().first().map(|trap| trap.action)
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy().into_owned()
    }
}

impl Lab {
    /// Takes the store calls of this world's processes through the gates.
    pub fn watch_store(&mut self, root: &Path) -> Feed {
        let (calls, mut stopped) = tokio::sync::mpsc::unbounded_channel();
        let handle = self.handle.clone();
        handle.stage().store.root = root.to_owned();
        self.listeners.spawn(async move {
            while let Some(call) = stopped.recv().await {
                if handle.stage().store_call(call) {
                    handle.0.stirred.notify_one();
                }
            }
        });
        Feed { root: root.to_owned(), calls }
    }
}

impl Stage {
    /// Sets a trap.
    pub fn arm(&mut self, trap: Trap) {
        self.note_store(StoreEvent::Armed(trap.process));
        self.store.traps.push(trap);
    }

    /// Forgets the traps that have stopped nothing.
    pub fn disarm(&mut self) {
        if !std::mem::take(&mut self.store.traps).is_empty() {
            self.note_store(StoreEvent::Disarmed);
        }
    }

    /// Lets this process's held store calls go on.
    pub fn proceed(&mut self, process: Process) {
        for (_, stopped) in self.store.held.extract_if(.., |(held, _)| *held == process).collect::<Vec<_>>() {
            // A peer may have changed the file meanwhile.
            let call = self.describe(process, &stopped.call);
            self.note_store(StoreEvent::Resumed(call));
        }
    }

    /// Records a call and lets it go on, unless a trap stops it. Returns whether the driver has something to do.
    fn store_call(&mut self, mut stopped: Stopped) -> bool {
        let Some(process) = self.roster.with_tree(stopped.tree) else { return false };
        let call = self.describe(process, &stopped.call);
        if !stopped.call.path.starts_with(&self.store.root) {
            // A file from there may yet be renamed into the store.
            if call.shows_token() || call.call == Call::Sync {
                self.note_store(StoreEvent::Made(call));
            }
            return false;
        }
        // Beside the store and the home lie only the harness's own files.
        if !matches!(call.file.split('/').next(), Some("store" | "home")) {
            return false;
        }
        let (total, repeats) = self.count(&call);
        let how = match self.store.meet(&call) {
            _ if total > StoreCall::LIMIT => None,
            Some(TrapAction::Hold) => Some(Interference::Hold),
            Some(TrapAction::Kill) => Some(Interference::Kill),
            Some(TrapAction::Fail(error)) => {
                Some(Interference::Fail(error.or(call.likely_error()).unwrap_or(StoreError::Eio)))
            }
            None => {
                if repeats <= REPEATS_RECORDED || call.changes() {
                    self.note_store(StoreEvent::Made(call));
                }
                return false;
            }
        };
        self.note_store(how.map_or(StoreEvent::Flooded(process), |how| StoreEvent::Stopped(call, how)));
        if let Some(Interference::Fail(error)) = how {
            stopped.error = Some(error);
            return false;
        }
        self.store.doomed.extend((how != Some(Interference::Hold)).then_some(process));
        stopped.hold();
        self.store.held.push((process, stopped));
        true
    }

    /// How many calls its process has made, and how many just like this one. One that spins while the plan stands in its
    /// way is only waiting.
    fn count(&mut self, call: &StoreCall) -> (usize, usize) {
        let obstructed = self.held(Subject::Any).next().is_some() || !self.store.held.is_empty();
        let (counts, operations) = (&mut self.store.counts, self.history.operations.len());
        if counts.operations != operations {
            *counts = Counts { operations, ..Counts::default() };
        }
        let repeats = counts.repeats.entry((call.process, call.call, call.file.clone())).or_default();
        *repeats += 1;
        let total = counts.calls.entry(call.process).or_default();
        *total += usize::from(!obstructed || *repeats <= REPEATS_RECORDED || call.changes());
        (*total, *repeats)
    }

    fn describe(&self, process: Process, made: &FileCall) -> StoreCall {
        let name = |path: &Path| self.world.redact(&self.store.name(path)).text;
        StoreCall {
            process,
            call: made.call,
            file: name(&made.path),
            from: made
                .from
                .as_deref()
                .filter(|from| made.call != Call::Rename || from.symlink_metadata().is_ok())
                .map(name),
            manner: made.manner,
            access: access(&self.store.root, &made.path),
            length: made.data.len(),
            secrets: self.world.redact(&String::from_utf8_lossy(&made.data)).secrets,
        }
    }

    fn note_store(&mut self, event: StoreEvent) {
        self.note(Happening::Store(Box::new(event)));
    }
}

/// Who may reach a file, if it exists, from the directories below `root` on.
pub fn access(root: &Path, path: &Path) -> Option<Access> {
    let mode = |about: fs::Metadata| crate::platform::unix::mode(&about);
    let own = fs::metadata(path).or_else(|_| fs::symlink_metadata(path)).ok()?;
    let above = path.ancestors().skip(1).take_while(|folder| *folder != root);
    let mut folders: Vec<u32> = above.map(|folder| fs::metadata(folder).map_or(0, mode)).collect();
    folders.reverse();
    Some(Access { mode: mode(own), folders })
}
