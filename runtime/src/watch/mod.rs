//! Answers the calls that the command's filter holds, on a thread of the supervisor.
//!
//! A thread of the command can change a call's memory after it was read. So a call is only let
//! continue where the walls make any version of it harmless. Otherwise it is made here, from the copy.

mod call;
mod connect;
mod copies;
mod divert;
mod emulation;
mod files;
mod listeners;
mod loans;
mod local;
mod real_path;
mod reparent;
mod restarts;
mod services;
mod verdict;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use self::call::{Response, Syscall};
use self::connect::Sockets;
pub use self::copies::Copies;
use self::emulation::FileEmulator;
pub use self::emulation::{SESSION_FOLDER_PREFIX, entries_made_beside, stock_spares};
use self::restarts::Restarts;
pub use self::services::Services;
pub use self::verdict::{CallingProcess, Change, ChangeKind, Exec, Process, SyscallVerdict};
use crate::confine::file_calls::FileCall;
use crate::{Access, Content, Isolation, User, Walls, Watching, lock, sys};

/// Where the command believes a connection to lead.
#[derive(Clone, Copy, Debug)]
pub enum GateDestination {
    Address(SocketAddr),
    Proxy,
    Resolver,
}

/// Whoever decides about the session's calls.
pub trait Watcher: Send + 'static {
    fn connected(&self, stream: TcpStream, destination: GateDestination);

    /// Whether this port of the host's loopback is granted now. The walls name those that were at the start.
    fn grants_host_port(&self, _port: u16) -> bool {
        false
    }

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

    /// The command has just replaced one of the [`Copies`], and waits until this returns. A reason fails its call.
    fn saved_a_copy(&self, _caller: &CallingProcess) -> Option<String> {
        None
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

/// What all the calls of one session share.
struct WatchContext {
    services: Arc<Services>,
    user: User,
    writable: Vec<PathBuf>,
    isolation: Isolation,
    landlock_abi: u8,
    /// Present where there are no mounts.
    emulator: Option<FileEmulator>,
    emulates_reads: bool,
    /// Whether the watcher is told of reads.
    reports_reads: bool,
    restarts: Restarts,
    /// A container's processes may have several users, and most of their calls are about files of its own.
    lets_unseen_calls_pass: bool,
}

impl WatchContext {
    fn new(services: Arc<Services>, walls: &Walls, emulator: Option<FileEmulator>) -> Self {
        let writable = walls.mounts.iter().filter(|mount| {
            matches!(
                mount.content,
                Content::Host { access: Access::Write, .. } | Content::Image(Access::Write) | Content::Temporary { .. }
            )
        });
        Self {
            services,
            user: walls.user,
            writable: writable.map(|mount| mount.at.clone()).collect(),
            isolation: walls.isolation,
            landlock_abi: walls.landlock_abi,
            emulator,
            emulates_reads: walls.emulates_reads,
            reports_reads: walls.watch == Watching::Reads,
            restarts: Restarts::default(),
            lets_unseen_calls_pass: false,
        }
    }
}

/// What the session's commands share. Each has a listener, and a thread that serves it.
#[derive(Clone)]
pub struct Watch {
    /// Held while a call is answered, where another process may take the listener over.
    turn: Option<Arc<Mutex<()>>>,
    context: Arc<WatchContext>,
    /// A container's shim has none.
    sockets: Option<Arc<Mutex<Sockets>>>,
    copies: Arc<Copies>,
}

impl Watch {
    pub fn new(
        gate: TcpListener,
        copies: Arc<Copies>,
        services: Arc<Services>,
        walls: &Walls,
        init: Pid,
    ) -> io::Result<Self> {
        let sockets = Some(Arc::new(Mutex::new(Sockets::new(gate, walls)?)));
        let emulator =
            walls.emulates_files().then(|| FileEmulator::new(walls, init, Arc::clone(&copies))).transpose()?;
        Ok(Self { context: Arc::new(WatchContext::new(services, walls, emulator)), sockets, copies, turn: None })
    }

    /// For a container's shim, which hears only of changes to files.
    pub(crate) fn of_files() -> io::Result<Self> {
        let (walls, nobody) = (Walls::default(), Services(crate::channel::Channel::pair()?.0.into()));
        let context = WatchContext { lets_unseen_calls_pass: true, ..WatchContext::new(nobody.into(), &walls, None) };
        let (copies, turn) = (Copies::new(None, &walls)?.into(), Some(Arc::default()));
        Ok(Self { context: context.into(), sockets: None, copies, turn })
    }

    /// It takes no further call while this is held. One that it took and never answered would wait for ever.
    pub(crate) fn take_turn(&self) -> Option<std::sync::MutexGuard<'_, ()>> {
        self.turn.as_ref().map(|turn| lock(turn))
    }

    /// Answers the calls on `listener`, from a new thread, until no process has its filter.
    pub fn serve(&self, listener: OwnedFd, watcher: impl Watcher) -> io::Result<()> {
        // Only a matter of speed, which older kernels do without.
        let _ = sys::seccomp::wake_synchronously(listener.as_fd());
        let watch = self.clone();
        let serve = move || {
            if let Err(error) = watch.answer_each(&Arc::new(listener), &watcher) {
                watcher.warn(&format!(
                    "the watch has stopped, so the session can start no program and change no file: {error}"
                ));
            }
        };
        thread::Builder::new().name("watch".into()).spawn(serve).map(drop)
    }

    fn answer_each(&self, listener: &Arc<OwnedFd>, watcher: &impl Watcher) -> nix::Result<()> {
        // The session's, from the first call on.
        let mut root = None;
        loop {
            let has_a_call =
                || poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE).is_ok();
            if self.turn.is_some() && !has_a_call() {
                continue;
            }
            let _turn = self.take_turn();
            match Syscall::receive(listener, &self.context) {
                Ok(call) => answer(&call, self.decide(&call, &mut root, watcher)),
                // The caller was killed or interrupted first, or no process is left.
                Err(Errno::ENOENT | Errno::EINTR) => {
                    let mut source = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
                    let timeout = if self.turn.is_some() { PollTimeout::ZERO } else { PollTimeout::NONE };
                    if poll(&mut source, timeout).is_ok() && source[0].revents() == Some(PollFlags::POLLHUP) {
                        return Ok(());
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn decide(&self, call: &Syscall, root: &mut Option<OwnedFd>, watcher: &impl Watcher) -> nix::Result<Response> {
        let sockets = || self.sockets.as_ref().map(|all| lock(all)).ok_or(Errno::ENOSYS);
        match call.number() {
            libc::SYS_socket => sockets()?.create(call),
            libc::SYS_connect => sockets()?.connect(call, watcher),
            libc::SYS_listen => sockets()?.listen(call),
            libc::SYS_bind => sockets()?.bind(call),
            libc::SYS_utimensat => Ok(Response::Continue),
            _ if call.only_reads() && !self.context.reports_reads => Ok(Response::Continue),
            number => {
                let shape = FileCall::numbered(number).ok_or(Errno::ENOSYS)?;
                let opened = match root.take().map_or_else(|| call.root(), Ok) {
                    Err(Errno::EACCES) if self.context.lets_unseen_calls_pass => return Ok(Response::Continue),
                    opened => opened?,
                };
                files::answer(call, shape, OwnedFd::as_fd(root.insert(opened)), &self.copies, watcher)
            }
        }
    }
}

/// Answers any call. One that is allowed, and that the kernel must not or cannot carry out, is carried out here.
fn answer(call: &Syscall, response: nix::Result<Response>) {
    call.answer(match (response, &call.context.emulator) {
        (Ok(Response::Continue), Some(emulator)) => emulator.carry_out(call),
        (Ok(Response::Continue), None) if call.context.landlock_abi == 1 => reparent::carry_out(call),
        (response, _) => response,
    });
}

/// For a probe, which only reads.
pub(crate) struct Unheard;

impl Watcher for Unheard {
    fn connected(&self, _: TcpStream, _: GateDestination) {}

    fn warn(&self, _: &str) {}
}
