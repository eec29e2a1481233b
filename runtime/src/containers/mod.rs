//! What a container of the session's gets from Stockade, and never from its engine: a network and its bind mounts.
//!
//! The engine starts each container with neither. Its entry point is the *shim*, which hands its namespaces to the
//! supervisor and waits. The *helper*, a container of Stockade's own with the right to mount, then connects it to a
//! `bridge` and places its `binds`. So a container that evades the shim has nothing.

mod binds;
mod bridge;
mod covers;
mod helper;
mod netlink;
mod shim;

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Mutex;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{SockaddrIn, connect};
use serde::{Deserialize, Serialize};

pub use self::bridge::{GATEWAY, PREFIX_LENGTH, hardware_address};
pub use self::covers::{COVER_LIST, Cover, restore_covers};
pub use self::helper::serve_as_helper;
pub use self::shim::run_as_shim;
use crate::channel::{Channel, out_of_turn};
use crate::walls::path_bytes;
use crate::{Change, Overmount, Tree, lock};

/// In [`crate::CONTAINER_FOLDER`]. The helper and the shims each have a folder of their own there.
pub const SOCKET: &str = "socket";

/// An empty folder within the helper's own, on which mounts are put together.
pub const STAGE: &str = "stage";

/// Why a container could not be set up, in the words of the process that tried.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetupFailure(pub String);

impl SetupFailure {
    pub fn of(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

impl From<SetupFailure> for io::Error {
    fn from(SetupFailure(cause): SetupFailure) -> Self {
        Self::other(cause)
    }
}

/// For the helper. Each is answered with a `Result<(), SetupFailure>`.
#[derive(Serialize, Deserialize)]
enum HelperRequest {
    /// Carries a network namespace.
    Connect {
        address: Ipv4Addr,
        reaches_gate: bool,
    },
    /// Carries a mount namespace and a handle on its first process. One `Tree` follows for each bind.
    Mount(MountPlan),
    Tree,
    /// The answer to each of these carries a socket of the bridge's network.
    Listen(u16),
    Lookups,
    Socket,
}

#[derive(Serialize, Deserialize)]
pub struct MountPlan {
    pub binds: Vec<Bind>,
    /// Where the engine has mounted something, which must stay on top of a bind around it.
    pub volumes: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Bind {
    /// As the session has it. The overmounts lie within.
    #[serde(with = "path_bytes")]
    pub source: PathBuf,
    /// With none it is out of sight, and only keeps its overmounts from being moved.
    pub target: Option<PathBuf>,
    pub overmounts: Vec<Overmount>,
    /// Where the container's root is the host's. No other user of the host then exists there.
    pub owners: Option<OwnerMap>,
}

/// A user and a group on disk, and who they are to the container.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OwnerMap {
    pub on_disk: (u32, u32),
    pub inside: (u32, u32),
    /// Without it, the container could do more there than the session can.
    pub is_needed: bool,
}

/// The supervisor's hold on the helper.
pub struct Helper(Mutex<Channel>);

impl Helper {
    pub fn new(connection: UnixStream) -> Self {
        Self(Channel::from(OwnedFd::from(connection)).into())
    }

    pub fn connect(&self, guest: &Namespaces, address: Ipv4Addr, reaches_gate: bool) -> io::Result<()> {
        self.ask(&HelperRequest::Connect { address, reaches_gate }, &[guest.network.as_fd()], &[]).map(drop)
    }

    /// `trees` has one for each bind.
    pub fn mount(&self, guest: &Namespaces, plan: MountPlan, trees: &[Tree]) -> io::Result<()> {
        self.ask(&HelperRequest::Mount(plan), &[guest.mounts.as_fd(), guest.process.as_fd()], trees).map(drop)
    }

    /// It takes each connection to this port at any address beyond the bridge.
    pub fn listen(&self, port: u16) -> io::Result<TcpListener> {
        self.socket(&HelperRequest::Listen(port)).map(Into::into)
    }

    pub fn lookups(&self) -> io::Result<UdpSocket> {
        self.socket(&HelperRequest::Lookups).map(Into::into)
    }

    pub fn dial(&self, address: SocketAddrV4) -> io::Result<TcpStream> {
        let socket = self.socket(&HelperRequest::Socket)?;
        connect(socket.as_raw_fd(), &SockaddrIn::from(address))?;
        Ok(socket.into())
    }

    fn socket(&self, request: &HelperRequest) -> io::Result<OwnedFd> {
        self.ask(request, &[], &[])?.pop().ok_or_else(out_of_turn)
    }

    fn ask(&self, request: &HelperRequest, sent: &[BorrowedFd<'_>], trees: &[Tree]) -> io::Result<Vec<OwnedFd>> {
        let channel = lock(&self.0);
        let exchange = || {
            channel.send(request, sent)?;
            trees.iter().try_for_each(|tree| channel.send(&HelperRequest::Tree, &[tree.as_fd()]))?;
            channel.receive::<Result<(), SetupFailure>>()
        };
        let (answer, descriptors) = exchange()
            .map_err(|_| io::Error::other("the helper's container has ended\nStart a new session to get another."))?;
        answer.map(|()| descriptors).map_err(Into::into)
    }
}

/// A shim's first message. Any process of a container can send one, so the supervisor believes no more than the token.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub token: String,
    /// It is a command of `docker exec`, and the container is set up already. Otherwise it carries [`Namespaces`].
    pub is_further: bool,
    pub ids: (u32, u32),
}

pub struct Namespaces {
    mounts: OwnedFd,
    network: OwnedFd,
    process: OwnedFd,
    /// The container's own `/proc`.
    pub processes: OwnedFd,
}

impl Namespaces {
    pub fn is_running(&self) -> bool {
        poll(&mut [PollFd::new(self.process.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
    }
}

/// The answer to a greeting.
#[derive(Default, Serialize, Deserialize)]
pub struct Welcome {
    /// Each mount of the container, with the host's path if changes there are to be reported.
    pub mounts: Vec<(PathBuf, Option<PathBuf>)>,
    /// The shim stays as the first process, even with nothing to report.
    pub is_init: bool,
}

/// Its paths are the host's. One that the host does not have starts with [`ELSEWHERE`].
#[derive(Serialize, Deserialize)]
pub struct ReportedChange {
    pub change: Change,
    pub process: i32,
    pub arguments: Vec<std::ffi::OsString>,
}

pub const ELSEWHERE: &str = "/.container";

/// The supervisor's end of one shim's connection.
pub struct Shim(Channel);

impl Shim {
    pub fn greeting(connection: UnixStream) -> io::Result<(Self, Greeting, Option<Namespaces>)> {
        let channel = Channel::from(OwnedFd::from(connection));
        let (greeting, sent) = channel.receive_at_most(shim::MAX_MESSAGE)?;
        let namespaces = <[_; 4]>::try_from(sent).ok();
        let namespaces =
            namespaces.map(|[mounts, network, process, processes]| Namespaces { mounts, network, process, processes });
        Ok((Self(channel), greeting, namespaces))
    }

    pub fn welcome(&self, answer: &Result<Welcome, SetupFailure>) -> io::Result<()> {
        self.0.send(answer, &[])
    }

    /// Until the shim has gone. `refusal` gives the reason, if the change may not be made.
    pub fn judge_each(&self, refusal: impl Fn(ReportedChange) -> Option<String>) -> io::Result<()> {
        loop {
            self.0.send(&refusal(self.0.receive_at_most(shim::MAX_MESSAGE)?.0), &[])?;
        }
    }
}
