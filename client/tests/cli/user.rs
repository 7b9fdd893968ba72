//! A user with an empty home.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::mem::take;
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct User(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn fails_with(self, words: &str) -> String {
        assert!(self.status == 1 && self.err.contains(words), "expected {words:?} in {self:?}");
        self.err
    }
}

impl User {
    pub fn with_config(config: &str) -> Self {
        let user = Self(TempDir::new().unwrap());
        user.write("config.yaml", config);
        user
    }

    /// With one server, `lab`, that needs no login.
    pub fn of(url: &str, settings: &str) -> Self {
        Self::with_config(&format!("mcp_servers:\n  lab: {{url: '{url}', auth: none, {settings}}}\n"))
    }

    /// With one server, `lab`, whose refresh token `refresh-1` goes to `/token` on the same origin.
    pub fn with_expired_token(url: &str) -> Self {
        let user = Self::with_config(&format!("mcp_servers: {{lab: {{url: '{url}'}}}}"));
        let issuer = url.trim_end_matches("/mcp");
        user.write(
            "mcp-tokens/lab.json",
            r#"{"access_token": "access-1", "refresh_token": "refresh-1", "expires_at": 1}"#,
        );
        user.write("mcp-tokens/lab.client.json", r#"{"client_id": "c"}"#);
        user.write(
            "mcp-tokens/lab.meta.json",
            &format!(r#"{{"issuer": "{issuer}", "token_endpoint": "{issuer}/token"}}"#),
        );
        user
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    /// It may use 512 MiB of data and a minute of CPU, whatever it is given.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"ulimit -d 524288 && ulimit -t 60 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_mcp-grant")]);
        command.env_clear().env("MCP_GRANT_HOME", self.0.path()).env("HOME", self.0.path());
        command.args(shlex::split(line).unwrap());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
    }

    pub fn list(&self) -> Value {
        serde_json::from_str(&self.run("list --json").succeeds()).unwrap()
    }

    pub fn proxy(&self) -> Host {
        Host::of(self.command("proxy lab"))
    }
}

/// The stdio side of a proxy.
pub struct Host {
    child: Child,
    lines: mpsc::Receiver<String>,
}

impl Host {
    /// Its stderr is a pipe that nobody reads.
    pub fn of(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::sync_channel(0));
        thread::spawn(move || {
            let mut line = String::new();
            while output.read_line(&mut line).is_ok_and(|read| read > 0) && sender.send(take(&mut line)).is_ok() {}
        });
        Self { lines, child }
    }

    pub fn initialized(mut self) -> Self {
        let welcome = self.ask("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} }));
        assert!(welcome["result"].is_object(), "{welcome}");
        self.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        self
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send(request(0, method, params));
        self.receive()
    }

    pub fn send(&mut self, line: impl ToString) {
        self.child.stdin.as_mut().unwrap().write_all((line.to_string() + "\n").as_bytes()).unwrap();
    }

    pub fn take_input(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn receive(&mut self) -> Value {
        serde_json::from_str(&self.receive_line()).unwrap()
    }

    pub fn receive_line(&mut self) -> String {
        self.lines.recv_timeout(PATIENCE).expect("a line from the proxy")
    }

    /// Ends the input, and returns all that still comes.
    pub fn hang_up(mut self) -> String {
        drop(self.child.stdin.take());
        let line = || match self.lines.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("the proxy outlives its input"),
            line => line.ok(),
        };
        let rest = std::iter::from_fn(line).collect();
        assert!(self.child.wait().unwrap().success());
        rest
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn request(id: u64, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

pub fn notification(method: &str) -> Value {
    json!({ "jsonrpc": "2.0", "method": method })
}

/// How long a test waits for what must come.
pub const PATIENCE: Duration = Duration::from_secs(90);
