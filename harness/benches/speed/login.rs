//! A world, and a real client that is logged in to it.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use grantlab::history::{Outcome, Task};
use grantlab::net::Lab;
use grantlab::target::{Ask, Launcher, Signal, Target, browser};
use grantlab::world::Config;
use tokio::runtime::{Builder, Runtime};

/// Its one thread runs the worlds and the stubs, and leaves the other cores to what is measured.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime starts"));

pub struct Login<'a> {
    pub lab: Lab,
    pub url: String,
    /// The folder that holds the client's configuration and tokens.
    pub store: PathBuf,
    target: &'a Target,
    launcher: Launcher<'a>,
}

pub fn target(name: &str) -> Result<Target> {
    Ok(RUNTIME.block_on(Target::named(name))?)
}

/// The folder that a target is installed in.
pub fn installed(name: &str) -> Result<PathBuf> {
    Ok(RUNTIME.block_on(Target::install(name))?.context("it has nothing to install")?.into())
}

impl<'a> Login<'a> {
    pub fn new(target: &'a Target) -> Result<Self> {
        let lab = RUNTIME.block_on(Lab::start(Config::default(), 1))?;
        let url = lab.handle.stage().world.mcp_url();
        let launcher = Launcher::new(target, &url, &[])?;
        let mut login = Self { lab, url, store: launcher.store.path(), target, launcher };
        login.again()?;
        Ok(login)
    }

    /// Logs in, and leaves no process of the client.
    pub fn again(&mut self) -> Result<()> {
        const LOOK: Duration = Duration::from_millis(50);

        RUNTIME.block_on(async {
            let mut session = self.launcher.start(Task::Login, false, "whoami")?;
            session.ask(Ask { id: 0, task: Task::Login, tool: "whoami".to_owned() });
            let mut has_visited = false;
            loop {
                match tokio::time::timeout(LOOK, session.next()).await {
                    Err(_) => drop(session.look_for_launches()),
                    Ok(Signal::Offer { .. }) if has_visited => {}
                    Ok(Signal::Offer { url, .. }) => {
                        has_visited = true;
                        let redirect = browser::authorize(&self.lab.handle, &url).await.context("no redirect")?;
                        match self.target.file.has("loopback") {
                            true => drop(browser::fetch(&redirect).await),
                            false => session.callback(redirect.as_str()),
                        }
                    }
                    Ok(Signal::Answer(_, Outcome::Worked)) => break,
                    Ok(other) => bail!("{} did not log in: {other:?}", self.target.file.name),
                }
            }
            session.kill().await;
            Ok(())
        })
    }
}
