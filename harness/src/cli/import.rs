//! `grantlab import`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Args;
use grantlab::measure::Measurement;
use grantlab::measure::har::Capture;

use super::measurement::Output;

#[derive(Args)]
pub struct Import {
    /// A HAR file, as a browser, mitmproxy or Charles saves it. No secret, cookie or address in it is kept.
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

impl Import {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let name = self.file.display();
        let capture = Capture::read(&self.file).with_context(|| format!("cannot import {name}"))?;
        if capture.is_cut_short {
            eprintln!("grantlab: {name} is cut short; its first {} entries are read.", capture.entries);
        }
        if capture.unreadable > 0 {
            eprintln!(
                "grantlab: {} of its entries are malformed or lack a URL, a method or a time, and are left out.",
                capture.unreadable
            );
        }
        let measurement = Measurement::of(&capture.traffic).with_context(|| {
            format!(
                "{name} has no OAuth traffic in its {} entries: no challenge, metadata, authorization request or token \
                 request. Start recording before the login, and keep the log across pages",
                capture.entries
            )
        })?;
        self.output.prepare(Some(&self.file))?;
        self.output.deliver(&measurement, "What a HAR file showed of a server.")?;
        Ok(ExitCode::SUCCESS)
    }
}
