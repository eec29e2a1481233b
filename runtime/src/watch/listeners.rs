//! With no network namespace, tells the session's own servers from the host's, and keeps them on loopback.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{UnixAddr, getsockname, getsockopt, setsockopt, sockopt};
use nix::sys::stat::fstat;

use super::divert;
use crate::sys;

const MOST_REMEMBERED: usize = 4096;
const LISTENING: &str = "0A";

/// The inode of each, with its name if it is an abstract socket. A copy would keep the socket open.
#[derive(Default)]
pub struct Listeners(VecDeque<(String, Option<Vec<u8>>)>);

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
        self.0.drain(..usize::from(self.0.len() == MOST_REMEMBERED));
        self.0.push_back((
            fstat(socket)?.st_ino.to_string(),
            address.and_then(|unix| Some(unix.as_abstract()?.to_vec())),
        ));
        Ok(())
    }

    /// For a `sockaddr` that names no file.
    pub fn admit(&self, address: &[u8]) -> nix::Result<()> {
        let is_own = match (divert::destination(address), address.split_first_chunk()) {
            (Some(to), _) => (to.ip().is_loopback() || to.ip().is_unspecified()) && self.has_port(to.port()),
            (_, Some((family, [0, name @ ..]))) if i32::from(u16::from_ne_bytes(*family)) == libc::AF_UNIX => {
                self.has_name(name)
            }
            _ => return Err(Errno::EAFNOSUPPORT),
        };
        if is_own { Ok(()) } else { Err(Errno::ECONNREFUSED) }
    }

    /// The session listens there now, and nobody else does at any address.
    fn has_port(&self, port: u16) -> bool {
        let end = format!(":{port:04X}");
        // The kernel lists the listeners first.
        let listening =
            ["tcp", "tcp6"].into_iter().flat_map(|table| rows(table).take_while(|row| field(row, 3) == LISTENING));
        let inodes: Vec<_> =
            listening.filter(|row| field(row, 1).ends_with(&end)).map(|row| field(&row, 9).to_owned()).collect();
        !inodes.is_empty() && inodes.iter().all(|inode| self.0.iter().any(|(own, _)| own == inode))
    }

    fn has_name(&self, name: &[u8]) -> bool {
        let own: HashSet<_> =
            self.0.iter().filter(|(_, own)| own.as_deref() == Some(name)).map(|(inode, _)| inode.as_str()).collect();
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
