//! A VM's forwarded ports: its project's, and those that a command opened.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Locked, Vm, agents};
use crate::error::{Error, Result};
use crate::guest::activity::Listener;
use crate::helper::Forward;
use crate::host::git::Repository;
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

    pub fn all_forwards(&self) -> impl Iterator<Item = Forward> {
        self.record.ports.iter().chain(&self.record.forwards).copied()
    }
}

pub fn reopen_ports(vm: &mut Locked) -> Result<()> {
    let has_none = vm.record.ports.is_empty() && vm.record.forwards.is_empty();
    if has_none || vm.machines.serves_a_client { Ok(()) } else { set_ports(vm, &vm.record.wanted_ports()) }
}

pub fn set_ports(vm: &mut Locked, ports: &[Port]) -> Result<()> {
    open_exactly(vm, ports, &vm.record.forwards.iter().map(Forward::port).collect::<Vec<_>>(), true)
}

/// Until the VM stops.
pub fn forward(vm: &mut Locked, port: Port) -> Result<()> {
    let extra: Vec<Port> = vm.record.forwards.iter().map(Forward::port).chain([port]).collect();
    open_exactly(vm, &vm.record.wanted_ports(), &extra, false).map(|()| agents::brief(vm))
}

pub fn end_forward(vm: &mut Locked, guest: u16) -> Result<()> {
    let extra: Vec<Port> = vm.record.forwards.iter().map(Forward::port).filter(|port| port.guest != guest).collect();
    if extra.len() == vm.record.forwards.len() {
        return Err(Error::not_found(format!("`bothy forward` has not opened port {guest} of {}", vm.name))
            .hint("`bothy ports` lists them; remove a project's own from its file"));
    }
    open_exactly(vm, &vm.record.wanted_ports(), &extra, false).map(|()| agents::brief(vm))
}

/// With `reclaims`, the project's ports leave their stand-ins if they can.
fn open_exactly(vm: &mut Locked, of_project: &[Port], extra: &[Port], reclaims: bool) -> Result<()> {
    let forward = |port: &Port| {
        let known = vm.all_forwards().find(|known| known.port() == *port);
        known.unwrap_or(Forward { guest: port.guest, wanted: port.host, host: port.host })
    };
    let wanted = Vec::from_iter(BTreeSet::from_iter(of_project.iter().chain(extra)).into_iter().map(forward));
    let reserved = reserved(vm, &wanted, if reclaims { of_project } else { &[] })?;
    let opened = vm.guest()?.set_forwards(wanted, reserved)?;
    let split = opened.into_iter().partition(|open| of_project.contains(&open.port()));
    vm.update(|record| (record.ports, record.forwards) = split)
}

/// The host ports that it must leave alone even if they are free. No stand-in is a port that some VM asks for.
fn reserved(vm: &Vm, wanted: &[Forward], reclaimed: &[Port]) -> Result<BTreeSet<u16>> {
    let mut others = vm.machines.recall_all()?;
    others.retain(|other| other.record.id != vm.record.id && !other.record.ports.is_empty());
    let of_others = others.iter().flat_map(|other| &other.record.ports);
    let mut reserved = BTreeSet::from_iter(of_others.chain(wanted).map(|port| port.wanted));
    let seniors = others.iter().filter(|other| is_worktree_of(vm, other));
    let of_seniors = BTreeSet::from_iter(seniors.flat_map(|other| &other.record.ports).map(|port| port.wanted));
    for port in wanted {
        // A fork, and a port that a command opened, keep the stand-in that they once got.
        let takes_its_own = match vm.record.folder.is_some() && reclaimed.contains(&port.port()) {
            true => !of_seniors.contains(&port.wanted),
            false => port.host == port.wanted,
        };
        if takes_its_own {
            reserved.remove(&port.wanted);
        }
    }
    Ok(reserved)
}

/// Whether its folder is in a linked worktree of the repository whose main checkout has the other's.
fn is_worktree_of(vm: &Vm, other: &Vm) -> bool {
    let place = |vm: &Vm| {
        let Repository { git_dir, common_dir, .. } =
            vm.record.folder.as_ref()?.path.ancestors().find_map(Repository::at)?;
        Some((common_dir.canonicalize().ok()?, git_dir == common_dir))
    };
    matches!(place(vm), Some((repository, false)) if place(other) == Some((repository.clone(), true)))
}
