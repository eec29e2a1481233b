//! Standard input, output and error: the only descriptors that cross the walls.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::sys::socket::{UnixAddr, getpeername};
use nix::sys::stat::SFlag;
use nix::unistd::{Uid, fchown};

use crate::sys::file::{is_pipe, kind};
use crate::{Error, LaunchStep, User, sys};

/// A folder would show the host's files, and a socket that can be connected again its network.
pub fn check(streams: [BorrowedFd<'_>; 3]) -> Result<(), Error> {
    let is_way_out = |stream| match kind(stream) {
        Ok(SFlag::S_IFSOCK) => !is_fixed_pair(stream),
        kind => kind == Ok(SFlag::S_IFDIR),
    };
    if streams.into_iter().any(is_way_out) {
        return Err(
            LaunchStep::CheckStreams.failed("one is a folder or a network socket, which would lead out of the sandbox")
        );
    }
    Ok(())
}

fn is_fixed_pair(socket: BorrowedFd<'_>) -> bool {
    getpeername::<UnixAddr>(socket.as_raw_fd()).is_ok()
        && matches!(sys::socket::option(socket, libc::SO_TYPE), Ok(libc::SOCK_STREAM | libc::SOCK_SEQPACKET))
}

/// Opening `/dev/stdout` checks the owner of the pipe behind it. Without this, only that would fail.
pub fn share_pipes(streams: [BorrowedFd<'_>; 3], user: User) {
    for stream in streams {
        if is_pipe(stream) {
            let _ = fchown(stream, Some(Uid::from_raw(user.uid)), None);
        }
    }
}

pub fn output_is_piped() -> bool {
    let is_piped = |stream: BorrowedFd<'_>| matches!(kind(stream), Ok(SFlag::S_IFIFO | SFlag::S_IFSOCK));
    is_piped(io::stdout().as_fd()) || is_piped(io::stderr().as_fd())
}
