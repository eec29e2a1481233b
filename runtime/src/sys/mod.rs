//! Safe wrappers for the system calls that nix lacks. Nothing here decides anything.

pub mod mount;
pub mod process;
pub mod seccomp;
pub mod socket;
pub mod terminal;

use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;

/// Takes the result of a call that returns a new descriptor.
///
/// # Safety
/// `result` is negative, or a descriptor that nothing else owns.
unsafe fn new_descriptor(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    Errno::result(result).map(|raw| unsafe { OwnedFd::from_raw_fd(raw as RawFd) })
}
