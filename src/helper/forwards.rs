//! Port forwards from the host's loopback, over the helper's link.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::guest::link::{Forwarding, Link};
use crate::host::loopback;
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
    /// As scripts and agents read them. Those that are not open have no address, as it may lead to another VM.
    pub fn listing(ports: &[Self], are_open: bool) -> Value {
        let row = |port: &Self| json!({"guest": port.guest, "host": port.host, "url": are_open.then(|| port.url())});
        ports.iter().map(row).collect()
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
        format!("{}://localhost:{}", self.scheme(), self.host)
    }

    pub fn is_for_browsers(&self) -> bool {
        self.scheme().starts_with("http")
    }

    /// By what usually listens on the guest's port.
    fn scheme(&self) -> &'static str {
        match self.guest {
            22 => "ssh",
            25 | 587 | 1025 => "smtp",
            443 | 8443 => "https",
            1433 => "sqlserver",
            3306 | 3307 => "mysql",
            5432 | 5433 | 6432 | 26257 => "postgresql",
            5672 => "amqp",
            6379 | 6380 => "redis",
            27017 => "mongodb",
            1521 | 1883 | 2181 | 4222 | 7687 | 9042 | 9092 | 11211 => "tcp",
            _ => "http",
        }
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

    /// Each gets the port that it asks for, unless that is taken or `reserved`.
    pub fn set(&mut self, wanted: &[Forward], reserved: &BTreeSet<u16>) -> Result<Vec<Forward>> {
        let can_have = |port: u16| !reserved.contains(&port) && is_free(port);
        self.open.retain(|(open, _)| wanted.iter().any(|other| open.port() == other.port()));
        self.open.retain(|(open, _)| !reserved.contains(&open.host) && !can_have(open.wanted));
        let mut new = wanted.to_vec();
        new.retain(|new| !self.open.iter().any(|(open, _)| open.port() == new.port()));
        // Those that can have their own port go first, so that no stand-in takes it.
        new.sort_by_key(|forward| (!can_have(forward.wanted), !can_have(forward.host)));
        new.into_iter().try_for_each(|forward| self.listen(forward, can_have))?;
        self.open.sort_by_key(|(forward, _)| (forward.wanted, forward.guest));
        Ok(self.open.iter().map(|(forward, _)| *forward).collect())
    }

    fn listen(&mut self, forward: Forward, can_have: impl Fn(u16) -> bool) -> Result<()> {
        // A nearby port is easier to remember than a random one.
        let nearby = (1..=20).filter_map(|step| forward.wanted.max(1024).checked_add(step));
        let any = std::iter::repeat_with(any_free_port).take(FREE_PORT_TRIES).flatten();
        let mut free =
            [forward.wanted, forward.host].into_iter().chain(nearby).chain(any).filter(|&port| can_have(port));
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
    let answers = |address| TcpStream::connect_timeout(&address, Duration::from_millis(200)).is_ok();
    let mut addresses = loopback::addresses(port);
    addresses.all(|address| TcpListener::bind(address).is_ok() && !(cfg!(target_os = "macos") && answers(address)))
}

fn any_free_port() -> Option<u16> {
    Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?.local_addr().ok()?.port())
}
