//! Which authorities a server's certificate may come from.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use net::{BoxError, DialError, TlsClient, TrustRoots};
use profiles::{Loaded, read_text};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

type CertificateList = Vec<CertificateDer<'static>>;

#[derive(Default)]
pub struct Trust {
    /// Each `ca` of the profile, read once.
    files: HashMap<PathBuf, (CertificateList, Arc<TlsClient>)>,
    /// Trusted beside the system's.
    company: CertificateList,
    /// Reading the system's authorities takes milliseconds, so it waits for first use.
    system: OnceLock<Option<Arc<TlsClient>>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}\nName a file of certificates in PEM form.", path.display())]
pub struct TrustError {
    path: PathBuf,
    cause: BoxError,
}

impl Trust {
    pub fn load(loaded: &Loaded) -> Result<Self, profiles::Error> {
        Self::default().extended(loaded)
    }

    /// A file that is known already is not read again, since the session may have changed it.
    pub fn extended(&self, loaded: &Loaded) -> Result<Self, profiles::Error> {
        let profile = &loaded.profile;
        let keys = |keys: &[&str]| keys.iter().map(|&key| key.to_owned()).collect::<Vec<_>>();
        let of_hosts =
            profile.hosts.iter().map(|(pattern, host)| (keys(&["hosts", &pattern.to_string()]), host.ca.as_ref()));
        let of_credentials = profile.credentials.iter().map(|(name, kind)| (keys(&["credentials", name]), kind.ca()));
        let of_point = profile.policy.authzen.iter().map(|point| (keys(&["policy", "authzen"]), point.ca.as_ref()));
        let mut files = self.files.clone();
        for (table, path) in
            of_hosts.chain(of_credentials).chain(of_point).chain([(keys(&["network"]), profile.network.ca.as_ref())])
        {
            let Some(path) = path.filter(|path| !files.contains_key(*path)) else { continue };
            let read = read_authorities(path).map_err(|problem| {
                let keys: Vec<_> = table.iter().map(String::as_str).chain(["ca"]).collect();
                profiles::Error::new(loaded.place(&keys), problem.to_string())
            })?;
            files.insert(path.clone(), read);
        }
        let company = profile.network.ca.as_ref().and_then(|path| files.get(path)).map(|(found, _)| found.clone());
        Ok(Self { files, company: company.unwrap_or_default(), system: OnceLock::new() })
    }

    /// For a `ca` that is not the profile's.
    pub(crate) fn with(mut self, ca: Option<&Path>) -> Result<Self, TrustError> {
        self.files.extend(ca.map(|path| read_authorities(path).map(|read| (path.to_owned(), read))).transpose()?);
        Ok(self)
    }

    /// Only the certificates of that `ca`, and not a key that may share its file. With none, the system's.
    pub(crate) fn roots(&self, ca: Option<&Path>) -> TrustRoots {
        let Some(path) = ca else {
            let authorities = [rustls_native_certs::load_native_certs().certs, self.company.clone()].concat();
            return TrustRoots { authorities, pinned: self.company.clone() };
        };
        let certificates = self.files.get(path).map(|(certificates, _)| certificates.clone()).unwrap_or_default();
        TrustRoots { authorities: certificates.clone(), pinned: certificates }
    }

    /// For clients inside that verify a tunnelled host themselves.
    pub fn pem(&self, ca: Option<&Path>) -> String {
        let block = |certificate| {
            let encoded = BASE64_STANDARD.encode(certificate);
            let lines: Vec<_> = encoded.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
            format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
        };
        self.roots(ca).authorities.iter().map(block).collect()
    }

    pub(super) fn client(&self, ca: Option<&Path>) -> Result<Arc<TlsClient>, DialError> {
        let client = match ca {
            Some(path) => self.files.get(path).map(|(_, client)| client),
            None => self.system.get_or_init(|| TlsClient::trusting(self.roots(None)).ok().map(Arc::new)).as_ref(),
        };
        client.cloned().ok_or_else(DialError::no_authorities)
    }
}

fn read_authorities(path: &Path) -> Result<(CertificateList, Arc<TlsClient>), TrustError> {
    let read = || {
        let certificates: CertificateList =
            CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect::<Result<_, _>>()?;
        let roots = TrustRoots { authorities: certificates.clone(), pinned: certificates.clone() };
        Ok((certificates, TlsClient::trusting(roots)?.into()))
    };
    read().map_err(|cause| TrustError { path: path.to_owned(), cause })
}
