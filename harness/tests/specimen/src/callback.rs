//! Receiving the authorization response, and deciding whether to believe it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, spawn_local};
use url::Url;

use crate::client::Client;
use crate::discovery::Issuer;
use crate::failure::{Outcome, fail};
use crate::flaws::{self, Flaw::*};
use crate::{registration, token};

/// The way in for a redirect that is handed over instead of arriving at a listener.
#[derive(Default)]
pub struct Relay(RefCell<Option<UnboundedSender<Arrival>>>);

impl Relay {
    /// Passes a redirect to the newest login, if it is still waiting.
    pub fn hand_over(&self, url: String) {
        if let Some(login) = &*self.0.borrow() {
            let _ = login.send(Arrival::Relayed(url));
        }
    }
}

/// Where one login's response arrives. Its listener closes when it is dropped.
pub struct Receiver {
    pub redirect_uri: String,
    arrivals: UnboundedReceiver<Arrival>,
    listening: JoinSet<()>,
}

/// What the response to one authorization request must say.
pub struct Expected<'a> {
    pub issuer: &'a Issuer,
    pub state: Option<String>,
}

/// An authorization response that can be believed.
pub enum Response {
    Code(String),
    Error { code: String, reason: String },
}

impl Receiver {
    /// Gets ready for a response.
    pub async fn open(client: &Client) -> Outcome<Self> {
        let (sender, arrivals) = mpsc::unbounded_channel();
        client.relay.0.replace(Some(sender.clone()));
        let (mut listening, mut port) = (JoinSet::new(), RELAYED_PORT);
        if client.loopback {
            let ports = [registration::registered_port(client).unwrap_or(0), 0];
            let listener = TcpListener::bind(&ports.map(|port| (Ipv4Addr::LOCALHOST, port).into())[..]).await?;
            port = listener.local_addr()?.port();
            listening.spawn_local(listen(listener, sender));
        }
        Ok(Self { redirect_uri: redirect_uri(port), arrivals, listening })
    }

    /// Waits for the response to this login. Anyone can reach a listener, so other requests there change nothing.
    pub async fn wait(mut self, expected: Expected<'_>) -> Outcome<Response> {
        let redirect_uri = Url::parse(&self.redirect_uri)?;
        let mut parameters = loop {
            match tokio::time::timeout(Duration::from_secs(300), self.arrivals.recv()).await? {
                None => return fail("another login took this one's place"),
                Some(Arrival::Relayed(url)) => {
                    let mut parameters = expected.parameters(&redirect_uri, &Url::parse(&url)?)?;
                    parameters.retain(|name, _| name != "iss" || !RelayDropsIss.on());
                    break parameters;
                }
                Some(Arrival::Heard(target)) => match redirect_uri.join(&target) {
                    Ok(url) => match expected.parameters(&redirect_uri, &url) {
                        Err(_) if !StrayEndsLogin.on() => {}
                        parameters => break parameters?,
                    },
                    Err(_) => continue,
                },
            }
        };
        if ListenerLeftOpen.on() {
            self.listening.detach_all();
        }
        let error = token::error_in(&serde_json::to_value(&parameters)?).filter(|_| !IgnoresCallbackError.on());
        if error.is_none() || !ErrorBeforeIss.on() {
            expected.check_iss(parameters.get("iss"))?;
        }
        match (error, parameters.remove("code")) {
            (Some((code, reason)), _) => Ok(Response::Error { code, reason }),
            (None, None) if !IgnoresCallbackError.on() => fail("the authorization response has no code"),
            (None, code) => Ok(Response::Code(code.unwrap_or_default())),
        }
    }
}

impl Expected<'_> {
    /// The parameters of a redirect, if it answers this request.
    fn parameters(&self, redirect_uri: &Url, url: &Url) -> Outcome<BTreeMap<String, String>> {
        if (url.origin(), url.path()) != (redirect_uri.origin(), redirect_uri.path()) && !AnyCallbackPath.on() {
            return fail("the authorization response arrived at another URI");
        }
        let mut parameters = BTreeMap::new();
        for (name, value) in url.query_pairs().into_owned() {
            if !PARAMETERS.contains(&name.as_str()) {
                if StrictCallback.on() {
                    return fail("the authorization response has an unknown parameter");
                }
            } else if parameters.insert(name, value).is_some() {
                return fail("the authorization response repeats a parameter");
            }
        }
        let state = parameters.get("state");
        let excused = flaws::any([StateUnchecked, NoState]) || (StateOptional.on() && state.is_none());
        if state != self.state.as_ref() && !excused {
            return fail("the authorization response has the wrong state");
        }
        Ok(parameters)
    }

    /// RFC 9207 §2.4.
    fn check_iss(&self, iss: Option<&String>) -> Outcome<()> {
        let issuer = &self.issuer.issuer;
        let advertised = self.issuer.authorization_response_iss_parameter_supported == Some(true);
        let excepted = issuer == OMITS_ISS || (IssExceptionTooWide.on() && issuer.starts_with(OMITS_ISS));
        let normal = |id: &str| Url::parse(id).map(|url| url.as_str().trim_end_matches('/').to_lowercase());
        match iss {
            Some(iss) if iss == issuer || IssUnchecked.on() => Ok(()),
            Some(_) if (IssOnlyIfAdvertised.on() && !advertised) || (IssExceptionExcusesWrong.on() && excepted) => {
                Ok(())
            }
            Some(iss) if IssNormalised.on() && normal(iss) == normal(issuer) => Ok(()),
            Some(iss) => fail(format!("the authorization response has the iss {iss}, not {issuer}")),
            None if (!advertised && !IssAlwaysRequired.on()) || IssMayBeMissing.on() => Ok(()),
            None if excepted && IssExceptionSilent.on() => Ok(()),
            None if excepted => {
                eprintln!("warning: {issuer} advertises iss but did not send it");
                Ok(())
            }
            None => fail(format!("the authorization response lacks the iss of {issuer}")),
        }
    }
}

/// The redirect URI for a port.
pub fn redirect_uri(port: u16) -> String {
    let host = if LocalhostRedirect.on() { "localhost" } else { "127.0.0.1" };
    let fragment = if RedirectWithFragment.on() { "#done" } else { "" };
    format!("http://{host}:{port}/callback{fragment}")
}

enum Arrival {
    Relayed(String),
    /// The target of a request to the listener.
    Heard(String),
}

async fn listen(listener: TcpListener, login: UnboundedSender<Arrival>) {
    while let Ok((stream, _)) = listener.accept().await {
        spawn_local(hear(stream, login.clone()));
    }
}

async fn hear(mut stream: TcpStream, login: UnboundedSender<Arrival>) -> std::io::Result<()> {
    let mut lines = BufReader::new(&mut stream).lines();
    let request_line = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    if let Some(target) = request_line.split(' ').nth(1) {
        let _ = login.send(Arrival::Heard(target.to_owned()));
    }
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").await
}

/// The port in the redirect URI when nothing listens, because the redirect is handed over.
pub const RELAYED_PORT: u16 = 8976;
/// Figma advertises `iss` and never sends it.
const OMITS_ISS: &str = "https://api.figma.com";
const PARAMETERS: [&str; 6] = ["code", "state", "iss", "error", "error_description", "error_uri"];
