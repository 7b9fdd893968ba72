//! `grantlab probe`.

use std::io::{self, IsTerminal};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use grantlab::probe::{self, Setup, User};
use grantlab::world::is_loopback;
use grantlab_reports::terminal::plain;
use url::Url;

use super::measurement::Output;
use grantlab::platform::unix::interruption;

#[derive(Args)]
pub struct Probe {
    /// The MCP endpoint of a server that is yours, or that you may test.
    url: String,
    #[command(flatten)]
    output: Output,
    /// Follow the login's redirects with no browser, at a server that asks the user nothing.
    #[arg(long)]
    follow: bool,
    /// A pre-registered client, in place of a registration. Its secret, if any, is read from GRANTLAB_CLIENT_SECRET.
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The loopback URI that the login comes back to [default: http://127.0.0.1:PORT/callback, on a free port].
    #[arg(long, value_name = "URL", value_parser = loopback_uri)]
    redirect_uri: Option<Url>,
    /// The scopes to ask for, separated by spaces [default: those that the MCP server names].
    #[arg(long)]
    scope: Option<String>,
    /// For how long to look for the end of a grace window.
    #[arg(long, value_name = "SECONDS", default_value_t = 35)]
    wait: u32,
    /// Replay the probe's own refresh token beyond loopback without asking.
    #[arg(long, short)]
    yes: bool,
}

impl Probe {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.probe())
    }

    async fn probe(self) -> anyhow::Result<ExitCode> {
        // Not by clap, whose error would repeat a URL that may hold a key.
        let url = Url::parse(&self.url).ok().filter(|url| url.scheme().starts_with("http") && url.has_host());
        let url = url.context("give the MCP endpoint as a URL, such as https://mcp.example.com/mcp")?;
        ensure!(url.username().is_empty() && url.password().is_none(), "the URL must not hold a user or a password");
        self.output.prepare(None)?;
        let setup = Setup {
            url,
            client_id: self.client_id,
            client_secret: std::env::var("GRANTLAB_CLIENT_SECRET").ok().filter(|secret| !secret.is_empty()),
            redirect_uri: self.redirect_uri,
            scope: self.scope,
            follow: self.follow,
            wait: Duration::from_secs(self.wait.into()),
        };
        let mut probe = probe::Probe::discover(setup, Terminal { yes: self.yes }).await?;
        let obstacle = tokio::select! {
            ended = probe.run() => ended.err().map(|error| error.to_string()),
            () = interruption()? => Some("interrupted".to_owned()),
        };
        let measurement = probe.measurement();
        tokio::select! {
            () = probe.leave() => {}
            () = interruption()? => eprintln!("Interrupted again; grants may be left at the server."),
        }
        self.output.deliver(&measurement, "What `grantlab probe` measured of a server.")?;
        let Some(obstacle) = obstacle else { return Ok(ExitCode::SUCCESS) };
        eprintln!("grantlab: the probe stopped early, so the rest is not measured: {}", plain(&obstacle));
        Ok(ExitCode::FAILURE)
    }
}

struct Terminal {
    yes: bool,
}

impl User for Terminal {
    fn tell(&self, text: &str) {
        eprintln!("{}", plain(text));
    }

    fn open(&self, url: &Url) {
        eprintln!("Log in at {url}");
        let usual = io::stderr().is_terminal().then_some(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
        if let Some(browser) = std::env::var_os("BROWSER").or(usual.map(Into::into)) {
            // The URL is printed, so a browser that does not start is no error.
            let _ = Command::new(browser)
                .arg(url.as_str())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn();
        }
    }

    async fn allows_replay(&self, token_endpoint: &Url) -> bool {
        if self.yes {
            return true;
        }
        eprint!("Replay it at {}? [y/N] ", token_endpoint.origin().ascii_serialization());
        // Not one of the runtime's threads, which it would wait for after Ctrl-C.
        let (sender, answer) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || sender.send(io::stdin().lines().next().and_then(Result::ok).unwrap_or_default()));
        let allows = answer.await.is_ok_and(|line| matches!(line.trim().to_lowercase().as_str(), "y" | "yes"));
        if !allows {
            eprintln!("\nNo token will be replayed, so reuse, grace and races are not measured. --yes allows it.");
        }
        allows
    }
}

fn loopback_uri(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && is_loopback(url));
    url.ok_or("it must be on loopback, such as http://localhost:8123/callback")
}
