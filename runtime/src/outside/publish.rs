//! Carries connections from a port of the host to a server in the session.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use nix::sys::socket::{SockaddrStorage, connect};

use crate::watch::Services;

const MAX_CONNECTIONS: usize = 512;
const PAUSE: Duration = Duration::from_millis(10);
const PAUSES_AT_THE_END: usize = 100;

pub struct Publisher {
    services: Arc<Services>,
    /// Shared with each open connection, to count them.
    open: Arc<()>,
}

impl Publisher {
    pub fn new(services: Arc<Services>) -> Self {
        Self { services, open: Arc::default() }
    }

    pub fn publish(&self, listener: TcpListener, port: u16) -> io::Result<()> {
        let (services, open) = (Arc::clone(&self.services), Arc::downgrade(&self.open));
        let accept = move || {
            for client in listener.incoming() {
                let (services, place) = (Arc::clone(&services), open.upgrade());
                let serve = |client| move || relay(client, &services, port, place);
                let client = client.ok().filter(|_| open.strong_count() <= MAX_CONNECTIONS);
                // Descriptors or threads have run out, which passes.
                if client.is_none_or(|client| thread::Builder::new().spawn(serve(client)).is_err()) {
                    thread::sleep(PAUSE);
                }
            }
        };
        thread::Builder::new().name("publish".into()).spawn(accept).map(drop)
    }

    /// A server's last reply may still be on its way when the session ends.
    pub fn finish(self) {
        for _ in (0..PAUSES_AT_THE_END).take_while(|_| Arc::strong_count(&self.open) > 1) {
            thread::sleep(PAUSE);
        }
    }
}

fn relay(client: TcpStream, services: &Services, port: u16, _place: Option<Arc<()>>) -> io::Result<()> {
    // A server on `localhost` may have taken either address.
    let dial = |ip: IpAddr| connect_inside(services, SocketAddr::new(ip, port));
    let server = dial(Ipv4Addr::LOCALHOST.into()).or_else(|_| dial(Ipv6Addr::LOCALHOST.into()))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pump(&client, &server))?;
        pump(&server, &client);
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
