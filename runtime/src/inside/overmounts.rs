//! Masks, seals and copies: mounts on single paths inside the grants, and what keeps them in place.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};

use crate::error::During;
use crate::sys::file::kind;
use crate::sys::mount::{self, NO_DEVICES, NO_SETUID, READ_ONLY};
use crate::{Error, LaunchStep, Overmount, Treatment, Walls, is_within};

pub const FILE_MODE: Mode = Mode::from_bits_truncate(0o644);

pub struct Overmounts {
    /// A file and a folder with no permissions, on the read-only root.
    blank_file: OwnedFd,
    blank_folder: OwnedFd,
    /// Holds each copy, named by the place of its overmount in the list.
    pub copies: OwnedFd,
    /// By the mount that holds them, which stays reachable whatever is renamed above it.
    placed: BTreeMap<PathBuf, (OwnedFd, Vec<Placed>)>,
    /// Each signals SIGIO for as long as it is open.
    watched_folders: BTreeMap<PathBuf, OwnedFd>,
}

struct Placed {
    at: PathBuf,
    source: OvermountSource,
}

enum OvermountSource {
    Blank,
    Itself,
    Copy(OwnedFd),
}

impl Overmounts {
    pub fn new(root: BorrowedFd<'_>) -> nix::Result<Self> {
        mkdirat(root, ".masks", Mode::empty())?;
        mkdirat(root, ".masks/folder", Mode::empty())?;
        mknodat(root, ".masks/file", SFlag::S_IFREG, Mode::empty(), 0)?;
        mkdirat(root, ".masks/copies", Mode::empty())?;
        let copies = mount::create(c"tmpfs", &[(c"mode", c"700"), (c"size", c"64m")], NO_SETUID | NO_DEVICES)?;
        mount::attach(copies.as_fd(), mount::locate(root, Path::new(".masks/copies"))?.as_fd())?;
        Ok(Self {
            copies,
            blank_file: mount::locate(root, Path::new(".masks/file"))?,
            blank_folder: mount::locate(root, Path::new(".masks/folder"))?,
            placed: BTreeMap::new(),
            watched_folders: BTreeMap::new(),
        })
    }

    /// Stops the folders above an overmount or a mount from being renamed, which would carry it away.
    ///
    /// The kernel refuses to rename a folder that is a mount point in *any* view of it. So the pins go
    /// on a view that a second one then hides, and files still move between those folders without EXDEV.
    pub fn pin_ancestors(&self, tree: BorrowedFd<'_>, at: &Path, walls: &Walls) -> nix::Result<()> {
        let held =
            walls.overmounts.iter().map(|overmount| &overmount.at).chain(walls.mounts.iter().map(|mount| &mount.at));
        let folders: BTreeSet<&Path> =
            (held.filter(|path| is_within(path, at)).filter_map(|path| path.strip_prefix(at).ok()))
                .flat_map(|path| path.ancestors().skip(1))
                .filter(|folder| !folder.as_os_str().is_empty())
                .collect();
        if folders.is_empty() {
            return Ok(());
        }
        let visible = mount::clone_tree(tree)?;
        for folder in folders.into_iter().rev() {
            match mount::locate(tree, folder) {
                Ok(point) => mount::attach(mount::clone_tree(self.blank_folder.as_fd())?.as_fd(), point.as_fd())?,
                Err(Errno::ENOENT) => {}
                Err(error) => return Err(error),
            }
        }
        mount::attach(visible.as_fd(), tree)
    }

    /// Call after entering the new root.
    pub fn apply(&mut self, walls: &Walls) -> Result<(), Error> {
        let mut overmounts: Vec<_> = walls.overmounts.iter().enumerate().collect();
        overmounts.sort_by(|(_, one), (_, other)| one.at.cmp(&other.at));
        for (index, Overmount { at, treatment }) in overmounts {
            let source = self.source(index, treatment).during_on(LaunchStep::Overmount, at)?;
            self.add(Placed { at: at.clone(), source }, walls).during_on(LaunchStep::Overmount, at)?;
        }
        Ok(())
    }

    fn source(&self, index: usize, treatment: &Treatment) -> io::Result<OvermountSource> {
        Ok(match treatment {
            Treatment::Mask => OvermountSource::Blank,
            Treatment::Seal => OvermountSource::Itself,
            Treatment::Copy(content) => {
                let (name, flags) = (index.to_string(), OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_CLOEXEC);
                File::from(openat(&self.copies, name.as_str(), flags, FILE_MODE)?).write_all(content)?;
                OvermountSource::Copy(mount::locate(self.copies.as_fd(), Path::new(&name))?)
            }
        })
    }

    fn add(&mut self, overmount: Placed, walls: &Walls) -> nix::Result<()> {
        let holders = walls.mounts.iter().map(|mount| &mount.at).filter(|at| is_within(&overmount.at, at));
        let Some(holder) = holders.max_by_key(|at| at.as_os_str().len()) else { return Ok(()) };
        let folder = overmount.at.parent().ok_or(Errno::EINVAL)?;
        // Watch first, so that a file replaced in between is not missed.
        if !self.watched_folders.contains_key(folder) {
            let Some(located) = unless_absent(mount::locate(AT_FDCWD, folder))? else { return Ok(()) };
            let opened = openat(located, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
            mount::signal_on_new_names(opened.as_fd())?;
            self.watched_folders.insert(folder.to_owned(), opened);
        }
        if let Some(target) = unless_absent(mount::locate(AT_FDCWD, &overmount.at))? {
            self.mount(&overmount.source, target.as_fd())?;
        }
        if !self.placed.contains_key(holder) {
            self.placed.insert(holder.clone(), (mount::locate(AT_FDCWD, holder)?, Vec::new()));
        }
        self.placed.entry(holder.clone()).and_modify(|(_, overmounts)| overmounts.push(overmount));
        Ok(())
    }

    /// When the host replaces a file, as editors and `git config` do, the kernel drops the mount on it.
    pub fn restore(&self) -> Result<(), Error> {
        for (holder, (base, overmounts)) in &self.placed {
            // A mount of its own keeps the old file.
            for overmount in overmounts.iter().filter(|overmount| overmount.at != *holder) {
                let restore = || {
                    let target =
                        mount::locate(base.as_fd(), overmount.at.strip_prefix(holder).unwrap_or(&overmount.at))?;
                    if mount::is_mount_root(target.as_fd())? {
                        Ok(())
                    } else {
                        self.mount(&overmount.source, target.as_fd())
                    }
                };
                unless_absent(restore()).during_on(LaunchStep::Overmount, &overmount.at)?;
            }
        }
        Ok(())
    }

    fn mount(&self, source: &OvermountSource, target: BorrowedFd<'_>) -> nix::Result<()> {
        let tree = mount::clone_tree(match source {
            OvermountSource::Itself => target,
            OvermountSource::Blank if kind(target)? == SFlag::S_IFDIR => self.blank_folder.as_fd(),
            OvermountSource::Blank => self.blank_file.as_fd(),
            OvermountSource::Copy(copy) => copy.as_fd(),
        })?;
        if !matches!(source, OvermountSource::Copy(_)) {
            mount::restrict_tree(tree.as_fd(), READ_ONLY)?;
        }
        mount::attach(tree.as_fd(), target)
    }
}

/// What is gone needs no overmount.
fn unless_absent<T>(result: nix::Result<T>) -> nix::Result<Option<T>> {
    match result {
        Err(Errno::ENOENT) => Ok(None),
        result => result.map(Some),
    }
}
