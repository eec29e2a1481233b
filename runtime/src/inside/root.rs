//! The new root: an empty file system that receives the mounts, parents first.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat, readlinkat, renameat};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};
use nix::unistd::{fchdir, pivot_root, symlinkat};

use super::covers::Covers;
use super::trees::kind;
use crate::error::During;
use crate::sys::mount::{self, NO_DEVICES, NO_SETUID, READ_ONLY};
use crate::{Access, Content, Error, Mount, Owner, Step, Walls};

const FOLDER_MODE: Mode = Mode::from_bits_truncate(0o755);
const FILE_MODE: Mode = Mode::from_bits_truncate(0o644);

/// `trees` holds one detached tree for each host mount, in order.
pub fn build(walls: &Walls, trees: Vec<OwnedFd>) -> Result<Covers, Error> {
    let root = empty_root().during_on(Step::Mount, Path::new("/"))?;
    let mut covers = Covers::new(root.as_fd()).during(Step::Cover)?;

    let mut trees = trees.into_iter();
    let mut mounts: Vec<_> = (walls.mounts.iter())
        .map(|mount| (mount, if matches!(mount.content, Content::Host { .. }) { trees.next() } else { None }))
        .collect();
    mounts.sort_by(|(one, _), (other, _)| one.at.cmp(&other.at));

    for (mount, tree) in mounts {
        let step = if matches!(mount.content, Content::Processes) { Step::MountProc } else { Step::Mount };
        let site = Site { root: root.as_fd(), path: &mount.at, ours: !within_host_folder(walls, &mount.at) };
        place(&site, mount, tree, walls, &covers).during_on(step, &mount.at)?;
    }
    enter(root.as_fd()).during(Step::EnterRoot)?;
    covers.apply(walls)?;
    Ok(covers)
}

fn empty_root() -> nix::Result<OwnedFd> {
    nix::mount::mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    let root = mount::create(c"tmpfs", &[(c"mode", c"755")], NO_SETUID | NO_DEVICES)?;
    mount::attach(root.as_fd(), mount::locate(AT_FDCWD, Path::new("/"))?.as_fd())?;
    Ok(root)
}

fn enter(root: BorrowedFd<'_>) -> nix::Result<()> {
    mount::restrict_mount(root, READ_ONLY)?;
    fchdir(root)?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)
}

fn place(site: &Site<'_>, mount: &Mount, tree: Option<OwnedFd>, walls: &Walls, covers: &Covers) -> io::Result<()> {
    let tree = match &mount.content {
        Content::File(bytes) => {
            let (folder, name) = site.parent()?;
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            return File::from(openat(folder, name, flags, FILE_MODE)?).write_all(bytes);
        }
        Content::Link(target) => {
            let (folder, name) = site.parent()?;
            return Ok(site.link(folder.as_fd(), name, target)?);
        }
        Content::Host { .. } => tree.ok_or(Errno::EBADF)?,
        Content::Temporary { bytes } => {
            let size = CString::new(bytes.to_string())?;
            mount::create(c"tmpfs", &[(c"mode", c"1777"), (c"size", &size)], NO_SETUID | NO_DEVICES)?
        }
        Content::Processes => mount::create(c"proc", &[], NO_SETUID | NO_DEVICES | libc::MOUNT_ATTR_NOEXEC)?,
        Content::Terminals => mount::create(c"devpts", &[(c"mode", c"620"), (c"ptmxmode", c"666")], NO_SETUID)?,
    };
    let (folder, name) = site.parent()?;
    let point = site.entry(folder.as_fd(), name, kind(tree.as_fd())? == SFlag::S_IFDIR)?;
    mount::attach(tree.as_fd(), point.as_fd())?;
    if matches!(mount.content, Content::Host { access: Access::Write, owner: Owner::User, .. }) {
        covers.pin_ancestors(tree.as_fd(), &mount.at, walls)?;
    }
    Ok(())
}

/// Whether the nearest mount above `path` shows the host's own files, where nothing may be created.
fn within_host_folder(walls: &Walls, path: &Path) -> bool {
    let above = walls.mounts.iter().filter(|mount| mount.at != path && path.starts_with(&mount.at));
    above
        .max_by_key(|mount| mount.at.as_os_str().len())
        .is_some_and(|mount| matches!(mount.content, Content::Host { owner: Owner::System | Owner::User, .. }))
}

/// The way to one mount point. An earlier session may have left anything in the private home,
/// so no link is followed, and whatever stands in the way is moved aside.
struct Site<'a> {
    root: BorrowedFd<'a>,
    path: &'a Path,
    ours: bool,
}

impl Site<'_> {
    fn parent(&self) -> io::Result<(OwnedFd, &OsStr)> {
        let mut names = self.path.strip_prefix("/").map_err(|_| Errno::EINVAL)?.iter();
        let last = names.next_back().ok_or(Errno::EINVAL)?;
        let mut folder = self.root.try_clone_to_owned()?;
        for name in names {
            folder = self.entry(folder.as_fd(), name, true)?;
        }
        Ok((folder, last))
    }

    fn entry(&self, folder: BorrowedFd<'_>, name: &OsStr, is_folder: bool) -> nix::Result<OwnedFd> {
        let fits = |entry: &OwnedFd| {
            kind(entry.as_fd()).is_ok_and(|kind| kind != SFlag::S_IFLNK && (kind == SFlag::S_IFDIR) == is_folder)
        };
        match mount::locate(folder, Path::new(name)) {
            Ok(entry) if fits(&entry) => return Ok(entry),
            Ok(_) => self.clear(folder, name)?,
            Err(Errno::ENOENT) if self.ours => {}
            Err(error) => return Err(error),
        }
        let made = if is_folder {
            mkdirat(folder, name, FOLDER_MODE)
        } else {
            mknodat(folder, name, SFlag::S_IFREG, FILE_MODE, 0)
        };
        match made {
            // Sessions that start together share the private home.
            Ok(()) | Err(Errno::EEXIST) => mount::locate(folder, Path::new(name)),
            Err(error) => Err(error),
        }
    }

    fn link(&self, folder: BorrowedFd<'_>, name: &OsStr, target: &Path) -> nix::Result<()> {
        let in_place = || readlinkat(folder, name).is_ok_and(|present| present == target);
        if !in_place() {
            self.clear(folder, name)?;
        }
        symlinkat(target, folder, name).or_else(|error| if in_place() { Ok(()) } else { Err(error) })
    }

    fn clear(&self, folder: BorrowedFd<'_>, name: &OsStr) -> nix::Result<()> {
        if !self.ours {
            return Err(Errno::ENOTDIR);
        }
        let mut aside = name.to_owned();
        aside.push(format!(
            ".displaced-{}",
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros()
        ));
        match renameat(folder, name, folder, aside.as_os_str()) {
            Err(Errno::ENOENT) => Ok(()),
            result => result,
        }
    }
}
