//! Stopping a client at its store calls: its limits, and a system that refuses.

use crate::desk::{Desk, GRANTLAB};

const TARGET: &str = r#"
env.MCP_GRANT_HOME = "{store}"
login = ["mcp-grant", "login", "lab", "--url", "{url}", "--no-browser"]
call = ["sh", "call.sh", "{tool}"]
timeout = 600
"#;

fn desk_with(call: &str) -> Desk {
    let desk = Desk::new();
    desk.write("client.toml", TARGET);
    desk.write("call.sh", &format!("{call}\nexec mcp-grant test lab"));
    desk
}

#[test]
fn a_point_that_makes_no_sense_is_refused() {
    let desk = Desk::new();
    for (steps, words) in [
        ("{ fail-at = { process = 'a', call = 'unlock' } }", "cannot be made to fail"),
        ("{ hold-at = { process = 'a', call = 'open', error = 'EIO' } }", "only with `fail-at`"),
        ("{ kill-at = { process = 'a', nth = 2 } }", "need a `call`"),
        ("{ kill-at = { process = 'a', call = 'open', file = 'tokens.json' } }", "begins with `store/`"),
        (&"{ hold-at.process = 'a' },".repeat(3), "at most 2 steps"),
    ] {
        desk.write("case.toml", &format!("steps = [{steps}]"));
        desk.grantlab("replay case.toml").expect(2, words);
    }
}

#[test]
fn endless_store_calls_end_the_plan_and_blame_no_rule() {
    let desk = desk_with("while [ $1 = spin ]; do [ -e \"$MCP_GRANT_HOME/x\" ]; done");
    desk.write("case.toml", "watch = true\nsteps = [{ login = 'a' }, { call = 'a', tool = 'spin' }]");
    desk.grantlab("replay case.toml --target client.toml --out out").expect(1, "more than 100000 store calls");
    assert_eq!(desk.report("out").cases[0].findings, []);
}

/// A process can have only one listener, so a grantlab that is itself being watched is refused one.
#[test]
fn where_the_kernel_refuses_the_sweeps_do_not_apply_and_the_report_says_so() {
    let inner = format!("'{GRANTLAB}' run store/atomic store/private --out inner >&2");
    let desk = desk_with(&format!("[ $1 = nest ] && {inner}"));
    desk.write("case.toml", "watch = true\nsteps = [{ login = 'a' }, { call = 'a', tool = 'nest' }]");
    desk.grantlab("replay case.toml --target client.toml").expect(0, "1 passed");
    let report = desk.report("inner");
    let verdicts: Vec<_> = report.cases.iter().map(|case| format!("{} {:?}", case.id, case.verdict)).collect();
    assert_eq!(verdicts, ["store/atomic NotApplicable", "store/private Pass"]);
    let said = report.left_out.iter().filter(|it| it.what.contains("does not let grantlab stop") && !it.by_default);
    assert_eq!(said.count(), 1);
}

#[test]
fn a_quick_run_says_that_it_tried_a_sample() {
    let desk = Desk::new();
    desk.grantlab("run store/atomic --quick --out out").expect(0, "all but the 3 most telling points");
    assert!(desk.report("out").cases[0].reason.as_ref().unwrap().contains("3 tried"));
}
