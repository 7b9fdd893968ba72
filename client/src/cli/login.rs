//! `login`, `reauth` and `logout`.

use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::LazyLock;
use std::thread;

use anyhow::{Context, bail, ensure};
use mcp_grant::{Flow, Home, Listener, Logout, PendingLogin, Server, State, printable};
use tokio::sync::{Mutex, mpsc};

use super::args::Login;
use super::{Exit, browser, print, report, servers, tell};

pub(super) async fn login(home: &Home, args: Login) -> anyhow::Result<Exit> {
    servers::configure(home, &args.name, args.url.as_deref(), &[servers::auth("oauth")], &args.settings.pairs()?)?;
    let server = home.server(&args.name)?;
    if args.detach {
        return detach(&server).await;
    }
    match args {
        Login { finish: true, .. } => server.finish_detached_login(&read_paste().await?).await?,
        Login { device: true, .. } => on_another_device(&server).await?,
        _ => as_configured(&server, args.no_browser).await?,
    }
    confirm(&server).await
}

pub(super) async fn reauth(home: &Home, name: Option<&str>, no_browser: bool) -> anyhow::Result<Exit> {
    let again = async |server: &Server| {
        as_configured(server, no_browser).await?;
        confirm(server).await
    };
    if let Some(name) = name {
        return again(&home.server(name)?).await;
    }
    let mut worst = Exit::Done;
    for (name, server) in home.servers()? {
        let outcome = async {
            let server = server?;
            let state = server.status().state;
            match state {
                State::Disabled => print(printable(&format!("{name} is disabled."))),
                State::NeedsLogin => again(&server).await,
                _ => match server.check().await {
                    Ok(_) => print(printable(&format!("{name} works."))),
                    Err(error) if error.needs_login() => again(&server).await,
                    Err(error) => Err(error.into()),
                },
            }
        };
        worst = worst.max(outcome.await.context(name.clone()).unwrap_or_else(|error| report(&error)));
    }
    Ok(worst)
}

pub(super) async fn logout(server: &Server) -> anyhow::Result<Exit> {
    let name = printable(server.name());
    match server.logout().await? {
        Logout::NotLoggedIn => print(format!("Not logged in to {name}.")),
        Logout::Revoked => print(format!("Logged out of {name}, and the issuer has accepted the revocation.")),
        Logout::Forgotten => print(format!("Logged out of {name}. Its issuer offers no way to revoke the grant.")),
        Logout::NotRevoked(error) => {
            tracing::warn!("the grant could not be revoked, and may live on at the issuer: {error}");
            print(format!("Logged out of {name}."))
        }
    }
}

async fn as_configured(server: &Server, no_browser: bool) -> anyhow::Result<()> {
    match server.settings().oauth.flow {
        _ if !server.settings().uses_oauth() => Ok(()),
        Flow::Browser => in_a_browser(server, no_browser).await,
        Flow::Device => on_another_device(server).await,
        Flow::ClientCredentials => Ok(server.login_as_client().await?),
    }
}

async fn in_a_browser(server: &Server, no_browser: bool) -> anyhow::Result<()> {
    let mut listener = server.listen().await?;
    let pending = server.begin_login(listener.redirect_uri()).await?;
    let is_open = !no_browser && browser::open(pending.authorization_url());
    let name = printable(server.name());
    tell(match is_open {
        true => format!("Log in to {name} in your browser. If it did not open, go to:"),
        false => format!("To log in to {name}, open this in a browser:"),
    });
    print(pending.authorization_url())?;
    if let Some(port) = listener.port().filter(|_| !is_open) {
        tell(format!("If that browser is on another machine, first run this there: {}", browser::tunnel(port)));
    }
    if pending.reuses_client() {
        tell("If the issuer says that it does not know the client, stop this and run it again, which registers anew.");
    }
    tell("If it ends on a page that does not load, paste that page's address here.");

    let patience = server.settings().oauth.timeout;
    let callback = tokio::time::timeout(patience, await_callback(&mut listener, &pending)).await;
    listener.close().await;
    let Ok(callback) = callback else {
        bail!(
            "no answer came in {} s. If the issuer showed an error about the client, try again, which registers anew; \
             if about the redirect, see `oauth.redirect_host` and `oauth.redirect_port`",
            patience.as_secs_f64()
        );
    };
    Ok(server.finish_login(pending, &callback).await?)
}

/// From the browser or from a paste, whichever comes first.
async fn await_callback(listener: &mut Listener, pending: &PendingLogin) -> String {
    let mut pastes = STDIN.lock().await;
    loop {
        tokio::select! {
            callback = listener.callback(pending) => return callback,
            Some(paste) = pastes.recv() => match require_whole(&paste).and_then(|()| Ok(pending.accepts(&paste)?)) {
                Ok(()) => return paste,
                Err(stray) => tracing::warn!("still waiting: {stray}"),
            },
        }
    }
}

async fn detach(server: &Server) -> anyhow::Result<Exit> {
    let redirect_uri = server.redirect_uri().await?;
    let pending = server.begin_login(&redirect_uri).await?;
    let url = pending.authorization_url().to_owned();
    server.detach_login(pending)?;
    tell(format!("To log in to {}, open this in a browser:", printable(server.name())));
    print(url)?;
    tell(format!(
        "It ends on a page that does not load. Give that page's address to: {} --finish",
        server.command("login")
    ));
    Ok(Exit::Done)
}

/// One line from a person. From a pipe all of it, since a chat program may have wrapped the line.
async fn read_paste() -> anyhow::Result<String> {
    let is_typed = io::stdin().is_terminal();
    if is_typed {
        tell("Paste the address that the browser ended up at:");
    }
    let (mut lines, mut paste) = (STDIN.lock().await, String::new());
    while let Some(line) = lines.recv().await {
        paste.push_str(&line);
        require_whole(&paste)?;
        if is_typed {
            break;
        }
    }
    Ok(paste)
}

/// A line is cut at the limit, and half a code would spend the login.
fn require_whole(paste: &str) -> anyhow::Result<()> {
    ensure!((paste.len() as u64) < LONGEST_PASTE, "the paste is longer than the limit of {} KiB", LONGEST_PASTE >> 10);
    Ok(())
}

async fn on_another_device(server: &Server) -> anyhow::Result<()> {
    let device = server.begin_device_login().await?;
    tell(format!("To log in to {}, open this on any device:", printable(server.name())));
    print(device.verification_uri_complete().unwrap_or(device.verification_uri()))?;
    print(format!("Code: {}", device.user_code()))?;
    Ok(server.finish_device_login(device).await?)
}

/// A token is worth nothing until the server has taken it.
async fn confirm(server: &Server) -> anyhow::Result<Exit> {
    let tools = server.check().await?.tools.len();
    if server.lacks_refresh_token() {
        tracing::warn!(
            "no refresh token was issued, so this login ends with its token; some issuers give one only for \
             `offline_access` in `oauth.scope`, or `access_type: offline` in `oauth.authorize_params`"
        );
    }
    print(format!("Logged in to {}: {}.", printable(server.name()), super::usage::count_tools(tools)))
}

/// The lines of stdin that are not blank. A read cannot be cancelled, so one thread serves every login of a run.
static STDIN: LazyLock<Mutex<mpsc::Receiver<String>>> = LazyLock::new(|| {
    let (sender, lines) = mpsc::channel(1);
    thread::spawn(move || {
        let mut line = Vec::new();
        while io::stdin().lock().take(LONGEST_PASTE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let text = String::from_utf8_lossy(&std::mem::take(&mut line)).into_owned();
            let is_whole = text.ends_with('\n');
            if !text.trim().is_empty() && sender.blocking_send(text).is_err() {
                break;
            }
            if !is_whole && io::stdin().lock().skip_until(b'\n').is_err() {
                break;
            }
        }
    });
    Mutex::new(lines)
});

const LONGEST_PASTE: u64 = 64 << 10;
