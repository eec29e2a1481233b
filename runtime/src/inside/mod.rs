//! Init: PID 1 of the session. It builds the walls, starts the command and outlives it by a moment.
//! When it ends, the kernel ends every other process in the session.
//!
//! Init keeps its capabilities in the user namespace, to put covers back. The command cannot reach
//! them: it has none itself, init is not dumpable, and init lies outside its Landlock domain.

mod command;
mod covers;
mod meter;
pub mod network;
mod probes;
mod reaper;
mod root;
pub mod trees;

use std::os::fd::{AsFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, setgroups, sethostname, setresgid, setresuid, setsid};

use crate::channel::{Channel, Order, Report, out_of_turn};
use crate::confine::Confinement;
use crate::error::During;
use crate::{Ending, Error, Step, User, Walls, sys};

pub fn init(channel: &Channel, confinement: Confinement) {
    let report = match run(channel, confinement) {
        Ok(ending) => Report::Ended(ending),
        Err(error) => Report::Failed(error),
    };
    // If the supervisor has gone, there is nobody left to tell.
    let _ = channel.send(&report, &[]);
}

fn run(channel: &Channel, confinement: Confinement) -> Result<Ending, Error> {
    sys::process::erase_environment();
    sys::process::close_descriptors_except(channel.as_fd()).during(Step::CloseDescriptors)?;

    // The slow part, while the supervisor is still reading profiles.
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS)
        .during(Step::CreateNamespaces)?;
    let sockets = network::raise().during(Step::RaiseLoopback)?;
    sethostname("stockade").during(Step::CreateNamespaces)?;

    let (Order::Build { walls, command, terminal }, _) = channel.receive().during(Step::Supervise)? else {
        return Err(Step::Supervise.failed(out_of_turn()));
    };
    let inherited = command::Inherited::lift().during(Step::Supervise)?;
    let trees = host_trees(channel, &walls)?;
    become_user(walls.user).during(Step::MapUser)?;
    let covers = root::build(&walls, trees)?;

    // No sooner: a new session makes the scheduler put init behind the busy supervisor.
    setsid().during(Step::Supervise)?;
    let terminal = terminal.map(command::Terminal::open).transpose().during(Step::OpenTerminal)?;
    let (master, terminal) = terminal.unzip();
    let (socket_requests, other_end) = Channel::pair().during(Step::Supervise)?;
    let (probe_requests, prober) = Channel::pair().during(Step::Supervise)?;
    let mut handed_over: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
    handed_over.extend([other_end.as_fd(), prober.as_fd(), covers.copies.as_fd()]);
    handed_over.extend(master.as_ref().map(AsFd::as_fd));
    channel.send(&Report::Built, &handed_over).during(Step::Supervise)?;
    drop((sockets, other_end, prober, master));

    let signals = reaper::signals().during(Step::Supervise)?;
    let launch = command::Launch { walls: &walls, command: &command, terminal: terminal.as_ref(), inherited };
    let pid = launch.spawn(channel, confinement).during(Step::Supervise)?;
    let (socket_requests, meter) = (Some(socket_requests), meter::Meter::start(&walls));
    let probes =
        probes::Probes { requests: Some(probe_requests), walls: &walls, inherited, running: Default::default() };
    reaper::Reaper { channel, socket_requests, probes, signals, command: pid, terminal, covers, meter }.run()
}

fn host_trees(channel: &Channel, walls: &Walls) -> Result<Vec<OwnedFd>, Error> {
    let receive = || match channel.receive()? {
        (Order::Tree, mut descriptors) => descriptors.pop().ok_or_else(out_of_turn),
        _ => Err(out_of_turn()),
    };
    trees::Grant::all(walls)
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
    // A change of user resets both. Had the supervisor died by now, the next message would fail.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_dumpable(false)
}
