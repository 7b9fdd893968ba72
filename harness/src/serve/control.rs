//! What can be done to a running server, from Rust or through the control API.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use grantlab_reports::{Finding, Report};
use serde_json::{Value, json};

use super::journal::Journal;
use super::{Behaviour, Line, Urls};
use crate::document::DocumentError;
use crate::history::{Expiry, Happening, History};
use crate::net::{Handle, Point, Spoil, Subject};
use crate::world::{Change, Migration, Revocation, TokenFlaw, TokenFormat};

/// Changes a running server, and tells what it has seen.
#[derive(Clone)]
pub struct Control(Arc<Shared>);

/// Locks are taken in this order: `behaviour`, `journal`, the stage.
struct Shared {
    urls: Urls,
    initial: Behaviour,
    behaviour: Mutex<Behaviour>,
    journal: Mutex<Journal>,
    handle: Handle,
}

impl Control {
    pub(super) fn new(handle: Handle, initial: Behaviour, urls: Urls) -> Self {
        Self(Arc::new(Shared {
            urls,
            behaviour: Mutex::new(initial.clone()),
            initial,
            journal: Mutex::new(Journal::new()),
            handle,
        }))
    }

    /// Where the server was when it started.
    pub fn urls(&self) -> &Urls {
        &self.0.urls
    }

    /// Ends every access token issued so far, for this world's MCP server and for introspection.
    pub fn expire(&self) {
        let wording =
            self.jwt_caveat().map(|caveat| format!("introspection calls every access token inactive. {caveat}"));
        self.apply(Change::ExpireAccessTokens, Happening::Expired(Expiry::AtServer), wording);
    }

    /// Withdraws every grant, session or registration.
    pub fn revoke(&self, what: Revocation) {
        self.apply(Change::Revoke(what), Happening::Revoked(what), None);
    }

    /// Changes which issuers the MCP server names.
    pub fn migrate(&self, to: Migration) {
        self.apply(Change::Migrate(to), Happening::Migrated(to), None);
    }

    /// Holds such requests until they are released.
    pub fn hold(&self, what: Subject, at: Point) {
        self.0.handle.stage().hold(what, at);
        self.note(gate_in_words((what, at, None)));
    }

    /// How many requests are being held.
    pub fn held(&self) -> usize {
        self.0.handle.stage().held(Subject::Any).count()
    }

    /// Opens these gates, and lets their requests go on.
    pub fn release(&self, what: Subject) {
        self.0.handle.stage().release(what);
        self.note(format!("release {}", word(what)));
    }

    /// Spoils the earliest such request that is held, or else the next to reach `at`.
    pub fn spoil(&self, what: Subject, at: Point, how: Spoil) {
        self.0.handle.stage().spoil(what, at, how);
        self.note(gate_in_words((what, at, Some(how))));
    }

    /// Sets one key, as `--set` does. Clients and grants stay.
    pub fn set(&self, key: &str, value: &str) -> Result<(), DocumentError> {
        self.change(|behaviour| behaviour.set(key, value))
    }

    /// Edits the presets and keys. If the result is not valid, nothing changes.
    pub fn change(&self, edit: impl FnOnce(&mut Behaviour) -> Result<(), DocumentError>) -> Result<(), DocumentError> {
        let mut current = lock(&self.0.behaviour);
        let mut edited = current.clone();
        edit(&mut edited)?;
        let wording = format!("the behaviour is now {edited}");
        self.apply(Change::Configure(Box::new(edited.config()?)), Happening::Configured, Some(wording));
        *current = edited;
        Ok(())
    }

    /// A token response for a grant that needed no login, with the `client_id` to refresh it under.
    pub fn mint(&self, scope: Option<&str>) -> Result<Value, DocumentError> {
        self.0.handle.stage().world.mint(scope, None, SystemTime::now()).map_err(DocumentError)
    }

    /// A token response whose access token an MCP server must refuse.
    pub fn mint_flawed(&self, scope: Option<&str>, flaw: TokenFlaw) -> Result<Value, DocumentError> {
        self.0.handle.stage().world.mint(scope, Some(flaw), SystemTime::now()).map_err(DocumentError)
    }

    /// Forgets every client, grant, change and finding. Preset files are read again.
    pub fn reset(&self) -> Result<(), DocumentError> {
        let config = self.0.initial.config()?;
        *lock(&self.0.behaviour) = self.0.initial.clone();
        let mut journal = self.journal();
        let mut stage = self.0.handle.stage();
        stage.release(Subject::Any);
        stage.world.reset(config);
        journal.reset(&mut stage);
        Ok(())
    }

    /// The rules that clients have broken.
    pub fn findings(&self) -> Vec<Finding> {
        self.journal().findings()
    }

    /// The latest exchanges in full, with symbols for secrets.
    pub fn history(&self) -> History {
        self.0.handle.stage().history.clone()
    }

    /// The latest lines of the log whose numbers are above `number`.
    pub fn lines_after(&self, number: u64) -> Vec<Line> {
        self.journal().lines_after(number)
    }

    /// Gives each later batch of lines to `listener`, which must not block or call this server.
    pub fn on_lines(&self, listener: impl FnMut(&[Line]) + Send + 'static) {
        self.journal().listener = Some(Box::new(listener));
    }

    /// How many requests have been answered or lost.
    pub fn requests(&self) -> u64 {
        self.journal().requests
    }

    /// The findings as a report, with a case for each broken rule.
    pub fn report(&self) -> Report {
        self.journal().report(&self.0.handle.stage())
    }

    pub(super) fn state(&self) -> Value {
        let mut state = {
            let stage = self.0.handle.stage();
            let (mcp_url, issuer) = (stage.world.mcp_url(), stage.world.named_issuer().to_owned());
            let mut state =
                json!(Urls { mcp_url, issuer, client: stage.world.pre_registered(), ..self.0.urls.clone() });
            state["resources"] = json!(stage.world.config().token.resources);
            state["gates"] = stage.gates().map(gate_in_words).collect();
            state
        };
        state["log_id"] = self.journal().id.to_string().into();
        let behaviour = lock(&self.0.behaviour).clone();
        (state["presets"], state["settings"]) = (json!(behaviour.presets), json!(behaviour.settings()));
        (state["requests"], state["held"]) = (self.requests().into(), self.held().into());
        state["violations"] = self.findings().len().into();
        state
    }

    /// What ending tokens here does not do, where they are JWTs for a server of the user's own.
    pub(super) fn jwt_caveat(&self) -> Option<&'static str> {
        let stage = self.0.handle.stage();
        let config = &stage.world.config().token;
        (!config.resources.is_empty() && config.format != TokenFormat::Opaque).then_some(
            "A server that checks only a JWT's signature accepts it until its `exp`; mint one with flaw=expired, or set \
             token.lifetime.",
        )
    }

    /// Adds a line to the log.
    pub(super) fn note(&self, text: String) {
        let mut journal = self.journal();
        journal.note(&mut self.0.handle.stage(), text);
    }

    /// Keeps the journal up to date. Each batch is judged along with the exchanges before it, so while requests keep
    /// coming it waits for a large one.
    pub(super) async fn watch(self) {
        const PAUSE: Duration = Duration::from_millis(20);
        const MOST_PAUSES: usize = 10;
        const LARGE: usize = 1024;

        let recorded = || self.0.handle.stage().history.exchanges.len();
        loop {
            self.0.handle.stirred().await;
            for _ in 0..MOST_PAUSES {
                let before = recorded();
                tokio::time::sleep(PAUSE).await;
                if recorded() == before || recorded() >= LARGE {
                    break;
                }
            }
            drop(self.journal());
        }
    }

    /// `wording` is for the log, in place of the history's own.
    fn apply(&self, change: Change, what: Happening, wording: Option<String>) {
        let mut journal = self.journal();
        let mut stage = self.0.handle.stage();
        stage.change(change, what);
        journal.catch_up(&mut stage, wording);
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        let mut journal = lock(&self.0.journal);
        journal.catch_up(&mut self.0.handle.stage(), None);
        journal
    }
}

fn gate_in_words((what, at, spoil): (Subject, Point, Option<Spoil>)) -> String {
    let verb = match spoil {
        None => "hold each",
        Some(Spoil::Drop) => "drop one",
        Some(Spoil::Fail(_)) => "fail one",
    };
    let when = if at == Point::BeforeCommit { "before" } else { "after" };
    format!("{verb} {} request {when} the server acts", word(what))
}

/// The word that the control API has for a value.
pub(super) fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic while the server's state is locked")
}
