//! The server on the host's loopback: noVNC's pages, and one WebSocket that leads to the guest's screen.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

use super::novnc::FIRST_PAGE;
use super::{Desktop, Pages};
use crate::error::Result;
use crate::host::process;
use crate::store;

const REQUEST_LIMIT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_CONNECTIONS: usize = 256;
/// No other site may frame the page, the page reaches no other site, and a guest gets nothing of the clipboard unasked.
const GUARDS: &str = "Content-Security-Policy: default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'\r\n\
    Cross-Origin-Opener-Policy: same-origin\r\nCross-Origin-Resource-Policy: same-origin\r\n\
    Permissions-Policy: clipboard-read=(), clipboard-write=()\r\nReferrer-Policy: no-referrer\r\n\
    X-Content-Type-Options: nosniff\r\nCache-Control: no-store\r\nConnection: close\r\n";
const TYPES: [(&str, &str); 5] = [
    (".html", "text/html"),
    (".js", "text/javascript"),
    (".css", "text/css"),
    (".svg", "image/svg+xml"),
    (".json", "application/json"),
];

/// It serves until the process ends.
pub struct Viewer {
    address: SocketAddr,
    password: String,
    pages: Pages,
    screen: Box<dyn Fn() -> Command + Send + Sync>,
}

impl Viewer {
    /// Returns the address to open. Its password is in the fragment, which a browser sends nowhere.
    pub fn serve(desktop: Desktop, pages: Pages) -> Result<String> {
        Self::serve_screen(Box::new(move || desktop.screen()), pages)
    }

    fn serve_screen(screen: Box<dyn Fn() -> Command + Send + Sync>, pages: Pages) -> Result<String> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, password) = (listener.local_addr()?, uuid::Uuid::new_v4().simple().to_string());
        let url = format!("http://{address}/{FIRST_PAGE}#autoconnect=1&resize=scale&path={password}");
        let viewer = Arc::new(Self { address, password, pages, screen });
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| Arc::strong_count(&viewer) <= MAX_CONNECTIONS) {
                let viewer = viewer.clone();
                std::thread::spawn(move || viewer.answer(&client));
            }
        });
        Ok(url)
    }

    fn answer(&self, mut client: &TcpStream) -> Result<()> {
        client.set_read_timeout(Some(REQUEST_LIMIT))?;
        let (mut source, mut head) = (BufReader::new(client.take(MAX_HEAD_BYTES)), Vec::new());
        while !head.ends_with(b"\r\n\r\n") && source.read_until(b'\n', &mut head)? > 0 {}
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let is_sound = request.parse(&head).is_ok_and(|status| status.is_complete()) && request.method == Some("GET");
        let header =
            |name: &str| request.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value);
        let (own, path) = (self.address.to_string(), request.path.unwrap_or_default().trim_start_matches('/'));
        // A site that has pointed its own name at this address still sends that name.
        let is_for_us = is_sound && header("host") == Some(own.as_bytes());
        let is_from_us = header("origin") == Some(format!("http://{own}").as_bytes());
        let knows_the_password = store::digest(&[path.as_bytes()]) == store::digest(&[self.password.as_bytes()]);
        let (status, body) = match (header("sec-websocket-key"), self.pages.0.get(path)) {
            (Some(key), _) if is_for_us && is_from_us && knows_the_password => {
                let accept = tungstenite::handshake::derive_accept_key(key);
                write!(
                    client,
                    "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
                )?;
                return self.show_screen(client);
            }
            (None, Some(page)) if is_for_us => ("200 OK", &page[..]),
            (None, None) if is_for_us => ("404 Not Found", &[][..]),
            _ => ("403 Forbidden", &[][..]),
        };
        let kind =
            TYPES.iter().find(|(ending, _)| path.ends_with(ending)).map_or("application/octet-stream", |it| it.1);
        let head =
            format!("HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n{GUARDS}\r\n", body.len());
        Ok(client.write_all(&[head.as_bytes(), body].concat())?)
    }

    fn show_screen(&self, client: &TcpStream) -> Result<()> {
        client.set_read_timeout(None).and(client.set_nodelay(true))?;
        let (guest, theirs) = UnixStream::pair()?;
        let (input, output) = (OwnedFd::from(theirs.try_clone()?), OwnedFd::from(theirs));
        let mut screen = process::spawn((self.screen)().stdin(input).stdout(output).stderr(Stdio::null()))?;
        let half = || WebSocket::from_raw_socket(client, Role::Server, Some(WebSocketConfig::default()));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut page, mut buffer) = (half(), vec![0; 1 << 16]);
                while let Ok(count @ 1..) = (&guest).read(&mut buffer)
                    && page.send(Message::binary(buffer[..count].to_vec())).is_ok()
                {}
                client.shutdown(Shutdown::Both)
            });
            let mut page = half();
            while let Ok(Message::Binary(bytes)) = page.read()
                && (&guest).write_all(&bytes).is_ok()
            {}
            guest.shutdown(Shutdown::Both)
        })?;
        Ok(screen.kill().and_then(|()| screen.wait()).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_screen_takes_the_password_and_the_pages_own_origin() {
        let pages = Pages([(FIRST_PAGE.to_owned(), b"page".to_vec())].into());
        let url = Viewer::serve_screen(Box::new(|| Command::new("cat")), pages).unwrap();
        let (own, password) = (url.split('/').nth(2).unwrap(), url.rsplit('=').next().unwrap());
        let ask = |path: &str, host: &str, origin: Option<&str>| {
            let (mut stream, mut head) = (TcpStream::connect(own).unwrap(), Vec::new());
            stream.set_read_timeout(Some(REQUEST_LIMIT)).unwrap();
            let more = origin.map(|origin| format!("Origin: {origin}\r\nSec-WebSocket-Key: a\r\n")).unwrap_or_default();
            write!(stream, "GET /{path} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n").unwrap();
            while !head.ends_with(b"\r\n\r\n") {
                let mut byte = [0];
                stream.read_exact(&mut byte).unwrap();
                head.extend(byte);
            }
            (String::from_utf8(head).unwrap()[9..12].to_owned(), stream)
        };
        let origin = format!("http://{own}");
        for (path, host, origin, status) in [
            (FIRST_PAGE, own, None, "200"),
            ("../vnc.html", own, None, "404"),
            (FIRST_PAGE, "rebound.test", None, "403"),
            (password, own, Some("http://127.0.0.1:1"), "403"),
            (password, own, Some("null"), "403"),
            (password, "rebound.test", Some(&*origin), "403"),
            ("guess", own, Some(&*origin), "403"),
        ] {
            assert_eq!(ask(path, host, origin).0, status, "{path} {host} {origin:?}");
        }
        let (status, stream) = ask(password, own, Some(&origin));
        let mut page = WebSocket::from_raw_socket(stream, Role::Client, None);
        page.send(Message::binary(&b"echo"[..])).unwrap();
        assert_eq!((&*status, &page.read().unwrap().into_data()[..]), ("101", &b"echo"[..]));
    }
}
