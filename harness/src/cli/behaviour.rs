//! The options that choose how a world behaves.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use grantlab::serve::Behaviour;

#[derive(Args)]
pub struct BehaviourOptions {
    /// A vendor, a quirk or a preset file. Several combine, in order. `grantlab list vendors` and `list quirks` name them.
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    vendor: Vec<String>,
    /// One key of the world, applied after the presets, such as `token.lifetime=5`.
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl BehaviourOptions {
    /// The vendors and then `files`, under the keys of `base` and then those of `--set`.
    pub fn over(&self, mut base: Behaviour, files: &[PathBuf]) -> anyhow::Result<Behaviour> {
        // A path with no slash would be taken for a name.
        let files = files.iter().map(|path| Path::new(".").join(path).display().to_string());
        base.presets.extend(self.vendor.iter().cloned().chain(files));
        for setting in &self.set {
            let (key, value) =
                setting.split_once('=').with_context(|| format!("--set takes KEY=VALUE, not `{setting}`"))?;
            base.set(key, value.trim())?;
        }
        base.config()?;
        Ok(base)
    }

    /// The same options, for a command to paste.
    pub fn arguments(&self) -> impl Iterator<Item = String> {
        let vendors = self.vendor.iter().map(|name| ["--vendor", name]);
        vendors.chain(self.set.iter().map(|setting| ["--set", setting])).flatten().map(str::to_owned)
    }
}
