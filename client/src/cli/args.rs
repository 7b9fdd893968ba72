//! The commands and their help.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Parser, Subcommand};
use clap_complete::Shell;

/// Log in to remote MCP servers once, and stay logged in however many programs share the login.
#[derive(Parser)]
#[command(name = "mcp-grant", version, after_help = "Exit status: 0 done, 1 failed, 2 usage, 3 a person must log in.")]
pub(super) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Use this profile, which shares nothing with the others
    #[arg(long, short, global = true, value_name = "NAME", display_order = 100)]
    pub(super) profile: Option<String>,
    /// Keep the configuration and tokens here [default: $MCP_GRANT_HOME, or the platform's usual place]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    pub(super) home: Option<PathBuf>,
    /// Use the Hermes agent's configuration and tokens
    #[arg(long, global = true, conflicts_with = "home", display_order = 100)]
    pub(super) hermes: bool,
    /// Trace each request on stderr, without secrets
    #[arg(long, short, global = true, display_order = 100)]
    pub(super) verbose: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Add a server to config.yaml
    Add {
        /// What to call it
        name: String,
        /// Its MCP endpoint
        url: String,
        /// Send this header; 'Authorization: Bearer ${KEY}' takes the place of OAuth
        #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
        headers: Vec<String>,
        /// The server needs no OAuth login
        #[arg(long)]
        no_auth: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Log out of a server, and remove it from config.yaml
    Remove { name: String },
    /// Switch a server on
    Enable { name: String },
    /// Switch a server off, keeping its login
    Disable { name: String },
    /// Show each server's state, expiry and issuer, without sending anything
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Log in to a server
    Login(Login),
    /// Log in again to one server, or to each one that needs it
    Reauth {
        #[arg(required_unless_present = "all")]
        name: Option<String>,
        /// Check every enabled server, and log in where a login is needed
        #[arg(long, conflicts_with = "name")]
        all: bool,
        /// Only print the URLs
        #[arg(long)]
        no_browser: bool,
    },
    /// Delete a server's tokens, and revoke them at the issuer
    Logout { name: String },
    /// Connect to a server and list its tools
    Test {
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Find out why a server does not work, and what to do
    Doctor {
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a live access token
    Token { name: String },
    /// Call a tool and print its result
    Call {
        name: String,
        tool: String,
        /// The arguments as a JSON object, or - to read them from stdin
        #[arg(value_name = "JSON")]
        arguments: Option<String>,
    },
    /// Serve a remote server to an MCP host on stdin and stdout
    Proxy { name: String },
    /// Print what to put in an MCP host's configuration to use a server through the proxy
    Snippet { name: String, host: super::snippet::Host },
    /// Keep checking every server, and serve a web page to sign in from
    Dashboard(super::dashboard::Args),
    /// Print a completion script for a shell
    Completions { shell: Shell },
}

#[derive(clap::Args)]
pub(super) struct Login {
    pub(super) name: String,
    /// Add the server with this URL, if it is new
    #[arg(long)]
    pub(super) url: Option<String>,
    #[command(flatten)]
    pub(super) settings: Settings,
    /// Only print the URL
    #[arg(long)]
    pub(super) no_browser: bool,
    /// Enter a code on another device
    #[arg(long, group = "way")]
    pub(super) device: bool,
    /// Print the URL and exit; end the login later with --finish
    #[arg(long, group = "way")]
    pub(super) detach: bool,
    /// End a detached login with the address that the browser was sent to, read from stdin
    #[arg(long, group = "way")]
    pub(super) finish: bool,
}

#[derive(clap::Args)]
pub(super) struct Settings {
    /// Write this setting into the server's entry, such as oauth.scope=read; name a secret as '${VARIABLE}'
    #[arg(long = "set", value_name = "KEY=VALUE")]
    assignments: Vec<String>,
}

impl Settings {
    /// Not left to clap, whose error would quote a secret.
    pub(super) fn pairs(&self) -> anyhow::Result<Vec<(String, String)>> {
        split_each(&self.assignments, '=').context("write --set as KEY=VALUE")
    }
}

pub(super) fn split_each(texts: &[String], separator: char) -> Option<Vec<(String, String)>> {
    let split = |text: &String| text.split_once(separator).map(|(key, it)| (key.trim().into(), it.trim().into()));
    texts.iter().map(split).collect()
}
