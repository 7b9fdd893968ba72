//! What the adapter asks of rmcp.

use std::sync::Arc;

use anyhow::Result;
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::auth::{
    AuthClient, AuthorizationCallback, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    OAuthClientConfig, WWWAuthenticateParams,
};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::store::FileStore;

/// Nothing listens here: the harness hands the redirect over.
const REDIRECT_URI: &str = "http://127.0.0.1:8976/callback";

type Auth = AuthClient<reqwest::Client>;
type Connection = Arc<RunningService<RoleClient, ()>>;

/// The members of `open` that configure the client.
#[derive(Deserialize)]
pub struct Settings {
    url: String,
    client: Option<Registration>,
    client_metadata_url: Option<String>,
}

#[derive(Deserialize)]
struct Registration {
    id: String,
    secret: Option<String>,
    issuer: String,
}

pub struct Client {
    settings: Settings,
    store: FileStore,
    /// The manager of the last login, or one restored from the store.
    auth: Mutex<Option<Auth>>,
    connection: Mutex<Option<Connection>>,
    /// The scope that the last refused call lacked.
    lacking: Mutex<Option<String>>,
}

impl Client {
    pub fn new(settings: Settings, store: FileStore) -> Self {
        Self { settings, store, auth: Mutex::default(), connection: Mutex::default(), lacking: Mutex::default() }
    }

    /// Returns the authorization URL, and what [`Client::finish_login`] needs.
    pub async fn begin_login(&self) -> Result<(String, Auth)> {
        self.close().await;
        if let Some(scope) = self.lacking.lock().await.take() {
            let auth = self.auth().await?;
            let url = auth.auth_manager.lock().await.request_scope_upgrade(&scope).await?;
            return Ok((url, auth));
        }
        let mut manager = self.manager().await?;
        manager.set_metadata(manager.resolve_metadata().await?.metadata);
        let mut request = AuthorizationRequest::new(REDIRECT_URI).with_initial_scope_selection();
        request.client_metadata_url = self.settings.client_metadata_url.clone();
        if let Some(Registration { id, secret, .. }) = &self.settings.client {
            (request.client_id, request.client_secret) = (Some(id.clone()), secret.clone());
        }
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        Ok((session.auth_url, AuthClient::new(http()?, session.auth_manager)))
    }

    pub async fn finish_login(&self, auth: Auth, redirect: &str) -> Result<()> {
        let AuthorizationCallback { code, csrf_token, issuer, .. } =
            AuthorizationCallback::from_redirect_url(redirect)?;
        auth.auth_manager
            .lock()
            .await
            .exchange_code_for_token_with_issuer(&code, &csrf_token, issuer.as_deref())
            .await?;
        *self.auth.lock().await = Some(auth);
        Ok(())
    }

    pub async fn close(&self) {
        if let Some(connection) = self.connection.lock().await.take().and_then(Arc::into_inner) {
            let _ = connection.cancel().await;
        }
    }

    pub async fn call(&self, tool: String) -> Result<()> {
        let call = async { Ok(self.connection().await?.call_tool(CallToolRequestParams::new(tool)).await?) };
        let Err(error) = call.await else { return Ok(()) };
        let base = self.settings.url.parse()?;
        let asked = challenge(&error).map(|header| WWWAuthenticateParams::parse(header, &base));
        let lacking = asked.filter(|it| it.is_insufficient_scope()).and_then(|it| it.scope);
        if lacking.is_none() && needs_login(&error) && self.connection.lock().await.is_none() {
            // Another process may log in meanwhile, so the next attempt starts from the store.
            self.auth.lock().await.take();
        }
        *self.lacking.lock().await = lacking;
        Err(error)
    }

    async fn connection(&self) -> Result<Connection> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| !connection.is_transport_closed()) {
            return Ok(connection.clone());
        }
        let transport = StreamableHttpClientTransport::with_client(
            self.auth().await?,
            StreamableHttpClientTransportConfig::with_uri(self.settings.url.as_str()),
        );
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let lifecycle = ClientLifecycleMode::Auto { preferred_versions, legacy_version: None };
        Ok(slot.insert(Arc::new(().serve_with_lifecycle(transport, lifecycle).await?)).clone())
    }

    async fn auth(&self) -> Result<Auth> {
        let mut slot = self.auth.lock().await;
        if let Some(auth) = &*slot {
            return Ok(auth.clone());
        }
        let mut manager = self.manager().await?;
        if !manager.initialize_from_store().await? {
            return Ok(AuthClient::new(http()?, manager));
        }
        // The store holds neither the secret nor the redirect URI.
        let mut config = OAuthClientConfig::new(manager.get_credentials().await?.0, REDIRECT_URI);
        config.client_secret = self.settings.client.as_ref().and_then(|client| client.secret.clone());
        manager.configure_client(config)?;
        Ok(slot.insert(AuthClient::new(http()?, manager)).clone())
    }

    async fn manager(&self) -> Result<AuthorizationManager> {
        let mut manager = AuthorizationManager::new(&self.settings.url).await?;
        manager.set_credential_store(self.store.clone());
        if let Some(client) = &self.settings.client {
            manager.set_expected_issuer(&client.issuer)?;
        }
        Ok(manager)
    }
}

/// `AuthClient` wraps a client of its user's making. Like rmcp's default one, this follows no redirect to another origin.
fn http() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()
}

pub fn needs_login(error: &anyhow::Error) -> bool {
    challenge(error).is_some()
        || error.downcast_ref().is_some_and(ClientInitializeError::is_authorization_required)
        || error.downcast_ref().is_some_and(ServiceError::is_authorization_required)
}

fn challenge(error: &anyhow::Error) -> Option<&str> {
    let on_connecting = error.downcast_ref().and_then(ClientInitializeError::auth_challenge);
    on_connecting.or_else(|| error.downcast_ref().and_then(ServiceError::auth_challenge))
}
