use std::process::Command;

use crate::desk::{Desk, Ran};

/// Runs the script as the Action's step would, with these inputs over the defaults.
fn step(desk: &Desk, inputs: &[(&str, &str)]) -> Ran {
    let unset = ["TARGET", "ADAPTER", "ARGS", "BASELINE", "SEED", "SHARD"].map(|name| (name, ""));
    let defaults = [("COMMAND", "run"), ("OUT", "grantlab-report"), ("ARTIFACT", "grantlab")];
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.github/action/run.sh"));
    script.envs(unset.iter().chain(&defaults).chain(inputs).map(|(name, value)| (format!("INPUT_{name}"), value)));
    desk.run(
        script.env("RUNNER_TEMP", desk.path()).env("GITHUB_OUTPUT", "output").env("GITHUB_STEP_SUMMARY", "summary"),
    )
}

#[test]
fn a_failing_case_fails_the_step_with_an_annotation_and_a_summary() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path().join("my cases")).unwrap();
    desk.write(
        "my cases/idle.toml",
        "title = 'Never overlaps'\nproves = ['fence.no-replay']\nsteps = [{ login = 'a' }]",
    );
    let ran = step(&desk, &[("TARGET", "mcp-grant"), ("ARGS", "'my cases/' --cases 'my cases'")]);
    ran.expect(1, "\n::error title=grantlab INCONCLUSIVE my cases/idle");
    assert!(ran.text.starts_with("::stop-commands::"));
    assert!(desk.read("summary").contains("fails the gate"));
    assert_eq!(desk.read("output"), "report=grantlab-report/report.json\nartifact=grantlab\n");
}

#[test]
fn shards_leave_the_summary_to_the_job_that_merges_them() {
    let desk = Desk::new();
    let shard = |shard, out| {
        step(&desk, &[("TARGET", "mcp-grant"), ("ARGS", "store/mo store/pr"), ("SHARD", shard), ("OUT", out)])
    };
    step(&desk, &[("COMMAND", "report")]).expect(2, "No shard");
    shard("1/2", "grantlab-shards/grantlab/one").expect(0, "PASS");
    step(&desk, &[("COMMAND", "report")]).expect(2, "shard 2/2 of mcp-grant is missing");
    shard("2/2", "grantlab-shards/grantlab/two").expect(0, "PASS");
    assert!(desk.read("output").ends_with("artifact=grantlab-shard-2-of-2\n"));
    assert!(!desk.path().join("summary").exists());

    step(&desk, &[("COMMAND", "report")]).expect(0, "PASS");
    assert!(desk.read("summary").contains("passes the gate"));
}

#[test]
fn inputs_are_never_run_as_shell_code() {
    let desk = Desk::new();
    step(&desk, &[("TARGET", "mcp-grant"), ("ARGS", "'$(touch ran)'")]).expect(2, "`$(touch ran)`");
    assert!(!desk.path().join("ran").exists());
}

#[test]
fn a_step_that_names_no_client_is_refused() {
    step(&Desk::new(), &[]).expect(2, "which client");
}
