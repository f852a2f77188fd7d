//! Port forwards from the host's loopback, on the helper's ssh connection.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::guest::ssh::Connection;
use crate::host::process::run;
use crate::project::Port;
use crate::store;

/// ssh cannot list its forwards, so they are noted for a helper that takes the connection over.
const NOTE: &str = "forwards.json";
const FREE_PORT_TRIES: usize = 5;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Forward {
    pub guest: u16,
    /// The host port that the project asks for.
    pub wanted: u16,
    /// The host port that it has, or last had.
    pub host: u16,
}

impl Forward {
    /// As scripts and agents read them.
    pub fn listing(ports: &[Self]) -> Value {
        ports.iter().map(|port| json!({"guest": port.guest, "host": port.host, "url": port.url()})).collect()
    }

    /// As it was asked for.
    pub fn port(&self) -> Port {
        Port { host: self.wanted, guest: self.guest }
    }

    /// For a second VM, which must not take the port of the first even while that is stopped.
    pub fn elsewhere(self) -> Self {
        Self { host: any_free_port().unwrap_or(self.host), ..self }
    }

    pub fn url(&self) -> String {
        format!("http://localhost:{}", self.host)
    }
}

pub struct Forwards {
    connection: Connection,
    note: PathBuf,
    open: Vec<Forward>,
}

impl Forwards {
    pub fn forget(run_dir: &Path) -> Result<()> {
        store::remove(&run_dir.join(NOTE))
    }

    pub fn load(run_dir: &Path, connection: Connection) -> Self {
        let note = run_dir.join(NOTE);
        let open = std::fs::read(&note).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { connection, note, open: open.unwrap_or_default() }
    }

    pub fn open(&self) -> &[Forward] {
        &self.open
    }

    pub fn set(&mut self, wanted: &[Forward]) -> Result<&[Forward]> {
        let same = |a: &Forward, b: &Forward| (a.guest, a.wanted) == (b.guest, b.wanted);
        let (kept, unwanted): (Vec<_>, Vec<_>) =
            self.open.iter().partition(|open| wanted.iter().any(|other| same(open, other)));
        for forward in unwanted {
            self.request("cancel", forward)?;
        }
        self.open = kept;
        let mut new: Vec<Forward> =
            wanted.iter().filter(|new| !self.open.iter().any(|open| same(open, new))).copied().collect();
        // Those that can have their own port go first, so that no stand-in takes it.
        new.sort_by_key(|forward| !is_free(forward.host));
        let opened = new.into_iter().try_for_each(|forward| self.listen(forward));
        self.open.sort_by_key(|forward| (forward.wanted, forward.guest));
        fs_err::write(&self.note, serde_json::to_vec(&self.open)?)?;
        opened.map(|()| self.open())
    }

    fn listen(&mut self, forward: Forward) -> Result<()> {
        // A nearby port is easier to remember than a random one.
        let nearby = (1..=20).filter_map(|step| forward.wanted.max(1024).checked_add(step));
        let any = std::iter::repeat_with(any_free_port).take(FREE_PORT_TRIES).flatten();
        for host in [forward.host, forward.wanted].into_iter().chain(nearby).chain(any).filter(|&port| is_free(port)) {
            let forward = Forward { host, ..forward };
            // Another program may take the port between the look and the request.
            if self.request("forward", forward)? {
                self.open.push(forward);
                return Ok(());
            }
        }
        Err(Error::failed(format!("found no free host port for the guest's port {}", forward.guest)))
    }

    fn request(&self, request: &str, forward: Forward) -> Result<bool> {
        // `localhost`, as some servers listen on ::1 alone.
        let route = format!("127.0.0.1:{}:localhost:{}", forward.host, forward.guest);
        Ok(run(&mut self.connection.control(request, &["-L", &route])).capture()?.status.success())
    }
}

pub fn is_free(port: u16) -> bool {
    // macOS lets loopback be bound beside a program that listens on every address, which would hide that program.
    let answers =
        || TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), Duration::from_millis(200)).is_ok();
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() && !(cfg!(target_os = "macos") && answers())
}

fn any_free_port() -> Option<u16> {
    Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?.local_addr().ok()?.port())
}
