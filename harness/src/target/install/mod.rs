//! Installs a client into a cache, once, with the package manager of its language.

mod manager;
mod runtime;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, fmt, io};

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::process::Command;

pub use manager::Manager;

use super::{Argv, TargetError, TargetFile};

/// How to install a client.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Install {
    /// The package manager.
    pub with: Manager,
    /// The package's name. For pip it may end with extras, as in `name[extra]`.
    pub package: String,
    /// More packages to install beside it, each with its version, as the manager spells them. Not for cargo.
    #[serde(default)]
    pub also: Vec<String>,
    /// A command to run in `{install}` afterwards, and at each run if the package is a checkout.
    #[serde(default)]
    pub build: Argv,
    /// The oldest version of Python, Node.js or Rust that will do.
    pub runtime: Option<String>,
    /// A built-in adapter to set up beside the package. `{adapter}` stands for its folder.
    pub adapter: Option<String>,
    /// For npm: a file of that adapter to compile together with a released package, so that it starts faster.
    pub bundle: Option<String>,
}

/// Where a package comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Source {
    /// Exactly this version, from the registry.
    Release(String),
    /// A folder on this machine, used in place.
    Checkout(PathBuf),
}

/// Marks a folder as complete, so that an interrupted installation is done again.
const DONE: &str = ".installed";

/// Installs whatever the cache lacks, and says so on stderr. Returns what `{install}`, `{adapter}` and
/// `{platform}` stand for.
pub(super) async fn places(file: &TargetFile) -> Result<BTreeMap<String, String>, TargetError> {
    let Some((install, version)) = file.install.as_ref().zip(file.version.as_ref()) else { return Ok(BTreeMap::new()) };
    let (package, adapter) = install.ensure(&Source::parse(version)?).await?;
    let folders = [("install", Some(package)), ("adapter", adapter)].into_iter();
    let folders = folders.filter_map(|(name, path)| Some((name.to_owned(), path?.display().to_string())));
    Ok(folders.chain([("platform".to_owned(), manager::npm_platform())]).collect())
}

impl Install {
    /// Returns the folders of the package and of its adapter.
    async fn ensure(&self, source: &Source) -> Result<(PathBuf, Option<PathBuf>), TargetError> {
        let name: String = self.package.replace(|c: char| !c.is_ascii_alphanumeric(), "-").trim_matches('-').into();
        let extras = [&self.also[..], &self.build].concat();
        let name = if extras.is_empty() { name } else { format!("{name}-with-{}", digest(extras)) };
        let package = cache()?.join(match source {
            Source::Release(version) => format!("{}-{name}-{version}", self.with),
            Source::Checkout(path) => format!("{}-{name}-at-{}", self.with, digest([path.to_string_lossy()])),
        });
        // A virtual environment has its own Python.
        let has_own_runtime = self.with == Manager::Pip && package.join(DONE).exists();
        let runtime = if has_own_runtime { package.join("bin/python") } else { runtime::find(self).await? };
        // Named for its contents, so that two versions of grantlab can share the cache and the package.
        let sources = self.adapter_sources()?;
        let bundle = self.bundle.as_deref().filter(|_| matches!(source, Source::Release(_)));
        let contents = digest(sources.iter().flat_map(|(path, text)| [*path, text]).chain(bundle));
        let adapter = self.adapter.as_ref().map(|name| package.join(format!("adapter-{name}-{contents}")));

        let is_stale = (self.with == Manager::Cargo || !self.build.is_empty()) && matches!(source, Source::Checkout(_));
        if is_stale || !adapter.as_ref().unwrap_or(&package).join(DONE).exists() {
            let unwritable = |error| TargetError::Client(format!("cannot write to {}: {error}", package.display()));
            fs::create_dir_all(&package).map_err(unwritable)?;
            let _lock = lock(&package).await.map_err(unwritable)?;
            let log = package.join("install.log");
            let build = self.build.split_first().map(|(program, arguments)| manager::command(program, arguments));
            if !package.join(DONE).exists() {
                eprintln!(
                    "grantlab: installing {} {source} with {} into {}",
                    self.package,
                    self.with,
                    package.display()
                );
                let mut commands = self.with.install(self, source, &runtime, &package)?;
                commands.extend(build);
                self.run(commands, &package, &log).await?;
            } else if is_stale {
                self.run(Vec::from_iter(build), &package, &log).await?;
            }
            if let Some(folder) = adapter.as_ref().filter(|folder| is_stale || !folder.join(DONE).exists()) {
                eprintln!("grantlab: preparing the adapter for {} {source}", self.package);
                fs::create_dir_all(folder)?;
                let requirement = self.with.requirement(&self.package, source);
                for (path, text) in sources {
                    match path.strip_suffix(".in") {
                        Some(path) => fs::write(folder.join(path), text.replace("{requirement}", &requirement))?,
                        None => fs::write(folder.join(path), text)?,
                    }
                }
                self.run(self.with.build(&package, folder, bundle), folder, &log).await?;
            }
        }
        Ok((package, adapter))
    }

    fn adapter_sources(&self) -> Result<Vec<(&'static str, &'static str)>, TargetError> {
        let Some(name) = &self.adapter else { return Ok(Vec::new()) };
        let own = |(path, text): (&'static str, _)| Some((path.strip_prefix(name)?.strip_prefix('/')?, text));
        let sources: Vec<_> = grantlab_suites::ADAPTERS.files().into_iter().filter_map(own).collect();
        match sources.is_empty() {
            true => Err(TargetError::Client(format!("there is no built-in adapter `{name}`"))),
            false => Ok(sources),
        }
    }

    /// Runs commands in `folder`, then marks it as complete. They get the user's environment, for its registry settings.
    async fn run(&self, commands: Vec<Command>, folder: &Path, log: &Path) -> Result<(), TargetError> {
        for mut command in commands {
            let program = command.as_std().get_program().display().to_string();
            let output = File::create(log)?;
            command.current_dir(folder).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
            let failure = match command.kill_on_drop(true).status().await {
                Ok(status) if status.success() => continue,
                Ok(status) => {
                    let text = String::from_utf8_lossy(&fs::read(log)?).into_owned();
                    let lines: Vec<_> = text.lines().map(|line| format!("  {line:.300}")).collect();
                    let end = lines[lines.len().saturating_sub(12)..].join("\n");
                    format!("ended with {status}. {} ends:\n{end}", log.display())
                }
                Err(error) => format!("cannot be started: {error}"),
            };
            return Err(TargetError::Client(format!("cannot install {}: `{program}` {failure}", self.package)));
        }
        Ok(fs::write(folder.join(DONE), "")?)
    }
}

impl Source {
    /// A path if it has a slash or starts with a dot, and otherwise a version.
    fn parse(text: &str) -> Result<Self, TargetError> {
        if text.contains('/') || text.starts_with('.') {
            let unusable = |error| TargetError::Client(format!("cannot use the checkout {text}: {error}"));
            return fs::canonicalize(text).map(Self::Checkout).map_err(unusable);
        }
        let is_version = text.starts_with(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
        match is_version {
            true => Ok(Self::Release(text.to_owned())),
            false => Err(TargetError::Client(format!("`{text}` is neither an exact version nor a path with a slash"))),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(version) => f.write_str(version),
            Self::Checkout(path) => write!(f, "from {}", path.display()),
        }
    }
}

fn cache() -> Result<PathBuf, TargetError> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual = || Some(variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?.join("grantlab"));
    let cache = variable("GRANTLAB_CACHE").or_else(usual);
    Ok(std::path::absolute(cache.ok_or(TargetError::Client("there is no home: set GRANTLAB_CACHE".to_owned()))?)?)
}

/// Polls, because a thread blocked on the lock would keep an interrupted run from exiting.
async fn lock(folder: &Path) -> io::Result<File> {
    let file = File::create(folder.join(".lock"))?;
    for attempt in 0.. {
        match file.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if attempt > 0 => {}
            Err(TryLockError::WouldBlock) => eprintln!("grantlab: another run is installing into {}", folder.display()),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(file)
}

fn digest(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let hash = parts.into_iter().fold(Sha256::new(), |hash, part| hash.chain_update(part.as_ref()).chain_update([0]));
    hash.finalize()[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}
