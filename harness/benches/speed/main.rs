//! Measures both programs beside their peers, and prints the tables of `docs/performance.md`.
//!
//! `make bench` installs the peers and runs every section; `make bench SECTIONS="serve proxy"` runs some.

mod clients;
mod endurance;
mod gate;
mod growth;
mod host;
mod login;
mod meter;
mod process;
mod refreshes;
mod servers;
mod stubs;
mod table;

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

type Section = (&'static str, fn() -> Result<()>);

const SECTIONS: [Section; 10] = [
    ("case", gate::one_case),
    ("run", gate::default_run),
    ("fuzz", gate::fuzz),
    ("serve", servers::compare),
    ("million", endurance::million_refreshes),
    ("cold", clients::cold_start),
    ("proxy", clients::proxy_call),
    ("herd", clients::herd),
    ("harness", growth::harness),
    ("client", growth::client),
];

/// The built-in targets that serve as peers.
const TARGETS: [&str; 4] = ["typescript-sdk", "mcp-remote", "codex", "rmcp"];
/// The first argument of the copy of this program that has only loopback.
const ISOLATED: &str = "--isolated";

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let chosen: Vec<_> = arguments.iter().map(String::as_str).filter(|it| !it.starts_with("--")).collect();
    match arguments.first().map(String::as_str) {
        Some(stubs::BARE_AXUM) => stubs::bare_axum(chosen[0].parse()?),
        Some(ISOLATED) => measure(&chosen),
        _ if arguments.iter().any(|it| it == "--bench") => isolate(&chosen),
        // `cargo test --all-targets` starts benchmarks too.
        _ => Ok(()),
    }
}

/// Installs what needs the network, and then leaves it behind, so that no peer can call home.
fn isolate(chosen: &[&str]) -> Result<()> {
    let names = SECTIONS.map(|(name, _)| name);
    ensure!(chosen.iter().all(|it| names.contains(it)), "the sections are {}", names.join(", "));
    let folders = TARGETS.map(login::installed).into_iter().collect::<Result<Vec<_>>>()?;
    let ours = Path::new(env!("CARGO_BIN_EXE_grantlab")).parent().context("grantlab is in no folder")?;
    let error = Command::new("unshare")
        .args(["--map-root-user", "--net", "sh", "-c", r#"PATH=$PATH:/usr/sbin ip link set lo up && exec "$@""#, "sh"])
        .arg(env::current_exe()?)
        .arg(ISOLATED)
        .args(chosen)
        .env("PATH", format!("{}:{}", ours.display(), env::var("PATH")?))
        .env("GRANTLAB_CACHE", folders[0].parent().context("the cache is no folder")?)
        .exec();
    Err(error).context("cannot start unshare")
}

/// A section that fails does not cost the figures of the others.
fn measure(chosen: &[&str]) -> Result<()> {
    meter::adopt_orphans()?;
    println!("{}", meter::machine()?);
    let mut failed = Vec::new();
    for (name, section) in SECTIONS.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.contains(name)) {
        println!("\n### `{name}`");
        if let Err(error) = section() {
            eprintln!("{name}: {error:#}");
            failed.push(name);
        }
    }
    table::print_targets();
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    Ok(())
}
