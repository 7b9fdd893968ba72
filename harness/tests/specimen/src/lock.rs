//! The exclusive right to spend and replace the stored grant, by each mechanism.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, fcntl_lock, flock};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, test_kill_process};
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::time::{sleep, timeout};

use crate::design::Design;
use crate::failure::{Outcome, fail, needs_login};
use crate::flaws::{self, Flaw::*};
use crate::store::{self, Store};

/// The lock, until this is dropped. The default holds nothing.
#[derive(Default)]
pub struct Guard {
    // A record lock ends when its process closes any descriptor of the file, so the file goes before the mutex.
    file: Option<File>,
    mutex: Option<MutexGuard<'static, ()>>,
    on_release: Option<Release>,
    own: Option<File>,
    /// Whether someone else held the lock first.
    pub waited: bool,
}

enum Release {
    Unlink(PathBuf),
    Empty,
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = match (&self.on_release, &self.file) {
            (Some(Release::Unlink(path)), _) => fs::remove_file(path),
            (Some(Release::Empty), Some(file)) => file.set_len(0),
            _ => Ok(()),
        };
    }
}

/// Takes the lock for a login or a logout, which wait as long as any refresh can take.
pub async fn for_writing(store: &Store) -> Outcome<Guard> {
    timeout(PATIENCE, take(store)).await.unwrap_or_else(|_| fail(BUSY))
}

/// Takes the lock for a refresh.
pub async fn for_refreshing(store: &Store) -> Outcome<Guard> {
    if Design::Sleepy.on() {
        sleep(Duration::from_millis(150)).await;
    }
    let limits = [
        (GivesUpAfter500ms.on() || BusyLockNeedsLogin.on(), 500),
        (IgnoresLockError.on(), 1_000),
        (GivesUpAfter2s.on(), 2_000),
        (StealsLease.on(), 3_000),
        (GivesUpAfter5s.on(), 5_000),
        (GivesUpAfter30s.on(), 30_000),
        (Design::Impatient.on(), 300),
    ];
    let limit = limits.into_iter().find(|(on, _)| *on).map_or(PATIENCE, |(_, millis)| Duration::from_millis(millis));
    match timeout(limit, take(store)).await {
        Ok(Err(_)) | Err(_) if IgnoresLockError.on() => Ok(Guard::default()),
        Ok(taken) => taken,
        Err(_) if flaws::any([GivesUpAfter500ms, GivesUpAfter2s, GivesUpAfter5s, GivesUpAfter30s]) => {
            Ok(Guard::default())
        }
        Err(_) if StealsLease.on() => {
            store.remove(FILE)?;
            for_writing(store).await
        }
        Err(_) if BusyLockNeedsLogin.on() => needs_login(BUSY),
        Err(_) => fail(BUSY),
    }
}

async fn take(store: &Store) -> Outcome<Guard> {
    store.create()?;
    let mut guard = Guard::default();
    if Design::OwnLockToo.on() {
        let own = private().create(true).open(store.path(&format!("busy-{}", store::now())))?;
        let _ = guard.own.insert(own).try_lock();
    }
    if Design::Fcntl.on() || LockInProcessOnly.on() {
        guard.mutex = Some(IN_PROCESS.lock().await);
    }
    if flaws::any([NoLock, LoserDeletesWinner, LockInProcessOnly]) {
        return Ok(guard);
    }
    if Design::PidFile.on() {
        return take_turn(store, guard).await;
    }
    if Design::ExclusiveFile.on() || flaws::any([ChecksThenCreatesLock, BreaksLockUnguarded]) {
        return own_file(store, guard).await;
    }
    if LockLeftByKill.on() {
        return create_exclusively(store.path(FILE), guard).await;
    }
    let on_token_file = LocksTokenFile.on() && store.path(store::GRANT).exists();
    lock_in_kernel(&store.path(if on_token_file { store::GRANT } else { FILE }), guard).await
}

async fn lock_in_kernel(path: &Path, mut guard: Guard) -> Outcome<Guard> {
    loop {
        let file = private().create(true).open(path)?;
        let locked = file.metadata()?.ino();
        guard = wait_for(file, guard).await?;
        // Whoever comes next locks the file that has the name now.
        let current = fs::metadata(path).is_ok_and(|named| named.ino() == locked);
        if current || flaws::any([IgnoresReplacedLock, UnlinksLock, LocksTokenFile]) {
            guard.on_release = UnlinksLock.on().then(|| Release::Unlink(path.to_owned()));
            return Ok(guard);
        }
        guard.file = None;
    }
}

async fn wait_for(file: File, mut guard: Guard) -> Outcome<Guard> {
    use FlockOperation::{LockExclusive, LockShared, NonBlockingLockExclusive, NonBlockingLockShared};
    let by_record = Design::Fcntl.on() || LockAcrossProcessesOnly.on();
    let lock = move |file: &File, how| if by_record { fcntl_lock(file, how) } else { flock(file, how) };
    let (at_once, blocking) =
        if SharedLock.on() { (NonBlockingLockShared, LockShared) } else { (NonBlockingLockExclusive, LockExclusive) };
    loop {
        match lock(&file, at_once) {
            Err(Errno::AGAIN | Errno::ACCESS) => guard.waited = true,
            locked => {
                guard.file = Some(file);
                return Ok(locked.map(|()| guard)?);
            }
        }
        if !Design::Polling.on() {
            break;
        }
        sleep(POLL).await;
    }
    // The kernel's wait has no timeout. If the caller has gone by its end, the failed send drops the guard.
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || {
        let locked = retry_on_intr(|| lock(&file, blocking));
        guard.file = Some(file);
        let _ = sender.send(locked.map(|()| guard));
    });
    Ok(receiver.await??)
}

/// Turn N can be claimed once, and only after turn N-1 is over. Nothing is ever deleted, so two processes that find
/// the same dead owner cannot both succeed it.
async fn take_turn(store: &Store, mut guard: Guard) -> Outcome<Guard> {
    for turn in 0.. {
        let path = store.path(&format!("turn-{turn}"));
        if !path.exists() {
            match store.stage(&std::process::id(), 0o600)?.persist_noclobber(&path) {
                Err(lost) if lost.error.kind() == ErrorKind::AlreadyExists => {}
                claimed => {
                    (guard.file, guard.on_release) = (Some(claimed?), Some(Release::Empty));
                    break;
                }
            }
        }
        while owner_lives(&path)? {
            guard.waited = true;
            sleep(POLL).await;
        }
    }
    Ok(guard)
}

/// The lock is a file that names its owner.
async fn own_file(store: &Store, mut guard: Guard) -> Outcome<Guard> {
    let path = store.path(FILE);
    while !try_to_own(store, &path)? {
        guard.waited = true;
        sleep(POLL).await;
    }
    guard.on_release = Some(Release::Unlink(path));
    Ok(guard)
}

fn try_to_own(store: &Store, path: &Path) -> Outcome<bool> {
    // While this is held nobody is between creating the file and writing to it, or between reading and removing it.
    let turnstile = private().create(true).open(store.path("turnstile"))?;
    if !BreaksLockUnguarded.on() {
        turnstile.lock()?;
    }
    if store::absent_if_missing(owner_lives(path))? == Some(false) {
        store::remove_if_there(path)?;
    }
    let pid = std::process::id();
    let created = if ChecksThenCreatesLock.on() {
        drop(turnstile);
        if path.try_exists()? {
            return Ok(false);
        }
        store.stage(&pid, 0o600)?.persist(path).map(drop).map_err(|failure| failure.error)
    } else if BreaksLockUnguarded.on() {
        store.stage(&pid, 0o600)?.persist_noclobber(path).map(drop).map_err(|failure| failure.error)
    } else {
        private().create_new(true).open(path).and_then(|mut file| file.write_all(pid.to_string().as_bytes()))
    };
    match created {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        created => Ok(created.map(|()| true)?),
    }
}

fn owner_lives(lock: &Path) -> io::Result<bool> {
    let owner = fs::read_to_string(lock)?.parse().ok().and_then(Pid::from_raw);
    Ok(owner.is_some_and(|owner| test_kill_process(owner).is_ok()))
}

async fn create_exclusively(path: PathBuf, mut guard: Guard) -> Outcome<Guard> {
    while private().create_new(true).open(&path).is_err() {
        sleep(POLL).await;
    }
    guard.on_release = Some(Release::Unlink(path));
    Ok(guard)
}

fn private() -> OpenOptions {
    OpenOptions::new().read(true).write(true).mode(0o600).clone()
}

/// The lock file.
const FILE: &str = "grant.lock";
const BUSY: &str = "another process holds the lock";
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);
static IN_PROCESS: Mutex<()> = Mutex::const_new(());
