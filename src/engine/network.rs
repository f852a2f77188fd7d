//! Holding a VM to its limits.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Locked, Vm, power, secrets};
use crate::backend::Hypervisor;
use crate::error::{Error, Result};
use crate::network::allowlist::Allowlist;
use crate::network::gateway::Gateway;
use crate::network::policy::Policy;
use crate::settings::Enforcement;

/// A guest decides how many hosts it is refused.
const MAX_BLOCKED_SHOWN: usize = 20;

impl Vm<'_> {
    pub fn policy(&self) -> Policy {
        policy_with(self, self.record.allow.as_ref())
    }
}

fn policy_with(vm: &Vm, allow: Option<&Allowlist>) -> Policy {
    let remedy = Some(format!("bothy network allow --vm {}", vm.name));
    match allow {
        // It runs only to be looked into.
        _ if vm.record.lifecycle.is_stopping() => Policy::default(),
        Some(allow) => Policy { remedy, ..allow.policy() },
        None => Policy::open(),
    }
}

pub fn gateway(vm: &Vm) -> Result<Option<Gateway>> {
    Ok(Gateway::new(&vm.policy(), &secrets::bound_hosts(vm)?))
}

pub fn must_be_confined(vm: &Vm) -> bool {
    vm.record.allow.is_some() && vm.record.enforcement == Enforcement::Host
}

/// A VM that was promised the host's confinement never runs without it.
pub fn check_can_be_confined(vm: &Vm, hypervisor: Hypervisor) -> Result<()> {
    if !must_be_confined(vm) || hypervisor.can_confine() || vm.record.lifecycle.is_stopping() {
        return Ok(());
    }
    let message = format!("the host enforces the allowlist of {}, which {} cannot do", vm.name, hypervisor.name());
    Err(Error::in_the_way(message).hint(format!("to put it on QEMU: BOTHY_ACCEL=tcg bothy rebuild {}", vm.name)))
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
        power::drop_memory(vm)?;
    }
    let gateway_before = gateway(vm)?;
    // Before the record, which must never say less than the helper allows. Without its helper, the guest has no
    // network until the next command starts one.
    let (guest, policy) = (vm.guest()?, policy_with(vm, allow.as_ref()));
    let is_told = guest.set_policy(policy).map(|()| true).or_else(|_| guest.end_helper().map(|()| false))?;
    vm.update(|record| record.allow = allow)?;
    if !is_told || gateway(vm)? == gateway_before { Ok(()) } else { refresh_gateway(vm) }
}

pub fn refresh_gateway(vm: &Vm) -> Result<()> {
    vm.guest()?.set_gateway(gateway(vm)?)
}

/// For a VM without power.
pub fn give_root_back(vm: &mut Locked) -> Result<()> {
    power::drop_memory(vm)?;
    vm.update(|record| record.system.locked = false)
}

/// The rules that would have let through what was refused since `start`.
pub fn blocked_since(vm: &Vm, start: Timestamp) -> Result<BTreeSet<String>> {
    let events = vm.network_log()?.since(start)?;
    Ok(events.iter().filter(|event| event.unlisted).map(|event| event.destination.rule()).collect())
}

/// Ends an error with the hosts that were refused since `began`.
pub fn blame_blocked(vm: &Vm, error: Error, began: Timestamp) -> Error {
    let blocked: Vec<String> = blocked_since(vm, began).into_iter().flatten().take(MAX_BLOCKED_SHOWN).collect();
    if blocked.is_empty() {
        return error;
    }
    error.hint(format!("the network policy blocked {}", blocked.join(", "))).hint(format!(
        "to allow that: bothy network allow --vm {} {}",
        vm.name,
        blocked.join(" ")
    ))
}

/// Lets it reach any public address until the result is dropped.
pub fn learn(vm: &Vm) -> Result<impl Sized + use<>> {
    vm.guest()?.learn()
}
