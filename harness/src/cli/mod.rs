//! The command line. Each subcommand has a file of its own.

mod behaviour;
mod client;
mod completions;
mod doctor;
mod explain;
mod import;
mod init;
mod install;
mod list;
mod live_log;
mod measurement;
mod probe;
mod progress;
mod report;
mod run;
mod selection;
mod serve;
mod session;

use std::process::ExitCode;

use clap::Parser;
use grantlab_reports::terminal;

/// Races real MCP client processes against a fake OAuth server, and judges what they did.
///
/// Exit status: 0 if nothing was unexpected, 1 for a failed or inconclusive case that the baseline does not list, 2 if
/// the harness could not do its job.
#[derive(Parser)]
#[command(name = "grantlab", version)]
enum Command {
    /// Run the written cases, and a seeded batch of generated races.
    Run(run::Run),
    /// Run generated races only.
    Fuzz(run::Fuzz),
    /// Run every schedule of a small scope.
    Explore(run::Explore),
    /// Run a saved plan or a case file.
    Replay(run::Replay),
    /// Render saved reports again, merge shards, or compare runs.
    Report(report::Render),
    /// Run a fake server, with any vendor's quirks, for a client of your own.
    Serve(serve::Serve),
    /// Log in at a real server, measure it, and write a preset and a case.
    Probe(probe::Probe),
    /// Write a preset and a case from the OAuth traffic in a HAR file.
    Import(import::Import),
    /// Write a target file or an adapter skeleton for your client, and a CI workflow.
    Init(init::Init),
    /// Check step by step that a client is attached rightly.
    Doctor(doctor::Doctor),
    /// Install targets into the cache now, so that a later run needs no network.
    Install(install::Install),
    /// List the cases, rules, targets, vendors or quirks.
    List(list::List),
    /// Say what a rule, a case, a vendor or a quirk is about.
    Explain(explain::Explain),
    /// Print the completion script for a shell.
    Completions(completions::Completions),
}

/// The harness could not do its job.
const TROUBLE: u8 = 2;

pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(command) => command.run(),
        Command::Fuzz(command) => command.run(),
        Command::Explore(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Report(command) => command.run(),
        Command::Completions(command) => command.run(),
        Command::Serve(command) => command.run(),
        Command::Probe(command) => command.run(),
        Command::Import(command) => command.run(),
        Command::Init(command) => command.run(),
        Command::Doctor(command) => command.run(),
        Command::Install(command) => command.run(),
        Command::List(command) => command.run(),
        Command::Explain(command) => command.run(),
    };
    result.unwrap_or_else(|error| {
        let message: Vec<_> = format!("{error:#}").lines().map(|line| terminal::plain(line).into_owned()).collect();
        eprintln!("grantlab: {}", message.join("\n"));
        ExitCode::from(TROUBLE)
    })
}

/// Writes to stdout. A reader that has gone, such as `head`, is no error.
fn print(text: &str) {
    let _ = std::io::Write::write_all(&mut anstream::stdout(), text.as_bytes());
}
