//! How close to the host an address is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use if_addrs::{IfAddr, Interface};
use serde::{Deserialize, Serialize};

/// Ordered: whoever may reach one scope may reach those before it.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Public,
    /// The local network, or a VPN.
    Private,
    /// The host itself, its link, and clouds' metadata services.
    Local,
}

/// Metadata services that lie outside the link-local range.
const METADATA_V4: [Ipv4Addr; 3] =
    [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(192, 0, 0, 192)];

impl Scope {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    /// The host and its neighbours may have public addresses, as they usually do in IPv6.
    pub fn seen_from(interfaces: &[Interface], address: IpAddr) -> Self {
        let address = address.to_canonical();
        let is_near = |interface: &Interface| {
            let (shared_bits, prefix, widest) = match (&interface.addr, address) {
                (IfAddr::V4(own), IpAddr::V4(it)) => {
                    ((own.ip.to_bits() ^ it.to_bits()).leading_zeros(), own.prefixlen, 16)
                }
                (IfAddr::V6(own), IpAddr::V6(it)) => {
                    ((own.ip.to_bits() ^ it.to_bits()).leading_zeros(), own.prefixlen, 48)
                }
                _ => return false,
            };
            // A tunnel's range may hold the addresses that its resolver makes up for all sites.
            let is_a_network = prefix >= widest && !interface.is_p2p();
            interface.ip() == address || (is_a_network && shared_bits >= prefix.into())
        };
        Self::of(address).max(if interfaces.iter().any(is_near) { Self::Private } else { Self::Public })
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            _ if METADATA_V4.contains(&address) => Self::Local,
            [0 | 127 | 224.., ..] | [169, 254, ..] => Self::Local,
            [10, ..] | [172, 16..32, ..] | [192, 168, ..] | [100, 64..128, ..] | [192, 0, 0, _] => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let carried = |high: u16, low: u16| Self::of_v4((u32::from(high) << 16 | u32::from(low)).into());
        match address.segments() {
            // Mapped, NAT64 and 6to4 addresses lead to the IPv4 address inside them.
            [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                carried(high, low)
            }
            // The metadata services of AWS and Google Cloud.
            [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => Self::Local,
            [0xfc00..0xfe00 | 0xfec0..0xff00, ..] | [0x2001, 0, ..] => Self::Private,
            [0x2000..0x4000, ..] => Self::Public,
            _ => Self::Local,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Public => "a public address",
            Self::Private => "a private address",
            Self::Local => "a loopback, link-local or metadata address",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(scope: Scope, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(Scope::of(address.parse().unwrap()), scope, "{address}");
        }
    }

    #[test]
    fn loopback_link_local_and_metadata_addresses_are_local() {
        assert_all(Scope::Local, "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 169.254.169.254 224.0.0.251 255.255.255.255");
        assert_all(Scope::Local, "100.100.100.200 168.63.129.16 :: ::1 fe80::1 ff02::1 fd00:ec2::254 ::7f00:1");
    }

    #[test]
    fn private_ranges_end_where_they_should() {
        assert_all(Scope::Private, "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 100.64.0.0 100.127.0.1 fd12::1");
        assert_all(Scope::Public, "11.0.0.1 172.15.255.255 172.32.0.0 192.169.0.1 100.63.0.1 100.128.0.1 2001:db8::1");
    }

    #[test]
    fn the_hosts_own_public_addresses_and_their_networks_are_private() {
        let mut interfaces = if_addrs::get_if_addrs().unwrap();
        interfaces.retain(Interface::is_loopback);
        interfaces.resize(2, interfaces[0].clone());
        let (ip, netmask) = ("198.51.100.7".parse().unwrap(), "255.255.255.0".parse().unwrap());
        interfaces[0].addr = IfAddr::V4(if_addrs::Ifv4Addr { ip, netmask, prefixlen: 24, broadcast: None });
        let (ip, netmask) = ("2001:db8:1::7".parse().unwrap(), "ffff:ffff:ffff:ffff::".parse().unwrap());
        interfaces[1].addr = IfAddr::V6(if_addrs::Ifv6Addr { ip, netmask, prefixlen: 64, broadcast: None });
        let scope = |address: &str| Scope::seen_from(&interfaces, address.parse().unwrap());
        assert_eq!(["198.51.100.7", "::ffff:198.51.100.200", "2001:db8:1::9"].map(scope), [Scope::Private; 3]);
        assert_eq!(["198.51.101.7", "2001:db8:2::7"].map(scope), [Scope::Public; 2]);
        assert_eq!(scope("127.0.0.1"), Scope::Local);
    }

    #[test]
    fn an_ipv6_address_that_carries_an_ipv4_one_is_judged_by_it() {
        assert_all(Scope::Local, "::ffff:127.0.0.1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:7f00:1::");
        assert_all(Scope::Private, "::ffff:10.0.0.1 64:ff9b::c0a8:101 2002:a00:1::1");
        assert_all(Scope::Public, "::ffff:192.0.2.1 64:ff9b::c000:201");
    }
}
