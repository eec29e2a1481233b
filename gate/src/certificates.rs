//! What the gate shows to the session's clients: a certificate for each host, from the session's own authority, and an
//! SSH host key.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ipc::SessionKeys;
use net::{BoxError, lock};
use profiles::HostName;
use rcgen::{
    CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use time::{Duration, OffsetDateTime};

const MAX_CACHED: usize = 256;

pub struct Certificates {
    issuer: Issuer<'static, KeyPair>,
    /// Each with when it was made.
    servers: Mutex<HashMap<HostName, (OffsetDateTime, Arc<ServerConfig>)>>,
    ssh_seed: [u8; 32],
}

impl Certificates {
    pub fn new(SessionKeys { ca_name, ca_key, ssh_seed }: &SessionKeys) -> Result<Self, rcgen::Error> {
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&ca_key.0[..].into(), &PKCS_ECDSA_P256_SHA256)?;
        Ok(Self {
            issuer: Issuer::new(params(Vec::new(), ca_name)?, key),
            servers: Mutex::default(),
            ssh_seed: *ssh_seed,
        })
    }

    pub fn ssh_key(&self) -> PrivateKey {
        Ed25519Keypair::from_seed(&self.ssh_seed).into()
    }

    pub fn server_for(&self, host: &HostName) -> Result<Arc<ServerConfig>, BoxError> {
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
        let mut crypto = net::crypto_provider();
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
