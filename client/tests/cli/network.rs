//! What stands between a client and its server: a CDN, a load balancer, a proxy, a private certificate.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::stub::{Exchange, Stub};
use crate::user::User;

#[test]
fn a_refresh_that_is_answered_in_gzip_is_saved() {
    let stub = Stub::start(|mut exchange| match exchange.request.path.as_str() {
        "/mcp" => exchange.serve_plainly(),
        "/token" => {
            exchange.begin("200 OK\r\ncontent-type: application/json\r\ncontent-encoding: gzip")?;
            let mut zipped = GzEncoder::new(exchange.socket, Compression::fast());
            write!(zipped, "{}", json!({ "access_token": "access-2", "refresh_token": "refresh-2" }))?;
            zipped.finish().map(drop)
        }
        _ => exchange.reply("404 No", ""),
    });
    let user = User::with_expired_token(&stub.url);
    assert_eq!(user.run("token lab").succeeds(), "access-2\n");
    assert!(user.read("mcp-tokens/lab.json").contains("refresh-2"));
    assert!(stub.seen().iter().all(|request| request.headers["accept-encoding"] == "identity"));
}

#[test]
fn a_load_balancers_cookie_goes_back_to_it_beside_a_configured_one() {
    let stub = Stub::start(|exchange| match exchange.is("initialize") {
        true => {
            let welcome = exchange.success(json!({ "protocolVersion": "2025-11-25" }));
            exchange.reply("200 OK\r\nset-cookie: node=2; Path=/\r\nset-cookie: old=1; Max-Age=0", welcome)
        }
        false => exchange.serve_plainly(),
    });
    User::of(&stub.url, "headers: {Cookie: own=1}").run("test lab").succeeds();
    assert_eq!(stub.await_request("tools/list").headers["cookie"], "own=1; node=2");
}

/// A server that speaks one request on each connection, behind whatever `open` makes of the connection.
fn front<S: Read + Write>(open: impl Fn(TcpStream) -> io::Result<S> + Send + 'static) -> u16 {
    let (stub, listener) = (Stub::start(Exchange::serve_plainly), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    let relay = move |socket| {
        let mut outer = open(socket)?;
        let mut inner = TcpStream::connect(stub.url.split('/').nth(2).unwrap())?;
        let mut request = Vec::new();
        while !is_whole(&request) {
            let mut byte = [0];
            outer.read_exact(&mut byte).map(|()| request.push(byte[0]))?;
        }
        inner.write_all(&request)?;
        io::copy(&mut inner, &mut outer).and_then(|_| outer.flush())
    };
    thread::spawn(move || listener.incoming().flatten().map(relay).for_each(drop));
    port
}

fn is_whole(request: &[u8]) -> bool {
    let text = String::from_utf8_lossy(request);
    let is_json = |body| serde_json::from_str::<Value>(body).is_ok();
    text.split_once("\r\n\r\n").is_some_and(|(head, body)| !head.starts_with("POST") || is_json(body))
}

#[test]
fn a_socks_proxy_is_used_and_an_unknown_kind_is_not_bypassed() {
    let port = front(|mut socket| {
        let (mut greeting, mut request) = ([0; 3], [0; 15]);
        socket.read_exact(&mut greeting)?;
        socket.write_all(&[5, 0])?;
        socket.read_exact(&mut request)?;
        assert_eq!(&request, b"\x05\x01\x00\x03\x08mcp.test\x00\x50");
        socket.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).map(|()| socket)
    });
    let user = User::of("http://mcp.test/mcp", "allow_http: true");
    let test = |proxy: String| user.command("test lab").env("ALL_PROXY", proxy).output().unwrap();
    for scheme in ["socks5h", "socks"] {
        let ran = test(format!("{scheme}://127.0.0.1:{port}/"));
        assert!(ran.status.success(), "{scheme}: {ran:?}");
    }
    let refusal = String::from_utf8(test(format!("quic://me:hunter2@127.0.0.1:{port}")).stderr).unwrap();
    assert!(refusal.contains("ALL_PROXY is not") && !refusal.contains("hunter2"), "{refusal}");
}

/// As `openssl req -x509` makes it.
fn self_signed(name: &str, last_year: i32, is_ca: IsCa) -> (rcgen::Certificate, KeyPair) {
    let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    (params.is_ca, params.not_after) = (is_ca, rcgen::date_time_ymd(last_year, 1, 1));
    (params.self_signed(&key).unwrap(), key)
}

const CA: IsCa = IsCa::Ca(BasicConstraints::Unconstrained);

fn serve_tls((certificate, key): &(rcgen::Certificate, KeyPair), client: Option<&rcgen::Certificate>) -> String {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
        let mut roots = RootCertStore::empty();
        roots.add(client.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(verifier);
    let config = Arc::new(config.with_single_cert(vec![certificate.der().clone()], key).unwrap());
    let port = front(move |socket| Ok(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket)));
    format!("https://127.0.0.1:{port}/mcp")
}

#[test]
fn a_self_signed_certificate_is_trusted_if_it_is_named_current_and_for_this_host() {
    let test = |served: &(rcgen::Certificate, KeyPair), named: &rcgen::Certificate| {
        let user = User::of(&serve_tls(served, None), "ssl_verify: named.pem");
        user.write("named.pem", &named.pem());
        user.run("test lab")
    };
    let (right, other) = (self_signed("127.0.0.1", 2999, CA), self_signed("other.test", 2999, CA));
    let expired = self_signed("127.0.0.1", 2001, CA);
    test(&right, &right.0).succeeds();
    test(&right, &other.0).fails_with("cannot trust");
    test(&other, &other.0).fails_with("not valid for name");
    test(&expired, &expired.0).fails_with("expired");
    User::of(&serve_tls(&expired, None), "ssl_verify: false").run("test lab").succeeds();
}

#[test]
fn a_client_certificate_is_shown() {
    let (server, client) = (self_signed("127.0.0.1", 2999, CA), self_signed("me", 2999, IsCa::NoCa));
    let url = serve_tls(&server, Some(&client.0));
    for (settings, status) in [("client_cert: me.pem, client_key: me.key", 0), ("", 1)] {
        let user = User::of(&url, &format!("ssl_verify: server.pem, {settings}"));
        user.write("server.pem", &server.0.pem());
        user.write("me.pem", &client.0.pem());
        user.write("me.key", &client.1.serialize_pem());
        assert_eq!(user.run("test lab").status, status);
    }
}
