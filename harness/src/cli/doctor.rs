//! `grantlab doctor`: shows the ladder that every run begins with.

use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use grantlab::driver::Pace;
use grantlab::judge::basics::{Health, Rung, Scope, adapter_start};
use grantlab::runner::Bench;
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
        let scope =
            Scope { at_server: true, by_clock: true, names: true, store: true, advice: true, ..Scope::default() };
        let climb = async {
            let target = self.client.start().await?;
            let pace = Pace::new(target.file.jobs.map_or(usize::MAX, usize::from));
            let advice = adapter_start(&target.file, target.adapter_start);
            let rungs = Bench::new(target).climb(scope, &pace).await.map(|bench| bench.basics.rungs);
            rungs.map(|rungs| Vec::from_iter(rungs.into_iter().chain(advice)))
        };
        let rungs = until_interrupted(climb)?.context("interrupted")??;
        rungs.iter().for_each(|rung| super::print(&render(rung)));
        if rungs.iter().any(|rung| rung.health == Health::Broken) {
            super::print("\nFix that first: a run would not yet say anything about the client.\n");
            return Ok(ExitCode::FAILURE);
        }
        let run = command_line(["run".to_owned()].into_iter().chain(self.client.arguments()));
        super::print(&format!("\nReady:\n  {run}\n"));
        Ok(ExitCode::SUCCESS)
    }
}

fn render(rung: &Rung) -> String {
    let mark = match rung.health {
        Health::Sound => "ok  ",
        Health::Doubtful => "note",
        Health::Broken => "FAIL",
    };
    let details = rung.details.iter().map(|line| format!("        {}\n", plain(line)));
    format!("{mark}  {}\n{}", plain(&rung.summary), details.collect::<String>())
}
