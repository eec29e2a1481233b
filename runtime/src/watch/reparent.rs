//! Moves and links files between folders for a command that has mounts, where Landlock cannot allow that.
//!
//! ABI 1 (Linux 5.13 to 5.18) refuses both with EXDEV, which stops rustc, `git mv` and most package managers. So init
//! does it, from descriptors. Init is in the session's mount namespace, and so the kernel still refuses to move a mask or
//! a seal, to write on a read-only mount, and to cross from one mount to another.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;

use super::call::{Response, Syscall};
use super::restarts::Outcome;
use crate::Isolation;
use crate::channel::InitService;
use crate::confine::file_calls::{FileCall, FileOperation, PathArgument};
use crate::sys::file::id;
use crate::sys::mount;

/// For a call that the watcher has allowed.
pub fn carry_out(call: &Syscall) -> nix::Result<Response> {
    let Some(shape) = FileCall::numbered(call.number()) else { return Ok(Response::Continue) };
    let (FileOperation::Rename { from } | FileOperation::Link { from }) = shape.does else {
        return Ok(Response::Continue);
    };
    call.context.restarts.once(call, shape, || {
        // The kernel has the right error for a path that leads nowhere.
        let (Ok((source, old)), Ok((target, new))) = (entry(call, from), entry(call, shape.path)) else {
            return Ok(Outcome::Continue);
        };
        // An image's own folders may be writable but for Landlock.
        let is_writable = |folder| Ok(call.context.isolation == Isolation::Full || call.may_change(folder)?);
        if id(&source)? == id(&target)? || !is_writable(&source)? || !is_writable(&target)? {
            return Ok::<_, Errno>(Outcome::Continue);
        }
        let (request, source) = match shape.does {
            FileOperation::Rename { .. } => (InitService::Rename { old, new, flags: call.rename_flags() }, source),
            _ if call.link_flags() & libc::AT_SYMLINK_FOLLOW == 0 => {
                (InitService::Link { new }, mount::locate(source.as_fd(), old.as_ref())?)
            }
            _ => match call.locate(call.path(from)?.as_os_str()) {
                Ok(file) if is_writable(&file)? => (InitService::Link { new }, file),
                _ => return Ok(Outcome::Continue),
            },
        };
        call.context.services.ask_with(&request, &[source.as_fd(), target.as_fd()]).map(|_| Outcome::Done)
    })
}

/// The folder, and the last name as it is written.
fn entry(call: &Syscall, place: PathArgument) -> nix::Result<(OwnedFd, OsString)> {
    let path = call.path(place)?;
    let path = path.as_os_str().as_bytes();
    let end = path.iter().rposition(|&byte| byte != b'/').ok_or(Errno::EBUSY)?;
    let (folder, name) = path.split_at(path[..end].iter().rposition(|&byte| byte == b'/').ok_or(Errno::ENOENT)? + 1);
    Ok((call.locate(OsStr::from_bytes(folder))?, OsStr::from_bytes(name).into()))
}
