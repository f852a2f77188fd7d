use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ClientConnection, ServerConfig, ServerConnection, StreamOwned};

use super::*;

const SITE: &str = "api.example";
const BEARER: &str = "Authorization: Bearer placeholder";

/// A proxy with the secret `real` bound to [`SITE`], which lies behind `upstream`.
struct Bound {
    bench: Bench,
    upstream: Server,
    of_vm: Authority,
    of_site: Authority,
}

impl Bound {
    fn new(read_only: bool) -> Self {
        Self::with_value("real", read_only)
    }

    fn with_value(value: &str, read_only: bool) -> Self {
        let upstream = Server::new();
        let bench = Bench::restricted(&upstream, &[SITE], &[]);
        let (of_vm, of_site) = (Authority::generate("vm").unwrap(), Authority::generate("site").unwrap());
        let hosts = [Destination::parse(SITE, 443).unwrap()].into();
        let (name, placeholder, remedy) = ("TOKEN".into(), "placeholder".into(), "sync".into());
        let binding = Binding { name, placeholder, value: value.into(), hosts, read_only, remedy };
        bench.proxy.set_bindings_trusting(&of_vm, vec![binding], &of_site.certificate).unwrap();
        Self { bench, upstream, of_vm, of_site }
    }

    fn send(&self, request_line: &str, headers: &str) -> StreamOwned<ClientConnection, UnixStream> {
        let mut guest = StreamOwned::new(tls_client(SITE, &self.of_vm), self.bench.send(""));
        say(&mut guest, &format!("{request_line} HTTP/1.1\r\nHost: evil.example\r\n{headers}\r\n\r\n"));
        guest
    }

    fn accept(&self, name: &str, authority: &Authority) -> StreamOwned<ServerConnection, TcpStream> {
        let (certificate, key) = authority.certify(name).unwrap();
        let config = ServerConfig::builder_with_provider(certificates::crypto_provider());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let connection = ServerConnection::new(Arc::new(config.with_single_cert(vec![certificate], key).unwrap()));
        StreamOwned::new(connection.unwrap(), self.upstream.accept_tunnel(&format!("{name}:443")))
    }
}

#[test]
fn a_placeholder_is_swapped_in_headers_and_in_basic_auth_and_swapped_back() {
    let bound = Bound::new(false);
    let basic = |password: &str| format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("me:{password}")));
    let mut guest = bound.send("POST /placeholder", &format!("X-Key: a placeholder b\r\n{}", basic("placeholder")));
    let mut site = bound.accept(SITE, &bound.of_site);
    let expected =
        format!("POST /placeholder HTTP/1.1\r\nHost: {SITE}\r\nX-Key: a real b\r\n{}\r\n\r\n", basic("real"));
    assert_eq!(head(&mut site), expected);
    say(&mut site, "HTTP/1.1 200 OK\r\nX-Echo: real\r\nContent-Length: 0\r\n\r\n");
    assert!(head(&mut guest).contains("X-Echo: placeholder"));
}

#[test]
fn nothing_is_swapped_without_tls_or_toward_another_host() {
    let bound = Bound::new(false);
    for authority in [SITE.to_owned(), format!("{SITE}:443")] {
        let _guest = bound.bench.send(&format!("GET http://{authority}/ HTTP/1.1\r\n{BEARER}\r\n\r\n"));
        assert!(answer(&mut bound.upstream.accept(), "").contains(BEARER));
    }
    thread::scope(|scope| {
        let site = scope.spawn(|| head(&mut bound.accept("sub.api.example", &bound.of_site)));
        let mut guest = StreamOwned::new(tls_client("sub.api.example", &bound.of_site), bound.bench.send(""));
        say(&mut guest, &format!("GET / HTTP/1.1\r\n{BEARER}\r\n\r\n"));
        assert!(site.join().unwrap().contains(BEARER));
    });
}

#[test]
fn a_server_that_the_host_does_not_trust_gets_nothing() {
    let bound = Bound::new(false);
    let mut guest = bound.send("GET /", BEARER);
    assert!(bound.accept(SITE, &bound.of_vm).read(&mut [0]).is_err());
    assert!(head(&mut guest).starts_with("HTTP/1.1 502"));
}

#[test]
fn a_read_only_secret_reads_and_fetches_but_does_not_write() {
    let bound = Bound::new(true);
    let git = |service: &str| format!("{BEARER}\r\nContent-Type: application/x-git-{service}-request");
    for (request_line, headers) in [
        ("POST /issues", BEARER.to_owned()),
        ("DELETE /repo", BEARER.to_owned()),
        ("POST /a.git/git-receive-pack", git("receive-pack")),
        ("POST /issues/git-upload-pack", BEARER.to_owned()),
        ("GET /repo", format!("{BEARER}\r\nX-HTTP-Method-Override: DELETE")),
    ] {
        let status = head(&mut bound.send(request_line, &headers));
        assert!(status.starts_with("HTTP/1.1 403") && status.contains("read-only"), "{request_line}: {status}");
    }
    assert!(bound.upstream.was_left_alone());
    for (request_line, headers) in
        [("GET /repo", BEARER.to_owned()), ("POST /a.git/git-upload-pack", git("upload-pack"))]
    {
        let _guest = bound.send(request_line, &headers);
        assert!(head(&mut bound.accept(SITE, &bound.of_site)).contains("Bearer real"));
    }
}

#[test]
fn a_placeholder_without_its_value_is_refused_and_other_requests_pass() {
    let bound = Bound::with_value("", false);
    let reason = "the value of the secret TOKEN is missing; on the host, the user can run: sync";
    for header in [BEARER.to_owned(), format!("Authorization: Basic {}", BASE64_STANDARD.encode("me:placeholder"))] {
        let status = head(&mut bound.send("GET /", &header));
        assert!(status.starts_with("HTTP/1.1 403") && status.contains(reason), "{status}");
    }
    assert!(bound.upstream.was_left_alone());
    let logged = Log::at(bound.bench.folder.path().join("log")).since(jiff::Timestamp::MIN).unwrap().remove(0);
    assert_eq!((logged.allowed, logged.rule.is_some(), logged.reason.as_deref()), (false, false, Some(reason)));

    let mut guest = bound.send("GET /", "Accept: all");
    let mut site = bound.accept(SITE, &bound.of_site);
    head(&mut site);
    say(&mut site, "HTTP/1.1 204 No Content\r\nX-Kept: as it is\r\n\r\n");
    assert!(head(&mut guest).contains("X-Kept: as it is\r\n"));
}

#[test]
fn a_server_is_never_asked_to_echo_a_secret() {
    let bound = Bound::new(false);
    assert!(head(&mut bound.send("TRACE /", BEARER)).starts_with("HTTP/1.1 403"));
}

#[test]
fn a_removed_secret_is_gone_from_connections_that_are_open() {
    let bound = Bound::new(false);
    let mut guest = bound.send("GET /", BEARER);
    let mut site = bound.accept(SITE, &bound.of_site);
    head(&mut site);
    say(&mut site, "HTTP/1.1 204 No Content\r\n\r\n");
    head(&mut guest);
    bound.bench.proxy.set_bindings(&bound.of_vm, Vec::new()).unwrap();
    say(&mut guest, &format!("GET / HTTP/1.1\r\n{BEARER}\r\n\r\n"));
    assert!(head(&mut guest).starts_with("HTTP/1.1 403"));
}
