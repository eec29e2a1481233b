//! Init as a container's entry point. It builds nothing, and checks what the engine has built.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{fs, io};

use caps::CapSet;
use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout, getpid};

use crate::channel::{Channel, Order, out_of_turn};
use crate::error::During;
use crate::sys::mount;
use crate::walls::FileId;
use crate::{Error, ExpectedMount, LaunchStep};

/// Where the session's own folder of the host is mounted.
pub const CONTAINER_FOLDER: &str = "/run/stockade";
/// In that folder.
pub const SOCKET: &str = "socket";

/// Connects to the supervisor, and takes its standard streams.
pub fn call_supervisor() -> io::Result<Channel> {
    let channel = Channel::from(OwnedFd::from(UnixStream::connect(Path::new(CONTAINER_FOLDER).join(SOCKET))?));
    let (Order::Streams, streams) = channel.receive()? else { return Err(out_of_turn()) };
    let [input, output, error] = <[_; 3]>::try_from(streams).map_err(|_| out_of_turn())?;
    dup2_stdin(input).and_then(|()| dup2_stdout(output)).and_then(|()| dup2_stderr(error))?;
    Ok(channel)
}

/// An engine's settings can override its flags.
pub fn check_bounds() -> Result<(), Error> {
    let has_routes = fs::read_to_string("/proc/net/route").during(LaunchStep::StartContainer)?.lines().nth(1).is_some();
    let has_capabilities = !caps::read(None, CapSet::Permitted).is_ok_and(|held| held.is_empty());
    let faults =
        [(getpid().as_raw() != 1, "other processes"), (has_routes, "a network"), (has_capabilities, "capabilities")];
    match faults.into_iter().find(|(is_so, _)| *is_so) {
        Some((_, what)) => Err(LaunchStep::StartContainer.failed(format!("the engine gave it {what}"))),
        None => Ok(()),
    }
}

/// With no capabilities an overmount cannot be put back, and so is only watched.
pub struct MountMonitor {
    overmounts: Vec<ExpectedMount>,
    /// Each signals SIGIO for as long as it is open.
    _folders: Vec<OwnedFd>,
}

impl MountMonitor {
    pub fn start(expected_mounts: &[ExpectedMount]) -> Result<Self, Error> {
        let overmounts: Vec<_> = expected_mounts.iter().filter(|expected| expected.is_overmount).cloned().collect();
        let mut folders = BTreeMap::new();
        for folder in overmounts.iter().filter_map(|overmount| overmount.at.parent()) {
            if !folders.contains_key(folder) {
                let opened = open(folder, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
                let watched = opened.and_then(|opened| mount::signal_on_new_names(opened.as_fd()).map(|()| opened));
                folders.insert(folder, watched.during_on(LaunchStep::Overmount, folder)?);
            }
        }
        // The engine finds each source by its path, where a link could have been put meanwhile.
        expected_mounts
            .iter()
            .try_for_each(|expected| check(expected).during_on(LaunchStep::OpenGrant, &expected.at))?;
        Ok(Self { _folders: folders.into_values().collect(), overmounts })
    }

    pub fn check(&self) -> Result<(), Error> {
        self.overmounts.iter().try_for_each(|overmount| match check_again(overmount) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.during_on(LaunchStep::KeepOvermount, &overmount.at),
        })
    }
}

/// One that has been put back may show a newer file. A link is no mount, and so cannot be.
fn check_again(overmount: &ExpectedMount) -> io::Result<()> {
    if overmount.identity.link_changed.is_some() {
        return check(overmount);
    }
    let is_mounted = mount::is_mount_root(mount::locate(AT_FDCWD, &overmount.at)?.as_fd())?;
    if is_mounted { Ok(()) } else { Err(io::Error::other("another file is there now")) }
}

fn check(ExpectedMount { at, identity, is_overmount }: &ExpectedMount) -> io::Result<()> {
    let is_mounted = || mount::is_mount_root(mount::locate(AT_FDCWD, at)?.as_fd());
    let holds = FileId::of(at)? == *identity && (!is_overmount || identity.link_changed.is_some() || is_mounted()?);
    if holds { Ok(()) } else { Err(io::Error::other("another file is there now")) }
}
