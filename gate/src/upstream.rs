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
use net::{Body, DialError, Duplex, HttpStream, Relayed, TlsClient, TrustRoots, destination, http_client, lock};
use profiles::{HostName, Hosts};
use tokio::sync::OnceCell;

use crate::permit::Ticket;
use crate::server_socket::ServerSocket;
use crate::supervisor::Supervisor;

pub struct ServerPool {
    dialler: Arc<Dialler>,
    /// A client gets the version that it spoke, where the server has it.
    http1: Client<PoolConnector, Body>,
    http2: Client<PoolConnector, Body>,
}

type LazyTlsClient = OnceCell<Arc<TlsClient>>;

struct Dialler {
    supervisor: Arc<Supervisor>,
    hosts: Arc<Hosts>,
    /// By the `ca` of a host's entry.
    tls: Mutex<HashMap<Option<PathBuf>, Arc<LazyTlsClient>>>,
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
        protocol: &str,
    ) -> Result<Box<dyn Duplex>, DialError> {
        Ok(Box::new(self.dialler.tls(host, *port).await?.handshake(stream, host, &[protocol]).await?))
    }
}

impl Dialler {
    async fn dial(&self, host: &HostName, port: u16, is_plain_http: bool) -> Result<Box<ServerSocket>, DialError> {
        let request = GateRequest::Connect { host: host.clone(), port, is_plain_http };
        ServerSocket::ask(&self.supervisor, &request).await.map(Box::new).map_err(as_dial_error)
    }

    async fn tls(&self, host: &HostName, port: u16) -> Result<Arc<TlsClient>, DialError> {
        let ca = self.hosts.find(host, port).and_then(|(_, entry)| entry.ca.clone());
        let client = Arc::clone(lock(&self.tls).entry(ca).or_default());
        let fetch = || async {
            let asked = self.supervisor.ask(&GateRequest::TrustRoots { host: host.clone(), port }).await;
            let RootCertificates { authorities, pinned } = asked.map_err(as_dial_error)?;
            let [authorities, pinned] =
                [authorities, pinned].map(|list| list.into_iter().map(|Base64(der)| der.into()).collect());
            TlsClient::trusting(TrustRoots { authorities, pinned })
                .map(Arc::new)
                .map_err(|_| DialError::no_authorities())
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
            stream => HttpStream::secure(stream, &*self.dialler.tls(&host, port).await?, &host, self.wants_http2).await,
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
