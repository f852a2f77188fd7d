//! A VM's own saved memory: with its programs while it is suspended, and without them while it rests.

use std::path::{Path, PathBuf};

use super::guest::Waking;
use super::{Lifecycle, Locked, Vm, connect, observe, power};
use crate::backend::{self, Launch, MEMORY_FILE, Memory, Origin};
use crate::error::{Error, Result};
use crate::host::cancel;
use crate::progress::Progress;
use crate::store;

pub fn file_of(vm: &Vm) -> PathBuf {
    vm.dir().join(MEMORY_FILE)
}

/// Fails if the memory of this VM must not be saved, or cannot be.
pub fn saver<'a>(vm: &Vm<'a>) -> Result<&'a dyn Memory> {
    let backend = vm.backend();
    match (backend.memory(), &vm.record.mount, &vm.record.secrets.in_memory) {
        (None, ..) => Err(Error::usage(format!("the {} backend cannot save a VM's memory", backend.kind()))),
        (_, Some(_), _) => Err(Error::usage("the memory of a VM with a mounted folder cannot be saved")),
        // Even one that was wiped may be left in a freed page.
        (.., Some(name)) => Err(Error::in_the_way(format!("saving its memory could write the secret {name} to disk"))
            .hint("that is no risk for a VM whose secrets were set with --host before it started")),
        (Some(memory), None, None) => Ok(memory),
    }
}

/// Why this VM cannot start from that memory.
pub fn misfit(vm: &Vm, file: &Path, has_programs: bool) -> Option<String> {
    match vm.backend().memory().filter(|_| vm.record.mount.is_none()) {
        Some(memory) => memory.misfit(&vm.instance(), file, has_programs),
        None => Some("it has a mounted folder".to_owned()),
    }
}

/// For a guest without its helper. Ends its programs and saves what is left. Says whether only its power remains.
pub fn put_to_rest(vm: &Vm, progress: &dyn Progress) -> Result<bool> {
    let (Ok(memory), instance, file) = (saver(vm), vm.instance(), file_of(vm)) else { return Ok(false) };
    let packs = &vm.record.system.pack_state;
    let saved = vm.guest()?.park(packs, packs.databases()).and_then(|()| {
        let saved = memory.save(&instance, &file, false, progress).and_then(|file| Ok(file.sync_all()?));
        saved.inspect_err(|_| drop(cancel::shielded(|| vm.backend().unpause(&instance))))
    });
    if let Err(error) = &saved {
        store::remove(&file)?;
        cancel::check()?;
        progress.note(&format!("its next start will be a boot: {error}"));
    }
    Ok(saved.is_ok())
}

/// Saves its memory and ends its processes.
pub fn suspend(vm: &mut Locked, progress: &dyn Progress) -> Result<()> {
    let (backend, instance, file) = (vm.backend(), vm.instance(), file_of(vm));
    if !vm.is_running() && backend.memory().is_some() {
        return Ok(());
    }
    let memory = saver(vm).map_err(|error| error.hint("`bothy down` stops it"))?;
    progress.step(&format!("Suspending {}", vm.name));
    observe::note_head_and(vm, observe::last_report(vm).as_ref(), |_| {})?;
    vm.guest()?.disconnect()?;
    // The disks must be whole by themselves, as a rebuild or a resize drops the memory.
    vm.guest()?.flush()?;
    let saved = memory.save(&instance, &file, false, progress).and_then(|file| Ok(file.sync_all()?));
    if let Err(error) = saved.and_then(|()| vm.update(|record| record.lifecycle = Lifecycle::Suspended)) {
        store::remove(&file)?;
        cancel::shielded(|| backend.unpause(&instance).and_then(|()| connect::reconnect(vm, progress)))?;
        return Err(error.context("cannot save its memory, so it runs on"));
    }
    cancel::shielded(|| power::power_off(vm, &instance))
}

/// Until the guest runs, a failure leaves it suspended. After that it is left running, for the next command to
/// connect to. So its programs outlast both.
pub fn resume(vm: &mut Locked, confined: bool, progress: &dyn Progress) -> Result<()> {
    let (backend, instance, file) = (vm.backend(), vm.instance(), file_of(vm));
    if let Some(why) = misfit(vm, &file, true) {
        let hint = format!("`bothy up {}` offers to boot it, which ends its programs", vm.name);
        return Err(Error::in_the_way(format!("cannot resume {}: {why}", vm.name)).hint(hint));
    }
    progress.step(&format!("Resuming {}", vm.name));
    vm.guest()?.end_run()?;
    let loaded = backend.start(&instance, Launch { origin: Origin::Memory(&file), confined });
    if let Err(error) = loaded.and_then(|()| power::note_power_on(vm)) {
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

/// For a VM without power. Its next start is a boot.
pub fn drop_memory(vm: &mut Locked) -> Result<()> {
    vm.update(|record| record.forget_memory())?;
    store::remove(&file_of(vm))
}
