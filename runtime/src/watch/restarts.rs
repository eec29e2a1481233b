//! Makes a call that the watch carries out itself take effect once.
//!
//! Before Linux 5.19, a signal ends the caller's wait even while its call is being carried out. The kernel or the program
//! then repeats the call, and a second `rename` or `mkdir` would fail. So an answer that found nobody waiting is kept
//! for that repeat.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::socket::{SockaddrStorage, getpeername};
use nix::unistd::Pid;

use super::call::{Response, Syscall};
use super::{CallingProcess, SyscallVerdict};
use crate::confine::file_calls::{FileCall, FileOperation};
use crate::lock;
use crate::sys;

/// The caller may have been killed instead.
const KEEP_TIMEOUT: Duration = Duration::from_secs(2);

pub enum Outcome {
    /// The kernel is to carry it out.
    Continue,
    /// Another thread will answer.
    Later,
    /// With the text for the caller's standard error.
    Refused(String),
    Done,
    /// Each with the flags of the call.
    Opened {
        file: OwnedFd,
        flags: i32,
    },
    Created {
        file: OwnedFd,
        flags: i32,
    },
}

#[derive(PartialEq)]
struct Signature {
    thread: Pid,
    number: libc::c_long,
    open_flags: Option<i32>,
    /// Each with the descriptor at which it starts.
    paths: Vec<(Option<RawFd>, OsString)>,
}

#[derive(Default)]
pub struct Restarts(Mutex<Vec<(Signature, Outcome, Instant)>>);

impl Restarts {
    pub fn once(
        &self,
        call: &Syscall,
        shape: &FileCall,
        carry_out: impl FnOnce() -> nix::Result<Outcome>,
    ) -> nix::Result<Response> {
        // Afterwards the caller's memory can no longer be trusted to hold the paths. A read needs none.
        let may_repeat = !call.only_reads() && !sys::seccomp::waits_through_signals();
        let signature = may_repeat.then(|| signature(call, shape)).transpose()?;
        let outcome = signature.as_ref().and_then(|own| self.take(own)).map_or_else(carry_out, Ok)?;
        let delivered = match &outcome {
            Outcome::Continue => return Ok(Response::Continue),
            Outcome::Later => return Ok(Response::Later),
            Outcome::Refused(text) => {
                return CallingProcess(call.clone()).apply(SyscallVerdict::Refuse(Some(text.clone())));
            }
            Outcome::Done => call.try_answer(Ok(Response::Done)),
            Outcome::Opened { file, flags } | Outcome::Created { file, flags } => {
                call.answer_with(file, *flags).map(drop)
            }
        };
        match (delivered, signature) {
            (Err(Errno::ENOENT | Errno::ESRCH), Some(signature)) if !matches!(outcome, Outcome::Opened { .. }) => {
                self.kept().push((signature, outcome, Instant::now()));
            }
            (delivered, _) => delivered?,
        }
        Ok(Response::Later)
    }

    fn take(&self, signature: &Signature) -> Option<Outcome> {
        let mut kept = self.kept();
        kept.retain(|(.., since)| since.elapsed() < KEEP_TIMEOUT);
        let index = kept.iter().position(|(own, ..)| own == signature)?;
        Some(kept.swap_remove(index).1)
    }

    fn kept(&self) -> MutexGuard<'_, Vec<(Signature, Outcome, Instant)>> {
        lock(&self.0)
    }
}

fn signature(call: &Syscall, shape: &FileCall) -> nix::Result<Signature> {
    let mut paths = vec![(call.folder(shape.path), call.name(shape.path)?)];
    if let FileOperation::Rename { from } | FileOperation::Link { from } = shape.does {
        paths.push((call.folder(from), call.name(from)?));
    }
    Ok(Signature { thread: call.thread(), number: call.number(), open_flags: call.open_flags(), paths })
}

/// The answer to a `connect` that the watch has made. Where it may be a repeat, "already connected" means success.
pub fn connected(result: nix::Result<()>) -> nix::Result<Response> {
    match result {
        Err(Errno::EISCONN) if !sys::seccomp::waits_through_signals() => Ok(Response::Done),
        result => result.map(|()| Response::Done),
    }
}

/// Whether a `connect` on this socket may be the repeat of one that has succeeded.
pub fn may_repeat_connect(socket: &OwnedFd) -> bool {
    !sys::seccomp::waits_through_signals()
        && sys::socket::option(socket.as_fd(), libc::SO_TYPE) == Ok(libc::SOCK_STREAM)
        && getpeername::<SockaddrStorage>(socket.as_raw_fd()).is_ok()
}
