//! Ways to get a grant, and to give it up. Each login saves only once it has succeeded, and under the fence.

mod browser;
mod device;
mod listener;
mod logout;
mod machine;

pub use browser::PendingLogin;
pub use device::DeviceLogin;
pub use listener::Listener;
pub use logout::Logout;

use crate::error::{Result, error};
use crate::file;
use crate::grant::Authorizer;
use crate::oauth::{self, Challenge, Client, Discovered, Issued, Scopes, Wish, same_but_for_slashes};
use crate::store::{self, Access, Binding, Fence, Login};
use crate::{ErrorKind, SendResource};

impl Authorizer {
    /// The `resource` parameter of a login's requests.
    pub(crate) fn resource_of<'a>(&'a self, binding: &'a Binding) -> Option<&'a str> {
        let oauth = &self.settings().oauth;
        (oauth.send_resource != SendResource::Never).then(|| oauth.resource.as_deref().unwrap_or(&binding.resource))
    }

    /// Asks the server what it wants, and finds its issuer.
    pub(crate) async fn discover(&self) -> Result<(Discovered, Option<Challenge>)> {
        self.require_enabled()?;
        self.settings().allow_login()?;
        if !self.settings().uses_oauth() {
            return Err(error!(Config, "{} is not set up for OAuth; set `auth: oauth`", self.name()));
        }
        let (challenge, trouble) = match self.probe().await {
            Ok(challenge) => (challenge, None),
            Err(error) if matches!(error.kind(), ErrorKind::Untrusted | ErrorKind::Config) => return Err(error),
            // A server may fail an anonymous request in any way, and still publish its metadata.
            Err(error) => (None, Some(error)),
        };
        let owner = self.store().sibling().ok().and_then(|sibling| sibling.owner);
        let familiar = owner.as_ref().map(|owner| owner.authority.listed_as.as_str());
        match (self.discovery().all(challenge.as_ref(), familiar).await, trouble) {
            (Ok(found), _) => Ok((found, challenge)),
            (Err(error), Some(trouble)) if error.kind() == ErrorKind::Protocol => Err(trouble),
            (Err(error), _) => Err(error),
        }
    }

    /// Settles the scope and the client for a login that a person takes part in.
    async fn prepare(
        &self,
        found: Discovered,
        challenge: Option<&Challenge>,
        redirect_uri: Option<&str>,
    ) -> Result<Login> {
        let mut scope = self.scope_for(&found, challenge);
        let oauth = &self.settings().oauth;
        let is_offered = found.metadata.scopes_supported.iter().any(|scope| scope == OFFLINE_ACCESS);
        // Asked for alone, it would take the place of the issuer's default scopes.
        if oauth.offline_access && is_offered && oauth.scope.is_none() && !scope.is_empty() {
            scope = scope.union(&Scopes::parse(OFFLINE_ACCESS));
        }
        let client = self.choose_client(&found, &Wish { redirect_uri, scope: &scope }).await?;
        Ok(self.login_at(found, scope, client))
    }

    fn login_at(&self, found: Discovered, requested_scope: Scopes, client: Client) -> Login {
        let binding = Binding { requested_scope, ..self.binding(found.authority, found.resource) };
        Login { binding, client, metadata: found.metadata }
    }

    /// The user's choice, else the challenge's, else all of the resource's. A step-up adds to what was asked before.
    fn scope_for(&self, found: &Discovered, challenge: Option<&Challenge>) -> Scopes {
        let configured = self.settings().oauth.scope.as_deref().map(Scopes::parse);
        let challenged = challenge.map(|challenge| challenge.scope.clone()).filter(|scope| !scope.is_empty());
        let listed = found.resource.as_ref().map(|resource| resource.scopes.clone());
        let first = configured.or(challenged).or(listed).unwrap_or_default();

        let wanted = self.store().login_notes().wanted_scope;
        let earlier = self.store().summary().ok().flatten().filter(|_| !wanted.is_empty());
        let earlier = earlier.filter(|summary| summary.pin.admits(&found.authority));
        let earlier = earlier.map(|summary| {
            let requested = summary.binding.map(|binding| binding.requested_scope).filter(|scope| !scope.is_empty());
            requested.unwrap_or(summary.granted_scope)
        });
        earlier.unwrap_or_default().union(&first).union(&wanted)
    }

    /// Pre-registered, then registered earlier, then a metadata document, then a new registration.
    async fn choose_client(&self, found: &Discovered, wish: &Wish<'_>) -> Result<Client> {
        let oauth = &self.settings().oauth;
        if let Some(client) = self.pre_registered(found)? {
            return Ok(Client { redirect_uris: wish.redirect_uris(), ..client });
        }
        if let Some(client) = self.registered(found).filter(|client| wish.is_met_by(client)) {
            // An issuer that has forgotten a client never calls back, so only success can clear the doubt.
            self.store().note(|notes| notes.doubted_client = Some(client.client_id.clone()));
            return Ok(client);
        }
        match oauth.client_metadata_url.as_ref().filter(|_| found.metadata.client_id_metadata_document_supported) {
            Some(url) if is_document_url(url) => Ok(Client {
                client_id: url.clone(),
                redirect_uris: wish.redirect_uris(),
                token_endpoint_auth_method: oauth.private_key.is_none().then(|| "none".to_owned()),
                ..Client::default()
            }),
            Some(_) => Err(error!(Config, "`oauth.client_metadata_url` must be an https URL with a path")),
            None => oauth::register(self.http(), oauth, found, wish).await,
        }
    }

    /// The configured client. It belongs to the issuer that first accepted it, unless `oauth.issuer` says otherwise.
    fn pre_registered(&self, found: &Discovered) -> Result<Option<Client>> {
        let oauth = &self.settings().oauth;
        let Some(client) = Client::configured(oauth, &found.metadata) else { return Ok(None) };
        let owner = self.store().sibling().ok().and_then(|sibling| sibling.owner);
        let is_vouched_for =
            oauth.issuer.as_ref().is_some_and(|it| same_but_for_slashes(it, &found.authority.listed_as));
        match owner.filter(|owner| owner.client_id == client.client_id && !owner.authority.is_same(&found.authority)) {
            Some(owner) if !is_vouched_for => Err(error!(
                Untrusted,
                "`oauth.client_id` belongs to the issuer {}, but the server now names {new}; \
                 configure a client of that issuer, or if this one is valid there too, set `oauth.issuer: {new}`",
                owner.authority.listed_as,
                new = found.authority.listed_as
            )),
            _ => Ok(Some(client)),
        }
    }

    /// The stored registration, if it is this issuer's and there is no sign that the issuer has dropped it.
    fn registered(&self, found: &Discovered) -> Option<Client> {
        let client = self.store().client().ok()??;
        let sibling = self.store().sibling().unwrap_or_default();
        let is_ours = match sibling.owner.filter(|owner| owner.client_id == client.client_id) {
            Some(owner) => owner.authority.is_same(&found.authority),
            None => {
                let issuer = client.issuer.clone().or_else(|| Some(self.store().metadata().ok()??.issuer))?;
                store::Pin::Named(issuer).admits(&found.authority)
            }
        };
        let is_doubted = self.store().login_notes().doubted_client.as_ref() == Some(&client.client_id)
            || sibling.refusal.is_some_and(|refusal| refusal.settings_sha256.is_some());
        (is_ours && !is_doubted && !is_document_url(&client.client_id)).then_some(client)
    }

    async fn save_login(&self, login: &Login, issued: &Issued) -> Result<()> {
        self.save_login_under(&self.store().fence(file::lock_deadline()).await?, login, issued).map(drop)
    }

    fn save_login_under(&self, fence: &Fence, login: &Login, issued: &Issued) -> Result<Access> {
        let access = fence.save_login(login, issued)?;
        self.remember(&access);
        // The wanted scopes stay, so that the next login does not undo a step-up.
        self.store().note(|notes| notes.doubted_client = None);
        Ok(access)
    }
}

fn is_document_url(id: &str) -> bool {
    url::Url::parse(id).is_ok_and(|url| url.scheme() == "https" && url.path() != "/")
}

const OFFLINE_ACCESS: &str = "offline_access";
