//! The helper's life. It hears only from the supervisor, has no thread, and ends when the supervisor goes.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::sched::CloneFlags;

use super::bridge::{Bridge, GATEWAY};
use super::{HelperRequest, MountPlan, SOCKET, SetupFailure, binds};
use crate::channel::{Channel, out_of_turn};
use crate::inside::network::LOOKUP_PORT;
use crate::{CONTAINER_FOLDER, sys};

pub fn serve_as_helper() -> io::Result<()> {
    let bridge = Bridge::create().map_err(|cause| {
        io::Error::other(format!("cannot make a bridge: {cause}\nThe kernel needs its modules `bridge` and `veth`."))
    })?;
    let channel = Channel::from(OwnedFd::from(UnixStream::connect(Path::new(CONTAINER_FOLDER).join(SOCKET))?));
    while let Ok((request, sent)) = channel.receive() {
        match answer(&channel, &bridge, request, sent) {
            Ok(socket) => channel.send(&Ok::<(), SetupFailure>(()), socket.as_ref().map(AsFd::as_fd).as_slice())?,
            Err(error) => channel.send(&Err::<(), _>(SetupFailure::of(error)), &[])?,
        }
        while sys::process::changed_child().is_some() {}
    }
    Ok(())
}

fn answer(
    channel: &Channel,
    bridge: &Bridge,
    request: HelperRequest,
    sent: Vec<OwnedFd>,
) -> io::Result<Option<OwnedFd>> {
    Ok(match (request, &sent[..]) {
        (HelperRequest::Connect { address, reaches_gate }, [network]) => {
            check_owner(network.as_fd())?;
            bridge.connect(network.as_fd(), address, reaches_gate).map(|()| None)?
        }
        (HelperRequest::Mount(plan), [mounts, process]) => {
            let tree = |_| channel.receive::<HelperRequest>()?.1.pop().ok_or_else(out_of_turn);
            let trees = Vec::from_iter(plan.binds.iter().map(tree));
            check_owner(mounts.as_fd())?;
            start_keeper(&plan, trees.into_iter().collect::<io::Result<_>>()?, mounts.as_fd(), process.as_fd())?;
            None
        }
        (HelperRequest::Listen(port), []) => Some(TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))?.into()),
        (HelperRequest::Lookups, []) => Some(UdpSocket::bind((GATEWAY, LOOKUP_PORT))?.into()),
        (HelperRequest::Socket, []) => {
            Some(sys::socket::create([libc::AF_INET, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0])?)
        }
        _ => return Err(out_of_turn()),
    })
}

/// In a namespace that a container has made for itself, it could take a mask off again.
fn check_owner(namespace: BorrowedFd<'_>) -> io::Result<()> {
    let owner = sys::process::owner_of_namespace(namespace)?;
    match crate::sys::file::id(owner.as_fd())? == crate::sys::file::id(File::open("/proc/self/ns/user")?.as_fd())? {
        true => Ok(()),
        false => Err(io::Error::other(
            "the container has a user namespace of its own\nTurn `userns-remap` off in the engine, or use rootless podman.",
        )),
    }
}

/// Returns once the binds are in place.
fn start_keeper(
    plan: &MountPlan,
    trees: Vec<OwnedFd>,
    mounts: BorrowedFd<'_>,
    process: BorrowedFd<'_>,
) -> io::Result<()> {
    let (own, keepers) = Channel::pair()?;
    sys::process::fork_into(CloneFlags::CLONE_NEWNS, move || {
        let placed = binds::place(plan, trees, mounts);
        let _ = keepers.send(&placed.as_ref().map(drop).map_err(SetupFailure::of), &[]);
        if let Ok(keeper) = placed {
            keeper.keep_while(process);
        }
    })?;
    own.receive::<Result<(), SetupFailure>>()?.0.map_err(io::Error::from)
}
