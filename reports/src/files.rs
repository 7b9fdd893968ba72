//! Saves a report in all its forms.

use std::path::Path;
use std::{fs, io};

use crate::Report;

impl Report {
    /// Writes `report.json` into `dir`, which is created if need be.
    pub fn write_to(&self, dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        fs::write(dir.join("report.json"), serde_json::to_string_pretty(self)? + "\n")
    }
}
