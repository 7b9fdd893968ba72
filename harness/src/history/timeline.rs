//! A history as lines for people to read.

use std::fmt;

use grantlab_reports::{Entry, EntryKind, Finding};

use super::{
    Ending, Endpoint, Event, Exchange, Expiry, Happening, History, Moment, Party, Provision, Reply, Request,
    SecretKind, Sender, Tamper,
};
use crate::world::{Migration, Revocation};

impl History {
    /// Everything that happened, in order.
    pub fn timeline(&self) -> Vec<Entry> {
        let mut entries: Vec<Entry> = self.exchanges.iter().flat_map(Exchange::entries).collect();
        entries.extend(self.events.iter().filter_map(Event::entry).chain(self.store_entries()));
        for operation in &self.operations {
            let note = |at, text| entry(at, EntryKind::Note, Some(operation.process.to_string()), text);
            let via = operation.replica.map(|replica| format!(" through {replica}")).unwrap_or_default();
            let at = if operation.server > 0 { format!(" at mcp {}", operation.server + 1) } else { String::new() };
            entries.push(note(operation.started, format!("begins a {}{at}{via}", operation.task)));
            if let Some((at, outcome)) = &operation.finished {
                entries.push(note(*at, format!("{} {outcome}", operation.task)));
            }
        }
        entries.sort_by_key(|entry| entry.seq);
        entries
    }

    /// The part of a long timeline around the first finding's offence, and every finding's witnesses.
    pub fn excerpt(&self, findings: &[Finding]) -> Vec<Entry> {
        const ENTRIES: usize = 400;

        let witnesses: Vec<u64> = findings.iter().flat_map(|finding| finding.witnesses.clone()).collect();
        let timeline = self.timeline();
        let offence = findings.first().and_then(|finding| finding.witnesses.last()).copied().unwrap_or(u64::MAX);
        let end = (timeline.partition_point(|entry| entry.seq < offence) + ENTRIES / 4).max(ENTRIES);
        let kept = timeline.into_iter().enumerate().filter(|(index, entry)| {
            (end - ENTRIES..end).contains(index) || witnesses.contains(&entry.request.unwrap_or(entry.seq))
        });
        kept.map(|(_, entry)| entry).collect()
    }
}

impl Exchange {
    /// The request, its hold if it had one, and its end if it has one.
    pub fn entries(&self) -> Vec<Entry> {
        let number = (self.request.server > 0).then(|| format!(" {}", self.request.server + 1));
        let (client, server) = (self.by.to_string(), self.request.party.to_string() + &number.unwrap_or_default());
        let message = |at, kind, from: &str, to: &str, text| Entry {
            to: Some(to.to_owned()),
            request: (at != self.arrived).then_some(self.arrived.seq),
            ..entry(at, kind, Some(from.to_owned()), text)
        };
        let mut entries = vec![message(self.arrived, EntryKind::Request, &client, &server, self.request.to_string())];
        if let Some(held) = self.held {
            let committed = self.committed.as_ref().is_some_and(|(at, _)| *at < held);
            let text = if committed { "held after commit" } else { "held before commit" };
            entries.push(message(held, EntryKind::Hold, &server, &client, text.to_owned()));
        }
        if let Some((at, ending)) = self.ended {
            let lost = self.reply().map(|reply| format!(", losing {reply}")).unwrap_or_default();
            let (kind, text) = match ending {
                Ending::Delivered => (EntryKind::Reply, self.reply().map(Reply::to_string).unwrap_or_default()),
                Ending::Failed(status) => (EntryKind::Reply, format!("{status} from a gateway{lost}")),
                Ending::Dropped => (EntryKind::Loss, format!("connection cut{lost}")),
                Ending::Abandoned => (EntryKind::Loss, format!("client gone{lost}")),
            };
            entries.push(message(at, kind, &server, &client, text));
        }
        entries
    }
}

impl Event {
    /// Its line, unless it is a mere observation.
    pub fn entry(&self) -> Option<Entry> {
        let step = |text: &str| Some(entry(self.at, EntryKind::Step, None, text.to_owned()));
        let on = |kind, process: &dyn fmt::Display, text: &str| {
            Some(entry(self.at, kind, Some(process.to_string()), text.to_owned()))
        };
        match &self.what {
            Happening::Expired(Expiry::AtServer) => step("the server stops accepting every access token"),
            Happening::Expired(Expiry::ByClock) => step("every access token runs out"),
            Happening::Revoked(Revocation::Grant) => step("the grant is revoked"),
            Happening::Revoked(Revocation::Session) => step("every MCP session ends"),
            Happening::Revoked(Revocation::Client) => step("the issuer forgets the client"),
            Happening::RevokedAt(server) => step(&format!("the grant for server {} is revoked", server + 1)),
            Happening::Migrated(migration) => step(migration_text(*migration)),
            Happening::Configured => step("the server's behaviour changes"),
            Happening::FlawedCertificate(host) => step(&format!("{host} shows a certificate that is not valid")),
            Happening::HandshakeFailed { host, cause } => step(&format!("a TLS handshake with {host} fails: {cause}")),
            Happening::Tampered(tamper) => step(tamper_text(*tamper)),
            Happening::Killed(process) => on(EntryKind::Kill, process, "killed"),
            Happening::Stopped(process) => on(EntryKind::Note, process, "has its input closed"),
            Happening::Signalled(process) => on(EntryKind::Note, process, "is told by a signal to end"),
            Happening::Died(process, how) => on(EntryKind::Kill, process, &format!("crashed ({how:.240})")),
            Happening::Paused(process) => on(EntryKind::Note, process, "is suspended"),
            Happening::Resumed(process) => on(EntryKind::Note, process, "resumes"),
            Happening::Cancelled(process) => on(EntryKind::Note, process, "its caller gives up"),
            Happening::Waiting(process) => on(EntryKind::Note, process, "waits"),
            Happening::Offered { process, launched: true, .. } => on(EntryKind::Note, process, "opens a browser"),
            Happening::Offered { process, .. } => on(EntryKind::Note, process, "shows a login URL"),
            Happening::CalledBack { process, url } => Some(Entry {
                to: Some(process.to_string()),
                ..entry(self.at, EntryKind::Request, Some(Sender::Browser.to_string()), format!("callback {url}"))
            }),
            Happening::Inspected(_) | Happening::Store(_) => None,
            Happening::Given(Provision::Client) => step("the client is given pre-registered credentials"),
            Happening::Given(Provision::Document) => step("the client is given the URL of its metadata document"),
            Happening::Given(Provision::Header) => step("the client is given a header for the MCP server"),
            Happening::Surveyed { process, listening, .. } => {
                on(EntryKind::Note, process, &format!("listens on {listening:?}"))
            }
            Happening::Quit => step("every process has been told to exit, and has"),
        }
    }
}

fn entry(at: Moment, kind: EntryKind, from: Option<String>, text: String) -> Entry {
    Entry { seq: at.seq, millis: at.at.as_millis() as u64, kind, from, to: None, text, request: None }
}

fn migration_text(migration: Migration) -> &'static str {
    match migration {
        Migration::OtherOrigin => "the MCP server moves to issuer B, on another origin",
        Migration::OtherTenant => "the MCP server moves to issuer B, another tenant of A's origin",
        Migration::Impostor => "the MCP server moves to issuer B, whose metadata claims to be A",
        Migration::Back => "the MCP server moves back to issuer A",
        Migration::TokenEndpoint => "the token endpoint moves, under the same issuer",
        Migration::Reorder => "the MCP server lists issuer B before A",
        Migration::Grow => "the MCP server lists issuer B after A",
    }
}

fn tamper_text(tamper: Tamper) -> &'static str {
    match tamper {
        Tamper::FillDisk => "the disk fills up",
        Tamper::FreeDisk => "the disk has room again",
        Tamper::Corrupt => "the token file is cut short",
        Tamper::Delete => "the token file is deleted",
        Tamper::StripIssuer => "the token file loses its issuer",
        Tamper::TakeLock => "another program takes the lock",
        Tamper::ReplaceLock => "another program replaces the lock file and holds the new one",
        Tamper::FreeLock => "the other program lets go of the lock",
        Tamper::Repoint => "the configured URL is changed to a stranger's",
    }
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process(process) | Self::Replica(process) => process.fmt(f),
            Self::Daemon(process) => write!(f, "{process}'s daemon"),
            Self::Browser => f.write_str("browser"),
            Self::Unknown => f.write_str("client"),
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mcp => f.write_str("mcp"),
            Self::Issuer(issuer) => write!(f, "issuer {issuer:?}"),
            Self::Stranger => f.write_str("stranger"),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.endpoint {
            Endpoint::Mcp => write!(f, "{:.60}", self.rpc_method().unwrap_or(&self.method))?,
            Endpoint::Refresh => f.write_str("refresh")?,
            Endpoint::Token => f.write_str("token")?,
            Endpoint::Authorize => f.write_str("authorize")?,
            Endpoint::Register => f.write_str("register")?,
            _ => write!(f, "{} {:.120}", self.method, self.path)?,
        }
        // A client id is on most requests, and only of interest where it does not belong.
        let routine = |kind, issuer| kind == SecretKind::ClientId && self.party == Party::Issuer(issuer);
        let mut shown = self.secrets.iter().filter(|(secret, _)| !routine(secret.kind, secret.issuer));
        shown.try_for_each(|(secret, _)| write!(f, " {secret}"))
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        self.issued.iter().try_for_each(|secret| write!(f, " {secret}"))?;
        if let Some(error) = self.json.get("error").and_then(|error| error.as_str()) {
            write!(f, " {error:.60}")?;
        }
        if self.revoked_grant {
            f.write_str(", grant revoked")?;
        }
        Ok(())
    }
}
