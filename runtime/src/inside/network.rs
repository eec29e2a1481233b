//! The sockets that the supervisor serves, and in a new namespace the loopback that they are on.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use crate::channel::SocketRole;
use crate::{Isolation, Walls, Watching, sys};

const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 254, 0, 0);
pub const LOOKUP_PORT: u16 = 53;

/// Where the gate and the resolver are, for the command. Its own servers can hardly want that port.
pub const fn gate_address(isolation: Isolation) -> SocketAddrV4 {
    match isolation {
        // Lookups with `AI_ADDRCONFIG` also need `lo` to have such an address.
        Isolation::Full | Isolation::Landlock => SocketAddrV4::new(Ipv4Addr::new(198, 18, 0, 1), 1),
        // With no capabilities, init cannot add one.
        Isolation::Container => SocketAddrV4::new(Ipv4Addr::new(127, 198, 18, 1), 1),
    }
}

/// The sockets on which the session's name lookups arrive.
pub struct Resolver {
    pub udp: UdpSocket,
    pub tcp: TcpListener,
}

/// In a new network namespace.
pub fn raise_loopback() -> io::Result<()> {
    let handle = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    sys::socket::raise_interface(handle.as_fd(), "lo")?;
    Ok(sys::socket::set_interface_address(handle.as_fd(), "lo:gate", *gate_address(Isolation::Full).ip(), NETMASK)?)
}

pub fn bind_gate(isolation: Isolation) -> io::Result<Vec<(SocketRole, OwnedFd)>> {
    let gate = gate_address(isolation);
    Ok(vec![
        (SocketRole::Gate, TcpListener::bind(gate)?.into()),
        (SocketRole::LookupsByUdp, UdpSocket::bind((*gate.ip(), LOOKUP_PORT))?.into()),
        (SocketRole::LookupsByTcp, TcpListener::bind((*gate.ip(), LOOKUP_PORT))?.into()),
    ])
}

pub fn open_ports(walls: &Walls) -> io::Result<Vec<(SocketRole, OwnedFd)>> {
    let Watching::Off { ports } = &walls.watch else { return Ok(Vec::new()) };
    let is_free = |port: &&u16| ![gate_address(walls.isolation).port(), LOOKUP_PORT].contains(port);
    let open = |port: &u16| Ok((SocketRole::Port, TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port))?.into()));
    ports.iter().filter(|_| !walls.shares_the_host()).filter(is_free).map(open).collect()
}
