//! Where a process's socket cannot be copied, the watch makes each one and keeps a copy until it is used.
//! Replacing the socket at `connect` instead would lose its options and its place in an epoll set.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::fcntl::readlink;
use nix::sys::socket::{SockaddrStorage, getsockname};
use nix::sys::stat::fstat;
use nix::unistd::Pid;

use super::call::{Answer, Call};

const MOST_LOANS: usize = 4096;
/// A socket that has moved to another descriptor or process is still found while it is among this many.
const MOST_STRAYS: usize = 64;

#[derive(Default)]
pub struct Loans(VecDeque<Loan>);

struct Loan {
    socket: OwnedFd,
    /// As /proc gives it.
    name: String,
    borrower: Pid,
    descriptor: RawFd,
}

impl Loans {
    pub fn lend(&mut self, call: &Call) -> nix::Result<Answer> {
        self.forget_closed();
        let arguments = [0, 1, 2].map(|index| call.argument(index) as i32);
        let (socket, borrower) = (call.source.services.socket(arguments)?, call.leader()?);
        let name = format!("socket:[{}]", fstat(&socket)?.st_ino);
        let descriptor = call.answer_with(&socket, arguments[1])?;
        self.0.push_back(Loan { socket, name, borrower, descriptor });
        Ok(Answer::Later)
    }

    /// The socket in the call's first argument. A copy that was kept any longer would keep the connection open.
    pub fn take(&mut self, call: &Call) -> nix::Result<Option<OwnedFd>> {
        let name = readlink(format!("/proc/{}/fd/{}", call.thread(), call.argument(0) as RawFd).as_str());
        let name = call.confirmed(name.map_err(|_| nix::Error::EBADF)?)?;
        let place = self.0.iter().rposition(|loan| *loan.name == name);
        Ok(place.and_then(|place| self.0.remove(place)).map(|loan| loan.socket))
    }

    /// Programs find a free port by binding and closing, so a bound socket must go at once.
    fn forget_closed(&mut self) {
        self.0.drain(..usize::from(self.0.len() == MOST_LOANS));
        let mut older = self.0.len().saturating_sub(MOST_STRAYS);
        self.0.retain(|loan| {
            let is_old = older > 0;
            older = older.saturating_sub(1);
            !(is_old || loan.is_bound()) || loan.is_in_place()
        });
    }
}

impl Loan {
    fn is_in_place(&self) -> bool {
        readlink(format!("/proc/{}/fd/{}", self.borrower, self.descriptor).as_str())
            .is_ok_and(|name| *self.name == name)
    }

    fn is_bound(&self) -> bool {
        getsockname::<SockaddrStorage>(self.socket.as_raw_fd()).is_ok_and(|address| {
            let port = address.as_sockaddr_in().map(|v4| v4.port()).or(address.as_sockaddr_in6().map(|v6| v6.port()));
            port.is_some_and(|port| port != 0) || address.as_unix_addr().is_some_and(|unix| !unix.is_unnamed())
        })
    }
}
