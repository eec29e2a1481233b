//! Which authorities a server's certificate may come from.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use profiles::{Loaded, read_text};
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use super::pinned::PinningVerifier;

#[derive(Default)]
pub struct Trust {
    /// Each `ca` of the profile, read at the start.
    files: HashMap<PathBuf, (Vec<CertificateDer<'static>>, Configs)>,
    /// Trusted beside the system's.
    company: Vec<CertificateDer<'static>>,
    /// Reading these takes milliseconds, so it waits for first use.
    system: OnceLock<Option<Configs>>,
}

struct Configs {
    http1: Arc<ClientConfig>,
    http2: Arc<ClientConfig>,
}

impl Trust {
    pub fn load(loaded: &Loaded) -> Result<Self, profiles::Error> {
        let profile = &loaded.profile;
        let keys = |keys: &[&str]| keys.iter().map(|&key| key.to_owned()).collect::<Vec<_>>();
        let of_hosts =
            profile.hosts.iter().map(|(pattern, host)| (keys(&["hosts", &pattern.to_string()]), host.ca.as_ref()));
        let of_credentials = profile.credentials.iter().map(|(name, kind)| (keys(&["credentials", name]), kind.ca()));
        let of_point = profile.policy.authzen.iter().map(|point| (keys(&["policy", "authzen"]), point.ca.as_ref()));
        let mut files = HashMap::new();
        for (table, path) in
            of_hosts.chain(of_credentials).chain(of_point).chain([(keys(&["network"]), profile.network.ca.as_ref())])
        {
            let Some(path) = path.filter(|path| !files.contains_key(*path)) else { continue };
            let read = read_authorities(path).map_err(|problem| {
                let keys: Vec<_> = table.iter().map(String::as_str).chain(["ca"]).collect();
                profiles::Error::new(loaded.place(&keys), problem)
            })?;
            files.insert(path.clone(), read);
        }
        let company = profile.network.ca.as_ref().and_then(|path| files.get(path)).map(|(found, _)| found.clone());
        Ok(Self { files, company: company.unwrap_or_default(), system: OnceLock::new() })
    }

    /// For a `ca` that is not the profile's.
    pub(crate) fn with(mut self, ca: Option<&Path>) -> Result<Self, String> {
        self.files.extend(ca.map(|path| read_authorities(path).map(|read| (path.to_owned(), read))).transpose()?);
        Ok(self)
    }

    fn usual_authorities(&self) -> Vec<CertificateDer<'static>> {
        [rustls_native_certs::load_native_certs().certs, self.company.clone()].concat()
    }

    /// For clients inside that verify a tunnelled host themselves: only the certificates of that `ca`,
    /// and not a key that may share its file. With none, the system's.
    pub fn pem(&self, ca: Option<&Path>) -> String {
        let certificates = match ca {
            Some(path) => self.files.get(path).map(|(certificates, _)| certificates.clone()).unwrap_or_default(),
            None => self.usual_authorities(),
        };
        let block = |certificate| {
            let encoded = BASE64_STANDARD.encode(certificate);
            let lines: Vec<_> = encoded.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
            format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
        };
        certificates.iter().map(block).collect()
    }

    pub(super) fn config(&self, ca: Option<&Path>, offer_http2: bool) -> Option<Arc<ClientConfig>> {
        let configs = match ca {
            Some(path) => &self.files.get(path)?.1,
            None => self
                .system
                .get_or_init(|| {
                    let mut roots = RootCertStore::empty();
                    roots.add_parsable_certificates(self.usual_authorities());
                    Configs::trusting(roots, self.company.clone()).ok()
                })
                .as_ref()?,
        };
        Some(Arc::clone(if offer_http2 { &configs.http2 } else { &configs.http1 }))
    }
}

fn read_authorities(path: &Path) -> Result<(Vec<CertificateDer<'static>>, Configs), String> {
    parse_authorities(path)
        .map_err(|cause| format!("cannot use {}: {cause}\nName a file of certificates in PEM form.", path.display()))
}

fn parse_authorities(path: &Path) -> Result<(Vec<CertificateDer<'static>>, Configs), crate::BoxError> {
    let certificates = CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.clone());
    if roots.is_empty() {
        return Err("it holds no certificate".into());
    }
    Ok((certificates.clone(), Configs::trusting(roots, certificates)?))
}

impl Configs {
    /// A server may also present one of `pinned` itself.
    fn trusting(roots: RootCertStore, pinned: Vec<CertificateDer<'static>>) -> Result<Self, crate::BoxError> {
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), crate::crypto()).build()?;
        let verifier = Arc::new(PinningVerifier { usual, pinned });
        let base = ClientConfig::builder_with_provider(crate::crypto()).with_safe_default_protocol_versions()?;
        let base = base.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        let offering = |protocols: &[&[u8]]| {
            let mut config = base.clone();
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            Arc::new(config)
        };
        Ok(Self { http1: offering(&[b"http/1.1"]), http2: offering(&[b"h2", b"http/1.1"]) })
    }
}
