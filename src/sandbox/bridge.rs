//! Leads a port on the sandbox's loopback to one of the proxy's sockets.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread;

use super::SHARED_DIR;

pub const PROXY_SOCKET: &str = "proxy";

/// The socket that leads to this port of the host.
pub fn door_socket(port: u16) -> String {
    port.to_string()
}

pub struct Bridge {
    listener: TcpListener,
    socket: PathBuf,
}

impl Bridge {
    /// The kernel chooses the port for 0.
    pub fn open(port: u16, socket_name: &str) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, socket: Path::new(SHARED_DIR).join(socket_name) })
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("http://{}", self.listener.local_addr()?))
    }

    /// Serves the next connection, if one waits. One that cannot be served is closed.
    pub fn accept(&self) {
        let Ok((client, _)) = self.listener.accept() else { return };
        let socket = self.socket.clone();
        let _ = thread::Builder::new().spawn(move || relay(&client, &UnixStream::connect(socket)?));
    }
}

impl AsFd for Bridge {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// The proxy ends idle connections, so this needs no deadline.
fn relay(client: &TcpStream, proxy: &UnixStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &*client, &mut &*proxy);
            proxy.shutdown(Shutdown::Write)
        });
        let _ = io::copy(&mut &*proxy, &mut &*client);
        client.shutdown(Shutdown::Write)
    })
}
