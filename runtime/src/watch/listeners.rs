//! With no network namespace, tells the session's own servers from the host's, and keeps them on loopback.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{SockaddrStorage, UnixAddr, bind, getsockname, getsockopt, setsockopt, sockopt};
use nix::sys::stat::fstat;

use super::divert;
use crate::sys;
use crate::sys::errno;

const MAX_REMEMBERED: usize = 4096;
const LISTENING: &str = "0A";

#[derive(Default)]
pub struct Listeners {
    /// The inode of each, with its name if it is an abstract socket. A copy would keep the socket open.
    own: VecDeque<(String, Option<Vec<u8>>)>,
    /// A port on which nobody can listen, for as long as this socket holds it.
    closed: Option<(OwnedFd, u16)>,
}

impl Listeners {
    /// The call cannot continue, since another socket could be put in this one's place.
    pub fn listen(&mut self, socket: &OwnedFd, backlog: i32) -> nix::Result<()> {
        let (is_unix, loopback) =
            (sys::socket::option(socket.as_fd(), libc::SO_DOMAIN)? == libc::AF_UNIX, OsString::from("lo"));
        if !is_unix && getsockopt(socket, sockopt::BindToDevice)? != loopback {
            setsockopt(socket, sockopt::BindToDevice, &loopback)?;
        }
        sys::socket::listen(socket.as_fd(), backlog)?;
        let address = getsockname::<UnixAddr>(socket.as_raw_fd()).ok().filter(|_| is_unix);
        self.own.drain(..usize::from(self.own.len() == MAX_REMEMBERED));
        self.own.push_back((
            fstat(socket)?.st_ino.to_string(),
            address.and_then(|unix| Some(unix.as_abstract()?.to_vec())),
        ));
        Ok(())
    }

    /// For a `sockaddr` that names no file. A port that is not the session's is changed to a closed one, so that the
    /// kernel refuses it in its own way: at once or later, and after any fault of the call itself.
    pub fn keep_inside(&mut self, address: &mut [u8], is_unix: bool) -> nix::Result<()> {
        match (divert::destination(address), divert::family(address), &mut *address) {
            (Some(to), ..) if !to.ip().is_loopback() && !to.ip().is_unspecified() => Err(Errno::ECONNREFUSED),
            (Some(to), _, [_, _, high, low, ..]) if !self.has_port(to.port()) => {
                [*high, *low] = self.closed_port()?.to_be_bytes();
                Ok(())
            }
            (_, Some(libc::AF_UNIX), [_, _, 0, name @ ..]) if is_unix && !self.has_name(name) => {
                Err(Errno::ECONNREFUSED)
            }
            (_, None | Some(libc::AF_UNSPEC | libc::AF_INET | libc::AF_INET6 | libc::AF_UNIX), _) => Ok(()),
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }

    fn closed_port(&mut self) -> nix::Result<u16> {
        let hold = |family, every_address: SocketAddr| {
            let socket = sys::socket::create([family, libc::SOCK_STREAM, 0])?;
            if every_address.is_ipv6() {
                setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
            }
            bind(socket.as_raw_fd(), &SockaddrStorage::from(every_address))?;
            let socket = TcpStream::from(socket);
            let port = socket.local_addr().map_err(errno)?.port();
            nix::Result::Ok((OwnedFd::from(socket), port))
        };
        let held = match self.closed.take() {
            Some(held) => held,
            None => hold(libc::AF_INET6, (Ipv6Addr::UNSPECIFIED, 0).into())
                .or_else(|_| hold(libc::AF_INET, (Ipv4Addr::UNSPECIFIED, 0).into()))?,
        };
        Ok(self.closed.insert(held).1)
    }

    /// The session listens there now, and nobody else does at any address.
    fn has_port(&self, port: u16) -> bool {
        let end = format!(":{port:04X}");
        // The kernel lists the listeners first.
        let listening =
            ["tcp", "tcp6"].into_iter().flat_map(|table| rows(table).take_while(|row| field(row, 3) == LISTENING));
        let inodes: Vec<_> =
            listening.filter(|row| field(row, 1).ends_with(&end)).map(|row| field(&row, 9).to_owned()).collect();
        !inodes.is_empty() && inodes.iter().all(|inode| self.own.iter().any(|(own, _)| own == inode))
    }

    fn has_name(&self, name: &[u8]) -> bool {
        let own: HashSet<_> =
            self.own.iter().filter(|(_, own)| own.as_deref() == Some(name)).map(|(inode, _)| inode.as_str()).collect();
        !own.is_empty() && rows("unix").any(|row| own.contains(field(&row, 6)))
    }
}

fn rows(table: &str) -> impl Iterator<Item = String> {
    let lines = File::open(format!("/proc/net/{table}")).into_iter().flat_map(|file| BufReader::new(file).split(b'\n'));
    lines.map_while(Result::ok).skip(1).map(|row| String::from_utf8_lossy(&row).into_owned())
}

fn field(row: &str, index: usize) -> &str {
    row.split_ascii_whitespace().nth(index).unwrap_or_default()
}
