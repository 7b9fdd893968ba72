//! `grantlab serve`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anstyle::Style;
use anyhow::Context;
use clap::Args;
use grantlab::preset::BuiltIn;
use grantlab::serve::{Behaviour, Server, Setup, Urls};
use grantlab_reports::terminal::plain;

use super::behaviour::BehaviourOptions;
use super::live_log::LiveLog;
use super::session::own_command_line;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    behaviour: BehaviourOptions,
    /// A preset file, applied after the vendors.
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The MCP server's port; with --resource, the issuer's [default: a free one].
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The issuer's port [default: a free one].
    #[arg(long, value_name = "N")]
    issuer_port: Option<u16>,
    /// The port of the control API and its page [default: a free one].
    #[arg(long, value_name = "N")]
    control_port: Option<u16>,
    /// The address to listen on. Anyone who can reach it can log in and use the control API.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: IpAddr,
    /// Be the authorization server for your own MCP server at this URL, and issue it JWTs.
    #[arg(long, value_name = "URL", value_parser = |text: &str| url::Url::parse(text).map(|_| text.to_owned()))]
    resource: Vec<String>,
    /// The issuer's public origin, if clients reach it through a tunnel or under another name.
    #[arg(long, value_name = "URL")]
    advertise: Option<String>,
    /// Speak HTTPS, under a throwaway CA.
    #[arg(long)]
    tls: bool,
    /// Start a proxy that answers for any host name itself, for use with `--set names.a=https://…`.
    #[arg(long)]
    proxy: bool,
    /// Print one line of JSON when ready. The log goes to stderr.
    #[arg(long)]
    json: bool,
    /// Log only violations.
    #[arg(long, short)]
    quiet: bool,
    /// Save the report here on exit.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

const BOLD: Style = Style::new().bold();

impl Serve {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // One lock orders every request, so more threads would only contend for it.
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.serve())
    }

    async fn serve(self) -> anyhow::Result<ExitCode> {
        let setup = self.setup()?;
        if let Some(out) = &self.out {
            std::fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
        }
        let interrupted = grantlab::platform::unix::interruption()?;
        let server = Server::with(setup.clone()).await?;
        super::print(&match self.json {
            true => format!("{}\n", serde_json::to_string(server.urls())?),
            false => self.banner(server.urls(), &setup.behaviour),
        });
        let log = LiveLog::start(self.json);
        server.on_lines(log.listener(self.quiet));

        interrupted.await;
        let mut summary = summary(&server);
        if !self.resource.is_empty() {
            summary += "Your MCP server, and calls to it, were not seen or judged.\n";
        }
        if let Some(out) = &self.out {
            let report = grantlab_reports::Report { command: own_command_line(), ..server.report() };
            report.write_to(out).with_context(|| format!("cannot write the report to {}", out.display()))?;
            writeln!(summary, "The report is in {}.", out.display())?;
        }
        log.finish(summary);
        Ok(ExitCode::SUCCESS)
    }

    fn setup(&self) -> anyhow::Result<Setup> {
        let mut behaviour = Behaviour::default();
        let alone = !self.resource.is_empty();
        if alone {
            behaviour.set_value("token.resources", self.resource.clone().into())?;
            behaviour.set("token.format", "jwt")?;
        }
        if let Some(origin) = &self.advertise {
            behaviour.set("names.a", origin)?;
        }
        Ok(Setup {
            behaviour: self.behaviour.over(behaviour, &self.config)?,
            host: self.host,
            mcp_port: self.port.filter(|_| !alone).unwrap_or(0),
            issuer_port: self.issuer_port.or(self.port.filter(|_| alone)).unwrap_or(0),
            control_port: self.control_port.unwrap_or(0),
            tls: self.tls,
            proxy: self.proxy,
        })
    }

    fn banner(&self, urls: &Urls, behaviour: &Behaviour) -> String {
        let Urls { mcp_url, issuer, control_url, issuer_listens_at, proxy_url, ca_file, client } = urls;
        let resources = self.resource.iter().map(|resource| ("Resource", Some(resource.to_string())));
        let facts = [
            ("MCP URL", Some(mcp_url.clone()).filter(|_| self.resource.is_empty())),
            (
                "Issuer",
                Some(issuer_listens_at.as_ref().map_or(issuer.clone(), |at| format!("{issuer}, listening at {at}"))),
            ),
            ("Control", Some(control_url.clone())),
            ("Proxy", proxy_url.as_ref().map(|url| format!("HTTPS_PROXY={url}"))),
            ("CA", ca_file.as_ref().map(|file| format!("SSL_CERT_FILE={file} NODE_EXTRA_CA_CERTS={file}"))),
            (
                "Client",
                client.as_ref().map(|it| format!("{} (pre-registered; its secret is at {control_url}/state)", it.id)),
            ),
        ];
        let mut text = String::new();
        for (name, value) in facts.into_iter().chain(resources).filter_map(|(name, value)| Some((name, value?))) {
            text += &format!("{BOLD}{name:9}{BOLD:#} {}\n", plain(&value));
        }
        let quirks = behaviour.presets.iter().filter_map(|name| BuiltIn::find(name)).flat_map(BuiltIn::quirks);
        for (quirk, preset) in quirks.filter_map(|quirk| Some((quirk, quirk.preset().ok()?))) {
            text += &format!(
                "\n{BOLD}{}{BOLD:#}: {}\n  A good client: {}\n",
                quirk.name, preset.description, preset.advice
            );
        }
        text + "\nWaiting for a client. Ctrl-C stops.\n"
    }
}

fn summary(server: &Server) -> String {
    let mut broken = BTreeMap::new();
    for finding in server.findings() {
        broken.entry(finding.rule).or_insert(finding.message);
    }
    let count = |number, noun| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
    let mut text =
        format!("\n{}, {} broken.\n", count(server.requests(), "request"), count(broken.len() as u64, "rule"));
    text.extend(broken.iter().map(|(rule, message)| format!("  {BOLD}{rule}{BOLD:#}  {}\n", plain(message))));
    text
}
