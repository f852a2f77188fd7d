//! The proxy between real sockets: each test plays both the guest and the servers.

mod direct;
mod gateway;
mod limits;
mod policy;
mod secrets;
mod upstream;

use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::*;
use crate::host::loopback::HOST_ALIAS;
use crate::host::wait;

const DEADLINE: Duration = Duration::from_secs(60);

/// Asks no server. Only the loopback among these is ever dialled.
fn resolve(name: &str) -> io::Result<Vec<IpAddr>> {
    let found = match name {
        "localhost" | "loop.test" => "127.0.0.1",
        "far.test" => "203.0.113.7 2001:db8::7",
        "six.test" => "2001:db8::7",
        "near.test" => "10.1.2.3",
        "mixed.test" => "203.0.113.7 fd00::3",
        "mute.test" => return Err(io::ErrorKind::TimedOut.into()),
        "app.172-18-0-2.test" => "172.18.0.2",
        _ => return Err(io::Error::new(io::ErrorKind::NotFound, "no such name")),
    };
    Ok(found.split(' ').map(|address| address.parse().unwrap()).collect())
}

struct Bench {
    proxy: Proxy,
    folder: tempfile::TempDir,
}

impl Bench {
    fn new(upstream: impl Into<Option<Matcher>>, limits: Limits) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join("proxy")).unwrap();
        let log = Some(Log::at(folder.path().join("log")));
        let proxy = Proxy::new(Policy::open(), log, upstream.into(), resolve, limits).unwrap();
        proxy.open(listener).unwrap();
        proxy.open_gateway(UnixListener::bind(folder.path().join("gateway")).unwrap()).unwrap();
        Self { proxy, folder }
    }

    /// Every name leads to `upstream`, which plays the host's proxy.
    fn restricted(upstream: &Server, public: &[&str], vouched: &[&str]) -> Self {
        let bench = Self::new(Matcher::builder().all(format!("http://{}", upstream.address())).build(), LIMITS);
        bench.proxy.set_policy(policy(public, vouched));
        bench
    }

    /// As `allowed shop.example:443`.
    fn log(&self) -> Vec<String> {
        let events = Log::at(self.folder.path().join("log")).since(jiff::Timestamp::MIN).unwrap();
        let verdict = |allowed| if allowed { "allowed" } else { "refused" };
        events.iter().map(|event| format!("{} {}", verdict(event.allowed), event.destination)).collect()
    }

    fn direct(limits: Limits) -> Self {
        Self::new(Matcher::builder().build(), limits)
    }

    /// A new guest connection that has sent `text`.
    fn send(&self, text: &str) -> UnixStream {
        let mut guest = UnixStream::connect(self.folder.path().join("proxy")).unwrap();
        guest.set_read_timeout(Some(DEADLINE)).unwrap();
        guest.set_write_timeout(Some(DEADLINE)).unwrap();
        guest.write_all(text.as_bytes()).unwrap();
        guest
    }

    /// The guest's end and the server's end of an open tunnel.
    fn tunnel(&self, server: &Server) -> (UnixStream, TcpStream) {
        let mut guest = self.send(&connect(&server.alias()));
        let far_end = server.accept();
        assert!(head(&mut guest).starts_with("HTTP/1.1 200"));
        (guest, far_end)
    }

    fn hosts(&self) -> Vec<String> {
        let name = |to: Destination| if to.is_web() { to.host.to_string() } else { to.to_string() };
        self.proxy.take_reached().into_iter().map(name).collect()
    }
}

struct Server(TcpListener);

impl Server {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// What a guest calls it.
    fn alias(&self) -> String {
        format!("{HOST_ALIAS}:{}", self.address().port())
    }

    fn accept(&self) -> TcpStream {
        let (stream, _) = wait::until("a connection", DEADLINE, || Ok(self.0.accept().ok())).unwrap();
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        stream
    }

    /// As an upstream proxy: grants a tunnel to `authority`.
    fn accept_tunnel(&self, authority: &str) -> TcpStream {
        let mut stream = self.accept();
        assert!(head(&mut stream).starts_with(&format!("CONNECT {authority} ")));
        say(&mut stream, "HTTP/1.1 200 OK\r\n\r\n");
        stream
    }

    fn was_left_alone(&self) -> bool {
        self.0.accept().is_err()
    }
}

fn policy(public: &[&str], vouched: &[&str]) -> Policy {
    let rules = |rules: &[&str]| rules.iter().map(|rule| rule.parse().unwrap()).collect();
    Policy { public: rules(public), vouched: rules(vouched), remedy: Some("allow".to_owned()), ..Policy::default() }
}

/// The client's side of TLS for `name`, trusting `authority` alone.
fn tls_client(name: &str, authority: &Authority) -> rustls::ClientConnection {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.certificate.as_bytes()).unwrap()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(certificates::crypto_provider());
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    rustls::ClientConnection::new(Arc::new(config.with_no_client_auth()), name.to_owned().try_into().unwrap()).unwrap()
}

fn connect(authority: &str) -> String {
    format!("CONNECT {authority} HTTP/1.1\r\n\r\n")
}

fn get(authority: &str, path: &str) -> String {
    format!("GET http://{authority}{path} HTTP/1.1\r\n\r\n")
}

fn say(stream: &mut impl Write, text: &str) {
    stream.write_all(text.as_bytes()).unwrap();
}

fn read_bytes(stream: &mut impl Read, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

/// Reads up to and including `end`, and no further.
fn read_through(stream: &mut impl Read, end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        bytes.extend(read_bytes(stream, 1));
    }
    String::from_utf8(bytes).unwrap()
}

fn head(stream: &mut impl Read) -> String {
    read_through(stream, "\r\n\r\n")
}

/// All that comes until the other side closes.
fn rest(stream: &mut impl Read) -> String {
    io::read_to_string(stream).unwrap()
}

/// Reads a request, answers it with `body`, and returns the request.
fn answer(stream: &mut TcpStream, body: &str) -> String {
    let request = head(stream);
    say(stream, &format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    request
}

/// The reason in a 502 answer.
fn reason(guest: &mut UnixStream) -> String {
    let head = head(guest);
    assert!(head.starts_with("HTTP/1.1 502") && head.contains("text/plain"), "{head}");
    read_through(guest, "\n")
}
