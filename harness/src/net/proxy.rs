//! An HTTP proxy that answers for every host itself. It has no code that connects anywhere.

use std::ffi::OsString;
use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::OnceLock;

use axum::body::Body;
use http::{Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Handle;
use super::listener::{answer, converse, refusal, secure};
use crate::history::Sender;
use crate::world::Site;

/// The variables by which common runtimes are led to a proxy for all but loopback and the `direct` host, and told to
/// trust the CA in `ca_file`.
pub fn environment(proxy_url: &str, direct: Option<String>, ca_file: &Path) -> Vec<(&'static str, OsString)> {
    let direct: Vec<_> = ["localhost", "127.0.0.1", "::1"].map(str::to_owned).into_iter().chain(direct).collect();
    let each =
        |names: &[&'static str], value: OsString| names.iter().map(|name| (*name, value.clone())).collect::<Vec<_>>();
    [
        each(&["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"], proxy_url.into()),
        each(&["NO_PROXY", "no_proxy"], direct.join(",").into()),
        each(&["NODE_USE_ENV_PROXY"], "1".into()),
        each(&["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"], ca_file.into()),
    ]
    .concat()
}

/// A proxy that refuses every request, for clients whose world has no names. It runs until the set is dropped.
pub async fn dead_end(tasks: &mut JoinSet<()>) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tasks.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let refuse = |_| async { Ok(refusal(StatusCode::FORBIDDEN, "grantlab lets nothing leave this machine")) };
            tokio::spawn(converse(stream, refuse));
        }
    });
    Ok(url)
}

/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;

/// Serves requests for absolute URLs until one is a CONNECT, and then what comes through that tunnel.
pub(super) async fn serve(handle: &Handle, by: Sender, stream: &mut TcpStream) -> io::Result<()> {
    let tunnel = &OnceLock::new();
    converse(&mut *stream, move |request| async move {
        match request.uri().authority().cloned() {
            Some(authority) if request.method() == Method::CONNECT => {
                tunnel.get_or_init(|| authority);
                Ok(Response::new(Body::empty()))
            }
            Some(authority) => {
                forward(handle, by, &format!("{}://{authority}", request.uri().scheme_str().unwrap_or("http")), request)
                    .await
            }
            None => Ok(refusal(StatusCode::BAD_REQUEST, "this is a proxy: send CONNECT, or an absolute URL")),
        }
    })
    .await;
    let Some(authority) = tunnel.get() else { return Ok(()) };

    // Some clients tunnel plain HTTP too.
    let mut first = [0];
    stream.peek(&mut first).await?;
    let origin = &format!("{}://{authority}", if first == [HANDSHAKE] { "https" } else { "http" });
    let respond = move |request| forward(handle, by, origin, request);
    match first {
        [HANDSHAKE] => converse(secure(handle, stream, authority.host()).await?, respond).await,
        _ => converse(stream, respond).await,
    }
    Ok(())
}

/// A host that the world does not know is the stranger.
async fn forward(
    handle: &Handle,
    by: Sender,
    origin: &str,
    mut request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    let origin = url::Url::parse(origin).map_err(io::Error::other)?.origin().ascii_serialization();
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    *request.uri_mut() = Uri::try_from(format!("{origin}{path}")).map_err(io::Error::other)?;
    answer(handle, handle.site_at(&origin).unwrap_or(Site::Stranger), by, request).await
}
