//! What is settled before any login: the issuer, the scope and the client.

use crate::error::{ErrorKind, Result, error};
use crate::grant::Account;
use crate::oauth::{self, Challenge, Client, Discovered, Needs, Scopes, same_but_for_slashes};
use crate::store::{Binding, Login, LoginNotes, Pin, Record};

/// A login in the making.
pub(crate) struct Preparation<'a> {
    account: &'a Account,
    record: Record,
    notes: LoginNotes,
    pub(crate) found: Discovered,
    pub(crate) challenge: Option<Challenge>,
}

/// Asks the server what it wants, and finds its issuer.
pub(crate) async fn discover(account: &Account) -> Result<Preparation<'_>> {
    account.require_enabled()?;
    account.settings.allow_login()?;
    if !account.settings.uses_oauth() {
        return Err(error!(Config, "{} is not set up for OAuth; set `auth: oauth`", account.name));
    }
    let (challenge, trouble) = match account.challenge().await {
        Ok(challenge) => (challenge, None),
        Err(error) if matches!(error.kind(), ErrorKind::Untrusted | ErrorKind::Config) => return Err(error),
        // A server may fail an anonymous request in any way, and still publish its metadata.
        Err(error) => (None, Some(error)),
    };
    let record = account.store.read().await?;
    let familiar = record.owner.as_ref().map(|owner| owner.authority.listed_as.as_str());
    match (account.discovery().all(challenge.as_ref(), familiar).await, trouble) {
        (Ok(found), _) => Ok(Preparation { account, record, notes: account.notes().await, found, challenge }),
        (Err(error), Some(trouble)) if error.kind() == ErrorKind::Protocol => Err(trouble),
        (Err(error), _) => Err(error),
    }
}

impl Preparation<'_> {
    /// For a login that a person takes part in. It also says whether the client was registered by an earlier login.
    pub(super) async fn for_person(self, redirect_uri: Option<&str>) -> Result<(Login, bool)> {
        let mut scope = self.scope();
        let oauth = &self.account.settings.oauth;
        let is_offered = self.found.metadata.scopes_supported.iter().any(|scope| scope == OFFLINE_ACCESS);
        // Asked for alone, it would take the place of the issuer's default scopes.
        if oauth.offline_access && is_offered && oauth.scope.is_none() && !scope.is_empty() {
            scope = scope.union(&Scopes::parse(OFFLINE_ACCESS));
        }
        let needs = Needs { redirect_uri, scope: &scope };
        let registered = self.registered().filter(|client| needs.are_met_by(client, self.account.now()));
        let (client, is_reused) = match (self.pre_registered(&needs)?, registered) {
            (Some(client), _) => (client, false),
            (None, Some(client)) if !self.account.caller(client).is_forgotten_by(&self.found.metadata).await => {
                // Not every issuer can be asked, and one that has forgotten the client never calls back.
                self.account.note(|notes| notes.doubted_client = Some(client.client_id.clone())).await;
                (client.clone(), true)
            }
            (None, _) => (self.new_client(&needs).await?, false),
        };
        Ok((self.into_login(scope, client), is_reused))
    }

    pub(super) fn for_machine(self) -> Result<Login> {
        let scope = self.scope();
        let Some(client) = self.pre_registered(&Needs { redirect_uri: None, scope: &scope })? else {
            let needs = "`oauth.client_id`, with `oauth.client_secret` or `oauth.private_key`";
            return Err(error!(Config, "the client credentials flow needs {needs}"));
        };
        Ok(self.into_login(scope, client))
    }

    fn into_login(self, requested_scope: Scopes, client: Client) -> Login {
        let Discovered { resource, authority, metadata } = self.found;
        Login { binding: Binding { requested_scope, ..self.account.binding(authority, resource) }, client, metadata }
    }

    /// The user's choice, else the challenge's, else all of the resource's. A step-up adds to what was asked before.
    fn scope(&self) -> Scopes {
        let configured = self.account.settings.oauth.scope.as_deref().map(Scopes::parse);
        let challenged = self.challenge.as_ref().map(|it| it.scope.clone()).filter(|scope| !scope.is_empty());
        let listed = self.found.resource.as_ref().map(|resource| resource.scopes.clone());
        let first = configured.or(challenged).or(listed).unwrap_or_default();

        let wanted = &self.notes.wanted_scope;
        let earlier = self.record.grant().ok().flatten();
        let earlier = earlier.filter(|grant| !wanted.is_empty() && grant.pin().admits(&self.found.authority));
        let earlier = earlier.map(|grant| {
            let requested = grant.pin().binding().map(|binding| &binding.requested_scope);
            requested.filter(|scope| !scope.is_empty()).unwrap_or(grant.scope()).clone()
        });
        earlier.unwrap_or_default().union(&first).union(wanted)
    }

    /// The configured client. It belongs to the issuer that first accepted it, unless `oauth.issuer` says otherwise.
    fn pre_registered(&self, needs: &Needs<'_>) -> Result<Option<Client>> {
        let (oauth, authority) = (&self.account.settings.oauth, &self.found.authority);
        let stored = self.record.registration().map(|(client, _)| client);
        let Some(client) = Client::configured(oauth, &self.found.metadata, stored) else { return Ok(None) };
        let is_vouched_for = oauth.issuer.as_ref().is_some_and(|it| same_but_for_slashes(it, &authority.listed_as));
        match self.record.owner.as_ref().filter(|owner| owner.client_id == client.client_id) {
            Some(owner) if !owner.authority.is_same(authority) && !is_vouched_for => Err(error!(
                Untrusted,
                "`oauth.client_id` belongs to the issuer {}, but the server now names {new}; \
                 configure a client of that issuer, or if this one is valid there too, set `oauth.issuer: {new}`",
                owner.authority.listed_as,
                new = authority.listed_as
            )),
            _ => Ok(Some(Client { redirect_uris: needs.redirect_uris(), ..client })),
        }
    }

    /// The stored registration, if it is this issuer's and there is no sign that the issuer has dropped it.
    fn registered(&self) -> Option<&Client> {
        let (client, issuer) = self.record.registration()?;
        let is_ours = match self.record.owner.as_ref().filter(|owner| owner.client_id == client.client_id) {
            Some(owner) => owner.authority.is_same(&self.found.authority),
            None => Pin::Named(issuer?.to_owned()).admits(&self.found.authority),
        };
        let refusal = self.record.grant().ok().flatten().and_then(|grant| grant.refusal.as_ref());
        let is_doubted = self.notes.doubted_client.as_ref() == Some(&client.client_id)
            || refusal.is_some_and(|refusal| !refusal.is_final());
        (is_ours && !is_doubted && !is_document_url(&client.client_id)).then_some(client)
    }

    /// A metadata document, or else a new registration.
    async fn new_client(&self, needs: &Needs<'_>) -> Result<Client> {
        let oauth = &self.account.settings.oauth;
        match oauth.client_metadata_url.as_ref().filter(|_| self.found.metadata.client_id_metadata_document_supported) {
            Some(url) if is_document_url(url) => Ok(Client {
                client_id: url.clone(),
                redirect_uris: needs.redirect_uris(),
                token_endpoint_auth_method: oauth.private_key.is_none().then(|| "none".to_owned()),
                ..Client::default()
            }),
            Some(_) => Err(error!(Config, "`oauth.client_metadata_url` must be an https URL with a path")),
            None => oauth::register(&self.account.http, oauth, &self.found, needs).await,
        }
    }
}

fn is_document_url(id: &str) -> bool {
    url::Url::parse(id).is_ok_and(|url| url.scheme() == "https" && url.path() != "/")
}

pub(super) const OFFLINE_ACCESS: &str = "offline_access";
