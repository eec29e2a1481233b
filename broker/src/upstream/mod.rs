//! The way out: resolving names and dialling servers, for the gate and for the broker's own calls.

mod address;
mod certificates;
mod connector;
mod dial;
mod proxy;
mod relay;
mod trust;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use net::{Body, Current, DialError, Duplex, TlsClient, TrustRoots};
use profiles::{HostName, Hosts};
use rustls::sign::CertifiedKey;

pub use self::address::is_public;
pub use self::certificates::{client_certificate, schemes_of, sign_handshake};
use self::connector::{Connector, Link};
use self::dial::DialTarget;
pub use self::dial::{private_address_of, unpublic_address_of};
pub use self::proxy::Proxies;
use self::relay::ProxyRelay;
pub use self::trust::{Trust, TrustedCluster};
use crate::async_thread::socket_pair;

pub type Client = hyper_util::client::legacy::Client<Connector, Body>;

pub struct Upstream(Current<Dialler>);

/// For one version of the session's grants.
struct Dialler {
    connector: Connector,
    to_proxy: OnceLock<Client>,
}

impl Dialler {
    fn new(hosts: Arc<Hosts>, trust: Trust, proxies: Proxies) -> Self {
        let connector = Connector { hosts, trust: Arc::new(trust), proxies: Arc::new(proxies), ca: None, tls: None };
        Self { connector, to_proxy: OnceLock::new() }
    }
}

impl Upstream {
    pub fn new(hosts: Arc<Hosts>, trust: Trust, proxies: Proxies) -> Self {
        Self(Current::new(Dialler::new(hosts, trust, proxies)))
    }

    pub fn replace(&self, hosts: Arc<Hosts>, trust: Trust, proxies: Proxies) {
        self.0.set(Dialler::new(hosts, trust, proxies));
    }

    pub fn trust(&self) -> Arc<Trust> {
        Arc::clone(&self.0.get().connector.trust)
    }

    /// A socket that leads to this host and nowhere else, and whether it does so by way of a [`ProxyRelay`].
    /// The caller has checked that a permit covers it.
    pub async fn dial_for_gate(
        &self,
        host: &HostName,
        port: u16,
        is_plain_http: bool,
    ) -> Result<(OwnedFd, bool), DialError> {
        let dialler = self.0.get();
        let failed = |error: std::io::Error| DialError::Connect(error.to_string());
        let target = DialTarget::permitted(&dialler.connector.hosts, host, port)?;
        if let Some(proxy) = dialler.connector.forwarding_proxy(host, port).filter(|_| is_plain_http) {
            let authority = if port == 80 { host.to_string() } else { format!("{host}:{port}") };
            let authority = authority.parse().map_err(|error| DialError::Exchange(format!("{error}")))?;
            let client = dialler.to_proxy.get_or_init(|| self.own_client(None)).clone();
            let (own, gates) = socket_pair().map_err(failed)?;
            tokio::spawn(ProxyRelay { client, proxy, authority }.serve(own));
            return Ok((gates.into(), true));
        }
        let socket = match dialler.connector.reach(&target, is_plain_http).await? {
            Link::Socket(socket) => socket.into_std().map_err(failed)?.into(),
            Link::Wrapped(stream) => unwrapped(stream).map_err(failed)?.into(),
        };
        Ok((socket, false))
    }

    /// For SSH, which the supervisor speaks itself. The caller has checked that a permit covers it.
    pub async fn dial(&self, host: &HostName, port: u16) -> Result<Box<dyn Duplex>, DialError> {
        let dialler = self.0.get();
        Ok(dialler.connector.reach(&DialTarget::permitted(&dialler.connector.hosts, host, port)?, false).await?.boxed())
    }

    pub async fn dial_jump_host(&self, host: &HostName, port: u16) -> Result<Box<dyn Duplex>, DialError> {
        let dialler = self.0.get();
        Ok(dialler.connector.reach(&DialTarget::configured(&dialler.connector.hosts, host, port), false).await?.boxed())
    }

    pub fn trust_roots(&self, host: &HostName, port: u16) -> TrustRoots {
        let dialler = self.0.get();
        let Connector { hosts, trust, .. } = &dialler.connector;
        hosts.find(host, port).map_or_else(|| trust.roots(None), |(_, entry)| trust.roots_of(entry))
    }

    pub fn certificate_for(&self, host: &HostName, port: u16) -> Option<Arc<CertifiedKey>> {
        let Connector { hosts, trust, .. } = &self.0.get().connector;
        trust.certificate_of(hosts.find(host, port)?.1)
    }

    /// For the calls that Stockade makes as the kubeconfig's user. `certificate` takes the place of that user's own.
    pub fn cluster_client(
        &self,
        cluster: &TrustedCluster,
        certificate: Option<Arc<CertifiedKey>>,
    ) -> Result<Client, DialError> {
        let (host, port) = &cluster.cluster.destination;
        let roots = cluster.roots.clone().unwrap_or_else(|| self.trust_roots(host, *port));
        let tls = TlsClient::trusting(roots).map_err(|_| DialError::no_authorities())?;
        let tls =
            certificate.or_else(|| cluster.certificate.clone()).map_or_else(|| tls.clone(), |key| tls.presenting(key));
        Ok(net::http_client(Connector { tls: Some(tls.into()), ..self.0.get().connector.clone() }))
    }

    /// For Stockade's own calls, which need no permit: to a token service, a decision point or a team's server that
    /// the profile names. A session chooses none of their destinations.
    pub fn own_client(&self, ca: Option<PathBuf>) -> Client {
        net::http_client(Connector { ca, ..self.0.get().connector.clone() })
    }
}

/// Only a descriptor can be handed on, so the supervisor copies such a stream's bytes.
fn unwrapped(mut stream: Box<dyn Duplex>) -> std::io::Result<UnixStream> {
    let (mut own, gates) = socket_pair()?;
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut own, &mut stream).await });
    Ok(gates)
}
