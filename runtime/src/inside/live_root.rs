//! Changes the root of a running session: adds a grant, lays one over another, or takes one away.
//!
//! The command may be looking at any moment. So a tree gets its masks and seals in a slot under `/.masks`, which the
//! command cannot enter, and then moves to its place in one step. It leaves in one step too.
//! The command may also have renamed a folder above a grant, so a mount is found by its descriptor and not by its path.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::mount::{MntFlags, umount2};
use nix::sys::stat::{SFlag, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::overmounts::{Overmounts, rebased};
use super::root::{GrantMounts, append, make_link, make_point};
use crate::channel::MountChange;
use crate::sys::file::kind;
use crate::sys::mount::{self, READ_ONLY};
use crate::sys::path_of;
use crate::{LINKED_GRANTS, MountPoint, Overmount, is_within};

pub struct LiveRoot {
    pub overmounts: Overmounts,
    stacks: BTreeMap<PathBuf, MountStack>,
    slots_used: usize,
}

/// The mounts at one path, each on top of the last. To move one is to move all above it.
struct MountStack {
    /// The lowest of those that processes use.
    lowest: OwnedFd,
    /// Beneath that, the clone that stood in for them while they were moved onto another tree.
    stand_in: Option<OwnedFd>,
}

impl LiveRoot {
    pub fn new(overmounts: Overmounts, grants: GrantMounts) -> Self {
        let stacks = grants.into_iter().map(|(at, lowest)| (at, MountStack { lowest, stand_in: None })).collect();
        Self { overmounts, stacks, slots_used: 0 }
    }

    pub fn change(&mut self, change: MountChange, tree: Option<OwnedFd>) -> io::Result<()> {
        match change {
            MountChange::Show { point, overmounts, nested } => {
                let tree = tree.map_or_else(|| self.own_folder(&point, &nested), Ok)?;
                self.show(tree, &point, &overmounts, &Vec::from_iter(nested.iter().map(Path::new)))
            }
            MountChange::Protect { holder, overmounts } => self.protect(holder.as_ref(), &overmounts),
            MountChange::Link { point, target } => {
                let (top, path) = writable_view(&point)?.ok_or(Errno::EROFS)?;
                make_link(top.as_fd(), &path, target.as_ref())
            }
            MountChange::Append { at, bytes } => append(writable_clone(Path::new("/"))?.as_fd(), at.as_ref(), &bytes),
            MountChange::Remove(point) => self.remove(&point),
        }
    }

    fn show(
        &mut self,
        tree: OwnedFd,
        point: &MountPoint,
        overmounts: &[(usize, Overmount)],
        nested: &[&Path],
    ) -> io::Result<()> {
        let at = point.at.as_path();
        let present = self.stacks.get(at).map(|stack| stack.lowest.try_clone()).transpose()?;
        if let (None, Some((top, path))) = (&present, writable_view(point)?) {
            make_point(top.as_fd(), &path, is_folder(tree.as_fd())?)?;
        }
        let target = self.locate_now(at)?;
        let slot = self.park(tree.as_fd())?;
        let placed = self.prepare(tree.as_fd(), (at, &slot), overmounts, nested).and_then(|moves| {
            // The kernel puts it on the top of that stack.
            mount::attach(tree.as_fd(), present.as_ref().unwrap_or(&target).as_fd())?;
            Ok(moves)
        });
        let moves = placed.inspect_err(|_| self.clear_slot(&slot, at))?;

        self.stacks
            .retain(|path, _| path == at || !is_within(path, at) || nested.iter().any(|kept| is_within(path, kept)));
        for (path, (stack, top_of_clone)) in nested.iter().zip(moves) {
            // Processes have their folders in the original. Should it not move, its clone goes on standing in.
            let _ = mount::attach(stack.lowest.as_fd(), top_of_clone.as_fd());
            self.stacks.insert(path.to_path_buf(), stack);
        }
        if present.is_some() {
            stop_writes(target.as_fd());
        } else {
            self.stacks.insert(at.to_owned(), MountStack { lowest: tree, stand_in: None });
        }
        Ok(())
    }

    /// Gives `tree`, which is in `slot`, its overmounts and a clone of each nested mount. Returns each of those mounts,
    /// with the place on top of its clone.
    fn prepare(
        &mut self,
        tree: BorrowedFd<'_>,
        (at, slot): (&Path, &Path),
        overmounts: &[(usize, Overmount)],
        nested: &[&Path],
    ) -> io::Result<Vec<(MountStack, OwnedFd)>> {
        let held = overmounts.iter().map(|(_, overmount)| overmount.at.as_path()).chain(nested.iter().copied());
        self.overmounts.pin_ancestors(tree, at, held)?;
        self.overmounts.protect(at, slot, borrowed(overmounts)).map_err(|(_, cause)| cause)?;
        let clone_into_slot = |path: &&Path| {
            let lowest = match self.stacks.get(*path) {
                Some(stack) => stack.lowest.try_clone()?,
                None => self.locate_now(path)?,
            };
            let (clone, place) = (mount::clone_tree(self.locate_now(path)?.as_fd())?, rebased(path, at, slot));
            mount::attach(clone.as_fd(), locate(&place)?.as_fd())?;
            self.overmounts.keep_in_clone(path, &place)?;
            Ok((MountStack { lowest, stand_in: Some(clone) }, locate(&place)?))
        };
        nested.iter().map(clone_into_slot).collect()
    }

    fn protect(&mut self, holder: &Path, overmounts: &[(usize, Overmount)]) -> io::Result<()> {
        // A pin holds from any view of its folder.
        let now_at = self.now_at(holder)?;
        let view = mount::clone_tree(locate(&now_at)?.as_fd())?;
        self.park(view.as_fd())?;
        self.overmounts.pin_ancestors(view.as_fd(), holder, overmounts.iter().map(|(_, own)| own.at.as_path()))?;
        self.overmounts.protect(holder, &now_at, borrowed(overmounts)).map_err(|(_, cause)| cause)
    }

    fn remove(&mut self, point: &MountPoint) -> io::Result<()> {
        if let Some(MountStack { lowest, stand_in }) = self.stacks.get(&point.at) {
            let lowest = stand_in.as_ref().unwrap_or(lowest).try_clone()?;
            let slot = self.park(lowest.as_fd())?;
            self.stacks.retain(|path, _| !is_within(path, &point.at));
            stop_writes(locate(&slot)?.as_fd());
            self.clear_slot(&slot, &point.at);
        }
        if let Some((top, path)) = writable_view(point)? {
            // Only the root's folders are sure to be there for the mount point alone.
            let depth = if point.own_mount.as_deref() == Some("/".as_ref()) { usize::MAX } else { 1 };
            let mut entries = path.ancestors().take(depth).take_while(|entry| *entry != Path::new(LINKED_GRANTS));
            // It stops at the first that holds anything.
            let _ = entries.try_for_each(|entry| remove_if_empty(top.as_fd(), entry));
        }
        Ok(())
    }

    /// An unmount would strip a tree of its overmounts, for any process that still has a folder of it open. So a tree
    /// that has some stays in its slot.
    fn clear_slot(&self, slot: &Path, at: &Path) {
        while !self.overmounts.has_any_within(at) && umount2(slot, MntFlags::MNT_DETACH).is_ok() {}
    }

    /// Where `path` is now, if it lies in a grant that has moved.
    fn now_at(&self, path: &Path) -> io::Result<PathBuf> {
        match path.ancestors().find_map(|grant| self.stacks.get_key_value(grant)) {
            Some((grant, stack)) => Ok(rebased(path, grant, &fs::read_link(path_of(&stack.lowest))?)),
            None => Ok(path.to_owned()),
        }
    }

    fn locate_now(&self, path: &Path) -> io::Result<OwnedFd> {
        Ok(locate(&self.now_at(path)?)?)
    }

    /// Moves `tree` to a new slot.
    fn park(&mut self, tree: BorrowedFd<'_>) -> io::Result<PathBuf> {
        self.slots_used += 1;
        let slot = PathBuf::from(format!("/.masks/{}", self.slots_used));
        make_point(writable_clone(Path::new("/"))?.as_fd(), &slot, is_folder(tree)?)?;
        mount::attach(tree, locate(&slot)?.as_fd())?;
        Ok(slot)
    }

    /// The session's own folder that lies beneath the mounts at `point`, with a mount point for each of `nested`.
    fn own_folder(&mut self, point: &MountPoint, nested: &[OsString]) -> io::Result<OwnedFd> {
        let (top, path) = writable_view(point)?.ok_or(Errno::EINVAL)?;
        for inner in nested.iter().map(Path::new) {
            make_point(top.as_fd(), &rebased(inner, &point.at, &path), is_folder(self.locate_now(inner)?.as_fd())?)?;
        }
        // Older kernels clone only what is attached.
        let slot = self.park(top.as_fd())?;
        let folder = locate(&rebased(&path, "/".as_ref(), &slot)).and_then(|folder| mount::clone_mount(folder.as_fd()));
        umount2(&slot, MntFlags::MNT_DETACH)?;
        let folder = folder?;
        if path == point.at {
            mount::restrict_mount(folder.as_fd(), READ_ONLY)?;
        }
        Ok(folder)
    }
}

fn locate(path: &Path) -> nix::Result<OwnedFd> {
    mount::locate(AT_FDCWD, path)
}

fn is_folder(file: BorrowedFd<'_>) -> nix::Result<bool> {
    Ok(kind(file)? == SFlag::S_IFDIR)
}

fn borrowed(overmounts: &[(usize, Overmount)]) -> Vec<(usize, &Overmount)> {
    overmounts.iter().map(|(number, overmount)| (*number, overmount)).collect()
}

/// For a process that still has a folder of it open. The kernel refuses while a file is open for writing.
fn stop_writes(mount: BorrowedFd<'_>) {
    let _ = mount::restrict_mount(mount, READ_ONLY);
}

/// The session's own mount around `point` with nothing mounted in it, and the path of `point` from its top.
fn writable_view(point: &MountPoint) -> nix::Result<Option<(OwnedFd, PathBuf)>> {
    let view = |top: &Path| Ok((writable_clone(top)?, rebased(&point.at, top, Path::new("/"))));
    point.own_mount.as_deref().map(Path::new).map(view).transpose()
}

fn writable_clone(own_mount: &Path) -> nix::Result<OwnedFd> {
    let clone = mount::clone_mount(locate(own_mount)?.as_fd())?;
    mount::make_writable(clone.as_fd()).map(|()| clone)
}

fn remove_if_empty(top: BorrowedFd<'_>, path: &Path) -> nix::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    let folder = mount::locate(top, folder.strip_prefix("/").unwrap_or(folder))?;
    let status = fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    match (SFlag::from_bits_truncate(status.st_mode) & SFlag::S_IFMT, status.st_size) {
        (SFlag::S_IFDIR, _) => unlinkat(&folder, name, UnlinkatFlags::RemoveDir),
        (SFlag::S_IFLNK, _) | (SFlag::S_IFREG, 0) => unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir),
        _ => Err(Errno::ENOTEMPTY),
    }
}
