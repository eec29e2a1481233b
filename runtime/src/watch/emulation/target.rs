//! Where a path leads, and what the session may do there.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::stat::{FileStat, SFlag, fstat, lstat};

use crate::sys::file::{id_of, kind_of, path_behind};

/// Nothing need be there.
pub struct Target {
    /// With no link in it. That of a pipe and its like is not absolute.
    pub path: PathBuf,
    /// There is none for a file that was reached through a descriptor.
    pub entry: Option<Entry>,
    /// Named, and not opened.
    pub file: Option<(OwnedFd, FileStat)>,
    /// `path` is then only where the file once was.
    pub is_removed: bool,
}

pub struct Entry {
    pub folder: OwnedFd,
    /// With the path's final slash, if it had one, so that the kernel insists on a folder.
    pub name: OsString,
}

impl Target {
    pub fn behind(file: OwnedFd) -> nix::Result<Self> {
        let (path, (file, status)) = (path_behind(&file)?, with_status(file)?);
        // A secret that its owner has replaced is still a secret. But a file can also have that ending in its name.
        let is_its_name = || lstat(&path).is_ok_and(|named| id_of(&named) == id_of(&status));
        let former = path.as_os_str().as_bytes().strip_suffix(b" (deleted)").filter(|_| !is_its_name());
        let is_removed = former.is_some();
        let path = former.map_or_else(|| path.clone(), |former| OsStr::from_bytes(former).into());
        Ok(Self { path, entry: None, file: Some((file, status)), is_removed })
    }

    pub fn kind(&self) -> Option<SFlag> {
        self.file.as_ref().map(|(_, status)| kind_of(status))
    }

    pub fn file(&self) -> nix::Result<&OwnedFd> {
        self.file.as_ref().map(|(file, _)| file).ok_or(Errno::ENOENT)
    }

    pub fn entry(&self) -> nix::Result<(&OwnedFd, &OsStr)> {
        self.entry.as_ref().map(|entry| (&entry.folder, entry.name.as_os_str())).ok_or(Errno::EBUSY)
    }
}

/// From the least of the host's file to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    None,
    /// For these two, the session has the copy with this number instead.
    ReadOnlyCopy(usize),
    Copy(usize),
    Read,
    /// Landlock lets the command write here by itself.
    Write,
    /// The command can write here only through the emulator.
    EmulatedWrite,
}

impl Right {
    pub fn may_write(self) -> bool {
        matches!(self, Self::Write | Self::EmulatedWrite)
    }
}

pub fn with_status(file: OwnedFd) -> nix::Result<(OwnedFd, FileStat)> {
    fstat(&file).map(|status| (file, status))
}
