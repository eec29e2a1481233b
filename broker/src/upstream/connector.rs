//! Reaches a server, through the parent proxy if there is one, and opens connections for the broker's own HTTP clients.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Uri;
use hyper_util::client::proxy::matcher::Intercept;
use net::{DialError, Duplex, HttpStream, TlsClient, destination, with_dial_timeout};
use profiles::{HostName, Hosts};
use tokio::net::TcpStream;

use super::dial::DialTarget;
use super::proxy::{self, Proxies};
use super::trust::Trust;

#[derive(Clone)]
pub struct Connector {
    pub(super) hosts: Arc<Hosts>,
    pub(super) trust: Arc<Trust>,
    pub(super) proxies: Arc<Proxies>,
    /// In place of the one that the host's entry names.
    pub(super) ca: Option<PathBuf>,
    /// In place of any `ca`.
    pub(super) tls: Option<Arc<TlsClient>>,
}

/// A connection that ends at its target.
pub enum Link {
    Socket(TcpStream),
    /// A tunnel inside TLS to a parent proxy.
    Wrapped(Box<dyn Duplex>),
}

impl Link {
    pub fn boxed(self) -> Box<dyn Duplex> {
        match self {
            Self::Socket(socket) => Box::new(socket),
            Self::Wrapped(stream) => stream,
        }
    }
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<HttpStream, DialError> {
        let (host, port) = destination(&uri)?;
        let target = DialTarget::configured(&self.hosts, &host, port);
        if uri.scheme_str() != Some("http") {
            let listed_ca = self.hosts.find(&host, port).and_then(|(_, entry)| entry.ca.as_deref());
            let stream = self.reach(&target, false).await?.boxed();
            let tls = self.tls.map_or_else(|| self.trust.client(self.ca.as_deref().or(listed_ca)), Ok)?;
            return tls.handshake(stream, &host, &["http/1.1"]).await.map(HttpStream::negotiated);
        }
        Ok(match self.forwarding_proxy(&host, port) {
            Some(proxy) => HttpStream::to_proxy(self.reach_proxy(&proxy).await?.boxed()),
            None => HttpStream::plain(self.reach(&target, true).await?.boxed(), false),
        })
    }

    /// The proxy that is handed plain HTTP requests for this host whole. Many proxies tunnel to port 443 alone.
    pub(super) fn forwarding_proxy(&self, host: &HostName, port: u16) -> Option<Intercept> {
        let has_address = self.hosts.find(host, port).is_some_and(|(_, entry)| entry.address.is_some());
        self.proxies.for_host(host, true).filter(|_| !has_address && !host.is_loopback())
    }

    pub(super) async fn reach(&self, target: &DialTarget<'_>, is_plain_http: bool) -> Result<Link, DialError> {
        let Some(proxy) = self.proxies.for_target(target, is_plain_http) else {
            return Ok(Link::Socket(target.dial().await?));
        };
        let (host, port) = target.for_proxy();
        let authority = format!("{host}:{port}");
        let mut link = self.reach_proxy(&proxy).await?;
        let opened = match &mut link {
            Link::Socket(socket) => with_dial_timeout(proxy::open_tunnel(socket, &proxy, &authority)).await,
            Link::Wrapped(stream) => with_dial_timeout(proxy::open_tunnel(stream, &proxy, &authority)).await,
        };
        opened.map(|()| link).map_err(|error| blame(&proxy, error))
    }

    async fn reach_proxy(&self, proxy: &Intercept) -> Result<Link, DialError> {
        let reach = async {
            let (host, port) = destination(proxy.uri())?;
            let socket = DialTarget { host: &host, port, address: None, admits: |_| true }.dial().await?;
            if proxy.uri().scheme_str() != Some("https") {
                return Ok(Link::Socket(socket));
            }
            let stream = self.trust.client(None)?.handshake(Box::new(socket), &host, &["http/1.1"]).await?;
            Ok(Link::Wrapped(Box::new(stream)))
        };
        reach.await.map_err(|error| blame(proxy, error))
    }
}

/// The usual advice is about the host, and here the proxy is at fault.
fn blame(proxy: &Intercept, error: DialError) -> DialError {
    match error {
        DialError::Resolve(cause) | DialError::Connect(cause) => proxy::unreachable(proxy, &cause),
        DialError::Tls(cause) => proxy::unreachable(proxy, &format!("TLS failed: {cause} (see `ca` under [network])")),
        other => other,
    }
}

impl tower_service::Service<Uri> for Connector {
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
