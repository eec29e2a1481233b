//! Opens what a sandbox may have planted: no link or `..` is followed, no pipe waited on, no huge file read.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

/// The kernel takes a path of 4,096 bytes, and a tree can be deeper.
pub const MAX_STEP: usize = 4000;

pub fn open(path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    // Callers tell whether a path is in the workspace by its start.
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(Errno::EXDEV.into());
    }
    let how = |flags| OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let (mut folder, mut rest) = (None, path);
    while let Some(step) = rest.ancestors().find(|step| step.as_os_str().len() < MAX_STEP).filter(|step| *step != rest)
    {
        folder = Some(openat2(folder.as_ref().map_or(AT_FDCWD, OwnedFd::as_fd), step, how(OFlag::O_PATH))?);
        rest = rest.strip_prefix(step).map_err(io::Error::other)?;
    }
    Ok(openat2(folder.as_ref().map_or(AT_FDCWD, OwnedFd::as_fd), rest, how(flags))?)
}

pub fn open_plain(path: &Path) -> io::Result<(File, Metadata)> {
    let file = File::from(open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?);
    let status = file.metadata()?;
    if status.is_file() { Ok((file, status)) } else { Err(io::Error::other("it is not a plain file")) }
}

pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (file, status) = open_plain(path)?;
    let size = status.len();
    if size > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Where a name from git's own data leads, unless that is out of `top`.
pub fn within(top: &Path, name: &Path) -> Option<PathBuf> {
    let path = top.join(name);
    (path.starts_with(top) && !name.components().any(|part| part == Component::ParentDir)).then_some(path)
}
