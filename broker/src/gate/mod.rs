//! The gate: every connection that leaves the session arrives here.

mod authority;
mod body;
mod connection;
mod deeds;
mod endpoint;
mod explain;
mod forward;
mod framing;
mod key_store;
mod lookup;
mod memory;
mod names;
mod postgres;
mod push;
mod reply;
mod request;
mod resolver;
mod review;
mod ssh;
mod tunnel;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use policy::{Bounds, Call, Finding};
use profiles::{HostName, Hosts, Protocol};
use tokio::sync::Semaphore;

pub use self::authority::Authority;
pub use self::body::LARGEST_BUFFERED_BODY;
use self::endpoint::Endpoint;
pub use self::explain::explain;
pub use self::key_store::java_key_store;
use self::memory::Memory;
use self::names::Names;
pub use self::push::{RunGit, SessionGit};
pub use self::review::{Claim, Desk, Hold, Inquiry, Office, ReviewSettings, Terms, check_destination, execute};
use crate::credentials::{Slot, Wallet};
use crate::lock;
use crate::permit::Judge;
use crate::upstream::Upstream;

const MOST_CONNECTIONS: usize = 1024;

pub struct Gate {
    pub judge: Arc<Judge>,
    hosts: Arc<Hosts>,
    names: Mutex<Names>,
    authority: Authority,
    pub wallet: Wallet,
    pub desk: Arc<Desk>,
    upstream: Arc<Upstream>,
    bounds: Bounds,
    pub memory: Memory,
    pub session_git: OnceLock<Arc<dyn SessionGit>>,
    connections: Arc<Semaphore>,
}

/// Where the command meant one connection to go.
struct Dialled {
    host: HostName,
    port: u16,
    /// A second handle on the connection, to see whether a held call's client has gone.
    client: Option<TcpStream>,
    /// Held until the connection and any WebSocket on it have closed.
    _place: tokio::sync::OwnedSemaphorePermit,
}

impl Gate {
    pub fn new(
        judge: Arc<Judge>,
        hosts: Arc<Hosts>,
        wallet: Wallet,
        authority: Authority,
        review: ReviewSettings,
        bounds: Bounds,
        state: PathBuf,
    ) -> Self {
        let (connections, upstream) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), Arc::clone(&judge.upstream));
        let desk = Arc::new(Desk::new(review, Arc::clone(&judge)));
        let (names, memory, session_git) = (Mutex::default(), Memory::new(state), OnceLock::new());
        Self { judge, hosts, names, authority, wallet, desk, upstream, bounds, memory, session_git, connections }
    }

    pub fn answer_lookups(self: &Arc<Self>, udp: UdpSocket, tcp: TcpListener) -> io::Result<()> {
        udp.set_nonblocking(true)?;
        tcp.set_nonblocking(true)?;
        tokio::spawn(resolver::serve_udp(Arc::clone(self), udp.try_into()?));
        tokio::spawn(resolver::serve_tcp(Arc::clone(self), tcp.try_into()?));
        Ok(())
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, destination: SocketAddr) {
        let Ok(_place) = Arc::clone(&self.connections).try_acquire_owned() else {
            return self.judge.failed(&format!(
                "a connection was closed: a session may have {MOST_CONNECTIONS} open at once\nOpen fewer at a time."
            ));
        };
        let host = lock(&self.names).name_of(destination.ip()).unwrap_or_else(|| destination.ip().into());
        let host = self.hosts.granted_name(host, destination.port());
        let client = self.desk.holds_calls().then(|| stream.try_clone().ok()).flatten();
        let dialled = Arc::new(Dialled { host, port: destination.port(), client, _place });
        let stream =
            stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true)).and_then(|()| stream.try_into());
        let Ok(stream) = stream else { return };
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
