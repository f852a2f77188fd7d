//! Port forwards from the host's loopback, over the helper's link.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::guest::link::{Forwarding, Link};
use crate::project::Port;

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
    link: Arc<Link>,
    open: Vec<(Forward, Forwarding)>,
}

impl Forwards {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, open: Vec::new() }
    }

    pub fn set(&mut self, wanted: &[Forward]) -> Result<Vec<Forward>> {
        self.open.retain(|(open, _)| wanted.iter().any(|other| open.port() == other.port()));
        let mut new = wanted.to_vec();
        new.retain(|new| !self.open.iter().any(|(open, _)| open.port() == new.port()));
        // Those that can have their own port go first, so that no stand-in takes it.
        new.sort_by_key(|forward| !is_free(forward.host));
        new.into_iter().try_for_each(|forward| self.listen(forward))?;
        self.open.sort_by_key(|(forward, _)| (forward.wanted, forward.guest));
        Ok(self.open.iter().map(|(forward, _)| *forward).collect())
    }

    fn listen(&mut self, forward: Forward) -> Result<()> {
        // A nearby port is easier to remember than a random one.
        let nearby = (1..=20).filter_map(|step| forward.wanted.max(1024).checked_add(step));
        let any = std::iter::repeat_with(any_free_port).take(FREE_PORT_TRIES).flatten();
        let mut free =
            [forward.host, forward.wanted].into_iter().chain(nearby).chain(any).filter(|&port| is_free(port));
        // Another program may take the port between the look and the request.
        let opened =
            free.find_map(|host| Some((Forward { host, ..forward }, self.link.forward(host, forward.guest).ok()?)));
        let no_port = || Error::failed(format!("found no free host port for the guest's port {}", forward.guest));
        self.open.push(opened.ok_or_else(no_port)?);
        Ok(())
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
