//! The supervisor's side of a change to the files of a running session. Init makes the change.
//!
//! Init has left the host's tree behind, and an ordinary user can clone a part of it only in a mount namespace of their
//! own, which a process with threads cannot make. So this program is started again for that one step. It makes nothing
//! but a descriptor, and so leaves nothing behind however it ends.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;

use super::ids;
use crate::channel::{Channel, MountChange, out_of_turn};
use crate::error::During;
use crate::inside::trees::HostTree;
use crate::watch::{Copies, Services};
use crate::{Access, Content, Error, LaunchStep, Mount, MountPoint, Overmount, Owner, User, Walls};

pub const OPEN_TREE_COMMAND: &str = "open-tree";

/// A file or folder of the host, restricted to its access and attached nowhere yet.
pub struct Tree(OwnedFd);

impl Tree {
    /// With its owners as they are. `source` has no link in it.
    pub fn of_host(source: &Path, access: Access) -> Result<Self, Error> {
        let tree = match nix::unistd::geteuid().is_root() {
            true => Some(HostTree { source, access, owner: Owner::User }.clone_tree()?),
            false => open_in_helper(source, access).during_on(LaunchStep::OpenGrant, source)??,
        };
        tree.map(Self).ok_or_else(|| LaunchStep::OpenGrant.failed(out_of_turn()))
    }

    pub fn is_folder(&self) -> bool {
        crate::sys::file::kind(self.as_fd()) == Ok(nix::sys::stat::SFlag::S_IFDIR)
    }
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct MountEditor {
    services: Arc<Services>,
    copies: Arc<Copies>,
    user: User,
    overmounts_made: usize,
}

/// The files that init wrote into the session's root.
pub struct RootFiles(pub(super) Arc<Services>);

impl RootFiles {
    /// Of what the session has at `path`, without the mounts beneath it. It follows no link.
    pub fn clone_mount(&self, path: &Path, access: Access) -> io::Result<Tree> {
        Ok(Tree(self.0.clone_mount(path, access)?))
    }

    /// It makes the file if need be.
    pub fn append(&self, at: &Path, bytes: &[u8]) -> io::Result<()> {
        Ok(self.0.change_mounts(MountChange::Append { at: at.into(), bytes: bytes.into() }, None)?)
    }
}

impl MountEditor {
    pub(super) fn new(services: Arc<Services>, copies: Arc<Copies>, walls: &Walls) -> Self {
        Self { services, copies, user: walls.user, overmounts_made: walls.overmounts.len() }
    }

    /// `source` has no link in it. The session is not changed.
    pub fn open(&self, source: &Path, access: Access) -> Result<Tree, Error> {
        if !self.user.replaces_root {
            return Tree::of_host(source, access);
        }
        let content = Content::Host { source: source.to_owned(), access, owner: Owner::User };
        let mounts = vec![Mount { at: source.to_owned(), content }];
        let tree = ids::trees_for_stand_in(&Walls { user: self.user, mounts, ..Walls::default() })?.pop();
        tree.map(Tree).ok_or_else(|| LaunchStep::OpenGrant.failed(out_of_turn()))
    }

    /// Lays `tree` over whatever is at `point`. With none, the session's own folder there is shown again. The mounts at
    /// `nested` move onto it, and uncover what they lay on for any process that still has that open.
    pub fn show(
        &mut self,
        point: MountPoint,
        tree: Option<&Tree>,
        overmounts: &[Overmount],
        nested: &[PathBuf],
    ) -> io::Result<()> {
        let nested = nested.iter().map(Into::into).collect();
        self.with_overmounts(overmounts, tree, |overmounts| MountChange::Show { point, overmounts, nested })
    }

    /// Adds `overmounts` to the mount at `holder`.
    pub fn protect(&mut self, holder: &Path, overmounts: &[Overmount]) -> io::Result<()> {
        self.with_overmounts(overmounts, None, |overmounts| MountChange::Protect { holder: holder.into(), overmounts })
    }

    pub fn link(&self, point: MountPoint, target: &Path) -> io::Result<()> {
        Ok(self.services.change_mounts(MountChange::Link { point, target: target.into() }, None)?)
    }

    /// Takes away a link, or a grant that has no other within it.
    pub fn remove(&self, point: MountPoint) -> io::Result<()> {
        Ok(self.services.change_mounts(MountChange::Remove(point), None)?)
    }

    fn with_overmounts(
        &mut self,
        overmounts: &[Overmount],
        tree: Option<&Tree>,
        change: impl FnOnce(Vec<(usize, Overmount)>) -> MountChange,
    ) -> io::Result<()> {
        let numbers = self.overmounts_made..self.overmounts_made + overmounts.len();
        self.overmounts_made = numbers.end;
        let change = change(numbers.clone().zip(overmounts.iter().cloned()).collect());
        self.services.change_mounts(change, tree.map(|tree| tree.0.as_fd()))?;
        self.copies.add(numbers.zip(overmounts));
        Ok(())
    }
}

fn open_in_helper(source: &Path, access: Access) -> io::Result<Result<Option<OwnedFd>, Error>> {
    let (own, helpers) = UnixStream::pair()?;
    let channel = Channel::from(OwnedFd::from(own));
    // This path is the running file, even if that has been replaced.
    let mut helper = (Command::new("/proc/self/exe").arg0("stockade").arg(OPEN_TREE_COMMAND).env_clear())
        .stdin(OwnedFd::from(helpers))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let answer = channel.send(&(source.as_os_str(), access), &[]).and_then(|()| channel.receive::<Result<(), Error>>());
    drop(channel);
    helper.wait()?;
    answer.map(|(opened, mut tree)| opened.map(|()| tree.pop()))
}

/// All that the hidden subcommand does. Its standard input is a socket.
pub fn serve_open_tree() -> io::Result<()> {
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let ((source, access), _) = channel.receive::<(OsString, Access)>()?;
    let open = || {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS).during(LaunchStep::CreateNamespaces)?;
        // A file system that does not answer could hold the next step for ever.
        prctl::set_pdeathsig(Signal::SIGKILL).during(LaunchStep::Supervise)?;
        HostTree { source: source.as_ref(), access, owner: Owner::User }.clone_tree()
    };
    match open() {
        Ok(tree) => channel.send(&Ok::<(), Error>(()), &[tree.as_fd()]),
        Err(error) => channel.send(&Err::<(), Error>(error), &[]),
    }
}
