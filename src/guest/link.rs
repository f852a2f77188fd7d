//! The one link to a guest's program, which carries every stream: a virtio port, or else an ssh session.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::connection::{Connection, Patient, lost};
use super::program;
use super::ssh::{self, BOOT_LIMIT, Login};
use crate::error::{Context, Error, Result};
use crate::host::{locked, loopback, process, wait};
use crate::protocol::mux::{Mux, Side, Stream};
use crate::protocol::request::{Address, Reply, Request};
use crate::protocol::{PROGRAM, greeting};
use crate::store;

const SSH_FAILED: i32 = 255;
/// A guest that is still booting may drop a login, and one that was just given the program needs another.
const TRIES: usize = 3;
const BACKLOG: u32 = 4096;
/// After a failed `accept`, most likely for want of descriptors, which ending connections give back.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Route {
    pub manager: Login,
    /// The socket of the guest's virtio port.
    pub port: Option<PathBuf>,
}

/// Where each of the guest's listeners leads. A stream that names another address is closed.
type Listeners = Arc<Mutex<BTreeMap<Address, PathBuf>>>;

/// Dropping it ends the link.
pub struct Link {
    runtime: Handle,
    mux: Mux,
    listeners: Listeners,
    socket: PathBuf,
    transport: Transport,
    end: Mutex<mpsc::Receiver<io::Result<()>>>,
}

struct Transport {
    socket: UnixStream,
    ssh: Option<Child>,
}

/// Dropping it closes the port, and leaves its connections open.
pub struct Forwarding(Vec<JoinHandle<()>>, Handle);

impl Link {
    /// Waits for the guest, gives it this build's program if it has another, and serves [`Connection`]s on `socket`.
    pub fn start(route: &Route, socket: &Path) -> Result<Self> {
        Self::serve(Transport::connect(route)?, socket)
    }

    /// Over a stream on which another host stands in for the guest.
    pub fn over(stream: UnixStream, socket: &Path) -> Result<Self> {
        Self::serve(Transport { socket: stream, ssh: None }, socket)
    }

    fn serve(transport: Transport, socket: &Path) -> Result<Self> {
        crate::host::process::allow_open_files();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let inside = handle.enter();
        store::remove(socket)?;
        let (clients, listeners) = (UnixListener::bind(socket)?, Listeners::default());
        transport.socket.set_nonblocking(true)?;
        let (halves, known) = (tokio::net::UnixStream::from_std(transport.socket.try_clone()?)?, listeners.clone());
        let accept = move |_: &Mux, stream| drop(tokio::spawn(lead_to_host(stream, known.clone())));
        let (mux, carrying) = Mux::new(Side::Host, halves.into_split(), accept);

        drop(inside);
        let (opener, (ending, end)) = (mux.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let serving = async move {
                loop {
                    let Ok((client, _)) = clients.accept().await else {
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                        continue;
                    };
                    let mux = opener.clone();
                    tokio::spawn(async move { mux.open().await?.splice(client).await });
                }
            };
            let ended = runtime.block_on(async {
                tokio::select! { ended = carrying => ended, never = serving => never }
            });
            drop(runtime);
            ending.send(ended)
        });
        Ok(Self { runtime: handle, mux, listeners, socket: socket.to_owned(), transport, end: Mutex::new(end) })
    }

    pub fn connection(&self) -> Result<Connection> {
        Connection::new(self.socket.clone())
    }

    /// Leads connections to this address in the guest to a socket on the host.
    pub fn listen(&self, address: Address, socket: PathBuf) -> Result<()> {
        // The user may have deleted a socket's file, so that is made anew.
        if locked(&self.listeners).insert(address.clone(), socket).is_some() && !matches!(address, Address::Unix(_)) {
            return Ok(());
        }
        let listening = self.connection()?.ask(&Request::Listen(address.clone()));
        listening.inspect_err(|_| drop(locked(&self.listeners).remove(&address)))
    }

    /// The same for streams that the other side opens without being asked to listen.
    pub fn lead(&self, address: Address, socket: PathBuf) {
        locked(&self.listeners).insert(address, socket);
    }

    /// From a port on the host's loopbacks to one on the guest's.
    pub fn forward(&self, host: u16, guest: u16) -> io::Result<Forwarding> {
        let mut forwarding = Forwarding(Vec::new(), self.runtime.clone());
        for address in loopback::addresses(host) {
            let _inside = self.runtime.enter();
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            forwarding.0.push(self.runtime.spawn(lead_to_guest(socket.listen(BACKLOG)?, self.mux.clone(), guest)));
        }
        Ok(forwarding)
    }

    /// Returns why it ended.
    pub fn await_end(&self) -> Error {
        lost(locked(&self.end).recv().ok().and_then(Result::err).unwrap_or(io::ErrorKind::UnexpectedEof.into()))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.transport.socket.shutdown(std::net::Shutdown::Both);
        self.await_end();
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        for accepting in &mut self.0 {
            accepting.abort();
            // So that the port can be opened again at once.
            let _ = self.1.block_on(accepting);
        }
    }
}

async fn lead_to_guest(listener: TcpListener, mux: Mux, port: u16) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let mux = mux.clone();
        tokio::spawn(async move {
            let mut stream = mux.open().await?;
            stream.sender.send_message(&Request::Connect(port)).await?;
            client.set_nodelay(true)?;
            stream.receiver.message::<Reply>(256).await?.map_err(|_| io::ErrorKind::ConnectionRefused)?;
            stream.splice(client).await
        });
    }
}

async fn lead_to_host(mut stream: Stream, listeners: Listeners) -> io::Result<()> {
    let address: Address = stream.receiver.message(256).await?;
    let socket = locked(&listeners).get(&address).cloned().ok_or(io::ErrorKind::NotFound)?;
    stream.splice(tokio::net::UnixStream::connect(socket).await?).await
}

impl Transport {
    fn connect(route: &Route) -> Result<Self> {
        let (build, mut failure) = (program::build()?, Error::failed("the guest does not take bothy's program"));
        for _ in 0..TRIES {
            let mut transport = Self::open(route)?;
            match transport.greet() {
                Ok(found) if found == build => return Ok(transport),
                Ok(_) => {}
                Err(error) if error.is_cancelled() || route.port.is_some() => return Err(error),
                Err(_) if transport.has_failed_to_log_in()? => {
                    failure = Error::failed("cannot log in to the guest");
                    continue;
                }
                // There is no such program.
                Err(_) => {}
            }
            drop(transport);
            ssh::await_greeting(route.manager.port, route.manager.console.as_deref(), &|| Ok(()))?;
            program::install(&route.manager, route.port.is_some())?;
        }
        Err(failure)
    }

    fn open(route: &Route) -> Result<Self> {
        if let Some(port) = &route.port {
            return Ok(Self { socket: UnixStream::connect(port).context("cannot reach the guest")?, ssh: None });
        }
        ssh::await_greeting(route.manager.port, route.manager.console.as_deref(), &|| Ok(()))?;
        let (socket, theirs) = UnixStream::pair()?;
        let mut ssh = route.manager.run(&format!("exec sudo {PROGRAM} stdio"))?;
        ssh.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        Ok(Self { socket, ssh: Some(process::spawn(&mut ssh)?) })
    }

    /// Returns the build of the guest's program.
    fn greet(&self) -> Result<String> {
        let (token, mut guest) = (store::new_id(), Patient::new(self.socket.try_clone()?, BOOT_LIMIT)?);
        guest.write_all(&greeting::hello(&token)).map_err(lost)?;
        // The guest says no more until it is asked, so nothing stays in the buffer.
        greeting::await_answer(&mut BufReader::new(guest), &token).map_err(lost)
    }

    fn has_failed_to_log_in(&mut self) -> Result<bool> {
        let Some(ssh) = &mut self.ssh else { return Ok(false) };
        Ok(wait::until("ssh to exit", Duration::from_secs(30), || Ok(ssh.try_wait()?))?.code() == Some(SSH_FAILED))
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        if let Some(ssh) = &mut self.ssh {
            let _ = ssh.kill().and_then(|()| ssh.wait());
        }
    }
}
