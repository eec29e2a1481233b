//! Where a process's socket cannot be copied, the watch makes each one and keeps a copy until it is used.
//! Replacing the socket at `connect` instead would lose its options and its place in an epoll set.

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard};

use nix::errno::Errno;
use nix::fcntl::readlink;
use nix::sys::socket::{SockaddrStorage, getsockname};
use nix::sys::stat::fstat;
use nix::unistd::Pid;

use super::call::{Response, Syscall};
use crate::lock;
use crate::sys::errno;

const MAX_LOANS: usize = 4096;
/// A socket that has moved to another descriptor or process is still found while it is among this many.
const MAX_STRAYS: usize = 64;

#[derive(Default)]
pub struct LentSockets(VecDeque<LentSocket>);

struct LentSocket {
    socket: CallersSocket,
    /// As /proc gives it.
    name: String,
    borrower: Pid,
    descriptor: RawFd,
}

/// The socket of a held call, shared with its loan if it has one.
#[derive(Clone)]
pub struct CallersSocket(Arc<Mutex<SocketState>>);

/// A copy that was kept any longer would keep the connection open, so from then on only its state is known.
pub enum SocketState {
    Copied(OwnedFd),
    /// The first `connect` did not wait, so a second one succeeds.
    Connecting,
    Connected,
    Listening,
}

impl CallersSocket {
    pub fn new(state: SocketState) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn copy(&self) -> nix::Result<Option<OwnedFd>> {
        match &*self.state() {
            SocketState::Copied(socket) => socket.try_clone().map(Some).map_err(errno),
            _ => Ok(None),
        }
    }

    pub fn release(&self, state: SocketState) {
        *self.state() = state;
    }

    /// After a failure the program may try again with the same socket, so the copy stays.
    pub fn release_if_connected(&self, result: nix::Result<()>) {
        match result {
            Ok(()) => self.release(SocketState::Connected),
            Err(Errno::EINPROGRESS) => self.release(SocketState::Connecting),
            Err(_) => {}
        }
    }

    /// What the kernel would answer, for one that has been let go.
    pub fn connect_again(&self) -> nix::Result<()> {
        let mut state = self.state();
        let SocketState::Connecting = *state else { return Err(Errno::EISCONN) };
        *state = SocketState::Connected;
        Ok(())
    }

    pub fn listen_again(&self) -> nix::Result<()> {
        if matches!(*self.state(), SocketState::Listening) { Ok(()) } else { Err(Errno::EINVAL) }
    }

    fn state(&self) -> MutexGuard<'_, SocketState> {
        lock(&self.0)
    }
}

impl LentSockets {
    pub fn lend(&mut self, call: &Syscall) -> nix::Result<Response> {
        self.forget_closed();
        let arguments = [0, 1, 2].map(|index| call.argument(index) as i32);
        let (socket, borrower) = (call.context.services.socket(arguments)?, call.leader()?);
        let name = format!("socket:[{}]", fstat(&socket)?.st_ino);
        let descriptor = call.answer_with(&socket, arguments[1])?;
        self.0.push_back(LentSocket {
            socket: CallersSocket::new(SocketState::Copied(socket)),
            name,
            borrower,
            descriptor,
        });
        Ok(Response::Later)
    }

    /// The socket in the call's first argument. One that was never lent came from `accept` or `socketpair`.
    pub fn find(&self, call: &Syscall) -> nix::Result<CallersSocket> {
        let name = readlink(format!("/proc/{}/fd/{}", call.thread(), call.argument(0) as RawFd).as_str());
        let name = call.confirmed(name.map_err(|_| Errno::EBADF)?)?;
        if !name.as_encoded_bytes().starts_with(b"socket:") {
            return Err(Errno::ENOTSOCK);
        }
        let loan = self.0.iter().rfind(|loan| *loan.name == name);
        Ok(loan.map_or_else(|| CallersSocket::new(SocketState::Connected), |loan| loan.socket.clone()))
    }

    /// Programs find a free port by binding and closing, so a bound socket must go at once.
    fn forget_closed(&mut self) {
        self.0.drain(..usize::from(self.0.len() == MAX_LOANS));
        let mut older = self.0.len().saturating_sub(MAX_STRAYS);
        self.0.retain(|loan| {
            let is_old = older > 0;
            older = older.saturating_sub(1);
            match &*loan.socket.state() {
                SocketState::Copied(socket) => !(is_old || is_bound(socket)) || loan.is_in_place(),
                SocketState::Listening => !is_old || loan.is_in_place(),
                SocketState::Connecting => !is_old,
                SocketState::Connected => false,
            }
        });
    }
}

impl LentSocket {
    fn is_in_place(&self) -> bool {
        readlink(format!("/proc/{}/fd/{}", self.borrower, self.descriptor).as_str())
            .is_ok_and(|name| *self.name == name)
    }
}

fn is_bound(socket: &OwnedFd) -> bool {
    getsockname::<SockaddrStorage>(socket.as_raw_fd()).is_ok_and(|address| {
        let port = address.as_sockaddr_in().map(|v4| v4.port()).or(address.as_sockaddr_in6().map(|v6| v6.port()));
        port.is_some_and(|port| port != 0) || address.as_unix_addr().is_some_and(|unix| !unix.is_unnamed())
    })
}
