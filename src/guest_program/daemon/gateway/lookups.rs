//! The guest's name server, which passes each query to the host unread.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use super::begin;
use crate::guest_program::daemon::network::{PAUSE, bind, when_free};
use crate::protocol::gateway::{ADDRESS, Errand, LOOKUPS_PORT, MAX_ERRAND_BYTES};
use crate::protocol::mux::Mux;

/// Returns what serves, without end.
pub async fn listen(mux: Mux) -> io::Result<impl Future<Output = ()>> {
    let listener = bind((ADDRESS, LOOKUPS_PORT).into()).await?;
    let socket = when_free(|| std::net::UdpSocket::bind((ADDRESS, LOOKUPS_PORT))).await?;
    socket.set_nonblocking(true)?;
    let socket = Arc::new(UdpSocket::from_std(socket)?);
    Ok(async move {
        let mut datagram = [0; 4096];
        loop {
            tokio::select! {
                received = socket.recv_from(&mut datagram) => {
                    let Ok((length, asker)) = received else { continue };
                    let (mux, socket, query) = (mux.clone(), Arc::downgrade(&socket), datagram[..length].to_vec());
                    tokio::spawn(async move {
                        let answer = ask(&mux, query, true).await.ok()?;
                        socket.upgrade()?.send_to(&answer, asker).await.ok()
                    });
                }
                accepted = listener.accept() => match accepted {
                    Ok((asker, _)) => drop(tokio::spawn(converse(mux.clone(), asker))),
                    Err(_) => tokio::time::sleep(PAUSE).await,
                }
            }
        }
    })
}

async fn converse(mux: Mux, mut asker: TcpStream) -> io::Result<()> {
    loop {
        let mut query = vec![0; asker.read_u16().await?.into()];
        asker.read_exact(&mut query).await?;
        let answer = ask(&mux, query, false).await?;
        asker.write_all(&[&(answer.len() as u16).to_be_bytes(), &answer[..]].concat()).await?;
    }
}

async fn ask(mux: &Mux, query: Vec<u8>, over_udp: bool) -> io::Result<Vec<u8>> {
    let (mut stream, _turn) = begin(mux, &Errand::Lookup { query, over_udp }).await?;
    stream.receiver.message(MAX_ERRAND_BYTES).await
}
