//! A world, and a real client that is logged in to it.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use grantlab::history::{Outcome, Task};
use grantlab::net::{Lab, tls};
use grantlab::target::{Ask, Launcher, Signal, Target, browser};
use grantlab::world::{Config, Origins, Site};
use tokio::net::TcpListener;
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
        let mut login = Self::at(RUNTIME.block_on(Lab::start(Config::default(), 1))?, target)?;
        login.again().map(|()| login)
    }

    /// `mcp-grant` at an https server. It trusts the world's CA beside the system's, which it therefore has to load.
    pub fn over_https(mcp_grant: &'a Target) -> Result<Self> {
        let bind = || RUNTIME.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let listeners = [bind()?, bind()?, bind()?, bind()?];
        let origin = |index: usize| listeners[index].local_addr().map(|address| format!("https://{address}"));
        let origins = Origins { mcp: origin(0)?, a: origin(1)?, b: origin(2)?, stranger: origin(3)? };
        let mut lab = Lab::new(Config::default(), origins, 1);
        for (site, listener) in [Site::Mcp, Site::A, Site::B, Site::Stranger].into_iter().zip(listeners) {
            RUNTIME.block_on(async { lab.listen(site, listener) });
        }
        let mut login = Self::at(lab, mcp_grant)?;
        let config = format!("mcp_servers: {{lab: {{url: '{}', auth: oauth, ssl_verify: ca.pem}}}}", login.url);
        fs::write(login.store.join("ca.pem"), tls::ca_pem())?;
        fs::write(login.store.join("config.yaml"), config)?;
        login.again().map(|()| login)
    }

    fn at(lab: Lab, target: &'a Target) -> Result<Self> {
        let url = lab.handle.stage().world.mcp_url();
        let launcher = Launcher::new(target, vec![url.clone()], &[])?;
        Ok(Self { lab, url, store: launcher.store.path(), target, launcher })
    }

    /// Logs in, and leaves no process of the client.
    pub fn again(&mut self) -> Result<()> {
        const LOOK: Duration = Duration::from_millis(50);

        RUNTIME.block_on(async {
            let mut session = self.launcher.start(Task::Login, 0, false, "whoami")?;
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
