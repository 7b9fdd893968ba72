//! A user's desk: an empty home, a browser, and one world to log in to as `lab`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use grantlab::history::{Endpoint, Party, Request};
use grantlab::net::{Lab, Point, Subject};
use grantlab::preset::resolve;
use grantlab::world::{Change, Config};
use rustix::process::Pid;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::{sleep, timeout};

pub struct Desk {
    pub lab: Lab,
    home: TempDir,
    browser: reqwest::Client,
}

#[derive(Debug)]
pub struct Ran {
    /// -1 after a kill.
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
    pub fn ends_with(self, status: i32, words: &str) -> String {
        assert!(self.status == status && self.err.contains(words), "expected {status} and {words:?} in {self:?}");
        self.err
    }
}

impl Desk {
    /// `presets` are separated by spaces, and `world` is TOML to lay over them.
    pub async fn new(presets: &str, world: &str) -> Self {
        let lab = Lab::start(config(presets, world), 1).await.unwrap();
        let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let browser = browser.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let desk = Self { lab, home: TempDir::new().unwrap(), browser };
        desk.configure("");
        desk
    }

    pub async fn logged_in(presets: &str, world: &str) -> Self {
        let desk = Self::new(presets, world).await;
        desk.login().await.succeeds();
        desk
    }

    /// `oauth` is the inside of a YAML flow mapping.
    pub fn configure(&self, oauth: &str) {
        let url = self.lab.handle.stage().world.mcp_url();
        let config = format!("mcp_servers:\n  lab:\n    url: {url}\n    auth: oauth\n    oauth: {{{oauth}}}\n");
        fs::write(self.path("config.yaml"), config).unwrap();
    }

    pub fn change(&self, change: Change) {
        self.lab.handle.stage().world.change(change);
    }

    /// From now on the world behaves as a new one would, but keeps its clients and grants.
    pub fn behave_as(&self, presets: &str, world: &str) {
        self.change(Change::Configure(Box::new(config(presets, world))));
    }

    pub fn requests(&self, endpoint: Endpoint) -> Vec<Request> {
        self.lab.handle.stage().history.requests_to(endpoint).map(|exchange| exchange.request.clone()).collect()
    }

    pub fn count(&self, endpoint: Endpoint) -> usize {
        self.requests(endpoint).len()
    }

    pub fn secrets_sent_to(&self, party: Party) -> usize {
        let stage = self.lab.handle.stage();
        let requests = stage.history.exchanges.iter().map(|exchange| &exchange.request);
        requests.filter(|request| request.party == party).map(|request| request.secrets.len()).sum()
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.home.path().join(file)
    }

    /// A file of the store, by its suffix.
    pub fn stored(&self, suffix: &str) -> PathBuf {
        self.path(&format!("mcp-tokens/lab{suffix}"))
    }

    pub fn read(&self, suffix: &str) -> Value {
        serde_json::from_slice(&fs::read(self.stored(suffix)).unwrap()).unwrap()
    }

    pub fn write(&self, suffix: &str, record: &Value) {
        fs::write(self.stored(suffix), record.to_string()).unwrap();
    }

    /// During a refresh, puts a directory where the new tokens are to be written.
    pub fn obstruct_saving(&self) {
        fs::remove_file(self.stored(".json.next")).unwrap();
        fs::create_dir(self.stored(".json.next")).unwrap();
    }

    /// It leads a process group of its own.
    pub fn start(&self, line: &str) -> Running {
        let name = format!("mcp-grant{}", std::env::consts::EXE_SUFFIX);
        let mut command = Command::new(Path::new(env!("CARGO_BIN_EXE_grantlab")).with_file_name(name));
        command
            .args(line.split(' '))
            .env_clear()
            .env("MCP_GRANT_HOME", self.home.path())
            .kill_on_drop(true)
            .process_group(0);
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("mcp-grant is built: test with --workspace");
        Running { out: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub async fn run(&self, line: &str) -> Ran {
        self.start(line).finish().await
    }

    pub async fn call(&self) -> Ran {
        self.run("call lab whoami").await
    }

    /// Starts a call, and returns when the issuer has rotated for it and is holding back the answer.
    pub async fn hold_a_refresh(&self) -> Running {
        self.change(Change::ExpireAccessTokens);
        self.lab.handle.stage().hold(Subject::Refresh, Point::AfterCommit);
        let call = self.start("test lab");
        self.await_request(Endpoint::Refresh).await;
        call
    }

    pub async fn await_request(&self, endpoint: Endpoint) {
        let arrival = async {
            while self.count(endpoint) == 0 {
                self.lab.handle.stirred().await;
            }
        };
        timeout(PATIENCE, arrival).await.unwrap_or_else(|_| panic!("no request came to {endpoint:?}"));
    }

    /// A login through the listener.
    pub async fn login(&self) -> Ran {
        self.browse(self.start("login lab")).await
    }

    /// Plays the browser for a command that may print an authorization URL first.
    pub async fn browse(&self, mut login: Running) -> Ran {
        if let Some(callback) = self.approve(&login.line().await).await {
            self.visit(&callback).await;
        }
        login.finish().await
    }

    /// Where the issuer sends a browser that comes with this authorization URL, if anywhere.
    pub async fn approve(&self, url: &str) -> Option<String> {
        let response = self.browser.get(url).send().await.ok()?;
        Some(response.headers().get("location")?.to_str().ok()?.to_owned())
    }

    pub async fn visit(&self, url: &str) -> Option<u16> {
        Some(self.browser.get(url).send().await.ok()?.status().as_u16())
    }
}

fn config(presets: &str, world: &str) -> Config {
    let presets: Vec<_> = presets.split_whitespace().map(str::to_owned).collect();
    resolve(&presets, &world.parse().unwrap()).unwrap()
}

pub struct Running {
    pub child: Child,
    out: BufReader<ChildStdout>,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().unwrap() as i32).unwrap()
    }

    /// Its children, on Linux.
    pub fn helpers(&self) -> Vec<Pid> {
        let all =
            fs::read_dir("/proc").unwrap().filter_map(|it| Pid::from_raw(it.ok()?.file_name().to_str()?.parse().ok()?));
        let parent = self.child.id().unwrap().to_string();
        all.filter(|pid| stat(*pid).get(1) == Some(&parent)).collect()
    }

    /// The next line on stderr.
    pub async fn remark(&mut self) -> String {
        let (stderr, mut line) = (self.child.stderr.as_mut().unwrap(), Vec::new());
        while !line.ends_with(b"\n") {
            line.push(timeout(PATIENCE, stderr.read_u8()).await.unwrap().unwrap());
        }
        String::from_utf8(line).unwrap()
    }

    /// Empty once the output has ended.
    pub async fn line(&mut self) -> String {
        let mut line = String::new();
        self.out.read_line(&mut line).await.unwrap();
        line.trim().to_owned()
    }

    pub async fn type_in(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// Closes its stdin, and waits for its end.
    pub async fn finish(mut self) -> Ran {
        let mut out = String::new();
        drop(self.child.stdin.take());
        let end = async { tokio::join!(self.out.read_to_string(&mut out), self.child.wait_with_output()) };
        let (_, output) = timeout(PATIENCE, end).await.expect("it ends, and nothing else holds its pipes");
        let output = output.unwrap();
        Ran { status: output.status.code().unwrap_or(-1), out, err: String::from_utf8(output.stderr).unwrap() }
    }
}

pub async fn eventually(what: &str, is_so: impl Fn() -> bool) {
    let poll = async {
        while !is_so() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, poll).await.expect(what);
}

/// Whether the process is gone or only waits to be reaped, on Linux.
pub fn has_ended(pid: Pid) -> bool {
    stat(pid).first().is_none_or(|state| state == "Z")
}

/// The fields of `/proc/PID/stat` from the state on.
fn stat(pid: Pid) -> Vec<String> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
    stat.rsplit(')').next().unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

const PATIENCE: Duration = Duration::from_secs(50);
