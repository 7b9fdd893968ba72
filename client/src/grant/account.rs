//! One user's standing with one server: all that a login or a refresh is given to work with.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;

use super::{Authorizer, Delegate};
use crate::error::{Error, LoginReason, Result, error};
use crate::net::Http;
use crate::oauth::{Authority, Caller, Challenge, Client, Discovery, Metadata, Resource, canonical};
use crate::store::{Access, Binding, LoginNotes, Record, Store};
use crate::{SendResource, Settings};

/// Clones share their state.
#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) name: Arc<str>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) http: Arc<Http>,
    /// Unix time.
    pub(crate) clock: fn() -> f64,
    /// From a verb to the command line that applies it to this server.
    pub(crate) command: Arc<dyn Fn(&str) -> String + Send + Sync>,
    /// Gets the server's challenge to a stranger, unless it lets strangers in. That takes MCP, which is not spoken here.
    pub(crate) probe: fn(Authorizer) -> BoxFuture<'static, Result<Option<Challenge>>>,
    pub(crate) delegate: Option<Delegate>,
    /// The token that this process obtained last, and when.
    pub(crate) latest: Arc<Mutex<Option<(Access, f64)>>>,
}

impl Account {
    pub(crate) fn now(&self) -> f64 {
        (self.clock)()
    }

    pub(super) async fn challenge(&self) -> Result<Option<Challenge>> {
        (self.probe)(Authorizer::new(self.clone())).await
    }

    pub(crate) fn discovery(&self) -> Discovery<'_> {
        Discovery { http: &self.http, settings: &self.settings }
    }

    pub(super) fn caller<'a>(&'a self, client: &'a Client) -> Caller<'a> {
        Caller { http: &self.http, settings: &self.settings.oauth, client, now: self.now() }
    }

    /// A binding to this server's URL, with no scope requested.
    pub(super) fn binding(&self, authority: Authority, resource: Option<Resource>) -> Binding {
        let url = &self.settings.url;
        let (id, found_at) = resource.map(|resource| (resource.id, resource.found_at)).unzip();
        Binding {
            url: url.to_string(),
            authority,
            resource: id.unwrap_or_else(|| canonical(url)),
            resource_metadata: found_at,
            requested_scope: Default::default(),
            keeps_endpoints: false,
        }
    }

    /// The `resource` parameter of a grant's requests.
    pub(super) fn resource(&self, binding: Option<&Binding>) -> Option<String> {
        let oauth = &self.settings.oauth;
        let resource = oauth.resource.clone().or(binding.map(|binding| binding.resource.clone()));
        (oauth.send_resource != SendResource::Never).then(|| resource.unwrap_or_else(|| canonical(&self.settings.url)))
    }

    /// The grant's own client. The configuration has the last word on a pre-registered one's secret.
    pub(super) fn client_of(&self, record: &Record, alias: Option<&str>, metadata: &Metadata) -> Option<Client> {
        let stored = record.pinned_client(alias);
        let id = stored.map(|client| &client.client_id).or(record.owner.as_ref().map(|owner| &owner.client_id));
        let configured = Client::configured(&self.settings.oauth, metadata, stored);
        configured.filter(|client| id.is_none_or(|id| *id == client.client_id)).or_else(|| stored.cloned())
    }

    pub(super) fn remember(&self, access: &Access) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some((access.clone(), self.now()));
    }

    /// A token issued with no lifetime at all serves its process briefly, or each request would begin with a refresh.
    pub(super) fn is_brand_new(&self, access: &Access) -> bool {
        let is_recent = |since: f64| (0.0..BRAND_NEW_SECONDS).contains(&(self.now() - since));
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        access.has_no_lifetime() && latest.as_ref().is_some_and(|(own, since)| own == access && is_recent(*since))
    }

    pub(super) async fn notes(&self) -> LoginNotes {
        self.store.notes().await.unwrap_or_default()
    }

    /// Losing a note costs one more login at worst, so this takes no lock and cannot fail.
    pub(super) async fn note(&self, change: impl FnOnce(&mut LoginNotes)) {
        let before = self.notes().await;
        let mut notes = before.clone();
        change(&mut notes);
        if notes != before
            && let Err(error) = self.store.save_notes(&notes).await
        {
            tracing::warn!("{error}");
        }
    }

    pub(super) fn require_enabled(&self) -> Result<()> {
        match self.settings.enabled {
            true => Ok(()),
            false => Err(error!(Disabled, "{} is disabled. To use it, run: {}", self.name, (self.command)("enable"))),
        }
    }

    pub(crate) fn require_url(&self, granted_for: Option<&str>) -> Result<()> {
        match granted_for.is_none_or(|url| url == self.settings.url.as_str()) {
            true => Ok(()),
            false => {
                Err(self
                    .login_needed(LoginReason::UrlChanged, "its URL has changed, and its tokens are for the old one"))
            }
        }
    }

    pub(crate) fn logged_out(&self) -> Error {
        self.login_needed(LoginReason::LoggedOut, "no token is stored")
    }

    pub(crate) fn login_needed(&self, reason: LoginReason, why: impl fmt::Display) -> Error {
        Error::login_needed(reason, &self.name, &why.to_string(), &(self.command)("login"))
    }
}

const BRAND_NEW_SECONDS: f64 = 1.0;
