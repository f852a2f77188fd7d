//! Connections both ways: the host's to the guest's ports, and the guest's to the host's proxy and ssh agent.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::sync::Semaphore;

use super::{gateway, reply};
use crate::guest_program::account::Account;
use crate::guest_program::system_path;
use crate::protocol::mux::{MAX_GUEST_STREAMS, Mux, Stream};
use crate::protocol::request::Address;

const BACKLOG: u32 = 4096;
pub const PAUSE: Duration = Duration::from_millis(50);
const BIND_TRIES: usize = 400;

/// Further connections wait their turn, where the host would refuse them.
pub static TURNS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(MAX_GUEST_STREAMS * 3 / 4));

pub async fn connect(port: u16, mut stream: Stream) -> io::Result<()> {
    // Some servers listen on ::1 alone.
    let loopbacks: [SocketAddr; 2] = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let Ok(socket) = TcpStream::connect(&loopbacks[..]).await else {
        return reply::<()>(&mut stream, Err(io::ErrorKind::ConnectionRefused.into())).await;
    };
    crate::guest_program::visit::note();
    socket.set_nodelay(true)?;
    reply(&mut stream, Ok(())).await?;
    stream.splice(socket).await
}

pub async fn listen(address: Address, mux: Mux) -> io::Result<()> {
    match address.clone() {
        Address::Tcp(place) => {
            let listener = Arc::new(bind(place).await?);
            tokio::spawn(carry(address, mux, move || {
                let listener = listener.clone();
                async move { listener.accept().await.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket)) }
            }));
        }
        Address::Gateway => gateway::open(mux).await?,
        Address::Unix(path) => {
            let listener = Arc::new(bind_for_user(&path)?);
            tokio::spawn(carry(address, mux, move || {
                let listener = listener.clone();
                async move { listener.accept().await.map(|(socket, _)| socket) }
            }));
        }
    }
    Ok(())
}

pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listening = when_free(|| {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).and_then(|()| socket.listen(BACKLOG))
    });
    listening.await.map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))
}

/// The last link's listener may outlast it by a moment.
pub async fn when_free<T>(take: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let mut tries = 0..BIND_TRIES;
    loop {
        match take() {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && tries.next().is_some() => {}
            taken => return taken,
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// It is made in root's folder: in the user's, a link could take its place before it changes hands.
fn bind_for_user(path: &str) -> io::Result<UnixListener> {
    let fresh = system_path("/run/bothy/new.sock");
    let _ = std::fs::remove_file(&fresh);
    let listener = UnixListener::bind(&fresh)?;
    fs_err::set_permissions(&fresh, PermissionsExt::from_mode(0o600))?;
    rustix::fs::chown(&fresh, Some(Account::user()?.uid), None)?;
    fs_err::rename(fresh, system_path(path)).map(|()| listener)
}

async fn carry<Socket, Accepting>(address: Address, mux: Mux, accept: impl Fn() -> Accepting)
where
    Socket: AsyncRead + AsyncWrite + Send + 'static,
    Accepting: Future<Output = io::Result<Socket>>,
{
    loop {
        let (turn, accepted) = tokio::select! {
            () = mux.ended() => return,
            next = async { (TURNS.acquire().await, accept().await) } => next,
        };
        let Ok(socket) = accepted else {
            tokio::time::sleep(PAUSE).await;
            continue;
        };
        let (mux, address) = (mux.clone(), address.clone());
        tokio::spawn(async move {
            let (_turn, mut stream) = (turn, mux.open().await?);
            stream.sender.send_message(&address).await?;
            stream.splice(socket).await
        });
    }
}
