use super::dial::Route;
use super::*;

/// `me:p@ss`
const CREDENTIALS: &str = "Proxy-Authorization: Basic bWU6cEBzcw==\r\n";

fn behind(scheme: &str) -> (Bench, Server) {
    let upstream = Server::new();
    let matcher = Matcher::builder().all(format!("{scheme}://me:p%40ss@{}", upstream.address())).build();
    (Bench::new(matcher, LIMITS), upstream)
}

#[test]
fn a_tunnel_goes_through_with_credentials_and_keeps_the_servers_greeting() {
    let (bench, upstream) = behind("http");
    let mut guest = bench.send(&connect("Forge.test:22"));
    let mut far_end = upstream.accept();
    let request = head(&mut far_end);
    assert!(request.starts_with("CONNECT forge.test:22 HTTP/1.1\r\n") && request.contains(CREDENTIALS), "{request}");
    say(&mut far_end, "HTTP/1.0 200 Connection established\r\nVia: upstream\r\n\r\ngreeting\n");
    assert!(!head(&mut guest).contains("upstream"));
    assert_eq!(read_through(&mut guest, "\n"), "greeting\n");
    say(&mut guest, "reply");
    guest.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rest(&mut far_end), "reply");
    assert_eq!(bench.hosts(), ["forge.test:22"]);
}

#[test]
fn plain_requests_go_through_whole_and_each_is_recorded() {
    let (bench, upstream) = behind("http");
    let mut guest = bench.send(&get("mirror.test", "/a").repeat(2));
    let mut far_end = upstream.accept();
    for _ in 0..2 {
        let request = answer(&mut far_end, "done");
        assert!(request.starts_with("GET http://mirror.test/a HTTP/1.1\r\n") && request.contains(CREDENTIALS));
        read_through(&mut guest, "done");
        assert_eq!(bench.hosts(), ["mirror.test"]);
    }
}

#[test]
fn a_refusal_tells_the_guest_nothing_about_the_upstream_proxy() {
    let (bench, upstream) = behind("http");
    for request in [connect("api.test:80"), get("api.test", "/")] {
        let mut guest = bench.send(&request);
        let mut far_end = upstream.accept();
        head(&mut far_end);
        say(&mut far_end, "HTTP/1.1 407 Who\r\nContent-Length: 4\r\n\r\ncorp");
        let expected = "bothy: api.test:80: the host's upstream proxy answered 407 Proxy Authentication Required\n";
        assert_eq!(reason(&mut guest), expected);
    }
    assert!(bench.hosts().is_empty());
}

#[test]
fn a_socks_proxy_gets_the_credentials_and_the_name() {
    let (bench, upstream) = behind("socks5h");
    let mut guest = bench.send(&get("mirror.test", "/a"));
    let mut far_end = upstream.accept();
    let method_count = read_bytes(&mut far_end, 2)[1];
    read_bytes(&mut far_end, method_count.into());
    say(&mut far_end, "\x05\x02");
    assert_eq!(read_bytes(&mut far_end, 9), b"\x01\x02me\x04p@ss");
    say(&mut far_end, "\x01\x00");
    assert_eq!(read_bytes(&mut far_end, 18), b"\x05\x01\x00\x03\x0bmirror.test\x00\x50");
    say(&mut far_end, "\x05\x00\x00\x01\0\0\0\0\0\0");
    assert_eq!(answer(&mut far_end, "done"), "GET /a HTTP/1.1\r\nHost: mirror.test\r\n\r\n");
    assert!(head(&mut guest).starts_with("HTTP/1.1 200"));
}

#[test]
fn an_unsupported_upstream_proxy_is_not_bypassed() {
    let (bench, _upstream) = behind("https");
    assert!(reason(&mut bench.send(&connect("api.test:443"))).contains("must be an http:// or socks5:// address"));
}

#[test]
fn loopback_exempt_hosts_and_other_schemes_go_direct() {
    let matcher = Matcher::builder().https("http://upstream.test:3128").no(".corp.test").build();
    let is_direct = |scheme, host| {
        let destination = Destination { host: url::Host::parse(host).unwrap(), port: 443 };
        let pass = session::Pass::of(&Policy::open(), &destination).unwrap();
        matches!(Route::choose(Some(&matcher), scheme, &pass), Ok(Route::Direct))
    };
    for host in [HOST_ALIAS, "localhost", "[::1]", "git.corp.test"] {
        assert!(is_direct("https", host), "{host}");
    }
    assert!(is_direct("http", "api.test"));
    assert!(!is_direct("https", "api.test"));
}
