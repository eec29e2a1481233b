//! Sets modes and times for a command with no read-only mounts around it. Landlock does not cover them.
//!
//! The file is opened once, and that very file is both checked and changed.

use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, fstat, utimensat};
use nix::sys::time::TimeSpec;

use super::call::{Response, Syscall};
use crate::confine::file_calls::{FCHMODAT2, FILE_CALLS, PathArgument};
use crate::sys::file::path_behind;
use crate::sys::path_of;

/// Answers any call. One that is allowed, and that the kernel must not carry out, is carried out here.
pub fn answer(call: &Syscall, response: nix::Result<Response>) {
    let is_left_to_do = matches!(response, Ok(Response::Continue)) && call.must_not_continue();
    call.answer(if is_left_to_do { carry_out(call) } else { response });
}

pub fn carry_out(call: &Syscall) -> nix::Result<Response> {
    let number = call.number();
    let place = FILE_CALLS.iter().find(|shape| shape.number == number).map(|shape| shape.path);
    let place = place.unwrap_or(PathArgument { folder: Some(0), text: (call.argument(1) != 0).then_some(1) });
    let flags = if [FCHMODAT2, libc::SYS_utimensat].contains(&number) { call.argument(3) as i32 } else { 0 };
    let file = match place.text {
        None => call.name_descriptor(call.argument(0) as RawFd).map_err(|_| Errno::EBADF)?,
        Some(_) => {
            let last_link = if flags & libc::AT_SYMLINK_NOFOLLOW == 0 { OFlag::empty() } else { OFlag::O_NOFOLLOW };
            open(&call.path(place)?, OFlag::O_PATH | OFlag::O_CLOEXEC | last_link, Mode::empty())?
        }
    };
    if !may_change(call, &file)? {
        return Err(Errno::EPERM);
    }
    let (path, value) = (path_of(&file), call.argument(place.text.unwrap_or(0) + 1));
    if number == libc::SYS_utimensat {
        let [accessed, modified] = times(call, call.argument(2))?;
        utimensat(AT_FDCWD, path.as_str(), &accessed, &modified, UtimensatFlags::FollowSymlink)?;
    } else {
        fchmodat(AT_FDCWD, path.as_str(), Mode::from_bits_truncate(value as u32), FchmodatFlags::FollowSymlink)?;
    }
    Ok(Response::Done)
}

/// It lies in what the session may write, or has no name at all.
pub fn may_change(call: &Syscall, file: &OwnedFd) -> nix::Result<bool> {
    let (status, real, user) =
        (fstat(file)?, path_behind(file.try_clone().map_err(|_| Errno::EMFILE)?)?, call.context.user);
    // A grant of a device or a socket is the right to use it, and no more.
    let is_plain = [libc::S_IFREG, libc::S_IFDIR].contains(&(status.st_mode & libc::S_IFMT));
    let is_device = [libc::S_IFCHR, libc::S_IFBLK].contains(&(status.st_mode & libc::S_IFMT));
    let holds = |grant: &Path| real.starts_with(grant) && (is_plain || real != grant);
    let is_writable = call.context.writable.iter().any(|grant| holds(grant)) || (status.st_nlink == 0 && is_plain);
    // The supervisor is root then, and the kernel would ask nothing.
    Ok(is_writable && !is_device && (!user.replaces_root || user.uid == 0 || status.st_uid == user.uid))
}

fn times(call: &Syscall, address: u64) -> nix::Result<[TimeSpec; 2]> {
    if address == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    match call.read(address, 32)?.as_chunks().0 {
        [a, b, c, d] => {
            Ok([(a, b), (c, d)]
                .map(|(whole, part)| TimeSpec::new(i64::from_ne_bytes(*whole), i64::from_ne_bytes(*part))))
        }
        _ => Err(Errno::EFAULT),
    }
}
