//! One held call: its arguments, the caller's memory and descriptors, and the answer.

use std::ffi::OsStr;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2, readlink};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::sys;

#[derive(Clone)]
pub struct Call {
    listener: Arc<OwnedFd>,
    notification: libc::seccomp_notif,
}

pub enum Answer {
    /// The kernel carries the call out.
    Continue,
    /// It was carried out here, and returns 0.
    Done,
    /// Another thread will answer.
    Later,
}

impl Call {
    pub fn receive(listener: &Arc<OwnedFd>) -> nix::Result<Self> {
        Ok(Self { notification: sys::seccomp::receive(listener.as_fd())?, listener: Arc::clone(listener) })
    }

    pub fn number(&self) -> libc::c_long {
        self.notification.data.nr.into()
    }

    pub fn argument(&self, index: usize) -> u64 {
        self.notification.data.args[index]
    }

    pub fn read(&self, address: u64, length: usize) -> nix::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        if process_vm_readv(self.thread(), &mut [IoSliceMut::new(&mut bytes)], &remote)? != length {
            return Err(Errno::EFAULT);
        }
        self.confirmed(bytes)
    }

    /// A copy of the descriptor that the argument at `index` names.
    pub fn descriptor(&self, index: usize) -> nix::Result<OwnedFd> {
        let process =
            sys::process::open_process(self.thread()).or_else(|_| sys::process::open_process(self.leader()?))?;
        let process = self.confirmed(process)?;
        sys::process::copy_descriptor(process.as_fd(), self.argument(index) as RawFd)
    }

    /// Finds `path` as the caller would. No link leads out of its root.
    pub fn locate(&self, path: &OsStr) -> nix::Result<OwnedFd> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let root = open(format!("/proc/{}/root", self.thread()).as_str(), flags, Mode::empty())?;
        let (link, rest) = starting_point(Path::new(path));
        let start = PathBuf::from(readlink(&Path::new(&format!("/proc/{}", self.thread())).join(link))?);
        let path = if rest.as_os_str().is_empty() { start } else { start.join(rest) };
        let how =
            OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        openat2(self.confirmed(root)?, &path, how)
    }

    pub fn answer(&self, answer: nix::Result<Answer>) {
        let (error, flags) = match answer {
            Ok(Answer::Later) => return,
            Ok(Answer::Continue) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Answer::Done) => (0, 0),
            Err(errno) => (-(errno as i32), 0),
        };
        let response = libc::seccomp_notif_resp { id: self.notification.id, val: 0, error, flags };
        // This fails only when the caller has gone.
        let _ = sys::seccomp::respond(self.listener.as_fd(), response);
    }

    fn thread(&self) -> Pid {
        Pid::from_raw(self.notification.pid as libc::pid_t)
    }

    fn leader(&self) -> nix::Result<Pid> {
        let status = std::fs::read(format!("/proc/{}/status", self.thread())).map_err(|_| Errno::ESRCH)?;
        let status = String::from_utf8_lossy(&status);
        let leader = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        leader.map(Pid::from_raw).ok_or(Errno::ESRCH)
    }

    /// What was fetched by process id is the caller's only if the caller is still there.
    fn confirmed<T>(&self, fetched: T) -> nix::Result<T> {
        sys::seccomp::still_waiting(self.listener.as_fd(), self.notification.id).map(|()| fetched)
    }
}

/// The link in the caller's /proc folder at which `path` starts, and the rest of it.
///
/// Programs shorten a long socket path to `/proc/self/fd/N/name`, and `self` would be the supervisor here.
fn starting_point(path: &Path) -> (PathBuf, &Path) {
    let beneath = |folders: &[&str]| folders.iter().find_map(|folder| path.strip_prefix(folder).ok());
    if let Some(mut names) = beneath(&["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"]).map(Path::iter)
        && let Some(number) = names.next()
    {
        return (Path::new("fd").join(number), names.as_path());
    }
    ("cwd".into(), beneath(&["/proc/self/cwd", "/proc/thread-self/cwd"]).unwrap_or(path))
}
