//! What the adapter asks of rmcp.

use std::sync::Arc;

use anyhow::Result;
use rmcp::model::{CallToolRequestParams, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::auth::{
    AuthClient, AuthorizationManager, AuthorizationRequest, AuthorizationSession, OAuthClientConfig,
    WWWAuthenticateParams,
};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::store::FileStore;

/// Nothing listens here: the harness hands the redirect over.
const REDIRECT_URI: &str = "http://127.0.0.1:8976/callback";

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
}

pub struct Client {
    settings: Settings,
    store: FileStore,
    connection: Mutex<Option<Connection>>,
    /// The scope that the last refused call lacked.
    lacking: Mutex<Option<String>>,
}

impl Client {
    pub fn new(settings: Settings, store: FileStore) -> Self {
        Self { settings, store, connection: Mutex::default(), lacking: Mutex::default() }
    }

    pub async fn begin_login(&self) -> Result<AuthorizationSession> {
        self.close().await;
        if let Some(scope) = self.lacking.lock().await.take() {
            let manager = self.restored_manager().await?;
            let url = manager.request_scope_upgrade(&scope).await?;
            return Ok(AuthorizationSession::for_scope_upgrade(manager, url, REDIRECT_URI));
        }
        let mut manager = self.manager().await?;
        manager.set_metadata(manager.resolve_metadata().await?.metadata);
        let mut request = AuthorizationRequest::new(REDIRECT_URI).with_initial_scope_selection();
        request.client_metadata_url = self.settings.client_metadata_url.clone();
        if let Some(Registration { id, secret }) = &self.settings.client {
            (request.client_id, request.client_secret) = (Some(id.clone()), secret.clone());
        }
        Ok(AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?)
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
        *self.lacking.lock().await = asked.filter(|it| it.is_insufficient_scope()).and_then(|it| it.scope);
        Err(error)
    }

    async fn connection(&self) -> Result<Connection> {
        let mut slot = self.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| !connection.is_transport_closed()) {
            return Ok(connection.clone());
        }
        // `AuthClient` wraps a client of its user's making. Like rmcp's default one, this follows no redirect elsewhere.
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
        let transport = StreamableHttpClientTransport::with_client(
            AuthClient::new(http, self.restored_manager().await?),
            StreamableHttpClientTransportConfig::with_uri(self.settings.url.as_str()),
        );
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let lifecycle = ClientLifecycleMode::Auto { preferred_versions, legacy_version: None };
        Ok(slot.insert(Arc::new(().serve_with_lifecycle(transport, lifecycle).await?)).clone())
    }

    async fn restored_manager(&self) -> Result<AuthorizationManager> {
        let mut manager = self.manager().await?;
        if manager.initialize_from_store().await? {
            // The store holds neither the secret nor the redirect URI.
            let mut config = OAuthClientConfig::new(manager.get_credentials().await?.0, REDIRECT_URI);
            config.client_secret = self.settings.client.as_ref().and_then(|client| client.secret.clone());
            manager.configure_client(config)?;
        }
        Ok(manager)
    }

    async fn manager(&self) -> Result<AuthorizationManager> {
        let mut manager = AuthorizationManager::new(&self.settings.url).await?;
        manager.set_credential_store(self.store.clone());
        Ok(manager)
    }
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
