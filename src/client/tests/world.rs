//! Disks and machines that exist only in memory, and the faults that befall whoever changes them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::backend::Instance;
use crate::engine::Record;
use crate::error::{Error, Result};
use crate::host::{cancel, locked};
use crate::network::allowlist::Allowlist;
use crate::network::policy::Policy;
use crate::store::{self, Store, record};

#[derive(Clone, Default)]
pub struct Disk {
    pub backing: Option<String>,
    pub is_formatted: bool,
    /// What the user has saved on it.
    pub work: Vec<u32>,
    pub code_dirs: BTreeSet<String>,
    pub vars: BTreeMap<String, String>,
    /// How often a guest has run on it, after which earlier memory no longer fits.
    pub runs: u32,
}

#[derive(Clone)]
pub struct Machine {
    pub instance: Instance,
    pub is_confined: bool,
    pub is_paused: bool,
    pub is_frozen: bool,
    pub start: Option<String>,
    /// Each with its command.
    pub services: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    /// Each call has two points: before its effect, and after.
    pub point: usize,
    pub blow: Blow,
}

#[derive(Clone, Copy, Debug)]
pub enum Blow {
    Failure,
    /// The process ends there, and cleans nothing up.
    Crash,
    /// Ctrl-C, which fails every later call too, but for those that clean up.
    Interrupt,
}

/// What a crash unwinds with.
pub struct Crash;

#[derive(Clone, Default)]
pub struct World {
    pub disks: BTreeMap<String, Disk>,
    pub machines: BTreeMap<String, Machine>,
    /// By instance, each with the policy that it enforces.
    pub helpers: BTreeMap<String, Policy>,
    pub fault: Option<Fault>,
    pub ctrl_c: cancel::Token,
    /// The calls at the points that were passed.
    pub points: Vec<&'static str>,
    /// What must never happen. The engine would swallow some errors, so they are kept here.
    pub violations: Vec<String>,
}

#[derive(Clone)]
pub struct Fake {
    pub store: Store,
    /// With layers and saved memory, as on `qemu`. Otherwise disks are copied whole, as on `lima`.
    pub has_layers: bool,
    pub world: Arc<Mutex<World>>,
}

impl World {
    pub fn demand(&mut self, holds: bool, rule: &str) {
        self.violations.extend((!holds).then(|| rule.to_owned()));
    }

    pub fn disk(&mut self, id: &str) -> Result<&mut Disk> {
        self.disks.get_mut(id).ok_or_else(|| Error::failed(format!("there is no disk {id}")))
    }

    pub fn is_in_use(&self, disk: &str) -> bool {
        self.machines.values().any(|machine| disks_of(&machine.instance).contains(&disk))
    }
}

pub fn disks_of(instance: &Instance) -> [&str; 2] {
    [&instance.system_disk, instance.data_disk.as_deref().unwrap_or_default()]
}

impl Fake {
    pub fn world(&self) -> MutexGuard<'_, World> {
        locked(&self.world)
    }

    /// Lima knows a machine by its system disk.
    pub fn key(&self, instance: &Instance) -> String {
        if self.has_layers { instance.id.clone() } else { instance.system_disk.clone() }
    }

    /// One call, with a point for a fault on each side.
    pub fn call<T>(&self, name: &'static str, effect: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        self.pass(name)?;
        let outcome = effect(&mut self.world());
        self.pass(name).and(outcome)
    }

    fn pass(&self, name: &'static str) -> Result<()> {
        self.check_confinement();
        let mut world = self.world();
        let fault = world.fault.filter(|fault| fault.point == world.points.len());
        world.points.push(name);
        let ctrl_c = world.ctrl_c.clone();
        drop(world);
        match fault.map(|fault| fault.blow) {
            Some(Blow::Crash) => std::panic::resume_unwind(Box::new(Crash)),
            Some(Blow::Failure) => Err(Error::failed(format!("a fault in {name}"))),
            Some(Blow::Interrupt) => {
                ctrl_c.cancel();
                cancel::check()
            }
            None => cancel::check(),
        }
    }

    pub fn records(&self) -> Vec<Record> {
        let (folder, read) = (self.store.vms_dir(), |file: std::path::PathBuf| record::read(&file).unwrap());
        store::names_in(&folder).unwrap().iter().filter_map(|name| read(folder.join(name).join("vm.json"))).collect()
    }

    pub fn must_confine(&self, instance_id: &str) -> bool {
        self.allowlist(instance_id).is_some()
    }

    fn allowlist(&self, instance_id: &str) -> Option<Allowlist> {
        self.records().into_iter().find(|record| record.id.simple().to_string().starts_with(instance_id))?.allow
    }

    /// A guest that was open when it got its allowlist may run until its restart, but nothing connects to it.
    pub fn check_confinement(&self) {
        let mut world = self.world();
        for (id, policy) in world.helpers.clone() {
            let has_a_route = world.machines.values().any(|it| it.instance.id == id && !it.is_confined);
            let holds = self.allowlist(&id).is_none_or(|allow| !has_a_route && policy.others <= allow.policy().others);
            world.demand(holds, "a VM is in use with more of a network than its record says");
        }
    }
}
