//! Connections to real servers. The supervisor dials each, and the gate adds TLS and keeps it for reuse.

use std::collections::HashMap;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use http::{Request, Response, Uri, Version};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use ipc::{Base64, Connected, GateRequest, RemoteError, RootCertificates};
use net::{
    Body, DialError, Duplex, HttpStream, Relayed, SecureStream, TlsClient, TrustRoots, destination, http_client, lock,
};
use profiles::{HostName, Hosts, Protocol};
use tokio::sync::OnceCell;

use crate::permit::Ticket;
use crate::remote_key;
use crate::server_socket::ServerSocket;
use crate::supervisor::Supervisor;

pub struct ServerPool {
    dialler: Arc<Dialler>,
    /// A client gets the version that it spoke, where the server has it.
    http1: Client<PoolConnector, Body>,
    http2: Client<PoolConnector, Body>,
}

/// With whether it has a certificate of its own.
type LazyTlsClient = OnceCell<(Arc<TlsClient>, bool)>;

/// What makes the TLS of two hosts the same.
#[derive(PartialEq, Eq, Hash)]
enum TlsSettings {
    Authorities(Option<PathBuf>),
    /// It may have a client certificate, or authorities that no file of the profile names.
    Own(HostName, u16),
}

struct Dialler {
    supervisor: Arc<Supervisor>,
    hosts: Arc<Hosts>,
    tls: Mutex<HashMap<TlsSettings, Arc<LazyTlsClient>>>,
}

#[derive(Clone)]
struct PoolConnector {
    dialler: Arc<Dialler>,
    wants_http2: bool,
}

impl ServerPool {
    pub fn new(supervisor: Arc<Supervisor>, hosts: Arc<Hosts>) -> Self {
        let dialler = Arc::new(Dialler { supervisor, hosts, tls: Mutex::default() });
        let [http1, http2] =
            [false, true].map(|wants_http2| http_client(PoolConnector { dialler: Arc::clone(&dialler), wants_http2 }));
        Self { dialler, http1, http2 }
    }

    pub async fn send(&self, ticket: &Ticket, mut request: Request<Body>) -> Result<Response<Incoming>, DialError> {
        if destination(request.uri())? != (ticket.host.clone(), ticket.port) {
            return Err(DialError::Exchange("the request is not the one that was permitted".into()));
        }
        let client = if request.version() == Version::HTTP_2 { &self.http2 } else { &self.http1 };
        // The connection decides the version that is really spoken.
        *request.version_mut() = Version::HTTP_11;
        let response = client.request(request).await.map_err(|error| DialError::from(&error))?;
        let failure =
            response.extensions().get::<Relayed>().and_then(|_| response.headers().get(Connected::RELAY_FAILED));
        failure.and_then(|error| serde_json::from_slice(error.as_bytes()).ok()).map_or(Ok(response), Err)
    }

    pub async fn dial(&self, ticket: &Ticket) -> Result<Box<dyn Duplex>, DialError> {
        Ok(self.dialler.dial(&ticket.host, ticket.port, false).await?)
    }

    /// For a protocol that turns to TLS after its first words.
    pub async fn start_tls(
        &self,
        Ticket { host, port, .. }: &Ticket,
        stream: Box<dyn Duplex>,
        protocols: &'static [&'static str],
    ) -> Result<Box<dyn Duplex>, DialError> {
        Ok(Box::new(self.dialler.handshake(stream, host, *port, protocols).await?))
    }
}

impl Dialler {
    async fn dial(&self, host: &HostName, port: u16, is_plain_http: bool) -> Result<Box<ServerSocket>, DialError> {
        let request = GateRequest::Connect { host: host.clone(), port, is_plain_http };
        ServerSocket::ask(&self.supervisor, &request).await.map(Box::new).map_err(as_dial_error)
    }

    async fn handshake(
        &self,
        stream: Box<dyn Duplex>,
        host: &HostName,
        port: u16,
        protocols: &'static [&'static str],
    ) -> Result<SecureStream, DialError> {
        let (client, signs) = self.tls(host, port).await?;
        if !signs {
            return client.handshake(stream, host, protocols).await;
        }
        // Its signer blocks until the supervisor has answered, and this thread must be free to read that.
        let (runtime, host) = (tokio::runtime::Handle::current(), host.clone());
        let done = tokio::task::spawn_blocking(move || runtime.block_on(client.handshake(stream, &host, protocols)));
        done.await.map_err(|error| DialError::Tls(error.to_string()))?
    }

    async fn tls(&self, host: &HostName, port: u16) -> Result<(Arc<TlsClient>, bool), DialError> {
        let settings = match self.hosts.find(host, port).map(|(_, entry)| entry) {
            Some(entry) if entry.client_certificate.is_some() || entry.protocol == Some(Protocol::Kubernetes) => {
                TlsSettings::Own(host.clone(), port)
            }
            entry => TlsSettings::Authorities(entry.and_then(|entry| entry.ca.clone())),
        };
        let client = Arc::clone(lock(&self.tls).entry(settings).or_default());
        let fetch = || async {
            let asked = self.supervisor.ask(&GateRequest::TrustRoots { host: host.clone(), port }).await;
            let RootCertificates { authorities, pinned, client: certificate } = asked.map_err(as_dial_error)?;
            let [authorities, pinned] =
                [authorities, pinned].map(|list| list.into_iter().map(|Base64(der)| der.into()).collect());
            let client =
                TlsClient::trusting(TrustRoots { authorities, pinned }).map_err(|_| DialError::no_authorities())?;
            Ok(match certificate {
                Some(certificate) => {
                    (client.presenting(remote_key::certified(certificate, &self.supervisor, host, port)).into(), true)
                }
                None => (client.into(), false),
            })
        };
        client.get_or_try_init(fetch).await.cloned()
    }
}

fn as_dial_error(error: RemoteError) -> DialError {
    if let RemoteError::Dial(error) = error { error } else { DialError::Connect(error.to_string()) }
}

impl PoolConnector {
    async fn connect(self, uri: Uri) -> Result<HttpStream, DialError> {
        let (host, port) = destination(&uri)?;
        let is_plain = uri.scheme_str() == Some("http");
        match self.dialler.dial(&host, port, is_plain).await? {
            stream if stream.is_relayed => Ok(HttpStream::relayed(stream)),
            stream if is_plain => Ok(HttpStream::plain(stream, self.wants_http2)),
            stream => {
                let protocols: &[_] = if self.wants_http2 { &["h2", "http/1.1"] } else { &["http/1.1"] };
                self.dialler.handshake(stream, &host, port, protocols).await.map(HttpStream::negotiated)
            }
        }
    }
}

impl tower_service::Service<Uri> for PoolConnector {
    type Response = HttpStream;
    type Error = DialError;
    type Future = Pin<Box<dyn Future<Output = Result<HttpStream, DialError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), DialError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}
