//! The files that a server's processes share.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::design::Design;
use crate::failure::{Outcome, fail};
use crate::flaws::{self, Flaw::*};
use crate::registration::Registration;
use crate::scope::Scopes;
use crate::{database, journal};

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
        // Servers that differ only in their origin share a directory, so a grant has to say whose it is.
        let above = server.split('/').skip(3).collect::<Vec<_>>().split_last().map(|(_, above)| above.concat());
        let above = above.filter(|_| !OneGrantForAllServers.on()).unwrap_or_default();
        Self { directory: root.join(format!("{DIRECTORY}{above}")), server: server.to_owned() }
    }

    /// The token file of each other server, with its content.
    pub fn of_other_servers(&self) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
        let directories = fs::read_dir(self.directory.join(".."))?.flatten();
        let others = directories.filter(|it| Some(it.file_name().as_os_str()) != self.directory.file_name());
        Ok(others
            .map(|it| it.path().join(GRANT))
            .filter_map(|path| Some((path.clone(), fs::read(path).ok()?)))
            .collect())
    }

    /// Logs every other server out.
    pub fn clear_other_servers(&self) -> io::Result<()> {
        self.of_other_servers()?.iter().try_for_each(|(path, _)| remove_if_there(path))
    }

    /// The stored grant, if it is for this server.
    pub fn grant(&self) -> Outcome<Option<Grant>> {
        let modified = fs::metadata(self.path(GRANT)).map_or(0, |file| file.mtime());
        let Some(mut grant) = self.read::<Grant>(GRANT)? else { return Ok(None) };
        if GrantInTwoFiles.on()
            && let Some(Grant { issuer, token_endpoint, client, .. }) = self.read(PIN)?
        {
            grant = Grant { issuer, token_endpoint, client, ..grant };
        }
        grant.modified = modified;
        if RelativeExpiry.on() {
            grant.expires_at = grant.lifetime.map(|lifetime| now() + lifetime);
        }
        Ok((grant.server == self.server || flaws::any([NotBoundToUrl, OneGrantForAllServers])).then_some(grant))
    }

    /// Replaces the stored grant. The caller holds the lock.
    pub fn save(&self, grant: &Grant) -> Outcome<()> {
        let (path, json) = (self.path(GRANT), serde_json::to_vec_pretty(grant)?);
        self.create()?;
        if LooseBackup.on() {
            self.stage(grant, 0o644)?.persist(self.path("grant.json.bak"))?;
        }
        if GrantInTwoFiles.on() {
            self.write(PIN, &Grant { access_token: String::new(), refresh_token: None, ..grant.clone() })?;
        }
        if RemovesBeforeRename.on() {
            remove_if_there(&path)?;
        }
        match () {
            () if Design::Sqlite.on() => database::write(&path, Some(&json)),
            () if Design::Journal.on() => Ok(journal::write(&path, &json)?),
            () if WritesInPlace.on() => Ok(journal::overwrite(&path, &json)?),
            () if is_encoded() => self.write(GRANT, &BASE64_STANDARD.encode(json)),
            () => self.write(GRANT, grant),
        }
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
        let Some(bytes) = self.content(name)? else { return Ok(None) };
        match serde_json::from_slice(&bytes) {
            Ok(content) => Ok(Some(content)),
            Err(_) if CorruptIsAbsent.on() => Ok(None),
            Err(_) if CorruptQuoted.on() => fail(format!("cannot parse {}", String::from_utf8_lossy(&bytes))),
            Err(_) if CorruptCrashes.on() => std::process::exit(101),
            // The parser's own message may quote a token.
            Err(error) => fail(format!("{} is damaged at line {}", self.path(name).display(), error.line())),
        }
    }

    /// Replaces a file in one step.
    pub fn write(&self, name: &str, content: &impl Serialize) -> Outcome<()> {
        let is_loose = flaws::any([WorldReadableStore, EncodedAndReadable, LooseFileMode, BrieflyReadable]);
        let staged = self.stage(content, if is_loose { 0o644 } else { 0o600 })?;
        if BrieflyReadable.on() {
            staged.as_file().set_permissions(Permissions::from_mode(0o600))?;
        }
        if !flaws::any([NoSync, SyncsOnlyDirectory]) {
            staged.as_file().sync_all()?;
        }
        staged.persist(self.path(name))?;
        if !NoSync.on() {
            fs::File::open(&self.directory)?.sync_all()?;
        }
        Ok(())
    }

    /// Removes a file, if there is one.
    pub fn remove(&self, name: &str) -> Outcome<()> {
        match name {
            GRANT if Design::Sqlite.on() => database::write(&self.path(name), None),
            GRANT if Design::Journal.on() => Ok(journal::remove(&self.path(name))?),
            _ => Ok(remove_if_there(&self.path(name))?),
        }
    }

    /// Where a file is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Makes the directory, unless it is there.
    pub fn create(&self) -> io::Result<()> {
        let is_open = flaws::any([WorldReadableStore, EncodedAndReadable, BrieflyReadable]);
        match DirBuilder::new().mode(if is_open { 0o755 } else { 0o700 }).create(&self.directory) {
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

    fn content(&self, name: &str) -> Outcome<Option<Vec<u8>>> {
        let path = self.path(name);
        match name {
            GRANT if Design::Sqlite.on() => database::read(&path),
            GRANT if Design::Journal.on() => Ok(journal::read(&path)?),
            GRANT if is_encoded() => {
                let decode = |text: Vec<u8>| {
                    let encoded = serde_json::from_slice::<String>(&text).ok();
                    encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok()).unwrap_or(text)
                };
                Ok(absent_if_missing(fs::read(path))?.map(decode))
            }
            GRANT if flaws::any([ReadErrorClearsStore, ReadErrorTrustsMemory]) => {
                let content = fs::read(&path).ok();
                if content.is_none() && ReadErrorClearsStore.on() {
                    remove_if_there(&path)?;
                }
                Ok(content)
            }
            _ => Ok(absent_if_missing(fs::read(path))?),
        }
    }
}

/// Turns the error of a missing file into `None`.
pub fn absent_if_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Removes a file, if there is one.
pub fn remove_if_there(path: &Path) -> io::Result<()> {
    absent_if_missing(fs::remove_file(path)).map(drop)
}

/// Whether another program could edit the grant as one JSON object.
pub fn is_one_json_file() -> bool {
    !Design::Sqlite.on() && !is_encoded() && !GrantInTwoFiles.on()
}

fn is_encoded() -> bool {
    Design::Encoded.on() || EncodedAndReadable.on()
}

/// The time in Unix seconds.
pub fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn ignores_clock() -> bool {
    Design::Lazy.on() || IgnoresExpiry.on()
}

/// The specimen's own directory within the one that it is given.
const DIRECTORY: &str = "tokens";
/// The token file.
pub const GRANT: &str = "grant.json";
const PIN: &str = "issuer.json";
