//! A client certificate whose key stays in the supervisor. That signs each handshake, so the gate never holds the key.

use std::fmt;
use std::sync::{Arc, mpsc};

use ipc::{Base64, ClientCertificate, GateRequest};
use profiles::HostName;
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use tokio::runtime::Handle;

use crate::supervisor::Supervisor;

#[derive(Clone)]
struct RemoteKey {
    supervisor: Arc<Supervisor>,
    runtime: Handle,
    host: HostName,
    port: u16,
    /// With the best first.
    schemes: Vec<SignatureScheme>,
}

/// A handshake with it blocks, and so must not run on the runtime's own thread.
pub fn certified(
    certificate: ClientCertificate,
    supervisor: &Arc<Supervisor>,
    host: &HostName,
    port: u16,
) -> Arc<CertifiedKey> {
    let schemes = certificate.schemes.into_iter().map(SignatureScheme::from).collect();
    let key =
        RemoteKey { supervisor: Arc::clone(supervisor), runtime: Handle::current(), host: host.clone(), port, schemes };
    CertifiedKey::new(certificate.chain.into_iter().map(|Base64(der)| der.into()).collect(), Arc::new(key)).into()
}

impl SigningKey for RemoteKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let chosen = *self.schemes.iter().find(|scheme| offered.contains(scheme))?;
        Some(Box::new(Self { schemes: vec![chosen], ..self.clone() }))
    }

    /// Only a server is asked this.
    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::Anonymous
    }
}

impl Signer for RemoteKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let (host, port, scheme) = (self.host.clone(), self.port, self.scheme().into());
        let request = GateRequest::SignHandshake { host, port, scheme, message: Base64(message.into()) };
        let (supervisor, (sender, reply)) = (Arc::clone(&self.supervisor), mpsc::channel());
        self.runtime.spawn(async move { drop(sender.send(supervisor.ask(&request).await)) });
        let failed =
            |cause: &dyn fmt::Display| rustls::Error::General(format!("the client certificate did not sign: {cause}"));
        let Base64(signature) = reply.recv().map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause))?;
        Ok(signature)
    }

    fn scheme(&self) -> SignatureScheme {
        self.schemes.first().copied().unwrap_or(SignatureScheme::Unknown(0))
    }
}

impl fmt::Debug for RemoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the key for {}", self.host)
    }
}
