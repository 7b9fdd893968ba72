//! `dashboard`.

use std::env;
use std::net::IpAddr;
use std::time::Duration;

use mcp_grant::{Dashboard, DashboardOptions, Home, Secret, printable};

use super::{Exit, print, tell};

#[derive(clap::Args)]
#[command(
    after_help = "The page asks for an access secret, which is kept in mcp-tokens/dashboard.secret in the home.\n\
    To choose your own, set MCP_GRANT_DASHBOARD_SECRET."
)]
pub(super) struct Args {
    /// Listen on this address; beyond loopback it takes --public-url
    #[arg(long, value_name = "IP", default_value_t = DashboardOptions::default().address.ip())]
    host: IpAddr,
    /// Listen on this port; 0 picks one
    #[arg(long, default_value_t = DashboardOptions::default().address.port())]
    port: u16,
    /// The https URL at which a browser finds it through a reverse proxy; logins come back there
    #[arg(long, value_name = "URL", env = "MCP_GRANT_PUBLIC_URL")]
    public_url: Option<String>,
    /// Check each server this often
    #[arg(long, value_name = "SECONDS", default_value_t = DashboardOptions::default().interval.as_secs())]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    interval: u64,
}

pub(super) async fn run(home: Home, args: Args) -> anyhow::Result<Exit> {
    let mut options = DashboardOptions::default();
    options.address = (args.host, args.port).into();
    options.public_url = args.public_url;
    options.interval = Duration::from_secs(args.interval);
    // Not an argument, which every user of the machine could read.
    options.secret = env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty()).map(Secret::new);

    let dashboard = Dashboard::bind(home, options).await?;
    tell("The dashboard listens at:");
    print(format!("http://{}/", dashboard.address()))?;
    if let Some(url) = dashboard.public_url() {
        tell(format!("Open it at {url}"));
    }
    tell(match dashboard.secret_file() {
        Some(file) => printable(&format!("It asks for the secret in {}", file.display())),
        None => format!("It asks for the secret in ${SECRET_VARIABLE}"),
    });
    dashboard.run().await?;
    Ok(Exit::Done)
}

const SECRET_VARIABLE: &str = "MCP_GRANT_DASHBOARD_SECRET";
