//! Refuses HTTP/1.1 requests whose length could be read two ways.
//!
//! Given both Content-Length and Transfer-Encoding, hyper drops the first and hides that it was there.
//! That is safe, since the gate frames every request afresh, but such a request deserves its 400.
//! So this keeps a copy of what arrives after each reply: the next request's head.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use http::Request;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use net::lock;
use policy::Finding;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::escape::Escaping;
use crate::MAX_HEAD;
use crate::meter::ByteCounter;

const MAX_HEADERS: usize = 100;

pub struct HeadTap<S> {
    reader: Escaping<S>,
    head: Head,
}

#[derive(Clone, Default)]
pub struct Head(Arc<Mutex<Vec<u8>>>, ByteCounter);

impl Head {
    /// How often the client has been written to.
    pub fn writes(&self) -> u64 {
        self.1.total()
    }

    pub fn finding<B>(&self, request: &Request<B>) -> Option<Finding> {
        let codings: Vec<_> = request.headers().get_all(TRANSFER_ENCODING).iter().collect();
        let problem = match codings[..] {
            [] => return None,
            [only] if !only.as_bytes().eq_ignore_ascii_case(b"chunked") => "the only transfer coding is chunked",
            [_] if self.gives_a_length() => "it has both Content-Length and Transfer-Encoding",
            [_] => return None,
            _ => "it has several Transfer-Encoding headers",
        };
        Some(Finding::Malformed(problem.into()))
    }

    fn gives_a_length(&self) -> bool {
        let (bytes, mut headers) = (lock(&self.0), [httparse::EMPTY_HEADER; MAX_HEADERS]);
        let mut head = httparse::Request::new(&mut headers);
        let has = |head: &httparse::Request<'_, '_>, name: http::HeaderName| {
            head.headers.iter().any(|header| name == header.name)
        };
        head.parse(&bytes).is_ok() && has(&head, CONTENT_LENGTH) && has(&head, TRANSFER_ENCODING)
    }
}

impl<S> HeadTap<S> {
    pub fn new(stream: S) -> (Self, Head) {
        let head = Head::default();
        (Self { reader: Escaping::new(stream), head: head.clone() }, head)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for HeadTap<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.reader).poll_read(context, buffer))?;
        let (arrived, mut head) = (&buffer.filled()[before..], lock(&self.head.0));
        let room = MAX_HEAD - head.len();
        head.extend_from_slice(&arrived[..arrived.len().min(room)]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HeadTap<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        lock(&self.head.0).clear();
        self.head.1.add(1);
        Pin::new(&mut self.reader.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.reader.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader.stream).poll_shutdown(context)
    }
}
