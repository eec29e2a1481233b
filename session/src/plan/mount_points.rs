//! Clears away the mount points that earlier sessions made in the private home.
//! Left there, each would pass for an empty copy of a file that is no longer granted.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{SFlag, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// The first entry of the list. Each ends in a NUL.
const VERSION: &[u8] = b"1";

/// The list of a private home's mount points. Keep it for as long as the session runs: removing a mount point would
/// take the mount away, so only a session that is alone clears any.
pub struct MountPointList(File);

impl MountPointList {
    /// Notes `needed`, which are relative to the home.
    pub(super) fn claim<'a>(private_home: &Path, needed: impl Iterator<Item = &'a Path>) -> io::Result<Self> {
        open_and_clear(private_home, needed).map(Self)
    }

    /// Notes one more, before it is made.
    pub fn add(&self, needed: &Path) -> io::Result<()> {
        (&self.0).write_all(&[needed.as_os_str().as_bytes(), b"\0"].concat())
    }

    /// Tells `work` whether no other session uses this home. If so, none starts to meanwhile.
    pub fn with_sole_use<T>(&self, work: impl FnOnce(bool) -> io::Result<T>) -> io::Result<T> {
        let done = work(self.0.try_lock().is_ok());
        self.0.lock_shared().and(done)
    }
}

fn open_and_clear<'a>(private_home: &Path, needed: impl Iterator<Item = &'a Path>) -> io::Result<File> {
    let needed: BTreeSet<&[u8]> = needed.map(|path| path.as_os_str().as_bytes()).collect();
    let mut list =
        File::options().read(true).append(true).create(true).open(private_home.with_added_extension("points"))?;
    let is_alone = list.try_lock().is_ok();
    if !is_alone {
        list.lock_shared()?;
    }
    let mut bytes = Vec::new();
    list.read_to_end(&mut bytes)?;
    let mut known: BTreeSet<&[u8]> = bytes.split(|&byte| byte == 0).skip(1).filter(|path| !path.is_empty()).collect();
    if is_alone && (bytes.is_empty() || !known.is_subset(&needed)) {
        for stale in known.iter().rev().filter(|path| !needed.contains(*path)) {
            let mut places = Path::new(OsStr::from_bytes(stale)).ancestors().filter(|path| path.file_name().is_some());
            // It stops at the first that holds anything.
            let _ = places.try_for_each(|place| remove_if_empty(&private_home.join(place)));
        }
        known.clear();
        list.set_len(0)?;
        list.write_all(&[VERSION, b"\0"].concat())?;
    }
    list.write_all(&needed.difference(&known).flat_map(|path| [path, &b"\0"[..]].concat()).collect::<Vec<_>>())?;
    list.lock_shared().map(|()| list)
}

/// A session may have put a link anywhere on the way.
fn remove_if_empty(path: &Path) -> nix::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(nix::Error::EINVAL)?;
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let folder = openat2(AT_FDCWD, folder, how)?;
    let status = fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    match (SFlag::from_bits_truncate(status.st_mode) & SFlag::S_IFMT, status.st_size) {
        (SFlag::S_IFDIR, _) => unlinkat(&folder, name, UnlinkatFlags::RemoveDir),
        (SFlag::S_IFLNK, _) | (SFlag::S_IFREG, 0) => unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir),
        _ => Err(nix::Error::ENOTEMPTY),
    }
}
