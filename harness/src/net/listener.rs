//! Accepts connections and speaks HTTP/1.1 on them. It uses hyper directly, since a gate must be able to cut one.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::server::TlsStream;

use super::{Delivery, Handle, proxy, tls};
use crate::history::{Happening, Sender};
use crate::platform::unix;
use crate::world::Site;

/// The largest request body.
const MAX_BODY: usize = 1 << 20;
/// How much more of a larger one is read and thrown away.
const MAX_DISCARDED: usize = 64 << 20;
/// The most that the headers may add up to. Hyper itself refuses them past [`MAX_BODY`], and a URL past 64 KiB.
const MAX_HEAD: usize = 64 << 10;

/// What a listener is.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Plain(Site),
    Secure(Site),
    Proxy,
}

pub(super) async fn accept(handle: Handle, role: Role, listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(connection(handle.clone(), role, stream))),
            // Out of descriptors: the connection stays queued until another closes.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn connection(handle: Handle, role: Role, mut stream: TcpStream) -> io::Result<()> {
    let (client, server) = (stream.peer_addr()?, stream.local_addr()?);
    let Some(by) = handle.stage().roster.identify(client, server) else { return Ok(()) };
    stream.set_nodelay(true)?;
    // A reset leaves no TIME_WAIT behind; thousands of those would use up the ports that clients listen on.
    unix::reset_on_close(&stream, true)?;
    // Boxed, so that a plain connection does not carry the room that TLS needs.
    match role {
        Role::Plain(site) => converse(&mut stream, |request| answer(&handle, site, by, request)).await,
        Role::Secure(site) => {
            if let Ok(secured) = Box::pin(secure(&handle, &mut stream, &server.ip().to_string())).await {
                Box::pin(converse(secured, |request| answer(&handle, site, by, request))).await;
            }
        }
        Role::Proxy => drop(Box::pin(proxy::serve(&handle, by, &mut stream)).await),
    }
    if !unix::is_closed(&stream) {
        // The client is still there, and may not have read all of its last reply.
        unix::reset_on_close(&stream, false)?;
    }
    Ok(())
}

/// Shakes hands as `host`, and records it if the client will not.
pub(super) async fn secure<'a>(
    handle: &Handle,
    stream: &'a mut TcpStream,
    host: &str,
) -> io::Result<TlsStream<&'a mut TcpStream>> {
    let name = handle.stage().world.redact(host).text;
    // Before the client can react: its plan may end before its rejection has been read.
    if tls::is_flawed(host) {
        handle.stage().note(Happening::FlawedCertificate(name.clone()));
    }
    tls::accept(stream, host).await.inspect_err(|error| {
        handle.stage().note(Happening::HandshakeFailed { host: name, cause: error.to_string() });
        handle.0.stirred.notify_one();
    })
}

/// Answers the requests of one connection until either side ends it, or it becomes a tunnel.
pub(super) async fn converse<F: Future<Output = io::Result<Response<Body>>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    respond: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| Box::pin(respond(request)));
    let connection = http1::Builder::new().max_buf_size(MAX_BODY).serve_connection(TokioIo::new(stream), service);
    let _ = connection.without_shutdown().await;
}

pub(super) async fn answer(
    handle: &Handle,
    site: Site,
    by: Sender,
    request: Request<Incoming>,
) -> io::Result<Response<Body>> {
    let (head, mut body) = request.into_parts();
    if head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>() > MAX_HEAD {
        let description = format!("the headers are larger than {MAX_HEAD} bytes");
        return Ok(refusal(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, &description));
    }
    let body = match Limited::new(&mut body, MAX_BODY).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            // A client that is still writing would see a reset, not the error.
            let mut rest = Limited::new(body, MAX_DISCARDED);
            while let Some(Ok(_)) = rest.frame().await {}
            return Ok(refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                &format!("the request body is larger than {MAX_BODY} bytes"),
            ));
        }
        Err(error) => return Err(io::Error::other(error)),
    };
    let Delivery { response, keep_open } =
        handle.exchange(site, by, Request::from_parts(head, body)).await.ok_or(io::ErrorKind::ConnectionAborted)?;
    Ok(response.map(|bytes| match keep_open {
        true => Body::from_stream(stream::iter([Ok::<_, Infallible>(bytes)]).chain(stream::pending())),
        false => Body::from(bytes),
    }))
}

/// An OAuth error for a request that never reaches the world.
pub(super) fn refusal(status: StatusCode, description: &str) -> Response<Body> {
    (status, Json(serde_json::json!({"error": "invalid_request", "error_description": description}))).into_response()
}
