//! Creating processes, and changing what they hold.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{ForkResult, Pid, getpid, getppid, pause};

use super::new_descriptor;

/// Runs `child` in a copy of this process, in new `namespaces`. Refused once a thread has been started.
pub fn fork_into(namespaces: CloneFlags, child: impl FnOnce()) -> io::Result<Pid> {
    // Two links of its own, and one for each thread.
    if std::fs::metadata("/proc/self/task")?.nlink() != 3 {
        return Err(io::Error::other("the process already has threads"));
    }
    // SAFETY: there is no other thread that could hold a lock.
    Ok(unsafe { clone(namespaces, child) }?)
}

/// A process in new `namespaces` that does nothing until it is killed, or its parent is.
pub fn fork_idle(namespaces: CloneFlags) -> nix::Result<Pid> {
    let parent = getpid();
    let idle = || {
        if prctl::set_pdeathsig(Signal::SIGKILL).is_ok() && getppid() == parent {
            pause();
        }
    };
    // SAFETY: the child only makes system calls.
    unsafe { clone(namespaces, idle) }
}

/// # Safety
/// `child` takes no lock that another thread may have held, the allocator's included.
unsafe fn clone(namespaces: CloneFlags, child: impl FnOnce()) -> nix::Result<Pid> {
    let flags = libc::c_long::from(namespaces.bits() | libc::SIGCHLD);
    // SAFETY: with no stack given this is `fork`. The rest is the caller's promise.
    match Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) })? {
        0 => run_and_exit(child),
        pid => Ok(Pid::from_raw(pid as libc::pid_t)),
    }
}

/// Runs `child` in a copy of init, which never starts a thread.
pub fn fork_from_init(child: impl FnOnce()) -> nix::Result<Pid> {
    // SAFETY: there is no other thread that could hold a lock.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Child => run_and_exit(child),
        ForkResult::Parent { child } => Ok(child),
    }
}

/// The copy must never return into its parent's code, not even by a panic.
fn run_and_exit(child: impl FnOnce()) -> ! {
    let status = i32::from(catch_unwind(AssertUnwindSafe(child)).is_err());
    // SAFETY: ends the process, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(status) }
}

/// Overwrites the inherited environment where it lies, which is what `/proc/PID/environ` shows.
/// For a fresh copy from [`fork_into`] only.
pub fn erase_environment() {
    unsafe extern "C" {
        static environ: *const *mut libc::c_char;
    }
    // SAFETY: `environ` is a null-terminated list of writable C strings, and no other thread reads it.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            (*entry).write_bytes(0, libc::strlen(*entry));
            entry = entry.add(1);
        }
        libc::clearenv();
    }
}

/// Closes every descriptor above standard error but `keep`. For a fresh copy from [`fork_into`] only.
pub fn close_descriptors_except(keep: BorrowedFd<'_>) -> nix::Result<()> {
    let keep = keep.as_raw_fd() as u32;
    for (first, last) in [(3, keep - 1), (keep + 1, u32::MAX)] {
        if first <= last {
            // SAFETY: their owners live in the parent's frames, to which the copy never returns.
            Errno::result(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
        }
    }
    Ok(())
}

/// An ignored SIGCHLD is inherited, and would make the kernel discard exit statuses.
pub fn keep_exit_statuses() -> nix::Result<()> {
    // SAFETY: installs no handler.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.map(drop)
}

/// The next child that ended or stopped, with its raw status. Nix fails on real-time signals here.
pub fn changed_child() -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::WUNTRACED) };
    (pid > 0).then(|| (Pid::from_raw(pid), status))
}

/// Changes the effective ids of the calling thread alone; the C library would change every thread's.
pub fn set_thread_user(uid: u32, gid: u32) -> nix::Result<()> {
    // SAFETY: no pointers.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_setresgid, -1, gid, -1))?;
        Errno::result(libc::syscall(libc::SYS_setresuid, -1, uid, -1)).map(drop)
    }
}

pub fn open_process(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: no pointers, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0)) }
}

pub fn copy_descriptor(process: BorrowedFd<'_>, descriptor: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: no pointers, and the call returns a new descriptor.
    unsafe { new_descriptor(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor, 0)) }
}

pub fn landlock_version() -> nix::Result<libc::c_long> {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
}
