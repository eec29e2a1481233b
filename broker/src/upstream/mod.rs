//! The way out: resolving, dialling, verifying and reusing connections to real servers.

mod address;
mod connector;
mod dial;
mod pinned;
mod proxy;
mod trust;

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response, StatusCode, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use profiles::{HostName, Hosts};

pub use self::address::is_public;
pub use self::connector::Duplex;
use self::connector::{Connector, Purpose};
pub use self::dial::DialError;
use self::dial::Target;
pub use self::proxy::Proxies;
pub use self::trust::Trust;
use crate::permit::Permit;
use crate::{BoxError, describe};

/// Of a reply. Over HTTP/1, hyper's own limit on size is a little above this one.
const MAX_HEAD: u32 = 384 << 10;
const MAX_HEADERS: usize = 1024;

pub type Body = UnsyncBoxBody<Bytes, BoxError>;
pub type Client = hyper_util::client::legacy::Client<Connector, Body>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(BoxError::from).boxed_unsync()
}

pub struct Upstream {
    connector: Connector,
    /// A client gets the version that it spoke, where the server has it.
    http1: Client,
    http2: Client,
}

impl Upstream {
    pub fn new(hosts: Arc<Hosts>, trust: Trust, proxies: Proxies) -> Self {
        let connector =
            Connector { hosts, trust: Arc::new(trust), proxies: Arc::new(proxies), purpose: Purpose::Http1 };
        let http2 = client(Connector { purpose: Purpose::Http2, ..connector.clone() });
        Self { http1: client(connector.clone()), http2, connector }
    }

    pub async fn send(&self, permit: &Permit, mut request: Request<Body>) -> Result<Response<Incoming>, DialError> {
        let (host, port) = permit.destination();
        if connector::destination(request.uri())? != (host.clone(), port) {
            return Err(DialError::Exchange("the request is not the one that was permitted".into()));
        }
        let client = if request.version() == Version::HTTP_2 { &self.http2 } else { &self.http1 };
        // The connection decides the version that is really spoken.
        *request.version_mut() = Version::HTTP_11;
        let is_plain = request.uri().scheme_str() == Some("http");
        let proxy = is_plain.then(|| self.connector.forwarding_proxy(host, port)).flatten();
        if let Some(login) = proxy.as_ref().and_then(|proxy| proxy.basic_auth()) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
        }
        match (client.request(request).await.map_err(|error| explain(&error))?, proxy) {
            (response, Some(proxy)) if response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(proxy::refused(&proxy, response.status()))
            }
            (response, _) => Ok(response),
        }
    }

    pub async fn dial(&self, permit: &Permit) -> Result<Box<dyn Duplex>, DialError> {
        let (host, port) = permit.destination();
        self.connector.reach(&Target::permitted(&self.connector.hosts, host, port)?).await
    }

    /// The user's SSH config names this host, and no session does. So it need not be listed, and may be private.
    pub async fn dial_jump_host(&self, _: &Permit, host: &HostName, port: u16) -> Result<Box<dyn Duplex>, DialError> {
        let address = self.connector.hosts.find(host, port).and_then(|(_, entry)| entry.address);
        self.connector.reach(&Target { host, port, address, admits: |_| true }).await
    }

    /// For a protocol that turns to TLS after its first words.
    pub async fn start_tls(
        &self,
        permit: &Permit,
        stream: Box<dyn Duplex>,
        protocol: &str,
    ) -> Result<Box<dyn Duplex>, DialError> {
        let ((host, port), Connector { hosts, trust, .. }) = (permit.destination(), &self.connector);
        let config =
            trust.config(hosts.find(host, port).and_then(|(_, entry)| entry.ca.as_deref()), false).map(|config| {
                let mut config = Arc::unwrap_or_clone(config);
                config.alpn_protocols = vec![protocol.into()];
                Arc::new(config)
            });
        Ok(Box::new(connector::handshake(stream, host, config).await?))
    }

    /// For Stockade's own calls, which need no permit: to a token service, a decision point or a team's server that
    /// the profile names. A session chooses none of their destinations.
    pub fn own_client(&self, ca: Option<PathBuf>) -> Client {
        client(Connector { purpose: Purpose::TokenService { ca }, ..self.connector.clone() })
    }
}

fn client(connector: Connector) -> Client {
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(Duration::from_secs(30))
        .pool_max_idle_per_host(32)
        .http1_preserve_header_case(true)
        .http1_max_headers(MAX_HEADERS)
        .http2_max_header_list_size(MAX_HEAD)
        // RFC 9112 has a proxy tidy these, and the client gets the headers written afresh.
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .build(connector)
}

pub fn explain(error: &hyper_util::client::legacy::Error) -> DialError {
    let cause = error.source().unwrap_or(error);
    cause.downcast_ref().cloned().unwrap_or_else(|| DialError::Exchange(describe(cause)))
}
