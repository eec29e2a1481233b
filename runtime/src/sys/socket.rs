//! Sockets, interfaces and the passing of descriptors.

use std::io::{IoSlice, IoSliceMut};
use std::mem;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, sendmsg};
use nix::sys::stat::fstat;
use nix::unistd::{read, write};

use super::new_descriptor;

/// In one message.
pub const MAX_DESCRIPTORS: usize = 16;

/// Returns how many of the bytes went with the descriptors.
pub fn send_with(socket: BorrowedFd<'_>, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> nix::Result<usize> {
    let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&raw)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], &rights, MsgFlags::MSG_NOSIGNAL, None)
}

pub fn receive_with(socket: BorrowedFd<'_>, bytes: &mut [u8]) -> nix::Result<(usize, Vec<OwnedFd>)> {
    let mut space = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
    let mut buffers = [IoSliceMut::new(bytes)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let mut descriptors = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(raw) = control {
            // SAFETY: the kernel has just made these descriptors, and nothing else knows them.
            descriptors.extend(raw.into_iter().map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }));
        }
    }
    Ok((message.bytes, descriptors))
}

/// From the arguments of `socket`, as they are.
pub fn create([family, kind, protocol]: [i32; 3]) -> nix::Result<OwnedFd> {
    // SAFETY: no pointers, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol).into()) }
}

/// Nix refuses a backlog that the kernel would only cap.
pub fn listen(socket: BorrowedFd<'_>, backlog: i32) -> nix::Result<()> {
    // SAFETY: no pointers.
    Errno::result(unsafe { libc::listen(socket.as_raw_fd(), backlog) }).map(drop)
}

/// Connects to an address of any family, given as the bytes of its `sockaddr`.
pub fn connect_raw(socket: BorrowedFd<'_>, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel copies `address.len()` bytes, at any alignment.
    Errno::result(unsafe {
        libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as libc::socklen_t)
    })
    .map(drop)
}

/// An integer option at the socket's own level, such as `SO_PROTOCOL`.
pub fn option(socket: BorrowedFd<'_>, name: libc::c_int) -> nix::Result<libc::c_int> {
    let mut value: libc::c_int = 0;
    let mut size = size_of_val(&value) as libc::socklen_t;
    // SAFETY: `value` is writable for `size` bytes.
    Errno::result(unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, (&raw mut value).cast(), &raw mut size)
    })?;
    Ok(value)
}

/// The file that a Unix socket is bound to.
pub fn bound_file(socket: BorrowedFd<'_>) -> nix::Result<OwnedFd> {
    const SIOCUNIXFILE: libc::Ioctl = 0x89E0;
    // Other families give this number other meanings.
    if option(socket, libc::SO_DOMAIN)? != libc::AF_UNIX {
        return Err(Errno::EAFNOSUPPORT);
    }
    // SAFETY: on a Unix socket this request takes no argument and returns a new descriptor.
    unsafe { new_descriptor(libc::ioctl(socket.as_raw_fd(), SIOCUNIXFILE).into()) }
}

/// The arguments for the socket that [`bound_inode`] asks on.
pub const DIAGNOSTICS: [i32; 3] = [libc::AF_NETLINK, libc::SOCK_DGRAM, libc::NETLINK_SOCK_DIAG];

/// The major and minor device of the file that a Unix socket is bound to, and the low half of its inode.
pub fn bound_inode(socket: BorrowedFd<'_>, diagnostics: OwnedFd) -> nix::Result<(u64, u64, u32)> {
    const BY_FAMILY: u32 = 20;
    const SHOW_FILE: u32 = 2;
    // A netlink header and a `unix_diag_req`, on a little-endian machine.
    let header = [40, BY_FAMILY | (libc::NLM_F_REQUEST as u32) << 16, 0, 0];
    let request = [libc::AF_UNIX as u32, u32::MAX, fstat(socket)?.st_ino as u32, SHOW_FILE, u32::MAX, u32::MAX];
    write(&diagnostics, &header.into_iter().chain(request).flat_map(u32::to_ne_bytes).collect::<Vec<_>>())?;
    let mut reply = [0; 256];
    read(&diagnostics, &mut reply)?;
    // The header and a `unix_diag_msg` are followed by the attribute that was asked for, of type 1.
    match reply.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect::<Vec<_>>()[..] {
        [_, BY_FAMILY, _, _, _, _, _, _, 0x1_000c, inode, device, ..] => {
            Ok(((device >> 20).into(), (device & 0xf_ffff).into(), inode))
        }
        _ => Err(Errno::ENOENT),
    }
}

pub fn raise_interface(socket: BorrowedFd<'_>, name: &str) -> nix::Result<()> {
    configure_interface(socket, name, libc::SIOCSIFFLAGS, |request| {
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    })
}

pub fn set_interface_address(socket: BorrowedFd<'_>, name: &str, address: Ipv4Addr, mask: Ipv4Addr) -> nix::Result<()> {
    for (command, address) in [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, mask)] {
        let address: libc::sockaddr_in = *SockaddrIn::from(SocketAddrV4::new(address, 0)).as_ref();
        // SAFETY: both are 16 bytes of plain integers.
        let address = unsafe { mem::transmute::<libc::sockaddr_in, libc::sockaddr>(address) };
        configure_interface(socket, name, command, |request| request.ifr_ifru.ifru_addr = address)?;
    }
    Ok(())
}

fn configure_interface(
    socket: BorrowedFd<'_>,
    name: &str,
    command: libc::c_ulong,
    fill: impl FnOnce(&mut libc::ifreq),
) -> nix::Result<()> {
    // SAFETY: the structure is valid as zeroes.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    for (place, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *place = byte as libc::c_char;
    }
    fill(&mut request);
    // SAFETY: each command passed here reads one `ifreq`.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), command as libc::Ioctl, &raw const request) }).map(drop)
}
