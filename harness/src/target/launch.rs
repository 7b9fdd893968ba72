//! Starts a target's processes for one world: fills in its templates, and gives each a clean environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::adapter::{Adapter, Hello};
use super::environment::{Values, fill};
use super::proxy::Proxy;
use super::session::{Dialect, Talk, json_line};
use super::{Lease, NOWHERE, NeedsLogin, Session, Setting, Store, Target, TargetError, command, port};
use crate::history::Task;
use crate::net::{proxy, tls};
use crate::platform::{self, Child, Emission, Feed, Streams, Watch};

/// The setting whose text is added once for each further server.
const SEVERAL_SERVERS: &str = "several-servers";

/// Starts the processes that share one store.
pub struct Launcher<'a> {
    target: &'a Target,
    /// Their store and home.
    pub store: Store,
    /// The port that `{port}` stands for.
    pub port: u16,
    values: Values,
    /// The URL of each MCP server.
    urls: Vec<String>,
    /// The URL of the issuer that each starts with, once that is known.
    pub issuers: Vec<String>,
    settings: Vec<&'a Setting>,
    /// Whether processes start unable to add a byte to any file.
    pub disk_full: bool,
    /// Where their store calls go, if they are watched.
    pub feed: Option<Feed>,
    /// Whether adapters that could be reused must exit like any other process.
    pub keeps_no_adapter: bool,
    /// What leads them to the world's proxy and its CA, if the world has names.
    routing: Vec<(&'static str, OsString)>,
    started: usize,
}

/// A process, with what goes with it from world to world.
pub(super) struct Started {
    pub child: Child,
    /// Where the browser script notes each URL that it launches.
    pub launches: PathBuf,
    /// Its home, if it may outlive its world's.
    pub home: Option<TempDir>,
}

impl<'a> Launcher<'a> {
    /// Makes a fresh store for clients of these MCP servers, with the named settings switched on.
    pub fn new(target: &'a Target, urls: Vec<String>, settings: &[String]) -> io::Result<Self> {
        let store = Store::create(target.scratch.path(), target.token_file(), target.lock_file())?;
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let (mut values, port) = (target.environment.places.clone(), port::spare()?);
        values.extend([
            ("store".to_owned(), text(&store.path())),
            ("home".to_owned(), text(&store.home())),
            ("port".to_owned(), port.to_string()),
            ("case".to_owned(), format!("case{:08x}", rand::random::<u32>())),
            ("dir".to_owned(), text(target.environment.dir.as_deref().unwrap_or(&store.home()))),
        ]);
        let mut launcher = Self {
            target,
            store,
            port,
            values,
            urls,
            issuers: Vec::new(),
            settings: Vec::new(),
            disk_full: false,
            feed: None,
            keeps_no_adapter: false,
            routing: Vec::new(),
            started: 0,
        };
        settings.iter().for_each(|name| launcher.switch_on(name));
        launcher.configure()?;
        Ok(launcher)
    }

    /// For questions to the client that concern no world.
    pub(super) fn detached(target: &'a Target) -> io::Result<Self> {
        Self::new(target, vec![NOWHERE.to_owned()], &[])
    }

    /// Adds to what each `{name}` stands for, and configures the client again.
    pub fn provide(&mut self, values: Vec<(&str, String)>) -> io::Result<()> {
        self.values.extend(values.into_iter().map(|(name, value)| (name.to_owned(), value)));
        self.configure()
    }

    /// Switches this setting on, if the target has it, from the next time that the client is configured.
    pub fn switch_on(&mut self, setting: &str) {
        self.settings.extend(self.target.file.setting.get(setting).filter(|_| setting != SEVERAL_SERVERS));
    }

    /// Configures the client for this URL in place of its first server's.
    pub fn point_at(&mut self, url: &str) -> io::Result<()> {
        url.clone_into(&mut self.urls[0]);
        self.configure()
    }

    /// Waits for a deployment of the target's service, if it is one. With `alone`, no other world uses it meanwhile.
    pub async fn lease(&self, alone: bool) -> Result<Option<Lease>, TargetError> {
        let Some(pool) = &self.target.pool else { return Ok(None) };
        pool.lease(self.values.clone(), alone).await.map(Some)
    }

    /// Has the next process turn to the replica that these values describe.
    pub fn turn_to(&mut self, replica: Values) {
        self.values.extend(replica.into_iter().filter(|(name, _)| name != "dir"));
    }

    /// Fills the target's own slots, and writes its files.
    fn configure(&mut self) -> io::Result<()> {
        let file = &self.target.file;
        for slot in file.setting.values().flat_map(|setting| setting.add.keys()) {
            let mut added = String::new();
            for server in 1..self.urls.len() {
                self.choose_server(server);
                added.extend(file.setting.get(SEVERAL_SERVERS).and_then(|it| it.add.get(slot)).map(|it| self.fill(it)));
            }
            self.choose_server(0);
            let own: String = self.settings.iter().filter_map(|setting| setting.add.get(slot).cloned()).collect();
            self.values.insert(slot.clone(), self.fill(&own) + &added);
        }
        self.choose_server(0);
        for (path, contents) in &self.target.file.files {
            let path = self.store.path().join(self.fill(path));
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            fs::write(path, self.fill(contents))?;
        }
        Ok(())
    }

    fn choose_server(&mut self, server: usize) {
        let name = if server == 0 { "lab".to_owned() } else { format!("lab{}", server + 1) };
        self.values.extend([("server".to_owned(), name), ("url".to_owned(), self.urls[server].clone())]);
        self.values.extend(self.issuers.get(server).map(|issuer| ("issuer".to_owned(), issuer.clone())));
    }

    /// Sends every request that is not for loopback to this proxy, whose certificates are then trusted.
    pub fn route_through(&mut self, proxy_url: &str) -> io::Result<()> {
        let ca_file = tls::ca_file(self.store.root())?.into_temp_path().keep()?;
        self.routing = proxy::environment(proxy_url, None, &ca_file);
        Ok(())
    }

    /// Whether a task goes to a process that can take further ones. `live` is the plan's wish.
    pub fn is_long_lived(&self, task: Task, live: bool) -> bool {
        live && self.command_for(task, live).is_none()
    }

    /// Starts a process that can do this task at this server. It still has to be asked.
    pub fn start(&mut self, task: Task, server: usize, live: bool, tool: &str) -> Result<Session, TargetError> {
        self.started += 1;
        self.choose_server(server);
        self.values.insert("tool".to_owned(), tool.to_owned());
        let file = &self.target.file;
        // Status 3 is mcp-grant's convention, and no common program's for anything else.
        let needs_login = file.needs_login.clone().unwrap_or(NeedsLogin { exit: Some(3), text: None });
        let (started, dialect): (_, Box<dyn Dialect>) = match (self.command_for(task, live), &file.adapter, &file.proxy)
        {
            (Some(argv), ..) => (self.spawn(argv, file.pty)?, Box::new(command::Command::new(needs_login))),
            (None, Some(argv), _) => {
                let reused = self.may_share_adapters().then(|| self.target.unpark(self.feed.as_ref())).flatten();
                let adapter = Adapter::new(file, self.open(), reused.is_some());
                (reused.map_or_else(|| self.spawn(argv, false), Ok)?, Box::new(adapter))
            }
            (None, None, Some(argv)) => (self.spawn(argv, false)?, Box::new(Proxy::new(needs_login))),
            (None, None, None) => {
                return Err(TargetError::Client(format!("{} has no command for a {task}", file.name)));
            }
        };
        Ok(Session::new(started, dialect))
    }

    /// Whether this world's adapters start just like any other's.
    pub fn may_share_adapters(&self) -> bool {
        !self.disk_full
            && !self.keeps_no_adapter
            && self.routing.is_empty()
            && self.settings.iter().all(|setting| setting.env.is_empty() && setting.add.is_empty())
    }

    /// Starts an adapter and reads its `hello`.
    pub(super) async fn greet(self) -> Result<(Hello, Started), TargetError> {
        let argv = self.target.file.adapter.as_deref().unwrap_or_default();
        let mut started = self.spawn(argv, false)?;
        let mut talk = Talk::default();
        let tree = started.child.tree();
        let hello = async {
            loop {
                match started.child.next().await {
                    Emission::Stdout(line) => match json_line(&line)? {
                        Some(message) => return Hello::parse(message),
                        None => continue,
                    },
                    Emission::Stderr(line) => talk.record(&line),
                    Emission::Exited(status) => return Err(format!("ended with {status} before its `hello`")),
                }
            }
        };
        let limit = self.target.timeout();
        let silence = async {
            let began = Instant::now();
            while !platform::is_overdue(tree, began.elapsed(), limit) {
                tokio::time::sleep(limit / 10).await;
            }
            Err(format!("said no `hello` within {} s", limit.as_secs()))
        };
        let heard = tokio::select! { biased; hello = hello => hello, silence = silence => silence };
        match heard {
            Ok(hello) => Ok((hello, started)),
            Err(how) => {
                let words = Some(talk.last_words()).filter(|words| !words.is_empty());
                let words = words.map(|words| format!("\nits stderr ends: {words:.1000}")).unwrap_or_default();
                Err(TargetError::Client(format!("the adapter `{}` {how:.300}{words}", argv.join(" "))))
            }
        }
    }

    /// The last word of the first line that the version command prints.
    pub(super) async fn version(self) -> Option<String> {
        let mut started = self.spawn(self.target.file.version_command.as_ref()?, false).ok()?;
        match tokio::time::timeout(self.target.timeout(), started.child.next()).await {
            Ok(Emission::Stdout(line)) => line.split_whitespace().last().map(str::to_owned),
            _ => None,
        }
    }

    /// The one-shot command for a task, unless the adapter or the proxy is to do it.
    fn command_for(&self, task: Task, live: bool) -> Option<&'a [String]> {
        let file = &self.target.file;
        let call = file.call.as_deref().filter(|_| !live || file.proxy.is_none() && file.adapter.is_none());
        match task {
            Task::Call => call,
            Task::Login => file.login.as_deref().or(call.filter(|_| file.adapter.is_none())),
            Task::DeviceLogin => file.device_login.as_deref(),
            Task::Logout => file.logout.as_deref(),
            Task::Doctor => file.doctor.as_deref(),
        }
    }

    fn open(&self) -> Value {
        let [url, server, store] = ["url", "server", "store"].map(|name| &self.values[name]);
        let mut open = json!({"op": "open", "url": url, "server": server, "store": store});
        let given = |name: &str| self.values.get(name).filter(|value| !value.is_empty());
        if let Some(port) = given("replica-port").and_then(|port| port.parse::<u16>().ok()) {
            open["replica_port"] = json!(port);
        }
        if let Some(id) = given("client-id") {
            open["client"] = json!({"id": id, "issuer": given("issuer")});
            given("client-secret").into_iter().for_each(|secret| open["client"]["secret"] = json!(secret));
        }
        if let Some(url) = given("client-metadata-url") {
            open["client_metadata_url"] = json!(url);
        }
        if let Some((name, value)) = given("header-name").zip(given("header-value")) {
            open["headers"] = json!({name: value});
        }
        let of_settings = self.settings.iter().flat_map(|setting| &setting.open);
        for (member, value) in self.target.file.open.iter().chain(of_settings) {
            open[member] = value.as_str().map_or_else(|| value.clone(), |text| self.fill(text).into());
        }
        open
    }

    fn spawn(&self, argv: &[String], pty: bool) -> Result<Started, TargetError> {
        let mut command = match self.disk_full {
            // A limit on file size binds root too, which mode bits do not.
            true => Command::new("/bin/sh"),
            false => Command::new(&argv[0]),
        };
        if self.disk_full {
            command.args(["-c", "trap '' XFSZ; ulimit -f 0; exec \"$@\"", "sh", &argv[0]]);
        }
        for argument in &argv[1..] {
            let slot = argument.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
            let is_slot = |name| self.target.file.setting.values().any(|setting| setting.add.contains_key(name));
            match slot.is_some_and(is_slot) {
                true => command.args(shlex::split(&self.fill(argument)).unwrap_or_default()),
                false => command.arg(self.fill(argument)),
            };
        }

        // A reusable adapter outlives this world's home.
        let outlives = self.target.file.adapter.as_deref() == Some(argv)
            && (self.target.file.has("reusable") || self.started == 0);
        let own_home = outlives.then(|| tempfile::tempdir_in(self.target.scratch.path())).transpose()?;
        let (home, launches) = match &own_home {
            Some(home) => (home.path().to_owned(), home.path().join(".launched")),
            None => (self.store.home(), self.store.root().join(format!("launched-{}", self.started))),
        };
        self.target.environment.apply(&mut command, &home, &launches, &self.values);
        let extra = self.settings.iter().flat_map(|setting| &setting.env);
        command.envs(extra.map(|(name, value)| (name, self.fill(value))));
        // Last, so that no target file can lead a real name past the proxy.
        command.envs(self.routing.iter().cloned());
        let unstartable = |error| TargetError::Client(format!("cannot start {}: {error}", argv[0]));
        let streams = if pty { Streams::Terminal } else { Streams::Pipes };
        Ok(Started {
            child: Child::spawn(command, streams, self.feed.clone().map(Watch::new)).map_err(unstartable)?,
            launches,
            home: own_home,
        })
    }

    fn fill(&self, template: &str) -> String {
        fill(template, &self.values)
    }
}
