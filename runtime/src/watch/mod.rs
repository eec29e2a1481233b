//! Answers the calls that the command's filter holds, on a thread of the supervisor.
//!
//! A thread of the command can change a call's memory after it was read. So a call is only let
//! continue where the walls make any version of it harmless. Otherwise it is made here, from the copy.

mod call;
mod connect;
mod copies;
mod divert;
mod files;
mod listeners;
mod loans;
mod local;
mod metadata;
mod real_path;
mod services;
mod verdict;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::{io, thread};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use self::call::{Syscall, WatchContext};
use self::connect::Sockets;
pub use self::copies::Copies;
pub use self::services::Services;
pub use self::verdict::{CallingProcess, Change, ChangeKind, Exec, Process, SyscallVerdict};
use crate::confine::file_calls::FILE_CALLS;
use crate::{Walls, sys};

/// Where the command believes a connection to lead.
#[derive(Clone, Copy, Debug)]
pub enum Destination {
    Address(SocketAddr),
    Proxy,
    Resolver,
}

/// Whoever decides about the session's calls.
pub trait Watcher: Send + 'static {
    fn connected(&self, stream: TcpStream, destination: Destination);

    /// The command is connecting to this port of the session's own loopback.
    fn dials_loopback(&self, _port: u16) {}

    /// The command is about to try this. `path` is absolute, with its links unresolved.
    fn uses(&self, _path: &Path, _intent: Intent) {}

    fn runs(&self, _exec: Exec, _caller: &CallingProcess) -> SyscallVerdict {
        SyscallVerdict::Allow
    }

    fn changes(&self, _change: Change, _caller: &CallingProcess) -> SyscallVerdict {
        SyscallVerdict::Allow
    }

    /// Heard of only where the walls watch reads. `path` is as for `uses`.
    fn reads(&self, _path: &Path, _caller: &CallingProcess) -> SyscallVerdict {
        SyscallVerdict::Allow
    }

    /// Something that the user should hear of, though the session goes on.
    fn warn(&self, message: &str);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intent {
    /// Only to see whether it is there.
    Look,
    Read,
    Run,
    /// Also to create it.
    Write,
    /// To a Unix socket.
    Connect,
}

pub struct Watch {
    source: Arc<WatchContext>,
    sockets: Sockets,
    copies: Arc<Copies>,
    /// The session's, from the first call on.
    root: Option<OwnedFd>,
}

impl Watch {
    pub fn new(
        listener: OwnedFd,
        gate: TcpListener,
        copies: Arc<Copies>,
        services: Arc<Services>,
        walls: &Walls,
    ) -> io::Result<Self> {
        // Only a matter of speed, which older kernels do without.
        let _ = sys::seccomp::wake_synchronously(listener.as_fd());
        let source = Arc::new(WatchContext::new(listener, services, walls));
        Ok(Self { source, sockets: Sockets::new(gate, walls)?, copies, root: None })
    }

    pub fn spawn(mut self, watcher: impl Watcher) -> io::Result<()> {
        let serve = move || {
            if let Err(error) = self.serve(&watcher) {
                watcher.warn(&format!(
                    "the watch has stopped, so the session can start no program and change no file: {error}"
                ));
            }
        };
        thread::Builder::new().name("watch".into()).spawn(serve).map(drop)
    }

    fn serve(&mut self, watcher: &impl Watcher) -> nix::Result<()> {
        loop {
            match Syscall::receive(&self.source) {
                Ok(call) => self.answer(call, watcher),
                // The caller was killed or interrupted first, or no process is left.
                Err(Errno::ENOENT | Errno::EINTR) => {
                    let mut source = [PollFd::new(self.source.listener.as_fd(), PollFlags::POLLIN)];
                    if poll(&mut source, PollTimeout::NONE).is_ok() && source[0].revents() == Some(PollFlags::POLLHUP) {
                        return Ok(());
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn answer(&mut self, call: Syscall, watcher: &impl Watcher) {
        let answer = match call.number() {
            libc::SYS_socket => self.sockets.create(&call),
            libc::SYS_connect => self.sockets.connect(&call, watcher),
            libc::SYS_listen => self.sockets.listen(&call),
            libc::SYS_utimensat => metadata::carry_out(&call),
            number => match FILE_CALLS.iter().find(|shape| shape.number == number) {
                Some(shape) => self.root.take().map_or_else(|| call.root(), Ok).and_then(|root| {
                    files::answer(&call, shape, OwnedFd::as_fd(self.root.insert(root)), &self.copies, watcher)
                }),
                None => Err(Errno::ENOSYS),
            },
        };
        call.answer(answer);
    }
}
