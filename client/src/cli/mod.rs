//! The command line: arguments in, text and an exit status out. All the work is the library's.

mod args;
mod browser;
mod dashboard;
mod helper;
mod json;
mod log;
mod login;
mod process;
mod servers;
mod snippet;
mod usage;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use mcp_grant::{Error, Home, printable};

use args::{Args, Command};
use helper::Helpers;
use log::Log;

pub(crate) fn main() -> ExitCode {
    let outcome = if helper::is_wanted() { helper::serve() } else { run(Args::parse()) };
    ExitCode::from(outcome.unwrap_or_else(|error| report(&error)) as u8)
}

fn run(args: Args) -> anyhow::Result<Exit> {
    let log = Log::start(args.verbose, matches!(args.command, Command::Proxy { .. } | Command::Dashboard(_)));
    let helpers = Helpers::new(log.clone());
    let outcome = process::run(dispatch(args, helpers.clone()), &helpers);
    log.finish();
    outcome
}

/// The exit status. Clap exits with 2 by itself on a usage error.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Done = 0,
    Failed = 1,
    LoginNeeded = 3,
    Interrupted = 130,
}

impl Exit {
    fn of(error: &Error) -> Self {
        if error.needs_login() { Self::LoginNeeded } else { Self::Failed }
    }
}

async fn dispatch(args: Args, helpers: Arc<Helpers>) -> anyhow::Result<Exit> {
    let profile = args.profile.as_deref();
    let home = match args.home {
        Some(root) => Home::at(root, profile),
        None if args.hermes => Home::hermes(profile),
        None => Home::locate(profile),
    }?
    .with_helper(helpers);
    match args.command {
        Command::Add { name, url, headers, no_auth, settings } => {
            servers::add(&home, &name, &url, &headers, no_auth, &settings.pairs()?)
        }
        Command::Remove { name } => servers::remove(&home, &name).await,
        Command::Enable { name } => servers::set_enabled(&home, &name, true),
        Command::Disable { name } => servers::set_enabled(&home, &name, false),
        Command::List { json } => servers::list(&home, json),
        Command::Login(login) => {
            let name = login.name.clone();
            login::login(&home, login).await.map_err(|error| with_advice(error, &home, &name))
        }
        Command::Reauth { name, all: _, no_browser } => login::reauth(&home, name.as_deref(), no_browser).await,
        Command::Logout { name } => login::logout(&home.server(&name)?).await,
        Command::Test { name, json } => usage::test(&home, &name, json).await,
        Command::Doctor { name, json } => usage::doctor(&home.server(&name)?, json).await,
        Command::Token { name } => usage::token(&home.server(&name)?).await,
        Command::Call { name, tool, arguments } => usage::call(home.server(&name)?, &tool, arguments.as_deref()).await,
        Command::Proxy { name } => {
            mcp_grant::proxy(home.watch(&name)?, io::stdin(), io::stdout()).await?;
            Ok(Exit::Done)
        }
        Command::Snippet { name, host } => snippet::run(&home.server(&name)?, host),
        Command::Dashboard(args) => dashboard::run(home, args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), env!("CARGO_BIN_NAME"), &mut script);
            print(String::from_utf8_lossy(&script).trim_end())
        }
    }
}

/// Adds the command that tries the login again with the setting that the error names.
fn with_advice(error: anyhow::Error, home: &Home, name: &str) -> anyhow::Error {
    // The value may be a server's, and a variable in it would send that server a secret.
    let advice = error.downcast_ref().and_then(Error::advice).filter(|(_, value)| !value.contains("${"));
    let setting = advice.and_then(|(key, value)| Some(shlex::try_quote(&format!("{key}={value}")).ok()?.into_owned()));
    match setting {
        Some(setting) => anyhow::anyhow!("{error:#}. To do so, run: {} --set {setting}", home.command("login", name)),
        None => error,
    }
}

fn report(error: &anyhow::Error) -> Exit {
    // A reader such as `head` has simply seen enough.
    if error.downcast_ref::<io::Error>().is_none_or(|cause| cause.kind() != io::ErrorKind::BrokenPipe) {
        tell(format!("error: {}", printable(&format!("{error:#}"))));
    }
    error.downcast_ref().map_or(Exit::Failed, Exit::of)
}

/// A command's result, on stdout.
fn print(text: impl AsRef<str>) -> anyhow::Result<Exit> {
    writeln!(io::stdout(), "{}", text.as_ref())?;
    Ok(Exit::Done)
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<Exit> {
    print_json_text(&serde_json::to_string(value)?, |text| text)
}

fn print_json_text(json: &str, show: impl Fn(String) -> String) -> anyhow::Result<Exit> {
    json::write_pretty(json, show, &mut io::BufWriter::new(io::stdout().lock()))?;
    Ok(Exit::Done)
}

/// A remark for the person, on stderr, where a failure to write is no reason to stop.
fn tell(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", text.as_ref());
}
