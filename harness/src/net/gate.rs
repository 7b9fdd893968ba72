//! Which requests are to be held or spoilt, and where.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The requests that a gate stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    /// Refresh grants.
    Refresh,
    /// The first MCP request under each access token that a refresh issued.
    FirstUse,
    /// Token requests other than refreshes.
    Token,
    /// Requests for resource or server metadata.
    Metadata,
    /// Other requests to the MCP endpoint.
    Call,
    /// Those of them that call a tool.
    ToolCall,
    /// All of these.
    Any,
}

impl Subject {
    pub(crate) fn covers(self, other: Self) -> bool {
        self == Self::Any || self == other || (self, other) == (Self::Call, Self::ToolCall)
    }
}

/// Where a gate stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Point {
    /// The server has the request, but has not acted on it.
    #[default]
    BeforeCommit,
    /// The server has acted, but its reply has not left.
    AfterCommit,
}

/// What becomes of a request that is not to be answered properly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spoil {
    /// Its connection is closed.
    Drop,
    /// It gets this status, as from a gateway.
    Fail(u16),
}

/// What a request meets at one point.
pub(super) enum Encounter {
    Pass,
    Hold,
    Spoil(Spoil),
}

#[derive(Default)]
pub(super) struct Gates {
    closed: Vec<(Subject, Point)>,
    traps: Vec<(Subject, Point, Spoil)>,
}

impl Gates {
    pub fn close(&mut self, subject: Subject, point: Point) {
        if !self.closed.contains(&(subject, point)) {
            self.closed.push((subject, point));
        }
    }

    pub fn trap(&mut self, subject: Subject, point: Point, spoil: Spoil) {
        self.traps.push((subject, point, spoil));
    }

    pub fn open(&mut self, subject: Subject) {
        self.closed.retain(|(closed, _)| !subject.covers(*closed));
        self.traps.retain(|(trapped, ..)| !subject.covers(*trapped));
    }

    pub fn standing(&self) -> impl Iterator<Item = (Subject, Point, Option<Spoil>)> {
        let traps = self.traps.iter().map(|(subject, point, spoil)| (*subject, *point, Some(*spoil)));
        self.closed.iter().map(|(subject, point)| (*subject, *point, None)).chain(traps)
    }

    pub fn meet(&mut self, subject: Subject, point: Point) -> Encounter {
        if let Some(index) = self.traps.iter().position(|(trapped, at, _)| trapped.covers(subject) && *at == point) {
            return Encounter::Spoil(self.traps.remove(index).2);
        }
        match self.closed.iter().any(|(closed, at)| closed.covers(subject) && *at == point) {
            true => Encounter::Hold,
            false => Encounter::Pass,
        }
    }
}
