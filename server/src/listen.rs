//! Accepts connections, with or without TLS, until it is told to stop.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use profiles::BoxError;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;

use crate::app::AppState;
use crate::config::Tls;
use crate::error::{Result, StartupError};
use crate::telemetry::log;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// It also ends idle connections, so it is longer than clients and proxies keep those.
const HEADERS_TIMEOUT: Duration = Duration::from_secs(75);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub fn acceptor(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor> {
    let load = || -> Result<_, BoxError> {
        let chain =
            CertificateDer::pem_slice_iter(profiles::read_text(certificate)?.as_bytes()).collect::<Result<_, _>>()?;
        let key = PrivateKeyDer::from_pem_slice(profiles::read_text(key)?.as_bytes())?;
        let config =
            rustls::ServerConfig::builder_with_provider(crate::crypto()).with_safe_default_protocol_versions()?;
        Ok(Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?).into())
    };
    Ok(load().map_err(|cause| StartupError::Tls { certificate: certificate.clone(), key: key.clone(), cause })?)
}

pub async fn serve(
    app: &Arc<AppState>,
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    announce: impl FnOnce(),
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let router = crate::routes::router(app);
    let graceful = GracefulShutdown::new();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    announce();
    log("started", json!({"address": listener.local_addr()?, "url": app.site().url}));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(cause) => {
                log("accept_failed", json!({"error": cause.to_string()}));
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let router = router.clone();
        let tls = tls.clone();
        let watcher = graceful.watcher();
        tokio::spawn(async move {
            match tls {
                None => serve_connection(stream, peer, router, watcher).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                        serve_connection(stream, peer, router, watcher).await;
                    }
                }
            }
        });
    }
    drop(listener);
    app.changes.close();
    let finished = tokio::time::timeout(SHUTDOWN_TIMEOUT, graceful.shutdown()).await;
    log("stopped", json!({"all_answered": finished.is_ok()}));
    Ok(())
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: Router,
    watcher: Watcher,
) {
    let service = TowerToHyperService::new(router);
    let service = hyper::service::service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer);
        hyper::service::Service::call(&service, request)
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS_TIMEOUT).max_buf_size(64 << 10);
    // A client that breaks off has only itself to tell.
    let _ = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await;
}
