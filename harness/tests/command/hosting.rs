//! Clients that need more than being started: a fixed callback port, a service's commands, an interrupted run.

use crate::desk::Desk;

const CALLER: &str = r#"
env.MCP_GRANT_HOME = "{store}"
files."config.yaml" = "mcp_servers: {lab: {url: '{url}', auth: oauth, oauth: {redirect_port: PORT}}}"
login = ["mcp-grant", "login", "lab", "--no-browser"]
call = ["mcp-grant", "call", "lab", "{tool}"]
"#;

fn desk_with(more: &str) -> Desk {
    let desk = Desk::new();
    desk.write("client.toml", &(CALLER.replace("PORT", "{port}") + more));
    desk
}

#[test]
fn logins_on_a_fixed_port_take_turns() {
    let desk = Desk::new();
    desk.write("client.toml", &CALLER.replace("PORT", "19876"));
    desk.grantlab("run authorize/ fence/overlap --quick --target client.toml").expect(0, "PASS");
}

#[test]
fn a_failing_command_of_a_service_is_named_with_its_last_words() {
    let desk =
        desk_with("[service]\nset-up = ['sh', '-c', 'echo no database here; exit 4']\ntear-down = ['touch', 'down']");
    let ran = desk.grantlab("doctor --target client.toml");
    ran.expect(2, "the service's `set-up` ended with exit status: 4");
    ran.expect(2, "| no database here");
    assert_eq!(desk.read("down"), "");

    let desk = desk_with("[service]\nreplica = ['sh', '-c', 'echo port taken']");
    desk.grantlab("doctor --target client.toml").expect(2, "replica 1 of the service ended\n  | port taken");
}

#[test]
fn a_replica_that_is_out_of_reach_is_told_what_it_lacks() {
    let desk = desk_with("[service]\nstart = ['true']\ntimeout = 1");
    desk.grantlab("doctor --target client.toml").expect(2, "If it is elsewhere, set `ready`");
    desk.write("client.toml", "call = ['false']\n[service]\nstart = ['true']\nready = ['true']");
    desk.grantlab("doctor --target client.toml").expect(1, "add `[network]`");
}

#[test]
fn keys_that_do_not_go_together_are_refused() {
    for (keys, words) in [
        ("[service]\nreplica = ['true']\nstart = ['true']", "`replica` or `start`, not both"),
        ("[service]\nreplica = ['true']\nkill = ['true']", "go with `start`"),
        ("[service]\nstart = ['true']\npause = ['true']", "`pause` and `resume` go together"),
        ("[service]\nreplica = ['true']\ncases = 4", "go with `reset`"),
        ("[network]\nbind = '127.0.0.1'\nadvertise = 'https://localhost:8443'", "a host with no port"),
    ] {
        desk_with(keys).grantlab("doctor --target client.toml").expect(2, words);
    }
}

#[test]
fn the_skeleton_of_a_service_is_a_target() {
    let desk = Desk::new();
    desk.grantlab("init service").expect(0, "wrote grantlab.toml");
    desk.grantlab("doctor --target grantlab.toml").expect(2, "there is no program `my-service-cli`");
}

#[test]
fn an_interrupted_run_reports_what_it_has_judged_and_leaves_the_baseline_alone() {
    let desk = desk_with("");
    // Its parent is grantlab. The first case has been judged by then, since they run one at a time.
    let call = r#"call = ["sh", "-c", '[ {tool} = stop ] && kill -INT $PPID && sleep 600; exec mcp-grant test lab']"#;
    desk.write(
        "client.toml",
        &desk.read("client.toml").replace(r#"call = ["mcp-grant", "call", "lab", "{tool}"]"#, call),
    );
    std::fs::create_dir(desk.path().join("own")).unwrap();
    desk.write("own/first.toml", "steps = [{ login = 'a' }, { wait = 0.01 }]");
    desk.write("own/second.toml", "steps = [{ login = 'a' }, { call = 'a', tool = 'stop' }]");
    let line = "run own/ --cases own --target client.toml --jobs 1 --out out --baseline new.toml --update-baseline";
    desk.grantlab(line).expect(130, "1 passed; partial, since the run was interrupted");
    let report = desk.report("out");
    assert!(report.partial && !report.passes_gate() && !desk.path().join("new.toml").exists());
}

#[test]
fn a_login_command_beside_an_adapter_listens_for_its_redirect() {
    let hello = r#"adapter = ["sh", "-c", """echo '{"event": "hello", "protocol": 1}'; cat > /dev/null"""]"#;
    let desk = desk_with(hello);
    desk.write("case.toml", "processes = 'new'\nsteps = [{ login = 'a', browser = 'favicon-first' }]");
    desk.write("client.toml", &(desk.read("client.toml") + "\nlacks = ['long-lived']"));
    desk.grantlab("replay case.toml --target client.toml").expect(0, "1 passed");
}

#[test]
fn a_token_runs_out_by_the_clock_of_a_client_that_is_slow_to_save_it() {
    let desk = desk_with("");
    let login = r#"login = ["sh", "-c", "mcp-grant login lab --no-browser && sleep 1"]"#;
    let target = desk.read("client.toml").replace(r#"login = ["mcp-grant", "login", "lab", "--no-browser"]"#, login);
    desk.write("client.toml", &target);
    desk.grantlab("run refresh/run-out --exact --target client.toml --keep-histories --out out").expect(0, "1 passed");
    let timeline = &desk.report("out").cases[0].timeline;
    let at = |text| timeline.iter().find(|entry| entry.text.contains(text)).unwrap().millis;
    assert!(at("runs out") >= at("login worked") + 1000);
}
