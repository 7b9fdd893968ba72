//! Starts, talks to, signals and reaps client processes, and plays their user's browser.

mod adapter;
pub mod browser;
mod command;
mod environment;
mod file;
mod install;
mod launch;
mod login_turn;
mod port;
mod proxy;
mod service;
mod session;
mod store;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{fs, io};

use tempfile::TempDir;
use tokio::task::JoinSet;

pub use file::{Argv, NeedsLogin, Setting, TargetFile};
pub use install::{Install, Manager};
pub use launch::Launcher;
pub use login_turn::{LoginTurn, LoginTurns};
pub use service::{Lease, ServiceFile};
pub use session::{Ask, Session, Signal};
pub use store::Store;

use crate::document::{Document, DocumentError, did_you_mean};
use crate::net::{self, tls};
use crate::plan::sweep::Learnt;
pub use crate::platform::Tree;
use crate::platform::{Feed, scratch_folder, unix};
use environment::Environment;
use launch::Started;
use service::Pool;

/// A client that is ready to be driven.
pub struct Target {
    /// Its file, with what an adapter said about itself filled in and every program found.
    pub file: TargetFile,
    /// What its store calls have shown, once they have been watched.
    pub learnt: OnceLock<Learnt>,
    /// Keeps logins apart while the client may have a fixed callback port.
    pub login_turns: LoginTurns,
    /// How long its adapter took to say `hello`.
    pub adapter_start: Duration,
    /// Reusable adapters that are between worlds. Dropped before `scratch`, which holds their homes.
    idle: Mutex<Vec<Started>>,
    /// The deployments of its service, if it is one. Dropped before `scratch` too.
    pool: Option<Pool>,
    environment: Arc<Environment>,
    /// The task of the proxy that refuses everything.
    _dead_end: JoinSet<()>,
    /// Holds every store, home and script of the run.
    scratch: TempDir,
}

/// Why a client cannot be driven at all.
#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    /// The target file is wrong.
    #[error(transparent)]
    File(#[from] DocumentError),
    /// The client cannot be found or does not start.
    #[error("{0}")]
    Client(String),
    /// The harness could not make its temporary files or its listeners.
    #[error("cannot set up a world: {0}")]
    Io(#[from] io::Error),
}

impl Target {
    /// The names of the built-in targets.
    pub fn built_in() -> impl Iterator<Item = &'static str> {
        grantlab_suites::TARGETS.documents().map(|(name, _)| name)
    }

    /// A built-in target by its name, or a target file by its path. After an `@` may come another version of the client,
    /// or the path of a checkout.
    pub async fn named(name: &str) -> Result<Self, TargetError> {
        let (file, dir) = Self::read(name)?;
        Self::new(file, dir).await
    }

    /// Installs what [`Target::named`] would, and starts nothing. Returns the folder, if there is anything to install.
    pub async fn install(name: &str) -> Result<Option<String>, TargetError> {
        Ok(install::places(&Self::read(name)?.0).await?.remove("install"))
    }

    /// A target's file, and the folder that it is in.
    fn read(name: &str) -> Result<(TargetFile, Option<PathBuf>), TargetError> {
        let (name, source) = match name.split_once('@').filter(|_| !Path::new(name).is_file()) {
            Some((name, source)) => (name, Some(source)),
            None => (name, None),
        };
        let path = Path::new(name);
        let (document, dir) = match grantlab_suites::TARGETS.document(name) {
            Some(text) => (Document::new(format!("{name}.toml"), text), None),
            None if path.exists() || name.contains(['/', '.']) => {
                (Document::read(path)?, std::path::absolute(path)?.parent().map(Path::to_owned))
            }
            None => {
                let hint = did_you_mean(name, Self::built_in());
                return Err(TargetError::Client(format!("`{name}` is no built-in target and no file{hint}")));
            }
        };
        let mut file: TargetFile = document.parse()?;
        if file.adapter.is_none() && file.call.is_none() && file.proxy.is_none() {
            return Err(document.error_at("name", "a target needs `adapter`, `call` or `proxy`").into());
        }
        if file.commands_mut().any(|argv| argv.is_empty()) {
            return Err(document.error_at("[]", "a command needs at least its program").into());
        }
        for name in file.features.iter().chain(&file.lacks) {
            file.check_feature(name).map_err(|message| document.error_at(name, &message))?;
        }
        if let Some((key, message)) = file.service.as_ref().and_then(ServiceFile::mistake) {
            return Err(document.error_at(key, message).into());
        }
        if file.name.is_empty() {
            file.name = path.file_stem().unwrap_or_default().display().to_string();
        }
        match (&file.install, source) {
            (None, Some(_)) => {
                return Err(TargetError::Client(format!("{name} has no `install`, so `@` cannot choose its version")));
            }
            (Some(_), None) if file.version.is_none() => {
                return Err(document.error_at("install", "`install` needs the target's `version`").into());
            }
            _ => file.version = source.map(str::to_owned).or(file.version),
        }
        Ok((file, dir))
    }

    /// An adapter, from a command line that is split as a shell would split it, and run in the current directory.
    pub async fn adapter(command: &str) -> Result<Self, TargetError> {
        let file = TargetFile { adapter: Some(split(command)?), ..TargetFile::default() };
        Self::new(file, Some(std::env::current_dir()?)).await
    }

    /// A client command written for the official conformance suite, split and run as an adapter's is.
    pub async fn official(command: &str) -> Result<Self, TargetError> {
        let mut file: TargetFile = Document::new("official.toml", include_str!("official.toml")).parse()?;
        file.name = command.to_owned();
        file.call = Some([split(command)?, vec!["{url}".to_owned()]].concat());
        Self::new(file, Some(std::env::current_dir()?)).await
    }

    /// Installs the target, finds its programs and, if it is an adapter, asks what it can do.
    pub async fn new(mut file: TargetFile, dir: Option<PathBuf>) -> Result<Self, TargetError> {
        let mut places = install::places(&file).await?;
        for argv in file.commands_mut() {
            argv[0] = find_program(&environment::fill(&argv[0], &places), dir.as_deref())?;
        }
        let private = unix::permissions(0o700);
        let scratch = tempfile::Builder::new().prefix("grantlab-").permissions(private).tempdir_in(scratch_folder())?;
        browser::install(&scratch.path().join("bin"))?;
        let (mut dead_end, ca_file) = (JoinSet::new(), tls::ca_file(scratch.path())?.into_temp_path());
        let (proxy_url, ca_file) =
            (net::proxy::dead_end(&mut dead_end).await?, ca_file.keep().map_err(io::Error::from)?);
        places.insert("ca-file".to_owned(), ca_file.display().to_string());
        let environment = Arc::new(Environment {
            confinement: net::proxy::environment(&proxy_url, file.network.as_ref().map(net::Address::host), &ca_file),
            variables: file.env.clone(),
            scratch: scratch.path().to_owned(),
            dir,
            places,
        });
        let mut target = Self {
            learnt: OnceLock::new(),
            login_turns: LoginTurns::new(file.has("loopback") && file.service.is_none()),
            adapter_start: Duration::ZERO,
            idle: Mutex::default(),
            pool: file.service.clone().map(|service| Pool::new(service, environment.clone())),
            environment,
            _dead_end: dead_end,
            scratch,
            file,
        };
        if target.file.adapter.is_some() {
            let began = Instant::now();
            let (hello, started) = Launcher::detached(&target)?.greet().await?;
            target.adapter_start = began.elapsed();
            hello.describe(&mut target.file);
            target.park(started);
            let file = &target.file;
            let unknown = file.features.iter().chain(&file.lacks).find_map(|name| file.check_feature(name).err());
            unknown
                .map_or(Ok(()), |message| Err(TargetError::Client(format!("in the adapter's `hello`, {message}"))))?;
        }
        if target.file.version.is_none() {
            target.file.version = Launcher::detached(&target)?.version().await;
        }
        Ok(target)
    }

    /// A pattern for its token file, as store calls name it: what it says, or else what was learnt.
    pub fn token_file(&self) -> Option<String> {
        self.file.token_file.as_deref().map(store::from_root).or_else(|| self.learnt.get()?.layout.token_file.clone())
    }

    /// The same for the file of its lock.
    pub fn lock_file(&self) -> Option<String> {
        let learnt = || Some(self.learnt.get()?.layout.lock.as_ref()?.file.clone());
        self.file.lock_file.as_deref().map(store::from_root).or_else(learnt)
    }

    /// For how long a failing call is tried again at the end of a plan.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.file.patience.unwrap_or(15).into())
    }

    /// After how long with nothing in its way an operation counts as hung.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.file.timeout.unwrap_or(20).into())
    }

    /// Keeps an adapter for another world, if it may be reused. It is opened on a port that cannot be reached, so that it
    /// forgets its server now: later, its goodbye could reach another world that has been given the same port.
    fn park(&self, started: Started) {
        if let Some(home) = started.home.as_ref().filter(|_| self.file.has("reusable")) {
            started.child.watch.iter().for_each(|watch| watch.redirect(None));
            let open = serde_json::json!({"op": "open", "url": NOWHERE, "server": "lab", "store": home.path()});
            started.child.send(&open.to_string());
            self.idle.lock().expect("no panic while the pool is locked").push(started);
        }
    }

    /// A watch can be neither added to a process nor taken off, and would only slow a world that has no use for it.
    fn unpark(&self, feed: Option<&Feed>) -> Option<Started> {
        let mut idle = self.idle.lock().expect("no panic while the pool is locked");
        let mut next =
            || idle.iter().rposition(|it| it.child.watch.is_some() == feed.is_some()).map(|at| idle.remove(at));
        let started = std::iter::from_fn(&mut next).find_map(|mut it| it.child.is_running().then_some(it))?;
        started.child.watch.iter().for_each(|watch| watch.redirect(feed.cloned()));
        let _ = fs::remove_file(&started.launches);
        Some(started)
    }
}

/// A URL for a client that is in no world.
const NOWHERE: &str = "http://127.0.0.1:0/";

fn split(command: &str) -> Result<Argv, TargetError> {
    let argv = shlex::split(command).filter(|argv| !argv.is_empty());
    argv.ok_or_else(|| TargetError::Client(format!("{command:?} is not a command line")))
}

/// Looks beside the harness's own binary first, so that a build tests the client that was built with it.
fn find_program(program: &str, dir: Option<&Path>) -> Result<String, TargetError> {
    let program = program.replace("{dir}", &dir.unwrap_or(".".as_ref()).to_string_lossy());
    let (folders, searched): (Vec<PathBuf>, _) = if program.contains('/') {
        (dir.map(Path::to_owned).into_iter().chain(std::env::current_dir()).collect(), "")
    } else {
        let own = std::env::current_exe().ok().and_then(|exe| Some(exe.parent()?.to_owned()));
        let path = std::env::var_os("PATH").unwrap_or_default();
        (own.into_iter().chain(std::env::split_paths(&path)).collect(), " beside grantlab or on PATH")
    };
    let runnable = |path: &PathBuf| fs::metadata(path).is_ok_and(|it| it.is_file() && unix::mode(&it) & 0o111 != 0);
    match folders.iter().map(|folder| folder.join(&program)).find(runnable) {
        Some(path) => Ok(std::path::absolute(path)?.to_string_lossy().into_owned()),
        None => Err(TargetError::Client(format!("cannot start the client: there is no program `{program}`{searched}"))),
    }
}
