//! VMs that end by themselves: when their command does, when their time is up, or when nobody uses them.

use std::time::Duration;

use super::apply::carry_out;
use super::claim::{Claimed, Grip, claim, named};
use super::inspection::look_for_work;
use crate::engine::expiry::{is_due, is_owned};
use crate::engine::{Machines, Vm};
use crate::error::Result;
use crate::host::cancel;
use crate::plan::{Operation, Step};
use crate::progress::Progress;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Returns once the VM has no expiry left. It goes by the clock, which runs on while the host sleeps.
pub fn await_expiry(machines: &Machines, name: &str, progress: &dyn Progress) -> Result<()> {
    let Some(_only_watcher) = machines.store.try_lock(&format!("expiry-{name}"))? else { return Ok(()) };
    loop {
        match named(machines, name)? {
            _ if is_owned(machines, name) => {}
            // Only the client can tell whether its work is saved, and removes it then.
            Some(vm) if is_due(&vm) && vm.awaits_its_client() => {
                let stop = |mut vm: Claimed| vm.only(Step::Rest, progress);
                return claim(&vm, progress)?.filter(|vm| is_due(vm)).map_or(Ok(()), stop);
            }
            // Its time may be set anew while this waits for its lock.
            Some(vm) if is_due(&vm) => expire(&vm, progress)?,
            Some(vm) if vm.record.expiry.is_some() => {}
            _ => return Ok(()),
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// For those whose watcher a reboot has ended.
pub fn expire_overdue(machines: &Machines, progress: &dyn Progress) {
    if machines.recall_all().unwrap_or_default().iter().any(|vm| vm.record.expiry.is_some()) {
        machines.readable_vms().unwrap_or_default().iter().for_each(|vm| expire_if_due(vm, progress));
    }
}

pub(super) fn expire_if_due(vm: &Vm, progress: &dyn Progress) {
    if let Some(Err(error)) = is_due(vm).then(|| expire(vm, progress)) {
        progress.warn(&format!("cannot end {}, whose time is up: {error}", vm.name));
    }
}

fn expire(found: &Vm, progress: &dyn Progress) -> Result<()> {
    let (name, if_due) = (&found.name, || claim(found, progress).map(|vm| vm.filter(|vm| is_due(vm))));
    let Some(mut vm) = if_due()? else { return Ok(()) };
    if vm.record.holds_no_work() {
        return vm.only(Step::Destroy, progress);
    }
    if vm.record.expiry.is_some_and(|expiry| expiry.removes) {
        progress.step(&format!("Removing {name}, whose time is up"));
        let error = match look_for_work(vm, progress).and_then(|inspection| inspection.remove_unasked(progress)) {
            Ok(item) => {
                let id = item.unwrap_or_default();
                progress.note(&format!("the time of {name} was up; `bothy trash restore {id}` brings it back"));
                return Ok(());
            }
            Err(error) => error,
        };
        cancel::check()?;
        found.machines.named(name)?;
        let Some(spared) = if_due()? else { return Ok(()) };
        progress.note(&format!("the time of {name} was up, but it is only stopped: {error}"));
        vm = spared;
    }
    carry_out(&mut vm, Operation::Expire, progress).map(drop)
}

/// For a host that is about to end. One that fails keeps no other running.
pub fn shut_down_all(machines: &Machines, progress: &dyn Progress) -> Result<()> {
    let shut_down = |vm: &Vm| claim(vm, progress)?.map_or(Ok(()), |mut vm| vm.only(Step::Stop, progress));
    Vec::from_iter(machines.readable_vms()?.iter().filter(|vm| vm.is_running()).map(shut_down)).into_iter().collect()
}

/// Of a program in a terminal session.
const LONGEST_SILENCE_AT_WORK: Duration = Duration::from_mins(5);

/// Stops it if it has been of no use to anyone for this long. Else says why not.
pub fn stop_if_idle(vm: Vm, limit: Duration, progress: &dyn Progress) -> Result<Option<String>> {
    let Some(grip) = Grip::unless_busy(vm.machines, &vm.name)? else {
        return Ok(Some("another bothy is at work on it".into()));
    };
    let Some(mut vm) = grip.claim(&vm, progress)?.filter(|vm| vm.is_running()) else { return Ok(None) };
    vm.only(Step::Connect, progress)?;
    let ports: Vec<u16> = vm.all_forwards().map(|forward| forward.guest).collect();
    let reason = vm.user()?.why_busy(&ports, limit.min(LONGEST_SILENCE_AT_WORK))?;
    let pulse = vm.machines.engine().pulse(&vm.name, &reason.is_some())?;
    if reason.is_some() {
        return Ok(reason);
    }
    if pulse.idle.is_some_and(|idle| idle < limit) {
        return Ok(Some("it was used lately".into()));
    }
    vm.only(Step::Rest, progress).map(|()| None)
}
