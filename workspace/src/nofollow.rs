//! File access for trees that a sandbox controls. No link or `..` is followed, no pipe waited on, and no huge file
//! read.
//!
//! Paths may be of any depth. Where a session has taken the owner's own rights away, most functions here restore them
//! for the moment.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use rustix::fs::RawDir;

const SEARCH: u32 = 0o100;
const WRITE: u32 = 0o200;
const READ: u32 = 0o400;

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

/// A name in a folder that is held open, so that no link can be swapped in on the way to it.
pub struct EntryHandle {
    folder: OwnedFd,
    name: OsString,
    _way: Vec<Unlocked>,
}

impl EntryHandle {
    /// Runs `work`, and if that is denied runs it again with the owner's rights to the folders above.
    pub fn at<T>(path: &Path, work: impl Fn(&EntryHandle) -> io::Result<T>) -> io::Result<T> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        let reach = |_way| {
            work(&Self { folder: open(folder, OFlag::O_PATH | OFlag::O_DIRECTORY)?, name: name.to_owned(), _way })
        };
        match reach(Vec::new()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let rights = |above: &Path| if above == folder { SEARCH | WRITE } else { SEARCH };
                let above: Vec<_> = folder.ancestors().collect();
                reach(above.into_iter().rev().filter_map(|above| Unlocked::new(above, rights(above))).collect())
            }
            result => result,
        }
    }

    /// For calls that do not follow a link at the end.
    pub fn path(&self) -> PathBuf {
        self.beside(&self.name)
    }

    pub fn beside(&self, name: impl AsRef<Path>) -> PathBuf {
        reopened(&self.folder).join(name)
    }
}

pub fn is_there(path: &Path) -> bool {
    status(path).is_ok_and(|status| status.is_some())
}

/// `None` if nothing is there, or if a link or a file stands in the way.
pub fn status(path: &Path) -> io::Result<Option<Metadata>> {
    let status = || File::from(open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW)?).metadata();
    match status().or_else(|error| {
        if error.kind() == io::ErrorKind::PermissionDenied { EntryHandle::at(path, |_| status()) } else { Err(error) }
    }) {
        Err(error)
            if matches!(
                error.raw_os_error().map(Errno::from_raw),
                Some(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP)
            ) =>
        {
            Ok(None)
        }
        status => status.map(Some),
    }
}

/// A file or a folder, to read.
pub fn reader(path: &Path) -> io::Result<File> {
    opened(path, OFlag::O_RDONLY, READ)
}

pub fn emptied(path: &Path) -> io::Result<File> {
    opened(path, OFlag::O_WRONLY | OFlag::O_TRUNC, WRITE)
}

fn opened(path: &Path, flags: OFlag, rights: u32) -> io::Result<File> {
    let open = || open(path, flags | OFlag::O_NONBLOCK | OFlag::O_NOCTTY).map(File::from);
    open().or_else(|_| {
        EntryHandle::at(path, |_| {
            let _own = Unlocked::new(path, rights);
            open()
        })
    })
}

pub fn children(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let list = || {
        let mut paths = Vec::new();
        let mut buffer = [MaybeUninit::uninit(); 8 << 10];
        let mut entries = RawDir::new(open(folder, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?, &mut buffer);
        while let Some(entry) = entries.next() {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => paths.push(folder.join(OsStr::from_bytes(name))),
            }
        }
        Ok(paths)
    };
    list().or_else(|_| {
        EntryHandle::at(folder, |_| {
            let _own = Unlocked::new(folder, READ);
            list()
        })
    })
}

/// `top` and what is beneath it, each folder before its contents. A folder is entered if `visit` says so.
pub fn walk(top: &Path, mut visit: impl FnMut(&Path, &Metadata) -> io::Result<bool>) -> io::Result<()> {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        if let Some(status) = status(&path)?
            && visit(&path, &status)?
            && status.is_dir()
        {
            pending.extend(children(&path)?);
        }
    }
    Ok(())
}

/// The bytes that a file takes on the disk, without those that XFS reserves past its end for a few minutes.
pub fn space_of(status: &Metadata) -> u64 {
    (status.blocks() * 512).min(status.len().next_multiple_of(4096))
}

/// The bytes that a tree takes on the disk. What cannot be read is left out.
pub fn disk_use(top: &Path) -> u64 {
    let mut bytes = 0;
    let _ = walk(top, |_, status| {
        bytes += space_of(status);
        Ok(true)
    });
    bytes
}

/// Anything but a folder that holds something.
pub fn remove(path: &Path, is_folder: bool) -> io::Result<()> {
    EntryHandle::at(
        path,
        |handle| if is_folder { fs::remove_dir(handle.path()) } else { fs::remove_file(handle.path()) },
    )
}

pub fn remove_tree(top: &Path) -> io::Result<()> {
    let mut found = Vec::new();
    walk(top, |path, status| {
        found.push((path.to_owned(), status.is_dir()));
        Ok(true)
    })?;
    found.iter().rev().try_for_each(|(path, is_folder)| remove(path, *is_folder))
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    EntryHandle::at(path, |_| set_mode_of(&open(path, OFlag::O_PATH)?, mode))
}

/// `fchmod` refuses a descriptor that only names its file.
fn set_mode_of(file: &impl AsRawFd, mode: u32) -> io::Result<()> {
    fs::set_permissions(reopened(file), Permissions::from_mode(mode))
}

pub fn reopened(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// A file or folder whose owner has rights again for the moment.
struct Unlocked {
    file: File,
    mode: u32,
}

impl Unlocked {
    /// `None` if nothing was changed. If that matters, the step that needs the rights reports it.
    fn new(path: &Path, rights: u32) -> Option<Self> {
        let file = File::from(open(path, OFlag::O_PATH).ok()?);
        let mode = file.metadata().ok()?.mode();
        (mode & rights != rights && set_mode_of(&file, mode | rights).is_ok()).then(|| Self { file, mode })
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        let _ = set_mode_of(&self.file, self.mode);
    }
}

/// Whether it has changed later than the second `until`.
pub fn is_later(path: &Path, until: Option<i64>) -> bool {
    until.is_some_and(|until| status(path).is_ok_and(|status| status.is_some_and(|status| status.ctime() > until)))
}
