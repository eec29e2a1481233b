//! What init does differently under each [`Isolation`].

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Gid, Pid, Uid, chdir, getpid, setgroups, sethostname, setresgid, setresuid};
use tracing::debug;

use super::container::{self, MountMonitor};
use super::live_root::LiveRoot;
use super::root::{self, NewRoot};
use super::trees::HostTree;
use super::{network, process_tree};
use crate::channel::{Channel, MountChange, Order, SocketRole, out_of_turn};
use crate::error::During;
use crate::{Content, Error, Isolation, LaunchStep, User, Walls, confine, sys};

/// The defaults are those for an init that is PID 1.
pub trait InitBackend {
    /// What needs no walls yet, and so is done while the supervisor reads the profile. Returns the gate's sockets.
    fn isolate(&self) -> Result<Vec<(SocketRole, OwnedFd)>, Error>;

    /// Begins the file system that the walls describe, or checks the one that is there. Init is then the session's user.
    fn prepare_root(&self, channel: &Channel, walls: &mut Walls, early: Option<NewRoot>) -> Result<Root, Error>;

    /// Every process of the session but init.
    fn processes(&self) -> Vec<Pid> {
        process_tree::all_processes().filter(|process| process.as_raw() > 1).collect()
    }

    fn signal_all(&self, signal: Signal) {
        // For any other process, -1 would mean all of the user's.
        if getpid().as_raw() == 1 {
            let _ = kill(Pid::from_raw(-1), signal);
        }
    }

    /// Returns when no process of the session but init is left.
    fn end_all(&self) {
        // No process can fork past this signal, and each orphan comes to init.
        self.signal_all(Signal::SIGKILL);
        while waitpid(None, Some(WaitPidFlag::__WALL)) != Err(nix::Error::ECHILD) {}
    }
}

pub fn of(isolation: Isolation) -> &'static dyn InitBackend {
    match isolation {
        Isolation::Full => &NamespacesInit,
        Isolation::Container => &ContainerInit,
        Isolation::Landlock => &LandlockInit,
    }
}

pub enum Root {
    /// With the host's trees that it still lacks.
    New(NewRoot, Vec<OwnedFd>),
    Present(MountMonitor),
}

impl Root {
    pub fn open_terminal(&self) -> nix::Result<(OwnedFd, OwnedFd)> {
        match self {
            Self::New(root, _) => sys::terminal::open_at(root.as_fd(), "dev/pts/ptmx"),
            Self::Present(_) => sys::terminal::open(),
        }
    }

    pub fn finish(self, walls: &Walls) -> Result<MountKeeper, Error> {
        match self {
            Self::New(root, trees) => {
                let (overmounts, grants) = root.finish(walls, trees)?;
                Ok(MountKeeper::Root(LiveRoot::new(overmounts, grants)))
            }
            Self::Present(monitor) => Ok(MountKeeper::Monitor(monitor)),
        }
    }
}

/// Acts when the host replaces a file that is masked or sealed.
pub enum MountKeeper {
    /// It is mounted over again.
    Root(LiveRoot),
    /// The supervisor is asked to mount it again. If that fails, the session ends.
    Monitor(MountMonitor),
}

impl MountKeeper {
    pub fn copies(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Root(root) = self { Some(root.overmounts.copies.as_fd()) } else { None }
    }

    pub fn change(&mut self, change: MountChange, tree: Option<OwnedFd>) -> nix::Result<()> {
        match self {
            Self::Root(root) => root.change(change, tree).map_err(sys::errno),
            Self::Monitor(_) => Err(nix::Error::EOPNOTSUPP),
        }
    }

    pub fn on_new_name(&self) -> Result<(), Error> {
        match self {
            Self::Root(root) => root.overmounts.restore(),
            Self::Monitor(monitor) => monitor.check(),
        }
    }
}

struct NamespacesInit;

impl InitBackend for NamespacesInit {
    fn isolate(&self) -> Result<Vec<(SocketRole, OwnedFd)>, Error> {
        let namespaces =
            CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
        unshare(namespaces).and_then(|()| sethostname("stockade")).during(LaunchStep::CreateNamespaces)?;
        debug!("created the namespaces");
        network::raise_loopback().and_then(|()| network::bind_gate(Isolation::Full)).during(LaunchStep::RaiseLoopback)
    }

    fn prepare_root(&self, channel: &Channel, walls: &mut Walls, early: Option<NewRoot>) -> Result<Root, Error> {
        let early = early.map(|root| root.keep_for(walls)).transpose()?.flatten();
        let trees = host_trees(channel, walls, early.as_ref())?;
        debug!("cloned the host's trees");
        become_user(walls.user).during(LaunchStep::MapUser)?;
        // A change of user resets both. Had the supervisor died by now, the next message would fail.
        prctl::set_pdeathsig(Signal::SIGKILL).and_then(|()| prctl::set_dumpable(false)).during(LaunchStep::MapUser)?;
        let terminals = || walls.mounts.iter().filter(|mount| mount.content == Content::Terminals).cloned().collect();
        let root = early.map_or_else(|| NewRoot::with(terminals()), Ok)?;
        // Entering the new root then takes each child's folder along, so that none stays in the host's files.
        chdir("/").during(LaunchStep::EnterRoot)?;
        Ok(Root::New(root, trees))
    }
}

fn host_trees(channel: &Channel, walls: &Walls, early: Option<&NewRoot>) -> Result<Vec<OwnedFd>, Error> {
    let receive = || match channel.receive()? {
        (Order::Tree, mut descriptors) => descriptors.pop().ok_or_else(out_of_turn),
        _ => Err(out_of_turn()),
    };
    HostTree::except(walls, |mount| early.is_some_and(|root| root.has(mount)))
        .map(|tree| if tree.needs_root(walls) { receive().during(LaunchStep::Supervise) } else { tree.clone_tree() })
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

struct ContainerInit;

impl InitBackend for ContainerInit {
    fn isolate(&self) -> Result<Vec<(SocketRole, OwnedFd)>, Error> {
        container::check_bounds()?;
        network::bind_gate(Isolation::Container).during(LaunchStep::Supervise)
    }

    fn prepare_root(&self, _: &Channel, walls: &mut Walls, _: Option<NewRoot>) -> Result<Root, Error> {
        let root = use_present_root(walls)?;
        // An image may have links on the way. They are followed only now, before any command could have changed one.
        for mount in
            walls.mounts.iter_mut().filter(|mount| !matches!(mount.content, Content::File(_) | Content::Link(_)))
        {
            mount.at = mount.at.canonicalize().during_on(LaunchStep::Landlock, &mount.at)?;
        }
        Ok(root)
    }
}

/// Init is an ordinary child of the supervisor, and the subreaper of the session's processes.
struct LandlockInit;

impl InitBackend for LandlockInit {
    fn isolate(&self) -> Result<Vec<(SocketRole, OwnedFd)>, Error> {
        prctl::set_child_subreaper(true).during(LaunchStep::Supervise)?;
        // The watch takes from it only the connections that it has made itself.
        let gate = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).during(LaunchStep::Supervise)?;
        Ok(vec![(SocketRole::Gate, gate.into())])
    }

    fn prepare_root(&self, _: &Channel, walls: &mut Walls, _: Option<NewRoot>) -> Result<Root, Error> {
        use_present_root(walls)
    }

    fn processes(&self) -> Vec<Pid> {
        process_tree::descendants()
    }

    fn signal_all(&self, signal: Signal) {
        for process in self.processes() {
            let _ = kill(process, signal);
        }
    }

    fn end_all(&self) {
        process_tree::end_all();
    }
}

/// Here init needs no capability. It outlives the supervisor, until it finds the channel closed.
fn use_present_root(walls: &Walls) -> Result<Root, Error> {
    confine::drop_capabilities(walls)?;
    prctl::set_dumpable(false).during(LaunchStep::Supervise)?;
    root::link_in_place(walls)?;
    MountMonitor::start(&walls.expected_mounts).map(Root::Present)
}
