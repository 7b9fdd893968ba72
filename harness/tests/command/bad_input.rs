//! Files that are wrong and clients that misbehave get a clear word, and leave nothing behind.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal};

use crate::desk::{Desk, GRANTLAB};

const HELLO: &str =
    r#"echo '{"event":"hello","protocol":1,"timeout":600,"patience":0}'; read open; echo '{"event":"ok"}'"#;

fn with_adapter(script: &str) -> (Desk, &'static str) {
    let desk = Desk::new();
    desk.write("adapter.sh", script);
    (desk, "run fence/overlap --adapter 'sh adapter.sh'")
}

#[test]
fn a_mistake_in_a_case_is_blamed_on_its_line() {
    let mistakes = [
        ("steps = [\n  { login = \"a\" },\n  { cal = \"a\" },\n]", "case.toml:3:", "did you mean `call`"),
        ("steps = [\n  { expire = \"soon\" },\n]", "case.toml:2:", "`at-server` or `by-clock`"),
        ("steps = [\n  { login = \"a\", at = \"after-commit\" },\n]", "case.toml:2:", "`at` does not go with"),
        ("steps = [{ login = \"a\" }]\nworld.token.rotaton = \"none\"", "case.toml:2:", "did you mean `rotation`"),
        ("steps = [{ login = \"a\" }]\nproves = [\"fence.replay\"]", "case.toml:2:", "`fence.no-replay`"),
        ("title = \"x\"\nsteps = [{ login = \"a\" }", "case.toml:2:", "unclosed"),
    ];
    let desk = Desk::new();
    for (text, place, cause) in mistakes {
        desk.write("case.toml", text);
        let ran = desk.grantlab("replay case.toml");
        ran.expect(2, place);
        ran.expect(2, cause);
    }
}

#[test]
fn a_case_as_notepad_saves_it_runs() {
    let desk = Desk::new();
    desk.write("my case.toml", "\u{feff}title = \"Mine\"\r\nsteps = [\r\n  { login = \"a\" },\r\n]\r\n");
    desk.grantlab("replay 'my case.toml'").expect(0, "1 passed");
}

#[test]
fn a_mistake_in_a_target_is_blamed_on_its_line() {
    let desk = Desk::new();
    desk.write("target.toml", "name = \"mine\"\nlogn = [\"true\"]");
    let ran = desk.grantlab("run --target target.toml");
    ran.expect(2, "target.toml:2:");
    ran.expect(2, "did you mean `login`");
}

#[test]
fn what_does_not_exist_is_named() {
    let desk = Desk::new();
    desk.grantlab("run fenc/overlap").expect(2, "`fence/overlap`");
    desk.grantlab("run --target mcp-grnt").expect(2, "did you mean `mcp-grant`");
    desk.grantlab("run --adapter no-such-client").expect(2, "no program `no-such-client`");
    desk.grantlab("run --baseline known.toml").expect(2, "cannot read known.toml");
    desk.grantlab("run --shard 4/3").expect(2, "K from 1 to N");
}

#[test]
fn an_adapter_that_never_greets_is_described_with_its_stderr() {
    let (desk, line) = with_adapter("echo 'no module named mcp' >&2; exit 7");
    desk.grantlab(line).expect(2, "no module named mcp");
    let (desk, line) = with_adapter("echo 'Welcome!'; cat");
    desk.grantlab(line).expect(2, "not a JSON object: Welcome!");
}

#[test]
fn a_client_that_crashes_hangs_or_babbles_gets_a_verdict_that_says_so() {
    let behaviours = [
        ("read login; echo 'out of memory' >&2; exit 9", "out of memory"),
        ("read login; sleep 600", "login hung"),
        ("read login; echo 'Logging in...'; cat", "not a JSON object: Logging in..."),
        ("read login; yes $(seq 500) >&2", "printed without end"),
    ];
    for (script, words) in behaviours {
        let hello = if script.contains("sleep") { HELLO.replace("600", "1") } else { HELLO.to_owned() };
        let (desk, line) = with_adapter(&format!("{hello}; {script}"));
        let ran = desk.grantlab(line);
        ran.expect(1, words);
        ran.expect(1, "transport/plain-login");
    }
}

#[test]
fn a_success_that_the_server_never_saw_is_no_pass() {
    let desk = Desk::new();
    desk.write("target.toml", "login = [\"true\"]\ncall = [\"true\"]\npatience = 0");
    desk.grantlab("run fence/overlap --target target.toml").expect(1, "claimed a success that the server never saw");
}

#[test]
fn an_interrupt_leaves_no_process_and_no_store() {
    let desk = Desk::new();
    let scratch = desk.path().join("tmp");
    fs::create_dir(&scratch).unwrap();

    desk.write("adapter.sh", &format!("{HELLO}; read login; sleep 600 & echo $$ $! > new; mv new pids; wait"));
    let mut command = Command::new(GRANTLAB);
    command.args(["run", "--adapter", "sh adapter.sh"]).current_dir(desk.path()).env("TMPDIR", &scratch);
    let mut harness = command.stderr(Stdio::null()).spawn().unwrap();
    eventually(|| desk.path().join("pids").exists());
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 1);

    rustix::process::kill_process(Pid::from_child(&harness), Signal::INT).unwrap();
    assert_eq!(harness.wait().unwrap().code(), Some(130));
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
    for pid in desk.read("pids").split_whitespace() {
        // A zombie is dead, though a container may have no init to reap it.
        eventually(|| fs::read_to_string(format!("/proc/{pid}/stat")).ok().is_none_or(|stat| stat.contains(") Z ")));
    }
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let holds = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(holds);
}
