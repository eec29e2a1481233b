//! The session's certificate authority and SSH host key. They exist only in memory, and only the session trusts them.
//! The supervisor makes them, since the sandbox needs their public halves before any gate has started.

use ipc::{Base64, SessionKeys};
use profiles::{Credential, Profile};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::private::Ed25519Keypair;

pub struct SessionAuthority {
    pub(crate) keys: SessionKeys,
    pem: String,
}

impl SessionAuthority {
    pub fn new(session: &str) -> Result<Self, rcgen::Error> {
        let ca_name = format!("Stockade session {session}");
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, &ca_name);
        // Its key ends with the session, whatever the clock says by then.
        params.not_before = rcgen::date_time_ymd(2000, 1, 1);
        params.not_after = rcgen::date_time_ymd(2100, 1, 1);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let pem = params.self_signed(&key)?.pem();
        let mut ssh_seed = [0; 32];
        aws_lc_rs::rand::fill(&mut ssh_seed).map_err(|_| rcgen::Error::RingUnspecified)?;
        Ok(Self { keys: SessionKeys { ca_name, ca_key: Base64(key.serialize_der()), ssh_seed }, pem })
    }

    pub fn certificate_pem(&self) -> &str {
        &self.pem
    }

    pub fn ssh_host_key(&self) -> SshHostKey {
        SshHostKey(self.keys.ssh_seed)
    }
}

/// That which the gate shows to SSH clients.
#[derive(Clone)]
pub struct SshHostKey([u8; 32]);

impl SshHostKey {
    /// A known_hosts file for the hosts whose SSH the gate answers, if there are any.
    pub fn known_hosts(&self, profile: &Profile) -> Option<String> {
        let is_ssh = |name: &String| matches!(profile.credentials.get(name), Some(Credential::Ssh(_)));
        let hosts = profile.hosts.iter().filter(|(_, host)| host.credential.as_ref().is_some_and(is_ssh));
        let names = hosts.map(|(pattern, _)| {
            let name = format!("{}{}", if pattern.subdomains { "*." } else { "" }, pattern.name);
            pattern.port.filter(|port| *port != 22).map_or_else(|| name.clone(), |port| format!("[{name}]:{port}"))
        });
        let names = Some(names.collect::<Vec<_>>().join(",")).filter(|names| !names.is_empty())?;
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&self.0));
        Some(format!("{names} {}\n", key.public_key().to_openssh().ok()?))
    }
}
