//! Input past a limit of `docs/limits.md` is refused by name, under a cap on memory and CPU time.

use std::process::Command;

use crate::desk::{Desk, Ran};

/// Runs with at most 512 MiB of data and 30 s of CPU.
fn capped(desk: &Desk, line: &str) -> Ran {
    desk.run(Command::new("sh").args(["-c", &format!("ulimit -d 524288 && ulimit -t 30 && exec grantlab {line}")]))
}

#[test]
fn an_endless_file_is_refused() {
    let desk = Desk::new();
    for line in ["replay", "run --target", "run --baseline", "serve --config"] {
        capped(&desk, &format!("{line} /dev/zero")).expect(2, "larger than 4 MiB");
    }
    capped(&desk, "report /dev/zero").expect(2, "larger than 128 MiB");
}

#[test]
fn a_plan_past_a_limit_is_refused() {
    let names: Vec<_> = (0..257).map(|number| format!("p{number}")).collect();
    let plans = [
        ("{ call = 'a' },\n".repeat(10_001), "from 1 to 10000 steps"),
        (format!("{{ call = {names:?} }}"), "at most 256 processes"),
        ("{ call = 'a', times = 65 }".to_owned(), "from 1 to 64"),
        ("{ wait = 601 }".to_owned(), "from 0 to 600 seconds"),
        ("[".repeat(100_000), "recurs"),
    ];
    let desk = Desk::new();
    for (steps, words) in plans {
        desk.write("case.toml", &format!("steps = [{steps}]"));
        capped(&desk, "replay case.toml").expect(2, words);
    }
}

#[test]
fn a_world_past_a_limit_is_refused() {
    let desk = Desk::new();
    for number in 0..257 {
        desk.write(&format!("{number}.toml"), &format!("description = 'x'\ninclude = ['{}.toml']", number + 1));
    }
    capped(&desk, "serve --config 0.toml").expect(2, "at most 256 presets");
    desk.write("huge.toml", "description = 'x'\nworld.patches = [{ endpoint = 'token', body = '{fill:67108865}' }]");
    capped(&desk, "serve --config huge.toml").expect(2, "at most 67108864");
}

#[test]
fn a_search_past_a_limit_is_refused() {
    let desk = Desk::new();
    capped(&desk, "fuzz --processes 65").expect(2, "2..=64");
    capped(&desk, "explore --processes 64 --faults 8 --depth 256").expect(2, "more than 1000000 schedules");
}

#[test]
fn a_clients_endless_line_is_cut_off() {
    let desk = Desk::new();
    capped(&desk, "run fence/overlap --adapter 'cat /dev/zero'").expect(2, "a line of over 1 MiB");
}

#[test]
fn a_client_that_never_stops_asking_is_ended() {
    let desk = Desk::new();
    let target = r#"
        env.MCP_GRANT_HOME = "{store}"
        files."config.yaml" = "mcp_servers: {lab: {url: '{url}', auth: none}}"
        call = ["sh", "-c", "while :; do mcp-grant test lab 2>/dev/null; done"]
        timeout = 600
    "#;
    desk.write("loop.toml", target);
    capped(&desk, "doctor --target loop.toml").expect(1, "over 400 requests for one login");
}

#[test]
fn the_browser_follows_ten_redirects() {
    let case = r#"
        world.patches = [{ endpoint = "authorize", status = 302, headers.location = "/oauth/authorize" }]
        steps = [{ login = "a" }]
    "#;
    let desk = Desk::new();
    desk.write("case.toml", case);
    capped(&desk, "replay case.toml --out out").expect(1, "still waiting when the browser was done");
    let timeline = desk.report("out").cases.remove(0).timeline;
    assert_eq!(timeline.iter().filter(|entry| entry.from.as_deref() == Some("browser")).count(), 10);
}
