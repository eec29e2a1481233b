//! Carries connections from a port of the host to a server in the session.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;
use std::{io, thread};

use nix::sys::socket::{SockaddrStorage, connect, shutdown};

use crate::lock;
use crate::watch::Services;

const MAX_CONNECTIONS: usize = 512;
const PAUSE: Duration = Duration::from_millis(10);
const PAUSES_AT_THE_END: usize = 100;

#[derive(Clone)]
pub struct Publisher {
    pub(super) services: Arc<Services>,
    /// By the host's port.
    ports: Arc<Mutex<BTreeMap<u16, Arc<Port>>>>,
    /// How many connections are open, on all of them.
    open: Arc<AtomicUsize>,
    beside: Arc<OnceLock<Dialer>>,
}

/// Connects to what else the session has at a port of its loopback. `None` if it has nothing there.
type Dialer = Box<dyn Fn(u16) -> Option<io::Result<TcpStream>> + Send + Sync>;

struct Port {
    listener: TcpListener,
    inside: u16,
    /// Both ends of each connection. `None` once the port is withdrawn.
    streams: Mutex<Option<Vec<Weak<TcpStream>>>>,
}

/// One of the connections that may be open at once.
struct Slot(Arc<AtomicUsize>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Publisher {
    pub(super) fn new(services: Arc<Services>) -> Self {
        Self { services, ports: Arc::default(), open: Arc::default(), beside: Arc::default() }
    }

    /// For the ports of the session's containers.
    pub fn try_first(&self, dial: impl Fn(u16) -> Option<io::Result<TcpStream>> + Send + Sync + 'static) {
        self.beside.get_or_init(|| Box::new(dial));
    }

    /// Joins each connection to `listener` with the port `inside` on the session's loopback.
    pub fn publish(&self, listener: TcpListener, inside: u16) -> io::Result<()> {
        let on_host = listener.local_addr()?.port();
        let port = Arc::new(Port { listener, inside, streams: Mutex::new(Some(Vec::new())) });
        let (publisher, served) = (self.clone(), Arc::clone(&port));
        thread::Builder::new().name("publish".into()).spawn(move || publisher.accept_each(&served))?;
        lock(&self.ports).insert(on_host, port);
        Ok(())
    }

    /// The port inside to which this port of the host leads.
    pub fn target_of(&self, on_host: u16) -> Option<u16> {
        lock(&self.ports).get(&on_host).map(|port| port.inside)
    }

    /// Each port of the host, with the one inside.
    pub fn ports(&self) -> Vec<(u16, u16)> {
        lock(&self.ports).iter().map(|(on_host, port)| (*on_host, port.inside)).collect()
    }

    /// Stops listening on this port of the host, and cuts its connections.
    pub fn withdraw(&self, on_host: u16) {
        let Some(port) = lock(&self.ports).remove(&on_host) else { return };
        let streams = lock(&port.streams).take();
        // This frees the port, and wakes the thread that accepts. A socket that is shut already needs nothing more.
        let _ = shutdown(port.listener.as_raw_fd(), nix::sys::socket::Shutdown::Both);
        for stream in streams.iter().flatten().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    fn accept_each(&self, port: &Arc<Port>) {
        for client in port.listener.incoming().take_while(|_| lock(&port.streams).is_some()) {
            let is_within_limit = self.open.fetch_add(1, Ordering::Relaxed) < MAX_CONNECTIONS;
            let (publisher, port, slot) = (self.clone(), Arc::clone(port), Slot(Arc::clone(&self.open)));
            let serve = |client| move || relay(client, &publisher, &port, slot);
            let client = client.ok().filter(|_| is_within_limit);
            // Descriptors or threads have run out, which passes.
            if client.is_none_or(|client| thread::Builder::new().spawn(serve(client)).is_err()) {
                thread::sleep(PAUSE);
            }
        }
    }

    /// A server's last reply may still be on its way when the session ends.
    pub(super) fn finish(self) {
        for _ in (0..PAUSES_AT_THE_END).take_while(|_| self.open.load(Ordering::Relaxed) > 0) {
            thread::sleep(PAUSE);
        }
    }
}

impl Port {
    /// So that a withdrawal finds it. Fails if that has come first.
    fn track(&self, stream: TcpStream) -> io::Result<Arc<TcpStream>> {
        let (stream, mut streams) = (Arc::new(stream), lock(&self.streams));
        let streams = streams.as_mut().ok_or(io::ErrorKind::ConnectionAborted)?;
        streams.retain(|known| known.strong_count() > 0);
        streams.push(Arc::downgrade(&stream));
        Ok(stream)
    }
}

fn relay(
    client: TcpStream,
    Publisher { services, beside, .. }: &Publisher,
    port: &Port,
    _slot: Slot,
) -> io::Result<()> {
    let client = port.track(client)?;
    // A server on `localhost` may have taken either address.
    let dial = |ip: IpAddr| connect_inside(services, SocketAddr::new(ip, port.inside));
    let own = || dial(Ipv4Addr::LOCALHOST.into()).or_else(|_| dial(Ipv6Addr::LOCALHOST.into()));
    let server = port.track(beside.get().and_then(|dial| dial(port.inside)).unwrap_or_else(own)?)?;
    join_streams(&client, &server)
}

/// Copies both ways, until both have ended.
pub fn join_streams(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pump(client, server))?;
        pump(server, client);
        Ok(())
    })
}

fn pump(mut from: &TcpStream, mut to: &TcpStream) {
    let how = if io::copy(&mut from, &mut to).is_ok() { Shutdown::Write } else { Shutdown::Both };
    let _ = to.shutdown(how);
}

fn connect_inside(services: &Services, address: SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv6() { libc::AF_INET6 } else { libc::AF_INET };
    let socket = services.socket([family, libc::SOCK_STREAM, 0])?;
    connect(socket.as_raw_fd(), &SockaddrStorage::from(address))?;
    Ok(socket.into())
}
