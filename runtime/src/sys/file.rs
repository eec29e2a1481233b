//! What an open file is, its names, and one that lives in memory.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, RenameFlags, open, openat, readlink, renameat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{FchmodatFlags, FileStat, Mode, SFlag, fchmodat, fstat};
use nix::sys::statfs::{FsType, fstatfs};
use nix::unistd::linkat;

use super::{errno, path_of};

/// The device and the inode.
pub type FileId = (u64, u64);

pub fn kind(file: BorrowedFd<'_>) -> nix::Result<SFlag> {
    fstat(file).map(|status| kind_of(&status))
}

pub fn kind_of(status: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(status.st_mode) & SFlag::S_IFMT
}

pub fn id(file: impl AsFd) -> nix::Result<FileId> {
    fstat(file).map(|status| id_of(&status))
}

pub fn id_of(status: &FileStat) -> FileId {
    (status.st_dev, status.st_ino)
}

/// One with no name, which only those have who were handed it.
pub fn is_pipe(file: BorrowedFd<'_>) -> bool {
    const PIPEFS: FsType = FsType(0x5049_5045);
    fstatfs(file).is_ok_and(|system| system.filesystem_type() == PIPEFS)
}

/// Whether any process has the file open for writing, which is when the kernel refuses a read lease. `None` where there
/// are no leases, or the file is another user's. `file` is open for reading only.
pub fn has_a_writer(file: BorrowedFd<'_>) -> Option<bool> {
    is_lease_refused(file, libc::F_RDLCK)
}

/// Whether the file may be open or mapped through anything but this descriptor.
pub fn is_open_elsewhere(file: BorrowedFd<'_>) -> bool {
    is_lease_refused(file, libc::F_WRLCK) != Some(false)
}

fn is_lease_refused(file: BorrowedFd<'_>, kind: libc::c_int) -> Option<bool> {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: each of these commands takes a number, and touches no memory.
    let control = |command, value: libc::c_int| Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, value) });
    // An open that comes while the lease is held causes a signal. This one is ignored, and the default would kill.
    control(F_SETSIG, libc::SIGURG).ok()?;
    match control(libc::F_SETLEASE, kind) {
        Ok(_) => control(libc::F_SETLEASE, libc::F_UNLCK).ok().map(|_| false),
        Err(cause) => (cause == Errno::EAGAIN).then_some(true),
    }
}

/// Each side is a folder and a name in it. Of the flags of `renameat2`, only those that need no capability are taken.
pub fn rename((from, old): (&OwnedFd, &OsStr), (to, new): (&OwnedFd, &OsStr), flags: u32) -> nix::Result<()> {
    if flags & !(libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) != 0 {
        return Err(Errno::EINVAL);
    }
    renameat2(from, old, to, new, RenameFlags::from_bits_retain(flags))
}

/// Gives the very file behind the descriptor another name, even if it is a symbolic link.
pub fn link(file: &OwnedFd, (folder, name): (&OwnedFd, &OsStr)) -> nix::Result<()> {
    linkat(AT_FDCWD, path_of(file).as_str(), folder, name, AtFlags::AT_SYMLINK_FOLLOW)
}

/// Opens the very file behind the descriptor. Of `flags`, those about finding or making a file are left out.
pub fn reopen(file: &OwnedFd, flags: i32) -> nix::Result<OwnedFd> {
    let flags = OFlag::from_bits_retain(flags) - OFlag::O_CREAT - OFlag::O_EXCL - OFlag::O_NOFOLLOW;
    open(path_of(file).as_str(), flags | OFlag::O_CLOEXEC | OFlag::O_NOCTTY, Mode::empty())
}

pub fn set_mode(file: &OwnedFd, mode: Mode) -> nix::Result<()> {
    fchmodat(AT_FDCWD, path_of(file).as_str(), mode, FchmodatFlags::FollowSymlink)
}

pub fn in_memory(bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create("stockade", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(bytes).and_then(|()| file.rewind()).map(|()| file)
}

/// The path of an open file. The kernel names nothing deeper than 4,096 bytes.
/// Such a folder is found by its inode in the one above.
pub fn path_behind(start: &OwnedFd) -> nix::Result<PathBuf> {
    let (mut below, mut reached) = (Vec::new(), None);
    loop {
        let file = reached.as_ref().unwrap_or(start);
        match readlink(path_of(file).as_str()) {
            Err(Errno::ENAMETOOLONG) => {}
            start => return Ok([start?].into_iter().chain(below.into_iter().rev()).collect()),
        }
        let (inode, above) =
            (fstat(file)?.st_ino, openat(file, "..", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?);
        let mut entries = std::fs::read_dir(path_of(&above)).map_err(errno)?.flatten();
        below.push(
            entries
                .find(|entry| entry.metadata().is_ok_and(|status| status.ino() == inode))
                .ok_or(Errno::ENOENT)?
                .file_name(),
        );
        reached = Some(above);
    }
}
