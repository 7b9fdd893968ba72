//! Stops a process tree at each of its calls on the files below one directory, with no privilege and no change to it.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use tokio::sync::mpsc::UnboundedSender;

use super::Tree;
use crate::history::{Call, Manner, StoreError};

/// A system call on a file.
#[derive(Clone, Debug)]
pub struct FileCall {
    /// What it does.
    pub call: Call,
    /// To which file. For a rename, a link or a copy, this is the new name.
    pub path: PathBuf,
    /// The old name.
    pub from: Option<PathBuf>,
    /// Its flags.
    pub manner: Manner,
    /// What it writes.
    pub data: Vec<u8>,
}

/// A call that has not happened yet. It goes on when this is dropped.
pub struct Stopped {
    /// Whose it is.
    pub tree: Tree,
    /// What it is.
    pub call: FileCall,
    /// What it returns instead of happening.
    pub error: Option<StoreError>,
    pub(super) thread: u32,
    pub(super) answer: Option<Box<dyn FnOnce(Option<i32>) + Send + Sync>>,
}

/// Where the stopped calls of one world go.
#[derive(Clone)]
pub struct Feed {
    /// The directory whose files are watched, with no symbolic link in its path. Writes are watched anywhere.
    pub root: PathBuf,
    /// Takes each call.
    pub calls: UnboundedSender<Stopped>,
}

/// The watch on one tree. It can be handed from world to world, but never taken off.
#[derive(Clone)]
pub struct Watch(Arc<Mutex<Option<Feed>>>);

/// The threads whose calls a plan holds. Any other that is stopped is about to go on.
static HELD: Mutex<Vec<u32>> = Mutex::new(Vec::new());

impl Stopped {
    /// Says that the call will stay stopped, so that its thread does not count as running.
    pub fn hold(&self) {
        held().push(self.thread);
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        held().retain(|thread| *thread != self.thread);
        if let Some(answer) = self.answer.take() {
            answer(self.error.map(errno));
        }
    }
}

impl Watch {
    /// A watch whose calls go to `feed`.
    pub fn new(feed: Feed) -> Self {
        Self(Arc::new(Mutex::new(Some(feed))))
    }

    /// Sends the calls elsewhere from now on. With no feed, they just go on.
    pub fn redirect(&self, feed: Option<Feed>) {
        *self.feed() = feed;
    }

    /// Why no process can be watched here, if none can.
    pub fn refusal() -> Option<&'static str> {
        static REFUSAL: LazyLock<Option<String>> = LazyLock::new(|| {
            let error = Watch(Arc::default()).around(None, || Ok(())).err()?;
            Some(format!("this system does not let grantlab stop a client at its system calls ({error})"))
        });
        if super::is_portable() { Some("only Linux can stop a client at its system calls") } else { REFUSAL.as_deref() }
    }

    /// Calls `spawn` on a thread of its own, whose filter the process that it starts inherits. That is far cheaper than
    /// forking the harness to install the filter in between.
    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    pub fn around<T: Send>(&self, tree: Option<Tree>, spawn: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        use std::thread::Builder;

        use super::seccomp::Listener;
        use super::syscalls;

        let (installed, listener) = std::sync::mpsc::channel();
        let watch = self.clone();
        Builder::new().name("watch".into()).spawn(move || {
            let Ok(listener) = listener.recv().map(Arc::<Listener>::new) else { return };
            while let Some(notice) = listener.receive() {
                let feed = watch.feed();
                let watched = tree.zip(feed.as_ref());
                match watched.and_then(|(tree, feed)| Some((tree, feed, syscalls::decode(&notice, &feed.root)?))) {
                    Some((tree, feed, call)) => {
                        let listener = listener.clone();
                        let answer = Box::new(move |errno| listener.answer(notice.id, errno));
                        let stopped = Stopped { tree, call, error: None, thread: notice.pid, answer: Some(answer) };
                        let _ = feed.calls.send(stopped);
                    }
                    None => listener.answer(notice.id, None),
                }
            }
        })?;
        std::thread::scope(|scope| {
            let starter = Builder::new().spawn_scoped(scope, move || {
                installed.send(Listener::install(&syscalls::numbers())?).expect("the listening thread waits for it");
                spawn()
            });
            starter?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Always refuses.
    #[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
    pub fn around<T>(&self, _: Option<Tree>, _: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        Err(io::Error::other("that needs Linux on x86-64 or AArch64"))
    }

    fn feed(&self) -> MutexGuard<'_, Option<Feed>> {
        self.0.lock().expect("no panic while a feed is locked")
    }
}

pub(super) fn held() -> MutexGuard<'static, Vec<u32>> {
    HELD.lock().expect("no panic while the held threads are locked")
}

fn errno(error: StoreError) -> i32 {
    use rustix::io::Errno;
    let errno = match error {
        StoreError::Eio => Errno::IO,
        StoreError::Enospc => Errno::NOSPC,
        StoreError::Emfile => Errno::MFILE,
        StoreError::Enolck => Errno::NOLCK,
    };
    errno.raw_os_error()
}
