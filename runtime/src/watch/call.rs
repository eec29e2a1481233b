//! One held call: its arguments, the caller's memory and descriptors, and the answer.

use std::ffi::{OsStr, OsString};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2, readlink};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::file_calls::PathArgument;
use crate::sys;

/// No architecture has smaller ones.
const PAGE: u64 = 4096;

const LOOKUP_ATTEMPTS: usize = 100;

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

    /// A C string no longer than a path can be.
    pub fn text(&self, address: u64) -> nix::Result<OsString> {
        let mut text = Vec::new();
        while text.len() < libc::PATH_MAX as usize {
            // The page after its end may not be there.
            let next = address.wrapping_add(text.len() as u64);
            text.extend(self.read(next, (PAGE - next % PAGE).min(512) as usize)?);
            if let Some(end) = text.iter().position(|&byte| byte == 0) {
                text.truncate(end);
                return Ok(OsString::from_vec(text));
            }
        }
        Err(Errno::ENAMETOOLONG)
    }

    /// From the caller's root, with its links unresolved.
    pub fn path(&self, PathArgument { folder, text }: PathArgument) -> nix::Result<PathBuf> {
        let folder = folder.map(|index| self.argument(index) as RawFd).filter(|folder| *folder != libc::AT_FDCWD);
        match self.text(self.argument(text))? {
            text if text.is_empty() => Err(Errno::ENOENT),
            text => self.absolute(folder, text.as_ref()),
        }
    }

    /// `path` starts at the caller's descriptor `folder`, or else at its current folder.
    pub fn absolute(&self, folder: Option<RawFd>, path: &Path) -> nix::Result<PathBuf> {
        let (link, rest) = match (through_own_link(path), folder) {
            (Some(found), _) => found,
            _ if path.is_absolute() => return Ok(path.to_owned()),
            (None, Some(folder)) => (format!("fd/{folder}").into(), path),
            (None, None) => ("cwd".into(), path),
        };
        let start = PathBuf::from(readlink(&Path::new(&format!("/proc/{}", self.thread())).join(link))?);
        self.confirmed(if rest.as_os_str().is_empty() { start } else { start.join(rest) })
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
        let path = self.absolute(None, path.as_ref())?;
        let how =
            OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS);
        // A path with `..` is refused if anything on the machine was renamed or mounted meanwhile.
        let root = self.confirmed(root)?;
        let mut attempts = (0..LOOKUP_ATTEMPTS).map(|_| openat2(&root, &path, how));
        attempts.find(|found| !matches!(found, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN))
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
fn through_own_link(path: &Path) -> Option<(PathBuf, &Path)> {
    let beneath = |folders: &[&str]| folders.iter().find_map(|folder| path.strip_prefix(folder).ok());
    if let Some(mut names) = beneath(&["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"]).map(Path::iter)
        && let Some(number) = names.next()
    {
        return Some((Path::new("fd").join(number), names.as_path()));
    }
    Some(("cwd".into(), beneath(&["/proc/self/cwd", "/proc/thread-self/cwd"])?))
}

pub fn errno(error: io::Error) -> Errno {
    Errno::try_from(error).unwrap_or(Errno::EIO)
}
