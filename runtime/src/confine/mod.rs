//! What the command does to itself just before `exec`. None of it can be undone.

mod landlock;
mod seccomp;
mod syscalls;

use std::os::fd::OwnedFd;
use std::path::Path;

use caps::CapSet;
use nix::sys::prctl;

pub use self::landlock::{landlock, landlock_abi};
pub use self::seccomp::seccomp;
use crate::error::During;
use crate::{Access, Content, Error, Step, Walls, sys};

/// Confines the calling process, and returns its seccomp listener if it has one.
pub type Confinement = fn(&Walls) -> Result<Option<OwnedFd>, Error>;

/// Every layer. They are also offered one by one, so that each can be tested with the others off.
pub fn fully(walls: &Walls) -> Result<Option<OwnedFd>, Error> {
    // The bare folders of the new root are no grant, but `ls /` should work.
    landlock(walls, Some(Path::new("/")))?;
    drop_capabilities()?;
    seccomp(walls).map(Some)
}

/// For a probe: it sees what the command sees, and can write only to the temporary folders.
pub(crate) fn read_only(walls: &Walls) -> Result<(), Error> {
    let mut walls = walls.clone();
    for mount in walls.mounts.iter_mut().filter(|mount| mount.at != Path::new("/dev/null")) {
        if let Content::Host { access, .. } = &mut mount.content {
            *access = Access::Read;
        }
    }
    landlock(&walls, Some(Path::new("/")))?;
    drop_capabilities()?;
    seccomp::unwatched(&walls)
}

pub fn drop_capabilities() -> Result<(), Error> {
    // The bounding set goes first, since emptying it takes a capability.
    sys::process::empty_bounding_set().during(Step::DropCapabilities)?;
    for set in [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted] {
        caps::clear(None, set).map_err(|cause| Step::DropCapabilities.failed(cause))?;
    }
    prctl::set_no_new_privs().during(Step::DropCapabilities)
}

/// Before ABI 9 Landlock cannot refuse a connection to a Unix socket, so the filter and the watch do.
pub(crate) fn landlock_guards_sockets(walls: &Walls) -> bool {
    walls.landlock_abi >= 9
}
