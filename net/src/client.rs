//! A pooling HTTP client, and the connections that a connector gives it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connect, Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use profiles::HostName;

use crate::error::DialError;
use crate::{Body, Duplex, SecureStream};

/// Of a reply. Over HTTP/1, hyper's own limit on size is a little above this one.
const MAX_REPLY_HEAD: u32 = 384 << 10;
const MAX_HEADERS: usize = 1024;

pub fn http_client<C: Connect + Clone>(connector: C) -> Client<C, Body> {
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(30))
        .pool_max_idle_per_host(32)
        .http1_preserve_header_case(true)
        .http1_max_headers(MAX_HEADERS)
        .http2_max_header_list_size(MAX_REPLY_HEAD)
        // RFC 9112 has a proxy tidy these, and the client gets the headers written afresh.
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .build(connector)
}

pub fn destination(uri: &Uri) -> Result<(HostName, u16), DialError> {
    let host = uri.host().unwrap_or_default().parse::<HostName>();
    let host = host.map_err(|error| DialError::Exchange(error.to_string()))?;
    Ok((host, uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 })))
}

/// In the extensions of each reply on a connection that [`HttpStream::relayed`] made.
#[derive(Clone)]
pub struct Relayed;

pub struct HttpStream {
    io: TokioIo<Box<dyn Duplex>>,
    peer: Peer,
}

enum Peer {
    Http1,
    Http2,
    Proxy,
    Relay,
}

impl HttpStream {
    pub fn plain(stream: Box<dyn Duplex>, is_http2: bool) -> Self {
        Self { io: TokioIo::new(stream), peer: if is_http2 { Peer::Http2 } else { Peer::Http1 } }
    }

    /// Each request on it names its whole URL.
    pub fn to_proxy(stream: Box<dyn Duplex>) -> Self {
        Self { io: TokioIo::new(stream), peer: Peer::Proxy }
    }

    /// It ends at the supervisor, which hands each request to a parent proxy.
    pub fn relayed(stream: Box<dyn Duplex>) -> Self {
        Self { io: TokioIo::new(stream), peer: Peer::Relay }
    }

    pub fn negotiated(stream: SecureStream) -> Self {
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Self::plain(Box::new(stream), is_http2)
    }
}

impl Connection for HttpStream {
    fn connected(&self) -> Connected {
        match self.peer {
            Peer::Http1 => Connected::new(),
            Peer::Http2 => Connected::new().negotiated_h2(),
            Peer::Proxy => Connected::new().proxy(true),
            Peer::Relay => Connected::new().extra(Relayed),
        }
    }
}

impl Read for HttpStream {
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

impl Write for HttpStream {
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
