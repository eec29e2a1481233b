//! An HTTP/1.1 and HTTP/2 server on loopback, which remembers what reached it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net as unix;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Channel, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

pub type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

pub fn reply(status: u16, body: impl Into<Bytes>) -> Reply {
    Response::builder().status(status).body(Full::new(body.into()).boxed_unsync()).unwrap()
}

/// A body of unknown length, with a pause between its pieces.
pub fn trickle(pieces: Vec<Bytes>, pause: Duration) -> Channel<Bytes> {
    let (mut sender, body) = Channel::new(1);
    tokio::spawn(async move {
        for (index, piece) in pieces.into_iter().enumerate() {
            tokio::time::sleep(pause * u32::from(index > 0)).await;
            let _ = sender.send_data(piece).await;
        }
    });
    body
}

/// One that nothing else will take: it is below those that the kernel hands out, and an abstract socket reserves it
/// against other tests until this process ends. It is even, since Vault also takes the next one.
pub fn free_port() -> u16 {
    let reserve = |port: &u16| {
        let name = unix::SocketAddr::from_abstract_name(format!("stockade-test-port-{port}")).unwrap();
        unix::UnixListener::bind_addr(&name).map(std::mem::forget).is_ok()
            && std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()
    };
    // Each process starts elsewhere, so that a port rests between two tests.
    let ports = (20_000..32_000).step_by(2);
    let start = std::process::id() as usize % ports.len();
    ports.clone().cycle().skip(start).take(ports.len()).find(reserve).expect("every port is taken")
}

pub struct TestCa {
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
}

impl TestCa {
    pub fn new() -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self { pem: params.self_signed(&key).unwrap().pem(), issuer: Issuer::new(params, key) }
    }

    pub fn issue(&self, names: &[&str]) -> (rcgen::Certificate, KeyPair) {
        let mut params = CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }

    pub fn issue_client(&self, user: &str, group: &str) -> (rcgen::Certificate, KeyPair) {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, user);
        params.distinguished_name.push(DnType::OrganizationName, group);
        (params.signed_by(&key, &self.issuer).unwrap(), key)
    }

    pub fn tls(&self, names: &[&str]) -> ServerConfig {
        Self::presenting(&self.issue(names))
    }

    pub fn presenting((certificate, key): &(rcgen::Certificate, KeyPair)) -> ServerConfig {
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let builder = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = builder.with_single_cert(vec![certificate.der().clone()], key).unwrap();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        config
    }
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub method: String,
    /// The path and the query.
    pub target: String,
    pub version: Version,
    pub headers: HeaderMap,
}

/// It stops when dropped.
pub struct Server {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Seen>>>,
    connections: Arc<AtomicUsize>,
    _stop: oneshot::Sender<()>,
}

impl Server {
    pub fn start<H, F>(tls: Option<ServerConfig>, handler: H) -> Self
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Reply> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (_stop, stopped) = oneshot::channel();
        let server =
            Self { address: listener.local_addr().unwrap(), seen: Arc::default(), connections: Arc::default(), _stop };
        let (seen, connections) = (Arc::clone(&server.seen), Arc::clone(&server.connections));
        let service = service_fn(move |request: Request<Incoming>| {
            seen.lock().unwrap().push(Seen {
                method: request.method().to_string(),
                target: request.uri().path_and_query().map(ToString::to_string).unwrap_or_default(),
                version: request.version(),
                headers: request.headers().clone(),
            });
            let reply = handler(request);
            async { Ok::<_, Infallible>(reply.await) }
        });
        let tls = tls.map(|config| TlsAcceptor::from(Arc::new(config)));
        let accept = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                connections.fetch_add(1, Ordering::SeqCst);
                let (tls, service, http) = (tls.clone(), service.clone(), auto::Builder::new(TokioExecutor::new()));
                tokio::spawn(async move {
                    stream.set_nodelay(true)?;
                    match tls {
                        Some(tls) => {
                            http.serve_connection_with_upgrades(TokioIo::new(tls.accept(stream).await?), service).await
                        }
                        None => http.serve_connection_with_upgrades(TokioIo::new(stream), service).await,
                    }
                });
            }
        };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(accept);
            let _ = runtime.block_on(stopped);
        });
        server
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}
