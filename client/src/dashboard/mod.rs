//! A long-running health check of one profile's servers, with a web page to mend them from.

mod access;
mod checker;
mod monitor;
mod reminders;
mod routes;
mod sign_in;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::TcpListener;

use crate::clock::now;
use crate::error::{Result, error};
use crate::{Home, Secret};
use access::Access;
use monitor::Monitor;

/// A dashboard that has its socket, and is ready to [`run`](Self::run).
pub struct Dashboard {
    listener: TcpListener,
    address: SocketAddr,
    secret_file: Option<PathBuf>,
    shared: Arc<Shared>,
}

/// Where a [`Dashboard`] is, and who may use it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DashboardOptions {
    /// Where to listen. Beyond loopback it takes a public URL.
    pub address: SocketAddr,
    /// Where a browser finds it, if that is through a reverse proxy. Logins come back to `callback` below this.
    pub public_url: Option<String>,
    /// The access secret. By default one is made, and kept in a private file.
    pub secret: Option<Secret>,
    /// The time between two checks of a server.
    pub interval: Duration,
}

impl Default for DashboardOptions {
    fn default() -> Self {
        let address = (Ipv4Addr::LOCALHOST, 7468).into();
        Self { address, public_url: None, secret: None, interval: Duration::from_secs(300) }
    }
}

impl Dashboard {
    /// Reads the configuration, takes the address, and begins to check.
    pub async fn bind(home: Home, options: DashboardOptions) -> Result<Self> {
        let DashboardOptions { address, public_url, secret, interval } = options;
        let public_url = access::public_url(public_url.as_deref(), address)?;
        let busy = |cause| error!(Config, "cannot listen on {address}: {cause}; choose another --host or --port");
        let listener = TcpListener::bind(address).await.map_err(busy)?;
        let address = listener.local_addr().map_err(busy)?;
        let monitor = Mutex::new(Monitor::start(home.clone(), interval)?);
        let (secret, secret_file) = match secret {
            Some(secret) => (secret, None),
            None => access::stored_secret(&home).map(|(secret, file)| (secret, Some(file)))?,
        };
        let access = Access::new(&secret, public_url)?;
        Ok(Self { listener, address, secret_file, shared: Arc::new(Shared { home, access, monitor }) })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where to open it, if not at its address.
    pub fn public_url(&self) -> Option<&str> {
        self.shared.access.public_url.as_ref().map(url::Url::as_str)
    }

    /// The file that holds the access secret, unless the secret was given.
    pub fn secret_file(&self) -> Option<&Path> {
        self.secret_file.as_deref()
    }

    /// Serves the page and gives reminders, for as long as the future is polled.
    pub async fn run(self) -> Result<()> {
        let remind = async {
            loop {
                self.shared.monitor().review(now());
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            ended = axum::serve(self.listener, routes::router(self.shared.clone())) => {
                ended.map_err(|cause| error!(Unavailable, "the dashboard has stopped: {cause}"))
            }
            never = remind => never,
        }
    }
}

struct Shared {
    home: Home,
    access: Access,
    monitor: Mutex<Monitor>,
}

impl Shared {
    /// The monitor, up to date with `config.yaml`.
    fn monitor(&self) -> MutexGuard<'_, Monitor> {
        let mut monitor = self.monitor.lock().unwrap_or_else(PoisonError::into_inner);
        monitor.follow_config();
        monitor
    }
}

/// How often the files are looked at. Nothing is sent at this rate.
const TICK: Duration = Duration::from_millis(500);
