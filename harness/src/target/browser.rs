//! The user's browser: it catches the URLs that a client launches or prints, and visits them. It never leaves loopback.

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs, io};

use bytes::Bytes;
use http::HeaderMap;
use url::{Position, Url};

use crate::history::Sender;
use crate::net::Handle;
use crate::platform::unix;
use crate::world::is_loopback;

const USER_AGENT: &str = "Mozilla/5.0 (grantlab browser)";
/// Python does not wait for a browser whose name it knows, and goes on to the real ones if that has already exited.
const OWN_NAME: &str = "grantlab-browser";
const MAX_REDIRECTS: usize = 10;

static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).tls_certs_only([]);
    client.user_agent(USER_AGENT).pool_max_idle_per_host(0).build().expect("a client with no TLS roots always builds")
});

/// Writes the scripts that stand in for a browser.
pub(super) fn install(folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)?;
    for name in ["xdg-open", "open", OWN_NAME] {
        fs::write(folder.join(name), "#!/bin/sh\nprintf '%s\\n' \"$1\" >> \"$GRANTLAB_LAUNCHED\"\n")?;
        fs::set_permissions(folder.join(name), unix::permissions(0o755))?;
    }
    Ok(())
}

/// The variables that lead a client to those scripts, which then write to `launches`.
pub(super) fn environment(folder: &Path, launches: &Path) -> [(&'static str, OsString); 5] {
    let mut path = folder.as_os_str().to_owned();
    path.extend([":".as_ref(), env::var_os("PATH").unwrap_or_default().as_os_str()]);
    // No X server has this number, so nothing can open on the user's desktop.
    let display = ":6553".into();
    [
        ("PATH", path),
        ("BROWSER", folder.join(OWN_NAME).into()),
        ("DISPLAY", display),
        // A client may bring its own `xdg-open`, which prefers the browser that a desktop file there names.
        ("XDG_DATA_DIRS", folder.into()),
        ("GRANTLAB_LAUNCHED", launches.into()),
    ]
}

/// The URLs that the scripts have been given.
pub(super) fn launched(launches: &Path) -> Vec<String> {
    let text = fs::read_to_string(launches).unwrap_or_default();
    text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(str::to_owned).collect()
}

/// The authorization URL in a line of output.
pub(super) fn login_url_in(line: &str) -> Option<String> {
    let words = line.split(|c: char| c.is_whitespace() || c.is_control() || "\"'<>`".contains(c));
    let mut urls =
        words.filter_map(|word| Some(&word[word.find("http://").into_iter().chain(word.find("https://")).min()?..]));
    let is_request =
        |url: &&str| ["response_type=", "code_challenge=", "redirect_uri="].iter().any(|it| url.contains(it));
    urls.find(is_request).map(|url| url.trim_end_matches([')', ']', ',', ':', ';']).to_owned())
}

/// Follows a URL through the world. Returns the redirect that leads out of it, back to the client.
pub async fn authorize(handle: &Handle, url: &str) -> Option<Url> {
    let mut url = Url::parse(url).ok()?;
    let mut been_in_world = false;
    for _ in 0..MAX_REDIRECTS {
        let headers = match handle.site_at(&url.origin().ascii_serialization()) {
            Some(site) => {
                been_in_world = true;
                let request = http::Request::get(&url[Position::BeforePath..Position::AfterQuery])
                    .header("host", &url[Position::BeforeHost..Position::AfterPort])
                    .header("user-agent", USER_AGENT)
                    .body(Bytes::new());
                handle.exchange(site, Sender::Browser, request.ok()?).await?.response.into_parts().0.headers
            }
            None if been_in_world => return Some(url),
            // Some clients hand out a page of their own that redirects to the server.
            None => fetch(&url).await?,
        };
        url = url.join(headers.get("location")?.to_str().ok()?).ok()?;
    }
    None
}

/// GETs a loopback URL, allowing for a listener that is not up yet. None for any other URL, and if nothing answers.
pub async fn fetch(url: &Url) -> Option<HeaderMap> {
    if !is_local_page(url) {
        return None;
    }
    for attempt in 0..40 {
        match HTTP.get(url.clone()).send().await {
            Ok(response) => return Some(response.headers().clone()),
            Err(error) if error.is_connect() => tokio::time::sleep(Duration::from_millis(5 * attempt)).await,
            Err(_) => break,
        }
    }
    None
}

/// GETs a URL that [`fetch`] has just been given, once: by now the port may be closed, and soon someone else's.
pub async fn reload(url: Url) {
    if is_local_page(&url) {
        let _ = HTTP.get(url).send().await;
    }
}

fn is_local_page(url: &Url) -> bool {
    is_loopback(url) && url.scheme() == "http"
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_printed_url_ends_before_the_punctuation_around_it() {
        let url = "http://127.0.0.1:1/authorize?response_type=code&scope=mcp%3Aread";
        for line in ["Visit URL", "(URL)", "gio: URL: Operation not supported", "[URL], then wait", "<URL>;"] {
            assert_eq!(super::login_url_in(&line.replace("URL", url)).as_deref(), Some(url), "{line}");
        }
    }
}
