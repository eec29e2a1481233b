//! What a watcher is told of a held call, and what it can answer.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::call::{Response, Syscall};
use crate::sys::errno;
use crate::sys::file::{id, id_of, in_memory, is_pipe};
use crate::sys::path_of;
use crate::sys::process::{STAT_START_TIME, STAT_TERMINAL, related, stat_field};
use crate::walls::path_bytes;

/// A pipe takes this much at once, if it takes anything.
const MAX_REASON: usize = 4096;

/// Its paths are real, as the session sees them.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub effect: ChangeKind,
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    pub exists: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum ChangeKind {
    /// To its content or its mode, or it is made.
    Write,
    /// Likewise, and what it holds is lost.
    Overwrite,
    MakeFolder,
    Remove,
    /// It becomes another name for this file.
    LinkTo(#[serde(with = "path_bytes")] PathBuf),
    MoveFrom(#[serde(with = "path_bytes")] PathBuf),
    SwapWith(#[serde(with = "path_bytes")] PathBuf),
}

pub struct Exec {
    /// As it was named, but absolute.
    pub program: PathBuf,
    pub real_program: PathBuf,
    /// From the name that it is given.
    pub arguments: Vec<OsString>,
    pub directory: PathBuf,
    pub(super) environment: usize,
}

pub enum SyscallVerdict {
    Allow,
    /// It fails with EPERM. The text, which must be fit for a terminal, goes to the caller's standard error.
    Refuse(Option<String>),
    /// An open that reads gets this content instead.
    Give(Vec<u8>),
    /// This decides, on a thread of its own.
    Later(Box<dyn FnOnce() -> SyscallVerdict + Send>),
}

/// An id is soon used again, so the time of its start goes with it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Process {
    id: Pid,
    started: u64,
}

impl Process {
    pub fn is_running(self) -> bool {
        stat_field(self.id, STAT_START_TIME) == Some(self.started)
    }
}

/// The process whose call is held.
#[derive(Clone)]
pub struct CallingProcess(pub(super) Syscall);

impl CallingProcess {
    pub fn is_waiting(&self) -> bool {
        self.0.confirmed(()).is_ok()
    }

    /// Of its thread, on the host.
    pub fn id(&self) -> i32 {
        self.0.thread().as_raw()
    }

    /// That of the program that it is about to start.
    pub fn environment(&self, exec: &Exec) -> Vec<(OsString, OsString)> {
        let split = |entry: OsString| {
            let mut name = entry.into_vec();
            let value = name.split_off(name.iter().position(|&byte| byte == b'=').filter(|at| *at > 0)?).split_off(1);
            Some((OsString::from_vec(name), OsString::from_vec(value)))
        };
        self.0.texts(exec.environment).unwrap_or_default().into_iter().filter_map(split).collect()
    }

    /// Its own until its `exec`, which after a `fork` are its parent's.
    pub fn arguments(&self) -> Vec<OsString> {
        let line = fs::read(format!("/proc/{}/cmdline", self.0.thread())).unwrap_or_default();
        let words = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0);
        words.map(|word| OsString::from_vec(word.to_vec())).collect()
    }

    /// Where an absolute path leads for it. A link at the very end is kept unless this `follows`.
    pub fn real_path(&self, path: &Path, follows: bool) -> io::Result<PathBuf> {
        Ok(super::real_path::resolve(&self.0, self.0.root()?.as_fd(), path, follows).0)
    }

    /// Opens a file or a folder of its view, to read. Anything else could block, or act when it is opened.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        let named = File::from(self.0.locate(path.as_os_str())?);
        let kind = named.metadata()?.file_type();
        if kind.is_file() || kind.is_dir() {
            File::open(path_of(&named))
        } else {
            Err(io::Error::other("it is not a file"))
        }
    }

    /// Its process, then that one's parent, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = Process> {
        let ids = std::iter::successors(self.0.leader().ok(), |&process| related(process, "PPid:"));
        ids.map_while(|id| Some(Process { id, started: stat_field(id, STAT_START_TIME)? }))
    }

    pub(super) fn apply(self, verdict: SyscallVerdict) -> nix::Result<Response> {
        match verdict {
            SyscallVerdict::Allow => Ok(Response::Continue),
            SyscallVerdict::Refuse(None) => Err(Errno::EPERM),
            // Whatever may block must not hold up the watch.
            verdict => {
                let thread = std::thread::Builder::new().name("ruling".into());
                thread
                    .spawn(move || super::answer(&self.0, self.carry_out(verdict)))
                    .map(|_| Response::Later)
                    .map_err(errno)
            }
        }
    }

    fn carry_out(&self, verdict: SyscallVerdict) -> nix::Result<Response> {
        match verdict {
            SyscallVerdict::Allow => Ok(Response::Continue),
            SyscallVerdict::Later(decide) => self.carry_out(decide()),
            SyscallVerdict::Give(content) => {
                self.0.answer_with(&in_memory(&content).map_err(errno)?, 0).map(|_| Response::Later)
            }
            SyscallVerdict::Refuse(reason) => {
                if let (Some(reason), Ok(stderr)) =
                    (reason, self.0.copy(libc::STDERR_FILENO).or_else(|_| self.reopen_stderr()))
                    && poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], 1000u16) == Ok(1)
                {
                    let _ = File::from(stderr).write(&reason.as_bytes()[..reason.floor_char_boundary(MAX_REASON)]);
                }
                Err(Errno::EPERM)
            }
        }
    }

    /// Opening it anew takes the supervisor's rights, so it must be something that the caller could write anyway.
    fn reopen_stderr(&self) -> nix::Result<OwnedFd> {
        let (named, own) = (self.0.name_descriptor(libc::STDERR_FILENO)?, io::stderr());
        let status = fstat(&named)?;
        if id_of(&status) == id(&own)? {
            return own.as_fd().try_clone_to_owned().map_err(errno);
        }
        let terminal = stat_field(self.0.thread(), STAT_TERMINAL);
        let is_its_terminal = status.st_rdev != 0 && Some(status.st_rdev) == terminal;
        if !(is_its_terminal || is_pipe(named.as_fd()) || self.0.may_change(&named)?) {
            return Err(Errno::EPERM);
        }
        let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        open(path_of(&named).as_str(), flags, Mode::empty())
    }
}
