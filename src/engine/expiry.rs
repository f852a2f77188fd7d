//! VMs that end by themselves: when their command does, when their time is up, or when nobody uses them.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::record::Expiry;
use super::{Locked, Machines, Vm, connect, find, power, remove};
use crate::error::Result;
use crate::host::cancel;
use crate::plan::Ttl;
use crate::progress::Progress;
use crate::store::lock::{self, Lock};

/// The hidden command that runs [`Machines::await_expiry`].
pub const EXPIRE_COMMAND: &str = "_expire";
const POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Machines {
    /// Held by the command that a throwaway VM of this name serves.
    pub fn own(&self, name: &str) -> Result<Lock> {
        Lock::acquire(&self.owner_file(name), || {})
    }

    fn owner_file(&self, name: &str) -> PathBuf {
        self.store.locks_dir().join(format!("owner-{name}"))
    }

    /// Returns once the VM has no expiry left. It goes by the clock, which runs on while the host sleeps.
    pub fn await_expiry(&self, name: &str, progress: &dyn Progress) -> Result<()> {
        let Some(_only_watcher) = self.store.try_lock(&format!("expiry-{name}"))? else { return Ok(()) };
        loop {
            match self.load(name)? {
                _ if lock::is_held(&self.owner_file(name)) => {}
                // Its time may be set anew while this waits for its lock.
                Some(vm) if is_due(&vm) => expire(vm, progress)?,
                Some(vm) if vm.record.expiry.is_some() => {}
                _ => return Ok(()),
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// For those whose watcher a reboot has ended.
    pub fn expire_overdue(&self, progress: &dyn Progress) {
        for vm in self.readable_vms().unwrap_or_default().into_iter().filter(is_due) {
            let name = vm.name.clone();
            if let Err(error) = expire(vm, progress) {
                progress.warn(&format!("cannot end {name}, whose time is up: {error}"));
            }
        }
    }
}

fn is_due(vm: &Vm) -> bool {
    vm.record.expiry.is_some_and(|expiry| match expiry.at {
        Some(time) => time <= Timestamp::now(),
        None => !lock::is_held(&vm.machines.owner_file(&vm.name)),
    })
}

fn expire(vm: Vm, progress: &dyn Progress) -> Result<()> {
    let Some(mut vm) = find::claim(vm, progress)?.filter(|vm| is_due(vm)) else { return Ok(()) };
    if vm.record.holds_no_work() {
        return remove::destroy(vm, progress);
    }
    if vm.record.expiry.is_some_and(|expiry| expiry.removes) {
        let (machines, name) = (vm.machines, vm.name.clone());
        progress.step(&format!("Removing {name}, whose time is up"));
        let error = match remove::look_for_work(vm, progress).and_then(|inspection| inspection.remove_unasked(progress))
        {
            Ok(item) => {
                let id = item.unwrap_or_default();
                progress.note(&format!("the time of {name} was up; `bothy trash restore {id}` brings it back"));
                return Ok(());
            }
            Err(error) => error,
        };
        cancel::check()?;
        let Some(spared) = find::claim(machines.named(&name)?, progress)?.filter(|vm| is_due(vm)) else {
            return Ok(());
        };
        progress.note(&format!("the time of {name} was up, but it is only stopped: {error}"));
        vm = spared;
    }
    power::stop(&mut vm, progress)?;
    vm.update(|record| record.expiry = None)
}

pub fn set_ttl(vm: &mut Locked, ttl: Ttl) -> Result<()> {
    let removes = vm.record.expiry.is_some_and(|expiry| expiry.removes);
    vm.update(|record| record.expiry = ttl.length().map(|length| Expiry::after(length, removes)))?;
    watch_expiry(vm)
}

/// Leaves a process behind that ends it when it is due, if it ever is.
pub fn watch_expiry(vm: &Vm) -> Result<()> {
    let Machines { host, store, .. } = vm.machines;
    vm.record.expiry.map_or(Ok(()), |_| host.start_in_background(store, &[EXPIRE_COMMAND, &vm.name]))
}

/// Best effort: without it, the VM only looks idle for longer than it has been.
pub fn note_use(vm: &Vm) {
    let _ = std::fs::File::create(vm.dir().join("used")).and_then(|file| file.set_modified(SystemTime::now()));
}

/// Stops it if it has been of no use to anyone for this long. Else says why not.
pub fn stop_if_idle(vm: Vm, limit: Duration, progress: &dyn Progress) -> Result<Option<String>> {
    let Some(lock) = vm.machines.try_lock_name(&vm.name)? else {
        return Ok(Some("another bothy is at work on it".into()));
    };
    let Some(mut vm) = find::claim_with(vm, lock, progress)?.filter(|vm| vm.is_running()) else { return Ok(None) };
    connect::connect(&mut vm, progress)?;
    let ports: Vec<u16> = vm.all_forwards().map(|forward| forward.guest).collect();
    if let Some(reason) = vm.user()?.why_busy(&ports)? {
        note_use(&vm);
        return Ok(Some(reason));
    }
    let last_use = std::fs::metadata(vm.dir().join("used")).and_then(|file| file.modified());
    if last_use.is_ok_and(|time| time.elapsed().unwrap_or_default() < limit) {
        return Ok(Some("it was used lately".into()));
    }
    power::stop(&mut vm, progress).map(|()| None)
}

impl Expiry {
    pub(super) fn after(ttl: Duration, removes: bool) -> Self {
        Self { at: Some(Timestamp::now().checked_add(ttl).unwrap_or(Timestamp::MAX)), removes }
    }
}
