//! HTTP, the protocol of every inspected host that names no other. This file ends the TLS and runs the server, and
//! `exchange` takes each request from there.
//!
//! Hosts that are not listed come here too, so that their clients can read why they are refused.

mod escape;
mod exchange;
mod framing;
mod internal;
mod receive_pack;
mod stand_ins;
mod tool;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::Response;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use ipc::Refusal;
use net::{Body, BoxError, buffered_for_tls, timeout};
use policy::{Call, Finding};
use profiles::HostPattern;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

pub use self::escape::escape_target;
use self::framing::HeadTap;
use super::{Serving, TLS_HANDSHAKE, WireProtocol};
use crate::connection::Connection;
use crate::forward::ForwardError;
use crate::{Gate, MAX_HEAD, permit};

/// A client that stays silent on another port is waiting for a greeting that the gate will not fetch.
const TIMEOUT: Duration = Duration::from_secs(2);

const MAX_STREAMS: u32 = 256;

pub struct HttpServer;

/// One request, on its connection.
struct Exchange {
    gate: Arc<Gate>,
    connection: Arc<Connection>,
    tls: bool,
}

type Forwarded = Result<Result<Response<Body>, ForwardError>, Refusal>;

impl WireProtocol for HttpServer {
    fn claims(&self, _: &Gate, _: &Call<'_>) -> bool {
        true
    }

    fn serve(&self, gate: Arc<Gate>, connection: Arc<Connection>, client: TcpStream) -> Serving {
        Box::pin(serve(gate, connection, client))
    }
}

async fn serve(gate: Arc<Gate>, connection: Arc<Connection>, mut stream: TcpStream) {
    let mut start = [0; 16];
    let time_limit = if HostPattern::WEB_PORTS.contains(&connection.port) { Duration::MAX } else { TIMEOUT };
    let judged = match timeout(time_limit, stream.peek(&mut start)).await {
        Ok(Ok(0) | Err(_)) => false,
        Ok(Ok(_)) if start[0] == TLS_HANDSHAKE => serve_tls(&gate, &connection, stream).await,
        Ok(Ok(length)) if could_be_http(&start[..length]) => serve_http(&gate, &connection, stream, false, None).await,
        _ => {
            let finding = if start.starts_with(b"SSH-") { Finding::Ssh } else { Finding::NotHttp };
            let refusal = permit::refuse(&gate, &connection.call(&gate.hosts, false, Some(finding))).await;
            let _ = stream.write_all(refusal.to_string().as_bytes()).await;
            linger(stream).await;
            true
        }
    };
    // Even an attempt that got no further is on the record.
    let attempt = connection.call(&gate.hosts, false, None);
    if !judged && attempt.grant.is_none() {
        permit::refuse(&gate, &attempt).await;
    }
}

/// A method in capitals, as far as these bytes go.
fn could_be_http(start: &[u8]) -> bool {
    let method = start.split(|&byte| byte == b' ').next().unwrap_or_default();
    !method.is_empty()
        && !start.starts_with(b"SSH-")
        && method.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'-')
}

/// Closing with bytes unread would reset the connection, and the client might lose the refusal.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let _ = timeout(TIMEOUT, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

/// Returns whether any call on the connection was judged.
async fn serve_tls(gate: &Arc<Gate>, connection: &Arc<Connection>, stream: TcpStream) -> bool {
    let Ok(hello) = LazyConfigAcceptor::new(Acceptor::default(), buffered_for_tls(stream)).await else { return false };
    // The certificate names what the client asked for, so that it can be told of a mismatch.
    let claimed = hello.client_hello().server_name().map(str::to_owned);
    let mismatch = claimed.as_deref().and_then(|claimed| connection.disagrees_with(claimed));
    let name = claimed.and_then(|claimed| claimed.parse().ok()).unwrap_or_else(|| connection.host.clone());
    let accepted = async { Ok::<_, BoxError>(hello.into_stream(gate.certificates.server_for(&name)?).await?) };
    match accepted.await {
        Ok(stream) => serve_http(gate, connection, stream, true, mismatch).await,
        Err(error) => {
            let rejected = error.downcast_ref::<std::io::Error>().is_some_and(|error| error.get_ref().is_some());
            if rejected && let Some((pattern, _)) = gate.hosts.find(&connection.host, connection.port) {
                gate.supervisor.report(&format!(
                    "a client gave up TLS with {}: {error}\nMake it trust the file that $SSL_CERT_FILE names. If it pins \
                     certificates, give [hosts.\"{pattern}\"] access = \"write\" and inspect = false.",
                    connection.host
                ));
            }
            false
        }
    }
}

async fn serve_http<S>(
    gate: &Arc<Gate>,
    connection: &Arc<Connection>,
    stream: S,
    tls: bool,
    finding: Option<Finding>,
) -> bool
where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
{
    let (stream, head) = HeadTap::new(stream);
    let judged = AtomicBool::new(false);
    let service = service_fn(|request| {
        judged.store(true, Ordering::Relaxed);
        let finding = finding.clone().or_else(|| head.finding(&request));
        let exchange = Exchange { gate: gate.newest(), connection: Arc::clone(connection), tls };
        async move { Ok::<_, Infallible>(exchange.answer(request, finding).await) }
    });
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().max_buf_size(MAX_HEAD).preserve_header_case(true).auto_date_header(false).half_close(true);
    server.http1().keep_alive(!connection.serves_once);
    server.http2().max_header_list_size(MAX_HEAD as u32).max_concurrent_streams(MAX_STREAMS).auto_date_header(false);
    let served = tokio::select! {
        biased;
        served = server.serve_connection_with_upgrades(TokioIo::new(stream), service) => served,
        () = connection.is_abandoned(|| head.writes()) => Ok(()),
    };

    // Hyper has already answered 400, 414 or 431.
    let unparsed =
        served.err().and_then(|error| error.downcast::<hyper::Error>().ok()).filter(|error| error.is_parse());
    if let Some(error) = &unparsed {
        permit::refuse(gate, &connection.call(&gate.hosts, tls, Some(Finding::Malformed(error.to_string())))).await;
    }
    judged.into_inner() || unparsed.is_some()
}
