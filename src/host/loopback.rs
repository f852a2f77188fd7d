//! The host's own loopback: how to recognise it, and what guests call it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use url::Host;

/// The name under which a guest reaches the host's loopback, through the proxy.
pub const HOST_ALIAS: &str = "host.bothy.internal";

/// All to which `localhost` may lead. A host can be without IPv6.
pub fn addresses(port: u16) -> impl Iterator<Item = SocketAddr> {
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    std::iter::once((Ipv4Addr::LOCALHOST, port).into()).chain(has_ipv6.then(|| (Ipv6Addr::LOCALHOST, port).into()))
}

/// Judges by the spelling alone, with no lookup.
pub fn is_loopback<S: AsRef<str>>(host: &Host<S>) -> bool {
    match host {
        Host::Domain(name) => name.as_ref().trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.to_canonical().is_loopback(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_by_name_and_by_address() {
        for host in ["localhost", "LOCALHOST.", "cache.localhost", "127.0.0.1", "127.8.0.1", "[::1]", "[::ffff:7f00:1]"]
        {
            assert!(is_loopback(&Host::parse(host).unwrap()), "{host}");
        }
        for host in ["localhost.example", "notlocalhost", "127.0.0.1.example", "192.0.2.1", "[2001:db8::1]"] {
            assert!(!is_loopback(&Host::parse(host).unwrap()), "{host}");
        }
    }
}
