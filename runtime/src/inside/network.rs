//! The session's network: loopback and nothing else, with the sockets that the supervisor serves.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::channel::Channel;
use crate::sys;

/// Where the gate and the resolver listen. Lookups with `AI_ADDRCONFIG` also need `lo` to have such an address.
pub const GATE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const GATE_NETMASK: Ipv4Addr = Ipv4Addr::new(255, 254, 0, 0);

/// The command cannot bind a port below 1024, so this takes none from its own servers.
pub const GATE: SocketAddrV4 = SocketAddrV4::new(GATE_ADDRESS, 1);
pub const RESOLVER: SocketAddrV4 = SocketAddrV4::new(GATE_ADDRESS, 53);

/// The sockets on which the session's name lookups arrive.
pub struct Resolver {
    pub udp: UdpSocket,
    pub tcp: TcpListener,
}

pub fn raise() -> io::Result<[OwnedFd; 3]> {
    let handle = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    sys::socket::raise_interface(handle.as_fd(), "lo")?;
    sys::socket::set_interface_address(handle.as_fd(), "lo:gate", GATE_ADDRESS, GATE_NETMASK)?;
    Ok([TcpListener::bind(GATE)?.into(), UdpSocket::bind(RESOLVER)?.into(), TcpListener::bind(RESOLVER)?.into()])
}

/// Only a process inside can make a socket of this network. The supervisor connects it to a published port.
pub fn answer_socket_request(requests: &Channel) -> io::Result<()> {
    let (is_ipv6, _): (bool, _) = requests.receive()?;
    let family = if is_ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
    let made = socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).ok();
    requests.send(&(), made.as_ref().map(AsFd::as_fd).as_slice())
}
