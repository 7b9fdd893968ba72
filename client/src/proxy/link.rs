//! The proxy's tie to a server under one version of its settings.

use std::sync::{Arc, OnceLock};

use tokio::task::JoinSet;

use super::host::Host;
use super::login_tool::LoginTool;
use crate::{Connection, Server};

/// Dropping it stops what runs in the background, but does not end the session.
pub(super) struct Link {
    pub(super) server: Server,
    pub(super) connection: Arc<Connection>,
    pub(super) login_tool: LoginTool,
    background: OnceLock<JoinSet<()>>,
}

impl Link {
    pub(super) fn new(server: Server, host: &Host) -> Self {
        let connection = Arc::new(host.connect(server.endpoint().clone()));
        Self { server, connection, login_tool: LoginTool::default(), background: OnceLock::new() }
    }

    /// Begins to listen to the server, and to watch for its return whenever it cannot be used.
    pub(super) fn start(&self, host: &Arc<Host>) {
        self.background.get_or_init(|| {
            let (connection, endpoint, host) = (self.connection.clone(), self.server.endpoint().clone(), host.clone());
            let mut tasks = JoinSet::new();
            tasks.spawn(async move { connection.listen().await });
            tasks.spawn(async move { host.await_recoveries(&endpoint).await });
            tasks
        });
    }
}
