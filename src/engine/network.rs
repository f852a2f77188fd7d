//! Holding a VM to its limits.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::record::{Record, System, short_id};
use super::secrets::deliver;
use super::{Locked, Vm, enforcement, memory, mirror};
use crate::backend::Hypervisor;
use crate::error::{Error, Result};
use crate::guest::wake::Gateway;
use crate::helper::Helper;
use crate::network::allowlist::Allowlist;
use crate::network::link::Link;
use crate::network::policy::Policy;
use crate::network::rule::Rule;
use crate::progress::Progress;
use crate::settings::Enforcement;

/// A guest decides how many hosts it is refused.
const MAX_BLOCKED_SHOWN: usize = 20;

/// For the VM with this record, on this system.
pub fn policy(vm: &Vm, record: &Record, system: &System) -> Result<Policy> {
    // It runs only to be looked into.
    if record.lifecycle.is_stopping() {
        return Ok(Policy::default());
    }
    let mut policy = record.allow.as_ref().map_or_else(Policy::open, Allowlist::policy);
    if record.allow.as_ref().is_some_and(|allow| allow.public) {
        let reached_by_probes = vm.machines.cache().mirrors(Some(&system.build), &Default::default())?;
        policy
            .vouched
            .extend(reached_by_probes.into_values().flatten().chain(deliver::mirrors(vm)?).map(Rule::Service));
    }
    for link in &record.links {
        policy.links.insert(link.to.clone(), Helper::of(&vm.machines.store, &short_id(link.id))?.guest_socket());
    }
    if vm.machines.serves_a_client {
        let socket = Helper::of(&vm.machines.store, &record.short_id())?.client_socket();
        policy.client = Some((socket, mirror::loopback_ports(record.allow.as_ref())));
    }
    policy.remedy = Some(format!("bothy network allow --vm {}", vm.name));
    policy.link_remedy = Some(format!("bothy link {}", vm.name));
    Ok(policy)
}

pub fn gateway(vm: &Vm) -> Gateway {
    match (&vm.record.allow, vm.record.enforcement) {
        (None, _) => Gateway::Open,
        (Some(_), Enforcement::Host) => Gateway::Confined,
        (Some(_), Enforcement::Guest) => Gateway::Firewalled,
    }
}

pub fn must_be_confined(vm: &Vm) -> bool {
    gateway(vm) == Gateway::Confined
}

/// A VM that was promised the host's confinement never runs without it.
pub fn check_can_be_confined(vm: &Vm, hypervisor: Hypervisor, progress: &dyn Progress) -> Result<()> {
    let is_exempt = !must_be_confined(vm) || vm.record.lifecycle.is_stopping();
    if is_exempt || enforcement::find_out(vm.machines, vm.backend(), hypervisor, progress)? {
        return Ok(());
    }
    let message = format!("the host enforces the network of {}, which {} cannot do here", vm.name, hypervisor.name());
    Err(Error::in_the_way(message).hint(match hypervisor == vm.backend().hypervisor(Some(&vm.record.system.disk)) {
        true => format!("`bothy up {}` offers a firewall and the lock instead", vm.name),
        false => format!("to keep it on QEMU: BOTHY_ACCEL=tcg bothy rebuild {}", vm.name),
    }))
}

/// Whether someone else started it, with a route out. A hypervisor that does not answer proves nothing.
pub fn is_unconfined(vm: &Vm) -> bool {
    must_be_confined(vm) && vm.is_running() && !vm.backend().is_confined(&vm.instance()).unwrap_or(false)
}

/// Between open and restricted, it holds from the next start; until then the VM cannot be used.
pub fn set_allowlist(vm: &mut Locked, allow: Option<Allowlist>) -> Result<()> {
    if allow.is_some() != vm.record.allow.is_some() {
        vm.guest()?.disconnect()?;
        // Saved memory holds open connections.
        memory::drop_memory(vm)?;
    }
    hold_to(vm, |record| (record.waived.confinement, record.allow) = (allow.is_none(), allow))
}

/// It holds from the next start.
pub fn set_enforcement(vm: &mut Locked, enforcement: Enforcement) -> Result<()> {
    memory::drop_memory(vm)?;
    vm.update(|record| record.enforcement = enforcement)
}

pub fn set_links(vm: &mut Locked, links: BTreeSet<Link>) -> Result<()> {
    if links == vm.record.links { Ok(()) } else { hold_to(vm, |record| record.links = links) }
}

fn hold_to(vm: &mut Locked, change: impl FnOnce(&mut Record)) -> Result<()> {
    let mut next = vm.record.clone();
    change(&mut next);
    // Before the record, which must never say less than the helper allows. Without its helper, the guest has no
    // network until the next command starts one.
    let (guest, policy) = (vm.guest()?, policy(vm, &next, &next.system)?);
    guest.set_policy(policy).or_else(|_| guest.end_helper())?;
    drop(guest);
    vm.update(|record| *record = next)
}

/// One that is locked must have no power.
pub fn give_root_back(vm: &mut Locked) -> Result<()> {
    if vm.record.system.locked {
        memory::drop_memory(vm)?;
    }
    vm.update(|record| (record.system.locked, record.waived.lock) = (false, true))
}

/// The rules that would have let through what was refused since `start`.
pub fn blocked_since(vm: &Vm, start: Timestamp) -> Result<BTreeSet<String>> {
    let events = vm.network_log()?.since(start)?;
    Ok(events.into_iter().filter_map(|event| event.rule).collect())
}

/// What was refused since `began`, and how to allow it.
pub fn advice_on_blocked(vm: &Vm, began: Timestamp) -> Vec<String> {
    let blocked: Vec<String> = blocked_since(vm, began).into_iter().flatten().take(MAX_BLOCKED_SHOWN).collect();
    if blocked.is_empty() {
        return Vec::new();
    }
    let remedy = format!("to allow that: bothy network allow --vm {} {}", vm.name, blocked.join(" "));
    vec![format!("the network policy blocked {}", blocked.join(", ")), remedy]
}

pub fn blame_blocked(vm: &Vm, error: Error, began: Timestamp) -> Error {
    advice_on_blocked(vm, began).into_iter().fold(error, Error::hint)
}

/// Lets it reach any public address until the result is dropped.
pub fn learn(vm: &Vm) -> Result<impl Sized + use<>> {
    vm.guest()?.learn()
}
