//! The ways into the gate. The watch hands in most connections with the address that they meant. Without the watch, a
//! client comes by itself: to a proxy, or to a port that the gate has taken.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use ipc::Entrance;
use net::{lock, timeout};
use profiles::HostName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

use crate::connection::Connection;
use crate::protocols::{self, escape_target};
use crate::supervisor::{into_stream, nonblocking};
use crate::{Gate, MAX_CONNECTIONS, MAX_HEAD, dns};

const PAUSE: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(30);

const NO_PROXY_REQUEST: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n\
    Stockade's gate takes CONNECT HOST:PORT here, or a request for a whole http:// URL.\n";

/// In a task of its own.
pub fn serve(gate: Arc<Gate>, entrance: Entrance, socket: Option<OwnedFd>) -> io::Result<()> {
    match entrance {
        Entrance::Connection(destination) => drop(tokio::spawn(serve_address(gate, into_stream(socket)?, destination))),
        Entrance::ProxyConnection => drop(tokio::spawn(serve_as_proxy(gate, into_stream(socket)?))),
        Entrance::DnsConnection => drop(tokio::spawn(serve_lookups(gate, into_stream(socket)?))),
        Entrance::EngineConnection => drop(tokio::spawn(serve_engine(gate, into_stream(socket)?))),
        Entrance::ProxyListener => accept(gate, socket, serve_as_proxy)?,
        Entrance::DnsListener => accept(gate, socket, serve_lookups)?,
        Entrance::PortListener => accept(gate, socket, |gate, stream| async {
            let destination = stream.local_addr()?;
            serve_address(gate, stream, destination).await
        })?,
        Entrance::DnsDatagrams => {
            let socket = UdpSocket::from_std(nonblocking(socket)?.into())?;
            tokio::spawn(async move { dns::serve_datagrams(&gate.names, socket).await });
        }
    }
    Ok(())
}

fn accept<F: Future<Output = io::Result<()>> + Send + 'static>(
    gate: Arc<Gate>,
    listener: Option<OwnedFd>,
    serve: fn(Arc<Gate>, TcpStream) -> F,
) -> io::Result<()> {
    let listener = TcpListener::from_std(nonblocking(listener)?.into())?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(serve(gate.newest(), stream))),
                // Such as no descriptors left, which passes.
                Err(_) => sleep(PAUSE).await,
            }
        }
    });
    Ok(())
}

async fn serve_lookups(gate: Arc<Gate>, stream: TcpStream) -> io::Result<()> {
    let _place = gate.connections.try_acquire().map_err(io::Error::other)?;
    dns::serve_stream(&gate.names, stream).await
}

async fn serve_engine(gate: Arc<Gate>, stream: TcpStream) -> io::Result<()> {
    let _place = take_place(&gate)?;
    protocols::docker::serve(&gate, stream).await;
    Ok(())
}

async fn serve_address(gate: Arc<Gate>, stream: TcpStream, destination: SocketAddr) -> io::Result<()> {
    let place = take_place(&gate)?;
    let host = lock(&gate.names).name_of(destination.ip()).unwrap_or_else(|| destination.ip().into());
    let port = destination.port();
    let connection = Connection::new(&stream, (gate.hosts.granted_name(host, port), port), false, place)?;
    protocols::serve(gate, connection, stream).await;
    Ok(())
}

/// From here on it is a connection like any other, to the host that the client named.
async fn serve_as_proxy(gate: Arc<Gate>, mut stream: TcpStream) -> io::Result<()> {
    let place = take_place(&gate)?;
    let Ok(Some(ProxyRequest { host, port, tunnel_head })) = timeout(TIMEOUT, proxy_request(&stream)).await else {
        return stream.write_all(NO_PROXY_REQUEST).await;
    };
    if let Some(length) = tunnel_head {
        stream.read_exact(&mut vec![0; length]).await?;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    let gate = gate.newest();
    let connection =
        Connection::new(&stream, (gate.hosts.granted_name(host, port), port), tunnel_head.is_none(), place)?;
    protocols::serve(gate, connection, stream).await;
    Ok(())
}

fn take_place(gate: &Gate) -> io::Result<OwnedSemaphorePermit> {
    Arc::clone(&gate.connections).try_acquire_owned().map_err(|error| {
        gate.supervisor.report(&format!(
            "a connection was closed: a session may have {MAX_CONNECTIONS} open at once\nOpen fewer at a time."
        ));
        io::Error::other(error)
    })
}

struct ProxyRequest {
    host: HostName,
    port: u16,
    /// The length of a CONNECT.
    tunnel_head: Option<usize>,
}

/// It takes nothing from the stream, since a plain request is yet to be served.
async fn proxy_request(stream: &TcpStream) -> Option<ProxyRequest> {
    let mut bytes = vec![0; MAX_HEAD];
    loop {
        let count = stream.peek(&mut bytes).await.ok().filter(|count| *count > 0)?;
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        if let httparse::Status::Complete(length) = request.parse(&bytes[..count]).ok()? {
            let (target, is_tunnel) =
                (Uri::try_from(escape_target(request.path?.as_bytes())).ok()?, request.method? == "CONNECT");
            let authority = target.authority().filter(|_| target.scheme_str() == (!is_tunnel).then_some("http"))?;
            let (host, port) = HostName::with_port(authority.as_str()).ok()?;
            return Some(ProxyRequest {
                host,
                port: port.or((!is_tunnel).then_some(80))?,
                tunnel_head: is_tunnel.then_some(length),
            });
        }
        (count < MAX_HEAD).then_some(sleep(PAUSE))?.await;
    }
}
