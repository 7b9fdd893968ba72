//! A world that runs until it is dropped, for a client that somebody else starts. This is `grantlab serve`.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # async fn my_client_logs_in_and_calls(_: &str) {}
//! let lab = grantlab::serve::Server::start(&["bare-401"]).await?;
//! my_client_logs_in_and_calls(&lab.urls().mcp_url).await;
//! assert_eq!(lab.findings(), []);
//! # Ok(())
//! # }
//! ```

mod api;
mod control;
mod journal;
mod line;
mod setup;

use std::io;
use std::net::{IpAddr, SocketAddr};

use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use control::Control;
pub use line::{Line, LineKind};
pub use setup::{Behaviour, Setup};

use crate::document::DocumentError;
use crate::history::Issuer;
use crate::net::{Lab, reachable, tls};
use crate::world::{Credentials, Origins, Site};

/// A running world with its control API. It dereferences to its [`Control`].
pub struct Server {
    control: Control,
    _lab: Lab,
    _tasks: JoinSet<()>,
    _ca_file: Option<NamedTempFile>,
}

/// Where a server is. This is the line that `grantlab serve --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Urls {
    /// The URL to give to a client.
    pub mcp_url: String,
    /// Issuer A's identifier.
    pub issuer: String,
    /// The control API and its page.
    pub control_url: String,
    /// Where issuer A listens, if it goes by another name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer_listens_at: Option<String>,
    /// The proxy, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_url: Option<String>,
    /// The CA's certificate, as a PEM file, if TLS or the proxy is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<String>,
    /// The first pre-registered client, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Credentials>,
}

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// A preset or a key is wrong.
    #[error(transparent)]
    Behaviour(#[from] DocumentError),
    /// Something else has the port.
    #[error("port {0} is busy; stop what is using it, or choose another")]
    Busy(u16),
    /// The address is not this machine's, or the port is not this user's.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// The CA's certificate could not be written.
    #[error("cannot write the CA's certificate: {0}")]
    CaFile(io::Error),
}

impl Server {
    /// Starts a world with these vendors, quirks or preset files, on free loopback ports.
    pub async fn start(presets: &[&str]) -> Result<Self, ServeError> {
        let presets = presets.iter().map(|preset| (*preset).to_owned()).collect();
        Self::with(Setup { behaviour: Behaviour { presets, ..Behaviour::default() }, ..Setup::default() }).await
    }

    /// Starts a world.
    pub async fn with(setup: Setup) -> Result<Self, ServeError> {
        let config = setup.behaviour.config()?;
        let scheme = if setup.tls { "https" } else { "http" };
        // Fixed ports come first, so that none is handed out as a free one.
        let mut ports =
            [setup.mcp_port, setup.issuer_port, 0, 0, setup.control_port].into_iter().enumerate().collect::<Vec<_>>();
        ports.sort_by_key(|(_, port)| *port == 0);
        let mut bound = Vec::new();
        for (place, port) in ports {
            bound.push((place, bind(setup.host, port).await?));
        }
        bound.sort_by_key(|(place, _)| *place);
        let origin = |place: usize, scheme| format!("{scheme}://{}", bound[place].1.1);
        let [mcp, a, b, stranger] = [0, 1, 2, 3].map(|place| origin(place, scheme));
        let control_url = origin(4, "http");

        let issuer_listens_at = config.names.contains_key(&Site::A).then(|| a.clone());
        let mut lab = Lab::new(config, Origins { mcp, a, b, stranger }, rand::random());
        let mut listeners = bound.into_iter().map(|(_, (listener, _))| listener);
        Site::ALL.into_iter().zip(&mut listeners).for_each(|(site, listener)| lab.listen(site, listener));
        let proxy_url = match setup.proxy {
            true => Some(
                lab.start_proxy(setup.host).await.map_err(|error| ServeError::Listen((setup.host, 0).into(), error))?,
            ),
            false => None,
        };
        let ca_file = (setup.tls || setup.proxy).then(|| tls::ca_file(&std::env::temp_dir()));
        let ca_file = ca_file.transpose().map_err(ServeError::CaFile)?;

        let urls = {
            let world = &lab.handle.stage().world;
            let ca_file = ca_file.as_ref().map(|file| file.path().display().to_string());
            let (mcp_url, issuer) = (world.mcp_url(), world.issuer_url(Issuer::A).to_owned());
            Urls { mcp_url, issuer, control_url, issuer_listens_at, proxy_url, ca_file, client: world.pre_registered() }
        };
        let control = Control::new(lab.handle.clone(), setup.behaviour, urls);
        let mut tasks = JoinSet::new();
        tasks.spawn(control.clone().watch());
        listeners.for_each(|listener| drop(tasks.spawn(api::serve(listener, control.clone()))));
        Ok(Self { control, _lab: lab, _tasks: tasks, _ca_file: ca_file })
    }
}

impl std::ops::Deref for Server {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

/// A listener, and the address at which this machine reaches it.
async fn bind(host: IpAddr, port: u16) -> Result<(TcpListener, SocketAddr), ServeError> {
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::AddrInUse => ServeError::Busy(port),
        _ => ServeError::Listen((host, port).into(), error),
    };
    let listener = TcpListener::bind((host, port)).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    Ok((listener, reachable(address)))
}
