//! What the command does to itself just before `exec`. None of it can be undone.

pub(crate) mod file_calls;
pub mod gate;
pub mod host_git;
mod landlock;
pub(crate) mod on_the_host;
pub mod reader;
mod seccomp;
mod syscalls;

use std::os::fd::OwnedFd;
use std::path::Path;

use caps::{CapSet, Capability};
use nix::sys::prctl;

pub(crate) use self::landlock::making_sockets_only_in;
pub use self::landlock::{LandlockRules, landlock, landlock_abi};
pub use self::seccomp::seccomp;
pub(crate) use self::seccomp::watch_changes;
use crate::error::During;
use crate::{Access, Content, Error, Isolation, LaunchStep, Owner, Walls, sys};

/// Confines the calling process, and returns its seccomp listener if it has one.
pub type Confinement = fn(&Walls, LandlockRules) -> Result<Option<OwnedFd>, Error>;

/// Every layer. They are also offered one by one, so that each can be tested with the others off.
pub fn fully(walls: &Walls, rules: LandlockRules) -> Result<Option<OwnedFd>, Error> {
    drop_capabilities(walls)?;
    let listener = seccomp(walls)?;
    rules.enforce().map(|()| listener)
}

/// For a probe: it sees what the command sees, and can write only to the temporary folders.
/// It has a seccomp listener if the walls emulate reads.
pub(crate) fn read_only(walls: &Walls) -> Result<Option<OwnedFd>, Error> {
    let mut walls = walls.clone();
    walls.mounts.retain(|mount| !matches!(mount.content, Content::SharedTemporary { .. }));
    if walls.isolation == Isolation::Full {
        // Any of these may have been revoked. The rule on the root covers those that are there.
        walls.mounts.retain(|mount| {
            !matches!(mount.content, Content::Host { owner: Owner::User, .. }) || mount.at == Path::new("/dev/null")
        });
    }
    for mount in walls.mounts.iter_mut().filter(|mount| mount.at != Path::new("/dev/null")) {
        if let Content::Host { access, .. } | Content::Image(access) = &mut mount.content {
            *access = Access::Read;
        }
    }
    LandlockRules::for_probe(&walls)?.enforce()?;
    drop_capabilities(&walls)?;
    seccomp::for_probe(&walls)
}

pub fn drop_capabilities(walls: &Walls) -> Result<(), Error> {
    let failed = |cause| LaunchStep::DropCapabilities.failed(cause);
    let mut held = caps::read(None, CapSet::Effective).map_err(failed)?;
    // Emptying the bounding set takes a capability. Otherwise "no new privileges" keeps the set out of reach.
    if held.contains(&Capability::CAP_SETPCAP) && !walls.overrides_permissions {
        sys::process::empty_bounding_set().during(LaunchStep::DropCapabilities)?;
    }
    held.retain(|kept| walls.overrides_permissions && *kept == Capability::CAP_DAC_OVERRIDE);
    [CapSet::Ambient, CapSet::Inheritable].into_iter().try_for_each(|set| caps::clear(None, set)).map_err(failed)?;
    [CapSet::Effective, CapSet::Permitted]
        .into_iter()
        .try_for_each(|set| caps::set(None, set, &held))
        .map_err(failed)?;
    prctl::set_no_new_privs().during(LaunchStep::DropCapabilities)
}

/// Before ABI 9 Landlock cannot refuse a connection to a Unix socket, and it never can tell one address from another.
pub(crate) fn watch_makes_connections(walls: &Walls) -> bool {
    walls.is_watched() && (walls.landlock_abi < 9 || walls.shares_the_host())
}

/// Landlock and seccomp bind a thread for good, so `work` that confines itself gets one that ends with it.
fn on_own_thread<T: Send>(name: &str, work: impl FnOnce() -> std::io::Result<T> + Send) -> std::io::Result<T> {
    let builder = std::thread::Builder::new().name(name.into());
    let joined = std::thread::scope(|scope| builder.spawn_scoped(scope, work).map(|thread| thread.join()))?;
    joined.map_err(|_| std::io::Error::other(format!("the thread for {name} has failed")))?
}
