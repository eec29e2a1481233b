//! Answers the calls that the command's filter holds, on a thread of the supervisor.
//!
//! A thread of the command can change a call's memory after it was read. So a call is only let
//! continue where the walls make any version of it harmless. Otherwise it is made here, from the copy.

mod call;
mod copies;
mod divert;
pub mod file_calls;
mod files;
mod local;
mod real_path;
mod ruling;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::{io, thread};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use self::call::{Answer, Call};
pub use self::copies::Copies;
use self::file_calls::FILE_CALLS;
use self::local::LocalSockets;
pub use self::ruling::{Caller, Change, Effect, Exec, Ruling};
use crate::confine::landlock_guards_sockets;
use crate::{Walls, sys};

/// Whoever decides about the session's calls.
pub trait Watcher: Send + 'static {
    /// The command has opened `stream`, believing it to lead to `destination`.
    fn connected(&self, stream: TcpStream, destination: SocketAddr);

    /// The command is connecting to this port of the session's own loopback.
    fn dials_loopback(&self, _port: u16) {}

    /// The command is about to try this. `path` is absolute, with its links unresolved.
    fn uses(&self, _path: &Path, _intent: Intent) {}

    fn runs(&self, _exec: Exec, _caller: &Caller) -> Ruling {
        Ruling::Allow
    }

    fn changes(&self, _change: Change, _caller: &Caller) -> Ruling {
        Ruling::Allow
    }

    /// Heard of only where the walls watch reads. `path` is as for `uses`.
    fn reads(&self, _path: &Path, _caller: &Caller) -> Ruling {
        Ruling::Allow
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
    listener: Arc<OwnedFd>,
    gate: TcpListener,
    host_ports: Vec<u16>,
    copies: Arc<Copies>,
    /// The session's, from the first call on.
    root: Option<OwnedFd>,
    /// Present where Landlock cannot keep the host's Unix sockets out of reach.
    local: Option<LocalSockets>,
}

impl Watch {
    pub fn new(listener: OwnedFd, gate: TcpListener, copies: Arc<Copies>, walls: &Walls) -> io::Result<Self> {
        gate.set_nonblocking(true)?;
        // Only a matter of speed, which older kernels do without.
        let _ = sys::seccomp::wake_synchronously(listener.as_fd());
        let local = (!landlock_guards_sockets(walls)).then(|| LocalSockets::new(walls));
        Ok(Self { listener: Arc::new(listener), gate, host_ports: walls.host_ports.clone(), copies, root: None, local })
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
            match Call::receive(&self.listener) {
                Ok(call) => self.answer(call, watcher),
                // The caller was killed or interrupted first, or no process is left.
                Err(Errno::ENOENT | Errno::EINTR) => {
                    let mut source = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
                    if poll(&mut source, PollTimeout::NONE).is_ok() && source[0].revents() == Some(PollFlags::POLLHUP) {
                        return Ok(());
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn answer(&mut self, call: Call, watcher: &impl Watcher) {
        let answer = match (call.number(), &mut self.local) {
            (libc::SYS_connect, _) => self.connect(&call, watcher),
            (libc::SYS_listen, Some(local)) => local.note_listener(&call),
            (number, _) => match FILE_CALLS.iter().find(|shape| shape.number == number) {
                Some(shape) => self.root.take().map_or_else(|| call.root(), Ok).and_then(|root| {
                    files::answer(&call, shape, OwnedFd::as_fd(self.root.insert(root)), &self.copies, watcher)
                }),
                None => Err(Errno::ENOSYS),
            },
        };
        call.answer(answer);
    }

    fn connect(&self, call: &Call, watcher: &impl Watcher) -> nix::Result<Answer> {
        let length = usize::try_from(call.argument(2) as i32).map_err(|_| Errno::EINVAL)?;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::EINVAL);
        }
        let address = call.read(call.argument(1), length)?;
        match (divert::destination(&address), local::socket_path(&address)) {
            (Some(destination), _) if divert::leaves_the_session(destination, &self.host_ports) => {
                let socket = call.descriptor(0)?;
                if sys::socket::option(socket.as_fd(), libc::SO_PROTOCOL)? == libc::IPPROTO_TCP {
                    let (stream, result) = divert::to_gate(socket, &self.gate)?;
                    watcher.connected(stream, destination);
                    return result.map(|()| Answer::Done);
                }
            }
            (Some(destination), _) if destination.ip().is_loopback() => watcher.dials_loopback(destination.port()),
            (_, Some(path)) => {
                call.absolute(None, path.as_ref()).iter().for_each(|path| watcher.uses(path, Intent::Connect))
            }
            _ => {}
        }
        match &self.local {
            Some(local) => local.connect(call, address),
            None => Ok(Answer::Continue),
        }
    }
}
