//! Which of a world's processes is at the other end of a connection.

use std::collections::HashMap;
use std::net::SocketAddr;

use crate::history::{Process, Sender};
use crate::platform::{self, Socket, Tree};

/// The processes of one world, each with all that it has started.
#[derive(Default)]
pub struct Roster {
    /// Whether what a process starts may serve other callers too.
    pub has_daemons: bool,
    /// The one most likely to connect next is last.
    running: Vec<(Sender, Tree)>,
    /// The tree of each discharged process.
    former: HashMap<Process, Tree>,
    killed: Vec<Process>,
    /// The tree and the pid behind each socket that a search has passed, so that a crowd that connects at once is
    /// searched once.
    sockets: HashMap<u64, (Tree, u32)>,
}

impl Roster {
    /// From now on, connections from this tree are this sender's. Enrolling it again just before it acts makes them
    /// quicker to find.
    pub fn enrol(&mut self, sender: Sender, tree: Tree) {
        self.running.retain(|(running, _)| *running != sender);
        self.running.push((sender, tree));
    }

    /// The process has exited.
    pub fn discharge(&mut self, process: Process) {
        let gone = self.running.extract_if(.., |(running, _)| running.process() == Some(process));
        self.former.extend(gone.map(|(_, tree)| (process, tree)));
    }

    pub(super) fn disown(&mut self, process: Process) {
        self.killed.push(process);
    }

    /// Who opened a connection. None if it may be a leftover of a killed process.
    pub(super) fn identify(&mut self, client: SocketAddr, server: SocketAddr) -> Option<Sender> {
        if self.running.is_empty() && self.killed.is_empty() {
            return Some(Sender::Unknown);
        }
        let inode = match platform::socket_at(client, server) {
            Socket::Open(inode) => inode,
            Socket::Closed if !self.killed.is_empty() => return None,
            Socket::Closed | Socket::Unknown => return Some(Sender::Unknown),
        };
        match self.owner(inode) {
            None if platform::socket_at(client, server) == Socket::Closed && !self.killed.is_empty() => None,
            owner => Some(owner.unwrap_or(Sender::Unknown)),
        }
    }

    /// Who sends a request on a connection that `opener` opened; none if that process was killed. A reused adapter keeps
    /// its connections, and is another process of the plan when it next uses them.
    pub(super) fn sender(&self, opener: Sender) -> Option<Sender> {
        let heir = opener.process().and_then(|process| self.with_tree(*self.former.get(&process)?));
        let sender = match (opener, heir) {
            (Sender::Daemon(_), Some(heir)) => Sender::Daemon(heir),
            (_, Some(heir)) => Sender::Process(heir),
            (_, None) => opener,
        };
        sender.process().is_none_or(|process| !self.killed.contains(&process)).then_some(sender)
    }

    fn owner(&mut self, inode: u64) -> Option<Sender> {
        if let Some(known) = self.sockets.get(&inode).and_then(|(tree, pid)| self.sender_in(*tree, *pid)) {
            return Some(known);
        }
        for (_, tree) in self.running.iter().rev() {
            for pid in tree.pids() {
                for open in platform::sockets(pid) {
                    self.sockets.insert(open, (*tree, pid));
                    if open == inode {
                        return self.sender_in(*tree, pid);
                    }
                }
            }
        }
        None
    }

    fn sender_in(&self, tree: Tree, pid: u32) -> Option<Sender> {
        match self.running.iter().find(|(_, running)| *running == tree)?.0 {
            Sender::Process(process) if self.has_daemons && tree.root() != Some(pid) => Some(Sender::Daemon(process)),
            sender => Some(sender),
        }
    }

    pub(super) fn with_tree(&self, tree: Tree) -> Option<Process> {
        self.running.iter().find(|(_, running)| *running == tree)?.0.process()
    }
}
