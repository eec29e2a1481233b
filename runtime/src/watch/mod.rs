//! Answers the calls that the command's filter holds, on a thread of the supervisor.
//!
//! A thread of the command can change a call's memory after it was read. So a call is only let
//! continue where the walls make any version of it harmless. Otherwise it is made here, from the copy.

mod call;
mod divert;
mod local;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::{io, thread};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use self::call::{Answer, Call};
use self::local::LocalSockets;
use crate::confine::landlock_guards_sockets;
use crate::{Walls, sys};

/// Whoever decides about the session's calls.
pub trait Watcher: Send + 'static {
    /// The command has opened `stream`, believing it to lead to `destination`.
    fn connected(&self, stream: TcpStream, destination: SocketAddr);

    /// Something that the user should hear of, though the session goes on.
    fn warn(&self, message: &str);
}

pub struct Watch {
    listener: Arc<OwnedFd>,
    gate: TcpListener,
    host_ports: Vec<u16>,
    /// Present where Landlock cannot keep the host's Unix sockets out of reach.
    local: Option<LocalSockets>,
}

impl Watch {
    pub fn new(listener: OwnedFd, gate: TcpListener, walls: &Walls) -> io::Result<Self> {
        gate.set_nonblocking(true)?;
        // Only a matter of speed, which older kernels do without.
        let _ = sys::seccomp::wake_synchronously(listener.as_fd());
        let local = (!landlock_guards_sockets(walls)).then(|| LocalSockets::new(walls));
        Ok(Self { listener: Arc::new(listener), gate, host_ports: walls.host_ports.clone(), local })
    }

    pub fn spawn(mut self, watcher: impl Watcher) -> io::Result<()> {
        let serve = move || {
            if let Err(error) = self.serve(&watcher) {
                watcher.warn(&format!("the watch has stopped, so the session can open no more connections: {error}"));
            }
        };
        thread::Builder::new().name("watch".into()).spawn(serve).map(drop)
    }

    fn serve(&mut self, watcher: &impl Watcher) -> nix::Result<()> {
        loop {
            let mut source = [PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)];
            let call = match poll(&mut source, PollTimeout::NONE) {
                Ok(_) if source[0].revents() == Some(PollFlags::POLLHUP) => return Ok(()),
                polled => polled.and_then(|_| Call::receive(&self.listener)),
            };
            match call {
                Ok(call) => self.answer(call, watcher),
                // The caller was killed or interrupted first.
                Err(Errno::ENOENT | Errno::EINTR) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn answer(&mut self, call: Call, watcher: &impl Watcher) {
        let answer = match (call.number(), &mut self.local) {
            (libc::SYS_connect, _) => self.connect(&call, watcher),
            (libc::SYS_listen, Some(local)) => local.note_listener(&call),
            _ => Err(Errno::ENOSYS),
        };
        call.answer(answer);
    }

    fn connect(&self, call: &Call, watcher: &impl Watcher) -> nix::Result<Answer> {
        let length = usize::try_from(call.argument(2) as i32).map_err(|_| Errno::EINVAL)?;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::EINVAL);
        }
        let address = call.read(call.argument(1), length)?;
        if let Some(destination) =
            divert::destination(&address).filter(|to| divert::leaves_the_session(*to, &self.host_ports))
        {
            let socket = call.descriptor(0)?;
            if sys::socket::option(socket.as_fd(), libc::SO_PROTOCOL)? == libc::IPPROTO_TCP {
                let (stream, result) = divert::to_gate(socket, &self.gate)?;
                watcher.connected(stream, destination);
                return result.map(|()| Answer::Done);
            }
        }
        match &self.local {
            Some(local) => local.connect(call, address),
            None => Ok(Answer::Continue),
        }
    }
}
