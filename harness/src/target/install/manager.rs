//! What to ask of each package manager.

use std::env::consts::{ARCH, OS};
use std::ffi::OsStr;
use std::path::Path;
use std::{fmt, fs, io};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::process::Command;

use super::{Install, Source};

/// Strips an adapter's types, so that it runs on a Node.js that cannot.
const ESBUILD: &str = "esbuild@0.25.10";

/// A package manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Manager {
    /// Makes `{install}` a virtual environment.
    Pip,
    /// Fills `{install}/node_modules`, and compiles each `.ts` file of an adapter to an `.mjs` file.
    Npm,
    /// Builds an adapter that depends on the crate into `{adapter}/bin`.
    Cargo,
}

impl Manager {
    /// The language, and the program that tells its version.
    pub(super) fn runtime(self) -> (&'static str, &'static str) {
        match self {
            Self::Pip => ("Python", "python3"),
            Self::Npm => ("Node.js", "node"),
            Self::Cargo => ("Rust", "cargo"),
        }
    }

    /// The package and its source, as this manager spells them.
    pub(super) fn requirement(self, package: &str, source: &Source) -> String {
        let extras = package.find('[').map_or("", |at| &package[at..]);
        match (self, source) {
            (Self::Pip, Source::Release(version)) => format!("{package}=={version}"),
            (Self::Pip, Source::Checkout(path)) => format!("--editable={}{extras}", path.display()),
            (Self::Npm, Source::Release(version)) => format!("{package}@{version}"),
            (Self::Npm, Source::Checkout(path)) => format!("{package}@file:{}", path.display()),
            (Self::Cargo, Source::Release(version)) => format!("version = \"={version}\""),
            (Self::Cargo, Source::Checkout(path)) => format!("path = {}", toml::Value::from(&*path.to_string_lossy())),
        }
    }

    /// The commands that install a package, to be run in `folder`.
    pub(super) fn install(
        self,
        install: &Install,
        source: &Source,
        runtime: &Path,
        folder: &Path,
    ) -> io::Result<Vec<Command>> {
        let requirement = self.requirement(&install.package, source);
        let packages: Vec<&str> = [&requirement].into_iter().chain(&install.also).map(String::as_str).collect();
        Ok(match self {
            Self::Pip => vec![
                command(runtime, &["-m", "venv", "."]),
                command(
                    folder.join("bin/python"),
                    &[&["-m", "pip", "install", "--disable-pip-version-check"], &packages[..]].concat(),
                ),
            ],
            Self::Npm => {
                // Without a manifest here, npm would install into the nearest folder above that has one.
                fs::write(folder.join("package.json"), "{\"private\": true}\n")?;
                let quietly = ["install", "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"];
                vec![command("npm", &[&quietly[..], &packages, &[ESBUILD]].concat())]
            }
            Self::Cargo => Vec::new(),
        })
    }

    /// The commands that make an adapter runnable, to be run in its folder.
    pub(super) fn build(self, package: &Path, adapter: &Path, bundle: Option<&str>) -> Vec<Command> {
        match self {
            Self::Pip => Vec::new(),
            Self::Npm => {
                let options = ["--bundle", "--platform=node", "--format=esm", "--outdir=.", "--out-extension:.js=.mjs"];
                let esbuild =
                    |inputs: &[&str]| command(package.join("node_modules/.bin/esbuild"), &[inputs, &options].concat());
                [esbuild(&["*.ts", "--packages=external"])]
                    .into_iter()
                    .chain(bundle.map(|file| esbuild(&[file])))
                    .collect()
            }
            Self::Cargo => {
                let mut cargo = command("cargo", &["install", "--debug", "--force", "--path", "."]);
                cargo.arg("--root").arg(adapter).arg("--target-dir").arg(package.join("target"));
                vec![cargo]
            }
        }
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// This system and its processor, as the names of npm's packages of native programs spell them.
pub(super) fn npm_platform() -> String {
    format!("{}-{}", OS.replace("macos", "darwin"), ARCH.replace("x86_64", "x64").replace("aarch64", "arm64"))
}

pub(super) fn command(program: impl AsRef<OsStr>, arguments: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}
