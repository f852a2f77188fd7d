//! When a VM's time is up, and when it was last used.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;

use super::record::Expiry;
use super::{Locked, Machines, Vm};
use crate::error::Result;
use crate::plan::Ttl;
use crate::store::lock;

/// The hidden command that ends a VM when it is due.
pub const EXPIRE_COMMAND: &str = "_expire";

impl Machines {
    pub(super) fn owner_file(&self, name: &str) -> PathBuf {
        self.store.locks_dir().join(format!("owner-{name}"))
    }
}

impl Vm<'_> {
    /// Whether it is to be removed when it is due, and may hold work of a checkout on another machine.
    pub fn awaits_its_client(&self) -> bool {
        self.machines.serves_a_client && self.record.expiry.is_some_and(|it| it.removes) && !self.record.holds_no_work()
    }
}

/// Whether the command that a throwaway of this name serves is still running.
pub fn is_owned(machines: &Machines, name: &str) -> bool {
    lock::is_held(&machines.owner_file(name))
}

/// A throwaway whose command is gone.
pub fn is_abandoned(vm: &Vm) -> bool {
    vm.record.expiry.is_some_and(|expiry| expiry.at.is_none()) && !is_owned(vm.machines, &vm.name)
}

pub fn is_due(vm: &Vm) -> bool {
    let has_come = |at: Option<Timestamp>| at.map_or_else(|| is_abandoned(vm), |at| at <= Timestamp::now());
    vm.record.expiry.is_some_and(|expiry| vm.far_pulse().map_or_else(|| has_come(expiry.at), |pulse| pulse.is_due))
}

pub fn set_ttl(vm: &mut Locked, ttl: Ttl) -> Result<()> {
    let removes = vm.record.expiry.is_some_and(|expiry| expiry.removes);
    vm.update(|record| {
        record.expiry = ttl.length().map(|length| Expiry::after(length, removes));
        record.lease.take_if(|_| ttl == Ttl::Off);
    })?;
    watch_expiry(vm)
}

/// Leaves a process behind that ends it when it is due, if it ever is.
pub fn watch_expiry(vm: &Vm) -> Result<()> {
    let Machines { host, store, .. } = vm.machines;
    vm.record.expiry.map_or(Ok(()), |_| host.start_in_background(store, &[EXPIRE_COMMAND, &vm.name]))
}

/// Best effort: without it, the VM only looks idle for longer than it has been.
pub(super) fn note_use(vm: &Vm) {
    let _ = std::fs::File::create(vm.dir().join("used")).and_then(|file| file.set_modified(SystemTime::now()));
}

/// `None` if it has never been used.
pub(super) fn idle_time(vm: &Vm) -> Option<Duration> {
    let last_use = std::fs::metadata(vm.dir().join("used")).and_then(|file| file.modified());
    last_use.ok().map(|time| time.elapsed().unwrap_or_default())
}

impl Expiry {
    pub(super) fn after(ttl: Duration, removes: bool) -> Self {
        Self { at: Some(Timestamp::now().checked_add(ttl).unwrap_or(Timestamp::MAX)), removes }
    }
}
