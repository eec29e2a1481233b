//! Masks, seals and copies: mounts on single paths inside the grants, and what keeps them in place.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, FileTimes};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::{Mode, SFlag, mkdirat, mknodat};

use crate::error::During;
use crate::sys::file::kind;
use crate::sys::mount::{self, NO_DEVICES, NO_SETUID, READ_ONLY};
use crate::{Error, LaunchStep, Overmount, Treatment, Walls, is_within};

pub const FILE_MODE: Mode = Mode::from_bits_truncate(0o644);
const FOLDER_MODE: Mode = Mode::from_bits_truncate(0o755);
const MAX_FILE_OF_FOLDER: u64 = 1 << 20;

pub struct Overmounts {
    /// A file and a folder with no permissions, on the read-only root.
    blank_file: OwnedFd,
    blank_folder: OwnedFd,
    /// Holds each copy, named by the place of its overmount in the list.
    pub copies: OwnedFd,
    holders: Vec<Holder>,
    /// Each signals SIGIO for as long as it is open.
    watched_folders: BTreeMap<PathBuf, OwnedFd>,
}

/// A mount, with the overmounts in it.
struct Holder {
    at: PathBuf,
    /// It stays reachable whatever is renamed above it, and wherever it is moved.
    base: OwnedFd,
    overmounts: Rc<[Placed]>,
    /// It was cloned from another, with its overmounts.
    is_clone: bool,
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
        let copies = mount::create(
            c"tmpfs",
            &[(c"mode", c"700"), (c"size", c"64m")],
            NO_SETUID | NO_DEVICES | libc::MOUNT_ATTR_STRICTATIME,
        )?;
        mount::attach(copies.as_fd(), mount::locate(root, Path::new(".masks/copies"))?.as_fd())?;
        Ok(Self {
            copies,
            blank_file: mount::locate(root, Path::new(".masks/file"))?,
            blank_folder: mount::locate(root, Path::new(".masks/folder"))?,
            holders: Vec::new(),
            watched_folders: BTreeMap::new(),
        })
    }

    pub fn pin_ancestors<'p>(
        &self,
        tree: BorrowedFd<'_>,
        at: &Path,
        held: impl Iterator<Item = &'p Path>,
    ) -> nix::Result<()> {
        pin_ancestors(tree, at, held, || mount::clone_tree(self.blank_folder.as_fd()))
    }

    /// Call after entering the new root.
    pub fn apply(&mut self, walls: &Walls) -> Result<(), Error> {
        let mut by_holder: BTreeMap<&Path, Vec<_>> = BTreeMap::new();
        for (index, overmount) in walls.overmounts.iter().enumerate() {
            let holders = walls.mounts.iter().map(|mount| &mount.at).filter(|at| is_within(&overmount.at, at));
            if let Some(holder) = holders.max_by_key(|at| at.as_os_str().len()) {
                by_holder.entry(holder).or_default().push((index, overmount));
            }
        }
        by_holder.into_iter().try_for_each(|(holder, overmounts)| {
            self.protect(holder, holder, overmounts)
                .or_else(|(at, cause)| Err(cause).during_on(LaunchStep::Overmount, at))
        })
    }

    /// Puts `overmounts` in the mount that belongs at `holder`, and that for now is attached at `now_at`.
    pub fn protect<'p>(
        &mut self,
        holder: &'p Path,
        now_at: &Path,
        mut overmounts: Vec<(usize, &'p Overmount)>,
    ) -> Result<(), (&'p Path, io::Error)> {
        if overmounts.is_empty() {
            return Ok(());
        }
        overmounts.sort_by(|(_, one), (_, other)| one.at.cmp(&other.at));
        let mut placed = Vec::new();
        for (index, Overmount { at, treatment }) in overmounts {
            let source =
                self.source(index, treatment, &rebased(at, holder, now_at)).map_err(|cause| (at.as_path(), cause))?;
            self.add(&source, &rebased(at, holder, now_at)).map_err(|cause| (at.as_path(), cause.into()))?;
            placed.push(Placed { at: at.clone(), source });
        }
        let base = mount::locate(AT_FDCWD, now_at).map_err(|cause| (holder, cause.into()))?;
        self.holders.push(Holder { at: holder.to_owned(), base, overmounts: placed.into(), is_clone: false });
        Ok(())
    }

    /// The mounts at and beneath `at` have been cloned to `now_at`. The overmounts of the clones are put back too.
    pub fn keep_in_clone(&mut self, at: &Path, now_at: &Path) -> nix::Result<()> {
        let mut clones = Vec::new();
        for holder in self.holders.iter().filter(|holder| !holder.is_clone && is_within(&holder.at, at)) {
            let base = unless_absent(mount::locate(AT_FDCWD, &rebased(&holder.at, at, now_at)))?;
            let overmounts = Rc::clone(&holder.overmounts);
            clones.extend(base.map(|base| Holder { at: holder.at.clone(), base, overmounts, is_clone: true }));
        }
        self.holders.append(&mut clones);
        Ok(())
    }

    /// Whether anything at or beneath `at` has ever had an overmount.
    pub fn has_any_within(&self, at: &Path) -> bool {
        self.holders.iter().any(|holder| is_within(&holder.at, at))
    }

    fn source(&self, index: usize, treatment: &Treatment, at: &Path) -> io::Result<OvermountSource> {
        Ok(match treatment {
            Treatment::Mask => OvermountSource::Blank,
            Treatment::Seal => OvermountSource::Itself,
            Treatment::Copy(content) => {
                let (name, flags) = (index.to_string(), OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_CLOEXEC);
                let mut copy = File::from(openat(&self.copies, name.as_str(), flags, FILE_MODE)?);
                copy.write_all(content)?;
                // So that its first read shows.
                copy.set_times(FileTimes::new().set_accessed(SystemTime::UNIX_EPOCH))?;
                OvermountSource::Copy(mount::locate(self.copies.as_fd(), Path::new(&name))?)
            }
            Treatment::CopyOfFolder => {
                let name = index.to_string();
                mkdirat(&self.copies, name.as_str(), FOLDER_MODE)?;
                let copy = mount::locate(self.copies.as_fd(), Path::new(&name))?;
                for entry in fs::read_dir(at).into_iter().flatten().flatten() {
                    if let Some(status) =
                        entry.metadata().ok().filter(|status| status.is_file() && status.len() <= MAX_FILE_OF_FOLDER)
                    {
                        let (flags, mode) = (
                            OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_CLOEXEC,
                            Mode::from_bits_truncate(status.mode() & 0o777),
                        );
                        File::from(openat(&copy, entry.file_name().as_os_str(), flags, mode)?)
                            .write_all(&fs::read(entry.path())?)?;
                    }
                }
                OvermountSource::Copy(copy)
            }
        })
    }

    fn add(&mut self, source: &OvermountSource, at: &Path) -> nix::Result<()> {
        let folder = at.parent().ok_or(Errno::EINVAL)?;
        // Watch first, so that a file replaced in between is not missed.
        if !self.watched_folders.contains_key(folder) {
            let Some(located) = unless_absent(mount::locate(AT_FDCWD, folder))? else { return Ok(()) };
            let opened = openat(located, ".", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
            mount::signal_on_new_names(opened.as_fd())?;
            self.watched_folders.insert(folder.to_owned(), opened);
        }
        unless_absent(mount::locate(AT_FDCWD, at))?.map_or(Ok(()), |target| self.mount(source, target.as_fd()))
    }

    /// When the host replaces a file, as editors and `git config` do, the kernel drops the mount on it.
    pub fn restore(&self) -> Result<(), Error> {
        for Holder { at: holder, base, overmounts, .. } in &self.holders {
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

/// Stops the folders above an overmount or a mount from being renamed, which would carry it away.
///
/// The kernel refuses to rename a folder that is a mount point in *any* view of it. So the pins go
/// on a view that a second one then hides, and files still move between those folders without EXDEV.
pub fn pin_ancestors<'p>(
    tree: BorrowedFd<'_>,
    at: &Path,
    held: impl Iterator<Item = &'p Path>,
    new_pin: impl Fn() -> nix::Result<OwnedFd>,
) -> nix::Result<()> {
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
            Ok(point) => mount::attach(new_pin()?.as_fd(), point.as_fd())?,
            Err(Errno::ENOENT) => {}
            Err(error) => return Err(error),
        }
    }
    mount::attach(visible.as_fd(), tree)
}

/// Where `path` is while the mount that belongs at `from` is at `to`.
pub fn rebased(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.iter().chain(path.strip_prefix(from).unwrap_or(path)).collect()
}

/// What is gone needs no overmount.
fn unless_absent<T>(result: nix::Result<T>) -> nix::Result<Option<T>> {
    match result {
        Err(Errno::ENOENT) => Ok(None),
        result => result.map(Some),
    }
}
