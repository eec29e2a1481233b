//! Tells the public internet from every other address. Pure, so that it is tested without dialling.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[rustfmt::skip]
const SPECIAL_V4: &[([u8; 4], u32)] = &[
    ([0, 0, 0, 0], 8),         // this network
    ([10, 0, 0, 0], 8),        // private
    ([100, 64, 0, 0], 10),     // carrier NAT, and some clouds' metadata
    ([127, 0, 0, 0], 8),       // loopback
    ([168, 63, 129, 16], 32),  // Azure's host services
    ([169, 254, 0, 0], 16),    // link-local, and most clouds' metadata
    ([172, 16, 0, 0], 12),     // private
    ([192, 0, 0, 0], 24),      // protocol assignments
    ([192, 0, 2, 0], 24),      // documentation
    ([192, 88, 99, 0], 24),    // 6to4 relays
    ([192, 168, 0, 0], 16),    // private
    ([198, 18, 0, 0], 15),     // benchmarking, and the session's own names
    ([198, 51, 100, 0], 24),   // documentation
    ([203, 0, 113, 0], 24),    // documentation
    ([224, 0, 0, 0], 3),       // multicast, reserved and broadcast
];

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

/// A network of machines, such as a company's. Never this machine itself, nor where clouds keep their metadata.
pub fn is_network(address: IpAddr) -> bool {
    const METADATA: [IpAddr; 4] = [
        IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
        IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
        IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
        IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
    ];
    match address.to_canonical() {
        address if METADATA.contains(&address) => false,
        IpAddr::V4(address) => !matches!(address.octets(), [0 | 127 | 224.., ..] | [169, 254, ..]),
        IpAddr::V6(address) => {
            is_public_v6(address) || (address.is_unique_local() && address.segments()[..2] != [0xfd00, 0xec2])
        }
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    !SPECIAL_V4.iter().any(|(network, length)| (address.to_bits() ^ u32::from_be_bytes(*network)) >> (32 - length) == 0)
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| is_public_v4(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address inside.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        // Protocol assignments such as Teredo, and documentation.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x3fff, ..0x1000, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_an_internal_address_is_known() {
        let internal = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 127.0.0.1 127.255.0.1 168.63.129.16 \
            169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 198.19.255.255 224.0.0.1 \
            255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::a9fe:a9fe \
            64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        let public = "1.1.1.1 11.0.0.1 100.63.255.255 100.128.0.1 172.15.255.255 172.32.0.1 198.20.0.1 223.255.255.255 \
            ::ffff:1.1.1.1 64:ff9b::101:101 2002:101:101:: 2001:200::1 2606:4700::1111";
        for (addresses, expected) in [(internal, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn a_private_host_still_cannot_lead_to_this_machine_or_to_metadata() {
        let refused = "0.0.0.0 127.0.0.1 169.254.169.254 169.254.170.2 100.100.100.200 168.63.129.16 192.0.0.192 \
            224.0.0.1 :: ::1 ::ffff:127.0.0.1 64:ff9b::a9fe:a9fe fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fe80::1";
        let reached = "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 203.0.113.1 1.1.1.1 fd12::1 2606:4700::1111";
        for (addresses, expected) in [(refused, false), (reached, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_network(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
