//! Every change to a grant's files, each under the lock and each safe to kill at any point.
//!
//! A change is staged in `.next` files and then moved into place. The staged token file is written last and names
//! the file that it replaces, so it marks the change as whole: the next holder finishes such a change, and clears
//! away any other.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::PathBuf;

use serde::Serialize;

use super::records::{Binding, Owner, SetAside, Sibling, TokenFile};
use super::{Access, Grant, Part, Store, to_json};
use crate::Secret;
use crate::clock::now;
use crate::error::Result;
use crate::file::{self, Lock, cannot};
use crate::oauth::{Authority, Client, Issued, Metadata, Scopes};
use crate::secret::fingerprint;

/// Exclusive right to spend and replace one server's refresh token.
pub(crate) struct Fence {
    store: Store,
    lock: Lock,
}

/// All that a login leaves behind, but for the tokens.
#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub(crate) struct Login {
    pub(crate) binding: Binding,
    pub(crate) client: Client,
    pub(crate) metadata: Metadata,
}

impl Fence {
    pub(super) fn new(store: Store, lock: Lock) -> Result<Self> {
        let fence = Self { store, lock };
        let current = fence.store.bytes(Part::Tokens).ok().flatten();
        if fence.store.is_staged(current.as_deref()) {
            tracing::debug!("finishing a save that another process began");
            fence.publish()?;
        } else {
            for part in Part::GRANT {
                file::remove(&fence.store.staged(part))?;
            }
        }
        Ok(fence)
    }

    /// Reads the store again: a peer may have rotated while we waited.
    pub(crate) fn grant(&self) -> Result<Option<Grant>> {
        self.store.load()
    }

    /// Whether the lock still excludes others, and no writer that ignores it has replaced this grant.
    pub(crate) fn still_guards(&self, grant: &Grant) -> bool {
        self.lock.is_held() && self.version().is_some_and(|version| version == grant.version)
    }

    /// Whether the token file has been deleted, which is how people reset a login by hand, or has been given another
    /// refresh token by a writer that ignores the lock. A refresh must undo neither.
    pub(crate) fn is_superseded(&self, grant: &Grant) -> bool {
        let is_another = |tokens: TokenFile| tokens.refresh_token.is_some_and(|it| Some(&it) != grant.refresh_token());
        let current = self.store.bytes(Part::Tokens);
        current.is_ok_and(|bytes| bytes.is_none_or(|bytes| self.store.parse_tokens(&bytes).is_ok_and(is_another)))
    }

    /// Claims the disk space for a refresh's result, so that no token is spent that cannot be replaced.
    pub(crate) fn reserve(&self, grant: &Grant) -> Result<Reservation> {
        // Real bytes, since a file that is only extended takes no space. Spaces, since JSON may end in any number.
        let filler = vec![b' '; RESERVED_BYTES.max(2 * to_json(&grant.tokens).len())];
        let mut reservation = Reservation::open(self.store.staged(Part::Tokens))?;
        reservation.file.write_all(&filler).map_err(cannot("write", &reservation.path))?;
        Ok(reservation)
    }

    /// Saves what a refresh returned. What the reply leaves out is carried over.
    pub(crate) fn save_refresh(
        &self,
        grant: &Grant,
        by: &Authority,
        issued: &Issued,
        room: Option<Reservation>,
    ) -> Result<Access> {
        let tokens = TokenFile {
            refresh_token: issued.refresh_token.as_ref().or(grant.refresh_token()).cloned(),
            ..new_tokens(issued, &grant.tokens.scope, by)
        };
        self.save_rotation(grant, tokens, room)
    }

    /// Saves a refresh token that came in an otherwise useless reply.
    pub(crate) fn save_refresh_token(
        &self,
        grant: &Grant,
        token: &Secret,
        room: Option<Reservation>,
    ) -> Result<Access> {
        self.save_rotation(grant, TokenFile { refresh_token: Some(token.clone()), ..grant.tokens.clone() }, room)
    }

    /// Replaces the grant with a new one, all at once.
    pub(crate) fn save_login(&self, login: &Login, issued: &Issued) -> Result<Access> {
        self.rescue_damaged()?;
        let Login { binding, client, metadata } = login;
        let mut sibling = self.store.sibling().unwrap_or_default().without_grant();
        sibling.owner = Some(Owner { client_id: client.client_id.clone(), authority: binding.authority.clone() });
        sibling.binding = Some(binding.clone());
        self.stage(Part::Client, client)?;
        self.stage(Part::Metadata, metadata)?;
        self.stage(Part::Sibling, &sibling)?;
        self.commit(new_tokens(issued, &binding.requested_scope, &binding.authority), None)
    }

    /// Takes the refresh token out of the token file, where Hermes would send it to the new issuer. An access token
    /// that the server has refused is ended too, so that no process shows it to that server again.
    pub(crate) fn set_aside(&self, grant: &Grant, is_refused: bool) -> Result<()> {
        let mut tokens = grant.tokens.clone();
        let is_ending = is_refused && !grant.access().is_expired();
        if is_ending {
            tokens.expires_at = Some(now().floor());
        }
        match tokens.refresh_token.take() {
            Some(refresh_token) => {
                let mut sibling = grant.sibling.clone();
                sibling.set_aside =
                    Some(SetAside { refresh_token, access_token_sha256: tokens.access_token.fingerprint() });
                self.stage(Part::Sibling, &sibling)?;
            }
            None if is_ending => {}
            None => return Ok(()),
        }
        self.commit(tokens, None).map(drop)
    }

    pub(crate) fn save_sibling(&self, sibling: &Sibling) -> Result<()> {
        self.save_one(Part::Sibling, sibling)
    }

    pub(crate) fn save_metadata(&self, metadata: &Metadata) -> Result<()> {
        self.save_one(Part::Metadata, metadata)
    }

    /// Removes every token. The registration stays for the next login.
    pub(crate) fn forget_grant(&self) -> Result<()> {
        let had_tokens = file::remove(&self.store.path(Part::Tokens))?;
        for part in Part::GRANT {
            file::remove(&self.store.rescued(part))?;
        }
        self.store.remove_pending()?;
        let sibling = self.store.sibling().unwrap_or_default().without_grant();
        if sibling == Sibling::default() || self.save_sibling(&sibling).is_err() {
            file::remove(&self.store.path(Part::Sibling))?;
        }
        if had_tokens {
            file::seal_dir(&self.store.dir);
        }
        Ok(())
    }

    /// Removes every file but the lock, which others may be waiting on.
    pub(crate) fn erase(&self) -> Result<()> {
        self.forget_grant()?;
        let rest = [Part::Client, Part::Metadata, Part::Sibling, Part::LoginNotes];
        rest.into_iter().try_for_each(|part| file::remove(&self.store.path(part)).map(drop))
    }

    fn save_rotation(&self, grant: &Grant, tokens: TokenFile, room: Option<Reservation>) -> Result<Access> {
        let access = self.commit(tokens, room)?;
        let mut sibling = grant.sibling.clone();
        (sibling.refusal, sibling.backoff, sibling.set_aside) = (None, None, None);
        if let Err(error) = self.save_sibling(&sibling) {
            tracing::warn!("{error}");
        }
        Ok(access)
    }

    fn commit(&self, mut tokens: TokenFile, room: Option<Reservation>) -> Result<Access> {
        tokens.replaces = self.version();
        let room = match room.filter(|room| file::is_at(&room.file, &room.path)) {
            Some(room) => room,
            None => Reservation::open(self.store.staged(Part::Tokens))?,
        };
        room.fill(&to_json(&tokens))?;
        self.publish()?;
        Ok(Access::of(&tokens))
    }

    fn save_one(&self, part: Part, record: &impl Serialize) -> Result<()> {
        self.stage(part, record)?;
        self.move_into_place(part)
    }

    /// Skips a file that would not change.
    fn stage(&self, part: Part, record: &impl Serialize) -> Result<()> {
        let bytes = to_json(record);
        if self.store.bytes(part).is_ok_and(|current| current.as_ref() == Some(&bytes)) {
            return Ok(());
        }
        Reservation::open(self.store.staged(part))?.fill(&bytes)
    }

    fn publish(&self) -> Result<()> {
        Part::GRANT.into_iter().try_for_each(|part| self.move_into_place(part))?;
        file::seal_dir(&self.store.dir);
        Ok(())
    }

    fn move_into_place(&self, part: Part) -> Result<()> {
        let path = self.store.path(part);
        match fs::rename(self.store.staged(part), &path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && part != Part::Tokens => Ok(()),
            moved => moved.map_err(cannot("replace", &path)),
        }
    }

    /// Keeps a copy of each unreadable file, which may be one typing slip away from a working grant.
    fn rescue_damaged(&self) -> Result<()> {
        for part in Part::GRANT {
            let Ok(Some(bytes)) = self.store.bytes(part) else { continue };
            let is_damaged = match part {
                Part::Client => self.store.client().is_err(),
                Part::Metadata => self.store.metadata().is_err(),
                Part::Sibling => self.store.sibling().is_err(),
                _ => self.store.parse_tokens(&bytes).is_err(),
            };
            if is_damaged {
                let copy = self.store.rescued(part);
                file::replace_file(&copy, &bytes)?;
                tracing::warn!("{} was damaged; a copy is in {}", self.store.path(part).display(), copy.display());
            }
        }
        Ok(())
    }

    fn version(&self) -> Option<String> {
        self.store.bytes(Part::Tokens).ok().flatten().as_deref().map(fingerprint)
    }
}

/// A staged file that is removed unless it gets filled.
pub(crate) struct Reservation {
    file: File,
    path: PathBuf,
    is_filled: bool,
}

impl Reservation {
    fn open(path: PathBuf) -> Result<Self> {
        file::remove(&path)?;
        Ok(Self { file: file::open_private(&path).map_err(cannot("write", &path))?, path, is_filled: false })
    }

    fn fill(mut self, bytes: &[u8]) -> Result<()> {
        let file = &mut self.file;
        file.rewind().and_then(|()| file.write_all(bytes)).map_err(cannot("write", &self.path))?;
        // From here on the next holder can finish the job, so the file stays whatever happens.
        self.is_filled = true;
        file.set_len(bytes.len() as u64).and_then(|()| file.sync_all()).map_err(cannot("write", &self.path))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.is_filled && file::is_at(&self.file, &self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn new_tokens(issued: &Issued, scope_if_unstated: &Scopes, by: &Authority) -> TokenFile {
    TokenFile {
        access_token: issued.access_token.clone(),
        token_type: Some("Bearer".to_owned()),
        refresh_token: issued.refresh_token.clone(),
        scope: if issued.scope.is_empty() { scope_if_unstated } else { &issued.scope }.clone(),
        expires_in: issued.expires_in,
        expires_at: issued.expires_in.map(|lifetime| ((now() + lifetime as f64) * 1000.0).floor() / 1000.0),
        hermes_issuer: Some(by.issuer.trim_end_matches('/').to_owned()),
        replaces: None,
    }
}

const RESERVED_BYTES: usize = 32 << 10;
