//! A network namespace with no route out, in which the test's own listeners play the internet and the local network.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use simple_dns::rdata::{RData, TXT};
use simple_dns::{CLASS, Packet, PacketFlag, RCODE, ResourceRecord};

use super::{DEADLINE, SHORT_DEADLINE, Scenario, write};

const MARK: &str = "BOTHY_TEST_CLOSED_NETWORK";
/// The internet gets routes and no addresses, since an interface's address would be the host's own.
const SET_UP: &str = r#"
    ip link set lo up
    for far in 203.0.113.0/24 2001:db8:1::/48; do ip route add local $far dev lo; done
    for near in 10.9.0.5 100.64.0.5 169.254.7.7 198.51.100.7/24 fd00::5; do ip address add $near dev lo; done
    echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
    mount --bind resolv.conf /etc/resolv.conf
    exec setpriv --ambient-caps -all --inh-caps -all "$@"
"#;
const NAMES: [(&str, &str); 6] = [
    ("far.test", "203.0.113.10"),
    ("six.test", "2001:db8:1::10"),
    ("near.test", "10.9.0.5"),
    ("near6.test", "fd00::5"),
    ("mirror.test", "10.9.0.5"),
    ("fickle.test", "203.0.113.11"),
];

pub(super) fn is_inside() -> bool {
    std::env::var_os(MARK).is_some()
}

#[derive(Clone, Default)]
pub struct ClosedNetwork {
    /// The addresses that were connected to, and the names that were asked for.
    visits: Arc<Mutex<Vec<SocketAddr>>>,
    lookups: Arc<Mutex<Vec<String>>>,
    /// Takes the place of what `fickle.test` resolves to.
    pub fickle: Arc<Mutex<Option<&'static str>>>,
}

impl ClosedNetwork {
    /// Outside, it runs the calling test again inside, and returns `None`.
    pub fn enter(scenario: &Scenario, ports: &[u16]) -> Option<Self> {
        if is_inside() {
            return Some(Self::serve(ports));
        }
        scenario.build_image("");
        write(scenario.dir.join("resolv.conf"), "nameserver 127.0.0.1\n");
        let unshare =
            scenario.command("unshare").words("--map-current-user --keep-caps --net --mount sh -ec").arg(SET_UP);
        let test = unshare.arg("sh").arg(std::env::current_exe().unwrap()).words("--ignored --nocapture --exact");
        let test = test.arg(thread::current().name().unwrap()).env(MARK, "1").limit(DEADLINE * 2);
        let upstream = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
        upstream.into_iter().fold(test, |test, name| test.without_env(name)).ok().says("1 passed");
        None
    }

    pub fn take_visits(&self) -> Vec<String> {
        self.visits.lock().unwrap().drain(..).map(|address| address.to_string()).collect()
    }

    pub fn was_asked_for(&self, name: &str) -> bool {
        self.lookups.lock().unwrap().iter().any(|asked| asked == name)
    }

    fn serve(ports: &[u16]) -> Self {
        let network = Self::default();
        let (names, socket) = (network.clone(), UdpSocket::bind("127.0.0.1:53").unwrap());
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, asker)) = socket.recv_from(&mut query) {
                socket.send_to(&names.resolve(&query[..length]), asker).unwrap();
            }
        });
        for port in ports {
            let (pages, listener) = (network.clone(), TcpListener::bind(("::", *port)).unwrap());
            thread::spawn(move || listener.incoming().flatten().for_each(|client| pages.answer(client)));
        }
        network
    }

    fn resolve(&self, query: &[u8]) -> Vec<u8> {
        let mut reply = Packet::parse(query).unwrap().into_reply();
        reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
        let question = reply.questions[0].clone();
        let name = question.qname.to_string();
        self.lookups.lock().unwrap().push(name.clone());
        let changed = self.fickle.lock().unwrap().filter(|_| name == "fickle.test");
        let address = changed.or(NAMES.iter().find(|(known, _)| *known == name).map(|(_, address)| *address));
        let data = address.map(|address| match address.parse().unwrap() {
            IpAddr::V4(address) => [RData::A(address.into()), RData::TXT(TXT::new().with_string("a-text").unwrap())],
            IpAddr::V6(address) => [RData::AAAA(address.into()), RData::TXT(TXT::new().with_string("-").unwrap())],
        });
        let records =
            data.into_iter().flatten().map(|data| ResourceRecord::new(question.qname.clone(), CLASS::IN, 0, data));
        reply.answers.extend(records.filter(|record| record.match_qtype(question.qtype)));
        *reply.rcode_mut() = if address.is_some() { RCODE::NoError } else { RCODE::NameError };
        reply.build_bytes_vec().unwrap()
    }

    /// With the address that was reached, or for `/to/URL` with a redirect.
    fn answer(&self, client: std::net::TcpStream) {
        let own = client.local_addr().unwrap();
        let own = SocketAddr::new(own.ip().to_canonical(), own.port());
        self.visits.lock().unwrap().push(own);
        thread::spawn(move || {
            client.set_read_timeout(Some(SHORT_DEADLINE))?;
            let head =
                Vec::from_iter(BufReader::new(&client).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let target = head.first().and_then(|line| line.split(' ').nth(1)?.strip_prefix("/to/"));
            let status = target.map_or("200 OK".to_owned(), |url| format!("302 Found\r\nLocation: http://{url}"));
            write!(&client, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{own}")
        });
    }
}
