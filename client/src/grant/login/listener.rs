//! Receives the browser's redirect on loopback.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{Html, IntoResponse, Redirect, Response};
use http::header::{CACHE_CONTROL, CONNECTION, HOST, REFERRER_POLICY};
use http::{Method, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use url::{Host, Url};

use super::PendingLogin;
use crate::Stray;
use crate::error::{Result, error};
use crate::grant::Account;
use crate::net::is_loopback;

/// A redirect URI, with the loopback sockets that it leads to. Dropping it closes them.
#[derive(Debug)]
pub struct Listener {
    redirect_uri: String,
    address: Option<SocketAddr>,
    visits: mpsc::Receiver<Visit>,
    stop: watch::Sender<()>,
    servers: JoinSet<io::Result<()>>,
}

/// A request's URL, and the way to answer it.
type Visit = (String, oneshot::Sender<Response>);

pub(crate) async fn listen(account: &Account) -> Result<Listener> {
    let oauth = &account.settings.oauth;
    let (wanted, mut url) = configured_redirect(account)?;
    let is_local = is_loopback(&url) && url.scheme() == "http";
    let port = if is_local { url.port_or_known_default().unwrap_or_default() } else { oauth.redirect_port };
    let busy = |cause| {
        error!(
            Config,
            "cannot listen for the redirect on port {port}: {cause}; if another login is waiting there, as after a \
             host's login tool, use its link; or else see `oauth.redirect_port`"
        )
    };

    let sockets = match (is_local, port) {
        (false, 0) => Vec::new(),
        (true, 0) => bind_any(account, &url).await.map_err(busy)?,
        _ => bind(&url, port).await.map_err(busy)?,
    };
    let bound = sockets.first().and_then(|socket| socket.local_addr().ok());
    let redirect_uri = match is_local && port == 0 && url.set_port(bound.map(|address| address.port())).is_ok() {
        true => url.into(),
        false => wanted,
    };
    Ok(Listener::serve(redirect_uri, bound, sockets, is_local))
}

pub(crate) async fn redirect_uri(account: &Account) -> Result<String> {
    match configured_redirect(account)? {
        (_, url) if url.port() == Some(0) => Ok(listen(account).await?.redirect_uri),
        (fixed, _) => Ok(fixed),
    }
}

/// As it was written, since issuers compare it exactly, and parsed. Port 0 stands for any.
fn configured_redirect(account: &Account) -> Result<(String, Url)> {
    let oauth = &account.settings.oauth;
    let host = if oauth.redirect_host == "::1" { "[::1]" } else { &oauth.redirect_host };
    let text = oauth.redirect_uri.clone().unwrap_or_else(|| format!("http://{host}:{}/callback", oauth.redirect_port));
    let url = Url::parse(&text).map_err(|_| error!(Config, "the redirect URI {text} is not a URL"))?;
    Ok((text, url))
}

/// Some issuers hold a client to the port that it registered.
async fn bind_any(account: &Account, url: &Url) -> io::Result<Vec<TcpListener>> {
    let record = account.store.read().await.unwrap_or_default();
    let registered = record.registration().into_iter().flat_map(|(client, _)| &client.redirect_uris);
    let port = registered.filter_map(|uri| Url::parse(uri).ok()).find(is_loopback).and_then(|uri| uri.port());
    match bind(url, port.unwrap_or_default()).await {
        Err(_) => bind(url, 0).await,
        bound => bound,
    }
}

impl Listener {
    /// The redirect URI to begin the login with.
    pub fn redirect_uri(&self) -> &str {
        &self.redirect_uri
    }

    /// The loopback port, if there is one.
    pub fn port(&self) -> Option<u16> {
        self.address.map(|address| address.port())
    }

    /// A link on loopback that leads to the authorization URL, for where that must not be shown.
    pub(crate) fn link_to(&self, pending: &PendingLogin) -> Option<String> {
        self.address.map(|address| format!("http://{address}{}", link_path(pending)))
    }

    /// Waits for the request that answers this login, and returns its URL. Others are turned away.
    ///
    /// It is safe to cancel, and with no socket it waits for ever.
    pub async fn callback(&mut self, pending: &PendingLogin) -> String {
        while let Some((url, answer)) = self.visits.recv().await {
            if url.ends_with(&link_path(pending)) {
                let _ = answer.send(Redirect::to(pending.authorization_url()).into_response());
                continue;
            }
            let verdict = pending.is_approved_by(&url);
            let _ = answer.send(page_for(&verdict));
            match verdict {
                Ok(_) => return url,
                Err(Stray::NoResponse) => {}
                Err(stray) => tracing::warn!("still waiting: {stray}"),
            }
        }
        std::future::pending().await
    }

    /// Closes the sockets, once the browser has had its answer.
    pub async fn close(self) {
        let Self { visits, stop, servers, .. } = self;
        drop((visits, stop));
        let _ = tokio::time::timeout(Duration::from_millis(500), servers.join_all()).await;
    }

    fn serve(redirect_uri: String, address: Option<SocketAddr>, sockets: Vec<TcpListener>, is_local: bool) -> Self {
        let (sender, visits) = mpsc::channel(16);
        let stop = watch::Sender::new(());
        let mut servers = JoinSet::new();
        for socket in sockets {
            let app = Router::new().fallback(visit).with_state((sender.clone(), is_local));
            let mut stop = stop.subscribe();
            let stopped = async move { drop(stop.changed().await) };
            servers.spawn(axum::serve(socket, app).with_graceful_shutdown(stopped).into_future());
        }
        Self { redirect_uri, address, visits, stop, servers }
    }
}

/// Behind a reverse proxy the `Host` header is not the redirect URI's, so there only the path is compared.
async fn visit(State((visits, is_local)): State<(mpsc::Sender<Visit>, bool)>, request: Request) -> Response {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).filter(|_| is_local);
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let url = host.map_or_else(|| target.to_owned(), |host| format!("http://{host}{target}"));
    let (answer, page) = oneshot::channel();
    if request.method() == Method::GET {
        let _ = visits.send((url, answer)).await;
    } else {
        drop(answer);
    }
    let page = page.await.unwrap_or_else(|_| page_for(&Err(Stray::NoResponse)));
    ([(CONNECTION, "close"), (CACHE_CONTROL, "no-store"), (REFERRER_POLICY, "no-referrer")], page).into_response()
}

/// Another local user cannot guess it.
fn link_path(pending: &PendingLogin) -> String {
    format!("/login/{}", pending.state())
}

/// The verdict says whether the visit brings an approval.
fn page_for(verdict: &Result<bool, Stray>) -> Response {
    match verdict {
        Ok(true) => page("approved", "Login approved", "mcp-grant is finishing the login."),
        Ok(false) => page("refused", "Not logged in", "The login was refused. mcp-grant's output has the reason."),
        Err(Stray::NoResponse) => (StatusCode::NOT_FOUND, "Not found.").into_response(),
        Err(stray) => (StatusCode::BAD_REQUEST, format!("mcp-grant is still waiting: {stray}.")).into_response(),
    }
}

/// It takes only our own words, so nothing needs escaping.
fn page(tone: &'static str, heading: &'static str, text: &'static str) -> Response {
    let template = include_str!("callback.html");
    Html(template.replace("TONE", tone).replace("HEADING", heading).replace("TEXT", text)).into_response()
}

/// A browser may resolve `localhost` to either family, so both are taken, or another program could get the code.
async fn bind(url: &Url, port: u16) -> io::Result<Vec<TcpListener>> {
    let address = match url.host().filter(|_| is_loopback(url)) {
        Some(Host::Ipv4(address)) => IpAddr::from(address),
        Some(Host::Ipv6(address)) => IpAddr::from(address),
        _ => IpAddr::from(Ipv4Addr::LOCALHOST),
    };
    let mut sockets = vec![TcpListener::bind((address, port)).await?];
    if url.host_str() == Some("localhost") {
        match TcpListener::bind((Ipv6Addr::LOCALHOST, sockets[0].local_addr()?.port())).await {
            Ok(socket) => sockets.push(socket),
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => return Err(cause),
            Err(cause) => tracing::debug!("no IPv6 loopback: {cause}"),
        }
    }
    Ok(sockets)
}
