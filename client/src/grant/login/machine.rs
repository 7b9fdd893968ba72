//! The client credentials grant, in which no person takes part.

use crate::error::{Result, error};
use crate::file;
use crate::grant::Authorizer;
use crate::oauth::Wish;
use crate::store::{Access, Fence};

impl Authorizer {
    pub(crate) async fn login_as_client(&self) -> Result<()> {
        self.grant_to_client(&self.store().fence(file::lock_deadline()).await?).await.map(drop)
    }

    /// Nothing is spent here, so it may be cancelled at any point.
    pub(crate) async fn grant_to_client(&self, fence: &Fence) -> Result<Access> {
        let (found, challenge) = self.discover().await?;
        let Some(mut client) = self.pre_registered(&found)? else {
            let needs = "`oauth.client_id`, with `oauth.client_secret` or `oauth.private_key`";
            return Err(error!(Config, "the client credentials flow needs {needs}"));
        };
        let scope = self.scope_for(&found, challenge.as_ref());
        client.redirect_uris = Wish { redirect_uri: None, scope: &scope }.redirect_uris();
        let login = self.login_at(found, scope, client);
        let scope = login.binding.requested_scope.parameter();
        let fields = [
            ("grant_type", Some("client_credentials")),
            ("scope", scope.as_deref()),
            ("resource", self.resource_of(&login.binding)),
        ];
        let reply = self.caller(&login.metadata, &login.client).request_token("the token request", &fields).await;
        self.save_login_under(fence, &login, &reply.issued()?)
    }
}
