//! Starting, stopping and suspending a VM, and clearing up after a command that was cut short.

use std::path::PathBuf;
use std::time::Duration;

use super::guest::Waking;
use super::record::System;
use super::system::{self, rebuild_advice};
use super::{Lifecycle, Locked, Vm, connect, mount, network, observe, ports, remove, snapshot};
use crate::backend::{self, Instance, Launch, Origin, Trouble};
use crate::error::{Context, Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::size::Size;
use crate::store;

fn memory_file(vm: &Vm) -> PathBuf {
    vm.dir().join("memory")
}

/// Resumes it if it is suspended, else boots it.
pub fn start(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    power_on(vm, network::must_be_confined(vm), progress)?;
    ports::reopen_ports(vm)
}

pub fn power_on(vm: &mut Locked, confined: bool, progress: &dyn Progress) -> Result<()> {
    if vm.record.lifecycle.has_memory() {
        return resume(vm, confined, progress);
    }
    note_power_on(vm)?;
    store::remove(&memory_file(vm))?;
    boot(vm, confined, Waking::Again, progress).map_err(|error| match error.detail {
        Some(_) => error.hint(rebuild_advice(&vm.name)),
        None => error,
    })
}

/// Before the guest can write: after that, saved memory no longer fits the disks.
fn note_power_on(vm: &mut Locked) -> Result<()> {
    vm.update(|record| {
        record.lifecycle.forget_memory();
        record.secrets.due = record.secrets.are_in_play();
        record.forwards.clear();
        record.secrets.in_memory = None;
    })
}

/// Until the guest runs, a failure leaves it suspended. After that it is left running, for the next command to
/// connect to. So its programs outlast both.
fn resume(vm: &mut Locked, confined: bool, progress: &dyn Progress) -> Result<()> {
    progress.step(&format!("Resuming {}", vm.name));
    let (backend, instance, file) = (vm.backend(), vm.instance(), memory_file(vm));
    vm.guest()?.end_run()?;
    let loaded = backend.start(&instance, Launch { origin: Origin::Suspended(&file), confined });
    if let Err(error) = loaded.and_then(|()| note_power_on(vm)) {
        cancel::shielded(|| backend.power_off(&instance))?;
        cancel::check()?;
        let error = backend::with_logs(error, backend, &instance).context(format_args!("cannot resume {}", vm.name));
        return Err(
            error.hint(format!("it stays suspended; `bothy restart {}` gives its memory up and boots", vm.name))
        );
    }
    backend.unpause(&instance)?;
    store::remove(&file)?;
    connect::reach_running(vm, Waking::Again)
}

pub fn boot(vm: &mut Locked, confined: bool, waking: Waking, progress: &dyn Progress) -> Result<()> {
    progress.step(&format!("Booting {}", vm.name));
    vm.guest()?.end_run()?;
    let how = Launch { origin: Origin::Boot, confined };
    let reached = launch(vm, &vm.record.system, &vm.instance(), how, waking, progress);
    let settings = reached.context(format_args!("cannot start {}", vm.name))?;
    vm.update(|record| record.system.host_settings = settings)
}

/// Returns the digest of the host's settings, which the guest now has.
pub fn launch(
    vm: &Vm,
    system: &System,
    instance: &Instance,
    launch: Launch,
    waking: Waking,
    progress: &dyn Progress,
) -> Result<Option<String>> {
    mount::check_mount(vm)?;
    network::check_can_be_confined(vm, vm.backend().hypervisor(Some(&system.disk)), progress)?;
    vm.backend().shortcomings(instance).iter().for_each(|shortcoming| progress.warn(shortcoming));
    let orders = vm.guest_on(instance.clone())?.start(launch, &|| connect::orders(vm, system, waking), progress)?;
    Ok(system.settings_after(orders))
}

/// Shuts it down, if it runs.
pub fn stop(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    let instance = vm.instance();
    if vm.is_running() {
        progress.step(&format!("Stopping {}", vm.name));
        // It must also stop when the host's disk is full.
        let _ = observe::note_head_and(vm, |record| record.lifecycle.begin_stopping());
        vm.guest()?.end_run()?;
        let trouble = vm.backend().trouble(&instance);
        let stopped = trouble.map_or_else(|| vm.guest()?.shut_down(), |trouble| Err(trouble.into_error()));
        cancel::check()?;
        if let Some(error) = stopped.err().filter(|_| vm.is_running()) {
            progress.warn(&format!("cutting the power: {error}"));
        }
    }
    power_off(vm, &instance)?;
    vm.update(|record| record.lifecycle.settle())
}

/// Saves its memory and ends its processes.
pub fn suspend(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    let (backend, instance) = (vm.backend(), vm.instance());
    let memory = backend.memory().ok_or_else(|| {
        Error::usage(format!("the {} backend cannot suspend a VM", backend.kind())).hint("`bothy down` stops it")
    })?;
    if !vm.is_running() {
        return Ok(());
    }
    if vm.record.mount.is_some() {
        return Err(Error::usage("a VM with a mounted folder cannot be suspended").hint("`bothy down` stops it"));
    }
    if let Some(name) = &vm.record.secrets.in_memory {
        let error = Error::in_the_way(format!("suspending could write the secret {name} to disk"));
        return Err(error.hint(
            "`bothy down` stops the VM; one whose secrets were set with --host before it booted can be suspended",
        ));
    }
    progress.step(&format!("Suspending {}", vm.name));
    observe::note_head_and(vm, |_| {})?;
    vm.guest()?.disconnect()?;
    // The disks must be whole by themselves, as a rebuild or a resize drops the memory.
    vm.guest()?.flush()?;
    let saved = memory.suspend(&instance, &memory_file(vm), progress);
    if let Err(error) = saved.and_then(|()| vm.update(|record| record.lifecycle = Lifecycle::Suspended)) {
        store::remove(&memory_file(vm))?;
        cancel::shielded(|| backend.unpause(&instance).and_then(|()| connect::reconnect(vm, progress)))?;
        return Err(error.context("cannot save its memory, so it runs on"));
    }
    cancel::shielded(|| power_off(vm, &instance))
}

/// For a VM without power. Its next start is a boot.
pub fn drop_memory(vm: &mut Locked) -> Result<()> {
    resize(vm, vm.record.size)
}

/// Saved memory fits one size, so it goes too.
pub fn resize(vm: &mut Locked, size: Size) -> Result<()> {
    vm.update(|record| {
        record.size = size;
        record.lifecycle.forget_memory();
    })?;
    store::remove(&memory_file(vm))
}

fn power_off(vm: &Vm, instance: &Instance) -> Result<()> {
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
        let parked = vm.guest()?.park(&vm.record.system.pack_state);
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
        Lifecycle::Stopping { .. } => stop(vm, progress),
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
