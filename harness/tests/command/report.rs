use serde_json::json;

use crate::desk::Desk;

#[test]
fn three_merged_shards_give_the_verdicts_of_one_run() {
    let desk = Desk::new();
    let run = "run store/modes store/private refresh/on-401 --plans 4 --seed 7";
    desk.grantlab(&format!("{run} --out whole")).expect(0, "4 plans");
    for index in 1..=3 {
        desk.grantlab(&format!("{run} --shard {index}/3 --out {index}")).expect(0, "PASS");
    }
    desk.grantlab("report 3 1/report.json 2 --out merged").expect(0, "4 plans");
    assert_eq!(desk.report("merged").cases, desk.report("whole").cases);

    desk.grantlab("report whole merged").expect(0, "No verdict changed");
    desk.grantlab("report 1 3").expect(2, "shard 2/3 of mcp-grant is missing");
    desk.grantlab("report 1 2 2 3").expect(2, "shard 2/3 is repeated");
}

#[test]
fn what_the_files_hold_decides_between_a_report_a_diff_and_a_matrix() {
    let desk = Desk::new();
    for (file, client, verdict) in [("old", "ours", "pass"), ("new", "ours", "fail"), ("peer", "theirs", "fail")] {
        let cases = [json!({"id": "fence/overlap", "verdict": verdict})];
        desk.write(
            file,
            &json!({"format": 1, "seed": 1, "plans": 0, "target": {"name": client}, "cases": cases}).to_string(),
        );
    }
    desk.grantlab("report new").expect(1, "FAIL fence/overlap");
    desk.grantlab("report old new").expect(1, "Worse");
    desk.grantlab("report new old").expect(0, "Better");
    desk.grantlab("report old peer --diff").expect(1, "Worse");
    desk.grantlab("report old new peer --diff").expect(2, "two runs");
    desk.grantlab("report old peer --out both").expect(0, "theirs");
    assert!(desk.read("both/matrix.html").contains("2 clients compared"));
}

#[test]
fn a_report_rendered_elsewhere_takes_its_counterexamples_along() {
    let desk = Desk::new();
    let case = json!({
        "id": "generated/fence.no-replay", "verdict": "fail", "replay": "grantlab replay gone/plan.toml --target 'my client'",
        "counterexample": {"plan": "steps = []", "found_in": 1, "steps": 0, "replays": 0, "reproduced": 0},
    });
    desk.write(
        "saved",
        &json!({"format": 1, "seed": 1, "plans": 1, "target": {"name": "x"}, "cases": [case]}).to_string(),
    );
    let replay = "grantlab replay here/counterexamples/fence.no-replay.toml --target 'my client'";
    desk.grantlab("report saved --out here").expect(1, replay);
    assert_eq!(desk.read("here/counterexamples/fence.no-replay.toml"), "steps = []");
}

#[test]
fn completions_know_the_subcommands() {
    Desk::new().grantlab("completions fish").expect(0, "explore");
}
