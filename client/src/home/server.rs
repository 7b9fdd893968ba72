//! The public face of one configured server.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method};
use reqwest::Response;

use super::{Home, helper};
use crate::clock;
use crate::config::Settings;
use crate::doctor::{self, Diagnosis};
use crate::error::Result;
use crate::grant::{
    self, Account, Attempt, Authorizer, Credential, DeviceLogin, Listener, Logout, PendingLogin, Status, login,
};
use crate::mcp::{self, Connection, Endpoint, Health, Request};
use crate::net::Http;
use crate::secret::Secret;

/// A remote MCP server with its stored login. Clones share their connections.
#[derive(Clone)]
pub struct Server {
    home: Home,
    endpoint: Endpoint,
}

impl Server {
    pub(super) fn new(home: Home, name: &str, settings: Settings) -> Self {
        let (its_home, its_name) = (home.clone(), name.to_owned());
        let settings = Arc::new(settings);
        let account = Account {
            name: name.into(),
            store: Arc::new(home.store(name)),
            http: Arc::new(Http::new(settings.clone())),
            settings,
            clock: clock::now,
            command: Arc::new(move |verb| its_home.command(verb, &its_name)),
            probe: mcp::probe,
            delegate: helper::delegate(&home),
            latest: Arc::default(),
        };
        Self { home, endpoint: Endpoint::new(Authorizer::new(account)) }
    }

    /// Its key in `mcp_servers`.
    pub fn name(&self) -> &str {
        self.endpoint.name()
    }

    /// Its settings, as they were when it was loaded.
    pub fn settings(&self) -> &Settings {
        self.endpoint.settings()
    }

    /// The home that it belongs to.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// The command line `mcp-grant VERB NAME`, with the flags that select this home and profile.
    pub fn command(&self, verb: &str) -> String {
        self.home.command(verb, self.name())
    }

    /// The text without this server's secrets: those in its settings, and the tokens that were lately sent.
    pub fn redact(&self, text: &str) -> String {
        self.endpoint.redactor().redact(text)
    }

    /// Its state as the files show it. To ask the server itself, use [`Server::check`].
    pub fn status(&self) -> Status {
        pollster::block_on(grant::status(self.account()))
    }

    /// Whether the stored token will expire with nothing to renew it.
    pub fn lacks_refresh_token(&self) -> bool {
        pollster::block_on(grant::lacks_refresh_token(self.account()))
    }

    /// Makes a real call, refreshing if need be: the handshake, and then `tools/list`.
    pub async fn check(&self) -> Result<Health> {
        mcp::check(&self.endpoint, Credential::Stored).await
    }

    /// Checks discovery, the issuer, the stored token, a refresh and the new token, as far as it has to.
    ///
    /// It refreshes only if the stored token has failed, and under the lock, so the result is always saved.
    /// Unlike a call, it gives a refresh token that is marked dead one more try.
    pub async fn diagnose(&self) -> Diagnosis {
        doctor::diagnose(&self.endpoint).await
    }

    /// Sends one request to the MCP endpoint with the configured headers and a live token.
    ///
    /// On a 401 it refreshes under the lock and repeats the request, unless the 401 answers the id of a JSON-RPC
    /// request that may so have been carried out. A 401 that no refresh cures, and a 403 for
    /// lack of scope, become [`LoginNeeded`](crate::ErrorKind::LoginNeeded); every other status is returned as it
    /// is. Redirects are followed within the server's origin only. There is no timeout, and it is safe to drop the
    /// future at any point: a refresh that has begun still finishes and is saved.
    pub async fn send(&self, method: Method, headers: HeaderMap, body: Bytes) -> Result<Response> {
        let request = Request::new(method, headers, body);
        self.redacted(self.endpoint.send(&Credential::Stored, &mut Attempt::default(), &request).await)
    }

    /// A live access token, refreshed under the lock if it is due.
    pub async fn access_token(&self) -> Result<Secret> {
        self.redacted(self.authorizer().access_token().await)
    }

    /// Listens where the settings say, or else on the port of the stored registration, or else on any.
    ///
    /// If `oauth.redirect_uri` is not on loopback, it listens only if `oauth.redirect_port` is set too.
    pub async fn listen(&self) -> Result<Listener> {
        self.redacted(login::listen(self.account()).await)
    }

    /// The redirect URI that [`Server::listen`] would choose, for a login whose callback will be pasted.
    pub async fn redirect_uri(&self) -> Result<String> {
        self.redacted(login::redirect_uri(self.account()).await)
    }

    /// Discovers the issuer, registers if need be, and prepares the authorization request.
    ///
    /// The redirect URI must be https or on loopback. Stored credentials are left as they are.
    pub async fn begin_login(&self, redirect_uri: &str) -> Result<PendingLogin> {
        self.redacted(login::begin(self.account(), redirect_uri).await)
    }

    /// Checks the callback's `state` and `iss`, exchanges its code, and saves the grant.
    ///
    /// The callback is the URL that the browser was sent to, or only its path and query, or only its query. It may
    /// be wrapped or escaped as pastes are. Follow with [`Server::check`] to see the token work.
    pub async fn finish_login(&self, pending: PendingLogin, callback: &str) -> Result<()> {
        self.redacted(login::finish(self.account(), pending, callback).await)
    }

    /// Keeps a pending login in a private file, for [`Server::finish_detached_login`] in a later process. It takes
    /// the place of any earlier one.
    pub fn detach_login(&self, pending: PendingLogin) -> Result<()> {
        pollster::block_on(login::detach(self.account(), pending))
    }

    /// Finishes the login that was detached, and deletes its file. A stray callback leaves it pending.
    pub async fn finish_detached_login(&self, callback: &str) -> Result<()> {
        self.redacted(login::finish_detached(self.account(), callback).await)
    }

    /// Asks the issuer for a code to show to the user.
    pub async fn begin_device_login(&self) -> Result<DeviceLogin> {
        self.redacted(login::begin_on_device(self.account()).await)
    }

    /// Polls until the user has answered or the code has expired, and saves the grant.
    pub async fn finish_device_login(&self, device: DeviceLogin) -> Result<()> {
        self.redacted(login::finish_on_device(self.account(), device).await)
    }

    /// Gets and saves a token with the configured client's own credentials.
    ///
    /// With `oauth.flow: client_credentials`, every call does this by itself when it needs a token.
    pub async fn login_as_client(&self) -> Result<()> {
        self.redacted(login::as_client(self.account()).await)
    }

    /// Deletes the tokens under the lock, so that no refresh can bring them back, and then revokes them.
    pub async fn logout(&self) -> Result<Logout> {
        self.redacted(login::logout(self.account()).await)
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub(crate) fn authorizer(&self) -> &Authorizer {
        self.endpoint.authorizer()
    }

    pub(super) fn account(&self) -> &Account {
        self.authorizer().account()
    }

    fn redacted<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.endpoint.redactor().error(error))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("name", &self.name()).finish_non_exhaustive()
    }
}

impl Connection {
    /// Sends nothing yet.
    pub fn new(server: Server) -> Self {
        Self::with(server.endpoint, Credential::Stored)
    }
}
