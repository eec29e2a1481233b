//! Connects the command's socket to the gate, in place of the address that it asked for.
//!
//! This is a convenience and no wall: the namespace has no route to anywhere else, or `connect` never continues.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{SockaddrStorage, connect, setsockopt, sockopt};

use super::call::errno;

/// A handshake on loopback is over at once, unless the command has sabotaged its own socket.
const HANDSHAKE_MILLISECONDS: u16 = 1000;

/// Where a `sockaddr` of either IP family leads.
pub fn destination(address: &[u8]) -> Option<SocketAddr> {
    let family = u16::from_ne_bytes(*address.first_chunk()?);
    let port = u16::from_be_bytes(*address.get(2..)?.first_chunk()?);
    let ip: IpAddr = match i32::from(family) {
        libc::AF_INET => Ipv4Addr::from(*address.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*address.get(8..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, port))
}

/// Returns the gate's end, and what `connect` should return to the command.
pub fn to_gate(socket: OwnedFd, gate: &TcpListener) -> nix::Result<(TcpStream, nix::Result<()>)> {
    let socket = TcpStream::from(socket);
    let Ok(SocketAddr::V4(own)) = gate.local_addr() else { return Err(Errno::ENETUNREACH) };
    let address = if socket.local_addr().map_err(errno)?.is_ipv4() {
        SocketAddr::V4(own)
    } else {
        // This fails on a socket that is already bound, and `connect` then tells whether it mattered.
        let _ = setsockopt(&socket, sockopt::Ipv6V6Only, &false);
        SocketAddrV6::new(own.ip().to_ipv6_mapped(), own.port(), 0, 0).into()
    };
    let result = match connect(socket.as_raw_fd(), &SockaddrStorage::from(address)) {
        result @ (Ok(()) | Err(Errno::EINPROGRESS)) => result,
        Err(error) => return Err(error),
    };
    let source = socket.local_addr().map(|source| (source.ip().to_canonical(), source.port())).map_err(errno)?;
    loop {
        match gate.accept() {
            Ok((stream, peer)) if (peer.ip(), peer.port()) == source => return Ok((stream, result)),
            // A stray that came to the gate by itself, with no destination.
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if poll(&mut [PollFd::new(gate.as_fd(), PollFlags::POLLIN)], HANDSHAKE_MILLISECONDS)? == 0 {
                    return Err(Errno::ETIMEDOUT);
                }
            }
            Err(error) => return Err(errno(error)),
        }
    }
}
