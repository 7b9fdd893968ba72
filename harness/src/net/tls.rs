//! A throwaway CA, made on first use. Its key never leaves this process's memory.
//!
//! A host whose name starts with `untrusted.`, `misnamed.` or `expired.` gets a certificate with that flaw.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::server::Acceptor;
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

/// The CA's certificate.
pub fn ca_pem() -> String {
    AUTHORITY.issuer.pem()
}

/// The same in a file, which lasts until it is dropped.
pub fn ca_file(folder: &Path) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix("grantlab-ca-").suffix(".pem").tempfile_in(folder)?;
    file.write_all(ca_pem().as_bytes()).map(|()| file)
}

/// Whether this host is given a certificate that a client must reject.
pub fn is_flawed(host: &str) -> bool {
    flaw(host).is_some()
}

/// Shakes hands as the host that the client names, or as `host` if it names none.
pub(super) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(stream: S, host: &str) -> io::Result<TlsStream<S>> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
    let config = AUTHORITY.config_for(start.client_hello().server_name().unwrap_or(host.trim_matches(['[', ']'])))?;
    start.into_stream(config).await
}

static AUTHORITY: LazyLock<Authority> = LazyLock::new(|| Authority::new().expect("a P-256 key can sign itself"));

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    hosts: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

const HOSTS_KEPT: usize = 256;
const DAY: Duration = Duration::from_secs(86_400);

impl Authority {
    fn new() -> Result<Self, rcgen::Error> {
        let mut params = params("grantlab throwaway CA", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(Self { issuer: CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, hosts: Mutex::default() })
    }

    fn config_for(&self, host: &str) -> io::Result<Arc<ServerConfig>> {
        let mut hosts = self.hosts.lock().expect("no panic while the certificates are locked");
        if let Some(config) = hosts.get(host) {
            return Ok(config.clone());
        }
        if hosts.len() == HOSTS_KEPT {
            hosts.clear();
        }
        let config = Arc::new(self.certify(host).map_err(io::Error::other)?);
        hosts.insert(host.to_owned(), config.clone());
        Ok(config)
    }

    fn certify(&self, host: &str) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let name = if flaw(host) == Some("misnamed.") { "another.test" } else { host };
        let mut params = params("grantlab site", vec![name.to_owned()])?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        if flaw(host) == Some("expired.") {
            params.not_after = params.not_before + DAY;
        }
        let key = KeyPair::generate()?;
        let certificate = match flaw(host) {
            Some("untrusted.") => params.self_signed(&key)?,
            _ => params.signed_by(&key, &self.issuer)?,
        };
        let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(builder.with_single_cert(vec![certificate.into()], key.into())?)
    }
}

/// Some platforms reject a certificate that lasts much over a year.
fn params(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, subject);
    (params.not_before, params.not_after) = (now - 2 * DAY, now + 90 * DAY);
    Ok(params)
}

fn flaw(host: &str) -> Option<&'static str> {
    ["untrusted.", "misnamed.", "expired."].into_iter().find(|prefix| host.starts_with(prefix))
}
