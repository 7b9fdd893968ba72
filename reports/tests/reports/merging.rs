use grantlab_reports::*;

use crate::sample::*;

fn shard(index: u32, cases: Vec<Case>) -> (String, Report) {
    let command = format!("grantlab run --shard {index}/3 --seed 7 --out='out {index}'");
    (format!("{index}.json"), Report { shard: Some(Shard { index, count: 3 }), command, cases, ..passing() })
}

fn refusal(parts: impl IntoIterator<Item = (String, Report)>) -> String {
    merge(parts).unwrap_err().to_string()
}

#[test]
fn shards_add_up_in_any_order() {
    let parts = [
        shard(1, vec![case("fence/a", Verdict::Pass), generated(4, 9)]),
        shard(2, vec![generated(3, 5)]),
        shard(3, vec![replayed("fence/b")]),
    ];
    let [whole] = &merge(parts.clone()).unwrap()[..] else { panic!("not one run") };
    assert_eq!(whole.cases, [case("fence/a", Verdict::Pass), replayed("fence/b"), generated(7, 5)]);
    assert_eq!((whole.plans, whole.rules[0].exercised, whole.coverage[0].count), (600, 300, 360));
    assert_eq!((whole.shard, whole.command.as_str()), (None, "grantlab run --seed 7"));
    assert_eq!(&merge(parts.into_iter().rev()).unwrap()[0], whole);
}

#[test]
fn a_missing_shard_is_named() {
    assert_eq!(refusal([shard(1, vec![]), shard(3, vec![])]), "shard 2/3 of demo is missing");
    assert_eq!(refusal([shard(2, vec![])]), "shards 1/3, 3/3 of demo are missing");
}

#[test]
fn a_repeated_shard_is_named() {
    assert!(refusal([1, 2, 2, 3].map(|index| shard(index, vec![]))).starts_with("shard 2/3 is repeated"));
}

#[test]
fn shards_of_different_runs_are_refused() {
    let refusal_after = |change: fn(&mut Report)| {
        let mut parts = [1, 2, 3].map(|index| shard(index, vec![]));
        change(&mut parts[2].1);
        refusal(parts)
    };
    assert!(refusal_after(|report| report.seed = 8).contains("the seed is `7` in one and `8` in the other"));
    assert!(refusal_after(|report| report.command += " fence/").contains("the command is"));
    assert!(refusal_after(|report| report.target.version = None).contains("the client is"));
    assert!(refusal_after(|report| report.shard = Some(Shard { index: 3, count: 4 })).contains("number of shards"));
    assert!(refusal_after(|report| report.shard = Some(Shard { index: 4, count: 3 })).contains("no such shard"));
}

#[test]
fn the_shards_of_two_clients_make_two_runs() {
    let mut parts = [1, 1, 2, 2, 3, 3].map(|index| shard(index, vec![]));
    parts.iter_mut().step_by(2).for_each(|(_, report)| report.target.name = "other".into());
    let names: Vec<_> = merge(parts).unwrap().into_iter().map(|report| report.target.name).collect();
    assert_eq!(names, ["other", "demo"]);
}

#[test]
fn a_known_failure_that_one_shard_cleared_stands_if_another_met_it() {
    let cleared = Case { standing: Standing::Stale, ..case("generated/fence.no-replay", Verdict::Pass) };
    let met = Case { standing: Standing::Accepted, ..generated(1, 4) };
    let parts = [shard(1, vec![cleared]), shard(2, vec![met.clone()]), shard(3, vec![])];
    assert_eq!(merge(parts).unwrap()[0].cases, [met]);
}
