//! What an open file is, and one that lives in memory.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::BorrowedFd;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{SFlag, fstat};
use nix::sys::statfs::{FsType, fstatfs};

pub fn kind(file: BorrowedFd<'_>) -> nix::Result<SFlag> {
    Ok(SFlag::from_bits_truncate(fstat(file)?.st_mode) & SFlag::S_IFMT)
}

/// One with no name, which only those have who were handed it.
pub fn is_pipe(file: BorrowedFd<'_>) -> bool {
    const PIPEFS: FsType = FsType(0x5049_5045);
    fstatfs(file).is_ok_and(|system| system.filesystem_type() == PIPEFS)
}

pub fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("stockade", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(bytes).and_then(|()| file.rewind()).map(|()| file)
}
