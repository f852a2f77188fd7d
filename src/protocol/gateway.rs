//! A guest's connections and name lookups, which the guest program hands to the host.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

/// The guest's own address in a /16 that is reserved for benchmarks. The host makes up addresses in the rest of it.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
pub const CONNECTIONS_PORT: u16 = 61081;
/// Port 53 leads here, and so stays free for the user's own servers.
pub const LOOKUPS_PORT: u16 = 61053;
/// The kernel's queue, in which the first packet of a connection waits for the host's answer.
pub const QUEUE: u16 = 6108;
/// Is put on that packet if the host has got through.
pub const MARK: u32 = 0x0b07_0000;
/// The longest DNS message, with room for what is around it.
pub const MAX_ERRAND_BYTES: usize = (64 << 10) + 16;

/// Follows [`Address::Gateway`](super::request::Address::Gateway) on a stream.
#[derive(Deserialize, Serialize)]
pub enum Errand {
    /// The host ends the stream, or sends an empty message and then carries the connection.
    Connect(SocketAddrV4),
    /// Both it and the answer are DNS messages.
    Lookup { query: Vec<u8>, over_udp: bool },
}
