//! Connects the command's socket to the gate, in place of the address that it asked for.
//!
//! This is a convenience and no wall: the namespace has no route to anywhere else, or `connect` never continues.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{setsockopt, sockopt};

use crate::sys;
use crate::sys::errno;

/// A handshake on loopback is over at once, unless the command has sabotaged its own socket.
const HANDSHAKE_MILLISECONDS: u16 = 1000;

pub fn family(address: &[u8]) -> Option<i32> {
    Some(u16::from_ne_bytes(*address.first_chunk()?).into())
}

/// Where a `sockaddr` of either IP family leads.
pub fn destination(address: &[u8]) -> Option<SocketAddr> {
    let port = u16::from_be_bytes(*address.get(2..)?.first_chunk()?);
    let ip: IpAddr = match family(address)? {
        libc::AF_INET => Ipv4Addr::from(*address.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*address.get(8..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, port))
}

/// The same `sockaddr`, leading to `to`. Its family and length stay, so the kernel finds any fault that it had.
fn redirected(address: &[u8], to: SocketAddrV4) -> Vec<u8> {
    let is_ipv6 = family(address) == Some(libc::AF_INET6);
    let mut address = address.to_vec();
    let mut put = |at: usize, bytes: &[u8]| address.iter_mut().skip(at).zip(bytes).for_each(|(old, new)| *old = *new);
    put(2, &to.port().to_be_bytes());
    if is_ipv6 {
        put(8, &to.ip().to_ipv6_mapped().octets());
    } else {
        put(4, &to.ip().octets());
    }
    address
}

/// Returns the gate's end if the connection is a new one, and what `connect` should return to the command.
pub fn to_gate(
    socket: &OwnedFd,
    address: &[u8],
    gate: &TcpListener,
) -> nix::Result<(Option<TcpStream>, nix::Result<()>)> {
    let socket = TcpStream::from(socket.try_clone().map_err(errno)?);
    let Ok(SocketAddr::V4(own)) = gate.local_addr() else { return Err(Errno::ENETUNREACH) };
    // A program may learn how its non-blocking `connect` went by calling it again.
    let is_new = socket.peer_addr().is_err();
    if is_new && destination(address).is_some_and(|dialled| dialled.is_ipv6()) {
        // This fails on a socket that is already bound, and `connect` then tells whether it mattered.
        let _ = setsockopt(&socket, sockopt::Ipv6V6Only, &false);
    }
    let result = sys::socket::connect_raw(socket.as_fd(), &redirected(address, own));
    if !is_new || !matches!(result, Ok(()) | Err(Errno::EINPROGRESS)) {
        return Ok((None, result));
    }
    let source = socket.local_addr().map(|source| (source.ip().to_canonical(), source.port())).map_err(errno)?;
    loop {
        match gate.accept() {
            Ok((stream, peer)) if (peer.ip(), peer.port()) == source => return Ok((Some(stream), result)),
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
