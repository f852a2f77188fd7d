use std::net::{Ipv4Addr, SocketAddrV4};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, Question, RCODE, TYPE};

use super::*;
use crate::network::scope::Scope;
use crate::protocol::gateway::Errand;
use crate::protocol::message;
use crate::protocol::request::{Reply, Request};

fn public() -> Policy {
    Policy { others: Some(Scope::Public), link_remedy: Some("link".to_owned()), ..policy(&[], &[]) }
}

impl Bench {
    fn errand(&self, errand: &Errand) -> UnixStream {
        let mut guest = UnixStream::connect(self.folder.path().join("gateway")).unwrap();
        guest.set_read_timeout(Some(DEADLINE)).unwrap();
        message::write(&mut guest, errand).unwrap();
        guest
    }

    fn ask(&self, name: &str, kind: TYPE) -> Result<Vec<Ipv4Addr>, RCODE> {
        let mut query = Packet::new_query(7);
        query.questions.push(Question::new(Name::new_unchecked(name), kind.into(), CLASS::IN.into(), false));
        let errand = Errand::Lookup { query: query.build_bytes_vec().unwrap(), over_udp: true };
        let bytes: Vec<u8> = message::read(&mut self.errand(&errand)).unwrap();
        let reply = Packet::parse(&bytes).unwrap();
        let address = |data: &RData| if let RData::A(it) = data { it.address.into() } else { panic!("{data:?}") };
        let addresses = reply.answers.iter().map(|record| address(&record.rdata)).collect();
        if reply.rcode() == RCODE::NoError { Ok(addresses) } else { Err(reply.rcode()) }
    }

    fn address_of(&self, name: &str) -> Ipv4Addr {
        self.ask(name, TYPE::A).unwrap()[0]
    }

    fn dial(&self, address: Ipv4Addr, port: u16) -> UnixStream {
        self.errand(&Errand::Connect(SocketAddrV4::new(address, port)))
    }

    fn remedies(&self) -> Vec<String> {
        let events = Log::at(self.folder.path().join("log")).since(jiff::Timestamp::MIN).unwrap();
        events.into_iter().filter_map(|event| event.remedy).collect()
    }
}

fn is_let_through(guest: &mut UnixStream) -> bool {
    message::read::<()>(guest).is_ok()
}

#[test]
fn only_a_public_name_gets_its_real_address_and_only_without_an_allowlist() {
    let bench = Bench::direct(LIMITS);
    bench.proxy.set_policy(public());
    assert_eq!(bench.ask("FAR.test", TYPE::A), Ok(vec![Ipv4Addr::new(203, 0, 113, 7)]));
    assert_eq!(bench.ask("loop.test", TYPE::A), Ok(vec![Ipv4Addr::LOCALHOST]));
    assert_eq!(
        (bench.ask("far.test", TYPE::AAAA), bench.ask("none.test", TYPE::A)),
        (Ok(vec![]), Err(RCODE::NameError))
    );
    assert_eq!(bench.ask("mute.test", TYPE::A), Err(RCODE::ServerFailure));
    assert_eq!(bench.address_of("app.172-18-0-2.test"), Ipv4Addr::new(172, 18, 0, 2));
    assert_eq!(bench.ask("3.2.1.10.in-addr.arpa", TYPE::PTR), Err(RCODE::NameError));
    for name in ["near.test", "mixed.test", "six.test", HOST_ALIAS, "api.bothy.internal"] {
        assert!(names::is_made_up(bench.address_of(name)), "{name}");
    }
    bench.proxy.set_policy(policy(&["far.test"], &[]));
    assert!(["far.test", "none.test"].iter().all(|name| names::is_made_up(bench.address_of(name))));
    assert_eq!(bench.ask("far.test", TYPE::TXT), Ok(vec![]));
}

#[test]
fn a_refused_connection_is_never_accepted_and_its_remedy_works() {
    let (bench, server) = (Bench::direct(LIMITS), Server::new());
    let port = server.address().port();
    bench.proxy.set_policy(public());
    for address in [Ipv4Addr::LOCALHOST, Ipv4Addr::new(192, 168, 5, 2), bench.address_of(HOST_ALIAS)] {
        assert!(!is_let_through(&mut bench.dial(address, port)));
    }
    assert!(server.was_left_alone());
    assert_eq!(bench.remedies(), vec![format!("allow host:{port}"); 3]);

    // As after a new helper, which has not been asked for the name.
    let (address, bench) = (bench.address_of(HOST_ALIAS), Bench::direct(LIMITS));
    bench.proxy.set_policy(Policy { others: Some(Scope::Public), ..policy(&[], &[&format!("host:{port}")]) });
    let mut guest = bench.dial(address, port);
    say(&mut server.accept(), "hello");
    assert!(is_let_through(&mut guest));
    assert_eq!(rest(&mut guest), "hello");
}

#[test]
fn an_upstream_proxy_is_no_way_to_a_name_that_the_host_knows_to_be_near() {
    let upstream = Server::new();
    let bench = Bench::restricted(&upstream, &[], &[]);
    bench.proxy.set_policy(public());
    for name in ["loop.test", "near.test", "mixed.test", "wiki", "wiki.corp", "metadata.cloud.internal"] {
        assert!(!is_let_through(&mut bench.dial(bench.address_of(name), 5432)), "{name}");
        assert!(head(&mut bench.send(&get(name, "/"))).starts_with("HTTP/1.1 403"), "{name}");
    }
    assert!(upstream.was_left_alone());
    assert_eq!(bench.remedies()[..3], ["allow host:5432", "allow host:80", "allow near.test:5432"]);
    for name in ["far.test", "unknown.test"] {
        let mut guest = bench.dial(bench.address_of(name), 5432);
        upstream.accept_tunnel(&format!("{name}:5432"));
        assert!(is_let_through(&mut guest));
    }
}

#[test]
fn a_port_check_of_a_refused_name_fails_on_every_port() {
    let upstream = Server::new();
    let bench = Bench::restricted(&upstream, &["far.test", "near.test"], &[]);
    for (name, port) in ["other.test", "near.test"].into_iter().flat_map(|name| [22, 80, 443].map(|port| (name, port)))
    {
        assert!(!is_let_through(&mut bench.dial(bench.address_of(name), port)), "{name}:{port}");
    }
    assert!(is_let_through(&mut bench.dial(bench.address_of("far.test"), 80)));
}

#[test]
fn a_connection_may_rest_until_the_guest_has_left_it() {
    let (bench, server) = (Bench::direct(Limits { idle: Duration::from_millis(40), ..LIMITS }), Server::new());
    let mut guest = bench.dial(Ipv4Addr::LOCALHOST, server.address().port());
    let mut far_end = server.accept();
    assert!(is_let_through(&mut guest));
    // This one is not left to rest, so the limit has passed when it ends.
    rest(&mut bench.send(""));
    say(&mut far_end, "late");
    assert_eq!(read_bytes(&mut guest, 4), b"late");
    guest.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(&mut guest), "");
}

#[test]
fn a_link_leads_to_one_port_of_another_guest_until_it_is_ended() {
    let bench = Bench::direct(LIMITS);
    let socket = bench.folder.path().join("other");
    let other = UnixListener::bind(&socket).unwrap();
    bench.proxy.set_policy(Policy { links: [(Destination::of_vm("api", 80).unwrap(), socket)].into(), ..public() });
    let address = bench.address_of("api.bothy.internal");
    assert!(!is_let_through(&mut bench.dial(address, 81)));
    assert_eq!(bench.remedies(), ["link api:81"]);

    let mut guest = bench.dial(address, 80);
    other.set_nonblocking(true).unwrap();
    let (mut far_end, _) = wait::until("the link", DEADLINE, || Ok(other.accept().ok())).unwrap();
    assert!(matches!(message::read(&mut far_end).unwrap(), Request::Connect(80)));
    message::write(&mut far_end, &Reply::Ok(())).unwrap();
    say(&mut far_end, "hello");
    assert!(is_let_through(&mut guest));
    assert_eq!(read_bytes(&mut guest, 5), b"hello");
    bench.proxy.set_policy(public());
    assert_eq!(rest(&mut guest), "");
}

#[test]
fn no_damaged_query_ends_the_proxy() {
    let bench = Bench::direct(LIMITS);
    bench.proxy.set_policy(Policy::default());
    let whole = b"\0\x07\x01\0\0\x01\0\0\0\0\0\x01\x03far\x04test\0\0\x01\0\x01\0\0\x29\x10\0\0\0\0\0\0\0";
    for (at, byte) in (0..whole.len()).flat_map(|at| [0, 1, 0x3f, 0xc0, 0xff].map(|byte| (at, byte))) {
        let mut query = whole.to_vec();
        query[at] = byte;
        let answer: Vec<u8> = message::read(&mut bench.errand(&Errand::Lookup { query, over_udp: true })).unwrap();
        assert!((12..=512).contains(&answer.len()), "{at} {byte}");
    }
}
