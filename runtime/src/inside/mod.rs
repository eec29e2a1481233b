//! Init: PID 1 of the session. It builds the walls, starts the command and outlives it by a moment.
//! When it ends, the kernel ends every other process in the session. With no namespaces, it does that itself.
//!
//! Init keeps its capabilities in the user namespace, to put covers back. The command cannot reach
//! them: it has none itself, init is not dumpable, and init lies outside its Landlock domain.

mod command;
pub mod container;
mod limits;
pub mod network;
mod overmounts;
mod probes;
pub mod process_tree;
mod reaper;
mod root;
pub mod services;
pub mod trees;

use std::os::fd::{AsFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, getpid, getsid, setgroups, sethostname, setresgid, setresuid, setsid};

pub use self::container::{CONTAINER_FOLDER, init_of_container};
use self::reaper::Keeper;
use crate::channel::{Channel, InitEvent, Order, SocketRole, out_of_turn};
use crate::confine::{self, Confinement};
use crate::error::During;
use crate::{Error, ExitReason, Isolation, Step, User, Walls, sys};

pub fn init(channel: &Channel, confinement: Confinement, isolation: Isolation) {
    let report = match run(channel, confinement, isolation) {
        Ok(exit_reason) => InitEvent::Ended(exit_reason),
        Err(error) => InitEvent::Failed(error),
    };
    if isolation == Isolation::Landlock {
        process_tree::end_all();
    }
    // If the supervisor has gone, there is nobody left to tell.
    let _ = channel.send(&report, &[]);
}

fn run(channel: &Channel, confinement: Confinement, isolation: Isolation) -> Result<ExitReason, Error> {
    sys::process::erase_environment();
    sys::process::close_descriptors_except(channel.as_fd()).during(Step::CloseDescriptors)?;

    // The slow part, while the supervisor is still reading profiles.
    match isolation {
        Isolation::Full => create_namespaces().during(Step::CreateNamespaces)?,
        Isolation::Container => container::check_bounds()?,
        Isolation::Landlock => prctl::set_child_subreaper(true).during(Step::Supervise)?,
    }
    let step = if isolation == Isolation::Full { Step::RaiseLoopback } else { Step::Supervise };
    let mut sockets = network::open(isolation).during(step)?;

    let (Order::Build { walls, command, terminal }, _) = channel.receive().during(Step::Supervise)? else {
        return Err(Step::Supervise.failed(out_of_turn()));
    };
    let inherited = command::Inherited::lift().during(Step::Supervise)?;
    sockets.extend(network::open_ports(&walls).during(Step::Supervise)?);
    let keeper = build(channel, &walls)?;

    // No sooner: a new session makes the scheduler put init behind the busy supervisor.
    if getsid(None) != Ok(getpid()) {
        setsid().during(Step::Supervise)?;
    }
    let terminal = terminal.map(command::Terminal::open).transpose().during(Step::OpenTerminal)?;
    let (master, terminal) = terminal.unzip();
    let (service_requests, services) = Channel::pair().during(Step::Supervise)?;
    let (probe_requests, prober) = Channel::pair().during(Step::Supervise)?;
    let copies = keeper.copies().map(|folder| (SocketRole::Copies, folder));
    for (role, descriptor) in sockets.iter().map(|(role, socket)| (*role, socket.as_fd())).chain(copies) {
        channel.send(&InitEvent::Opened(role), &[descriptor]).during(Step::Supervise)?;
    }
    let handed_over: Vec<_> =
        [services.as_fd(), prober.as_fd()].into_iter().chain(master.iter().map(AsFd::as_fd)).collect();
    channel.send(&InitEvent::Built, &handed_over).during(Step::Supervise)?;
    drop((sockets, services, prober, master));

    let signals = reaper::signals().during(Step::Supervise)?;
    let launch = command::Launch { walls: &walls, command: &command, terminal: terminal.as_ref(), inherited };
    let pid = launch.spawn(channel, confinement).during(Step::Supervise)?;
    let (service_requests, limits) = (Some(service_requests), limits::LimitMonitor::start(&walls));
    let probes =
        probes::Probes { requests: Some(probe_requests), walls: &walls, inherited, running: Default::default() };
    reaper::Reaper { channel, service_requests, probes, signals, command: pid, terminal, keeper, limits }.run()
}

fn create_namespaces() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS)?;
    sethostname("stockade")
}

fn build(channel: &Channel, walls: &Walls) -> Result<Keeper, Error> {
    if walls.isolation == Isolation::Full {
        let trees = host_trees(channel, walls)?;
        become_user(walls.user).during(Step::MapUser)?;
        // A change of user resets both. Had the supervisor died by now, the next message would fail.
        prctl::set_pdeathsig(Signal::SIGKILL).and_then(|()| prctl::set_dumpable(false)).during(Step::MapUser)?;
        return root::build(walls, trees).map(Keeper::Overmounts);
    }
    // Here init outlives the supervisor, until it finds the channel closed.
    confine::drop_capabilities(walls)?;
    prctl::set_dumpable(false).during(Step::Supervise)?;
    root::link_in_place(walls)?;
    container::MountMonitor::post(&walls.expected_mounts).map(Keeper::MountMonitor)
}

fn host_trees(channel: &Channel, walls: &Walls) -> Result<Vec<OwnedFd>, Error> {
    let receive = || match channel.receive()? {
        (Order::Tree, mut descriptors) => descriptors.pop().ok_or_else(out_of_turn),
        _ => Err(out_of_turn()),
    };
    trees::HostTree::all(walls)
        .map(|grant| if grant.needs_root(walls) { receive().during(Step::Supervise) } else { grant.clone_tree() })
        .collect()
}

fn become_user(user: User) -> nix::Result<()> {
    if user.replaces_root {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        setgroups(&[])?;
        setresgid(gid, gid, gid)?;
        setresuid(uid, uid, uid)?;
    }
    Ok(())
}
