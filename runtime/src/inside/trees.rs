//! Detached copies of what the host grants, restricted before they are attached anywhere.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::SFlag;

use crate::error::During;
use crate::sys::file::kind;
use crate::sys::mount::{self, NO_DEVICES, NO_SETUID, READ_ONLY};
use crate::{Access, Content, Error, LaunchStep, Mount, Owner, Walls, is_within};

pub struct HostTree<'a> {
    pub source: &'a Path,
    pub access: Access,
    pub owner: Owner,
}

impl<'a> HostTree<'a> {
    /// In the order of `walls.mounts`, and then the stage's folder.
    pub fn all(walls: &'a Walls) -> impl Iterator<Item = Self> {
        Self::except(walls, |_| false)
    }

    pub fn except(walls: &'a Walls, is_placed: impl Fn(&Mount) -> bool) -> impl Iterator<Item = Self> {
        let stage = walls.stage.iter().map(|stage| Self {
            source: &stage.folder,
            access: Access::Write,
            owner: Owner::Session,
        });
        let mounts =
            walls.mounts.iter().filter(move |mount| !is_placed(mount)).filter_map(|mount| match &mount.content {
                Content::Host { source, access, owner } => Some(Self { source, access: *access, owner: *owner }),
                _ => None,
            });
        mounts.chain(stage)
    }

    /// Only root itself can map a mount's owners, or enter another user's folder. Init makes the other trees meanwhile.
    pub fn needs_root(&self, walls: &Walls) -> bool {
        let is_open_to_all = || ["/usr", "/etc", "/dev", "/sys"].iter().any(|top| is_within(self.source, top.as_ref()));
        walls.user.replaces_root && !(self.owner == Owner::System && is_open_to_all())
    }

    pub fn clone_tree(&self) -> Result<OwnedFd, Error> {
        self.try_clone_tree().during_on(LaunchStep::OpenGrant, self.source)
    }

    fn try_clone_tree(&self) -> nix::Result<OwnedFd> {
        // The path had no link when it was checked. One that another session has planted since is refused.
        let source = mount::locate(AT_FDCWD, self.source)?;
        let attributes = match (kind(source.as_fd())?, self.access) {
            (SFlag::S_IFLNK, _) => return Err(Errno::ELOOP),
            // A device or socket works on a read-only mount, and its owner and mode stay as they are.
            (SFlag::S_IFCHR | SFlag::S_IFBLK, _) => READ_ONLY,
            // Such as /dev/dri.
            (SFlag::S_IFDIR, _) if self.source.starts_with("/dev") && !self.source.starts_with("/dev/shm") => READ_ONLY,
            (SFlag::S_IFSOCK, _) | (_, Access::Read) => READ_ONLY | NO_DEVICES,
            (_, Access::Write) => NO_DEVICES,
        };
        let tree = mount::clone_tree(source.as_fd())?;
        mount::restrict_tree(tree.as_fd(), attributes | NO_SETUID)?;
        Ok(tree)
    }
}
