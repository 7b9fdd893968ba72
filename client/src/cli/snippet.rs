//! `snippet`: what to put in a host's configuration.
//!
//! Hosts start a server with little of the user's environment and in any directory, so it leaves nothing to either.

use std::env;
use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use mcp_grant::Server;
use serde_json::{Map, Value, json};

use super::{Exit, print, print_json, tell};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Host {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    Vscode,
    Codex,
}

pub(super) fn run(server: &Server, host: Host) -> anyhow::Result<Exit> {
    let mut entry = launch(server)?;
    // Claude Code and Codex refuse other characters.
    let key = server.name().replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if let Host::ClaudeCode | Host::Cursor | Host::Vscode = host {
        entry.shift_insert(0, "type".to_owned(), "stdio".into());
    }
    for name in server.settings().environment_variables() {
        let file = server.home().dir().join(".env");
        tracing::warn!("a host will not pass {name} on from this shell; set it in {}", file.display());
    }
    tell(match host {
        Host::ClaudeDesktop => "Merge this into claude_desktop_config.json (Settings > Developer > Edit Config):",
        Host::ClaudeCode => "Run this:",
        Host::Cursor => "Merge this into ~/.cursor/mcp.json:",
        Host::Vscode => "Merge this into mcp.json (the command \"MCP: Open User Configuration\"):",
        Host::Codex => "Add this to ~/.codex/config.toml:",
    });
    match host {
        Host::ClaudeDesktop | Host::Cursor => print_json(&json!({ "mcpServers": { key: entry } })),
        Host::Vscode => print_json(&json!({ "servers": { key: entry } })),
        Host::ClaudeCode => {
            let entry = Value::from(entry).to_string();
            print(shlex::try_join(["claude", "mcp", "add-json", "--scope", "user", "--", &key, &entry])?)
        }
        Host::Codex => print(toml::to_string(&json!({ "mcp_servers": { key: entry } }))?.trim_end()),
    }
}

fn launch(server: &Server) -> anyhow::Result<Map<String, Value>> {
    let text = |path: PathBuf| path.into_os_string().into_string().ok().context("a path is not valid Unicode");
    let (home, root) = (server.home(), text(server.home().root().to_owned())?);
    let mut args = vec!["proxy", "--home", &root, "--profile", home.profile()];
    args.extend(server.name().starts_with('-').then_some("--"));
    args.push(server.name());

    let mut entry = Map::new();
    entry.insert("command".to_owned(), text(program()?)?.into());
    entry.insert("args".to_owned(), args.into());
    entry.extend(Some(network_variables()).filter(|env| !env.is_empty()).map(|env| ("env".to_owned(), env.into())));
    Ok(entry)
}

/// A link on `PATH` outlasts an upgrade, where the versioned file behind it may not.
fn program() -> anyhow::Result<PathBuf> {
    let real = env::current_exe().and_then(fs::canonicalize).context("cannot tell where this program is")?;
    let path = env::var_os("PATH").unwrap_or_default();
    let mut links = env::split_paths(&path).filter_map(|dir| Some(dir.join(real.file_name()?)));
    let link = links.find(|link| link.is_absolute() && fs::canonicalize(link).is_ok_and(|target| target == real));
    Ok(link.unwrap_or(real))
}

/// How this shell reaches the network. A proxy's password is left for the user to add.
fn network_variables() -> Map<String, Value> {
    let names = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"];
    let copy = |name: &str| {
        let value = env::var(name).or_else(|_| env::var(name.to_lowercase())).ok().filter(|it| !it.is_empty())?;
        if name.ends_with("PROXY") && value.contains('@') {
            tracing::warn!("{name} holds a password, so it is left out; add it to the entry's `env` yourself");
            return None;
        }
        let is_path = name.starts_with("SSL");
        let value = if is_path { std::path::absolute(value).ok()?.to_str()?.to_owned() } else { value };
        Some((name.to_owned(), value.into()))
    };
    names.into_iter().filter_map(copy).collect()
}
