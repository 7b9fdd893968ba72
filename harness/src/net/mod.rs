//! Puts a world on loopback, records every exchange, and holds or spoils the ones that a gate stops.

mod address;
mod gate;
mod listener;
pub mod proxy;
mod roster;
mod stage;
mod store_gate;
pub mod tls;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

pub use address::Address;
pub use gate::{Point, Spoil, Subject};
pub use roster::Roster;
pub use stage::Stage;
pub use store_gate::{StoreGates, Trap, TrapAction, access};

use crate::history::{Ending, Sender};
use crate::world::{Config, Origins, Site, World};
use listener::Role;

/// A world with its listeners. Dropping it closes them and every connection.
pub struct Lab {
    /// The world, its gates and its history.
    pub handle: Handle,
    listeners: JoinSet<()>,
}

impl Lab {
    /// Starts a world on four free loopback ports.
    pub async fn start(config: Config, seed: u64) -> io::Result<Self> {
        Self::start_at(&Address::default(), config, seed).await
    }

    /// Starts a world on four free ports of this address.
    pub async fn start_at(address: &Address, config: Config, seed: u64) -> io::Result<Self> {
        let bind = || TcpListener::bind((address.bind, 0));
        let listeners = [bind().await?, bind().await?, bind().await?, bind().await?];
        let origin = |index: usize| listeners[index].local_addr().map(|bound| address.origin(bound.port()));
        let origins = Origins { mcp: origin(0)?, a: origin(1)?, b: origin(2)?, stranger: origin(3)? };
        let mut lab = Self::new(config, origins, seed);
        for (site, listener) in [Site::Mcp, Site::A, Site::B, Site::Stranger].into_iter().zip(listeners) {
            lab.listen(site, listener);
        }
        Ok(lab)
    }

    /// A world that nothing can reach until it is given listeners.
    pub fn new(config: Config, origins: Origins, seed: u64) -> Self {
        let stage = Mutex::new(Stage::new(World::new(config, origins.clone(), seed)));
        Self { handle: Handle(Arc::new(Shared { stage, origins, stirred: Notify::new() })), listeners: JoinSet::new() }
    }

    /// Serves one site on this listener, over TLS if its origin is https.
    pub fn listen(&mut self, site: Site, listener: TcpListener) {
        let secure = self.handle.origins().of(site).starts_with("https:");
        let role = if secure { Role::Secure(site) } else { Role::Plain(site) };
        self.listeners.spawn(listener::accept(self.handle.clone(), role, listener));
    }

    /// Starts the [`proxy`] on a free port, and returns its URL.
    pub async fn start_proxy(&mut self, host: IpAddr) -> io::Result<String> {
        let listener = TcpListener::bind((host, 0)).await?;
        let url = format!("http://{}", reachable(listener.local_addr()?));
        self.listeners.spawn(listener::accept(self.handle.clone(), Role::Proxy, listener));
        Ok(url)
    }
}

/// Where this machine reaches a listener that may be bound to every address.
pub(crate) fn reachable(bound: SocketAddr) -> SocketAddr {
    if bound.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, bound.port()).into() } else { bound }
}

/// Shared access to a running world.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    stage: Mutex<Stage>,
    origins: Origins,
    stirred: Notify,
}

/// A reply on its way to a client.
pub struct Delivery {
    /// The reply.
    pub response: http::Response<Bytes>,
    /// Whether its body stays open after these bytes.
    pub keep_open: bool,
}

impl Handle {
    /// Locks the world, its gates and its history.
    pub fn stage(&self) -> MutexGuard<'_, Stage> {
        self.0.stage.lock().expect("no panic while the stage is locked")
    }

    /// Where each site listens.
    pub fn origins(&self) -> &Origins {
        &self.0.origins
    }

    /// The site that listens at an origin, or goes by that name.
    pub fn site_at(&self, origin: &str) -> Option<Site> {
        let named = self.stage().world.origins();
        [&named, self.origins()]
            .into_iter()
            .find_map(|origins| Site::ALL.into_iter().find(|site| origins.of(*site) == origin))
    }

    /// Returns once a request has arrived or ended since the last call. For one waiter.
    pub async fn stirred(&self) {
        self.0.stirred.notified().await;
    }

    /// Takes one request through the gates and the world. None means that its connection must be cut.
    pub async fn exchange(&self, site: Site, by: Sender, request: http::Request<Bytes>) -> Option<Delivery> {
        let (release, released) = oneshot::channel();
        let seq = self.stage().arrive(site, by, request, release)?;
        let mut flight = Flight { handle: self, seq, ending: Ending::Abandoned };
        self.0.stirred.notify_one();

        let passage = released.await.ok()?;
        if !passage.delay.is_zero() {
            tokio::time::sleep(passage.delay).await;
        }
        flight.ending = passage.ending;
        passage.delivery
    }
}

/// Records the end of an exchange, also when hyper drops it because the client has gone.
struct Flight<'a> {
    handle: &'a Handle,
    seq: u64,
    ending: Ending,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if let Ok(mut stage) = self.handle.0.stage.lock() {
            stage.end(self.seq, self.ending);
        }
        self.handle.0.stirred.notify_one();
    }
}
