//! A credential store that processes share: one JSON file, read on every access and replaced in one step.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use rmcp::transport::auth::{AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials};

#[derive(Clone)]
pub struct FileStore {
    pub folder: PathBuf,
    /// Whether to take a file lock when rmcp asks for its refresh guard.
    pub guarded: bool,
}

impl FileStore {
    fn path(&self) -> PathBuf {
        self.folder.join("credentials.json")
    }
}

#[async_trait::async_trait]
impl CredentialStore for FileStore {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        match fs::read(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => serde_json::from_slice(&bytes.map_err(failure)?).map_err(failure),
        }
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder).map_err(failure)?;
        file.write_all(&serde_json::to_vec(&credentials).map_err(failure)?).map_err(failure)?;
        file.as_file().sync_all().map_err(failure)?;
        file.persist(self.path()).map(drop).map_err(failure)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        match fs::remove_file(self.path()) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(failure(error)),
            _ => Ok(()),
        }
    }

    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        if !self.guarded {
            return Ok(None);
        }
        let file = File::create(self.folder.join("credentials.lock")).map_err(failure)?;
        let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await.map_err(failure)?;
        Ok(Some(CredentialRefreshGuard::new(locked.map_err(failure)?)))
    }
}

fn failure(error: impl ToString) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}
