//! Which authorities a server's certificate may come from, and which certificate the gate presents to it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use net::{BoxError, DialError, TlsClient, TrustRoots};
use profiles::{Credential, Host, HostPattern, Kubernetes, Loaded, read_text};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;

use super::client_certificate;
use crate::kubeconfig::Cluster;

type CertificateList = Vec<CertificateDer<'static>>;

#[derive(Default)]
pub struct Trust {
    /// Each `ca` of the profile, read once.
    files: HashMap<PathBuf, (CertificateList, Arc<TlsClient>)>,
    /// Trusted beside the system's.
    company: CertificateList,
    /// Reading the system's authorities takes milliseconds, so it waits for first use.
    system: OnceLock<Option<Arc<TlsClient>>>,
    /// By the files of the certificate and of its key.
    certificates: HashMap<(PathBuf, Option<PathBuf>), Arc<CertifiedKey>>,
    /// By the name of the credential.
    clusters: HashMap<String, Arc<TrustedCluster>>,
}

/// A context of the user's kubeconfig, as it was when its credential came into the session.
pub struct TrustedCluster {
    settings: Kubernetes,
    pub cluster: Cluster,
    pub roots: Option<TrustRoots>,
    pub certificate: Option<Arc<CertifiedKey>>,
}

#[derive(Debug, thiserror::Error)]
enum CertificateError {
    #[error("cannot use {} as a client certificate: {cause}\nName files in PEM form.", path.display())]
    Files { path: PathBuf, cause: BoxError },
    #[error("cannot use the certificates of the kubeconfig: {0}\nCheck it with `kubectl get --raw /api`.")]
    InKubeconfig(BoxError),
    #[error(
        "the credential `{name}` is for {server}, and so is sent to no other host\nName this entry [hosts.\"{host}\"], or give the credential another `context`."
    )]
    OtherServer { name: String, server: String, host: HostPattern },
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
        let (certificates, clusters) = (self.certificates.clone(), self.clusters.clone());
        let mut trust =
            Self { files, company: company.unwrap_or_default(), system: OnceLock::new(), certificates, clusters };
        for (name, credential) in &profile.credentials {
            let at =
                |problem: BoxError| profiles::Error::new(loaded.place(&["credentials", name]), problem.to_string());
            if let Credential::Kubernetes(settings) = credential
                && trust.clusters.get(name).is_none_or(|known| known.settings != *settings)
            {
                trust.clusters.insert(name.clone(), TrustedCluster::read(settings).map_err(at)?.into());
            }
        }
        trust.clusters.retain(|name, _| matches!(profile.credentials.get(name), Some(Credential::Kubernetes(_))));
        for (pattern, host) in profile.hosts.iter() {
            let at = |problem: CertificateError| {
                profiles::Error::new(loaded.place(&["hosts", &pattern.to_string()]), problem.to_string())
            };
            trust.add_host(pattern, host).map_err(at)?;
        }
        Ok(trust)
    }

    fn add_host(&mut self, pattern: &HostPattern, host: &Host) -> Result<(), CertificateError> {
        for name in host.credential.iter().chain(&host.fallback) {
            let Some(Cluster { server, destination: (own, port), .. }) =
                self.clusters.get(name).map(|known| &known.cluster)
            else {
                continue;
            };
            let is_same_name = pattern.name == *own || (pattern.is_loopback() && own.is_loopback());
            if pattern.subdomains || !is_same_name || !pattern.ports().contains(port) {
                return Err(CertificateError::OtherServer {
                    name: name.clone(),
                    server: server.clone(),
                    host: HostPattern::exactly(own, *port),
                });
            }
        }
        let files = host.client_certificate.clone().map(|path| (path, host.client_key.clone()));
        if let Some(files @ (path, key)) = files.as_ref().filter(|files| !self.certificates.contains_key(*files)) {
            let read = || {
                client_certificate(
                    &[Some(path), key.as_ref()]
                        .into_iter()
                        .flatten()
                        .map(|path| read_text(path))
                        .collect::<Result<Vec<_>, _>>()?
                        .join("\n"),
                )
            };
            self.certificates
                .insert(files.clone(), read().map_err(|cause| CertificateError::Files { path: path.clone(), cause })?);
        }
        Ok(())
    }

    pub(crate) fn cluster(&self, credential: &str) -> Option<Arc<TrustedCluster>> {
        self.clusters.get(credential).cloned()
    }

    pub(crate) fn roots_of(&self, host: &Host) -> TrustRoots {
        let of_cluster = || self.clusters.get(host.credential.as_ref()?)?.roots.clone();
        host.ca.is_none().then(of_cluster).flatten().unwrap_or_else(|| self.roots(host.ca.as_deref()))
    }

    /// A kubeconfig's own only if the session acts as its user. The server would prefer it to any token.
    pub(crate) fn certificate_of(&self, host: &Host) -> Option<Arc<CertifiedKey>> {
        if let Some(path) = &host.client_certificate {
            return self.certificates.get(&(path.clone(), host.client_key.clone())).cloned();
        }
        self.clusters
            .get(host.credential.as_ref()?)
            .filter(|known| known.settings.service_account.is_none())?
            .certificate
            .clone()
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

impl TrustedCluster {
    fn read(settings: &Kubernetes) -> Result<Self, BoxError> {
        let cluster = Cluster::read(settings)?;
        let roots = |pem: &String| {
            let certificates: CertificateList =
                CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
            Ok(TrustRoots { authorities: certificates.clone(), pinned: certificates })
        };
        let roots = cluster.authorities.as_ref().map(roots).transpose().map_err(CertificateError::InKubeconfig)?;
        let certificate = cluster.certificate.as_ref().map(|pem| client_certificate(pem.expose_secret())).transpose();
        Ok(Self {
            settings: settings.clone(),
            roots,
            certificate: certificate.map_err(CertificateError::InKubeconfig)?,
            cluster,
        })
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
