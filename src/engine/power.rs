//! Starting and stopping a VM, and clearing up after a command that was cut short.

use std::path::Path;
use std::time::Duration;

use super::guest::Waking;
use super::record::System;
use super::system::{self, rebuild_advice};
use super::{Lifecycle, Locked, Vm, connect, memory, mount, network, observe, packages, ports, remove, snapshot};
use crate::backend::{Instance, Launch, Origin, Trouble};
use crate::error::{Context, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::size::Size;
use crate::store;

/// How a guest gets its power.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    /// It boots without this, or if this does not run.
    pub memory: Option<&'a Path>,
    /// Those that are in that memory.
    pub ends_programs: bool,
    pub confined: bool,
    pub waking: Waking,
}

pub struct Started {
    /// The digest of the host's settings, which the guest now has.
    pub settings: Option<String>,
    pub has_booted: bool,
}

/// From its memory if it has any that fits.
pub fn start(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    power_on(vm, network::must_be_confined(vm), progress)?;
    ports::reopen_ports(vm)
}

pub fn power_on(vm: &mut Locked, confined: bool, progress: &dyn Progress) -> Result<()> {
    if vm.record.lifecycle.has_memory() {
        return memory::resume(vm, confined, progress);
    }
    let file = memory::file_of(vm);
    let memory = Some(&*file).filter(|file| vm.record.rests && memory::misfit(vm, file, false).is_none());
    note_power_on(vm)?;
    memory.inspect(|_| progress.step(&format!("Starting {}", vm.name)));
    let started = start_as(vm, Start { memory, ends_programs: false, confined, waking: Waking::Again }, progress);
    store::remove(&file)?;
    started.map(drop).map_err(|error| match error.detail {
        Some(_) => error.hint(rebuild_advice(&vm.name)),
        None => error,
    })
}

/// Before the guest can write: after that, saved memory no longer fits the disks.
pub fn note_power_on(vm: &mut Locked) -> Result<()> {
    vm.update(|record| {
        record.forget_memory();
        record.secrets.due = record.secrets.are_in_play();
        record.forwards.clear();
        record.secrets.in_memory = None;
    })
}

/// Says whether it had to boot.
pub fn start_as(vm: &mut Locked, start: Start, progress: &dyn Progress) -> Result<bool> {
    vm.guest()?.end_run()?;
    let started = launch(vm, &vm.record.system, &vm.instance(), start, progress);
    let Started { settings, has_booted } = started.context(format_args!("cannot start {}", vm.name))?;
    vm.update(|record| record.system.host_settings = settings).map(|()| has_booted)
}

pub fn launch(vm: &Vm, system: &System, instance: &Instance, start: Start, progress: &dyn Progress) -> Result<Started> {
    mount::check_mount(vm)?;
    network::check_can_be_confined(vm, vm.backend().hypervisor(Some(&system.disk)), progress)?;
    vm.backend().shortcomings(instance).iter().for_each(|shortcoming| progress.warn(shortcoming));
    let from = |origin: Origin| {
        let (launch, has_booted) = (Launch { origin, confined: start.confined }, origin.boots());
        let orders = || connect::orders(vm, system, start.waking, start.ends_programs && !has_booted);
        let orders = vm.guest_on(instance.clone())?.start(launch, &orders, progress)?;
        Ok(Started { settings: system.settings_after(orders), has_booted })
    };
    match start.memory.map(|file| from(Origin::Memory(file))) {
        Some(Ok(started)) => return Ok(started),
        Some(Err::<_, crate::error::Error>(error)) => {
            cancel::check()?;
            progress.warn(&format!("its saved memory does not run, so it has to boot: {error}"));
        }
        None => {}
    }
    progress.step(&format!("Booting {}", vm.name));
    from(Origin::Boot)
}

/// Shuts it down, if it runs. With `may_rest`, its next start needs no boot wherever that can be.
pub fn stop(vm: &mut Locked, may_rest: bool, progress: &dyn Progress) -> Result<()> {
    let (instance, mut rests) = (vm.instance(), vm.record.rests);
    if vm.is_running() {
        progress.step(&format!("Stopping {}", vm.name));
        let report = observe::last_report(vm);
        // It must also stop when the host's disk is full.
        let _ = observe::note_head_and(vm, report.as_ref(), |record| record.lifecycle.begin_stopping());
        if let Some(version) = report.as_ref().and_then(|report| report.new_kernel.as_ref()) {
            packages::adopt_kernel(vm, version, progress)?;
        }
        vm.guest()?.end_run()?;
        rests = may_rest && report.is_some_and(|report| !report.needs_boot) && memory::put_to_rest(vm, progress)?;
        if !rests {
            shut_down(vm, &instance, progress)?;
        }
    }
    power_off(vm, &instance)?;
    vm.update(|record| {
        record.lifecycle.settle();
        record.rests = rests;
    })
}

fn shut_down(vm: &Vm, instance: &Instance, progress: &dyn Progress) -> Result<()> {
    let trouble = vm.backend().trouble(instance);
    if let Some(layers) = vm.backend().layers().filter(|_| trouble.is_none()) {
        // One that fails is begun again with the next snapshot.
        layers.finish_merge(instance, false).or_else(|_| cancel::check())?;
    }
    let stopped = trouble.map_or_else(|| vm.guest()?.shut_down(), |trouble| Err(trouble.into_error()));
    cancel::check()?;
    if let Some(error) = stopped.err().filter(|_| vm.is_running()) {
        progress.warn(&format!("cutting the power: {error}"));
    }
    Ok(())
}

/// Saved memory fits one size, so it goes too.
pub fn resize(vm: &mut Locked, size: Size) -> Result<()> {
    memory::drop_memory(vm)?;
    vm.update(|record| record.size = size)
}

pub fn power_off(vm: &Vm, instance: &Instance) -> Result<()> {
    vm.guest()?.end_run()?;
    vm.backend().power_off(instance)
}

pub fn power_off_every_system(vm: &Vm) -> Result<()> {
    vm.record.systems().try_for_each(|system| power_off(vm, &vm.record.instance(vm.machines.cache(), system)))
}

/// The quick way down, for disks that are about to be dropped or replaced: all is written out, and nothing more.
pub fn park(vm: &Vm) -> Result<()> {
    let (backend, instance) = (vm.backend(), vm.instance());
    if vm.is_running() && backend.trouble(&instance).is_none() {
        vm.guest()?.end_run()?;
        let parked = vm.guest()?.park(&vm.record.system.pack_state, Vec::new());
        cancel::check()?;
        if parked.is_err() && vm.is_running() {
            // A guest that obeys neither is past saving, and a rebuild is its cure.
            backend.shut_down(&instance).or_else(|_| cancel::check())?;
        }
    }
    power_off(vm, &instance)
}

/// Finishes or undoes what its record says was under way, and deals with a guest that is not executing.
pub fn recover(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    snapshot::settle_snapshots(vm, progress)?;
    match vm.record.lifecycle {
        Lifecycle::Creating => {
            progress.step(&format!("Clearing away the half-made {}", vm.name));
            remove::destroy(vm, progress)
        }
        Lifecycle::Rebuilding { .. } => {
            progress.step(&format!("Undoing an interrupted rebuild of {}", vm.name));
            system::abandon_rebuild(vm, progress)
        }
        Lifecycle::Stopping { .. } => stop(vm, false, progress),
        Lifecycle::Ready | Lifecycle::Suspended if vm.is_running() => revive(vm, progress),
        Lifecycle::Ready | Lifecycle::Suspended => Ok(()),
    }
}

fn revive(vm: &Vm, progress: &dyn Progress) -> Result<()> {
    let (backend, instance) = (vm.backend(), vm.instance());
    if vm.record.lifecycle.has_memory() {
        return power_off(vm, &instance);
    }
    match backend.trouble(&instance) {
        None => Ok(()),
        Some(Trouble::Dead(cause)) => {
            progress.warn(&format!("{} had stopped working: {cause}", vm.name));
            power_off(vm, &instance)
        }
        Some(Trouble::Paused | Trouble::HostDiskFull) => {
            backend.unpause(&instance)?;
            // QEMU first repeats the write that failed.
            std::thread::sleep(Duration::from_millis(500));
            if let Some(trouble) = backend.trouble(&instance) {
                return Err(trouble.into_error());
            }
            // Reconnecting sets its clock.
            vm.guest()?.end_helper()
        }
    }
}
