//! `grantlab install`.

use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use grantlab::target::Target;

use super::session::until_interrupted;

#[derive(Args)]
pub struct Install {
    /// Built-in targets or target files, each with an optional `@VERSION` or `@PATH`.
    #[arg(required = true, value_name = "NAME|FILE")]
    targets: Vec<String>,
}

impl Install {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        for name in &self.targets {
            let folder = until_interrupted(Target::install(name))?.context("interrupted")??;
            super::print(&format!("{name}: {}\n", folder.as_deref().unwrap_or("nothing to install")));
        }
        Ok(ExitCode::SUCCESS)
    }
}
