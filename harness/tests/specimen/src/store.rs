//! The files that a server's processes share.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::design::Design;
use crate::failure::{Outcome, fail};
use crate::flaws::{self, Flaw::*};
use crate::registration::Registration;
use crate::scope::Scopes;

/// The tokens of a login, with all that is needed to refresh them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// Unix seconds.
    pub expires_at: Option<f64>,
    pub lifetime: Option<f64>,
    pub scope: Scopes,
    pub requested: Scopes,
    /// The pin. A record from before pinning has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    pub server: String,
    pub resource: String,
    pub metadata_url: Option<String>,
    pub token_endpoint: String,
    pub revocation_endpoint: Option<String>,
    pub client: Registration,
    /// The MCP server refused the access token after a migration, so it is not to be sent again.
    pub refused: bool,
    pub health: Health,
    /// The whole second in which the file was written.
    #[serde(skip)]
    pub modified: i64,
}

/// What the issuer has said about a refresh token.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Good,
    RefusedOnce,
    Dead,
}

impl Grant {
    /// Whether the access token is worth sending.
    pub fn usable(&self) -> bool {
        !self.refused && (ignores_clock() || !self.expired())
    }

    /// Whether the access token's lifetime is over.
    pub fn expired(&self) -> bool {
        self.expires_at.is_some_and(|end| end <= now())
    }

    /// Whether the clock calls for a refresh.
    pub fn due(&self) -> bool {
        let Some((end, lifetime)) = self.expires_at.zip(self.lifetime) else { return NoExpiryMeansExpired.on() };
        let margin = if Design::Eager.on() { lifetime / 2.0 } else { (lifetime / 20.0).min(30.0) };
        let margin = if MarginExceedsLifetime.on() { 300.0 } else { margin };
        !ignores_clock() && end - margin <= now()
    }
}

/// A private directory of JSON files.
#[derive(Clone)]
pub struct Store {
    directory: PathBuf,
    server: String,
}

impl Store {
    /// The store under `root`, as seen by a client of `server`.
    pub fn new(root: &Path, server: &str) -> Self {
        Self { directory: root.join(DIRECTORY), server: server.to_owned() }
    }

    /// The stored grant, if it is for this server.
    pub fn grant(&self) -> Outcome<Option<Grant>> {
        let modified = fs::metadata(self.path(GRANT)).map_or(0, |file| file.mtime());
        let Some(mut grant) = self.read::<Grant>(GRANT)? else { return Ok(None) };
        grant.modified = modified;
        if RelativeExpiry.on() {
            grant.expires_at = grant.lifetime.map(|lifetime| now() + lifetime);
        }
        Ok((grant.server == self.server || NotBoundToUrl.on()).then_some(grant))
    }

    /// Replaces the stored grant. The caller holds the lock.
    pub fn save(&self, grant: &Grant) -> Outcome<()> {
        if LooseBackup.on() {
            self.stage(grant, 0o644)?.persist(self.path("grant.json.bak"))?;
        }
        if WritesInPlace.on() && self.path(GRANT).exists() {
            return self.overwrite_slowly(&serde_json::to_vec(grant)?);
        }
        self.write(GRANT, grant)
    }

    /// Fails if a grant like this one could not be saved.
    pub fn rehearse(&self, grant: &Grant) -> Outcome<()> {
        self.stage(grant, 0o600).map(drop)
    }

    /// Moves a token file that cannot be read out of the way of a new login.
    pub fn set_damage_aside(&self) -> Outcome<()> {
        if let Err(failure) = self.grant() {
            fs::rename(self.path(GRANT), self.path("grant.json.damaged"))?;
            eprintln!("warning: {}; it is kept as grant.json.damaged", failure.message());
        }
        Ok(())
    }

    /// The content of a file, if there is one.
    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Outcome<Option<T>> {
        let bytes = match fs::read(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(content) => Ok(Some(content)),
            Err(_) if CorruptIsAbsent.on() => Ok(None),
            Err(_) if CorruptQuoted.on() => fail(format!("cannot parse {}", String::from_utf8_lossy(&bytes))),
            Err(_) if CorruptCrashes.on() => std::process::exit(101),
            // The parser's own message may quote a token.
            Err(error) => fail(format!("{} is damaged at line {}", self.path(name).display(), error.line())),
        }
    }

    /// Replaces a file in one step. There is no fsync, because the harness kills processes and not machines.
    pub fn write(&self, name: &str, content: &impl Serialize) -> Outcome<()> {
        let mode = if flaws::any([WorldReadableStore, LooseFileMode]) { 0o644 } else { 0o600 };
        self.stage(content, mode)?.persist(self.path(name))?;
        Ok(())
    }

    /// Removes a file, if there is one.
    pub fn remove(&self, name: &str) -> Outcome<()> {
        match fs::remove_file(self.path(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Where a file is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Makes the directory, unless it is there.
    pub fn create(&self) -> io::Result<()> {
        match DirBuilder::new().mode(if WorldReadableStore.on() { 0o755 } else { 0o700 }).create(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            created => created,
        }
    }

    /// A complete file that has no name yet.
    pub fn stage(&self, content: &impl Serialize, mode: u32) -> Outcome<NamedTempFile> {
        self.create()?;
        let mode = Permissions::from_mode(mode);
        let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(&self.directory)?;
        file.write_all(&serde_json::to_vec_pretty(content)?)?;
        Ok(file)
    }

    fn overwrite_slowly(&self, bytes: &[u8]) -> Outcome<()> {
        let (head, tail) = bytes.split_at(bytes.len() / 2);
        let mut file = fs::File::create(self.path(GRANT))?;
        file.write_all(head)?;
        std::thread::sleep(Duration::from_millis(20));
        Ok(file.write_all(tail)?)
    }
}

/// The time in Unix seconds.
pub fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn ignores_clock() -> bool {
    Design::Lazy.on() || IgnoresExpiry.on()
}

/// The specimen's own directory within the one that it is given.
pub const DIRECTORY: &str = "tokens";
/// The token file.
pub const GRANT: &str = "grant.json";
