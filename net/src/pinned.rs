//! Accepts a server whose own certificate the profile names as a `ca`, as curl and libpq do.
//!
//! Such a certificate usually calls itself an authority, which WebPKI forbids for a server, and often has its name only
//! in its subject. Its dates, its name and the server's proof of its key are checked as for any other.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

/// In DER, the OID of a common name, and the tags of the two kinds of string that hold one.
const COMMON_NAME: [u8; 5] = [0x06, 3, 0x55, 4, 3];
const STRING_TAGS: [u8; 2] = [0x0c, 0x13];

#[derive(Debug)]
pub struct PinningVerifier {
    pub usual: Arc<WebPkiServerVerifier>,
    pub pinned: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for PinningVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(fault)) if self.pinned.contains(certificate) && has_good_dates(&fault) => {
                check_name(certificate, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// WebPKI checks a certificate's dates first, so it finds these faults only in one that is current.
fn has_good_dates(fault: &CertificateError) -> bool {
    match fault {
        CertificateError::UnknownIssuer | CertificateError::NotValidForNameContext { .. } => true,
        CertificateError::Other(other) => other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity),
        _ => false,
    }
}

/// The common name counts only in a certificate that lists no names.
fn check_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
    match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
        Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
            if presented.is_empty() && has_common_name(certificate, &name.to_str()) =>
        {
            Ok(())
        }
        verdict => verdict,
    }
}

fn has_common_name(certificate: &CertificateDer<'_>, name: &str) -> bool {
    let Ok(certificate) = webpki::EndEntityCert::try_from(certificate) else { return false };
    certificate.subject().windows(COMMON_NAME.len() + 2 + name.len()).any(|attribute| {
        matches!(attribute.strip_prefix(&COMMON_NAME), Some([tag, length, value @ ..])
            if STRING_TAGS.contains(tag) && usize::from(*length) == name.len() && value.eq_ignore_ascii_case(name.as_bytes()))
    })
}
