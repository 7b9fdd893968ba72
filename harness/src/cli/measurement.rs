//! What `probe` and `import` do with a measurement.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anstyle::Style;
use anyhow::{Context, ensure};
use clap::Args;
use grantlab::measure::Measurement;

#[derive(Args)]
pub struct Output {
    /// Write the preset here, and a case beside it as NAME-case.toml [default: only explain].
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the measurement as JSON, in place of the explanation.
    #[arg(long)]
    json: bool,
}

const BOLD: Style = Style::new().bold();

impl Output {
    /// Fails now, and not after the work, if the files cannot be made. Neither may be the `input`.
    pub fn prepare(&self, input: Option<&Path>) -> anyhow::Result<()> {
        let Some(out) = &self.out else { return Ok(()) };
        ensure!(out.file_stem().is_some() && !out.is_dir(), "--out takes a file, such as acme.toml, not a folder");
        let input = input.and_then(|input| fs::canonicalize(input).ok());
        ensure!(input.is_none() || input != fs::canonicalize(out).ok(), "--out would overwrite the file that is read");
        fs::create_dir_all(out.parent().unwrap_or(out))
            .with_context(|| format!("cannot make the folder of {}", out.display()))
    }

    pub fn deliver(&self, measurement: &Measurement, description: &str) -> anyhow::Result<()> {
        let mut text = explanation(measurement);
        if let Some(out) = &self.out {
            let name = |part: Option<&std::ffi::OsStr>| part.unwrap_or_default().display().to_string();
            let case = out.with_file_name(format!("{}-case.toml", name(out.file_stem())));
            let files = [
                (out, measurement.preset(description)),
                (&case, measurement.case(&format!("./{}", name(out.file_name())))),
            ];
            for (path, text) in files {
                fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
            }
            let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
            // A path with no slash and no `.toml` would be taken for a vendor's name.
            let is_toml = out.extension().is_some_and(|extension| extension == "toml");
            let (preset, case) = (quoted(&if is_toml { out.clone() } else { Path::new(".").join(out) }), quoted(&case));
            write!(
                text,
                "\n{BOLD}Next{BOLD:#}\n  grantlab replay {case} --target YOUR-CLIENT\n  \
                 grantlab run --vendor {preset} --target YOUR-CLIENT\n  grantlab serve --vendor {preset}\n"
            )?;
        }
        super::print(&if self.json { format!("{}\n", serde_json::to_string_pretty(measurement)?) } else { text });
        Ok(())
    }
}

fn explanation(measurement: &Measurement) -> String {
    let facts = measurement.facts();
    let width = facts.iter().map(|(subject, _)| subject.len()).max().unwrap_or(0);
    let mut text = format!("{BOLD}What the server does{BOLD:#}\n");
    for (subject, finding) in facts {
        text += &format!("  {subject:width$}  {}\n", finding.as_deref().unwrap_or("not measured"));
    }
    let warnings: String = measurement.warnings().iter().map(|warning| format!("  - {warning}\n")).collect();
    if !warnings.is_empty() {
        text += &format!("\n{BOLD}What will log its users out, or lock them out{BOLD:#}\n{warnings}");
    }
    text
}
