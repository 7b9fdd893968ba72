//! Puts the shards of a split run together again.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::text::{plain, some_of};
use crate::{Case, Report, Shard, Situation, Verdict};

/// One report for each run among `parts`, in the order of first mention. Each part comes with a name to blame.
///
/// The shards of one client are one run, and must all be there, once each. A whole report is returned as it is.
pub fn merge(parts: impl IntoIterator<Item = (String, Report)>) -> Result<Vec<Report>, MergeError> {
    let mut runs: Vec<Vec<(String, Report)>> = Vec::new();
    for (name, report) in parts {
        let is_sibling =
            |other: &Report| other.shard.and(report.shard).is_some() && other.target.name == report.target.name;
        match runs.iter_mut().find(|run| is_sibling(&run[0].1)) {
            Some(run) => run.push((name, report)),
            None => runs.push(vec![(name, report)]),
        }
    }
    runs.into_iter().map(|run| check(&run).map(|()| join(run))).collect()
}

/// Why some shards do not make up a run.
#[derive(Debug, thiserror::Error)]
#[error("{}", plain(.0))]
pub struct MergeError(String);

fn check(run: &[(String, Report)]) -> Result<(), MergeError> {
    let (first_name, first) = &run[0];
    let Some(Shard { count, .. }) = first.shard else { return Ok(()) };
    let mut seen = BTreeMap::new();
    for (name, report) in run {
        for ((what, ours), (_, theirs)) in identity(first).into_iter().zip(identity(report)) {
            if ours != theirs {
                let names = format!("{first_name} and {name} are not shards of one run");
                return Err(MergeError(format!("{names}: the {what} is `{ours}` in one and `{theirs}` in the other")));
            }
        }
        let index = report.shard.map_or(0, |shard| shard.index);
        if !(1..=count).contains(&index) {
            return Err(MergeError(format!("{name} claims to be shard {index}/{count}, and there is no such shard")));
        }
        if let Some(earlier) = seen.insert(index, name) {
            return Err(MergeError(format!("shard {index}/{count} is repeated: {earlier} and {name} both hold it")));
        }
    }
    let missing = (1..=count).filter(|index| !seen.contains_key(index)).map(|index| format!("{index}/{count}"));
    let client = &first.target.name;
    match count as usize - seen.len() {
        0 => Ok(()),
        1 => Err(MergeError(format!("shard {} of {client} is missing", some_of(missing, 1)))),
        total => Err(MergeError(format!("shards {} of {client} are missing", some_of(missing, total)))),
    }
}

/// What all the shards of one run have in common.
fn identity(report: &Report) -> [(&'static str, String); 6] {
    [
        ("number of shards", report.shard.map_or(1, |shard| shard.count).to_string()),
        ("seed", report.seed.to_string()),
        ("client", report.target.to_string()),
        ("version of grantlab", report.harness.clone()),
        ("MCP revision", report.revision.clone()),
        ("command", whole_command(&report.command)),
    ]
}

/// The command without the options that may differ from one shard's machine to the next.
fn whole_command(command: &str) -> String {
    let mut words = shlex::Shlex::new(command);
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        let option = word.split_once('=').map_or(&*word, |(option, _)| option);
        if !["--shard", "--out", "--jobs"].contains(&option) {
            kept.push(word);
        } else if option == word {
            words.next();
        }
    }
    shlex::try_join(kept.iter().map(String::as_str)).unwrap_or_else(|_| command.to_owned())
}

fn join(run: Vec<(String, Report)>) -> Report {
    let mut shards: Vec<_> = run.into_iter().map(|(_, report)| report).collect();
    shards.sort_by_key(|report| report.shard.map(|shard| shard.index));
    let mut whole = shards.remove(0);
    let Some(Shard { count, .. }) = whole.shard.take() else { return whole };
    whole.command = whole_command(&whole.command);

    for shard in shards {
        whole.plans = whole.plans.saturating_add(shard.plans);
        whole.seconds = whole.seconds.max(shard.seconds);
        whole.cases.extend(shard.cases);
        whole.partial |= shard.partial;
        add_up(&mut whole.notes, shard.notes, |note| note, |_, _| ());
        add_up(
            &mut whole.rules,
            shard.rules,
            |rule| &rule.id,
            |sum, rule| sum.exercised = sum.exercised.saturating_add(rule.exercised),
        );
        add_up(&mut whole.warnings, shard.warnings, |warning| warning, |_, _| ());
        add_up(&mut whole.left_out, shard.left_out, |left_out| &left_out.what, |_, _| ());
        add_counts(&mut whole.coverage, shard.coverage);
        add_counts(&mut whole.excuses, shard.excuses);
        whole.longest_hold = whole.longest_hold.into_iter().chain(shard.longest_hold).reduce(f64::max);
    }
    let mut cases = BTreeMap::new();
    for case in whole.cases {
        match cases.entry(case.id.clone()) {
            Entry::Vacant(slot) => drop(slot.insert(case)),
            Entry::Occupied(mut slot) => absorb(slot.get_mut(), case),
        }
    }
    whole.cases = cases.into_values().collect();
    whole.notes.push(format!("Merged from {count} shards; the time is that of the slowest."));
    whole
}

fn add_counts(sums: &mut Vec<Situation>, counts: Vec<Situation>) {
    add_up(sums, counts, |it| &it.name, |sum, it| sum.count = sum.count.saturating_add(it.count));
}

/// Adds each item to the one with the same key, or else to the end.
fn add_up<T>(sums: &mut Vec<T>, items: Vec<T>, key: fn(&T) -> &String, add: fn(&mut T, T)) {
    let places: BTreeMap<_, _> = sums.iter().enumerate().map(|(place, sum)| (key(sum).clone(), place)).collect();
    for item in items {
        match places.get(key(&item)) {
            Some(&place) => add(&mut sums[place], item),
            None => sums.push(item),
        }
    }
}

/// Several shards can break one rule with their own plans. The worst outcome stands, told by the shortest plan.
fn absorb(kept: &mut Case, other: Case) {
    let found_in = |case: &Case| case.counterexample.as_ref().map_or(0, |counterexample| counterexample.found_in);
    let total = found_in(kept).saturating_add(found_in(&other));
    let mildness = |case: &Case| {
        let steps = case.counterexample.as_ref().map(|counterexample| counterexample.steps);
        (case.verdict == Verdict::Pass, !case.fails_gate(), case.verdict != Verdict::Fail, steps)
    };
    if mildness(&other) < mildness(kept) {
        *kept = other;
    }
    if let Some(counterexample) = &mut kept.counterexample {
        counterexample.found_in = total;
    }
}
