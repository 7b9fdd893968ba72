//! Attaching a client: `install`, `init` and `doctor`. The package manager here is a script.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::desk::{Desk, GRANTLAB, Ran};

const INSTALLABLE: &str = r#"
version = "1.2.3"
install = { with = "npm", package = "@scope/client", runtime = "20.5" }
call = ["{install}/client"]
"#;

const MCP_GRANT: &str = r#"
env.MCP_GRANT_HOME = "{store}"
login = ["mcp-grant", "login", "lab", "--url", "{url}", "--no-browser"]
call = ["mcp-grant", "test", "lab"]
"#;

fn desk_with(node: &str, npm: &str) -> Desk {
    let desk = Desk::new();
    desk.write("client.toml", INSTALLABLE);
    fs::create_dir(desk.path().join("bin")).unwrap();
    write_script(&desk, "bin/node", node);
    write_script(&desk, "bin/npm", npm);
    desk
}

fn write_script(desk: &Desk, name: &str, script: &str) {
    desk.write(name, &format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n"));
    fs::set_permissions(desk.path().join(name), PermissionsExt::from_mode(0o755)).unwrap();
}

fn install(desk: &Desk, target: &str) -> Ran {
    let path = format!("PATH={}", desk.path().join("bin").display());
    desk.run(Command::new("env").args([&path, "GRANTLAB_CACHE=cache", GRANTLAB, "install", target]))
}

#[test]
fn runs_that_start_together_install_once() {
    let desk = desk_with("echo v20.10.0", r#"echo "$*" >> ../../calls; sleep 0.3"#);
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| install(&desk, "client.toml").expect(0, "npm-scope-client-1.2.3"));
        }
    });
    assert!(!install(&desk, "client.toml").text.contains("installing"));
    assert_eq!(desk.read("calls").lines().count(), 1);
    assert!(desk.read("calls").contains(" @scope/client@1.2.3"));
}

#[test]
fn another_version_or_a_checkout_can_be_named() {
    let desk = desk_with("echo v24.0.0", r#"echo "$*" >> ../../calls"#);
    install(&desk, "client.toml@2.0.0-rc.1").expect(0, "installing @scope/client 2.0.0-rc.1");
    install(&desk, "client.toml@./bin").expect(0, "installing @scope/client from /");
    let calls = desk.read("calls");
    assert!(calls.contains("@scope/client@2.0.0-rc.1") && calls.contains("@scope/client@file:/"), "{calls}");
    install(&desk, "client.toml@latest").expect(2, "neither an exact version nor a path");
    install(&desk, "client.toml@./gone").expect(2, "cannot use the checkout ./gone");
    install(&desk, "mcp-grant@1.0.0").expect(2, "has no `install`");
}

#[test]
fn a_release_is_built_once_and_a_checkout_at_each_run() {
    let desk = desk_with("echo v24.0.0", "true");
    write_script(&desk, "bin/builder", "echo $1 >> ../../builds");
    desk.write("client.toml", &INSTALLABLE.replace("runtime", "build = ['builder', 'fast'], runtime"));
    for (target, builds) in [("client.toml", 1), ("client.toml", 1), ("client.toml@./bin", 2), ("client.toml@./bin", 3)]
    {
        install(&desk, target).expect(0, "npm-scope-client");
        assert_eq!(desk.read("builds"), "fast\n".repeat(builds));
    }
}

#[test]
fn a_failed_installation_shows_its_log_and_is_done_again() {
    let desk = desk_with("echo v24.0.0", "[ -e ../../online ] || { echo no route to the registry >&2; exit 1; }");
    install(&desk, "client.toml").expect(2, "no route to the registry");
    desk.write("online", "");
    install(&desk, "client.toml").expect(0, "installing");
}

#[test]
fn an_old_or_missing_runtime_is_named() {
    let desk = desk_with("echo v20.4.9", "true");
    install(&desk, "client.toml").expect(2, "needs Node.js 20.5 or later, and the `node` on PATH is v20.4.9");
    install(&desk, "hermes").expect(2, "needs Python 3.11 or later, and there is no working `python3` on PATH");
}

#[test]
fn pip_gets_the_oldest_python_that_will_do_and_the_packages_that_go_beside() {
    let desk = desk_with("true", "true");
    let install_line = "install = { with = 'pip', package = 'client', also = ['extra==4'], runtime = '3.12' }";
    desk.write("client.toml", &format!("version = '1.2.3'\ncall = ['true']\n{install_line}"));
    let python = |name: &str, version: &str| {
        write_script(&desk, &format!("pip-{version}"), &format!("echo {version} $* > ../../calls"));
        let venv = format!("mkdir bin; cp ../../pip-{version} bin/python");
        write_script(
            &desk,
            &format!("bin/{name}"),
            &format!("[ $1 = --version ] && exec echo Python {version}; {venv}"),
        );
    };
    python("python3", "3.11.7");
    write_script(&desk, "bin/python3.12", "echo pyenv: command not found >&2; exit 127");
    install(&desk, "client.toml").expect(2, "is Python 3.11.7. A `python3.12` on PATH will do");

    python("python3.9", "3.9.2");
    python("python3.14", "3.14.0");
    python("python3.13", "3.13.1");
    install(&desk, "client.toml").expect(0, "installing");
    assert_eq!(desk.read("calls"), "3.13.1 -m pip install --disable-pip-version-check client==1.2.3 extra==4\n");

    fs::remove_dir_all(desk.path().join("bin")).unwrap();
    install(&desk, "client.toml").expect(0, "cache/pip-client");
}

#[test]
fn init_overwrites_nothing() {
    let desk = Desk::new();
    desk.write("grantlab.toml", "mine");
    desk.grantlab("init python").expect(2, "would overwrite grantlab.toml");
    assert_eq!(desk.read("grantlab.toml"), "mine");
    assert_eq!(fs::read_dir(desk.path()).unwrap().count(), 1);
}

#[test]
fn what_init_writes_can_be_read() {
    for kind in ["program", "python", "typescript", "rust"] {
        let desk = Desk::new();
        desk.grantlab(&format!("init {kind}")).expect(0, "wrote .github/workflows/grantlab.yml");
        desk.grantlab("install grantlab.toml").expect(0, "nothing to install");
    }
    let desk = Desk::new();
    desk.grantlab("init");
    desk.grantlab("run transport/plain-login --baseline grantlab-baseline.toml").expect(0, "PASS");
}

#[test]
fn the_doctor_passes_a_sound_target() {
    let desk = Desk::new();
    desk.write("client.toml", MCP_GRANT);
    desk.grantlab("doctor --target client.toml").expect(0, "Ready:\n  grantlab run --target client.toml");
}

#[test]
fn the_doctor_gives_the_settings_of_a_slow_client() {
    let desk = Desk::new();
    let hello = r#"echo '{"event": "hello", "protocol": 1, "features": ["reusable"], "lacks": ["long-lived"]}'"#;
    let adapter = format!("adapter = ['sh', '-c', '''sleep 0.4; {hello}; cat > /dev/null''']");
    let target = MCP_GRANT.replace(r#"["mcp-grant", "test", "lab"]"#, "['sh', '-c', 'sleep 0.3; mcp-grant test lab']");
    desk.write("client.toml", &(target + &adapter));
    let ran = desk.grantlab("doctor --target client.toml");
    ran.expect(0, "Set `short-life = ");
    ran.expect(0, "Set `slow = true` and `jobs = 12`");
}

#[test]
fn the_doctor_names_the_first_step_that_fails() {
    let faults = [
        (MCP_GRANT.replace("{url}", "not-a-url"), "FAIL  it starts, and reaches the server"),
        (MCP_GRANT.replace(r#""test", "lab""#, r#""list""#), "FAIL  a call arrives with a token"),
        (format!("{MCP_GRANT}token-file = 'tokens.json'"), "Fix: `token-file` is {store}/mcp-tokens/lab.json"),
    ];
    for (target, diagnosis) in faults {
        let desk = Desk::new();
        desk.write("client.toml", &target);
        desk.grantlab("doctor --target client.toml").expect(1, diagnosis);
    }
}

#[test]
fn the_doctor_measures_the_margin() {
    let desk = Desk::new();
    desk.write("client.toml", &format!("{MCP_GRANT}margin = 60"));
    desk.grantlab("doctor --target client.toml").expect(0, "set `margin = 0`");
}

#[test]
fn a_client_is_led_to_a_proxy_on_loopback() {
    let desk = Desk::new();
    desk.write("client.toml", r#"call = ["sh", "-c", "echo proxy $HTTPS_PROXY; exit 1"]"#);
    desk.grantlab("doctor --target client.toml").expect(1, "| proxy http://127.0.0.1:");
}

#[test]
fn a_proxy_that_gives_up_as_it_starts_has_failed_and_not_crashed() {
    let desk = Desk::new();
    desk.write("client.toml", r#"proxy = ["sh", "-c", "echo wrong issuer >&2; echo '  at frame' >&2; exit 1"]"#);
    desk.grantlab("doctor --target client.toml").expect(1, "The login failed (exit status 1: wrong issuer)");
}

#[test]
fn the_doctor_notices_a_client_that_does_not_refresh() {
    let desk = Desk::new();
    let deaf = r#""sh", "-c", "sed -i /refresh_token/d $MCP_GRANT_HOME/mcp-tokens/lab.json; exec mcp-grant test lab""#;
    desk.write("client.toml", &MCP_GRANT.replace(r#""mcp-grant", "test", "lab""#, deaf));
    desk.grantlab("doctor --target client.toml").expect(0, "so it fails refresh/on-401");
}

#[test]
fn each_case_has_a_callback_port_of_its_own() {
    let desk = Desk::new();
    let config = "mcp_servers: {lab: {url: '{url}', auth: oauth, oauth: {redirect_port: {port}}}}";
    desk.write("client.toml", &format!("{MCP_GRANT}files.'config.yaml' = \"{config}\""));
    // Each login listens while it waits, so two on one port cannot both work.
    let case = "expect = 'works'\nsteps = [{ start-login = 'a' }, { wait = 0.5 }, { finish-login = 'a' }]";
    desk.write("case.toml", &format!("variants = ['new', 'clock']\n{case}"));
    desk.grantlab("replay case.toml --target client.toml").expect(0, "3 passed");
}

#[test]
fn the_secret_setting_is_on_only_where_the_client_has_a_secret() {
    let desk = Desk::new();
    let settings = r#"
        files."config.yaml" = "mcp_servers: {lab: {url: '{url}', auth: oauth, oauth: {{oauth}}}}"
        setting.pre-registered.add.oauth = "client_id: '{client-id}', "
        setting.client-secret.add.oauth = "client_secret: '{client-secret}', "
        setting.client-secret.env.HAS_SECRET = "yes"
    "#;
    let no_empty_secret = r#""sh", "-c", "test -n '{client-secret}' -o -z \"$HAS_SECRET\" && exec mcp-grant test lab""#;
    desk.write("client.toml", &(MCP_GRANT.replace(r#""mcp-grant", "test", "lab""#, no_empty_secret) + settings));
    desk.grantlab("run registration/pre-registered+p --target client.toml").expect(0, "2 passed");
}

#[test]
fn what_a_client_still_sends_after_opening_a_session_comes_before_the_next_step() {
    let desk = Desk::new();
    let adapter = r#"
        ok='{"event":"ok"}'
        echo '{"event":"hello","protocol":1}'; read open; echo "$ok"
        while read call; do mcp-grant test lab >&2; echo "$ok"; mcp-grant call lab whoami >&2; done
    "#;
    desk.write("adapter.sh", adapter);
    desk.write("client.toml", &format!("{MCP_GRANT}adapter = ['sh', 'adapter.sh']"));
    // It expects the wrong thing, since only a failed case has a timeline.
    let steps = "[{ login = 'a' }, { call = 'a', expect = 'refuses' }, { expire = 'at-server' }]";
    desk.write("case.toml", &format!("steps = {steps}"));
    desk.grantlab("replay case.toml --target client.toml --out out").expect(1, "should have refused");
    let timeline = desk.report("out").cases.remove(0).timeline;
    let from_the_call = timeline.iter().skip_while(|entry| entry.text != "begins a call");
    let until_the_expiry = from_the_call.take_while(|entry| !entry.text.contains("stops accepting"));
    assert_eq!(until_the_expiry.filter(|entry| entry.text.starts_with("initialize")).count(), 2, "{timeline:#?}");
}
