//! A refresh with too few file descriptors, or with one that the parent process has leaked.

use std::process::Command;
use std::sync::{Mutex, mpsc};

use serde_json::json;

use crate::stub::Stub;
use crate::user::User;

/// An issuer that runs `meanwhile` before it answers a refresh.
fn issuer(meanwhile: impl Fn() + Send + Sync + 'static) -> Stub {
    Stub::start(move |it| match it.request.path.as_str() {
        "/token" => {
            meanwhile();
            it.reply("200 OK", json!({ "access_token": "access-2", "refresh_token": "refresh-2" }))
        }
        _ => it.reply("404 No", ""),
    })
}

/// `mcp-grant token lab`, in place of a shell that has run `before`.
fn token_after(before: &str, user: &User) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!(r#"{before} && exec "$0" token lab"#), env!("CARGO_BIN_EXE_mcp-grant")]);
    command.env_clear().env("MCP_GRANT_HOME", user.path("")).current_dir(user.path(""));
    command
}

#[test]
fn however_few_descriptors_there_are_the_refresh_token_is_presented_once() {
    let mut outcomes = Vec::new();
    for limit in 8..32 {
        let stub = issuer(|| {});
        let user = User::with_expired_token(&stub.url);
        outcomes.push(token_after(&format!("ulimit -n {limit}"), &user).output().unwrap().status.success());
        assert_eq!(user.run("token lab").succeeds(), "access-2\n");
        assert_eq!(stub.seen().iter().filter(|it| it.path == "/token").count(), 1, "{limit}");
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false), "{outcomes:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_helper_does_not_inherit_a_leaked_descriptor() {
    let (release, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let stub = issuer(move || _ = held.lock().unwrap().recv());
    let user = User::with_expired_token(&stub.url);
    let mut command = token_after("exec 9>leaked && flock 9", &user).spawn().unwrap();
    while stub.await_request("POST").path != "/token" {}
    command.kill().and_then(|()| command.wait()).unwrap();
    std::fs::File::open(user.path("leaked")).unwrap().try_lock().expect("the lock ends with the command");
    drop(release);
    assert_eq!(user.run("token lab").succeeds(), "access-2\n");
}
