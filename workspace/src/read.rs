//! Opens what a sandbox may have planted: no link is followed, no pipe waited on, no huge file read.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};

pub fn open(path: &Path, flags: OFlag) -> io::Result<OwnedFd> {
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(AT_FDCWD, path, how)?)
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
