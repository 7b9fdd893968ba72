//! Which of a world's processes is at the other end of a connection.

use std::collections::HashMap;
use std::net::SocketAddr;

use crate::history::{Process, Sender};
use crate::platform::{self, Socket, Tree};

/// The processes of one world, each with all that it has started.
#[derive(Default)]
pub struct Roster {
    /// The one most likely to connect next is last.
    running: Vec<(Process, Tree)>,
    /// The tree of each discharged process.
    former: HashMap<Process, Tree>,
    killed: Vec<Process>,
    /// The tree behind each socket that a search has passed, so that a crowd that connects at once is searched once.
    sockets: HashMap<u64, Tree>,
}

impl Roster {
    /// From now on, connections from this tree belong to `process`. Enrolling it again just before it acts
    /// makes them quicker to find.
    pub fn enrol(&mut self, process: Process, tree: Tree) {
        self.running.retain(|(running, _)| *running != process);
        self.running.push((process, tree));
    }

    /// The process has exited.
    pub fn discharge(&mut self, process: Process) {
        self.former.extend(self.running.extract_if(.., |(running, _)| *running == process));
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
            Some(process) => Some(Sender::Process(process)),
            None if platform::socket_at(client, server) == Socket::Closed && !self.killed.is_empty() => None,
            None => Some(Sender::Unknown),
        }
    }

    /// Who sends a request on a connection that `opener` opened; none if that process was killed. A reused adapter keeps
    /// its connections, and is another process of the plan when it next uses them.
    pub(super) fn sender(&self, opener: Sender) -> Option<Sender> {
        let heir = opener.process().and_then(|process| self.with_tree(*self.former.get(&process)?));
        let sender = heir.map_or(opener, Sender::Process);
        sender.process().is_none_or(|process| !self.killed.contains(&process)).then_some(sender)
    }

    fn owner(&mut self, inode: u64) -> Option<Process> {
        if let [(alone, _)] = self.running[..] {
            return Some(alone);
        }
        if let Some(known) = self.sockets.get(&inode).and_then(|tree| self.with_tree(*tree)) {
            return Some(known);
        }
        for (process, tree) in self.running.iter().rev() {
            for open in platform::sockets(*tree) {
                self.sockets.insert(open, *tree);
                if open == inode {
                    return Some(*process);
                }
            }
        }
        None
    }

    pub(super) fn with_tree(&self, tree: Tree) -> Option<Process> {
        self.running.iter().find(|(_, running)| *running == tree).map(|(process, _)| *process)
    }
}
