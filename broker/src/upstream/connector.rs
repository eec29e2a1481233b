//! Opens connections for hyper's pool.

use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use profiles::{HostName, Hosts};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use super::Trust;
use super::dial::{DialError, Target, with_timeout};
use super::proxy::{self, Proxies};

#[derive(Clone)]
pub struct Connector {
    pub(super) hosts: Arc<Hosts>,
    pub(super) trust: Arc<Trust>,
    pub(super) proxies: Arc<Proxies>,
    pub(super) purpose: Purpose,
}

#[derive(Clone, PartialEq)]
pub enum Purpose {
    Http1,
    Http2,
    /// The profile names this server itself, so it need not be listed and may be private.
    TokenService {
        ca: Option<PathBuf>,
    },
}

pub fn destination(uri: &Uri) -> Result<(HostName, u16), DialError> {
    let host = uri
        .host()
        .unwrap_or_default()
        .parse()
        .map_err(|error: profiles::ParseError| DialError::Exchange(error.to_string()))?;
    Ok((host, uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 })))
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<Stream, DialError> {
        let (host, port) = destination(&uri)?;
        let entry = self.hosts.find(&host, port).map(|(_, entry)| entry);
        let listed_ca = entry.and_then(|entry| entry.ca.as_deref());
        let (target, ca) = match &self.purpose {
            Purpose::TokenService { ca } => {
                let address = entry.and_then(|entry| entry.address);
                (Target { host: &host, port, address, admits: |_| true }, ca.as_deref().or(listed_ca))
            }
            _ => (Target::permitted(&self.hosts, &host, port)?, listed_ca),
        };
        let (plain_http, wants_http2) = (uri.scheme_str() == Some("http"), self.purpose == Purpose::Http2);
        if !plain_http {
            return self.secure(self.reach(&target).await?, &host, ca, wants_http2).await;
        }
        // Many proxies tunnel to port 443 alone.
        Ok(match self.forwarding_proxy(&host, port) {
            Some(proxy) => Stream { io: TokioIo::new(self.reach_proxy(&proxy).await?), http2: false, proxied: true },
            None => {
                let stream = self.reach_through(self.proxies.for_target(&target, true), &target).await?;
                Stream { io: TokioIo::new(stream), http2: wants_http2, proxied: false }
            }
        })
    }

    /// The proxy that is handed plain HTTP requests for this host, to send them on.
    pub(super) fn forwarding_proxy(&self, host: &HostName, port: u16) -> Option<Intercept> {
        let has_address = self.hosts.find(host, port).is_some_and(|(_, entry)| entry.address.is_some());
        self.proxies.for_host(host, true).filter(|_| !has_address && !host.is_loopback())
    }

    /// A connection that ends at the target itself, through the parent proxy if there is one.
    pub(super) async fn reach(&self, target: &Target<'_>) -> Result<Box<dyn Duplex>, DialError> {
        self.reach_through(self.proxies.for_target(target, false), target).await
    }

    async fn reach_through(&self, proxy: Option<Intercept>, target: &Target<'_>) -> Result<Box<dyn Duplex>, DialError> {
        let (host, port) = target.for_proxy();
        match proxy {
            Some(proxy) => {
                let (stream, authority) = (self.reach_proxy(&proxy).await?, format!("{host}:{port}"));
                with_timeout(proxy::tunnel(stream, &proxy, &authority)).await.map_err(|error| blame(&proxy, error))
            }
            None => Ok(Box::new(target.dial().await?)),
        }
    }

    async fn reach_proxy(&self, proxy: &Intercept) -> Result<Box<dyn Duplex>, DialError> {
        let reach = async {
            let (host, port) = destination(proxy.uri())?;
            let stream = Box::new(Target { host: &host, port, address: None, admits: |_| true }.dial().await?);
            Ok(match proxy.uri().scheme_str() {
                Some("https") => self.secure(stream, &host, None, false).await?.io.into_inner(),
                _ => stream,
            })
        };
        reach.await.map_err(|error| blame(proxy, error))
    }

    async fn secure(
        &self,
        stream: Box<dyn Duplex>,
        host: &HostName,
        ca: Option<&Path>,
        offer_http2: bool,
    ) -> Result<Stream, DialError> {
        let stream = handshake(stream, host, self.trust.config(ca, offer_http2)).await?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Stream { io: TokioIo::new(Box::new(stream)), http2, proxied: false })
    }
}

pub(super) async fn handshake(
    stream: Box<dyn Duplex>,
    host: &HostName,
    config: Option<Arc<rustls::ClientConfig>>,
) -> Result<tokio_rustls::client::TlsStream<impl Duplex + use<>>, DialError> {
    let failed = |cause: &dyn std::fmt::Display| DialError::Tls(cause.to_string());
    let config = config.ok_or_else(|| failed(&"no authorities could be loaded"))?;
    let name = ServerName::try_from(host.as_str().to_owned()).map_err(|error| failed(&error))?;
    let handshake = TlsConnector::from(config).connect(name, crate::for_tls(stream));
    with_timeout(async { handshake.await.map_err(|error| failed(&error)) }).await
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
    type Response = Stream;
    type Error = DialError;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, DialError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), DialError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Stream {
    io: TokioIo<Box<dyn Duplex>>,
    http2: bool,
    proxied: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        if self.http2 { Connected::new().negotiated_h2() } else { Connected::new().proxy(self.proxied) }
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        // Many servers close without ending TLS first. HTTP's own framing shows a reply that was cut short.
        match Pin::new(&mut self.io).poll_read(context, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            polled => polled,
        }
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
