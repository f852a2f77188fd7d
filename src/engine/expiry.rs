//! VMs that end by themselves: when their command does, when their time is up, or when nobody uses them.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::record::Expiry;
use super::{Machines, Vm};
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
    pub(super) fn own(&self, name: &str) -> Result<Lock> {
        Lock::acquire(&self.owner_file(name), || {})
    }

    fn owner_file(&self, name: &str) -> PathBuf {
        self.store.locks_dir().join(format!("owner-{name}"))
    }

    /// Leaves a process behind that ends this VM when it is due.
    pub(super) fn watch_expiry(&self, name: &str) -> Result<()> {
        self.host.start_in_background(&self.store, &[EXPIRE_COMMAND, name])
    }

    /// Returns once the VM has no expiry left. It goes by the clock, which runs on while the host sleeps.
    pub fn await_expiry(&self, name: &str, progress: &dyn Progress) -> Result<()> {
        let Some(_only_watcher) = self.store.try_lock(&format!("expiry-{name}"))? else { return Ok(()) };
        loop {
            match self.load(name)? {
                _ if lock::is_held(&self.owner_file(name)) => {}
                // Its time may be set anew while this waits for its lock.
                Some(vm) if vm.is_due() => vm.expire(progress)?,
                Some(vm) if vm.record.expiry.is_some() => {}
                _ => return Ok(()),
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// For those whose watcher a reboot has ended.
    pub fn expire_overdue(&self, progress: &dyn Progress) {
        for vm in self.readable_vms().unwrap_or_default().into_iter().filter(Vm::is_due) {
            let name = vm.name.clone();
            if let Err(error) = vm.expire(progress) {
                progress.warn(&format!("cannot end {name}, whose time is up: {error}"));
            }
        }
    }
}

impl Vm<'_> {
    fn is_due(&self) -> bool {
        self.record.expiry.is_some_and(|expiry| match expiry.at {
            Some(time) => time <= Timestamp::now(),
            None => !lock::is_held(&self.machines.owner_file(&self.name)),
        })
    }

    fn expire(self, progress: &dyn Progress) -> Result<()> {
        let Some(mut vm) = self.claim(progress)?.filter(Vm::is_due) else { return Ok(()) };
        if vm.record.holds_no_work() {
            return vm.destroy(progress);
        }
        if vm.record.expiry.is_some_and(|expiry| expiry.removes) {
            let (machines, name) = (vm.machines, vm.name.clone());
            progress.step(&format!("Removing {name}, whose time is up"));
            let error = match vm.look_for_work(progress).and_then(|inspection| inspection.remove_unasked(progress)) {
                Ok(item) => {
                    let id = item.unwrap_or_default();
                    progress.note(&format!("the time of {name} was up; `bothy trash restore {id}` brings it back"));
                    return Ok(());
                }
                Err(error) => error,
            };
            cancel::check()?;
            let Some(spared) = machines.named(&name)?.claim(progress)?.filter(Vm::is_due) else { return Ok(()) };
            progress.note(&format!("the time of {name} was up, but it is only stopped: {error}"));
            vm = spared;
        }
        vm.stop(progress)?;
        vm.update(|record| record.expiry = None)
    }

    pub(super) fn set_ttl(&mut self, ttl: Ttl) -> Result<()> {
        let removes = self.record.expiry.is_some_and(|expiry| expiry.removes);
        self.update(|record| record.expiry = ttl.length().map(|length| Expiry::after(length, removes)))
    }

    /// Best effort: without it, the VM only looks idle for longer than it has been.
    pub(super) fn note_use(&self) {
        let _ = std::fs::File::create(self.dir().join("used")).and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// Stops it if it has been of no use to anyone for this long. Else says why not.
    pub fn stop_if_idle(self, limit: Duration, progress: &dyn Progress) -> Result<Option<String>> {
        let Some(lock) = self.machines.try_lock_name(&self.name)? else {
            return Ok(Some("another bothy is at work on it".into()));
        };
        let Some(mut vm) = self.claim_with(lock, progress)?.filter(Vm::is_running) else { return Ok(None) };
        if !vm.is_connected() {
            vm.reconnect(progress)?;
        }
        let ports: Vec<u16> = vm.all_forwards().map(|forward| forward.guest).collect();
        if let Some(reason) = vm.user()?.why_busy(&ports)? {
            vm.note_use();
            return Ok(Some(reason));
        }
        let last_use = std::fs::metadata(vm.dir().join("used")).and_then(|file| file.modified());
        if last_use.is_ok_and(|time| time.elapsed().unwrap_or_default() < limit) {
            return Ok(Some("it was used lately".into()));
        }
        vm.stop(progress).map(|()| None)
    }
}

impl Expiry {
    pub(super) fn after(ttl: Duration, removes: bool) -> Self {
        Self { at: Some(Timestamp::now().checked_add(ttl).unwrap_or(Timestamp::MAX)), removes }
    }
}
