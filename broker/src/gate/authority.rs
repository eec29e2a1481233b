//! The session's certificate authority, and its SSH host key. Both keys exist only in this process's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use profiles::{Credential, HostName, Profile};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256,
};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use time::{Duration, OffsetDateTime};

use crate::{BoxError, lock};

const MAX_CACHED: usize = 256;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    /// Each with when it was made.
    servers: Mutex<HashMap<HostName, (OffsetDateTime, Arc<ServerConfig>)>>,
    ssh_seed: [u8; 32],
    ssh_key: OnceLock<PrivateKey>,
}

impl Authority {
    pub fn new(session: &str) -> Result<Self, rcgen::Error> {
        let mut params = params(Vec::new(), &format!("Stockade session {session}"))?;
        // Its key ends with the session, whatever the clock says by then.
        (params.not_before, params.not_after) = (rcgen::date_time_ymd(2000, 1, 1), rcgen::date_time_ymd(2100, 1, 1));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let pem = params.self_signed(&key)?.pem();
        let mut ssh_seed = [0; 32];
        aws_lc_rs::rand::fill(&mut ssh_seed).map_err(|_| rcgen::Error::RingUnspecified)?;
        Ok(Self {
            issuer: Issuer::new(params, key),
            pem,
            servers: Mutex::default(),
            ssh_seed,
            ssh_key: OnceLock::new(),
        })
    }

    pub(super) fn ssh_key(&self) -> &PrivateKey {
        self.ssh_key.get_or_init(|| Ed25519Keypair::from_seed(&self.ssh_seed).into())
    }

    /// A known_hosts file for the hosts whose SSH the gate answers, if there are any.
    pub fn known_hosts(&self, profile: &Profile) -> Option<String> {
        let is_ssh = |name: &String| matches!(profile.credentials.get(name), Some(Credential::Ssh(_)));
        let hosts = profile.hosts.iter().filter(|(_, host)| host.credential.as_ref().is_some_and(is_ssh));
        let names = hosts.map(|(pattern, _)| {
            let name = format!("{}{}", if pattern.subdomains { "*." } else { "" }, pattern.name);
            pattern.port.filter(|port| *port != 22).map_or_else(|| name.clone(), |port| format!("[{name}]:{port}"))
        });
        let names = Some(names.collect::<Vec<_>>().join(",")).filter(|names| !names.is_empty())?;
        Some(format!("{names} {}\n", self.ssh_key().public_key().to_openssh().ok()?))
    }

    pub fn certificate_pem(&self) -> &str {
        &self.pem
    }

    pub(super) fn server_for(&self, host: &HostName) -> Result<Arc<ServerConfig>, BoxError> {
        let mut servers = lock(&self.servers);
        let now = OffsetDateTime::now_utc();
        if let Some((_, server)) = servers.get(host).filter(|(made, _)| (now - *made).abs() < Duration::hours(12)) {
            return Ok(Arc::clone(server));
        }
        if servers.len() >= MAX_CACHED {
            servers.clear();
        }
        let server = Arc::new(self.issue(host)?);
        servers.insert(host.clone(), (now, Arc::clone(&server)));
        Ok(server)
    }

    /// Strict verifiers, such as Python's, insist on the key identifiers and usages.
    fn issue(&self, host: &HostName) -> Result<ServerConfig, BoxError> {
        let mut params = params(vec![host.as_str().to_owned()], "Stockade gate")?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        // This hop never leaves the machine, so it takes the cheapest cipher.
        let mut crypto = rustls::crypto::aws_lc_rs::default_provider();
        crypto.cipher_suites.sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
        let server = ServerConfig::builder_with_provider(crypto.into()).with_safe_default_protocol_versions()?;
        let mut server = server.with_no_client_auth().with_single_cert(chain, key.into())?;
        server.ignore_client_order = true;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(server)
    }
}

fn params(names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = params.not_before + Duration::days(180);
    Ok(params)
}
