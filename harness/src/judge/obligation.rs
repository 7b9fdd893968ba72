//! What a client owes: after a login, calls work with no new login, unless a fault has made that impossible.
//!
//! Without this, a client that never refreshes would break no rule. An excuse covers only what its fault can explain,
//! and ends at the next refresh that works.

use std::collections::HashMap;

use crate::history::{
    Endpoint, Exchange, Happening, History, Issuer, Moment, Operation, Outcome, Refusal, SecretKind, Tamper, Task,
};
use crate::rules::ledger::{presented_by, rotated_by};
use crate::rules::{Run, situations};
use crate::world::{Migration, Revocation, Rotation};

/// Why a call did not have to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// No login had worked yet, or the latest was under way or had failed.
    NotLoggedIn,
    /// The user had logged out.
    LoggedOut,
    /// The plan revoked the grant.
    Revoked,
    /// The MCP server stopped naming the grant's issuer.
    IssuerMoved,
    /// The client met a refusal, or other metadata, that the case had arranged.
    ServerChanged,
    /// The plan damaged the store, or changed the configured URL.
    StoreDamaged,
    /// The plan made one of its store calls fail.
    StoreError,
    /// The server rotated the refresh token, and the plan kept its successor from the client.
    RotationLost,
    /// The login gave no refresh token.
    NoRefreshToken,
    /// A token expired as soon as it was refreshed, which looks like a session that only a login can mend.
    ExpiredAtOnce,
}

impl Excuse {
    /// What a report calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::NotLoggedIn => "not logged in",
            Self::LoggedOut => "logged out",
            Self::Revoked => "grant revoked",
            Self::IssuerMoved => "issuer moved",
            Self::ServerChanged => "server changed",
            Self::StoreDamaged => "store damaged",
            Self::StoreError => "store call failed",
            Self::RotationLost => "rotated token lost",
            Self::NoRefreshToken => "no refresh token",
            Self::ExpiredAtOnce => "new token expired at once",
        }
    }
}

/// Whether one call had to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obligation {
    /// It did, with the grant of the login that began then.
    Owed {
        since: Moment,
    },
    Excused {
        reason: Excuse,
        until: Moment,
    },
}

/// Each call of a history, with its obligation.
pub(super) struct Obligations<'a>(Vec<(&'a Operation, Obligation)>);

impl<'a> Obligations<'a> {
    pub fn of(run: &Run<'a>) -> Self {
        let (logins, recoveries) = (logins(run.history), Recoveries::of(run));
        let faults = faults(run, &logins, &recoveries);
        let obligation = |call: &Operation| {
            let Some(login) = logins.iter().rfind(|login| login.operation.started < call.end()) else {
                return Obligation::Excused { reason: Excuse::NotLoggedIn, until: Moment::NEVER };
            };
            // The call whose own refresh ends an excuse is the first to show that the grant has survived.
            let from = if call.worked() { call.end() } else { call.started };
            let excuses = |it: &&Fault| it.concerns > login.since && it.from < call.end() && from < it.until;
            match faults.iter().find(excuses) {
                Some(fault) => Obligation::Excused { reason: fault.reason, until: fault.until },
                None if met_second_expiry(run.history, call) => {
                    Obligation::Excused { reason: Excuse::ExpiredAtOnce, until: call.end() }
                }
                None => Obligation::Owed { since: login.since },
            }
        };
        Self(run.tasks(Task::Call).map(|call| (call, obligation(call))).collect())
    }

    /// The calls that were owed, each with the start of its login.
    pub fn owed(&self) -> impl Iterator<Item = (&'a Operation, Moment)> {
        self.0.iter().filter_map(|(call, obligation)| match obligation {
            Obligation::Owed { since } => Some((*call, *since)),
            Obligation::Excused { .. } => None,
        })
    }

    pub fn owed_since(&self, call: &Operation) -> Option<Moment> {
        self.owed().find(|(owed, _)| owed.started == call.started).map(|(_, since)| since)
    }

    /// Whether a call that was owed worked under a token from a refresh.
    pub fn was_met_after_refresh(&self, run: &Run) -> bool {
        let refreshed = |call| run.history.during(call).any(|exchange| refresh_behind(run, exchange).is_some());
        self.owed().any(|(call, _)| call.worked() && refreshed(call))
    }

    /// The reason for each excused call that failed.
    pub fn excuses(&self) -> Vec<Excuse> {
        let failed = |call: &Operation| !matches!(call.outcome(), Some(Outcome::Worked | Outcome::Interrupted));
        let reasons = self.0.iter().filter_map(|(call, obligation)| match obligation {
            Obligation::Excused { reason, .. } if failed(call) => Some(*reason),
            _ => None,
        });
        reasons.collect()
    }
}

/// A login that worked. A client that is already logged in may take one as done; that is none.
struct Login<'a> {
    operation: &'a Operation,
    /// The reply that gave it its tokens.
    tokens: &'a Exchange,
    /// Its start, or that of an earlier one that it overlapped. Either's grant may be the one in the store.
    since: Moment,
}

/// Something that excuses the calls from one moment to another.
struct Fault {
    reason: Excuse,
    /// A login that begins after this moment is not affected.
    concerns: Moment,
    from: Moment,
    until: Moment,
}

fn logins(history: &History) -> Vec<Login<'_>> {
    let mut logins = Vec::<Login>::new();
    for operation in history.operations.iter().filter(|it| it.task.is_login() && it.worked()) {
        let is_grant =
            |it: &&Exchange| it.request.endpoint == Endpoint::Token && it.issued(SecretKind::Access).is_some();
        let Some(tokens) = history.during(operation).rfind(is_grant) else { continue };
        let rival = logins.iter().find(|earlier| earlier.operation.end() > operation.started);
        logins.push(Login { operation, tokens, since: rival.map_or(operation.started, |rival| rival.since) });
    }
    logins
}

fn faults(run: &Run, logins: &[Login], recoveries: &Recoveries) -> Vec<Fault> {
    let history = run.history;
    let passing = |reason, at| Fault { reason, concerns: at, from: at, until: recoveries.after(at) };
    let lasting = |reason, concerns, from| Fault { reason, concerns, from, until: Moment::NEVER };
    let mut faults = Vec::new();

    for operation in &history.operations {
        let (from, end) = (operation.started, operation.end());
        match operation.task {
            Task::Logout => faults.push(lasting(Excuse::LoggedOut, end, from)),
            Task::Call if super::store::was_struck(history, operation) => {
                faults.push(Fault { reason: Excuse::StoreError, concerns: end, from, until: end });
            }
            // It may leave the old grant or the new one, but not neither.
            task if task.is_login() && super::store::was_struck(history, operation) => {
                faults.push(Fault { reason: Excuse::NotLoggedIn, concerns: end, from, until: end });
            }
            task if task.is_login() && !operation.worked() => {
                faults.push(Fault { from, ..passing(Excuse::NotLoggedIn, end) });
            }
            _ => {}
        }
    }
    for login in logins {
        let (from, end) = (login.operation.started, login.operation.end());
        faults.push(Fault { reason: Excuse::NotLoggedIn, concerns: end, from, until: end });
        if login.tokens.issued(SecretKind::Refresh).is_none() {
            let mut refusals = history.between(end, Moment::NEVER).iter().filter(|it| situations::is_token_refusal(it));
            let expiry =
                history.events_between(from, Moment::NEVER).iter().find(|it| matches!(it.what, Happening::Expired(_)));
            let over = expiry.map(|event| event.at).or(refusals.next().map(|refusal| refusal.arrived));
            faults.extend(over.map(|over| lasting(Excuse::NoRefreshToken, end, over)));
        }
        let departures = departures(run, login).into_iter();
        faults.extend(departures.map(|at| Fault { concerns: end, ..passing(Excuse::IssuerMoved, at) }));
    }
    for event in &history.events {
        match event.what {
            Happening::Revoked(Revocation::Grant | Revocation::Client) => {
                faults.push(passing(Excuse::Revoked, event.at))
            }
            Happening::Tampered(
                Tamper::Corrupt | Tamper::Delete | Tamper::StripIssuer | Tamper::FillDisk | Tamper::Repoint,
            ) => faults.push(passing(Excuse::StoreDamaged, event.at)),
            _ => {}
        }
    }
    faults.extend(changes_met(run).into_iter().map(|at| passing(Excuse::ServerChanged, at)));
    for exchange in &history.exchanges {
        faults.extend(loss_of_rotation(run, exchange).map(|at| lasting(Excuse::RotationLost, exchange.arrived, at)));
        if exchange.refusal() == Some(Refusal::Expired) && run.ledger.is_first_use(exchange) {
            faults.push(passing(Excuse::ExpiredAtOnce, exchange.arrived));
        }
    }
    faults
}

/// The moments from this login on at which the MCP server did not name its issuer, or named it at another address.
fn departures(run: &Run, login: &Login) -> Vec<Moment> {
    use Migration::*;
    let recorded = run.history.events.iter().filter_map(|event| match event.what {
        Happening::Migrated(migration) => Some((event.at, migration)),
        _ => None,
    });
    let first_tool = run.history.exchanges.iter().find(|it| it.reply().is_some_and(|reply| reply.ran_tool));
    let mut moves: Vec<_> = recorded.chain(first_tool.map(|it| it.arrived).zip(run.config.issuer.migrates)).collect();
    moves.retain(|(_, migration)| *migration != TokenEndpoint);
    moves.sort_by_key(|(at, _)| *at);

    let (earlier, later) = moves.split_at(moves.partition_point(|(at, _)| *at < login.operation.started));
    let start = earlier.last().map(|(_, migration)| *migration).or(run.config.issuer.starts_as).unwrap_or(Back);
    let is_named = |migration| match login.tokens.issued(SecretKind::Access).map(|token| token.issuer) {
        Some(Issuer::B) if start == OtherTenant => migration == OtherTenant,
        Some(Issuer::B) => matches!(migration, OtherOrigin | Reorder | Grow),
        _ => !matches!(migration, OtherOrigin | OtherTenant | Impostor),
    };
    let states = [(login.operation.end(), start)].into_iter().chain(later.iter().copied());
    states.filter(|(_, migration)| !is_named(*migration)).map(|(at, _)| at).collect()
}

/// When the client met something that a `set` step had changed, or was told by a patch that its grant is dead. A change
/// that it never met explains nothing.
fn changes_met(run: &Run) -> Vec<Moment> {
    const IDENTITY: [&str; 4] = ["issuer", "authorization_servers", "resource", "token_endpoint"];

    let history = run.history;
    let changed = history.when(&Happening::Configured).unwrap_or(Moment::NEVER);
    let is_unforced = |it: &Exchange| {
        !matches!(it.refusal(), None | Some(Refusal::NoToken | Refusal::Expired | Refusal::Spent | Refusal::Revoked))
    };
    let failed = history.operations.iter().filter(|operation| !operation.worked());
    let last_words = failed.filter_map(|operation| history.during(operation).next_back()).filter(|it| is_unforced(it));
    let mut met: Vec<_> = last_words.map(|exchange| exchange.arrived).filter(|at| *at > changed).collect();

    let mut documents = HashMap::new();
    for exchange in &history.exchanges {
        let Some(reply) = exchange.reply() else { continue };
        let is_new = match exchange.request.endpoint {
            Endpoint::ResourceMetadata | Endpoint::ServerMetadata => {
                let identity = (reply.status, IDENTITY.map(|member| &reply.json[member]));
                *documents.entry(exchange.request.address()).or_insert(identity) != identity
            }
            Endpoint::Refresh => reply.patched || is_unforced(exchange),
            Endpoint::Mcp => reply.patched || reply.refusal == Some(Refusal::WrongAudience),
            _ => false,
        };
        let declared_dead = presented_by(exchange).is_some()
            && reply.patched
            && reply.refusal.is_none()
            && matches!(reply.json["error"].as_str(), Some("invalid_grant" | "invalid_client" | "unauthorized_client"));
        met.extend((is_new && exchange.arrived > changed || declared_dead).then_some(exchange.arrived));
    }
    met
}

/// When the plan took away the reply that held a token's only successor. A hold does not: a client that hangs up on a
/// slow server has lost the token by itself. Nor is anything lost where the old token works until the new one is used.
fn loss_of_rotation(run: &Run, refresh: &Exchange) -> Option<Moment> {
    let keeps_old =
        run.config.token.rotation == Rotation::GraceOneGeneration && run.history.when(&Happening::Configured).is_none();
    let token = rotated_by(refresh).or(refresh.reply()?.rotated);
    let unsaved = run.history.store_error_after(refresh);
    token.filter(|token| unsaved.is_some() || !keeps_old && !run.ledger.is_spent(*token))?;
    let withheld = situations::is_spoilt(refresh) || refresh.issued(SecretKind::Refresh).is_none();
    if withheld { Some(refresh.arrived) } else { unsaved.or(run.ledger.sender_ended(refresh)) }
}

/// Whether tokens expired during a failed call whose process had refreshed. It is right to stop there.
fn met_second_expiry(history: &History, call: &Operation) -> bool {
    let mut meanwhile = history.events_between(call.started, call.end()).iter();
    !call.worked() && meanwhile.any(|it| matches!(it.what, Happening::Expired(_))) && has_refreshed(history, call)
}

/// Whether its process had a refresh in flight at any time during the call, which may have been another call's.
pub(super) fn has_refreshed(history: &History, call: &Operation) -> bool {
    let mut refreshes = history.requests_to(Endpoint::Refresh);
    refreshes.any(|it| it.by.may_serve(call.process) && it.arrived < call.end() && call.started < it.end())
}

/// The refresh that issued the token under which the MCP server served this request.
fn refresh_behind<'a>(run: &Run<'a>, exchange: &Exchange) -> Option<&'a Exchange> {
    exchange.delivered().filter(|(_, reply)| reply.served)?;
    let origin = run.ledger.origin(exchange.request.secret(SecretKind::Access)?);
    origin.filter(|origin| origin.request.endpoint == Endpoint::Refresh)
}

/// The refreshes that worked, each with a request that was then served under its token.
struct Recoveries<'a> {
    history: &'a History,
    all: Vec<(&'a Exchange, &'a Exchange)>,
}

impl<'a> Recoveries<'a> {
    fn of(run: &Run<'a>) -> Self {
        let all = run.history.exchanges.iter().filter_map(|served| Some((refresh_behind(run, served)?, served)));
        Self { history: run.history, all: all.collect() }
    }

    /// When a refresh first worked after a fault. Another process that was at work during the fault may yet act on it.
    fn after(&self, fault: Moment) -> Moment {
        let is_settled = |served: &Exchange| {
            let mut others = self.history.operations.iter().filter(|it| !served.by.may_serve(it.process));
            !others.any(|operation| operation.spans(fault) && operation.spans(served.arrived))
        };
        let first = self.all.iter().find(|(refresh, served)| refresh.arrived > fault && is_settled(served));
        first.map_or(Moment::NEVER, |(_, served)| served.arrived)
    }
}
