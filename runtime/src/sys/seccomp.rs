//! Installing a filter with a listener, and speaking to that listener.

use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::LazyLock;

use nix::errno::Errno;
use seccompiler::sock_filter;

use super::new_descriptor;

fn described(program: &[sock_filter]) -> nix::Result<libc::sock_fprog> {
    let len = u16::try_from(program.len()).map_err(|_| Errno::E2BIG)?;
    Ok(libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() })
}

pub fn install(program: &[sock_filter]) -> nix::Result<()> {
    let program = described(program)?;
    // SAFETY: `program` points at `len` instructions in the kernel's layout, which are only read.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0usize, &raw const program)
    })
    .map(drop)
}

pub fn install_with_listener(program: &[sock_filter]) -> nix::Result<OwnedFd> {
    let program = described(program)?;
    let install = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: `program` points at `len` instructions in the kernel's layout, which are only read.
        // With this flag the call returns a new descriptor.
        unsafe {
            new_descriptor(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program))
        }
    };
    // Since Linux 5.19 a signal need not abandon a call that is already being answered.
    match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::EINVAL) => install(0),
        result => result,
    }
}

/// Whether a caller goes on waiting through a signal once its call has been received. Needs Linux 5.19.
pub fn waits_through_signals() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the kernel checks the flags, and then fails on the null pointer.
        let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0usize) };
        Errno::result(result) != Err(Errno::EINVAL)
    });
    *ANSWER
}

/// Hands the processor straight over between caller and supervisor. Needs Linux 6.6.
pub fn wake_synchronously(listener: BorrowedFd<'_>) -> nix::Result<()> {
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    // SAFETY: no pointers.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) })
        .map(drop)
}

pub fn receive(listener: BorrowedFd<'_>) -> nix::Result<libc::seccomp_notif> {
    // SAFETY: the structure is all integers, and is the one that this request fills.
    unsafe {
        let mut notification: libc::seccomp_notif = mem::zeroed();
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification))?;
        Ok(notification)
    }
}

/// Fails if the caller has gone, in which case its process id may be another's by now.
pub fn still_waiting(listener: BorrowedFd<'_>, id: u64) -> nix::Result<()> {
    // SAFETY: this request reads one `u64`.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) })
        .map(drop)
}

pub fn respond(listener: BorrowedFd<'_>, mut response: libc::seccomp_notif_resp) -> nix::Result<()> {
    // SAFETY: the structure is the one that this request reads.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) })
        .map(drop)
}

/// Gives the caller a new descriptor of `file`, and returns its number. If that `is_the_answer`, the call returns it in
/// the same step, which needs Linux 5.14.
pub fn add_descriptor(
    listener: BorrowedFd<'_>,
    id: u64,
    file: BorrowedFd<'_>,
    open_flags: i32,
    is_the_answer: bool,
) -> nix::Result<RawFd> {
    let (flags, srcfd) =
        (if is_the_answer { libc::SECCOMP_ADDFD_FLAG_SEND as u32 } else { 0 }, file.as_raw_fd() as u32);
    let newfd_flags = (open_flags & libc::O_CLOEXEC) as u32;
    let addition = libc::seccomp_notif_addfd { id, flags, srcfd, newfd: 0, newfd_flags };
    // SAFETY: the structure is the one that this request reads.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const addition) })
}
