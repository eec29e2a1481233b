//! The session's copies of host files. Each is a mount or is emulated, and no rename can replace it.
//!
//! Git saves a file by renaming `NAME.lock` over it, so the watch carries that one rename out.

use std::collections::HashMap;
use std::fs::{File, FileTimes, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::call::Syscall;
use crate::sys::errno;
use crate::sys::file::{id, in_memory};
use crate::sys::{mount, path_of};
use crate::{Overmount, Treatment, Walls, host_path, lock};

const MAX_COPY: u64 = 4 << 20;

pub struct Copies {
    /// With no mounts there is none, and the copies are in memory, by their numbers.
    folder: Option<OwnedFd>,
    in_memory: HashMap<usize, File>,
    user: u32,
    /// Each with its place among the overmounts, which is its name in the folder, and its first content.
    files: Mutex<Vec<CopiedFile>>,
}

type CopiedFile = (usize, PathBuf, Vec<u8>);

impl Copies {
    pub fn new(folder: Option<OwnedFd>, walls: &Walls) -> io::Result<Self> {
        let mut copies = Self { folder, in_memory: HashMap::new(), user: walls.user.uid, files: Mutex::default() };
        copies.add(walls.overmounts.iter().enumerate());
        if walls.emulates_files() {
            let unread = |(index, _, content): &CopiedFile| {
                let file = in_memory(content)?;
                file.set_permissions(Permissions::from_mode(0o644))?;
                file.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH)).map(|()| (*index, file))
            };
            let made = copies.files().iter().map(unread).collect::<io::Result<_>>()?;
            copies.in_memory = made;
        }
        Ok(copies)
    }

    /// Of overmounts that are in place, each with its number.
    pub(crate) fn add<'o>(&self, overmounts: impl Iterator<Item = (usize, &'o Overmount)>) {
        self.files().extend(overmounts.filter_map(|(index, Overmount { at, treatment })| match treatment {
            Treatment::Copy(content) => Some((index, host_path(at).to_owned(), content.clone())),
            Treatment::Mask | Treatment::Seal | Treatment::CopyOfFolder => None,
        }));
    }

    fn files(&self) -> MutexGuard<'_, Vec<CopiedFile>> {
        lock(&self.files)
    }

    pub(super) fn open(&self, index: usize) -> nix::Result<OwnedFd> {
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
        match &self.folder {
            Some(folder) => openat(folder, index.to_string().as_str(), flags, Mode::empty()),
            None => open(path_of(self.in_memory.get(&index).ok_or(Errno::ENOENT)?).as_str(), flags, Mode::empty()),
        }
    }

    pub(super) fn duplicate(&self, index: usize) -> io::Result<OwnedFd> {
        in_memory(&read(self.open(index)?.into())?).map(Into::into)
    }

    /// `None` unless `path` is a copy.
    pub(super) fn replace_from_lock(&self, call: &Syscall, path: &Path) -> Option<nix::Result<()>> {
        let name = path.file_name().filter(|name| self.files().iter().any(|(_, at, _)| at.ends_with(name)))?;
        let folder = call.locate(path.parent()?.as_os_str()).ok()?;
        let copy = mount::locate(folder.as_fd(), name.as_ref()).ok()?;
        (self.files().iter().filter_map(|(index, ..)| self.open(*index).ok()).any(|own| id(own) == id(&copy)))
            .then(|| self.replace(&copy, &folder, &Path::new(name).with_added_extension("lock")).map_err(errno))
    }

    pub(super) fn replace(&self, copy: &OwnedFd, folder: &OwnedFd, lock: &Path) -> io::Result<()> {
        let draft = File::from(mount::locate(folder.as_fd(), lock)?);
        // The supervisor may be root, and is in no sandbox. So it takes only a file that the command could take.
        let status = draft.metadata()?;
        if !status.is_file() || status.uid() != self.user || mount::is_mount_root(draft.as_fd())? {
            return Err(Errno::EBUSY.into());
        }
        write(copy, read(File::open(path_of(&draft))?)?)?;
        Ok(unlinkat(folder, lock, UnlinkatFlags::NoRemoveDir)?)
    }

    fn open_by_path(&self, path: &Path) -> nix::Result<OwnedFd> {
        let index = self.files().iter().rfind(|(_, at, _)| at == path).map(|(index, ..)| *index);
        self.open(index.ok_or(Errno::ENOENT)?)
    }

    /// Of the copy that covers the host's `path`.
    pub fn content(&self, path: &Path) -> io::Result<Vec<u8>> {
        read(self.open_by_path(path)?.into())
    }

    pub fn set_content(&self, path: &Path, content: Vec<u8>) -> io::Result<()> {
        write(&self.open_by_path(path)?, content)
    }

    /// Those that have been read, each with the last time. Call it before `changed`, which reads them all.
    pub fn read_so_far(&self) -> Vec<(PathBuf, SystemTime)> {
        let last_read = |(index, at, _): &CopiedFile| {
            let status = File::from(self.open(*index).ok()?).metadata().ok()?;
            Some((at.clone(), status.accessed().ok().filter(|time| status.modified().is_ok_and(|made| *time >= made))?))
        };
        self.files().iter().filter_map(last_read).collect()
    }

    pub fn changed(&self) -> Vec<(PathBuf, io::Result<Vec<u8>>)> {
        let now = |index: usize| read(self.open(index)?.into());
        let files = self.files();
        let files = files.iter().map(|(index, at, first)| (at, first, now(*index)));
        files.filter(|(_, first, now)| now.as_ref().ok() != Some(first)).map(|(at, _, now)| (at.clone(), now)).collect()
    }
}

fn write(copy: &OwnedFd, mut content: Vec<u8>) -> io::Result<()> {
    let (length, copy) = (content.len(), File::options().write(true).open(path_of(copy))?);
    // A reader must never meet the end of the old content after the new.
    content.resize(length.max(copy.metadata()?.len().min(MAX_COPY) as usize), b'\n');
    copy.write_all_at(&content, 0)?;
    copy.set_len(length as u64)
}

fn read(file: File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if file.take(MAX_COPY + 1).read_to_end(&mut content)? as u64 > MAX_COPY {
        return Err(Errno::EFBIG.into());
    }
    Ok(content)
}
