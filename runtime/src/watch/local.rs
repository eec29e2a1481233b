//! Keeps the host's sockets out of reach on kernels before Landlock ABI 9, and where there is no network namespace.
//!
//! No `connect` may continue there, since its address could turn into a host's socket after the check.
//! Each is made here instead, and a socket file is reached only if it was granted or the session listens on it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::socket::{UnixAddr, connect, getsockname};
use nix::sys::stat::{SFlag, fstat, major, minor};

use super::call::{Response, Syscall};
use super::divert;
use super::listeners::Listeners;
use super::loans::CallersSocket;
use crate::inside::trees::HostTree;
use crate::sys::file::kind;
use crate::{Access, User, Walls, sys};

const MAX_LISTENERS: usize = 4096;
const MAX_PENDING_CONNECTS: usize = 256;
/// A file's times come from a coarse clock.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct LocalSockets {
    user: User,
    started: SystemTime,
    /// By device and inode. Holding each file open keeps its number from passing to a socket of the host.
    reachable: HashMap<(u64, u64), OwnedFd>,
    /// Shared with each thread that is connecting, to count them.
    pending: Arc<()>,
    /// Present if the network is the host's.
    listeners: Option<Listeners>,
}

impl LocalSockets {
    pub fn new(walls: &Walls) -> Self {
        let reachable = HostTree::all(walls)
            .filter(|grant| grant.access == Access::Write)
            .filter_map(|grant| sys::mount::locate(AT_FDCWD, grant.source).ok())
            .filter(|file| kind(file.as_fd()) == Ok(SFlag::S_IFSOCK))
            .filter_map(|file| Some((sys::file::id(&file).ok()?, file)))
            .collect();
        Self {
            user: walls.user,
            started: SystemTime::now(),
            reachable,
            pending: Arc::default(),
            listeners: walls.shares_the_host().then(Listeners::default),
        }
    }

    pub fn listen(&mut self, call: &Syscall, socket: &OwnedFd) -> nix::Result<Response> {
        if let Some(file) = bound_file(call, socket, self.started) {
            self.reachable.retain(|_, file| fstat(file).is_ok_and(|status| status.st_nlink > 0));
            if self.reachable.len() >= MAX_LISTENERS {
                return Err(Errno::ENOBUFS);
            }
            self.reachable.insert(sys::file::id(&file)?, file);
        }
        match &mut self.listeners {
            Some(listeners) => listeners.listen(socket, call.argument(1) as i32).map(|()| Response::Done),
            // A race can only keep a socket off the list.
            None => Ok(Response::Continue),
        }
    }

    pub fn connect(
        &mut self,
        call: &Syscall,
        socket: CallersSocket,
        copy: OwnedFd,
        mut address: Vec<u8>,
    ) -> nix::Result<Response> {
        // Any other socket refuses a path by itself.
        let is_unix = sys::socket::option(copy.as_fd(), libc::SO_DOMAIN)? == libc::AF_UNIX;
        let file = socket_path(&address).filter(|_| is_unix).map(|path| call.locate(path)).transpose()?;
        if let Some(file) = &file
            && !self.reachable.contains_key(&sys::file::id(file)?)
        {
            // What a stale socket file gives, so that programs which find one replace it as usual.
            return Err(Errno::ECONNREFUSED);
        }
        if let Some(listeners) = self.listeners.as_mut().filter(|_| file.is_none()) {
            listeners.keep_inside(&mut address, is_unix)?;
        }
        if Arc::strong_count(&self.pending) > MAX_PENDING_CONNECTS {
            return Err(Errno::EAGAIN);
        }
        // A connection can block until its server accepts, which must not hold up the watch.
        let (call, user, pending) = (call.clone(), self.user, Arc::clone(&self.pending));
        let work = move || {
            let result = connect_as(user, &copy, file.as_ref(), &address);
            if divert::family(&address) != Some(libc::AF_UNSPEC) {
                socket.release_if_connected(result);
            }
            // The program may close its own at once, and its peer must see that.
            drop((socket, copy));
            call.answer(super::restarts::connected(result));
            drop(pending);
        };
        thread::Builder::new().spawn(work).map(|_| Response::Later).map_err(|_| Errno::EAGAIN)
    }
}

fn bound_file(call: &Syscall, socket: &OwnedFd, started: SystemTime) -> Option<OwnedFd> {
    // The kernel hands it over only to one who has capabilities over the network.
    sys::socket::bound_file(socket.as_fd()).ok().or_else(|| {
        let file = call.locate(getsockname::<UnixAddr>(socket.as_raw_fd()).ok()?.path()?.as_os_str()).ok()?;
        // The name could lead to another file by now, so the kernel is asked which one it bound.
        let diagnostics = call.context.services.socket(sys::socket::DIAGNOSTICS).ok()?;
        let (bound_major, bound_minor, bound_inode) = sys::socket::bound_inode(socket.as_fd(), diagnostics).ok()?;
        let (status, bound_device) = (fs::metadata(sys::path_of(&file)).ok()?, (bound_major, bound_minor));
        // On btrfs and overlayfs `stat` names a part of the file system, and the kernel names the whole. Two parts can
        // have one inode number, so there the file must also be one that the session could have made.
        let is_on_a_part = || {
            device_of_mount(call, &file) == Some(bound_device)
                && call.may_change(&file) == Ok(true)
                && status.created().is_ok_and(|born| born + CLOCK_TICK >= started)
        };
        let is_on_that_device = (major(status.dev()), minor(status.dev())) == bound_device || is_on_a_part();
        (status.ino() as u32 == bound_inode && is_on_that_device).then_some(file)
    })
}

/// The major and minor number of the file system that is mounted where the caller has `file`.
fn device_of_mount(call: &Syscall, file: &OwnedFd) -> Option<(u64, u64)> {
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    let mount = about.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let mounts = fs::read(format!("/proc/{}/mountinfo", call.thread())).ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let line = mounts.lines().find(|line| line.split(' ').next() == Some(mount))?;
    let (major, minor) = line.split(' ').nth(2)?.split_once(':')?;
    major.parse().ok().zip(minor.parse().ok())
}

fn connect_as(user: User, socket: &OwnedFd, file: Option<&OwnedFd>, address: &[u8]) -> nix::Result<()> {
    if user.replaces_root {
        // Servers ask who their peer is.
        sys::process::set_thread_user(user.uid, user.gid)?;
    }
    match file {
        Some(file) => connect(socket.as_raw_fd(), &UnixAddr::new(sys::path_of(file).as_str())?),
        // Any other address is looked up in the socket's own network namespace.
        None => sys::socket::connect_raw(socket.as_fd(), address),
    }
}

/// The path in a `sockaddr`, unless it is abstract or of another family.
pub fn socket_path(address: &[u8]) -> Option<&OsStr> {
    let (family, rest) = address.split_first_chunk()?;
    let path = rest.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
    (i32::from(u16::from_ne_bytes(*family)) == libc::AF_UNIX).then(|| OsStr::from_bytes(path))
}
