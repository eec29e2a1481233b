//! Opens what a sandbox may have planted: no link is followed, no pipe waited on, no huge file read.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

/// The kernel takes a path of 4,096 bytes, and a tree can be deeper.
pub const LONGEST_STEP: usize = 4000;

pub fn open(path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let how = |flags| OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let (mut folder, mut rest) = (None, path);
    while let Some(step) =
        rest.ancestors().find(|step| step.as_os_str().len() < LONGEST_STEP).filter(|step| *step != rest)
    {
        folder = Some(openat2(folder.as_ref().map_or(AT_FDCWD, OwnedFd::as_fd), step, how(OFlag::O_PATH))?);
        rest = rest.strip_prefix(step).map_err(io::Error::other)?;
    }
    Ok(openat2(folder.as_ref().map_or(AT_FDCWD, OwnedFd::as_fd), rest, how(flags))?)
}

pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::from(open(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?);
    let status = file.metadata()?;
    if !status.is_file() || status.len() > limit {
        return Err(io::Error::other(format!("it is not a plain file of at most {} MiB", limit >> 20)));
    }
    let mut bytes = Vec::with_capacity(status.len() as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
