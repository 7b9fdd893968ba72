//! `grantlab serve` beside other mock issuers, and beside a server that does nothing.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use reqwest::Client;
use serde_json::{Value, json};
use url::Url;

use crate::meter;
use crate::process::{INTEROP, Process, command};
use crate::refreshes::{self, Chain, json};
use crate::stubs::BARE_AXUM;
use crate::table::{self, mebibytes, time};

/// The network namespace is new, so every port is free.
const ISSUER_PORT: u16 = 9000;
const CONTROL_PORT: u16 = 9001;
const MCP_PORT: u16 = 9002;

#[derive(Clone, Copy)]
pub enum Issuer {
    Grantlab,
    BareAxum,
    OidcProvider,
    Oauth2MockServer,
    OidcProviderMock,
}

struct Figures {
    start: Duration,
    idle: u64,
    refresh: Duration,
}

pub fn compare() -> Result<()> {
    use Issuer::*;
    table::heading(["Server", "Start to first answer", "Idle memory", "Refreshes", "CPU for one", "Wall for one"]);
    let (ours, floor) = (Grantlab.measure(96_000)?, BareAxum.measure(96_000)?);
    let peers = [OidcProvider.measure(8000)?, Oauth2MockServer.measure(1600)?, OidcProviderMock.measure(1600)?];

    let work = "`serve`: CPU for one refresh";
    table::lead(work, "oidc-provider", 10.0, peers[0].refresh.div_duration_f64(ours.refresh));
    let overhead = ours.refresh.div_duration_f64(floor.refresh);
    table::target(work, "at most 2.5× bare axum's", format!("{overhead:.1}×"), overhead <= 2.5);
    let fastest = peers.iter().map(|peer| peer.start).min().unwrap_or_default();
    table::lead("`serve`: start to first answer", "the fastest peer", 25.0, fastest.div_duration_f64(ours.start));
    let smallest = peers.iter().map(|peer| peer.idle).min().unwrap_or_default();
    table::lead("`serve`: idle memory", "the smallest peer", 5.0, smallest as f64 / ours.idle as f64);
    Ok(())
}

impl Issuer {
    fn measure(self, count: u32) -> Result<Figures> {
        let start = meter::typical(|| {
            let began = Instant::now();
            self.start().map(|_server| meter::since(began))
        })?;
        let server = self.start()?;
        let idle = server.resident()?;
        // The first ones give a JIT compiler its chance.
        let chains = refreshes::follow(self.chains()?, count / 2)?;
        let (before, began) = (server.cpu()?, Instant::now());
        refreshes::follow(chains, count)?;
        let (refresh, wall) = ((server.cpu()? - before) / count, began.elapsed() / count);
        table::row([self.name(), &time(start.wall), &mebibytes(idle), &count.to_string(), &time(refresh), &time(wall)]);
        Ok(Figures { start: start.wall, idle, refresh })
    }

    /// Returns once it has answered a request for its metadata.
    pub fn start(self) -> Result<Process> {
        let mut server = Process::start(&mut command(&self.line()?, Path::new(INTEROP)))?;
        let path = if let Self::Grantlab = self { "oauth-authorization-server" } else { "openid-configuration" };
        let mut socket = loop {
            match (TcpStream::connect((Ipv4Addr::LOCALHOST, ISSUER_PORT)), server.0.try_wait()?) {
                (_, Some(status)) => bail!("{} ended with {status}", self.name()),
                (Ok(socket), None) => break socket,
                (Err(_), None) => thread::sleep(Duration::from_micros(200)),
            }
        };
        let request = format!("GET /.well-known/{path} HTTP/1.1\r\nhost: 127.0.0.1:{ISSUER_PORT}\r\n\r\n");
        socket.write_all(request.as_bytes())?;
        let mut status = [0; 12];
        socket.read_exact(&mut status)?;
        status.ends_with(b"200").then_some(server).with_context(|| format!("{} has no metadata", self.name()))
    }

    pub fn chains(self) -> Result<Vec<Chain>> {
        let path = match self {
            Self::Grantlab => "oauth/token",
            Self::OidcProviderMock => "oauth2/token",
            _ => "token",
        };
        refreshes::chains(&url(ISSUER_PORT, path), async |http| match self {
            Self::Grantlab => {
                let mut grant = json(http.post(url(CONTROL_PORT, "mint"))).await?;
                grant["resource"] = url(MCP_PORT, "mcp").into();
                Ok(grant)
            }
            Self::OidcProvider => json(http.post(url(ISSUER_PORT, "mint"))).await,
            Self::OidcProviderMock => log_in_to_oidc_provider_mock(http).await,
            // These take any token. It is as long as one of ours.
            Self::BareAxum | Self::Oauth2MockServer => Ok(
                json!({"refresh_token": "x".repeat(61), "client_id": "x".repeat(61), "resource": url(MCP_PORT, "mcp")}),
            ),
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Grantlab => "`grantlab serve`",
            Self::BareAxum => "bare axum, form to JSON",
            Self::OidcProvider => "oidc-provider",
            Self::Oauth2MockServer => "oauth2-mock-server",
            Self::OidcProviderMock => "oidc-provider-mock",
        }
    }

    fn line(self) -> Result<String> {
        Ok(match self {
            Self::Grantlab => {
                format!("grantlab serve --port {MCP_PORT} --issuer-port {ISSUER_PORT} --control-port {CONTROL_PORT}")
            }
            Self::BareAxum => format!("{:?} {BARE_AXUM} {ISSUER_PORT}", env::current_exe()?),
            Self::OidcProvider => format!("node peers/oidc-provider.mjs {ISSUER_PORT}"),
            Self::Oauth2MockServer => {
                format!("node node_modules/.bin/oauth2-mock-server -a 127.0.0.1 -p {ISSUER_PORT}")
            }
            Self::OidcProviderMock => format!("oidc-provider-mock --port {ISSUER_PORT}"),
        })
    }
}

/// With no `openid` scope, as for the others: an ID token would add a signature to each refresh.
async fn log_in_to_oidc_provider_mock(http: &Client) -> Result<Value> {
    let client = [("client_id", "bench"), ("redirect_uri", "http://127.0.0.1/callback")];
    let consent = http.post(url(ISSUER_PORT, "oauth2/authorize")).query(&client).query(&[("response_type", "code")]);
    let consented = consent.form(&[("sub", "ada")]).send().await?;
    let callback = Url::parse(consented.headers().get("location").context("no redirect")?.to_str()?)?;
    let code = callback.query_pairs().find(|(name, _)| name == "code").context("no code")?.1;
    let exchange =
        [("grant_type", "authorization_code"), ("code", &code), ("client_secret", "any"), client[0], client[1]];
    let mut grant = json(http.post(url(ISSUER_PORT, "oauth2/token")).form(&exchange)).await?;
    (grant["client_id"], grant["client_secret"]) = ("bench".into(), "any".into());
    Ok(grant)
}

fn url(port: u16, path: &str) -> String {
    format!("http://127.0.0.1:{port}/{path}")
}
