//! The gate: every connection that leaves the session arrives here.

mod authority;
mod body;
mod client_hello;
mod connection;
mod departure;
mod door;
mod endpoint;
pub mod entrances;
mod escape;
mod explain;
mod forward;
mod framing;
mod key_store;
mod lookup;
mod mcp;
mod memory;
mod names;
mod operations;
mod postgres;
mod push;
mod reply;
mod request;
pub mod resolver;
mod review;
mod ssh;
mod tunnel;

use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use policy::{Bounds, Call, Finding};
use profiles::{HostName, Hosts, Protocol};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::authority::Authority;
pub use self::door::{Door, Served};
use self::endpoint::Endpoint;
pub use self::explain::explain;
pub use self::key_store::java_key_store;
use self::memory::Memory;
use self::names::Names;
pub use self::push::{RunGit, SessionGit};
pub use self::review::{
    Claim, Desk, Hold, Inquiry, Office, ReviewSettings, StoreBackend, Terms, check_destination, execute,
};
use crate::credentials::{CredentialStore, Slot};
use crate::lock;
use crate::permit::Judge;
use crate::upstream::Upstream;

const MAX_CONNECTIONS: usize = 1024;

pub struct Gate {
    pub judge: Arc<Judge>,
    hosts: Arc<Hosts>,
    names: Mutex<Names>,
    authority: Authority,
    pub wallet: CredentialStore,
    pub desk: Arc<Desk>,
    upstream: Arc<Upstream>,
    bounds: Bounds,
    pub memory: Memory,
    mcp: mcp::Endpoints,
    questions: review::Questions,
    pub session_git: OnceLock<Arc<dyn SessionGit>>,
    connections: Arc<Semaphore>,
}

/// Where the command meant one connection to go.
struct Dialled {
    host: HostName,
    port: u16,
    /// A second handle on the connection, to see whether its client has gone.
    client: TcpStream,
    /// Held until the connection and any WebSocket on it have closed.
    _place: OwnedSemaphorePermit,
    /// A proxy's client would send its next request, for any host, on the same connection.
    serves_once: bool,
}

impl Gate {
    pub fn new(
        judge: Arc<Judge>,
        hosts: Arc<Hosts>,
        wallet: CredentialStore,
        authority: Authority,
        review: ReviewSettings,
        bounds: Bounds,
        state: PathBuf,
    ) -> Self {
        let (connections, upstream) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::clone(&judge.upstream));
        let desk = Arc::new(Desk::new(review, Arc::clone(&judge)));
        let (names, memory, session_git) = (Mutex::default(), Memory::new(state), OnceLock::new());
        Self {
            judge,
            hosts,
            names,
            authority,
            wallet,
            desk,
            upstream,
            bounds,
            memory,
            mcp: Default::default(),
            questions: Default::default(),
            session_git,
            connections,
        }
    }

    fn take_place(&self) -> Option<OwnedSemaphorePermit> {
        let problem = || {
            format!("a connection was closed: a session may have {MAX_CONNECTIONS} open at once\nOpen fewer at a time.")
        };
        Arc::clone(&self.connections).try_acquire_owned().inspect_err(|_| self.judge.failed(&problem())).ok()
    }

    pub async fn serve(self: Arc<Self>, stream: tokio::net::TcpStream, destination: SocketAddr) {
        let Some(place) = self.take_place() else { return };
        let host = lock(&self.names).name_of(destination.ip()).unwrap_or_else(|| destination.ip().into());
        self.serve_host(stream, (host, destination.port()), false, place).await;
    }

    async fn serve_host(
        self: Arc<Self>,
        stream: tokio::net::TcpStream,
        (host, port): (HostName, u16),
        serves_once: bool,
        _place: OwnedSemaphorePermit,
    ) {
        let Ok(client) = stream.as_fd().try_clone_to_owned().map(Into::into) else { return };
        let dialled =
            Arc::new(Dialled { host: self.hosts.granted_name(host, port), port, client, _place, serves_once });
        let Ok(()) = stream.set_nodelay(true) else { return };
        let call = self.call(&dialled, false, None);
        match call.grant.and_then(|(_, host)| host.protocol) {
            _ if call.is_tunnelled() => tunnel::serve(&self, &dialled, stream).await,
            Some(Protocol::Postgres) => Box::pin(postgres::serve(&self, &dialled, stream)).await,
            _ if self.slot(&call).is_some_and(|slot| slot.is_for_ssh()) => {
                Box::pin(ssh::serve(&self, &dialled, stream)).await
            }
            _ => connection::serve(self, dialled, stream).await,
        }
    }

    fn call<'a>(&'a self, dialled: &'a Dialled, tls: bool, finding: Option<Finding>) -> Call<'a> {
        Call { finding, ..Call::new(&dialled.host, dialled.port, &self.hosts, tls) }
    }

    fn slot(&self, call: &Call<'_>) -> Option<&Arc<Slot>> {
        self.wallet.slots().get(call.credential()?)
    }
}

impl Dialled {
    /// Checks a name that the client claims, in its TLS hello or its Host header.
    fn disagrees_with(&self, claimed: &str) -> Option<Finding> {
        let is_same = |host: HostName| host == self.host || (host.is_loopback() && self.host.is_loopback());
        let agrees = |(host, port): (HostName, Option<u16>)| is_same(host) && port.is_none_or(|port| port == self.port);
        (!HostName::with_port(claimed).is_ok_and(agrees)).then(|| Finding::NameMismatch { claimed: claimed.to_owned() })
    }
}
