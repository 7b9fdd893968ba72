//! Which certificates are trusted, and which one is shown.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};

use crate::error::{Result, error};
use crate::{Settings, Verification};

pub(super) fn config(settings: &Settings) -> Result<ClientConfig> {
    let unusable = |cause: rustls::Error| error!(Config, "cannot set up TLS: {cause}");
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let named = match &settings.ssl_verify {
        Verification::File(path) => certificates(&read(path)?, "ssl_verify")?,
        _ => Vec::new(),
    };
    let chains = match settings.ssl_verify {
        Verification::Off => {
            tracing::warn!("ssl_verify is false, so anyone on the way can read this server's tokens");
            None
        }
        _ => Some(rustls_platform_verifier::Verifier::new_with_extra_roots(named.clone(), provider.clone())),
    };
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { chains: chains.transpose().map_err(unusable)?, named, algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(unusable)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match settings.client_cert.is_empty() {
        true => builder.with_no_client_auth(),
        false => {
            let pem = settings.client_cert.iter().map(|path| read(path)).collect::<Result<Vec<_>>>()?.join(&b'\n');
            let key = PrivateKeyDer::from_pem_slice(&pem)
                .map_err(|_| error!(Config, "cannot set up TLS: `client_cert` has no unencrypted PEM key"))?;
            builder.with_client_auth_cert(certificates(&pem, "client_cert")?, key).map_err(unusable)?
        }
    };
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

#[derive(Debug)]
struct Verifier {
    /// Absent if any certificate will do.
    chains: Option<rustls_platform_verifier::Verifier>,
    /// The certificates in the user's `ssl_verify`.
    named: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chains) = &self.chains else { return Ok(ServerCertVerified::assertion()) };
        match chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as a CA's. That is objected to after its dates have
            // been checked, and before its name has.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                    && self.named.iter().any(|named| named == certificate) =>
            {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.chains {
            Some(_) => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.chains {
            Some(_) => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn certificates(pem: &[u8], setting: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or_else(|| error!(Config, "`{setting}` holds no PEM certificate"))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let pem = crate::file::read_file(path, 4 << 20).map_err(|cause| error!(Config, "{cause}"))?;
    pem.ok_or_else(|| error!(Config, "the certificate file {} does not exist", path.display()))
}
