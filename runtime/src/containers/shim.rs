//! The entry point of each container, and of each command of `docker exec`. It waits until the container is set up, and
//! then becomes the real program.
//!
//! Where the container can write to the host's files, the shim stays as that program's parent instead, and is its watch.
//! The supervisor cannot be: it may not read the memory of another user's process.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};

use caps::{CapSet, Capability};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getegid, geteuid, getpid};

use super::{ELSEWHERE, Greeting, ReportedChange, SOCKET, SetupFailure, Welcome};
use crate::channel::Channel;
use crate::watch::Watch;
use crate::{
    CONTAINER_FOLDER, CallingProcess, Change, ChangeKind, GateDestination, SyscallVerdict, Watcher, confine, lock, sys,
};

pub const MAX_MESSAGE: usize = 1 << 20;
const MAX_ARGUMENTS: usize = 24;

/// Returns the exit status. With no `command`, it only holds the container's namespaces open.
pub fn run_as_shim(token: &str, is_further: bool, command: &[OsString]) -> io::Result<u8> {
    let channel = Channel::from(OwnedFd::from(UnixStream::connect(Path::new(CONTAINER_FOLDER).join(SOCKET))?));
    let directory = std::env::current_dir();
    let greeting = Greeting { token: token.into(), is_further, ids: (geteuid().as_raw(), getegid().as_raw()) };
    let namespaces = if is_further { Vec::new() } else { own_namespaces()? };
    channel.send(&greeting, &Vec::from_iter(namespaces.iter().map(AsFd::as_fd)))?;
    drop(namespaces);
    let Welcome { mounts, is_init } = channel.receive::<Result<_, SetupFailure>>()?.0.map_err(io::Error::from)?;
    // A bind may lie on it by now.
    let _ = directory.and_then(std::env::set_current_dir);
    if command.is_empty() {
        return Ok(channel.receive::<()>().map_or(0, |_| 0));
    }
    let is_watched = mounts.iter().any(|(_, on_host)| on_host.is_some());
    if !is_watched && !is_init {
        return Ok(become_program(command));
    }

    let real = |(target, on_host): (PathBuf, _)| (target.canonicalize().unwrap_or(target), on_host);
    let reporter = Reporter { channel: Arc::new(channel.into()), mounts: mounts.into_iter().map(real).collect() };
    SigSet::all().thread_block()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let (child, listener) = fork(command, is_watched)?;
    let Some(listener) = listener else { return forward_signals(child) };
    let (watch, place) = (Watch::of_files()?, SocketAddr::from_abstract_name(token)?);
    watch.serve(listener.try_clone()?, reporter.clone())?;
    if !is_further {
        let leftovers = UnixListener::bind_addr(&place)?;
        std::thread::Builder::new().spawn(move || adopt_each(&leftovers, &watch, &reporter))?;
        return forward_signals(child);
    }
    let status = forward_signals(child);
    // A daemon that the command has left still needs its calls answered.
    std::mem::forget(watch.take_turn());
    let _ = UnixStream::connect_addr(&place)
        .and_then(|first| Channel::from(OwnedFd::from(first)).send(&(), &[listener.as_fd()]));
    status
}

fn own_namespaces() -> io::Result<Vec<OwnedFd>> {
    let open = |path| File::open(path).map(OwnedFd::from);
    Ok(vec![
        open("/proc/self/ns/mnt")?,
        open("/proc/self/ns/net")?,
        sys::process::open_process(getpid())?,
        open("/proc")?,
    ])
}

/// It returns only if that fails, with the status that a shell would give.
fn become_program(command: &[OsString]) -> u8 {
    let cause = Command::new(&command[0]).args(&command[1..]).exec();
    let _ = writeln!(io::stderr(), "cannot run {:?}: {cause}", command[0]);
    if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

/// With the listener on which the child's changes arrive.
fn fork(command: &[OsString], is_watched: bool) -> io::Result<(Pid, Option<OwnedFd>)> {
    let (own, childs) = Channel::pair()?;
    let child = sys::process::fork_into(CloneFlags::empty(), move || {
        // The container has it only for the shim's sake.
        for set in [CapSet::Bounding, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted] {
            let _ = caps::drop(None, set, Capability::CAP_SYS_PTRACE);
        }
        let listener = is_watched.then(confine::watch_changes).transpose();
        let sent = listener.as_ref().ok().and_then(Option::as_ref).map(AsFd::as_fd);
        let is_told = childs.send(&listener.as_ref().map(drop).map_err(SetupFailure::of), sent.as_slice()).is_ok();
        if is_told && listener.is_ok() && SigSet::all().thread_unblock().is_ok() {
            std::process::exit(become_program(command).into());
        }
    })?;
    let (outcome, mut listener) = own.receive::<Result<(), SetupFailure>>()?;
    outcome.map(|()| (child, listener.pop())).map_err(Into::into)
}

fn adopt_each(leftovers: &UnixListener, watch: &Watch, reporter: &Reporter) {
    for shim in leftovers.incoming().map_while(Result::ok) {
        let sent = Channel::from(OwnedFd::from(shim)).receive::<()>();
        for listener in sent.into_iter().flat_map(|((), listeners)| listeners) {
            let _ = watch.serve(listener, reporter.clone());
        }
    }
}

/// Until `child` has ended. Returns its status.
fn forward_signals(child: Pid) -> io::Result<u8> {
    let signals = SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC)?;
    loop {
        while let Some((pid, status)) = sys::process::changed_child() {
            let status = ExitStatus::from_raw(status);
            if let Some(code) = status.code().or(status.signal().map(|signal| 128 + signal)).filter(|_| pid == child) {
                return Ok(code as u8);
            }
        }
        // What the terminal sends has reached the child already.
        let sent = signals.read_signal()?.filter(|signal| signal.ssi_code <= 0);
        if let Some(signal) = sent.and_then(|signal| Signal::try_from(signal.ssi_signo as i32).ok()) {
            let _ = kill(child, signal);
        }
    }
}

#[derive(Clone)]
struct Reporter {
    channel: Arc<Mutex<Channel>>,
    mounts: Arc<[(PathBuf, Option<PathBuf>)]>,
}

impl Reporter {
    /// Returns whether the host has that path.
    fn translate(&self, path: &mut PathBuf) -> bool {
        let holders = self.mounts.iter().filter(|(target, _)| path.starts_with(target));
        let nearest = holders.max_by_key(|(target, _)| target.as_os_str().len());
        let found = nearest.and_then(|(target, on_host)| Some((target.as_path(), on_host.as_deref()?)));
        let (from, to) = found.unwrap_or(("/".as_ref(), ELSEWHERE.as_ref()));
        *path = to.iter().chain(path.strip_prefix(from).unwrap_or(path)).collect();
        found.is_some()
    }
}

impl Watcher for Reporter {
    fn connected(&self, _: TcpStream, _: GateDestination) {}

    fn changes(&self, mut change: Change, caller: &CallingProcess) -> SyscallVerdict {
        let other = match &mut change.effect {
            ChangeKind::LinkTo(other) | ChangeKind::MoveFrom(other) | ChangeKind::SwapWith(other) => {
                self.translate(other)
            }
            _ => false,
        };
        if !self.translate(&mut change.path) && !other {
            return SyscallVerdict::Allow;
        }
        let mut arguments = caller.arguments();
        arguments.truncate(MAX_ARGUMENTS);
        arguments.retain(|word| word.len() < MAX_MESSAGE / 2 / MAX_ARGUMENTS);
        let channel = lock(&self.channel);
        let report = ReportedChange { change, process: caller.id(), arguments };
        match channel.send(&report, &[]).and_then(|()| channel.receive::<Option<String>>()) {
            Ok((None, _)) => SyscallVerdict::Allow,
            Ok((reason, _)) => SyscallVerdict::Refuse(reason),
            // The session has ended, and nothing would keep the file's old version.
            Err(_) => SyscallVerdict::Refuse(None),
        }
    }

    fn warn(&self, message: &str) {
        let _ = writeln!(io::stderr(), "stockade: {message}");
    }
}
