//! What is going on in a guest: who listens, and whether anyone works.

use std::time::Duration;

use minijinja::context;
use minijinja::value::Serde;
use serde::Serialize;

use super::user::User;
use super::{PROXY_ADDRESS, Shell};
use crate::catalog::script::render;
use crate::error::Result;
use crate::host::process::run;
use crate::protocol::gateway;

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Listener {
    pub port: u16,
    pub address: String,
    /// Known for the user's own programs.
    pub program: Option<String>,
}

impl User {
    /// By port, without bothy's own.
    pub fn listeners(&self) -> Result<Vec<Listener>> {
        Ok(parse_listeners(&run(&mut self.connection.command("ss -Hltnp")).text()?))
    }

    /// Why it is in use right now, if it is. `ports` are those that are forwarded, and output counts for `lately`.
    pub fn why_busy(&self, ports: &[u16], lately: Duration) -> Result<Option<String>> {
        let script = render("guest/busy", context! { ports => Serde(ports), lately => lately.as_secs() })?;
        let answer = run(&mut self.connection.command(&script)).text()?;
        Ok(answer.lines().next().map(str::to_owned))
    }
}

fn parse_listeners(table: &str) -> Vec<Listener> {
    let parse = |row: &str| {
        let socket = row.split_whitespace().nth(3).filter(|socket| *socket != PROXY_ADDRESS.to_string())?;
        let (address, port) =
            socket.rsplit_once(':').filter(|(address, _)| *address != gateway::ADDRESS.to_string())?;
        let program = row.split('"').nth(1).map(str::to_owned);
        Some(Listener { port: port.parse().ok().filter(|port| *port != 22)?, address: address.to_owned(), program })
    };
    let mut listeners: Vec<Listener> = table.lines().filter_map(parse).collect();
    listeners.sort_by_key(|listener| listener.port);
    listeners.dedup_by_key(|listener| listener.port);
    listeners
}
