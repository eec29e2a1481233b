//! The session's one network of containers. The bridge lies in the helper's namespace, which has no way out: every
//! address beyond it is the helper's own, where the gate listens.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};

use nix::sched::{CloneFlags, setns};

use super::netlink::Netlink;
use crate::sys::socket::{raise_interface, set_interface_address};

pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 28, 0, 1);
pub const PREFIX_LENGTH: u32 = 16;
const NETMASK: Ipv4Addr = Ipv4Addr::from_bits(u32::MAX << (32 - PREFIX_LENGTH));
const NAME: &str = "bridge";
const GUESTS_LINK: &str = "eth0";

pub struct Bridge {
    netlink: Netlink,
    index: u32,
    own_namespace: File,
}

/// It follows from the address, so that a container which starts again is found at once.
pub fn hardware_address(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    [0x02, 0x42, a, b, c, d]
}

impl Bridge {
    pub fn create() -> io::Result<Self> {
        // An engine's settings can override what it was asked for.
        if std::fs::read_to_string("/proc/net/route")?.lines().nth(1).is_some() {
            return Err(io::Error::other("the engine gave it a network"));
        }
        let (netlink, handle) = (Netlink::open()?, UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?);
        netlink.add_bridge(NAME, hardware_address(GATEWAY))?;
        set_interface_address(handle.as_fd(), NAME, GATEWAY, NETMASK)?;
        netlink.route_all_to_loopback()?;
        let index = nix::net::if_::if_nametoindex(NAME)?;
        Ok(Self { netlink, index, own_namespace: File::open("/proc/self/ns/net")? })
    }

    pub fn connect(&self, namespace: BorrowedFd<'_>, address: Ipv4Addr, reaches_gate: bool) -> io::Result<()> {
        // A namespace can outlast its container, and would go on answering at this address.
        let port = format!("port{:08x}", address.to_bits());
        self.netlink.remove_pair(&port)?;
        self.netlink.add_pair((self.index, &port), namespace, GUESTS_LINK, hardware_address(address))?;
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
        let opened = Netlink::open().and_then(|netlink| Ok((netlink, UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?)));
        setns(&self.own_namespace, CloneFlags::CLONE_NEWNET)?;
        let (netlink, handle) = opened?;
        raise_interface(handle.as_fd(), GUESTS_LINK)?;
        set_interface_address(handle.as_fd(), GUESTS_LINK, address, NETMASK)?;
        if reaches_gate { netlink.route_all_through(GATEWAY) } else { Ok(()) }
    }
}
