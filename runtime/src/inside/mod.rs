//! Init: PID 1 of the session. It builds the walls, starts the first command, and ends every process when that
//! ends. `run` lists the steps, and `backends` has what differs in a container or with no namespaces.
//!
//! Init keeps its capabilities in the user namespace, to put masks and seals back. The command cannot reach
//! them: it has none itself, init is not dumpable, and init lies outside its Landlock domain.

mod backends;
mod children;
pub mod command;
pub mod container;
mod freezer;
mod launch;
mod limits;
mod live_root;
pub mod network;
pub mod overmounts;
pub mod process_tree;
mod reaper;
mod root;
pub mod services;
mod spawner;
pub mod trees;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::unistd::{chdir, getpid, getsid, setsid};
use tracing::debug;

use self::backends::{InitBackend, MountKeeper, Root};
use self::children::Children;
use self::command::{Inherited, Terminal};
pub use self::container::CONTAINER_FOLDER;
use self::launch::Launch;
use self::limits::LimitMonitor;
use self::reaper::{Channels, Reaper};
use self::root::NewRoot;
use crate::channel::{Channel, InitEvent, Order, SocketRole, Streams, out_of_turn};
use crate::confine::Confinement;
use crate::error::During;
use crate::sys::socket::MAX_DESCRIPTORS;
use crate::{CommandSpec, Error, ExitReason, Isolation, LaunchStep, sys};

/// The entry point of a container.
pub fn init_of_container(confinement: Confinement) -> io::Result<()> {
    container::call_supervisor().map(|channel| init(&channel, confinement, Isolation::Container))
}

pub fn init(channel: &Channel, confinement: Confinement, isolation: Isolation) {
    let backend = backends::of(isolation);
    let event = run(channel, confinement, backend).map_or_else(InitEvent::Failed, InitEvent::Ended);
    backend.end_all();
    // If the supervisor has gone, there is nobody left to tell.
    let _ = channel.send(&event, &[]);
}

fn run(channel: &Channel, confinement: Confinement, backend: &dyn InitBackend) -> Result<ExitReason, Error> {
    sys::process::erase_environment();
    sys::process::close_descriptors_except(channel.as_fd()).during(LaunchStep::CloseDescriptors)?;
    let mut sockets = backend.isolate()?;
    let inherited = Inherited::lift().during(LaunchStep::Supervise)?;

    let (early_root, order) = place_early_mounts(channel)?;
    let Order::Build { mut walls, command, terminal } = order else {
        return Err(LaunchStep::Supervise.failed(out_of_turn()));
    };
    sockets.extend(network::open_ports(&walls).during(LaunchStep::Supervise)?);
    let root = backend.prepare_root(channel, &mut walls, early_root)?;
    let (master, terminal) = open_terminal(terminal, &root)?.unzip();

    // The command confines itself while the root is being finished.
    let launch = Launch { walls: &walls, confinement, inherited };
    let child = launch.fork_first(command.as_ref(), terminal, channel)?;
    let keeper = root.finish(&walls)?;
    debug!("built the file system");
    if let Some(CommandSpec { directory, .. }) = &command {
        chdir(directory).during_on(LaunchStep::EnterDirectory, directory)?;
    }
    let [service_requests, requests] =
        hand_over(channel, sockets, &keeper, &child.spawner_channel, master).during(LaunchStep::Supervise)?;
    let (first, rules) = child.release(&walls)?;

    let children = Children::new(&launch, rules, first.spawner);
    let limits = LimitMonitor::start(&walls, backend);
    let channels = Channels { main: channel, services: Some(service_requests), requests: Some(requests) };
    Reaper::new(channels, first, children, keeper, limits, backend).during(LaunchStep::Supervise)?.run()
}

/// If the supervisor sends any. Returns the order that follows.
fn place_early_mounts(channel: &Channel) -> Result<(Option<NewRoot>, Order), Error> {
    let next = || channel.receive().map(|(order, _)| order).during(LaunchStep::Supervise);
    match next()? {
        Order::MountEarly(mounts) => {
            let root = NewRoot::with(mounts)?;
            debug!("placed the system's mounts");
            Ok((Some(root), next()?))
        }
        order => Ok((None, order)),
    }
}

/// Leaves the user's terminal, and opens the session's own if it is to have one.
fn open_terminal(streams: Option<Streams>, root: &Root) -> Result<Option<(OwnedFd, Terminal)>, Error> {
    // No sooner: a new session makes the scheduler put init behind the busy supervisor.
    if getsid(None) != Ok(getpid()) {
        setsid().during(LaunchStep::Supervise)?;
    }
    streams.map(|streams| Terminal::adopt(root.open_terminal()?, streams)).transpose().during(LaunchStep::OpenTerminal)
}

/// Sends the supervisor what it is to serve. Returns the channels on which its further requests come.
fn hand_over(
    channel: &Channel,
    sockets: Vec<(SocketRole, OwnedFd)>,
    keeper: &MountKeeper,
    spawner: &Channel,
    master: Option<OwnedFd>,
) -> io::Result<[Channel; 2]> {
    let (service_requests, services) = Channel::pair()?;
    let (requests, init) = Channel::pair()?;
    let copies = keeper.copies().map(|folder| (SocketRole::Copies, folder));
    let (roles, descriptors): (Vec<_>, Vec<_>) =
        sockets.iter().map(|(role, socket)| (*role, socket.as_fd())).chain(copies).unzip();
    for (roles, descriptors) in roles.chunks(MAX_DESCRIPTORS).zip(descriptors.chunks(MAX_DESCRIPTORS)) {
        channel.send(&InitEvent::Opened(roles.to_vec()), descriptors)?;
    }
    let rest: Vec<_> =
        [services.as_fd(), init.as_fd(), spawner.as_fd()].into_iter().chain(master.iter().map(AsFd::as_fd)).collect();
    channel.send(&InitEvent::Built, &rest).map(|()| [service_requests, requests])
}
