//! Accepts connections and speaks HTTP/1.1 on them. It uses hyper directly, since a gate must be able to cut one.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::body::Body;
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

use super::{Delivery, Handle};
use crate::history::Sender;
use crate::world::Site;

/// The largest request body.
const MAX_BODY: usize = 1 << 20;
/// The largest request line and headers together.
const MAX_HEAD: usize = 64 << 10;

pub(super) async fn accept(handle: Handle, site: Site, listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(connections.spawn(connection(handle.clone(), site, stream))),
            // Out of descriptors: the connection stays queued until another closes.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn connection(handle: Handle, site: Site, mut stream: TcpStream) -> io::Result<()> {
    let (client, server) = (stream.peer_addr()?, stream.local_addr()?);
    let Some(by) = handle.stage().identify(client, server) else { return Ok(()) };
    stream.set_nodelay(true)?;
    // A reset leaves no TIME_WAIT behind; thousands of those would use up the ports that clients listen on.
    let linger = |stream: &TcpStream, time| rustix::net::sockopt::set_socket_linger(stream, time);
    linger(&stream, Some(Duration::ZERO))?;
    serve(&handle, site, by, &mut stream).await;
    if !matches!(rustix::io::read(&stream, &mut [0u8; 1][..]), Ok(0)) {
        // The client is still there, and may not have read all of its last reply.
        linger(&stream, None)?;
    }
    Ok(())
}

/// Answers the requests of one connection until either side ends it.
pub(crate) async fn serve(handle: &Handle, site: Site, by: Sender, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let service = service_fn(|request| Box::pin(answer(handle, site, by, request)));
    let connection = http1::Builder::new().max_buf_size(MAX_HEAD).serve_connection(TokioIo::new(stream), service);
    let _ = connection.without_shutdown().await;
}

async fn answer(handle: &Handle, site: Site, by: Sender, request: Request<Incoming>) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = match Limited::new(body, MAX_BODY).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return too_large(),
        Err(error) => return Err(io::Error::other(error)),
    };
    let Delivery { response, keep_open } =
        handle.exchange(site, by, Request::from_parts(head, body)).await.ok_or(io::ErrorKind::ConnectionAborted)?;
    Ok(response.map(|bytes| match keep_open {
        true => Body::from_stream(stream::iter([Ok::<_, Infallible>(bytes)]).chain(stream::pending())),
        false => Body::from(bytes),
    }))
}

fn too_large() -> io::Result<Response<Body>> {
    let description = format!("the request body is larger than {MAX_BODY} bytes");
    let body = serde_json::json!({"error": "invalid_request", "error_description": description}).to_string();
    let head = Response::builder().status(StatusCode::PAYLOAD_TOO_LARGE).header("content-type", "application/json");
    head.body(Body::from(body)).map_err(io::Error::other)
}
