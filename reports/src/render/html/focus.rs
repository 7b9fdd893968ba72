//! Picks the few entries of a timeline that explain a failure. A login alone is some twenty.

use std::collections::HashSet;

use crate::{Entry, EntryKind, Finding};

/// The `seq` of each entry to draw. A request is never parted from its hold or its reply.
pub(super) fn essentials(timeline: &[Entry], findings: &[&Finding]) -> HashSet<u64> {
    let exchange = |entry: &Entry| entry.request.unwrap_or(entry.seq);
    let witnesses: HashSet<_> = findings.iter().flat_map(|finding| &finding.witnesses).collect();
    let witnessed: HashSet<_> = timeline.iter().filter(|entry| witnesses.contains(&entry.seq)).map(exchange).collect();
    let is_witness = |entry: &Entry| witnessed.contains(&exchange(entry));

    // The story ends when the offender has answered. With no witness, it is whatever happened last.
    let climax = timeline.iter().rposition(is_witness);
    let end = climax.map_or(timeline.len(), |climax| climax + aftermath(&timeline[climax..]));
    let codes: HashSet<_> = timeline.iter().filter(|it| is_witness(it)).flat_map(|it| symbols(it, "CODE")).collect();
    let moves_grant =
        |entry| symbols(entry, "RT").next().is_some() || symbols(entry, "CODE").any(|it| codes.contains(it));
    // Until the plan first interferes, the processes only log in and make calls that work.
    let is_uneventful = |entry: &&Entry| matches!(entry.kind, EntryKind::Request | EntryKind::Reply | EntryKind::Note);
    let warm_up = timeline.iter().take_while(|entry| is_uneventful(entry) && !is_witness(entry)).count();
    let blames_a_message = timeline.iter().any(|entry| is_witness(entry) && entry.to.is_some());
    let lead_in = end.saturating_sub(if blames_a_message { 0 } else { LEAD_IN });

    let mut exchanges: HashSet<_> =
        timeline.iter().rev().filter(|it| is_witness(it)).take(MOST).map(exchange).collect();
    for (place, entry) in timeline[..end].iter().enumerate().rev() {
        let is_routine = match entry.kind {
            EntryKind::Request | EntryKind::Reply => true,
            EntryKind::Note => place < warm_up,
            _ => false,
        };
        let matters = !is_routine || place >= lead_in || moves_grant(entry);
        if matters && exchanges.len() < MOST {
            exchanges.insert(exchange(entry));
        }
    }
    timeline.iter().filter(|entry| exchanges.contains(&exchange(entry))).map(|entry| entry.seq).collect()
}

/// How many entries, from the last witness on, it takes to show what came of it.
fn aftermath(rest: &[Entry]) -> usize {
    let offender = if rest[0].kind == EntryKind::Reply { &rest[0].to } else { &rest[0].from };
    let answer = rest.iter().take(LEAD_IN).position(|entry| entry.kind == EntryKind::Note && entry.from == *offender);
    answer.unwrap_or_default() + 1
}

/// The secrets of one kind that an entry names. Following them shows where the client got what it misused.
fn symbols<'a>(entry: &'a Entry, prefix: &'static str) -> impl Iterator<Item = &'a str> {
    let words = entry.text.split(|character: char| !character.is_ascii_alphanumeric() && character != '@');
    words.filter(move |word| word.starts_with(prefix) && word.contains('@'))
}

const MOST: usize = 20;
const LEAD_IN: usize = 14;
