//! A started process and all that it ever starts, however far they detach.
//!
//! The harness is a subreaper, so an orphan becomes its child and not init's. It tells whose the orphan is by a mark that
//! every descendant inherits: the soft limit on file locks, which Linux has ignored since 2.4.25. A variable would not
//! do, since a helper may clear its environment; nor would a keeper for each process, which doubles the cost of a start.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::{fs, io};

use rustix::process::{Pid, Resource, Rlimit, WaitOptions};

/// Names a started process and all that it ever starts. Unlike a pid, it is never given to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tree(u64);

/// A mark is this run's number, followed by ten digits for the tree.
const TREES_IN_A_RUN: u64 = 10_000_000_000;
const MARK_ROW: &str = "Max file locks";

#[derive(Default)]
struct Registry {
    /// Each tree that is in use, with what is known of its started process.
    trees: HashMap<Tree, Root>,
    /// The pids of the started processes that are running.
    started: HashSet<u32>,
    /// The orphans that have become our children. Only we can reap them, so their pids stay theirs.
    adopted: HashMap<u32, Tree>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Root {
    Starting,
    Running(u32),
    Reaped,
}

static RUN: LazyLock<u64> = LazyLock::new(|| rand::random_range(100_000_000..900_000_000));
static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

impl Tree {
    /// Calls `spawn`, which starts one process and returns its pid with it.
    pub fn start<T>(spawn: impl FnOnce(Self) -> io::Result<(u32, T)>) -> io::Result<(T, Self)> {
        /// Held while a mark is set, because a limit belongs to the whole harness.
        static STARTS: Mutex<(u64, Option<std::process::Child>)> = Mutex::new((0, None));

        let mut starts = STARTS.lock().expect("no panic while a process starts");
        if starts.1.is_none() && !super::is_portable() {
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
            starts.1 = Some(watchdog()?);
        }
        starts.0 += 1;
        let tree = Self(*RUN * TREES_IN_A_RUN + starts.0);
        registry().set(tree, Some(Root::Starting));
        let limit = rustix::process::getrlimit(Resource::Locks);
        // Under a hard limit there is no mark, and only those who keep their parent are followed.
        let _ = rustix::process::setrlimit(Resource::Locks, Rlimit { current: Some(tree.0), ..limit });
        let spawned = spawn(tree);
        let _ = rustix::process::setrlimit(Resource::Locks, limit);
        drop(starts);

        let (pid, child) = spawned.inspect_err(|_| tree.forget())?;
        registry().set(tree, Some(Root::Running(pid)));
        Ok((child, tree))
    }

    /// The started process has been reaped, so its pid may be given to another.
    pub fn lose_root(self) {
        registry().set(self, Some(Root::Reaped));
    }

    /// Nobody will ask about it again. Whatever turns up of it later is killed.
    pub fn forget(self) {
        registry().set(self, None);
    }

    /// The started process, while it runs.
    pub fn root(self) -> Option<u32> {
        match registry().trees.get(&self) {
            Some(Root::Running(pid)) if !super::is_portable() => Some(*pid),
            _ => None,
        }
    }

    /// Every process of the tree, the started one first. Each is looked for only when it is asked for.
    pub fn pids(self) -> impl Iterator<Item = u32> {
        let root = self.root();
        // Orphans last, so that one which loses its parent during the search is still found.
        let orphans = (!super::is_portable()).then_some(self).into_iter().flat_map(|tree| registry().orphans(tree));
        root.into_iter().chain(orphans).flat_map(|top| [top].into_iter().chain([top].into_iter().flat_map(descendants)))
    }
}

impl Registry {
    fn set(&mut self, tree: Tree, root: Option<Root>) {
        if let Some(Root::Running(pid)) = self.trees.remove(&tree) {
            self.started.remove(&pid);
        }
        if let Some(Root::Running(pid)) = root {
            self.started.insert(pid);
        }
        self.trees.extend(root.map(|root| (tree, root)));
    }

    /// The living orphans of a tree. Reaps its dead ones, and ends those of forgotten trees.
    fn orphans(&mut self, tree: Tree) -> Vec<u32> {
        loop {
            self.adopt();
            let (trees, before) = (&self.trees, self.adopted.len());
            self.adopted.retain(|pid, owner| {
                let Some(pid) = Pid::from_raw(*pid as i32) else { return false };
                if !trees.contains_key(owner) {
                    let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
                } else if *owner != tree {
                    return true;
                }
                matches!(rustix::process::waitpid(Some(pid), WaitOptions::NOHANG), Ok(None))
            });
            // One that has died may have left orphans of its own since the list was read.
            if self.adopted.len() == before {
                return self.adopted.iter().filter(|(_, owner)| **owner == tree).map(|(pid, _)| *pid).collect();
            }
        }
    }

    /// The kernel gives orphans to the first thread.
    fn adopt(&mut self) {
        for pid in listed(&format!("/proc/self/task/{}/children", std::process::id())) {
            if self.adopted.contains_key(&pid) || self.started.contains(&pid) {
                continue;
            }
            // What another thread starts while a mark is set has the mark too, but stays in our process group.
            let is_ours = || rustix::process::getpgid(Pid::from_raw(pid as i32)) == Ok(rustix::process::getpgrp());
            let owner = mark_of(pid).filter(|owner| self.trees.get(owner) != Some(&Root::Starting) && !is_ours());
            self.adopted.extend(owner.map(|owner| (pid, owner)));
        }
    }
}

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().expect("no panic while the registry is locked")
}

fn mark_of(pid: u32) -> Option<Tree> {
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    let mark: u64 = limits.split_once(MARK_ROW)?.1.split_whitespace().next()?.parse().ok()?;
    (mark / TREES_IN_A_RUN == *RUN).then_some(Tree(mark))
}

fn descendants(pid: u32) -> Vec<u32> {
    let children = super::imp::threads(pid).flat_map(|thread| listed(&format!("{}/children", thread.display())));
    children.flat_map(|child| [child].into_iter().chain(descendants(child))).collect()
}

fn listed(path: &str) -> Vec<u32> {
    fs::read_to_string(path).unwrap_or_default().split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
}

/// A shell that waits for the harness to end, even by SIGKILL, and then kills whatever still has one of its marks.
fn watchdog() -> io::Result<std::process::Child> {
    const SCRIPT: &str = r#"read -r _
        for round in 1 2 3; do
            found=$(grep -lsE "$1" /proc/[0-9]*/limits)
            [ "$found" ] || exit
            for path in $found; do path=${path%/limits}; kill -KILL "${path#/proc/}"; done
        done"#;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", SCRIPT, "grantlab-watchdog", &format!("^{MARK_ROW} +{}[0-9]{{10}} ", *RUN)]);
    command.current_dir("/").process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}
