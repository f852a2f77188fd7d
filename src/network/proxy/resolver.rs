//! Answering a guest's DNS queries. Under an allowlist none leaves the host, so they are no way out.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use hyper::Uri;
use simple_dns::rdata::{OPT, RData};
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use super::names::is_made_up;
use super::{Shared, dial};
use crate::host::locked;
use crate::network::destination::Destination;
use crate::network::scope::Scope;

/// What any asker takes in a datagram, unless it says more.
const SMALL_DATAGRAM: u16 = 512;
const LARGE_DATAGRAM: u16 = 1232;
/// For each of the host's name servers.
const SERVER_LIMIT: Duration = Duration::from_secs(2);

type Records = Result<Vec<ResourceRecord<'static>>, RCODE>;

pub async fn answer(shared: &Shared, query: &[u8], over_udp: bool) -> io::Result<Vec<u8>> {
    let id = u16::from_be_bytes(*query.first_chunk().ok_or(io::ErrorKind::InvalidData)?);
    let mut reply = Packet::new_reply(id);
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    // Names unfold to many times their bytes, so little is parsed and less is kept.
    let parsed = Some(query).filter(|query| query.len() <= LARGE_DATAGRAM.into()).map(Packet::parse);
    let (question, stated_room) = parsed.and_then(Result::ok).map_or((None, 0), |query| {
        (query.questions.first().cloned(), query.opt().map_or(0, |options| options.udp_packet_size))
    });
    reply.questions.extend(question);
    let found = match reply.questions.first() {
        Some(question) => records(shared, question).await,
        None => Err(RCODE::NotImplemented),
    };
    match found {
        Ok(records) => reply.answers = records,
        Err(code) => *reply.rcode_mut() = code,
    }
    let room = if over_udp { stated_room.max(SMALL_DATAGRAM) } else { u16::MAX };
    if bytes_of(&reply)?.len() > room.into() {
        reply.answers.clear();
        reply.set_flags(PacketFlag::TRUNCATION);
    }
    bytes_of(&reply)
}

async fn records(shared: &Shared, question: &Question<'_>) -> Records {
    let name = Destination::parse(&question.qname.to_string(), 443).filter(|name| name.address().is_none());
    let name = name.ok_or(RCODE::NameError)?;
    let (reach, learns) = {
        let policy = shared.policy.borrow();
        (policy.others.filter(|_| name.vm().is_none() && !name.is_on_host()), policy.learns)
    };
    let addresses = match (question.qtype, reach) {
        (QTYPE::TYPE(TYPE::A), _) if name.is_on_host() && !name.is_host_alias() => vec![Ipv4Addr::LOCALHOST],
        (QTYPE::TYPE(TYPE::A), Some(reach)) if !learns && !must_be_known(shared, &name, reach) => {
            real_addresses(shared, &name, reach).await?
        }
        (QTYPE::TYPE(TYPE::A), _) => vec![locked(&shared.names).make_up(&name.bare_host())],
        // A guest has no IPv6 route. A name that has only such addresses gets a made-up one.
        (QTYPE::TYPE(TYPE::AAAA), _) => Vec::new(),
        (QTYPE::TYPE(TYPE::PTR), Some(Scope::Public)) if !is_a_public_reverse(&name) => return Err(RCODE::NameError),
        (QTYPE::TYPE(_), Some(_)) => return pass_on(question).await,
        _ => Vec::new(),
    };
    // They do not last, since the next answer depends on the policy.
    let record =
        |address: Ipv4Addr| ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, RData::A(address.into()));
    Ok(addresses.into_iter().map(|address| record(address).into_owned()).collect())
}

/// A secret is bound to it, or an upstream proxy and its exceptions go by it.
fn must_be_known(shared: &Shared, name: &Destination, reach: Scope) -> bool {
    let is_bound = locked(&shared.interception).iter().flat_map(|it| it.hosts()).any(|bound| bound.host == name.host);
    let takes =
        |site| shared.upstream.as_ref().is_none_or(|upstream| upstream.intercept(&Uri::from_static(site)).is_some());
    is_bound || (reach < Scope::Local && ["https://any.invalid", "http://any.invalid"].into_iter().any(takes))
}

async fn real_addresses(shared: &Shared, name: &Destination, reach: Scope) -> Result<Vec<Ipv4Addr>, RCODE> {
    let code = |error: io::Error| {
        if error.kind() == io::ErrorKind::NotFound { RCODE::NameError } else { RCODE::ServerFailure }
    };
    let found = shared.lookups.addresses(name).await.map_err(code)?;
    let usable = Vec::from_iter(found.iter().filter_map(|address| match address {
        IpAddr::V4(address) if !is_made_up(*address) => Some(*address),
        _ => None,
    }));
    // People use such names for the machine that they are on, which is the guest.
    if found.iter().all(IpAddr::is_loopback) {
        return Ok(vec![Ipv4Addr::LOCALHOST]);
    }
    // As those of nip.io do, often for a container in the guest. The answer tells it nothing new.
    let spelled = name.bare_host().replace('-', ".");
    if !usable.is_empty() && usable.iter().all(|address| spelled.contains(&address.to_string())) {
        return Ok(usable);
    }
    let is_within_reach = dial::closest(found).is_ok_and(|closest| closest.is_some_and(|(scope, _)| scope <= reach));
    let mut names = locked(&shared.names);
    if usable.is_empty() || !is_within_reach {
        return Ok(vec![names.make_up(&name.bare_host())]);
    }
    usable.iter().for_each(|address| names.note(*address, &name.bare_host()));
    Ok(usable)
}

/// Others would list the names on the local network.
fn is_a_public_reverse(name: &Destination) -> bool {
    let reversed = name.bare_host().strip_suffix(".in-addr.arpa").and_then(|octets| octets.parse::<Ipv4Addr>().ok());
    let address = reversed.map(|reversed| IpAddr::V4(reversed.to_bits().swap_bytes().into()));
    matches!(dial::closest(address), Ok(Some((Scope::Public, _))))
}

/// The system's resolver gives only addresses, so records such as SRV and TXT come from its servers.
async fn pass_on(question: &Question<'_>) -> Records {
    let settings = std::fs::read("/etc/resolv.conf").map(resolv_conf::Config::parse);
    let servers = settings.into_iter().flatten().flat_map(|settings| settings.get_nameservers_or_local());
    for server in Vec::from_iter(servers.map(|server| SocketAddr::new(server.into(), 53))) {
        if let Ok(Ok(records)) = timeout(SERVER_LIMIT, ask(server, question)).await {
            return records;
        }
    }
    Err(RCODE::ServerFailure)
}

async fn ask(server: SocketAddr, question: &Question<'_>) -> io::Result<Records> {
    let mut query = Packet::new_query(getrandom::u32().map_err(io::Error::other)? as u16);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(question.clone());
    *query.opt_mut() = Some(OPT { opt_codes: Vec::new(), udp_packet_size: LARGE_DATAGRAM, version: 0 });
    let (id, query) = (query.id(), bytes_of(&query)?);

    let own: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, mut bytes) = (UdpSocket::bind((own, 0)).await?, Vec::with_capacity(LARGE_DATAGRAM.into()));
    socket.connect(server).await?;
    socket.send(&query).await?;
    socket.recv_buf(&mut bytes).await?;
    if simple_dns::header_buffer::has_flags(&bytes, PacketFlag::TRUNCATION).map_err(io::Error::other)? {
        let mut stream = TcpStream::connect(server).await?;
        stream.write_all(&[&(query.len() as u16).to_be_bytes(), &query[..]].concat()).await?;
        bytes = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut bytes).await?;
    }
    let reply = Packet::parse(&bytes).ok().filter(|reply| reply.id() == id).ok_or(io::ErrorKind::InvalidData)?;
    match reply.rcode() {
        RCODE::NoError => Ok(Ok(reply.answers.into_iter().map(ResourceRecord::into_owned).collect())),
        RCODE::NameError => Ok(Err(RCODE::NameError)),
        _ => Err(io::ErrorKind::Other.into()),
    }
}

fn bytes_of(packet: &Packet) -> io::Result<Vec<u8>> {
    packet.build_bytes_vec_compressed().map_err(io::Error::other)
}
