//! The few requests of rtnetlink(7) that a bridge needs: a link, a pair of links and its removal, and a route.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use nix::unistd::{read, write};

const HEADER_LENGTH: usize = 16;
const VETH_INFO_PEER: u16 = 1;

/// It acts on the network namespace in which it was opened.
pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Ok(Self(socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?))
    }

    /// With no `address` of its own, a bridge would take another each time that a link leaves it.
    pub fn add_bridge(&self, name: &str, address: [u8; 6]) -> io::Result<()> {
        let kind = attribute(libc::IFLA_LINKINFO, &attribute(libc::IFLA_INFO_KIND, b"bridge"));
        self.request(libc::RTM_NEWLINK, &[link(true), named(name), attribute(libc::IFLA_ADDRESS, &address), kind])
    }

    /// The end `port` joins the bridge with that index. The other is `name` in `namespace`, and is still down.
    pub fn add_pair(
        &self,
        (bridge, port): (u32, &str),
        namespace: BorrowedFd<'_>,
        name: &str,
        address: [u8; 6],
    ) -> io::Result<()> {
        let place = attribute(libc::IFLA_NET_NS_FD, &namespace.as_raw_fd().to_ne_bytes());
        let peer = [link(false), named(name), attribute(libc::IFLA_ADDRESS, &address), place].concat();
        let data = attribute(libc::IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, &peer));
        let kind = attribute(libc::IFLA_LINKINFO, &[attribute(libc::IFLA_INFO_KIND, b"veth"), data].concat());
        self.request(
            libc::RTM_NEWLINK,
            &[link(true), named(port), attribute(libc::IFLA_MASTER, &bridge.to_ne_bytes()), kind],
        )
    }

    /// Both of its ends, if it is there.
    pub fn remove_pair(&self, port: &str) -> io::Result<()> {
        match self.request(libc::RTM_DELLINK, &[link(false), named(port)]) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(()),
            removed => removed,
        }
    }

    pub fn route_all_through(&self, gateway: Ipv4Addr) -> io::Result<()> {
        let start = default_route(libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST);
        self.request(libc::RTM_NEWROUTE, &[start, attribute(libc::RTA_GATEWAY, &gateway.octets())])
    }

    /// Every address that has no other route is then this namespace's own.
    pub fn route_all_to_loopback(&self) -> io::Result<()> {
        let start = default_route(libc::RT_SCOPE_HOST, libc::RTN_LOCAL);
        self.request(libc::RTM_NEWROUTE, &[start, attribute(libc::RTA_OIF, &1u32.to_ne_bytes())])
    }

    fn request(&self, kind: u16, parts: &[Vec<u8>]) -> io::Result<()> {
        let body = parts.concat();
        let creation = if kind == libc::RTM_DELLINK { 0 } else { libc::NLM_F_CREATE | libc::NLM_F_EXCL };
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | creation) as u16;
        let length = (HEADER_LENGTH + body.len()) as u32;
        write(
            &self.0,
            &[&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat(),
        )?;
        let mut reply = [0; 1024];
        read(&self.0, &mut reply)?;
        match reply[HEADER_LENGTH..].first_chunk().map(|code| i32::from_ne_bytes(*code)) {
            Some(0) | None => Ok(()),
            Some(code) => Err(io::Error::from_raw_os_error(-code)),
        }
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn named(name: &str) -> Vec<u8> {
    attribute(libc::IFLA_IFNAME, &[name.as_bytes(), &[0]].concat())
}

/// A `struct ifinfomsg`.
fn link(is_up: bool) -> Vec<u8> {
    let flags = if is_up { libc::IFF_UP } else { 0 };
    [[0; 4], [0; 4], flags.to_ne_bytes(), flags.to_ne_bytes()].concat()
}

/// A `struct rtmsg`.
fn default_route(scope: u8, kind: u8) -> Vec<u8> {
    vec![libc::AF_INET as u8, 0, 0, 0, libc::RT_TABLE_MAIN, libc::RTPROT_STATIC, scope, kind, 0, 0, 0, 0]
}
