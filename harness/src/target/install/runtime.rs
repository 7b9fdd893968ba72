//! Finds a Python, Node.js or Rust that is new enough for a package.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs};

use tokio::process::Command;

use super::{Install, Manager};
use crate::target::TargetError;

/// The usual program if it will do, or else the oldest `python3.N` on `PATH` that will.
pub(super) async fn find(install: &Install) -> Result<PathBuf, TargetError> {
    let (language, usual) = install.with.runtime();
    let will_do = |version: &str| install.runtime.as_ref().is_none_or(|oldest| numbers(version) >= numbers(oldest));
    let found = match version_of(usual.as_ref()).await {
        Some(version) if will_do(&version) => return Ok(usual.into()),
        Some(version) => format!("the `{usual}` on PATH is {version}"),
        None => format!("there is no working `{usual}` on PATH"),
    };
    let mut message = format!("{} needs {language}", install.package);
    message.extend(install.runtime.as_ref().map(|oldest| format!(" {oldest} or later")));
    message += &format!(", and {found}");
    if install.with == Manager::Pip {
        for python in numbered_pythons() {
            if version_of(&python).await.is_some_and(|version| will_do(&version)) {
                return Ok(python);
            }
        }
        message.extend(install.runtime.as_ref().map(|oldest| format!(". A `python{oldest}` on PATH will do")));
    }
    Err(TargetError::Client(message))
}

/// From every folder of `PATH`, since a version manager puts scripts that do not work ahead of those that do.
fn numbered_pythons() -> Vec<PathBuf> {
    let minor = |path: &PathBuf| path.file_name()?.to_str()?.strip_prefix("python3.")?.parse::<u8>().ok();
    let path = env::var_os("PATH").unwrap_or_default();
    let files = env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten();
    let files = files.flat_map(|entry| std::path::absolute(entry.path()));
    let mut pythons: Vec<_> = files.filter(|path| minor(path).is_some()).collect();
    pythons.sort_by_key(minor);
    pythons
}

async fn version_of(program: &Path) -> Option<String> {
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().await.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned()).filter(|said| !said.is_empty())
}

/// The first three numbers in a text, for comparing versions.
fn numbers(text: &str) -> Vec<u64> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).take(3).collect()
}
