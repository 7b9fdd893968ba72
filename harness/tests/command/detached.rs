//! A client's process is the started one and all that it ever starts, however far they detach.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::desk::{Desk, GRANTLAB};

const TARGET: &str = r#"
env.MCP_GRANT_HOME = "{store}"
login = ["mcp-grant", "login", "lab", "--url", "{url}", "--no-browser"]
call = ["sh", "call.sh", "{tool}"]
"#;
/// Leaves an orphan in a session of its own, with no environment, and waits until that has noted its pid.
const LEAVES_A_HELPER: &str =
    "setsid -f env -i sh -c 'echo $$ >> helpers; exec sleep 600 >&- 2>&-' </dev/null 2>/dev/null | cat\n";

fn desk_with(call: &str, steps: &str) -> Desk {
    let desk = Desk::new();
    desk.write("client.toml", TARGET);
    desk.write("call.sh", call);
    desk.write("case.toml", &format!("processes = 'new'\nsteps = [{{ login = 'a' }}, {steps}]"));
    desk
}

fn living_helpers(desk: &Desk) -> usize {
    let is_alive = |pid: &&str| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    fs::read_to_string(desk.path().join("helpers")).unwrap_or_default().lines().filter(is_alive).count()
}

fn eventually(holds: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !holds() && began.elapsed() < Duration::from_secs(60) {
        std::thread::sleep(Duration::from_millis(10));
    }
    holds()
}

#[test]
fn a_helper_outlives_its_parent_but_not_the_case() {
    let count = "for pid in $(cat helpers); do kill -0 $pid && echo; done | wc -l > living\n";
    let desk = desk_with(&format!("{LEAVES_A_HELPER}{count}exec mcp-grant test lab"), "{ call = 'a' }, { call = 'b' }");
    desk.grantlab("replay case.toml --target client.toml").expect(0, "1 passed");
    assert!(desk.read("living").trim().parse::<usize>().unwrap() >= 2);
    assert_eq!(living_helpers(&desk), 0);
}

#[test]
fn a_detached_helper_is_credited_to_its_process_and_killed_with_it() {
    let call = "exit $(setsid -f sh -c 'mcp-grant test lab >&2; echo $?')";
    let steps = "{ expire = 'at-server' }, { hold = 'refresh' }, { start-call = ['a', 'b'] }, { kill = 'holder' }, \
                 { release = 'refresh' }, { call = 'c', expect = 'refuses' }";
    let desk = desk_with(call, steps);
    // It expects the wrong thing, since only a failed case has a timeline.
    desk.grantlab("replay case.toml --target client.toml --out out").expect(1, "should have refused");
    let timeline = desk.report("out").cases.remove(0).timeline;
    let refreshes = timeline.iter().filter(|entry| entry.text.starts_with("refresh"));
    let mut senders: Vec<_> = refreshes.take(2).map(|entry| entry.from.as_deref().unwrap()).collect();
    senders.sort_unstable();
    assert!(senders[0].starts_with('a') && senders[1].starts_with('b'), "{timeline:#?}");
}

#[test]
fn a_suspended_helper_does_not_outlive_a_killed_grantlab() {
    let steps = "{ start-call = 'a', tool = 'hang' }, { pause = 'a' }, { wait = 600 }";
    let desk = desk_with(&format!("[ $1 = hang ] || exec mcp-grant test lab\n{LEAVES_A_HELPER}exec sleep 600"), steps);
    let folder = std::path::Path::new(GRANTLAB).parent().unwrap();
    let mut command = Command::new(GRANTLAB);
    command.args(["replay", "case.toml", "--target", "client.toml"]).current_dir(desk.path());
    command.env("TMPDIR", desk.path()).env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
    let mut grantlab = command.stdout(Stdio::null()).spawn().unwrap();
    let was_suspended = eventually(|| {
        let pid = fs::read_to_string(desk.path().join("helpers")).unwrap_or_default();
        fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| stat.contains(") T "))
    });
    grantlab.kill().unwrap();
    grantlab.wait().unwrap();
    assert!(was_suspended);
    assert!(eventually(|| living_helpers(&desk) == 0));
}
