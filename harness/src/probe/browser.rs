//! Gets from an authorization URL to its callback: through the user's browser, or by following redirects.

use std::cell::RefCell;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use cookie_store::{CookieStore, RawCookie};
use http::{Method, StatusCode, Uri};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use url::{Host, Url};

use super::wire::{Outgoing, Wire};
use super::{ProbeError, User};

const MOST_REDIRECTS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(300);

/// Holds the callback's port for as long as the probe may log in.
pub(super) struct Browser {
    pub redirect_uri: Url,
    /// None if the user has a real browser.
    cookies: Option<RefCell<CookieStore>>,
    callbacks: Mutex<mpsc::Receiver<Uri>>,
    _listener: JoinSet<()>,
}

/// Where a login ended.
pub(super) enum Landing {
    Callback(Url),
    /// A page with this status.
    Page(u16),
}

impl Browser {
    pub async fn start(redirect_uri: Option<&Url>, follow: bool) -> Result<Self, ProbeError> {
        let port = redirect_uri.and_then(Url::port_or_known_default).unwrap_or(0);
        let address: SocketAddr = match redirect_uri.and_then(Url::host) {
            Some(Host::Ipv4(address)) => (address, port).into(),
            Some(Host::Ipv6(_)) => (Ipv6Addr::LOCALHOST, port).into(),
            _ => (Ipv4Addr::LOCALHOST, port).into(),
        };
        let listener = TcpListener::bind(address).await.map_err(ProbeError::Listen)?;
        let own = format!("http://{}/callback", listener.local_addr().map_err(ProbeError::Listen)?);
        let redirect_uri = redirect_uri.cloned().unwrap_or_else(|| Url::parse(&own).expect("an address makes a URL"));

        let (sender, callbacks) = mpsc::channel(16);
        let path = redirect_uri.path().to_owned();
        let page = async move |uri: Uri| match uri.path() == path && sender.try_send(uri).is_ok() {
            true => (StatusCode::OK, "grantlab has the answer. You can close this page."),
            false => (StatusCode::NOT_FOUND, ""),
        };
        let mut task = JoinSet::new();
        task.spawn(async { drop(axum::serve(listener, axum::Router::new().fallback(page)).await) });
        Ok(Self {
            redirect_uri,
            cookies: follow.then(RefCell::default),
            callbacks: Mutex::new(callbacks),
            _listener: task,
        })
    }

    pub async fn visit(&self, wire: &Wire, user: &impl User, url: Url, state: &str) -> Result<Landing, ProbeError> {
        match &self.cookies {
            Some(cookies) => self.follow(wire, cookies, url).await,
            None => {
                wire.check(&url)?;
                wire.note_visit(&url);
                user.open(&url);
                let callback = tokio::time::timeout(PATIENCE, self.callback(state)).await.ok().flatten();
                let late = || ProbeError::Login(format!("the browser did not come back in {} s", PATIENCE.as_secs()));
                callback.inspect(|callback| wire.note_visit(callback)).map(Landing::Callback).ok_or_else(late)
            }
        }
    }

    /// Any program on this machine can reach the port, but only the server knows `state`.
    async fn callback(&self, state: &str) -> Option<Url> {
        let mut callbacks = self.callbacks.lock().await;
        loop {
            let mut url = self.redirect_uri.clone();
            url.set_query(callbacks.recv().await?.query());
            if url.query_pairs().any(|(name, value)| name == "state" && value == state) {
                return Some(url);
            }
        }
    }

    async fn follow(&self, wire: &Wire, cookies: &RefCell<CookieStore>, mut url: Url) -> Result<Landing, ProbeError> {
        for _ in 0..MOST_REDIRECTS {
            let pairs: Vec<_> =
                cookies.borrow().get_request_values(&url).map(|(name, it)| format!("{name}={it}")).collect();
            let request = Outgoing::new(Method::GET, &url).header("accept", Some("text/html"));
            let reply = wire.send(request.header("cookie", (!pairs.is_empty()).then(|| pairs.join("; ")))).await?;
            let set = reply.header_lines("set-cookie").filter_map(|line| RawCookie::parse(line.to_owned()).ok());
            cookies.borrow_mut().store_response_cookies(set, &url);
            let Some(next) = reply.location() else { return Ok(Landing::Page(reply.status)) };
            // Some servers swap `localhost` and its address.
            if crate::world::is_loopback(&next)
                && (next.port(), next.path()) == (self.redirect_uri.port(), self.redirect_uri.path())
            {
                return Ok(Landing::Callback(next));
            }
            url = next;
        }
        Err(ProbeError::Login(format!("it did not end within {MOST_REDIRECTS} redirects")))
    }
}
