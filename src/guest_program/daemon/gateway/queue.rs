//! The kernel's queue of packets that wait for a verdict, over netlink.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, read, write};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::guest_program::daemon::network::when_free;
use crate::guest_program::kernel;
use crate::protocol::gateway::QUEUE;

// From `linux/netlink.h` and `linux/netfilter/nfnetlink_queue.h`.
const ERROR: u16 = 2;
const PACKET: u16 = 3 << 8;
const VERDICT: u16 = PACKET | 1;
const CONFIGURE: u16 = PACKET | 2;
const REQUEST: u16 = 1;
const ACKNOWLEDGE: u16 = 4;
const BIND: (u16, &[u8]) = (1, &[1, 0, 0, 0]);
const UNBIND: (u16, &[u8]) = (1, &[2, 0, 0, 0]);
/// The first 64 bytes of a packet, which reach past its ports.
const COPY_HEADERS: (u16, &[u8]) = (2, &[0, 0, 0, 64, 2]);
const ITS_ID: u16 = 1;
const ITS_VERDICT: u16 = 2;
const ITS_MARK: u16 = 3;
const ITS_BYTES: u16 = 10;
const DROP: u32 = 0;
const ACCEPT: u32 = 1;
const REPEAT: u32 = 4;
/// netlink's and netfilter's.
const HEADERS: usize = 20;

pub struct Queue(AsyncFd<OwnedFd>);

#[derive(Debug, PartialEq)]
pub struct Packet {
    pub id: [u8; 4],
    /// From and to.
    pub ends: Option<(SocketAddrV4, SocketAddrV4)>,
}

impl Queue {
    pub async fn open() -> io::Result<Self> {
        let bound = when_free(|| {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(netlink::NETFILTER))?;
            // Room for thousands of connections that begin at once.
            rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, 4 << 20)?;
            write(&socket, &message(CONFIGURE, REQUEST | ACKNOWLEDGE, &[BIND, COPY_HEADERS]))?;
            let mut answer = [0; 512];
            // A packet that comes before the answer shows as well that the queue is bound.
            rustix::net::recv(&socket, &mut answer, rustix::net::RecvFlags::PEEK)?;
            let code = i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]);
            match (answer[4..6] == ERROR.to_ne_bytes() && code != 0).then(|| Errno::from_raw_os_error(-code)) {
                None => Ok(socket),
                Some(Errno::PERM | Errno::BUSY) => Err(io::ErrorKind::AddrInUse.into()),
                Some(other) => Err(other.into()),
            }
        });
        let socket =
            bound.await.map_err(|error| io::Error::other(format!("cannot take the kernel's queue: {error}")))?;
        kernel::watch(socket).map(Self)
    }

    /// At once, whoever still holds it.
    pub fn close(&self) {
        let _ = write(&self.0, &message(CONFIGURE, REQUEST, &[UNBIND]));
    }

    pub async fn receive(&self) -> io::Result<Packet> {
        let mut bytes = [0; 512];
        loop {
            let length = self.0.async_io(Interest::READABLE, |socket| Ok(read(socket, &mut bytes)?)).await?;
            if let Some(packet) = parse(&bytes[..length]) {
                return Ok(packet);
            }
        }
    }

    /// With a mark it meets the same rules again, which then redirect it.
    pub fn release(&self, id: [u8; 4], mark: Option<u32>) -> io::Result<()> {
        self.decide(id, mark.map_or(ACCEPT, |_| REPEAT), mark)
    }

    pub fn discard(&self, id: [u8; 4]) -> io::Result<()> {
        self.decide(id, DROP, None)
    }

    fn decide(&self, id: [u8; 4], verdict: u32, mark: Option<u32>) -> io::Result<()> {
        let (verdict, mark) = ([verdict.to_be_bytes(), id].concat(), mark.map(u32::to_be_bytes));
        let mut attributes = vec![(ITS_VERDICT, &verdict[..])];
        attributes.extend(mark.as_ref().map(|mark| (ITS_MARK, &mark[..])));
        Ok(write(&self.0, &message(VERDICT, REQUEST, &attributes)).map(drop)?)
    }
}

fn message(kind: u16, flags: u16, attributes: &[(u16, &[u8])]) -> Vec<u8> {
    let mut bytes = [&[0; 4][..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 10], &QUEUE.to_be_bytes()].concat();
    for (name, value) in attributes {
        bytes.extend([&(4 + value.len() as u16).to_ne_bytes()[..], &name.to_ne_bytes(), value].concat());
        bytes.resize(bytes.len().next_multiple_of(4), 0);
    }
    let length = bytes.len() as u32;
    bytes[..4].copy_from_slice(&length.to_ne_bytes());
    bytes
}

fn parse(message: &[u8]) -> Option<Packet> {
    let mut rest = message.get(HEADERS..).filter(|_| message[4..6] == PACKET.to_ne_bytes())?;
    let (mut id, mut ends) = (None, None);
    while let [a, b, c, d, ..] = *rest {
        let length = usize::from(u16::from_ne_bytes([a, b]));
        match (u16::from_ne_bytes([c, d]), rest.get(4..length)?) {
            (ITS_ID, value) => id = value.first_chunk().copied(),
            (ITS_BYTES, value) => ends = ends_of(value),
            _ => {}
        }
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(Packet { id: id?, ends })
}

fn ends_of(packet: &[u8]) -> Option<(SocketAddrV4, SocketAddrV4)> {
    let ports = usize::from(packet.first()? & 0xf) * 4;
    let end = |address: usize, port: usize| {
        let address = Ipv4Addr::from(*packet.get(address..)?.first_chunk::<4>()?);
        Some(SocketAddrV4::new(address, u16::from_be_bytes(*packet.get(port..)?.first_chunk()?)))
    };
    end(12, ports).zip(end(16, ports + 2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ports_are_found_behind_an_address_header_with_options() {
        let header =
            [&[0x46][..], &[0; 11], &[172, 17, 0, 2], &[192, 0, 2, 9], &[0; 4], &[0x9c, 0x40, 1, 187]].concat();
        let packet = message(PACKET, 0, &[(ITS_ID, &[0, 0, 1, 2, 8, 0, 3]), (6, &[0; 4]), (ITS_BYTES, &header)]);
        let ends = Some(("172.17.0.2:40000".parse().unwrap(), "192.0.2.9:443".parse().unwrap()));
        assert_eq!(parse(&packet), Some(Packet { id: [0, 0, 1, 2], ends }));
        assert_eq!(parse(&message(ERROR, 0, &[(ITS_ID, &[0; 7])])), None);
    }
}
