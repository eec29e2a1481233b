//! The ways into the gate for a client whose connection cannot be diverted: as a proxy, or at a port of its own.

use std::future::Future;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use profiles::HostName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::Gate;
use super::escape::escape_target;
use super::framing::MAX_HEAD;

const PAUSE: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(30);

const NO_PROXY_REQUEST: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n\
    Stockade's gate takes CONNECT HOST:PORT here, or a request for a whole http:// URL.\n";

pub async fn accept<F: Future<Output: Send> + Send + 'static>(listener: TcpListener, serve: impl Fn(TcpStream) -> F) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(serve(stream))),
            // Such as no descriptors left, which passes.
            Err(_) => sleep(PAUSE).await,
        }
    }
}

/// From here on it is a connection like any other, to the host that the client named.
pub async fn serve_as_proxy(gate: Arc<Gate>, mut stream: TcpStream) -> io::Result<()> {
    let Some(place) = gate.take_place() else { return Ok(()) };
    let Ok(Some(Opening { host, port, tunnel_head })) = timeout(TIMEOUT, opening(&stream)).await else {
        return stream.write_all(NO_PROXY_REQUEST).await;
    };
    if let Some(length) = tunnel_head {
        stream.read_exact(&mut vec![0; length]).await?;
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    }
    gate.serve_host(stream, (host, port), tunnel_head.is_none(), place).await;
    Ok(())
}

struct Opening {
    host: HostName,
    port: u16,
    /// The length of a CONNECT.
    tunnel_head: Option<usize>,
}

/// It takes nothing from the stream, since a plain request is yet to be served.
async fn opening(stream: &TcpStream) -> Option<Opening> {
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
            return Some(Opening {
                host,
                port: port.or((!is_tunnel).then_some(80))?,
                tunnel_head: is_tunnel.then_some(length),
            });
        }
        (count < MAX_HEAD).then_some(sleep(PAUSE))?.await;
    }
}
