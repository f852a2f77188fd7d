//! Relaying the host's ssh agent into the guest. ssh's own forwarding could not be taken back from an open session.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use crate::error::Result;
use crate::guest::link::Link;
use crate::guest::secrets::AGENT_SOCKET;
use crate::host::locked;
use crate::protocol::request::Address;
use crate::store;

const RELAY_SOCKET: &str = "relay.sock";
const MAX_CONNECTIONS: usize = 64;

pub struct Agent {
    link: Arc<Link>,
    socket: PathBuf,
    relay: Arc<Mutex<Relay>>,
}

#[derive(Default)]
struct Relay {
    agent: Option<PathBuf>,
    /// The agent's end of each open connection.
    open: Vec<Weak<UnixStream>>,
}

impl Agent {
    /// It relays nothing until it is given an agent.
    pub fn start(run_dir: &Path, link: Arc<Link>) -> Result<Self> {
        let socket = run_dir.join(RELAY_SOCKET);
        store::remove(&socket)?;
        let listener = UnixListener::bind(&socket)?;
        let relay = Arc::new(Mutex::new(Relay::default()));
        let accepting = relay.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|guest| locked(&accepting).carry(guest)));
        Ok(Self { link, socket, relay })
    }

    pub fn set(&self, agent: Option<PathBuf>) -> Result<()> {
        // A client names a socket in the run's folder.
        let agent = agent.map(|path| self.socket.with_file_name("").join(path));
        let is_on = agent.is_some();
        let mut relay = locked(&self.relay);
        if relay.agent != agent {
            relay.open.drain(..).filter_map(|open| open.upgrade()).for_each(|open| drop(open.shutdown(Shutdown::Both)));
            relay.agent = agent;
        }
        drop(relay);
        if is_on { self.link.listen(Address::Unix(AGENT_SOCKET.into()), self.socket.clone()) } else { Ok(()) }
    }
}

impl Relay {
    fn carry(&mut self, guest: UnixStream) {
        self.open.retain(|open| open.strong_count() > 0);
        let socket = self.agent.as_ref().filter(|_| self.open.len() < MAX_CONNECTIONS);
        let Some(Ok(agent)) = socket.map(UnixStream::connect) else { return };
        let (guest, agent) = (Arc::new(guest), Arc::new(agent));
        self.open.push(Arc::downgrade(&agent));
        for (from, to) in [(guest.clone(), agent.clone()), (agent, guest)] {
            thread::spawn(move || {
                // However it ends, the other side is told.
                let _ = io::copy(&mut &*from, &mut &*to);
                to.shutdown(Shutdown::Both)
            });
        }
    }
}
