//! Opens connections for hyper's pool.

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use profiles::{HostName, Hosts};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::Trust;
use super::dial::{DialError, PATIENCE, Target};

#[derive(Clone)]
pub struct Connector {
    pub(super) hosts: Arc<Hosts>,
    pub(super) trust: Arc<Trust>,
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
    let host = uri.host().unwrap_or_default().parse().map_err(DialError::Exchange)?;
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
            _ => (Target::listed(&self.hosts, &host, port)?, listed_ca),
        };
        let (stream, wants_http2) = (target.dial().await?, self.purpose == Purpose::Http2);
        if uri.scheme_str() == Some("http") {
            return Ok(Stream { io: TokioIo::new(Box::new(stream)), http2: wants_http2 });
        }

        let failed = |cause: &dyn std::fmt::Display| DialError::Tls(cause.to_string());
        let config = self.trust.config(ca, wants_http2).ok_or_else(|| failed(&"no authorities could be loaded"))?;
        let name = ServerName::try_from(host.as_str().to_owned()).map_err(|error| failed(&error))?;
        let handshake = timeout(PATIENCE, TlsConnector::from(config).connect(name, crate::for_tls(stream))).await;
        let stream = handshake.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
        Ok(Stream { http2: stream.get_ref().1.alpn_protocol() == Some(b"h2"), io: TokioIo::new(Box::new(stream)) })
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

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub struct Stream {
    io: TokioIo<Box<dyn Duplex>>,
    http2: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        if self.http2 { Connected::new().negotiated_h2() } else { Connected::new() }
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
