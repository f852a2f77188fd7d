//! A VM's forwarded ports: its project's, and those that a command opened.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Vm;
use crate::error::{Error, Result};
use crate::guest::activity::Listener;
use crate::helper::Forward;
use crate::project::Port;

#[derive(Default, Serialize)]
pub struct PortRow {
    pub guest: u16,
    pub listening: bool,
    pub address: Option<String>,
    pub program: Option<String>,
    pub host: Option<u16>,
    pub url: Option<String>,
}

impl Vm<'_> {
    /// Each port that is listened on or forwarded.
    pub fn port_rows(&self) -> Result<Vec<PortRow>> {
        let mut rows = BTreeMap::new();
        for Listener { port, address, program } in self.user()?.listeners()? {
            rows.insert(
                port,
                PortRow { guest: port, listening: true, address: Some(address), program, ..PortRow::default() },
            );
        }
        for forward in self.all_forwards() {
            let row =
                rows.entry(forward.guest).or_insert_with(|| PortRow { guest: forward.guest, ..PortRow::default() });
            (row.host, row.url) = (Some(forward.host), Some(forward.url()));
        }
        Ok(rows.into_values().collect())
    }

    pub(super) fn reopen_ports(&mut self) -> Result<()> {
        let has_none = self.record.ports.is_empty() && self.record.forwards.is_empty();
        if has_none { Ok(()) } else { self.set_ports(&self.record.wanted_ports()) }
    }

    pub(super) fn set_ports(&mut self, ports: &[Port]) -> Result<()> {
        self.open_exactly(ports, &self.record.forwards.iter().map(Forward::port).collect::<Vec<_>>())
    }

    /// Until the VM stops.
    pub fn forward(&mut self, port: Port) -> Result<Forward> {
        let extra: Vec<Port> = self.record.forwards.iter().map(Forward::port).chain([port]).collect();
        self.open_exactly(&self.record.wanted_ports(), &extra)?;
        self.brief();
        self.all_forwards().find(|open| open.port() == port).ok_or_else(|| Error::failed("the port was not opened"))
    }

    pub fn end_forward(&mut self, guest: u16) -> Result<()> {
        let extra: Vec<Port> =
            self.record.forwards.iter().map(Forward::port).filter(|port| port.guest != guest).collect();
        if extra.len() == self.record.forwards.len() {
            return Err(Error::not_found(format!("`bothy forward` has not opened port {guest} of {}", self.name))
                .hint("`bothy ports` lists them; remove a project's own from its file"));
        }
        self.open_exactly(&self.record.wanted_ports(), &extra).map(|()| self.brief())
    }

    pub fn all_forwards(&self) -> impl Iterator<Item = Forward> {
        self.record.ports.iter().chain(&self.record.forwards).copied()
    }

    /// A port keeps the stand-in that it once got.
    fn open_exactly(&mut self, of_project: &[Port], extra: &[Port]) -> Result<()> {
        let forward = |port: &Port| {
            let known = self.all_forwards().find(|known| known.port() == *port);
            known.unwrap_or(Forward { guest: port.guest, wanted: port.host, host: port.host })
        };
        let wanted = BTreeSet::from_iter(of_project.iter().chain(extra));
        let opened = self.guest()?.set_forwards(wanted.into_iter().map(forward).collect())?;
        let split = opened.into_iter().partition(|open| of_project.contains(&open.port()));
        self.update(|record| (record.ports, record.forwards) = split)
    }
}
