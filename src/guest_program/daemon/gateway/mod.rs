//! Handing the host what programs here send to the outside.
//!
//! A connection's first packet waits in the kernel while the host dials, so `connect` fails when the host's does.

mod lookups;
mod queue;

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::SemaphorePermit;

use self::queue::{Packet, Queue};
use super::network::{PAUSE, TURNS, bind};
use crate::protocol::gateway::{ADDRESS, CONNECTIONS_PORT, Errand, MARK};
use crate::protocol::message;
use crate::protocol::mux::{Mux, Stream};
use crate::protocol::request::Address;

/// A program may have given up while the host dialled.
const UNCLAIMED_LIMIT: Duration = Duration::from_secs(10);

/// A stream to the host, with its turn.
type Line = (Stream, SemaphorePermit<'static>);

struct Gateway {
    mux: Mux,
    queue: Queue,
    /// From and to. A first packet is sent again every few seconds.
    dialling: Mutex<HashSet<(SocketAddrV4, SocketAddrV4)>>,
    /// By destination alone, since the redirect may change a connection's source port.
    dialled: Mutex<HashMap<SocketAddrV4, Vec<(Instant, Line)>>>,
}

/// For as long as the link lasts.
pub async fn open(mux: Mux) -> io::Result<()> {
    let (listener, lookups) = (bind((ADDRESS, CONNECTIONS_PORT).into()).await?, lookups::listen(mux.clone()).await?);
    let gateway = Gateway { mux, queue: Queue::open().await?, dialling: Mutex::default(), dialled: Mutex::default() };
    let gateway = Arc::new(gateway);
    tokio::spawn(async move {
        tokio::select! {
            () = gateway.mux.ended() => {}
            () = gateway.clone().judge_all() => {}
            () = gateway.clone().carry_all(listener) => {}
            () = lookups => {}
        }
        gateway.queue.close();
    });
    Ok(())
}

async fn begin(mux: &Mux, errand: &Errand) -> io::Result<Line> {
    let (turn, mut stream) = (TURNS.acquire().await.map_err(io::Error::other)?, mux.open().await?);
    stream.sender.send([message::encode(&Address::Gateway)?, message::encode(errand)?].concat().into()).await?;
    Ok((stream, turn))
}

impl Gateway {
    async fn judge_all(self: Arc<Self>) {
        loop {
            match self.queue.receive().await {
                Ok(packet) => drop(tokio::spawn(self.clone().judge(packet))),
                // The kernel has dropped some, which are sent again.
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    }

    async fn judge(self: Arc<Self>, Packet { id, ends }: Packet) -> io::Result<()> {
        let Some(ends @ (_, to)) = ends else { return self.queue.release(id, None) };
        if !locked(&self.dialling).insert(ends) {
            return self.queue.discard(id);
        }
        let line = self.dial(to).await;
        locked(&self.dialling).remove(&ends);
        // Without the mark, the firewall refuses it.
        let Ok(line) = line else { return self.queue.release(id, None) };
        let now = Instant::now();
        locked(&self.dialled).entry(to).or_default().push((now, line));
        let released = self.queue.release(id, Some(MARK));
        tokio::time::sleep(UNCLAIMED_LIMIT).await;
        let mut dialled = locked(&self.dialled);
        let lines = dialled.entry(to).or_default();
        lines.retain(|(since, _)| *since > now);
        if lines.is_empty() {
            dialled.remove(&to);
        }
        released
    }

    async fn dial(&self, to: SocketAddrV4) -> io::Result<Line> {
        let (mut stream, turn) = begin(&self.mux, &Errand::Connect(to)).await?;
        stream.receiver.message::<()>(0).await.map(|()| (stream, turn))
    }

    async fn carry_all(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(self.clone().carry(socket))),
                Err(_) => tokio::time::sleep(PAUSE).await,
            }
        }
    }

    async fn carry(self: Arc<Self>, socket: TcpStream) -> io::Result<()> {
        let to = rustix::net::sockopt::ip_original_dst(&socket)?;
        let newest = locked(&self.dialled).get_mut(&to).and_then(Vec::pop);
        let (stream, _turn) = match newest {
            Some((_, line)) => line,
            None => self.dial(to).await?,
        };
        socket.set_nodelay(true)?;
        stream.splice(socket).await
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
