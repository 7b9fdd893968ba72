//! Who could read the tokens, at each moment at which a file was seen to hold them.

use std::collections::BTreeSet;

use super::{Judgement, Run};
use crate::history::{Access, Call, Happening, History, Moment, StoreLayout, layout};

/// A file that held a token, whatever its encoding.
struct Sight<'a> {
    at: Moment,
    file: &'a str,
    access: &'a Access,
}

pub(super) fn private(run: &Run, judgement: &mut Judgement) {
    for Sight { at, file, access } in sights(run.history) {
        judgement.exercised_if(true);
        if access.is_public() {
            judgement.broken(format!("other users could read the tokens in {file} (mode {:04o}).", access.mode), [at]);
        }
    }
}

pub(super) fn modes(run: &Run, judgement: &mut Judgement) {
    for Sight { at, file, access } in sights(run.history) {
        judgement.exercised_if(true);
        if access.mode & 0o077 != 0 {
            judgement.broken(format!("{file} held tokens while it had mode {:04o}.", access.mode), [at]);
        }
        // The first directory is the harness's.
        if let Some(mode) = access.folders.iter().skip(1).next_back().filter(|mode| *mode & 0o077 != 0) {
            judgement.broken(format!("{file} held tokens while its directory had mode {mode:04o}."), [at]);
        }
    }
}

/// Each call on a file from the write of a token on, and then each search of the store.
fn sights(history: &History) -> Vec<Sight<'_>> {
    let store = StoreLayout::of(history);
    let saves = layout::grants(history).flat_map(|grant| store.token_writes(history, grant));
    let saves: BTreeSet<Moment> = saves.map(|write| write.at).collect();
    let mut holders = BTreeSet::<&str>::new();
    let mut sights = Vec::new();
    for (at, call) in history.store_calls(Moment::default(), Moment::NEVER) {
        let copies = call.from.as_deref().is_some_and(|from| holders.contains(from));
        if call.call == Call::Write && (copies || call.shows_token() || saves.contains(&at)) {
            holders.insert(&call.file);
        }
        if let Some(access) = call.access.as_ref().filter(|_| holders.contains(&*call.file)) {
            sights.push(Sight { at, file: &call.file, access });
        }
        if matches!(call.call, Call::Rename | Call::Remove) {
            holders.retain(|file| !call.touches(file));
        }
        if copies {
            holders.insert(&call.file);
        }
    }
    for event in &history.events {
        let Happening::Inspected(files) = &event.what else { continue };
        let held = files.iter().filter(|file| file.holds_token());
        sights.extend(held.map(|file| Sight { at: event.at, file: &file.path, access: &file.access }));
    }
    sights
}
