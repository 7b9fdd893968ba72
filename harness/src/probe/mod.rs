//! Provokes the traffic that a [`Measurement`] is drawn from, as a guest at somebody's real server.
//!
//! It sends its requests in turn, but for one pair. It touches only its own client and grants, and withdraws them at the
//! end. It decides only what to send next: what the replies mean is for [`measure`](crate::measure) to say.

mod browser;
mod discovery;
mod grants;
mod login;
mod wire;

use std::time::Duration;

use url::Url;

use crate::measure::{Exchange, Measurement};
use crate::world::is_loopback;
use browser::Browser;
use discovery::Server;
use grants::Grant;
use login::{Client, Terms};
use wire::Wire;

/// The most logins that a probe makes.
pub const MOST_LOGINS: usize = 4;

/// What to probe, and how.
pub struct Setup {
    /// The MCP server's URL.
    pub url: Url,
    /// A pre-registered client's id.
    pub client_id: Option<String>,
    /// Its secret.
    pub client_secret: Option<String>,
    /// The loopback URI to come back to, if not one on a free port.
    pub redirect_uri: Option<Url>,
    /// The scopes to ask for, if not those that the MCP server names.
    pub scope: Option<String>,
    /// Whether to follow the login's redirects in place of a browser.
    pub follow: bool,
    /// For how long to look for the end of a grace window.
    pub wait: Duration,
}

/// Whoever runs the probe.
pub trait User {
    /// Tells what is happening. The text may quote the server.
    fn tell(&self, text: &str);
    /// Has them log in at this URL.
    fn open(&self, url: &Url);
    /// Asks whether the probe may replay its own refresh token at this endpoint, which is not on loopback.
    fn allows_replay(&self, token_endpoint: &Url) -> impl Future<Output = bool>;
}

/// Why a probe ended early. No variant holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// A request got no whole reply.
    #[error("no answer from {0}: {1}")]
    Unreachable(String, String),
    /// The server named an address that no token may go to.
    #[error("refusing to send a request to {0}: {1}")]
    Unsafe(String, &'static str),
    /// It has neither a challenge nor metadata.
    #[error("{0} asks for no token and publishes no OAuth metadata (it answered {1}); is it the MCP endpoint?")]
    NoOauth(String, u16),
    /// A token for that resource would go to a server that it is not meant for (RFC 9728 §3.3).
    #[error("the metadata of {0} asks for a token for {1}, which must not go to another server; probe that one")]
    ForeignResource(String, String),
    /// It gave the probe no client id.
    #[error("{0}; register a client there, and give --client-id")]
    NoClient(String),
    /// The callback's port cannot be had.
    #[error("cannot listen for the callback: {0}")]
    Listen(std::io::Error),
    /// It is failing, or limits the rate, so a guest stops.
    #[error("the server answered a good refresh with {0}")]
    Overloaded(String),
    /// A login gave no token.
    #[error("the login failed: {0}")]
    Login(String),
}

/// One visit to a server. Call [`Probe::leave`] afterwards, however [`Probe::run`] ended.
pub struct Probe<U> {
    setup: Setup,
    user: U,
    wire: Wire,
    server: Server,
    /// Those that it has registered or was given. The last is in use.
    clients: Vec<Client>,
    terms: Terms,
    grants: Vec<Grant>,
    logins: usize,
}

impl<U: User> Probe<U> {
    /// Asks the MCP server for its challenge, and reads the metadata.
    pub async fn discover(setup: Setup, user: U) -> Result<Self, ProbeError> {
        let wire = Wire::new(&setup.url);
        let server = Server::discover(&wire, &setup.url).await?;
        let terms = Terms::at(&server, setup.scope.clone());
        Ok(Self { setup, user, wire, server, clients: Vec::new(), terms, grants: Vec::new(), logins: 0 })
    }

    /// Logs in, and tries out its grants.
    pub async fn run(&mut self) -> Result<(), ProbeError> {
        self.server.check_resource()?;
        let end = match self.server.revoke {
            Some(_) => "It will revoke its grants at the end",
            None => "The server names no revocation endpoint, so its grants will be left",
        };
        self.user.tell(&format!(
            "The probe will log in up to {MOST_LOGINS} times, and present its own spent refresh token again, which a \
             server may take for theft. {end}."
        ));
        let may_replay = is_loopback(&self.server.token) || self.user.allows_replay(&self.server.token).await;
        let browser = Browser::start(self.setup.redirect_uri.as_ref(), self.setup.follow).await?;
        self.log_in_first(&browser).await?;
        self.try_grants(&browser, may_replay).await
    }

    /// What the traffic so far shows.
    pub fn measurement(&self) -> Measurement {
        Measurement::of(&self.wire.traffic()).unwrap_or_default()
    }

    /// Revokes its grants and deletes its registrations, where the server has a way to. Says what is left.
    pub async fn leave(self) {
        let (mut grants, is_ignored) = (0, self.measurement().ignores_revocation());
        for grant in &self.grants {
            grants += usize::from(!self.revoke_all_of(grant).await || (is_ignored && grant.is_alive()));
        }
        let mut clients = 0;
        for client in &self.clients {
            clients += usize::from(!self.deregister(client).await);
        }
        let (requests, logins) = (self.wire.requests(), self.logins);
        self.user.tell(&format!(
            "Requests: {requests}. Logins: {logins}. Left at the server: grants {grants}, registrations {clients}."
        ));
    }
}

fn text(reply: &Exchange, name: &str) -> Option<String> {
    reply.member(name).map(str::to_owned)
}
