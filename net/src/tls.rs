//! The client's side of TLS, with a given set of certificate authorities.

use std::sync::Arc;

use profiles::HostName;
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, BufReader};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::error::{DialError, with_dial_timeout};
use crate::pinned::PinningVerifier;
use crate::{BoxError, Duplex};

pub type SecureStream = TlsStream<BufReader<Box<dyn Duplex>>>;

#[derive(Clone, Default)]
pub struct TrustRoots {
    pub authorities: Vec<CertificateDer<'static>>,
    /// A server may also present one of these itself.
    pub pinned: Vec<CertificateDer<'static>>,
}

#[derive(Clone)]
pub struct TlsClient(ClientConfig);

pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

/// Rustls asks for 4 KiB at a time, which would make a system call of each.
pub fn buffered_for_tls<S: AsyncRead>(stream: S) -> BufReader<S> {
    BufReader::with_capacity(64 << 10, stream)
}

impl TlsClient {
    pub fn trusting(TrustRoots { authorities, pinned }: TrustRoots) -> Result<Self, BoxError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        if roots.is_empty() {
            return Err("it holds no certificate".into());
        }
        let crypto = Arc::new(crypto_provider());
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&crypto)).build()?;
        let verifier = Arc::new(PinningVerifier { usual, pinned });
        let builder = ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
        Ok(Self(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()))
    }

    /// The same, with a certificate for a server that asks for one.
    pub fn presenting(&self, certificate: Arc<CertifiedKey>) -> Self {
        let mut config = self.0.clone();
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
        // A resumed session would carry the identity that it began with.
        config.resumption = rustls::client::Resumption::default();
        Self(config)
    }

    /// `protocols` are offered by ALPN.
    pub async fn handshake(
        &self,
        stream: Box<dyn Duplex>,
        host: &HostName,
        protocols: &[&str],
    ) -> Result<SecureStream, DialError> {
        let failed = |cause: &dyn std::fmt::Display| DialError::Tls(cause.to_string());
        let name = ServerName::try_from(host.as_str().to_owned()).map_err(|error| failed(&error))?;
        let mut config = self.0.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, buffered_for_tls(stream));
        with_dial_timeout(async { handshake.await.map_err(|error| failed(&error)) }).await
    }
}
