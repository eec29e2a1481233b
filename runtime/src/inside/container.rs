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
use crate::confine::Confinement;
use crate::error::During;
use crate::sys::mount;
use crate::walls::Identity;
use crate::{Error, Isolation, Pledge, Step};

/// Where the session's own folder of the host is mounted.
pub const CONTAINER_FOLDER: &str = "/run/stockade";
/// In that folder.
pub const SOCKET: &str = "socket";

pub fn init_of_container(confinement: Confinement) -> io::Result<()> {
    let channel = Channel::from(OwnedFd::from(UnixStream::connect(Path::new(CONTAINER_FOLDER).join(SOCKET))?));
    let (Order::Streams, streams) = channel.receive()? else { return Err(out_of_turn()) };
    let [input, output, error] = <[_; 3]>::try_from(streams).map_err(|_| out_of_turn())?;
    dup2_stdin(input).and_then(|()| dup2_stdout(output)).and_then(|()| dup2_stderr(error))?;
    super::init(&channel, confinement, Isolation::Container);
    Ok(())
}

/// An engine's settings can override its flags.
pub fn check_bounds() -> Result<(), Error> {
    let has_routes = fs::read_to_string("/proc/net/route").during(Step::StartContainer)?.lines().nth(1).is_some();
    let has_capabilities = !caps::read(None, CapSet::Permitted).is_ok_and(|held| held.is_empty());
    let faults =
        [(getpid().as_raw() != 1, "other processes"), (has_routes, "a network"), (has_capabilities, "capabilities")];
    match faults.into_iter().find(|(is_so, _)| *is_so) {
        Some((_, what)) => Err(Step::StartContainer.failed(format!("the engine gave it {what}"))),
        None => Ok(()),
    }
}

/// With no capabilities a cover cannot be put back, so the session ends with it.
pub struct Sentry {
    covers: Vec<Pledge>,
    /// Each signals SIGIO for as long as it is open.
    _folders: Vec<OwnedFd>,
}

impl Sentry {
    pub fn post(pledges: &[Pledge]) -> Result<Self, Error> {
        let covers: Vec<_> = pledges.iter().filter(|pledge| pledge.is_cover).cloned().collect();
        let mut folders = BTreeMap::new();
        for folder in covers.iter().filter_map(|cover| cover.at.parent()) {
            if !folders.contains_key(folder) {
                let opened = open(folder, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
                let watched = opened.and_then(|opened| mount::signal_on_new_names(opened.as_fd()).map(|()| opened));
                folders.insert(folder, watched.during_on(Step::Cover, folder)?);
            }
        }
        // The engine finds each source by its path, where a link could have been put meanwhile.
        pledges.iter().try_for_each(|pledge| check(pledge).during_on(Step::OpenGrant, &pledge.at))?;
        Ok(Self { _folders: folders.into_values().collect(), covers })
    }

    pub fn check(&self) -> Result<(), Error> {
        self.covers.iter().try_for_each(|cover| match check(cover) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.during_on(Step::KeepCover, &cover.at),
        })
    }
}

fn check(Pledge { at, identity, is_cover }: &Pledge) -> io::Result<()> {
    let is_mounted = || mount::is_mount_root(mount::locate(AT_FDCWD, at)?.as_fd());
    let holds = Identity::of(at)? == *identity && (!is_cover || identity.link_changed.is_some() || is_mounted()?);
    if holds { Ok(()) } else { Err(io::Error::other("another file is there now")) }
}
