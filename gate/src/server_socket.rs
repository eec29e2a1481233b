//! A socket that the supervisor has connected. It keeps a copy, to cut the connection if its host is revoked, and so it
//! must hear when the gate has closed its own.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ipc::{Connected, ConnectionId, GateRequest, RemoteError};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::supervisor::{Supervisor, into_stream};

pub struct ServerSocket {
    stream: TcpStream,
    /// It leads to the supervisor's relay to a parent proxy.
    pub is_relayed: bool,
    _copy: SupervisorsCopy,
}

/// It is closed when this is dropped.
pub struct SupervisorsCopy(Arc<Supervisor>, ConnectionId);

impl ServerSocket {
    /// `request` is one that is answered with [`Connected`].
    pub async fn ask(supervisor: &Arc<Supervisor>, request: &GateRequest) -> Result<Self, RemoteError> {
        let owner = Arc::clone(supervisor);
        let accept = |Connected { id, is_relayed }, mut sockets: Vec<OwnedFd>| {
            (SupervisorsCopy(owner, id), is_relayed, sockets.pop())
        };
        let (_copy, is_relayed, socket) = supervisor.begin(request, accept).1.await?;
        Ok(Self { stream: into_stream(socket).map_err(RemoteError::failed)?, is_relayed, _copy })
    }

    pub fn into_parts(self) -> (TcpStream, SupervisorsCopy) {
        (self.stream, self._copy)
    }
}

impl Drop for SupervisorsCopy {
    fn drop(&mut self) {
        self.0.tell(&GateRequest::Disconnect { connection: self.1 });
    }
}

impl AsyncRead for ServerSocket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for ServerSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
