//! `grantlab doctor`.

use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use grantlab::checkup::{self, Check, Health};
use grantlab_reports::terminal::plain;

use super::client::Client;
use super::session::{command_line, until_interrupted};

#[derive(Args)]
pub struct Doctor {
    #[command(flatten)]
    client: Client,
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut is_fit = true;
        let report = |check: Check| {
            is_fit &= check.health != Health::Broken;
            super::print(&render(&check));
        };
        let checkup = async { checkup::examine(&self.client.start().await?, report).await };
        until_interrupted(checkup)?.context("interrupted")??;
        if !is_fit {
            super::print("\nFix that first: a run would not yet say anything about the client.\n");
            return Ok(ExitCode::FAILURE);
        }
        let run = command_line(["run".to_owned()].into_iter().chain(self.client.arguments()));
        super::print(&format!("\nReady:\n  {run}\n"));
        Ok(ExitCode::SUCCESS)
    }
}

fn render(check: &Check) -> String {
    let mark = match check.health {
        Health::Sound => "ok  ",
        Health::Doubtful => "note",
        Health::Broken => "FAIL",
    };
    let details = check.details.iter().map(|line| format!("        {}\n", plain(line)));
    format!("{mark}  {}\n{}", plain(&check.summary), details.collect::<String>())
}
