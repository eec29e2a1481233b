//! Places a container's bind mounts. It runs in a copy of the helper, with a mount namespace of its own.
//!
//! Each tree gets its masks and seals there, out of the container's sight, and only then is a clone of it attached. A mask
//! that is put back here later reaches that clone by propagation.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, SFlag};

use super::{Bind, MountPlan, OwnerMap, STAGE};
use crate::CONTAINER_FOLDER;
use crate::inside::overmounts::{Overmounts, pin_ancestors};
use crate::sys::file::kind;
use crate::sys::mount::{self as mounts, READ_ONLY};
use crate::sys::process::with_user_namespace;

/// On disk, a container's other users get ids of this range, which systemd keeps for that and no account has.
const FIRST_FOREIGN_ID: u32 = 0x7FFE_0000;
const FOREIGN_IDS: u32 = 1 << 16;

/// A second view of a bind with overmounts, which gets the pins and is then hidden.
type PinnedView<'b> = (&'b Bind, OwnedFd);

pub struct Keeper {
    overmounts: Overmounts,
    new_names: SignalFd,
    has_overmounts: bool,
}

pub fn place(plan: &MountPlan, trees: Vec<OwnedFd>, container: BorrowedFd<'_>) -> io::Result<Keeper> {
    let signals = SigSet::from_iter([Signal::SIGIO]);
    signals.thread_block()?;
    let new_names = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    let (stage, room) = (Path::new(CONTAINER_FOLDER).join(STAGE), mounts::create(c"tmpfs", &[], 0)?);
    mounts::attach(room.as_fd(), mounts::locate(AT_FDCWD, &stage)?.as_fd())?;

    let (mut overmounts, mut clones, mut numbers) = (Overmounts::new(room.as_fd())?, Vec::new(), 0..);
    for (index, (bind, tree)) in plan.binds.iter().zip(trees).enumerate() {
        let at = stage.join(index.to_string());
        let mut prepare = || {
            bind.owners.map_or(Ok(()), |owners| map_owners(tree.as_fd(), owners))?;
            attach_at(tree.as_fd(), &at)?;
            mounts::set_propagation(tree.as_fd(), libc::MS_SHARED)?;
            let own = bind.overmounts.iter().zip(&mut numbers).map(|(overmount, number)| (number, overmount));
            overmounts.protect(&bind.source, &at, own.collect()).map_err(|(_, cause)| cause)?;
            let clone = || {
                let clone = mounts::clone_tree(mounts::locate(AT_FDCWD, &at)?.as_fd())?;
                mounts::set_propagation(clone.as_fd(), libc::MS_SLAVE).map(|()| clone)
            };
            io::Result::Ok((clone()?, (!bind.overmounts.is_empty()).then(clone).transpose()?))
        };
        let target = bind.target.clone().unwrap_or_else(|| stage.clone());
        let (tree, view) = prepare().map_err(|cause| failed(&bind.source, &cause))?;
        clones.push((target, tree, view.map(|view| (bind, view))));
    }

    let own_namespace = File::open("/proc/self/ns/mnt")?;
    setns(container, CloneFlags::CLONE_NEWNS)?;
    attach_all(clones, &plan.volumes)?;
    setns(own_namespace, CloneFlags::CLONE_NEWNS)?;
    let has_overmounts = plan.binds.iter().any(|bind| !bind.overmounts.is_empty());
    Ok(Keeper { overmounts, new_names, has_overmounts })
}

fn map_owners(tree: BorrowedFd<'_>, OwnerMap { on_disk, inside, is_needed }: OwnerMap) -> io::Result<()> {
    let lines = |on_disk: u32, inside: u32| {
        let below = inside.min(FOREIGN_IDS);
        let above = FOREIGN_IDS.saturating_sub(inside.saturating_add(1));
        let ranges =
            [(on_disk, inside, 1), (FIRST_FOREIGN_ID, 0, below), (FIRST_FOREIGN_ID + below + 1, below + 1, above)];
        let ranges = ranges.into_iter().filter(|(.., count)| *count > 0);
        String::from_iter(ranges.map(|(on_disk, inside, count)| format!("{on_disk} {inside} {count}\n")))
    };
    let table = with_user_namespace(|holder| {
        fs::write(format!("/proc/{holder}/uid_map"), lines(on_disk.0, inside.0))?;
        fs::write(format!("/proc/{holder}/gid_map"), lines(on_disk.1, inside.1))?;
        File::open(format!("/proc/{holder}/ns/user"))
    })??;
    match mounts::map_owners(tree, table.as_fd()) {
        Err(cause) if is_needed => Err(io::Error::other(format!(
            "its file system cannot map owners ({}), so a container would be root there\nUse a volume, or rootless podman.",
            cause.desc()
        ))),
        _ => Ok(()),
    }
}

/// In the container's namespace, where no link leads out of its root. The outermost goes first.
fn attach_all(mut all: Vec<(PathBuf, OwnedFd, Option<PinnedView<'_>>)>, volumes: &[PathBuf]) -> io::Result<()> {
    let is_hidden = |volume: &&PathBuf| all.iter().any(|(target, ..)| volume.starts_with(target) && *volume != target);
    for volume in Vec::from_iter(volumes.iter().filter(is_hidden)) {
        let lifted = point_at(volume).and_then(|point| Ok(mounts::clone_tree(point.as_fd())?));
        all.push((volume.clone(), lifted.map_err(|cause| failed(volume, &cause))?, None));
    }
    all.sort_by_key(|(target, _, bind)| {
        (bind.as_ref().is_none_or(|(bind, _)| bind.target.is_some()), target.iter().count())
    });
    all.iter().try_for_each(|(target, tree, bind)| {
        let attach = || {
            let Some((bind, view)) = bind else { return attach_at(tree.as_fd(), target) };
            // The pins are in place before anything can be written.
            mounts::restrict_tree(view.as_fd(), READ_ONLY)?;
            attach_at(view.as_fd(), target)?;
            let (held, blank) =
                (bind.overmounts.iter().map(|own| own.at.as_path()), || mounts::create(c"tmpfs", &[], READ_ONLY));
            pin_ancestors(view.as_fd(), &bind.source, held, blank)?;
            if bind.target.is_some() { attach_at(tree.as_fd(), target) } else { attach_at(blank()?.as_fd(), target) }
        };
        attach().map_err(|cause| failed(target, &cause))
    })
}

/// It makes the mount point, if need be.
fn attach_at(tree: BorrowedFd<'_>, path: &Path) -> io::Result<()> {
    if !path.exists() {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        if kind(tree)? == SFlag::S_IFDIR { fs::create_dir(path) } else { File::create_new(path).map(drop) }?;
    }
    Ok(mounts::attach(tree, point_at(path)?.as_fd())?)
}

fn point_at(path: &Path) -> io::Result<OwnedFd> {
    Ok(open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?)
}

fn failed(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::other(format!("cannot mount {}: {cause}", path.display()))
}

impl Keeper {
    /// Puts back each overmount that the host takes away, until `process` has ended.
    pub fn keep_while(self, process: BorrowedFd<'_>) {
        if !self.has_overmounts {
            return;
        }
        loop {
            let mut sources = [process, self.new_names.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
            if poll(&mut sources, PollTimeout::NONE).is_ok() && sources[0].any() == Some(true) {
                return;
            }
            // What fails now is tried again at the next new name.
            let _ = self.new_names.read_signal().map(|_| self.overmounts.restore());
        }
    }
}
