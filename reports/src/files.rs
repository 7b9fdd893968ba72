//! Saves a report in all its forms, and reads one back.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::text::plain;
use crate::{Case, FORMAT, GENERATED, Report, Standing, Verdict, badge, html, junit, markdown};

/// The largest report that is read.
pub const MAX_BYTES: u64 = 128 << 20;
/// Indenting doubles the size of a timeline, and nobody reads more than this by eye.
const MOST_INDENTED: usize = 1 << 20;

impl Report {
    /// Writes `report.json`, `report.html`, `report.md`, `junit.xml` and `badge.svg` into `dir`, which is created
    /// if need be.
    pub fn write_to(&self, dir: &Path) -> io::Result<()> {
        let compact = serde_json::to_string(self)?;
        let json = if compact.len() > MOST_INDENTED { compact } else { serde_json::to_string_pretty(self)? };
        save(dir, "report.json", &(json + "\n"))?;
        save(dir, "report.html", &html::render(self))?;
        save(dir, "report.md", &markdown::render(self))?;
        save(dir, "junit.xml", &junit::render(self))?;
        save(dir, "badge.svg", &badge::render(self))
    }

    /// Reads a `report.json` of this format or an older one.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        Self::parse_file(path).map_err(|fault| ReadError { name: path.display().to_string(), fault })
    }

    fn parse_file(path: &Path) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
            excuses: Option<IgnoredAny>,
        }

        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Fault::TooLarge);
        }
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        // Nothing else in a newer report need look as it does now, so its format is read apart.
        let header = serde_json::from_slice::<Header>(json).ok();
        if let Some(format) = header.as_ref().map(|header| header.format).filter(|format| *format > FORMAT) {
            return Err(Fault::Newer(format));
        }
        let mut report: Self = serde_json::from_slice(json)?;
        if header.is_some_and(|header| header.excuses.is_none()) {
            crate::upgrade::upgrade(&mut report);
        }
        for case in &mut report.cases {
            // `standing` is optional, and leaving it out must not get a failure past the gate.
            if case.standing == Standing::Clear && matches!(case.verdict, Verdict::Fail | Verdict::Inconclusive) {
                case.standing = Standing::Unexpected;
            }
        }
        Ok(report)
    }
}

impl Case {
    /// Writes the failing plan, if this case has one, into `dir/counterexamples`, and says where it is.
    pub fn save_plan(&self, dir: &Path) -> io::Result<Option<PathBuf>> {
        let Some(counterexample) = &self.counterexample else { return Ok(None) };
        // The id may come from someone else's report, and must not lead out of the folder.
        let name = self.id.trim_start_matches(GENERATED).replace(|it: char| !it.is_alphanumeric() && it != '.', "-");
        let (folder, name) = (dir.join("counterexamples"), format!("{name}.toml"));
        save(&folder, &name, &counterexample.plan)?;
        Ok(Some(folder.join(name)))
    }
}

/// The JSON Schema of `report.json`.
pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Report).as_value())
}

/// Why a saved report was refused.
#[derive(Debug, thiserror::Error)]
#[error("{} {}", plain(.name), plain(&.fault.to_string()))]
pub struct ReadError {
    name: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is larger than {} MiB, the limit for a report", MAX_BYTES >> 20)]
    TooLarge,
    #[error("is truncated: it ends at line {0}, before the report does")]
    Truncated(usize),
    #[error("is in format {0}, and this version of grantlab reads up to format {FORMAT}; install a newer one")]
    Newer(u32),
    #[error("is not a grantlab report (JSON in UTF-8): {0}")]
    Foreign(serde_json::Error),
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        if error.is_eof() { Self::Truncated(error.line()) } else { Self::Foreign(error) }
    }
}

/// Replaces a file in one step, since it may be the only copy. `dir` is created if need be.
pub fn save(dir: &Path, name: &str, text: &str) -> io::Result<()> {
    let (path, draft) = (dir.join(name), dir.join(format!(".{name}.{}", std::process::id())));
    let saved = fs::create_dir_all(dir).and_then(|()| fs::write(&draft, text)).and_then(|()| fs::rename(&draft, &path));
    saved.map_err(|error| {
        fs::remove_file(&draft).ok();
        io::Error::new(error.kind(), format!("{}: {error}", path.display()))
    })
}
