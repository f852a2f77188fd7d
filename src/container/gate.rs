//! The way out for a pull: bothy's own proxy, which judges every redirect and name, with a cap on what comes back.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};

use crate::error::Result;
use crate::network::log::{Event, Log};
use crate::network::policy::Policy;
use crate::network::proxy::Proxy;

pub struct Gate {
    /// For an HTTP client's proxy.
    pub url: String,
    /// The registry's client keeps any answer but a layer in memory.
    room: Arc<AtomicU64>,
    log: Log,
    _proxy: Proxy,
    _folder: tempfile::TempDir,
}

impl Gate {
    /// It serves for as long as this runtime runs.
    pub async fn open(policy: Policy) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (socket, log, room) = (folder.path().join("gate"), Log::at(folder.path().join("log")), Arc::default());
        let proxy = Proxy::start(std::os::unix::net::UnixListener::bind(&socket)?, policy, Some(log.clone()))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (url, shared) = (format!("http://{}", listener.local_addr()?), Arc::clone(&room));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, socket.clone(), Arc::clone(&shared)));
            }
        });
        Ok(Self { url, room, log, _proxy: proxy, _folder: folder })
    }

    /// From now on.
    pub fn let_in(&self, bytes: u64) {
        self.room.store(bytes, Ordering::Relaxed);
    }

    pub fn is_exhausted(&self) -> bool {
        self.room.load(Ordering::Relaxed) == 0
    }

    /// The last connection, if it was refused or has failed.
    pub fn trouble(&self) -> Option<Event> {
        self.log.since(jiff::Timestamp::MIN).ok()?.pop().filter(|event| event.reason.is_some())
    }
}

async fn carry(mut client: TcpStream, socket: PathBuf, room: Arc<AtomicU64>) -> std::io::Result<()> {
    let mut proxy = UnixStream::connect(socket).await?;
    let ((mut asking, mut hearing), (mut answers, mut questions)) = (client.split(), proxy.split());
    let answer = async {
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = answers.read(&mut buffer).await? {
            let left = room.load(Ordering::Relaxed).saturating_sub(count as u64);
            room.store(left, Ordering::Relaxed);
            if left == 0 {
                break;
            }
            hearing.write_all(&buffer[..count]).await?;
        }
        Ok(())
    };
    tokio::select! { answered = answer => answered, asked = tokio::io::copy(&mut asking, &mut questions) => asked.map(drop) }
}
