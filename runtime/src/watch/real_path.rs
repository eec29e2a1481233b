//! Where a path really leads in the session's own view, however long it is.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::call::Syscall;
use crate::sys::mount;
use crate::sys::process::related;

const MAX_LINKS: usize = 40;

/// The path with no link in it, and whether anything is there. A link at its very end is kept unless it `follows`.
pub fn resolve(call: &Syscall, root: BorrowedFd<'_>, path: &Path, follows: bool) -> (PathBuf, bool) {
    // Most paths have no link and no `..`, and take one call.
    let names = || path.as_os_str().as_encoded_bytes().split(|&byte| byte == b'/').skip(1);
    if names().all(|name| name != b"..") {
        let is_tidy = names().all(|name| !matches!(name, b"" | b"."));
        let tidy = || if is_tidy { path.to_owned() } else { path.components().collect() };
        let how = OpenHow::new().resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS);
        let last_link = if follows { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        match openat2(root, path, how.flags(OFlag::O_PATH | OFlag::O_CLOEXEC | last_link)) {
            Err(Errno::ENOENT) => return (tidy(), false),
            Ok(_) => return (tidy(), true),
            Err(_) => {}
        }
    }
    let names = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut left, mut real, mut links) = (names(path), PathBuf::from("/"), 0);
    // One for each name of `real`.
    let mut open: Vec<Option<OwnedFd>> = Vec::new();
    while let Some(name) = left.pop() {
        match name.as_encoded_bytes() {
            b"/" => (real, open) = ("/".into(), Vec::new()),
            b"." => {}
            b".." => drop((real.pop(), open.pop())),
            _ => {
                let folder = open.last().map_or(Some(root), |folder| folder.as_ref().map(AsFd::as_fd));
                let found = folder.and_then(|folder| mount::locate(folder, name.as_ref()).ok());
                let may_follow = links < MAX_LINKS && (follows || !left.is_empty());
                if let Some(target) =
                    found.as_ref().filter(|_| may_follow).and_then(|found| link_target(call, found, &name))
                {
                    left.extend(names(target.as_ref()));
                    links += 1;
                } else {
                    real.push(name);
                    open.push(found);
                }
            }
        }
    }
    (real, open.last().is_none_or(Option::is_some))
}

/// As the caller reads it. To the supervisor, `/proc/self` is another process or none.
fn link_target(call: &Syscall, link: &OwnedFd, name: &OsStr) -> Option<OsString> {
    let is_in_proc = || fstatfs(link).is_ok_and(|system| system.filesystem_type() == PROC_SUPER_MAGIC);
    let own = |field| related(call.thread(), field);
    match name.as_encoded_bytes() {
        b"self" if is_in_proc() => Some(own("NStgid:")?.to_string().into()),
        b"thread-self" if is_in_proc() => Some(format!("{}/task/{}", own("NStgid:")?, own("NSpid:")?).into()),
        _ => readlinkat(link, "").ok(),
    }
}
