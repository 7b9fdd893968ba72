//! `completions`: the script that teaches a shell this command line.

use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut super::Command::command(), "grantlab", &mut script);
        super::print(&String::from_utf8(script)?);
        Ok(ExitCode::SUCCESS)
    }
}
