//! Lays out a sequence diagram. It is an HTML list, not a picture, so that its words wrap, and can be searched,
//! copied and read aloud.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;

use crate::text::{clip, counted};
use crate::{Entry, EntryKind, Finding};

#[derive(Template)]
#[template(path = "diagram.html")]
pub(super) struct Diagram<'a> {
    lanes: Vec<Lane<'a>>,
    rows: Vec<Row<'a>>,
}

impl<'a> Diagram<'a> {
    /// Draws the entries that `is_shown` picks, if there are any.
    pub fn new(timeline: &'a [Entry], findings: &[&'a Finding], is_shown: impl Fn(&Entry) -> bool) -> Option<Self> {
        let names =
            timeline.iter().filter(|entry| is_shown(entry)).flat_map(|entry| [&entry.from, &entry.to]).flatten();
        let lanes: Vec<_> = names.map(|name| Lane::named(name)).collect::<BTreeSet<_>>().into_iter().collect();
        let place = |name: &Option<String>| lanes.binary_search(&Lane::named(name.as_ref()?)).ok();

        let mut rows = Vec::new();
        let mut skipped = 0;
        let mut holds = BTreeMap::new();
        let mut dead = BTreeSet::new();
        for entry in timeline {
            let (from, to) = (place(&entry.from), place(&entry.to));
            if matches!(entry.kind, EntryKind::Request | EntryKind::Note) {
                dead.retain(|lane| Some(*lane) != from);
            }
            if !is_shown(entry) {
                skipped += 1;
                continue;
            }
            let server = [from, to].into_iter().flatten().max();
            if let (EntryKind::Hold, Some(server)) = (entry.kind, server) {
                let asked = timeline.iter().find(|request| Some(request.seq) == entry.request);
                holds.insert(entry.request, asked.and_then(|request| place(&request.to)).unwrap_or(server));
            }
            let shape = match (entry.kind, from, to) {
                (EntryKind::Hold, ..) => holds.get(&entry.request).map_or(Shape::Band, |&lane| Shape::Label(lane)),
                (EntryKind::Step, ..) | (_, None, None) => Shape::Band,
                (_, Some(from), Some(to)) if from != to => Shape::Arrow { from, to },
                (_, Some(lane), _) | (_, _, Some(lane)) => Shape::Label(lane),
            };
            rows.push(Row {
                entry,
                shape,
                skipped: std::mem::take(&mut skipped),
                held: holds.values().copied().collect(),
                dead: dead.clone(),
                is_witness: findings.iter().any(|finding| finding.witnesses.contains(&entry.seq)),
                offences: findings.iter().filter(|it| it.witnesses.last() == Some(&entry.seq)).copied().collect(),
            });
            match entry.kind {
                EntryKind::Reply | EntryKind::Loss => drop(holds.remove(&entry.request)),
                EntryKind::Kill => dead.extend(from),
                _ => {}
            }
        }
        (!rows.is_empty()).then_some(Self { lanes, rows })
    }

    fn has_hold(&self) -> bool {
        self.rows.iter().any(|row| !row.held.is_empty())
    }

    /// What the symbols in this diagram stand for.
    fn glossary(&self) -> Vec<&'static (&'static str, &'static str)> {
        let names =
            |word: &str, prefix| word.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_numeric));
        let words = || self.rows.iter().flat_map(|row| row.entry.text.split(|it: char| !it.is_alphanumeric()));
        SYMBOLS.iter().filter(|(prefix, _)| words().any(|word| names(word, *prefix))).collect()
    }
}

/// Processes stand on the left, and servers on the right.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Lane<'a> {
    role: Role,
    /// Puts `z` before `aa`.
    length: usize,
    name: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Browser,
    Process,
    Store,
    Mcp,
    Issuer,
    Stranger,
}

impl<'a> Lane<'a> {
    fn named(name: &'a str) -> Self {
        let role = match name {
            "browser" => Role::Browser,
            Entry::STORE => Role::Store,
            "mcp" => Role::Mcp,
            "stranger" => Role::Stranger,
            _ if name.starts_with("issuer") => Role::Issuer,
            _ => Role::Process,
        };
        Self { role, length: name.len(), name }
    }

    fn caption(&self) -> &'static str {
        match self.role {
            Role::Process => "client process",
            Role::Browser => "the user",
            Role::Store => "shared files",
            Role::Mcp => "MCP server",
            Role::Issuer => "OAuth server",
            Role::Stranger => "third party",
        }
    }
}

struct Row<'a> {
    entry: &'a Entry,
    shape: Shape,
    /// How many entries just before it are not drawn.
    skipped: u64,
    /// The lanes where a request is being held.
    held: BTreeSet<usize>,
    /// The lanes of killed processes.
    dead: BTreeSet<usize>,
    is_witness: bool,
    offences: Vec<&'a Finding>,
}

#[derive(Clone, Copy)]
enum Shape {
    Arrow {
        from: usize,
        to: usize,
    },
    Label(usize),
    /// Across all lanes.
    Band,
}

impl Row<'_> {
    fn classes(&self) -> String {
        let kind = match self.entry.kind {
            EntryKind::Step => "step",
            EntryKind::Request => "request",
            EntryKind::Reply => "reply",
            EntryKind::Hold => "hold",
            EntryKind::Loss => "loss",
            EntryKind::Kill => "kill",
            EntryKind::Note => "note",
        };
        let shape = match self.shape {
            Shape::Arrow { from, to } if from < to => "right",
            Shape::Arrow { .. } => "left",
            Shape::Label(_) => "on",
            Shape::Band => "band",
        };
        let weight = match (self.offences.is_empty(), self.is_witness) {
            (false, _) => " offence",
            (true, true) => " witness",
            (true, false) => "",
        };
        format!("{kind} {shape}{weight}")
    }

    /// The first lane that it touches, and how many further ones it reaches.
    fn span(&self) -> (usize, usize) {
        match self.shape {
            Shape::Arrow { from, to } => (from.min(to), from.abs_diff(to)),
            Shape::Label(lane) => (lane, 0),
            Shape::Band => (0, 0),
        }
    }

    /// What the position says to the eye, for a screen reader.
    fn parties(&self) -> String {
        [&self.entry.from, &self.entry.to].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" to ")
    }
}

const SYMBOLS: [(&str, &str); 7] = [
    ("RT", "refresh token"),
    ("AT", "access token"),
    ("CODE", "authorization code"),
    ("PKCE", "code verifier"),
    ("DEVICE", "device code"),
    ("CLIENT", "client id"),
    ("SECRET", "client secret"),
];
